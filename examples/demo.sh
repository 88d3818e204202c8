#!/bin/sh
# Usage: demo.sh [MODEL]
# Mounts a model, shows a key, an edit, a tensor and an answer, and unmounts it.
# The edit goes to an overlay, so the model is never written. To keep such edits, write apply to
# mnt/ctl; copying mnt/model.gguf onto the model would destroy it.
set -eu
examples=$(cd "$(dirname "$0")" && pwd)
ggufs=$(realpath "$(command -v "${GGUFS:-ggufs}")")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/ggufs
work=$(mktemp -d)
trap 'cd /; fusermount3 -quz "$work/mnt" || :; rm -rf --one-file-system "$work" "$cache"/*.gguf.$$' EXIT
trap 'exit 1' INT TERM

# Usage: fetch REPOSITORY DOWNLOAD_SIZE
# The hub has only safetensors of these, which ggufs converts and quantises as they arrive.
fetch() {
    model=$cache/${1#*/}-Q8_0.gguf
    [ -e "$model" ] && return
    echo "Getting a model ($2): ggufs cat hf:$1 export/quantized/Q8_0.gguf > $model"
    mkdir -p "$cache"
    "$ggufs" cat -o cache=none,retries=2 "hf:$1" export/quantized/Q8_0.gguf >"$model.$$" &&
        mv "$model.$$" "$model"
}

if [ -n "${1:-}" ]; then
    model=$1
elif fetch HuggingFaceTB/SmolLM2-135M-Instruct '270 MB'; then
    :
elif fetch openai-community/gpt2 '550 MB'; then
    echo "SmolLM2 cannot be had, so the demo uses GPT-2. It continues a text, and cannot chat."
elif command -v python3 >/dev/null; then
    echo "No real model can be had, so the demo uses a generated one. Its text is noise."
    model=$work/noise.gguf
    python3 "$examples/noise_model.py" "$model"
else
    echo "No model can be had from the hub; give one, as in make demo MODEL=yours.gguf" >&2
    exit 1
fi
[ ! -e "$model" ] || model=$(realpath -s "$model")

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
