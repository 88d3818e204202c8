"""Under a limit on memory, whatever is asked ends: with its result, or with a sentence."""

import os
import resource
from pathlib import Path

import pytest

from tools import models
from tools.paths import GGUFS
from tools.running import run
from tools.talking import Talk

LONG_PROMPT = "a b c " * 60  # from 128 tokens, the portable kernels leave floats to OpenBLAS
OPTIONS = "temperature=0,max_tokens=2,ignore_eos,threads=2,isa=portable"
MIB = 1 << 20


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return models.tiny(tmp_path_factory.mktemp("floats") / "m.gguf", "llama", "F16")


def limited(kind, n_bytes, *arguments):
    """The limit on CPU time ends one that spins."""
    return run("prlimit", f"--{kind}={n_bytes}", "--cpu=5", GGUFS, *arguments, check=False)


def test_what_is_not_inference_needs_little_memory(ggufs, model):
    for arguments in ["--version"], ["check", model], ["cat", model, "info/summary"]:
        done = limited("as", 20 * MIB, *arguments)
        assert (done.returncode, done.stdout) == (0, ggufs(*arguments).stdout)


@pytest.mark.parametrize("kind", ["as", "data"])
def test_a_float_prompt_ends_under_every_limit(ggufs, model, kind):
    command = "run", "-o", OPTIONS, model, LONG_PROMPT
    answer, outcomes = ggufs(*command).stdout, []
    for n_bytes in range(12 * MIB, 900 * MIB, 12 * MIB):
        done = limited(kind, n_bytes, *command)
        if done.returncode == 0:
            assert done.stdout == answer
        else:
            assert done.returncode == 1, n_bytes
            [sentence] = done.stderr.splitlines()
            assert b"memory" in sentence or b"threads" in sentence
        outcomes.append(done.returncode)
    assert (outcomes[0], outcomes[-1]) == (1, 0)


def test_a_mount_goes_on_after_a_prompt_that_found_no_memory(mount, ggufs, model):
    mounted = mount(model, "ro", OPTIONS)
    talk = Talk(mounted)
    short_answer = talk.ask("a b c")
    n_pages = int(Path(f"/proc/{mounted.pid}/statm").read_text().split()[0])
    tight = n_pages * resource.getpagesize() + 150 * MIB
    before = resource.prlimit(mounted.pid, resource.RLIMIT_AS)
    resource.prlimit(mounted.pid, resource.RLIMIT_AS, (tight, before[1]))
    assert "out of memory for OpenBLAS" in talk.refusal(LONG_PROMPT)
    assert talk.ask("a b c") == short_answer
    resource.prlimit(mounted.pid, resource.RLIMIT_AS, before)
    expected = ggufs("run", "-o", OPTIONS, model, LONG_PROMPT).stdout.decode()
    assert talk.ask(LONG_PROMPT) + "\n" == expected
    mounted.unmount()


def test_openblas_comes_with_the_first_long_prompt_and_starts_no_thread(model, tmp_path):
    def traced(prompt):
        tracer = "strace", "-f", "-o", tmp_path / "log", "-e", "trace=openat,clone,clone3"
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
        run(*tracer, GGUFS, "run", "-o", OPTIONS, model, prompt, env=environment)
        log = (tmp_path / "log").read_text()
        return "libopenblas" in log, log.count("CLONE_THREAD")

    assert traced("a b c") == (False, 2)
    assert traced(LONG_PROMPT) == (True, 2)


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="needs a CPU with AVX2")
@pytest.mark.parametrize("isa", ["auto", "avx2"])
@pytest.mark.parametrize("weights", ["F32", "F16", "BF16", "F8_E4M3", "IQ2_XS"])
def test_x86_kernels_do_without_openblas(ggufs, tmp_path, weights, isa):
    """So their speed cannot depend on whether it knows the CPU."""
    (tmp_path / "libopenblas.so.0").touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path), "OPENBLAS_CORETYPE": "Prescott"}
    model = models.tiny(tmp_path / "m.gguf", "llama", weights)
    command = "run", "-o", f"{OPTIONS},isa={isa}", model, LONG_PROMPT
    assert ggufs(*command, env=environment).stdout == ggufs(*command).stdout


def test_a_broken_openblas_fails_only_what_needs_it(ggufs, model, tmp_path):
    (tmp_path / "libopenblas.so.0").touch()
    environment = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    command = "run", "-o", OPTIONS, model
    assert ggufs(*command, "a b c", env=environment).stdout == ggufs(*command, "a b c").stdout
    done = ggufs(*command, LONG_PROMPT, env=environment, check=False)
    assert done.returncode == 1
    assert b"cannot load OpenBLAS" in done.stderr and b"install it" in done.stderr
