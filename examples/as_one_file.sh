#!/bin/sh
# Usage: as_one_file.sh MODEL COMMAND [ARGUMENT...]
# Runs a program that takes one file on a set of shards or pieces, without merging them on disk.
# An argument {} stands for the merged model:
#     as_one_file.sh big-00001-of-00009.gguf sha256sum {}
set -eu
[ $# -ge 2 ] || { echo "usage: $0 MODEL COMMAND [ARGUMENT...]" >&2; exit 2; }
mount_point=$(mktemp -d)
trap 'fusermount3 -quz "$mount_point" || :; rmdir "$mount_point"' EXIT
trap 'exit 1' INT TERM

"${GGUFS:-ggufs}" -o ro "$1" "$mount_point"
shift
for argument; do
    shift
    [ "$argument" != {} ] || argument=$mount_point/model.gguf
    set -- "$@" "$argument"
done
"$@"
