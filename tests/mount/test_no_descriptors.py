"""A daemon that has used up its descriptors says so, and still ends with its mount."""

import errno
import os
import resource
import signal

import pytest

from tools.mounting import is_mounted, processes_serving
from tools.talking import Talk, reciting


@pytest.fixture
def model(tmp_path, monkeypatch):
    (tmp_path / "run").mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    return reciting(tmp_path / "reciter.gguf", b"0123456789")


def leave_descriptors(mounted, n_free):
    """Lowers the daemon's limit so that it can open no more than these."""
    taken = {int(name) for name in os.listdir(f"/proc/{mounted.pid}/fd")}
    free = sorted(set(range(1024)) - taken)
    resource.prlimit(mounted.pid, resource.RLIMIT_NOFILE, (free[n_free], 1024))


@pytest.mark.parametrize("ending", ["unmount", "signal"])
def test_it_ends_and_lets_go_of_the_model(mount, ggufs, model, tmp_path, ending):
    mounted = mount(model, "threads=1")
    (mounted / "metadata/general.name").write_text("Before\n")
    assert Talk(mounted).ask("6") == "789"
    leave_descriptors(mounted, 0)
    assert Talk(mounted).ask("7") == "89"
    if ending == "unmount":
        mounted.unmount()
    else:
        os.kill(mounted.pid, signal.SIGTERM)
        assert mounted.has_exited() and not is_mounted(mounted.path)
    assert ggufs("cat", model, "metadata/general.name").stdout == b"Before\n"
    ggufs("put", model, "metadata/general.name", input="After")
    assert os.listdir(tmp_path / "run") == []


def test_a_fifo_that_finds_none_says_so_and_works_once_there_are_some(mount, model, tmp_path):
    mounted = mount(model, "threads=1")
    leave_descriptors(mounted, 0)
    with pytest.raises(OSError) as failure:
        Talk(mounted).send("6")
    assert failure.value.errno == errno.EMFILE
    assert "raise ulimit -n" in mounted.errors()
    leave_descriptors(mounted, 20)
    assert Talk(mounted).ask("6") == "789"
    mounted.unmount()
    assert os.listdir(tmp_path / "run") == []


@pytest.mark.parametrize("limit", range(5, 17))
def test_under_any_limit_it_mounts_and_ends_or_says_why_not(mount, model, tmp_path, limit):
    place = tmp_path / "mnt"
    try:
        mounted = mount(model, path=place, through=["prlimit", f"--nofile={limit}"], timeout=20)
    except AssertionError as refusal:
        assert "exited with 1" in str(refusal) and "Too many open files" in str(refusal)
        assert limit < 16
    else:
        if os.path.exists(mounted / "infer/prompt"):
            assert Talk(mounted).ask("6") == "789"
        else:
            assert "raise ulimit -n" in mounted.errors()
        mounted.unmount()
    assert (is_mounted(place), processes_serving(place)) == (False, [])
