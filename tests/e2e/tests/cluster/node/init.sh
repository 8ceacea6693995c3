#!/bin/sh
# The first process of the node: Kubernetes, cluster DNS, an image registry and r-nacos, on a network with no way out.
# keep.sh starts it, with the programs on PATH.
#
# usage: init.sh DIRECTORY
set -eu

[ $$ = 1 ] || { echo "init.sh runs only under keep.sh" >&2 && exit 1; }
directory=$1 here=$(dirname "$0") address=10.99.0.1
debian=$(dirname "$(dirname "$(command -v containerd)")")
# The machine's /proc is still mounted, and tells this process's id out there.
read -r outer_pid _ </proc/self/stat

isolate_files() {
    # unshare has cut these mounts off from the machine's. The kubelet needs them shared with its containers.
    mount --make-rshared /
    mount -t tmpfs tmpfs /run
    for shared in /etc /opt /var/lib /var/log /usr/libexec; do
        layer=$directory/layers$shared
        mkdir -p "$layer/upper" "$layer/work"
        mount -t overlay -o "lowerdir=$shared,upperdir=$layer/upper,workdir=$layer/work" overlay "$shared"
    done
    # An overlay cannot hold the containers' own overlays.
    for name in containerd kubelet; do
        mkdir -p "$directory/$name" /var/lib/$name
        mount --bind "$directory/$name" /var/lib/$name
    done
    mkdir /run/node /run/bin
    rm -f /etc/hosts /etc/resolv.conf /etc/machine-id
    echo "127.0.0.1 localhost node" >/etc/hosts
    echo "nameserver $address" >/etc/resolv.conf
    openssl rand -hex 16 >/etc/machine-id
}

# Of the kernel's settings, only those of this network and of the node's own control groups can be written.
isolate_kernel() {
    mount -t proc proc /proc
    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
    # The kubelet insists on these values, so it is shown files that have them.
    for setting in kernel/keys/root_maxbytes=25000000 kernel/keys/root_maxkeys=1000000 kernel/panic=10 \
        kernel/panic_on_oops=1 vm/overcommit_memory=1 vm/panic_on_oom=0; do
        shown=$(mktemp -p /run/node)
        echo "${setting#*=}" >"$shown"
        mount --bind "$shown" "/proc/sys/${setting%=*}"
    done

    hierarchies=$(grep -E '^[^ ]+ /sys/fs/cgroup/[^ ]+ cgroup2? ' /proc/mounts)
    umount --recursive /sys
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    echo "$hierarchies" | while read -r _ path type options _; do
        mkdir "$path"
        mount -t "$type" -o "$options" "$type" "$path"
    done
}

make_network() {
    hostname node
    ip link set lo up
    ip link add node type bridge
    ip address add $address/32 dev node
    ip link set node up
    # kube-proxy rewrites a Service's address only once it has a route.
    ip route add 10.96.0.0/16 dev node src $address
    # The pods' bridge. A call to a pod that is gone fails in seconds, where it would hang for a minute.
    ip link add cni0 address 02:00:00:00:00:01 type bridge
    echo 2000 >/proc/sys/net/ipv4/neigh/cni0/base_reachable_time_ms
    echo 1 >/proc/sys/net/ipv4/neigh/cni0/delay_first_probe_time
    echo 1 >/proc/sys/net/ipv4/ip_forward
    echo 1 >/proc/sys/net/bridge/bridge-nf-call-iptables
    for name in iptables iptables-save iptables-restore ip6tables ip6tables-save ip6tables-restore; do
        ln -s "$debian/sbin/xtables-legacy-multi" /run/bin/$name
    done
    mkdir -p /opt/cni /etc/cni/net.d
    mount -t tmpfs tmpfs /etc/cni/net.d
    mount -t tmpfs tmpfs /opt/cni
    ln -s "$debian/lib/cni" /opt/cni/bin
    cp "$here/pods.conflist" /etc/cni/net.d/
}

# One key and one token serve everyone, since nobody else can reach this network.
make_credentials() {
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=node -keyout key -out certificate \
        -addext "subjectAltName=IP:$address,IP:10.96.0.1"
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >tokens
    kubectl config set-cluster node --server https://$address:6443 --certificate-authority certificate --embed-certs
    kubectl config set-credentials admin --token "$token"
    kubectl config set-context node --cluster node --user admin
    kubectl config use-context node
}

start() { "$@" >>"$directory/log/$1" 2>&1 & }

start_registries() {
    start crane registry serve --address $address:5000
    export RNACOS_DATA_DIR=/run/node/nacos RUST_LOG=warn
    # On a loaded machine r-nacos can lose a race in its own start-up, and then never answers.
    while :; do
        start rnacos
        until curl --silent --fail --max-time 2 127.0.0.1:8848/health; do
            if grep -qs 'panicked at' "$directory/log/rnacos"; then
                kill -KILL $! || :
                rm -rf "$RNACOS_DATA_DIR" "$directory/log/rnacos"
                continue 2
            fi
            sleep 0.5
        done
        break
    done
}

start_kubernetes() {
    start containerd --config "$here/containerd.toml"
    start etcd --data-dir etcd --logger zap --log-level warn
    start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $address --allow-privileged \
        --service-cluster-ip-range 10.96.0.0/16 --kubelet-preferred-address-types InternalIP \
        --tls-cert-file certificate --tls-private-key-file key --token-auth-file tokens --authorization-mode RBAC \
        --service-account-issuer https://kubernetes.default.svc.cluster.local \
        --service-account-key-file key --service-account-signing-key-file key
    until kubectl get --raw /readyz; do sleep 1; done
    start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
        --root-ca-file certificate --service-account-private-key-file key --node-monitor-grace-period 10m
    start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
    start kubelet --kubeconfig "$KUBECONFIG" --config "$here/kubelet.yaml" --node-ip $address -v 2
    # The zeros leave the machine's connection tracking and OOM scores alone.
    start kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/24 --oom-score-adj 0 \
        --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
    printf 'cluster.local {\n bind %s\n kubernetes {\n kubeconfig %s node\n }\n}\n' $address "$KUBECONFIG" >Corefile
    start coredns
    # Tests poll, and plain HTTP costs them less than a kubectl each time.
    start kubectl proxy
    kubectl create --filename "$here/nacos.yaml"
}

isolate_files
isolate_kernel
libraries=$debian/lib/$(uname -m)-linux-gnu
export PATH="/run/bin:$debian/sbin:$PATH" LD_LIBRARY_PATH="$libraries" XTABLES_LIBDIR="$libraries/xtables"
export HOME=/run/node KUBECONFIG=/run/node/kubeconfig
cd /run/node
make_network
make_credentials
start_kubernetes
start_registries

cat >"$directory/enter" <<END
#!/bin/sh
exec nsenter --target $outer_pid --all env -i PATH='$PATH' HOME=$HOME KUBECONFIG=$KUBECONFIG "\$@"
END
chmod +x "$directory/enter"
echo "$outer_pid" >"$directory/pid.new"
mv "$directory/pid.new" "$directory/pid"
# As the first process, it also reaps the orphans.
wait
