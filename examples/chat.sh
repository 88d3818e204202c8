#!/bin/sh
# Chat with a mounted model in a conversation of its own: chat.sh MOUNT. Ctrl-D ends it.
talk=${1:?usage: chat.sh MOUNT}/infer/conversations/chat-$$
mkdir "$talk" || exit
trap 'rmdir "$talk"' EXIT
trap 'exit 130' INT TERM
while printf '> ' >&2 && IFS= read -r line; do
    printf '%s\n' "$line" >"$talk/chat"
    cat "$talk/response" 2>/dev/null || tail -n 1 "$1/errors" >&2
done
