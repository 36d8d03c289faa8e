#!/usr/bin/env bash
# The node's first process, in namespaces of its own and in the cluster's folder. When it ends, so does the cluster.
set -euo pipefail
[[ $$ == 1 ]] || { echo "node.sh: only tests/cluster/run.py starts this" >&2; exit 2; }
address=$1 programs=$2

# The roots of the new mounts are the cluster's own cgroups, so kubelet sees and prunes no others.
replace_sys() {
    local hierarchies place type options
    hierarchies=$(findmnt --raw --noheadings --types cgroup,cgroup2 --output TARGET,FSTYPE,FS-OPTIONS)
    umount --recursive --lazy /sys
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    while read -r place type options; do
        [[ $place == /sys/fs/cgroup/* ]] || continue
        mkdir -p "$place"
        mount -t "$type" -o "$options" cgroup "$place"
    done <<<"$hierarchies"
}

# Only this network's settings can be written. kubelet demands six others, and is shown ordinary files in their place.
protect_sysctls() {
    local setting copy
    mount --bind /proc/sys /proc/sys
    mount --bind /proc/sys/net /proc/sys/net
    mount -o remount,bind,ro /proc/sys
    for setting in vm/overcommit_memory:1 vm/panic_on_oom:0 kernel/panic:10 kernel/panic_on_oops:1 \
        kernel/keys/root_maxkeys:1000000 kernel/keys/root_maxbytes:25000000; do
        copy=/run/${setting//[\/:]/-}
        echo "${setting#*:}" >"$copy"
        mount --bind "$copy" "/proc/sys/${setting%:*}"
    done
}

# start LOG COMMAND...: a part that ends leaves its name in the file `ended`.
start() {
    { "${@:2}" >"$1.log" 2>&1 </dev/null || true; echo "$1" >>ended; } &
}

# The machine's containers must not be kept mounted by this namespace's copies.
drop_copied_mounts() {
    local place
    for place in $(findmnt --raw --noheadings --types overlay,nsfs,tmpfs --output TARGET); do
        [[ $place != /run/?* && $place != /var/lib/?* ]] || umount --lazy "$place" 2>/dev/null || true
    done
}

hostname cordon-node
# The programs may lie in a folder that is about to be hidden.
mkdir programs
mount --bind "$programs/.." programs
drop_copied_mounts
replace_sys
mount -t tmpfs -o mode=755 tmpfs /run
protect_sysctls
mount --bind lib /var/lib
mount --bind log /var/log
mount --make-rshared /
ip link set lo up
ip link add cni0 type bridge
ip address add "$address/24" dev cni0
ip link set cni0 up
touch namespaces-ready

start containerd containerd --config containerd.toml
start etcd etcd --data-dir /run/etcd --unsafe-no-fsync --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379
start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" --secure-port 6443 \
    --tls-cert-file node.crt --tls-private-key-file node.key --client-ca-file ca.crt --authorization-mode RBAC \
    --service-cluster-ip-range 10.78.0.0/24 --service-account-issuer https://cordon.test \
    --service-account-key-file node.crt --service-account-signing-key-file node.key \
    --kubelet-preferred-address-types InternalIP --kubelet-client-certificate admin.crt --kubelet-client-key admin.key

# Started too early, the rest would back off or give up.
until [[ -e api-ready ]]; do sleep 0.1; done
client=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
start kubelet kubelet --config kubelet.json --kubeconfig kubeconfig --node-ip "$address"
start scheduler kube-scheduler "${client[@]}"
# A node on a loaded machine may be silent for long, and is not lost.
start controller kube-controller-manager "${client[@]}" --root-ca-file ca.crt --node-monitor-grace-period 1h \
    --service-account-private-key-file node.key --flex-volume-plugin-dir /var/lib/flex --kube-api-qps 200
exec ./pause
