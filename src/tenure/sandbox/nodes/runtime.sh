#!/bin/sh
# crun, for a sandbox that has a single uid and no cgroups. containerd runs this in runc's place.
#
# A container gets a user namespace in which that uid has the number that the pod asks for. From
# there it may not mount sysfs, mqueue or cgroups, nor give its terminal to a group.
set -e
container='.process.user as $user
    | del(.process.user.additionalGids, .linux.resources, .linux.cgroupsPath)
    | .linux.namespaces += [{type: "user"}]
    | .linux.uidMappings = [{containerID: $user.uid, hostID: 0, size: 1}]
    | .linux.gidMappings = [{containerID: $user.gid, hostID: 0, size: 1}]
    | .mounts |= map(select(.type | IN("mqueue", "cgroup") | not)
        | if .type == "sysfs"
          then . + {type: "bind", source: "/sys", options: (.options + ["rbind"])}
          else .options = (.options // []) - ["gid=5"] end)'
rewrite() { jq "$2" "$1" >"$1.new" && mv "$1.new" "$1"; }
for word; do
    case $flag in
    --bundle) rewrite "$word/config.json" "$container" ;;
    --process) rewrite "$word" 'del(.user.additionalGids)' ;;
    esac
    flag=$word
done
exec crun --cgroup-manager=disabled "$@"
