"""Readers, mappers, editors, undo and conversations at once.

GGUFS_STRESS_SECONDS sets how long each build is stressed. With -s it prints what was done."""

import collections
import contextlib
import errno
import mmap
import os
import random
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import pytest

from tools.paths import GGUFS
from tools.running import program
from tools.talking import Talk, reciting

SECONDS = float(os.environ.get("GGUFS_STRESS_SECONDS", 5))
N_ROUNDS = 5
SCRIPT = "0123456789"
KEYS = ["general.truncated", "general.renamed", "general.backed_up", "general.unlinked"]


def value_of(n_bytes):
    """It shows by itself whether it is whole."""
    return f"<<{n_bytes}:{'x' * n_bytes}>>"


def assert_whole(text, n_values):
    found = re.findall(rb"<<(\d+):(x*)>>", text)
    assert len(found) in n_values and all(int(count) == len(body) for count, body in found)


class Crowd:
    """Each method is one turn of one user."""

    def __init__(self, mounted, shell):
        self.mounted = mounted
        # A fork from here would hold other threads' FIFOs open, and so delay their messages.
        self.shell = shell
        reader = gguf.GGUFReader(mounted / "model.gguf")
        self.tensors = {tensor.name: tensor.data.tobytes() for tensor in reader.tensors}
        self.data = bytes(reader.data[reader.data_offset :])
        self.talks = [Talk(mounted), Talk(mounted, "one"), Talk(mounted, "two")]

    def read_tensor(self, chance):
        name, expected = chance.choice(list(self.tensors.items()))
        start = chance.randrange(len(expected))
        with (self.mounted / "tensors" / name).open("rb", buffering=0) as tensor:
            os.posix_fadvise(tensor.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            tensor.seek(start)
            assert tensor.readall() == expected[start:]
        assert (self.mounted / f"npy/{name}.npy").read_bytes().endswith(expected)

    def map_model(self, _):
        with (
            (self.mounted / "model.gguf").open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapping,
        ):
            first = file.read()
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert mapping[:] == first
        assert first.startswith(b"GGUF") and first.endswith(self.data)
        assert_whole(first[: -len(self.data)], (3, 4))

    def read_keys(self, chance):
        assert KEYS[0] in os.listdir(self.mounted / "metadata")
        assert_whole((self.mounted / "metadata" / chance.choice(KEYS[:2])).read_bytes(), (1,))
        assert_whole((self.mounted / "metadata.json").read_bytes(), (3, 4))
        name = chance.choice(["summary", "changes", "problems", "tensors.tsv", "tokens.tsv"])
        (self.mounted / "info" / name).read_bytes()

    def new_text(self, chance):
        return value_of(chance.choice([10, 100, 3000, 40_000]) + chance.randrange(100))

    def save(self, chance):
        (self.mounted / "metadata" / KEYS[0]).write_text(self.new_text(chance))

    def save_by_renaming(self, chance):
        scratch = self.mounted / "metadata" / f"{KEYS[1]}.tmp"
        scratch.write_text(self.new_text(chance))
        scratch.rename(scratch.with_suffix(""))

    def save_with_backup(self, chance):
        path = self.mounted / "metadata" / KEYS[2]
        backup = path.rename(f"{path}~")
        path.write_text(self.new_text(chance))
        backup.unlink()

    def save_after_unlinking(self, chance):
        path = self.mounted / "metadata" / KEYS[3]
        # An undo may take this key away at any moment.
        with contextlib.suppress(FileNotFoundError):
            path.unlink(missing_ok=True)
            path.write_text(self.new_text(chance))

    def undo(self, chance):
        command = chance.choices(["undo", "compact", "revert"], [10, 1, 1])[0]
        try:
            (self.mounted / "ctl").write_text(command)
        except OSError as error:
            assert error.errno == errno.ENOENT and command == "undo"

    def converse(self, chance, talk):
        digit = chance.randrange(9)
        assert talk.ask(f"{'a ' * chance.randrange(30)}{digit}") == SCRIPT[digit + 1 :]

    def abandon(self, chance):
        """End a conversation under its job, before or after its waiting reader is killed."""
        talk = Talk(self.mounted, "brief")
        talk.begin_endless()
        talk.send("a")
        signal = chance.choice(["INT", "KILL"])
        print(f"timeout -s {signal} 0.05 cat {talk / 'response'} >&2; echo", file=self.shell.stdin)
        time.sleep(chance.random() * 0.1)
        talk.folder.rmdir()
        self.shell.stdout.readline()

    def users(self):
        names = "read_tensor read_tensor map_model map_model read_keys save save_by_renaming"
        names += " save_with_backup save_after_unlinking undo abandon"
        users = [(getattr(self, name), ()) for name in names.split()]
        return users + [(self.converse, (talk,)) for talk in self.talks]

    def run(self, seconds, seed):
        """How many turns of each kind were taken."""
        end = time.monotonic() + seconds

        def act(numbered):
            nonlocal end
            number, (turn, arguments) = numbered
            chance, n_turns = random.Random(f"{seed} {number}"), 0
            try:
                while n_turns == 0 or time.monotonic() < end:
                    turn(chance, *arguments)
                    n_turns += 1
            finally:
                end = 0
            return collections.Counter({turn.__name__: n_turns})

        with ThreadPoolExecutor(len(self.users())) as pool:
            return sum(pool.map(act, enumerate(self.users())), collections.Counter())


def holdings(pid, state_home):
    """Mebibytes besides the undo history, which has its own bound; descriptors without the pipes
    that libfuse keeps for each worker; and all descriptors."""
    process = Path(f"/proc/{pid}")
    memory = int(re.search(r"RssAnon:\s*(\d+)", (process / "status").read_text())[1]) / 1024
    memory -= sum(path.stat().st_size for path in state_home.glob("ggufs/*")) / 2**20
    targets = []
    for link in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(str(link.readlink()))
    return round(memory, 1), sum(not target.startswith("pipe:") for target in targets), len(targets)


@pytest.mark.timeout(SECONDS + 1000)
@pytest.mark.parametrize("build", ["plain", "asan", "tsan"])
def test_everything_at_once(tmp_path, mount, state_home, build):
    binary = GGUFS if build == "plain" else program(f"build/{build}/ggufs")
    keys = {name: ("string", value_of(1)) for name in KEYS}
    original = reciting(tmp_path / "original.gguf", SCRIPT.encode(), keys=keys)
    model = shutil.copy(original, tmp_path / "m.gguf")
    logs = {f"{tool}_OPTIONS": f"log_path={tmp_path}/finding" for tool in ("ASAN", "UBSAN", "TSAN")}
    mounted = mount(model, "threads=2", binary=binary, env=os.environ | logs)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    try:
        with subprocess.Popen(["sh"], **pipes, text=True, bufsize=1) as shell:
            crowd, turns, held = Crowd(mounted, shell), collections.Counter(), []
            for seed in range(N_ROUNDS):
                turns += crowd.run(SECONDS / N_ROUNDS, seed)
                held.append(holdings(mounted.pid, state_home))
        print(f"\n{build}: {dict(turns)}\n(MiB, files, descriptors) after each round: {held}")
        (mounted / "ctl").write_text("revert")
        mounted.unmount()
    finally:
        assert "".join(path.read_text() for path in tmp_path.glob("finding*")) == ""
    assert Path(model).read_bytes() == original.read_bytes()
    assert held[-1][1] <= held[0][1] + 2 and held[-1][2] <= held[0][2] + 24
    # The sanitizers keep freed memory; AddressSanitizer reports a leak at the exit instead.
    # The first round is a warm-up.
    assert build != "plain" or held[-1][0] <= held[1][0] + 16
