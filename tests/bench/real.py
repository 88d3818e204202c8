"""The real model, for the sections that random weights would not serve."""

import sys

from tools.paths import CACHE, ROOT
from tools.running import run


def real_model(type_name):
    path = CACHE / f"SmolLM2-135M-Instruct-{type_name}.gguf"
    if not path.exists():
        run(sys.executable, ROOT / "examples/convert.py", path, "--type", type_name, timeout=None)
    return path
