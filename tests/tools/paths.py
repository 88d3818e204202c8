"""Where the tests and benchmarks find things."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
GGUFS = Path(os.environ.get("GGUFS", BUILD / "ggufs")).absolute()
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "ggufs"
# Public vocabularies and chat templates, which are not ours to ship.
SAMPLES = Path(os.environ.get("GGUFS_SAMPLES", ROOT.parent / "shared/samples"))
# The folder of llama.cpp's programs.
LLAMA_BIN = Path(os.environ.get("LLAMA_BIN", CACHE / "llama.cpp/bin"))
