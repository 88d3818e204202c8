"""Fixtures for the server's tests, which listen on loopback only."""

import contextlib

import pytest

from tools import models
from tools.calling import ROOMY, Server
from tools.talking import reciting


@pytest.fixture
def serve():
    """serve(model, "idle=1") gives a Server that ends with the test."""
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **more: servers.enter_context(Server(*arguments, **more))


@pytest.fixture
def model(tmp_path):
    return reciting(tmp_path / "m.gguf", "OK, é!".encode(), template=models.CHATML)


@pytest.fixture
def server(serve, model):
    return serve(model, ROOMY, "threads=1")
