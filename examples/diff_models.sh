#!/bin/sh
# Usage: diff_models.sh OLD NEW
# Shows how the keys and the tensors differ. Sharding and byte order do not count.
# Exits as diff does: 0 if the models are the same, 1 if not, 2 on trouble.
set -u
[ $# -eq 2 ] || { echo "usage: $0 OLD NEW" >&2; exit 2; }
trap 'exit 2' INT TERM

"${GGUFS:-ggufs}" diff -- "$1" "$2"
status=$?
exit $((status > 2 ? 2 : status))
