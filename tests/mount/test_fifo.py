"""The FIFO and its response, and how a mount ends while it generates."""

import contextlib
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from tools.mounting import is_mounted, processes_serving
from tools.paths import GGUFS
from tools.running import TIMEOUT, program, run
from tools.saving import eventually, shell
from tools.talking import Talk, reciting

SCRIPT = "0123456789"


@pytest.fixture
def model(tmp_path):
    return reciting(tmp_path / "reciter.gguf", SCRIPT.encode())


@pytest.fixture(params=["true", "linked"])
def mounted(request, mount, model, tmp_path, monkeypatch):
    """Both kinds of FIFO: a symlink is used where, as in many containers, unshare is refused."""
    (tmp_path / "run").mkdir()
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    if request.param == "true":
        if run("unshare", "-Urm", "true", check=False).returncode != 0:
            pytest.skip("this user may not make namespaces")
        started = mount(model, "threads=1")
    elif os.geteuid() == 0:
        started = mount(model, "threads=1", through=[program("build/tests/tools/without_unshare")])
    else:
        pytest.skip("only root can mount under a seccomp filter")
    assert (started / "infer/prompt").is_symlink() == (request.param == "linked")
    return started


@contextlib.contextmanager
def waiting_cat(mounted):
    """A reader that is parked for good: its job stands in the queue behind an endless one."""
    talk = Talk(mounted)
    talk.begin_endless()
    talk.send("a")
    with subprocess.Popen(["cat", talk / "response"], stderr=subprocess.DEVNULL) as cat:
        try:
            eventually(lambda: is_reading(cat.pid, talk / "response"))
            yield cat
        finally:
            cat.kill()


def is_reading(pid, path):
    process = Path(f"/proc/{pid}")
    with contextlib.suppress(FileNotFoundError):
        is_asleep = "State:\tR" not in (process / "status").read_text()
        return is_asleep and (process / "fd/3").readlink() == path
    return False


def test_it_is_a_fifo_that_only_takes_writes(mounted):
    for name in "prompt", "chat":
        assert (mounted / "infer" / name).stat().st_mode == stat.S_IFIFO | stat.S_IWUSR
    descriptor = os.open(mounted / "infer/prompt", os.O_WRONLY | os.O_NONBLOCK)
    os.write(descriptor, b"x")
    assert Talk(mounted).stats()["job"] == 0
    os.write(descriptor, b"6")
    os.close(descriptor)
    assert Talk(mounted).answer() == "789"


def test_2000_echos_are_2000_jobs(mounted):
    shell("for i in $(seq 2000); do echo $i > $M/infer/prompt; done", M=mounted)
    talk = Talk(mounted)
    assert talk.answer() == "123456789"
    assert (talk.stats()["job"], mounted.errors()) == (2000, "")


def test_no_response_is_stale(mounted):
    script = (
        "cd $M/infer; for i in $(seq 2000); do echo $i > prompt; read a < response; echo $a; done"
    )
    expected = [SCRIPT[i % 10 + 1 :] for i in range(1, 2001)]
    assert shell(script, M=mounted).stdout.decode().splitlines() == expected


@pytest.mark.parametrize("fifo", ["prompt", "chat"])
def test_a_writer_that_sends_nothing_makes_a_job_that_fails(mounted, fifo):
    talk = Talk(mounted)
    assert "the message is empty" in talk.refusal("", fifo)
    assert talk.ask("6") == "789"
    done = shell(f"cd $M/infer; cat missing > {fifo} || cat response", M=mounted, check=False)
    assert (done.stdout, b"response: Input/output error" in done.stderr) == (b"", True)
    assert (talk.stats()["job"], talk.stats()["state"], talk.messages()) == (3, "failed", [])
    assert "infer: the message is empty" in mounted.errors()


def test_each_writer_is_one_job_whether_it_sends_anything_or_not(mounted):
    script = """cd $M/infer; for i in $(seq 500); do
        : > prompt; : > prompt; echo 6 > prompt; test -p prompt; done"""
    shell(script, M=mounted)
    talk = Talk(mounted)
    assert (talk.answer(), talk.stats()["job"]) == ("789", 1500)


def test_looking_at_the_fifos_makes_no_job(mounted, tmp_path):
    talk = Talk(mounted)
    assert talk.ask("6") == "789"
    script = "cd $M/infer; mkdir conversations/x; ls -lR; grep -r 789 .; cp -r . $T/copy"
    shell(script, M=mounted, T=tmp_path)
    assert (talk.answer(), talk.stats()["job"], mounted.errors()) == ("789", 1, "")


def test_a_writer_that_never_stops_is_refused_and_holds_nobody_up(mounted):
    with (mounted / "infer/prompt").open("wb") as fifo:
        endless = subprocess.Popen(["yes"], stdout=fifo)
    try:
        eventually(lambda: "16 MiB" in mounted.errors())
        assert Talk(mounted, "other").ask("6") == "789"
    finally:
        endless.kill()
        endless.wait()
    assert Talk(mounted).ask("7") == "89"
    assert Talk(mounted).stats()["job"] == 2


def test_conversations_come_and_go_without_a_trace(mounted, tmp_path):
    def traces():
        return len(os.listdir(f"/proc/{mounted.pid}/fd")), len(list(tmp_path.glob("run/*/*")))

    Talk(mounted).ask("6")
    at_first = traces()
    for _ in range(40):
        talk = Talk(mounted, "again")
        assert talk.ask("6") == "789"
        (talk / "options/.left").touch()
        talk.folder.rmdir()
    assert traces() == at_first
    assert mounted.errors() == ""


def test_head_and_tail_work_on_the_response(mounted):
    script = "cd $M/infer; echo a > prompt; head -c 3 response; cat response; tail -c 3 response"
    assert shell(script, M=mounted).stdout.decode() == f"012{SCRIPT}\n89\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_a_waiting_cat(mounted, number):
    with waiting_cat(mounted) as cat:
        cat.send_signal(number)
        assert cat.wait(TIMEOUT) == -number
    mounted.unmount()


def test_files_work_while_it_generates(mounted):
    with waiting_cat(mounted) as cat:
        script = """cd $M; ls -lR . > /dev/null; cat tensors/* > /dev/null
            seq 5000 > metadata/test.long; tail -n 1 metadata/test.long"""
        assert shell(script, M=mounted).stdout == b"5000\n"
        assert cat.poll() is None


def test_unmounting_while_it_generates_leaves_nothing(mounted, tmp_path):
    Talk(mounted, "second").begin_endless()
    Talk(mounted).begin_endless()
    mounted.unmount()
    assert (processes_serving(mounted.path), os.listdir(tmp_path / "run")) == ([], [])


def test_sigterm_unmounts_and_ends_readers(mounted, tmp_path):
    with waiting_cat(mounted) as cat:
        os.kill(mounted.pid, signal.SIGTERM)
        assert mounted.has_exited()
        assert cat.wait(TIMEOUT) == 1
    assert not is_mounted(mounted.path)
    assert (processes_serving(mounted.path), os.listdir(tmp_path / "run")) == ([], [])


def test_after_kill_9_the_next_mount_says_how_to_clear_the_stale_one(mounted, mount):
    with waiting_cat(mounted) as cat:
        os.kill(mounted.pid, signal.SIGKILL)
        assert mounted.has_exited()
        assert cat.wait(TIMEOUT) == 1
    assert processes_serving(mounted.path) == []
    assert Talk(mount(mounted.model)).ask("6") == "789"
    refused = run(GGUFS, "-o", "ro", mounted.model, mounted, check=False)
    assert refused.returncode == 1
    assert refused.stderr.decode().endswith(f"clear it with fusermount3 -u {mounted}\n")
    run("fusermount3", "-u", mounted)
    assert Talk(mount(mounted.model, "ro", path=mounted.path)).ask("6") == "789"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_signal_while_fifos_are_being_opened_leaves_no_process(mount, model, number):
    script = "for i in $(seq 60); do mkdir $i; done; for i in *; do test -p $i/chat; echo; done"
    for _ in range(8):
        mounted = mount(model)
        folder = mounted / "infer/conversations"
        with subprocess.Popen(["bash", "-ec", script], cwd=folder, stdout=subprocess.PIPE) as user:
            assert user.stdout.readline()
            os.kill(mounted.pid, number)
            assert mounted.has_exited(8)
        eventually(lambda path=mounted.path: not processes_serving(path))


@pytest.mark.parametrize("argument", [[], [""]])
def test_run_refuses_an_empty_message(ggufs, model, argument):
    done = ggufs("run", model, *argument, check=False)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.startswith(b"ggufs: the message is empty; ")


def test_a_bind_mount_outlives_the_first(mounted, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can make a bind mount")
    bound = tmp_path / "bound"
    bound.mkdir()
    run("mount", "--bind", mounted, bound)
    try:
        run("fusermount3", "-u", mounted)
        assert Talk(bound).ask("6") == Talk(bound, "new").ask("6") == "789"
    finally:
        run("umount", bound)
    assert mounted.has_exited()
