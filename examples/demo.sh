#!/bin/sh
# Usage: demo.sh [MODEL]
# Mounts a model, shows a key, an edit, a tensor and an answer, and unmounts it.
# The edit goes to an overlay, so the model is never written.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
ggufs=$(realpath "$(command -v "${GGUFS:-ggufs}")")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ggufs
work=$(mktemp -d)
trap 'cd /; fusermount3 -quz "$work/mnt" || :; rm -rf --one-file-system "$work"' EXIT
trap 'exit 1' INT TERM

model=${1:-$cache/SmolLM2-135M-Instruct-Q8_0.gguf}
if [ -z "${1:-}" ] && [ ! -e "$model" ]; then
    echo "Getting SmolLM2-135M-Instruct (270 MB) and converting it to $model"
    if ! "${PYTHON:-python3}" "$examples/convert.py" "$model"; then
        echo "The real model cannot be had, so the demo uses a generated one. Its text is noise."
        model=$work/noise.gguf
        python3 "$examples/noise_model.py" "$model"
    fi
fi
model=$(realpath -s "$model")

show() {
    printf '\n$ %s\n' "$1"
    eval "$1"
}

cd "$work"
mkdir mnt
export XDG_STATE_HOME="$work/state"
printf '\n$ ggufs -o overlay=edits %s mnt\n' "$model"
"$ggufs" -o overlay=edits,temperature=0,max_tokens=64 "$model" mnt
show 'ls mnt'
show 'cat mnt/metadata/general.architecture'
show "echo 'My model' > mnt/metadata/general.name"
show 'cat mnt/info/changes'
show 'head -n 3 mnt/info/tensors.tsv'
if [ -e mnt/tensors/token_embd.weight ]; then
    show 'sha256sum mnt/tensors/token_embd.weight'
fi
show "echo 'What is the capital of France?' > mnt/infer/prompt"
show 'cat mnt/infer/response' || show 'cat mnt/errors'
fusermount3 -u mnt
