"""Folders that transformers saved, with what it and llama.cpp's converter make of each.

PyTorch has a Python of its own and is slow to start, so make.py does all of it in one run, and the
results are kept until its sources change. Every test shares them: copy a folder to change it.
"""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tools.paths import CACHE, ROOT
from tools.running import locked, run

PYTHON = CACHE / "torch/bin/python"
CONVERTER = CACHE / "converter"
PUBLISHED_ENCODERS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]


@dataclass(frozen=True)
class Saved:
    folder: Path
    results: Path

    @property
    def converted(self):
        return self.results / "converted.gguf"

    def ids(self):
        """For each of some texts, the tokens that transformers gives a model."""
        return json.loads((self.results / "ids.json").read_text())

    def logits(self):
        """After each token of the first of those texts."""
        return np.load(self.results / "logits.npy")

    def hidden(self):
        """After each layer, for that text. A decoder's last are after its final norm too."""
        return np.load(self.results / "hidden.npy")

    def vectors(self):
        """An embedding model's, for all the texts."""
        return np.load(self.results / "vectors.npy")


def is_installed():
    return (CACHE / "torch/installed").exists() and CONVERTER.is_dir()


def made(*arguments, script="make"):
    """The folder that the script fills, given these arguments."""
    sources = [*sorted(Path(__file__).parent.glob("*.py")), ROOT / "tests/tools/publishers.py"]
    sources.append(CONVERTER / "conversion/base.py")
    call = repr((script, arguments)).encode()
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, sources)) + call)
    path = CACHE / f"saved-{digest.hexdigest()[:12]}"
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            partial = path.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            environment = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "OMP_NUM_THREADS": "1"}
            run(
                PYTHON,
                "-m",
                f"tools.saved.{script}",
                partial,
                *arguments,
                env=environment,
                timeout=280,
            )
            partial.rename(path)
    return path


def small(name):
    """One of cases.CASES."""
    results = made() / name
    return Saved(results / "tiny-model", results)


def downloaded(repository):
    import huggingface_hub  # slow to import, and seldom needed

    files = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    files += ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"]
    return huggingface_hub.snapshot_download(repository, allow_patterns=files)


def small_encoder(name):
    """One of cases.ENCODERS."""
    results = made(script="encoders") / name
    return Saved(results / "tiny-model", results)


def published_encoders():
    """By repository, with transformers' results."""
    folders = {name: downloaded(name) for name in PUBLISHED_ENCODERS}
    results = made(*folders.values(), script="encoders")
    return {name: Saved(Path(folders[name]), results / str(i)) for i, name in enumerate(folders)}


def published(folder):
    """Only transformers' results, for a real model."""
    return Saved(folder, made(folder))
