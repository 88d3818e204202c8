#!/usr/bin/env python3
"""Usage: remove_direction.py MOUNT WITH WITHOUT [LAYER]. Takes a trait out of a model's weights.

WITH and WITHOUT are files with a text on each line, which do and do not have the trait. Their mean
hidden states after LAYER, by default the middle one, differ by a direction. It is projected out of
every matrix that writes to the residual stream. Mount a dense model with -o overlay=FILE; writing
revert to ctl brings the weights back.
"""

import json
import sys
from pathlib import Path

import numpy as np


def mean_state(mount: Path, texts: Path, layer: int | None) -> np.ndarray:
    request, responses = mount / "infer/requests/direction.json", mount / "infer/responses"
    states = []
    for text in filter(None, map(str.strip, texts.read_text("utf-8-sig").splitlines())):
        request.write_text(json.dumps({"prompt": text, "max_tokens": 0, "outputs": ["hidden"]}))
        if error := json.loads((responses / "direction.json").read_bytes()).get("error"):
            sys.exit(error["message"])
        hidden = np.load(responses / "direction.hidden.npy")  # [layers, tokens, width]
        # The first token's state is huge, and says nothing of the text.
        states += list(hidden[len(hidden) // 2 if layer is None else layer, 1:])
        request.unlink()
    if not states:
        sys.exit(f"{texts} has no text; put a sentence on each line")
    return np.asarray(np.mean(states, axis=0))


def main() -> None:
    if len(sys.argv) not in (4, 5):
        sys.exit(__doc__)
    mount, having, lacking = map(Path, sys.argv[1:4])
    layer = int(sys.argv[4]) if sys.argv[4:] else None
    usual = mean_state(mount, lacking, layer)
    direction = mean_state(mount, having, layer) - usual
    # What all texts have in common must stay.
    direction -= usual * (direction @ usual) / (usual @ usual)
    direction /= np.linalg.norm(direction)

    paths = [
        path
        for kind in ("attn_output", "ffn_down")
        for path in mount.glob(f"npy/blk.*.{kind}.weight.npy")
    ]
    for path in paths:
        weights = np.load(path)  # [outputs, inputs]
        np.save(path, weights - np.outer(direction, direction @ weights))
    print(f"removed the direction from {len(paths)} matrices")


if __name__ == "__main__":
    main()
