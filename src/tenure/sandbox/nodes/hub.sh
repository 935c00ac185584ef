# Usage, in the hub's new namespaces: hub.sh FOLDER ADDRESS...
set -eu
folder=$1
shift
PATH=$folder/bin:$PATH
lacks() { echo "the kernel lacks $1; run: modprobe $2" && exit 1; }

ip link set lo up
ip link add name bridge0 type bridge || lacks bridges bridge
ip link add name probe0 type veth peer name probe1 || lacks "veth devices" veth
ip link delete probe0
for address; do ip address add "$address/24" dev bridge0; done
ip link set bridge0 up
# A master whose address is in this set has lost its power.
nft -f - <<RULES || lacks nftables nf_tables
table ip power {
    set off { type ipv4_addr; }
    chain in { type filter hook input priority 0; iifname bridge0 ip daddr @off drop; }
    chain out { type filter hook output priority 0; oifname bridge0 ip saddr @off drop; }
}
RULES
grep -qw overlay /proc/filesystems || lacks overlayfs overlay
# crun refuses a machine that has cgroups of both versions, even when it is to use none.
[ ! -d /sys/fs/cgroup/unified ] || mount -t tmpfs -o ro none /sys/fs/cgroup/unified
touch "$folder/hub-is-ready"
exec sleep infinity
