#!/usr/bin/env python3
"""Usage: damage_layer.py MOUNT LAYER. Shows what the model says without one layer's FFN.

Mount with -o overlay=FILE. Saving the old values again restores the very bytes, as undo would.
"""

import sys
from pathlib import Path

import numpy as np

QUESTION = "Count from 1 to 10."


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    mount = Path(sys.argv[1])
    path = mount / f"npy/blk.{sys.argv[2]}.ffn_down.weight.npy"
    weights = np.load(path)

    talk = mount / "infer/conversations/damage"
    talk.mkdir()
    try:
        (talk / "options/temperature").write_text("0")
        (talk / "options/max_tokens").write_text("12")
        for label, values in ("before", weights), ("damaged", 0 * weights), ("restored", weights):
            np.save(path, values)
            (talk / "prompt").write_text(QUESTION)
            print(f"{label}: {(talk / 'response').read_text().strip()!r}")
    finally:
        talk.rmdir()


if __name__ == "__main__":
    main()
