#!/bin/sh
# Repair a model that never stops talking: repair-endless.sh MOUNT TOKEN
# Such a model ends its turn with a token, say '<|end_of_turn|>', that its keys do not name as an
# end. Its chat template shows which. `echo undo > MOUNT/ctl` takes the repair back.
# `echo repair > MOUNT/ctl` finds the token by itself; this shows the edit, and answers around it.
set -eu
mount=${1:?usage: repair-endless.sh MOUNT TOKEN}
token=${2:?usage: repair-endless.sh MOUNT TOKEN}

# Line N + 1 is token N.
line=$(grep -nxF -m 1 -e "$token" "$mount/metadata/tokenizer.ggml.tokens" | cut -d: -f1)
if [ -z "$line" ]; then
    echo "the model has no token $token; look in $mount/metadata/tokenizer.chat_template" >&2
    exit 1
fi

talk=$mount/infer/conversations/repair-$$
mkdir "$talk"
trap 'rmdir "$talk"' EXIT
echo 0 >"$talk/options/temperature"
echo 32 >"$talk/options/max_tokens"

ask() {
    echo 'What is the capital of France? Answer in one word.' >"$talk/prompt"
    cat "$talk/response"
    grep stop_reason "$talk/stats"
}

echo '--- before'
ask
echo $((line - 1)) >"$mount/metadata/tokenizer.ggml.eos_token_id"
echo '--- after'
ask
