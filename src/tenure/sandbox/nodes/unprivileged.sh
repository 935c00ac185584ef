# Usage, as root in a new mount namespace: unprivileged.sh UID [HIDE SHOW]... -- COMMAND...
#
# The user may not enter a folder such as /root. An empty folder therefore takes the place of each
# HIDE, with only SHOW in it. Nothing outside this mount namespace sees that.
set -eu
uid=$1
shift
# Each folder is opened first, because its path is about to be covered.
pairs=()
while [ "$1" != -- ]; do
    exec {folder}<"$2"
    pairs+=("$1" "$2" "$folder")
    shift 2
done
shift
umask 022
declare -A covered
for ((at = 0; at < ${#pairs[@]}; at += 3)); do
    hide=${pairs[at]} show=${pairs[at + 1]} folder=${pairs[at + 2]}
    [ -n "${covered[$hide]:-}" ] || mount -t tmpfs -o mode=755 none "$hide"
    covered[$hide]=1
    mkdir -p "$show"
    mount --no-canonicalize --bind "/proc/$$/fd/$folder" "$show"
    exec {folder}<&-
done
cd /
exec setpriv --reuid="$uid" --regid="$uid" --clear-groups --no-new-privs "$@"
