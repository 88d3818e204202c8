#!/bin/sh
# Write five quantisations of a model into a folder: publish_quants.sh MODEL FOLDER [-o imatrix=FILE]
# Each is encoded as cp reads it, so there is no other copy.
set -eu
model=${1:?usage: publish_quants.sh MODEL FOLDER [-o imatrix=FILE]}
folder=${2:?usage: publish_quants.sh MODEL FOLDER [-o imatrix=FILE]}
shift 2

mkdir -p "$folder"
mount=$(mktemp -d)
trap 'fusermount3 -uq "$mount" || :; rmdir "$mount"' EXIT
"${GGUFS:-ggufs}" -o ro "$@" "$model" "$mount"

grep '^quantising:' "$mount/info/summary" >&2 || :
cp -v --no-preserve=mode "$mount"/export/quantized/Q*.gguf "$folder" || {
    cat "$mount/errors" >&2
    exit 1
}
