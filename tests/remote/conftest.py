"""These tests reach only their mocks, and have caches and a home of their own."""

import os

import numpy as np
import pytest

from tools.craft import Tensor, craft
from tools.servers import Hub, Server
from tools.specimens import ARCHITECTURE


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_", "OLLAMA_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "ollama"))
    with Hub() as started:
        monkeypatch.setenv("HF_ENDPOINT", started.url)
        yield started


@pytest.fixture
def server():
    with Server() as started:
        yield started


@pytest.fixture
def ranges(tmp_path):
    """The cache's folder."""
    return tmp_path / "cache/ggufs/ranges"


def random_model(n_values, seed):
    values = np.random.default_rng(seed).random((3, n_values), np.float32)
    return craft([ARCHITECTURE], [Tensor(f"t{i}", row) for i, row in enumerate(values)])


@pytest.fixture(scope="session")
def small():
    """A model of 1.2 MB, as bytes."""
    return random_model(100_000, 1)


@pytest.fixture(scope="session")
def other():
    """As long as `small`, and with the same header."""
    return random_model(100_000, 2)


@pytest.fixture(scope="session")
def large():
    """36 MB: three segments of the cache, and too much for a server that ignores ranges."""
    return random_model(3_000_000, 3)


@pytest.fixture
def whole(ggufs):
    """whole(model, "cache=none") gives its model.gguf."""
    return lambda model, *options, **more: (
        ggufs("cat", "-o", ",".join(options), model, "model.gguf", **more).stdout
    )
