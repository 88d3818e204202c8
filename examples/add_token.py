#!/usr/bin/env python3
"""Usage: add_token.py MOUNT NEW LIKE. Adds the token NEW, with the embedding of the token LIKE.

Mount with -o overlay=FILE. Spell LIKE as metadata/tokenizer.ggml.tokens does. Only the new row is
encoded and stored.
"""

import sys
from pathlib import Path

import numpy as np

USER_DEFINED = 4  # the type of token that is matched as it is written


def append(path: Path, line: object) -> None:
    if path.exists():
        with path.open("a", encoding="utf-8") as file:
            print(line, file=file)


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    mount, new, like = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
    keys = mount / "metadata"
    tokens = (keys / "tokenizer.ggml.tokens").read_bytes().split(b"\n")[:-1]
    if new.encode() in tokens or like.encode() not in tokens:
        sys.exit(f"the model must have the token {like}, and not yet {new}")

    for name in "token_embd", "output":
        path = mount / f"npy/{name}.weight.npy"
        if path.exists():
            rows = np.load(path)
            np.save(path, np.insert(rows, len(tokens), rows[tokens.index(like.encode())], axis=0))
    append(keys / "tokenizer.ggml.tokens", new)
    append(keys / "tokenizer.ggml.token_type", USER_DEFINED)
    append(keys / "tokenizer.ggml.scores", 0)
    for path in keys.glob("*.vocab_size"):
        path.write_text(str(int(path.read_text()) + 1))
    print(f"{new} is token {len(tokens)}")


if __name__ == "__main__":
    main()
