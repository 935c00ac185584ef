# Usage, as the first process of a node's new namespaces: node.sh FOLDER NAME ADDRESS GATEWAY
set -eu
folder=$1 name=$2 address=$3 gateway=$4
PATH=$folder/bin:$PATH
cd "$folder/$name"
hostname "$name"
mkdir lib log
mount -t tmpfs none /run
mount --bind lib /var/lib
mount --bind log /var/log
mount --make-rshared /
touch has-namespaces

until ip link set eth0 up 2>/dev/null; do sleep 0.05; done
ip link set lo up
ip address add "$address/24" dev eth0
ip route add default via "$gateway"
ip -batch routes

# As an init system would, start each program again when it ends.
keep() { while :; do "$@" || sleep 1; done; }
keep containerd --config containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
ctr --namespace k8s.io images import "$folder/pause.tar"
keep kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$address" &
# The conntrack settings belong to the host, and 0 leaves each alone.
keep kube-proxy --kubeconfig kubeconfig --proxy-mode nftables --cluster-cidr 10.244.0.0/16 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
    --conntrack-tcp-timeout-close-wait 0 &
wait
