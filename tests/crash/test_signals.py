"""A signal that can be caught leaves a whole model and no litter, whichever call it follows."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tools.editing import LONG, NAME, ctl, model_bytes, put, write_model
from tools.mounting import is_mounted
from tools.paths import GGUFS
from tools.running import TIMEOUT, ggufs, run
from tools.saving import eventually, shell
from tools.specimens import names

# A test runner may have been started with some of them ignored.
HEEDING = ["env", "--default-signal"]
CALLS = {
    "in place": ["put", NAME, "other"],
    "a move of the data": ["put", NAME, LONG * 2],
    "compact": ["ctl", "compact"],
    "overlay": ["put", "-o", "overlay=edits", NAME, "other"],
}
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGALRM]


def tracing(log, injection):
    return [*HEEDING, "strace", "-fo", log, "-e", "trace=pwrite64", "-e", f"inject={injection}"]


@pytest.fixture
def model(tmp_path):
    (tmp_path / "models").mkdir()
    model = write_model(tmp_path / "models/m.gguf", n_floats=3 << 20)
    put(model, NAME, LONG)
    return model


@pytest.mark.parametrize("case", CALLS)
def test_a_command_ends_by_the_signal_once_the_model_is_whole(model, tmp_path, state_home, case):
    command, *arguments = CALLS[case]
    old = model.read_bytes()
    ggufs(command, model, *arguments, cwd=model.parent)
    new, litterless = model.read_bytes(), names(model.parent)
    outcomes = set()
    for nth in range(1, 100):
        if model.read_bytes() != old:
            ctl(model, "undo")
        model.with_name("edits").unlink(missing_ok=True)
        number = SIGNALS[nth % len(SIGNALS)]
        traced = tracing(tmp_path / "log", f"pwrite64:signal={number.name}:when={nth}")
        done = run(*traced, GGUFS, command, model, *arguments, cwd=model.parent, check=False)
        if done.returncode == 0:
            break
        assert done.returncode == -number and names(model.parent) == litterless
        assert len(names(state_home / "ggufs")) == 1
        outcomes.add([old, new].index(model.read_bytes()))
    assert nth > 2 and done.returncode == 0
    assert case != "compact" or outcomes == {0, 1}, "a copy was not given up"


def test_waiting_for_input_can_be_interrupted(model):
    with subprocess.Popen([*HEEDING, GGUFS, "put", model, NAME], stdin=subprocess.PIPE) as process:
        process.stdin.write(bytes(1 << 20))  # more than a pipe holds, so it is reading
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == -signal.SIGINT


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR2], ids=str)
def test_a_mount_finishes_its_edit_and_ends(tmp_path, number):
    (tmp_path / "models").mkdir()
    (folder := tmp_path / "mnt").mkdir()
    model = write_model(tmp_path / "models/m.gguf")
    # Each write is slowed, so that the marker stays long enough to be seen.
    traced = tracing(tmp_path / "log", "pwrite64:delay_exit=200ms")
    with subprocess.Popen([*traced, GGUFS, "-f", model, folder]) as tracer:
        try:
            eventually(lambda: is_mounted(folder))
            daemon = int(Path(f"/proc/{tracer.pid}/task/{tracer.pid}/children").read_text())
            with subprocess.Popen(["sh", "-c", 'echo other > "$0"', folder / NAME]):
                eventually(lambda: model.read_bytes()[:200] != model_bytes()[:200])
                os.kill(daemon, number)
            assert tracer.wait(TIMEOUT) == 0 and not is_mounted(folder)
        finally:
            shell("fusermount3 -uz $M", M=folder, check=False)
    assert model.read_bytes() == model_bytes().replace(b"first", b"other")
    assert names(model.parent) == ["m.gguf"]
