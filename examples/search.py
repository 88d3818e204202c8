#!/usr/bin/env python3
"""Usage: search.py MODEL FOLDER QUESTION. Prints the three paragraphs that are nearest in meaning.

MODEL is an embedding model, such as hf:sentence-transformers/all-MiniLM-L6-v2. The text files of
FOLDER are read; a paragraph that is too long for the model is judged by its start.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np


def paragraphs(folder: Path) -> list[tuple[Path, str]]:
    found = []
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        try:
            text = path.read_text("utf-8-sig")
        except UnicodeError:
            print(f"skipping {str(path)!r}, which is not UTF-8", file=sys.stderr)
            continue
        found += [
            (path, " ".join(part.split())) for part in re.split(r"\n\s*\n", text) if part.strip()
        ]
    return found


def embed(model: str, texts: list[str]) -> np.ndarray:
    command = [os.environ.get("GGUFS", "ggufs"), "batch", "-o", "truncate", model]
    lines = "".join(json.dumps({"input": text}) + "\n" for text in texts)
    done = subprocess.run(command, input=lines.encode(), stdout=subprocess.PIPE, check=False)
    if done.returncode != 0:
        sys.exit(done.returncode)
    return np.array([json.loads(line)["data"][0]["embedding"] for line in done.stdout.splitlines()])


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    model, folder, question = sys.argv[1:]
    if not (found := paragraphs(Path(folder))):
        sys.exit(f"there is no text in {folder!r}; name a folder of text files")
    vectors = embed(model, [question, *(text for _, text in found)])
    cosines = vectors[1:] @ vectors[0]  # each has length 1
    for i in np.argsort(-cosines)[:3]:
        path, text = found[i]
        print(f"{cosines[i]:.2f} {str(path)!r} {text[:70]!r}")


if __name__ == "__main__":
    main()
