"""Fixtures for all tests, and the closing line."""

import os

import pytest

from tools import cpus, running, saved
from tools.llama import Llama
from tools.models import real
from tools.mounting import Mount
from tools.paths import LLAMA_BIN, SAMPLES


def missing(reason):
    """CI installs all that the tests need, so there its absence is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(autouse=True)
def state_home(tmp_path_factory, monkeypatch):
    """Each test's edit history is its own, and never the user's."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("XDG_STATE_HOME", str(folder))
    return folder


@pytest.fixture
def mount(tmp_path, state_home):
    """mount(model, "ro", "spare=0") gives a Mount that ends with the test."""
    mounts = []

    def start(model, *options, path=None, **process_options):
        path = path or tmp_path / f"mnt{len(mounts)}"
        mounts.append(Mount(model, path, *options, **process_options))
        return mounts[-1]

    yield start
    for started in reversed(mounts):
        started.close()


@pytest.fixture(scope="session")
def ggufs():
    """ggufs("cat", model, "info/summary", check=False) gives the finished process."""
    return running.ggufs


@pytest.fixture(scope="session")
def program():
    """program("build/tests/tools/NAME") builds it and gives its path."""
    return running.program


@pytest.fixture(scope="session")
def llama():
    oracle = Llama()
    if not oracle.is_installed():
        missing(f"llama.cpp is not in {LLAMA_BIN}; set LLAMA_BIN")
    return oracle


@pytest.fixture(scope="session")
def converter():
    """For the tests of tools/saved."""
    if not saved.is_installed():
        missing("PyTorch or llama.cpp's converter is missing; run .ci/deps ci")


@pytest.fixture(scope="session")
def gpt2_folder():
    """As the hub has it, in Hugging Face's cache."""
    try:
        return saved.downloaded("openai-community/gpt2")
    except OSError as error:
        missing(f"the hub did not serve GPT-2: {error}")


@pytest.fixture(scope="session")
def published_encoders():
    try:
        return saved.published_encoders()
    except OSError as error:
        missing(f"the hub did not serve an embedding model: {error}")


def emulated(cpu):
    if not cpu.is_installed():
        missing(f"the compiler, libraries or emulator for {cpu.name} are missing; run .ci/deps ci")
    return cpu


@pytest.fixture(scope="session")
def s390x():
    return emulated(cpus.S390X)


@pytest.fixture(scope="session")
def aarch64():
    return emulated(cpus.AARCH64)


@pytest.fixture(scope="session")
def samples():
    if not SAMPLES.is_dir():
        pytest.skip(f"the public samples are not in {SAMPLES}; set GGUFS_SAMPLES")
    return SAMPLES


def published(path):
    if not path.exists():
        missing(f"{path} is missing; run .ci/deps ci")
    return path


@pytest.fixture(scope="session")
def real_model():
    """SmolLM2-135M-Instruct in Q4_1. Every test shares these models: mount `ro`, or copy."""
    return published(real.SMOLLM2)


@pytest.fixture(scope="session")
def real_model_f16(real_model, llama):
    """The same weights, decoded to F16."""
    return real.requantized(real_model, "F16")


@pytest.fixture(scope="session")
def real_gemma():
    """Gemma 3 270M in Q4_K_M."""
    return published(real.GEMMA3)


@pytest.fixture(scope="session")
def hub_model():
    """The demo's SmolLM2 in Q8_0. The hub may refuse it, which is no failure even in CI."""
    try:
        return real.hub_smollm2("Q8_0")
    except real.Refused as refusal:
        pytest.skip(f"this needs the hub's own SmolLM2: {refusal}")


@pytest.fixture(scope="session")
def real_gpt2():
    try:
        return real.hub_gpt2()
    except real.Refused as refusal:
        missing(str(refusal))


def pytest_unconfigure(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or hasattr(config, "workerinput"):
        return
    passed, failed, errors, skipped = (
        len(reporter.stats.get(outcome, [])) for outcome in ("passed", "failed", "error", "skipped")
    )
    skips = f", {skipped} skipped" if skipped else ""
    reporter.write_line(f"{passed} passed, {failed + errors} failed{skips}")
