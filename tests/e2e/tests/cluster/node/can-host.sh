#!/bin/sh
# Fails with the reason if this machine cannot host the private node.
set -eu

cannot() { echo "the private Kubernetes node needs $*" >&2 && exit 1; }

[ "$(uname)" = Linux ] || cannot Linux
[ "$(id -u)" = 0 ] || cannot root
unshare --net --mount --pid --uts --ipc --cgroup --fork true 2>/dev/null || cannot "the right to make namespaces"
[ -w /sys/fs/cgroup/memory/cgroup.procs ] || cannot "cgroup v1, mounted for writing"
