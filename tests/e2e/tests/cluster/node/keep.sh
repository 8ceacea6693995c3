#!/bin/sh
# Runs the node in new namespaces until standard input ends, and then removes DIRECTORY and the node's control groups.
# A test holds the other end of that pipe, so this cleans up however the test ends.
#
# usage: keep.sh DIRECTORY
#
# To keep a node between runs, start this by hand and set LAMEDUCK_NODE=DIRECTORY for the tests.
# `DIRECTORY/enter kubectl get pods` looks inside, and the logs are in DIRECTORY/log.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
"$here/can-host.sh"
programs=
for name in kube-apiserver etcd coredns crane rnacos containerd ip; do
    program=$("$here/../../../../../scripts/tool.sh" $name)
    programs=$programs$(dirname "$program"):
done

# Always a new one, since it is removed in the end.
mkdir "$1" "$1/log"
directory=$(cd "$1" && pwd)
# Below our own, so that the node stays within the limits of whoever runs it.
groups=$(while IFS=: read -r _ controllers path; do
    hierarchy=${controllers#name=}
    parent=/sys/fs/cgroup/${hierarchy:-unified}${path%/}
    if [ -d "$parent" ]; then echo "$parent/lameduck-node-$$"; fi
done </proc/self/cgroup)

node=
clean_up() {
    trap '' HUP INT TERM
    set +e
    # The kernel then ends every process, mount and interface of the node.
    [ -z "$node" ] || kill -KILL "$node"
    for group in $groups; do
        for _ in $(seq 300); do
            if [ ! -d "$group" ] || find "$group" -depth -type d -delete 2>/dev/null; then break; fi
            sleep 0.2
        done
    done
    rm -rf --one-file-system "$directory"
}
trap clean_up EXIT
trap exit HUP INT TERM PIPE

for group in $groups; do
    mkdir "$group"
    for file in cpuset.cpus cpuset.mems; do
        if [ -f "$group/$file" ]; then cat "$group/../$file" >"$group/$file"; fi
    done
    # A whole node would otherwise get the share of one process.
    if [ -f "$group/cpu.shares" ]; then echo 4096 >"$group/cpu.shares"; fi
done
echo "$groups" >"$directory/cgroups"

# shellcheck disable=SC2016 # the inner shell expands these
env -i PATH="$programs/usr/sbin:/usr/bin:/sbin:/bin" setpriv --pdeathsig KILL sh -ec '
    while read -r group; do echo $$ >"$group/cgroup.procs"; done <"$2/cgroups"
    exec unshare --net --mount --pid --uts --ipc --cgroup --kill-child "$@"
' - "$here/init.sh" "$directory" >"$directory/log/init" 2>&1 &
node=$!
echo "$node" >"$directory/unshare.pid"

while read -r _; do :; done
