#!/bin/sh
# Usage: diff_models.sh OLD NEW
# Shows how the keys differ, and names the tensors that do. Sharding and byte order do not count.
# Exits as diff does: 0 if the models are the same, 1 if not, 2 on trouble.
set -u
[ $# -eq 2 ] || { echo "usage: $0 OLD NEW" >&2; exit 2; }
work=$(mktemp -d) || exit 2
trap 'cd /; for side in old new; do fusermount3 -quz "$work/$side"; done
      rm -rf --one-file-system "$work"' EXIT
trap 'exit 2' INT TERM

mkdir "$work/old" "$work/new"
"${GGUFS:-ggufs}" -o ro,direct_io "$1" "$work/old" || exit 2
"${GGUFS:-ggufs}" -o ro,direct_io "$2" "$work/new" || exit 2
cd "$work" || exit 2
for side in old new; do
    cut -f 1-3 $side/info/tensors.tsv | sort >$side.shapes
done

status=0
compare() {
    diff "$@"
    result=$?
    [ $result -le $status ] || status=$result
}
compare -ru old/metadata new/metadata
compare -U 0 old.shapes new.shapes
compare -rq old/tensors new/tensors
exit $status
