"""The cache of fetched ranges, and pulling."""

import contextlib
import os
import pty
import random
import signal
import subprocess

import pytest

from tools import servers
from tools.craft import Tensor, craft
from tools.paths import GGUFS
from tools.running import TIMEOUT
from tools.specimens import ARCHITECTURE, craft_shards

MODEL = "hf:owner/repo"


def used(folder):
    return sum(path.stat().st_blocks * 512 for path in folder.iterdir())


def segments(folder):
    return sorted(folder.glob("*.[0-9]*"))


def failure(done):
    assert done.returncode == 1 and done.stderr.count(b"\n") == 1
    return done.stderr.decode()


def test_nothing_is_fetched_twice(hub, large, whole, ggufs):
    hub.push({"m.gguf": large})
    assert whole(MODEL) == large
    hub.push({"m.gguf": large, "README.md": b"New"})
    assert whole(MODEL) == large
    assert hub.cdn.n_sent() == len(large)
    summary = ggufs("cat", MODEL, "info/summary").stdout.decode()
    assert f"fetched: 100.0%, {len(large)} of {len(large)} bytes\n" in summary


@pytest.mark.parametrize("is_on_hub", [True, False])
def test_a_pulled_model_opens_offline(hub, server, small, ggufs, is_on_hub):
    hub.push({"m.gguf": small})
    model = MODEL if is_on_hub else server.put("m.gguf", small)
    assert (b"comes with no SHA-256" in ggufs("pull", model).stderr) != is_on_hub
    hub.server_close()
    server.server_close()
    done = ggufs("cat", model, "model.gguf")
    assert done.stdout == small and b"; going on with " in done.stderr


def test_where_it_is_kept(server, small, whole, ggufs, tmp_path):
    url = server.put("m.gguf", small)
    assert whole(url, "cache=none") == whole(url, "cache=a/b", cwd=tmp_path) == small
    assert not (tmp_path / "cache").exists() and used(tmp_path / "a/b/ranges") > len(small)
    assert (tmp_path / "a/b/ranges").stat().st_mode & 0o077 == 0
    (tmp_path / "file").touch()
    done = ggufs("cat", "-o", f"cache={tmp_path}/file", url, "model.gguf")
    assert done.stdout == small and done.stderr.count(b"cannot keep what is fetched") == 1


def test_damage_costs_only_a_fetch(server, small, whole, ranges):
    """As a crash may leave it: cut, with zeros, or with other bytes."""
    url, generator = server.put("m.gguf", small), random.Random(1)
    whole(url)
    for _ in range(25):
        for path in ranges.iterdir():
            with path.open("r+b") as file:
                file.seek(int((path.stat().st_size + 1) ** generator.random()) - 1)
                fill = generator.choice([bytes, generator.randbytes, None])
                file.write(fill(generator.choice([1, 4096]))) if fill else file.truncate()
        assert whole(url) == small
    server.requests.clear()
    assert whole(url) == small and server.n_sent() == 1


def test_a_later_format_is_not_read(server, small, whole, ranges):
    url = server.put("m.gguf", small)
    whole(url)
    (segment,) = segments(ranges)
    content = segment.read_bytes()
    assert content[:16] == b"ggufs-sg" + (1).to_bytes(8, "little") and content[4096:] == small
    segment.write_bytes(content[:8] + b"\2" + content[9:])
    server.requests.clear()
    assert whole(url) == small and server.n_sent() > len(small)


def test_processes_share_it_within_its_size(server, large, ranges, tmp_path):
    ranges.mkdir(parents=True)
    (ranges / "mine").touch()
    urls = [server.put(name, large) for name in ("a", "a", "b")]
    with contextlib.ExitStack() as stack:
        readers = [
            subprocess.Popen(
                [GGUFS, "cat", "-o", "cache_size=20M", url, "model.gguf"],
                stdout=stack.enter_context((tmp_path / str(i)).open("wb")),
            )
            for i, url in enumerate(urls)
        ]
        assert [reader.wait(TIMEOUT) for reader in readers] == [0, 0, 0]
    assert all((tmp_path / str(i)).read_bytes() == large for i in range(3))
    assert 1e6 < used(ranges) <= 20e6 and (ranges / "mine").exists()


def test_what_was_used_longest_ago_goes_first(server, small, whole, ranges):
    a, b, c = (server.put(name, small) for name in "abc")
    for url in a, b, a, c:
        whole(url, "cache_size=3200K")
    server.requests.clear()
    for url in a, c:
        whole(url, "cache_size=3200K")
    assert server.n_sent() == 2 and len(segments(ranges)) == 2


def test_pull_shows_a_bar(hub, large):
    hub.push({"m.gguf": large})
    ours, theirs = pty.openpty()
    subprocess.run([GGUFS, "pull", MODEL], stderr=theirs, check=True, timeout=TIMEOUT)
    assert b"\rreading [######" in (shown := os.read(ours, 4096)) and b"] 34 of 36 MB" in shown
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("option", ["ro", "rw", "overlay=edits"])
def test_ctl_pulls(hub, small, mount, tmp_path, option):
    hub.push({"m.gguf": small})
    mounted = mount(MODEL, option, cwd=tmp_path)
    assert (mounted / "ctl").stat().st_mode & 0o200
    (mounted / "ctl").write_text("Pull\r\n")
    assert "fetched: 100.0%" in (mounted / "info/summary").read_text()


def test_edits_do_not_wait_for_a_pull(hub, large, mount, tmp_path):
    hub.push({"m.gguf": large})
    mounted = mount(MODEL, f"overlay={tmp_path}/edits", "timeout=1000")
    n_before, hub.cdn.always = len(hub.cdn.requests), servers.stalling
    with subprocess.Popen(["sh", "-c", "echo pull >ctl"], cwd=mounted) as pull:
        hub.cdn.await_request(n_before)
        (mounted / "metadata/general.name").write_text("Mine")
        pull.terminate()
    assert (mounted / "metadata/general.name").read_text() == "Mine\n"


@pytest.mark.parametrize("cache", ["cache=none", "cache_size=1G"])
def test_pull_merges_shards_into_a_file(hub, large, ggufs, tmp_path, cache):
    tensors = [Tensor(f"t{i}", large[i << 22 : (i + 1) << 22]) for i in range(4)]
    shards = craft_shards([tensors[:1], tensors[1:]])
    hub.push({f"m-0000{i + 1}-of-00002.gguf": shard for i, shard in enumerate(shards)})
    ggufs("pull", "-o", cache, MODEL, path := tmp_path / "out.gguf")
    assert path.read_bytes() == craft([ARCHITECTURE], tensors)
    assert hub.cdn.n_sent() < path.stat().st_size + 200_000
    assert "exists already" in failure(ggufs("pull", MODEL, path, check=False))


@pytest.mark.parametrize("file", [[], ["out.gguf"]])
def test_a_wrong_digest(hub, small, other, ggufs, whole, tmp_path, file):
    hub.push({"m.gguf": small})
    (name,) = hub.cdn.files
    hub.cdn.files[name] = other
    sentence = failure(ggufs("pull", MODEL, *file, cwd=tmp_path, check=False))
    assert f"but its publisher gives {name[1:]}; what was fetched of it is dropped" in sentence
    assert not list(tmp_path.glob("out*"))
    hub.cdn.files[name] = small
    assert whole(MODEL) == small


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("arguments", [[], ["-o", "cache=none", "out.gguf"]], ids=["cache", "file"])
def test_pull_resumes(hub, large, ggufs, whole, tmp_path, arguments, ending):
    def is_late(request):
        return int(request.headers["Range"][6:].split("-")[0]) > 30e6

    hub.push({"m.gguf": large})
    cdn = hub.cdn
    cdn.always = lambda it: servers.stalling(it) if is_late(it.seen) else cdn.answer(it)
    with subprocess.Popen([GGUFS, "pull", MODEL, *arguments], cwd=tmp_path) as pull:
        with cdn.changed:
            assert cdn.changed.wait_for(lambda: any(map(is_late, cdn.requests)), TIMEOUT)
        pull.send_signal(ending)
        assert pull.wait(TIMEOUT) == -ending
    assert not (tmp_path / "out.gguf").exists()
    cdn.always, cdn.requests = None, []
    ggufs("pull", MODEL, *arguments, cwd=tmp_path)
    assert cdn.n_sent() < len(large) - 8e6
    assert ((tmp_path / "out.gguf").read_bytes() if arguments else whole(MODEL)) == large
    assert not list(tmp_path.glob("*.partial*"))


def test_a_damaged_start_is_not_taken_for_the_model(hub, large, ggufs, tmp_path):
    hub.push({"m.gguf": large})
    hub.cdn.faults, hub.cdn.always = [hub.cdn.answer] * 30, servers.hanging_up
    command = "pull", "-o", "retries=0,cache=none", MODEL, tmp_path / "out.gguf"
    assert "the same command goes on from" in failure(ggufs(*command, check=False))
    (partial,) = tmp_path.glob("out.gguf.partial-*")
    content, hub.cdn.always = partial.read_bytes(), None
    partial.write_bytes(bytes(8) + content[8:])
    ggufs(*command)
    assert (tmp_path / "out.gguf").read_bytes() == large

    (tmp_path / "out.gguf").unlink()
    partial.write_bytes(content[:-8] + bytes(8))
    assert "but its publisher gives" in failure(ggufs(*command, check=False))
    assert not list(tmp_path.glob("out*"))


def test_pull_needs_room(hub, large, ggufs):
    hub.push({"m.gguf": large})
    sentence = failure(ggufs("pull", "-o", "cache_size=30M", MODEL, check=False))
    assert "cannot keep the 36.0 MB" in sentence and "cache_size of at least 43M" in sentence
    assert "pull it into a FILE" in failure(ggufs("pull", "-o", "cache=none", MODEL, check=False))
    assert hub.cdn.n_sent() < 1e6
    ggufs("pull", "-o", "cache_size=43M", MODEL)


def test_pulling_a_local_model(small, ggufs, tmp_path):
    (model := tmp_path / "m.gguf").write_bytes(small)
    assert b"the model is on this machine" in ggufs("pull", model).stderr
    ggufs("pull", model, tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == small


@pytest.mark.parametrize("option", ["cache=", "cache_size=big", "retries=-1", "timeout=0"])
def test_bad_options(ggufs, option):
    done = ggufs("ls", "-o", option, MODEL, check=False)
    assert (
        done.returncode == 2 and f"the option {option.split('=')[0]} takes".encode() in done.stderr
    )
