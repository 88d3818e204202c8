"""The two sides of a race, ggufs through its FIFO and its peers, and the machine they share."""

import contextlib
import functools
import json
import os
import random
import shutil
import string
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from tools.mounting import Mount
from tools.running import program, run
from tools.talking import Talk

N_THREADS = int(os.environ.get("THREADS", "2"))
ISA = os.environ.get("ISA", "auto")


@dataclass(frozen=True)
class Work:
    n_prompt: int = 512
    n_decode: int = 64
    depth: int = 0  # tokens before those that are decoded
    n_repeats: int = 1  # of which the last counts; more where a first use would be much of it


def words(n_tokens):
    """Text that a generated model reads as that many tokens, with BOS."""
    generator = random.Random(n_tokens)
    return " ".join(
        "".join(generator.choices(string.ascii_lowercase, k=3)) for _ in range(n_tokens - 1)
    )


@contextlib.contextmanager
def mounted(model, n_threads=N_THREADS, **process_options):
    """With the default sampler, and no speculation."""
    options = "ro", "raw=true", "ignore_eos=true", "draft=0", "seed=1"
    options += f"threads={n_threads}", f"isa={ISA}"
    with (
        tempfile.TemporaryDirectory() as folder,
        Mount(model, Path(folder) / "mnt", *options, **process_options) as mount,
    ):
        yield mount


def time_answer(talk, n_prompt, n_tokens):
    """Seconds from writing the prompt to reading the first token, and from there to the last."""
    talk.set(max_tokens=n_tokens, context=n_prompt + n_tokens + 1)
    message = words(n_prompt)
    began = time.perf_counter()
    talk.send(message)
    with (talk / "response").open("rb", buffering=0) as response:
        response.read(1)
        first = time.perf_counter()
        response.readall()
    last = time.perf_counter()
    stats = talk.stats()
    assert (stats["prompt_tokens"], stats["generated_tokens"]) == (n_prompt, n_tokens), stats
    # A token that is only part of a character is held back, which would shorten the second time.
    return first - began, max(last - first, stats["decode_seconds"])


def our_rate(talk, work, phase):
    """Tokens a second. The cache is kept only at a depth, where filling it is not what is timed."""
    for _ in range(work.n_repeats):
        if not work.depth:
            talk.control("reset")
        if phase == "prompt":
            rate = work.n_prompt / time_answer(talk, work.n_prompt, 1)[0]
        else:
            rate = work.n_decode / time_answer(talk, max(work.depth, 2), work.n_decode + 1)[1]
    return rate


def warmed(mount):
    """As llama-bench warms up: with one short step."""
    talk = Talk(mount)
    time_answer(talk, 2, 1)
    return talk


@dataclass(frozen=True)
class Peer:
    """A llama-bench of ik_llama.cpp or llama.cpp, with one set of flags."""

    path: Path
    is_ik: bool
    flags: str

    def __str__(self):
        return f"{'ik_llama.cpp' if self.is_ik else 'llama.cpp'} {self.flags}"

    @property
    def no_warmup(self):
        return "-w 0" if self.is_ik else "--no-warmup"

    def beside(self, name):
        """Another program of the same build."""
        path = self.path.with_name(name)
        if not path.exists():
            sys.exit(f"bench: this section needs {path}; build it with the peer's llama-bench")
        return path

    def rates(self, model, work, phases, **process_options):
        """Tokens a second, by phase; none if it cannot run the model.

        A short prompt goes first, since llama.cpp's own warm-up would repeat the long one."""
        sizes = "-p 2" + f",{work.n_prompt}" * ("prompt" in phases)
        if work.depth and self.is_ik:
            sizes += f" -n 0 -gp {work.depth},{work.n_decode}"
        else:
            sizes += f" -n {work.n_decode * ('decode' in phases)}"
            sizes += f" -d {work.depth}" if work.depth else ""
        repeats = 1 if work.depth else work.n_repeats
        arguments = f"-t {N_THREADS} -r {repeats} -o json {self.no_warmup} {self.flags} {sizes}"
        done = run(
            self.path, "-m", model, *arguments.split(), check=False, timeout=None, **process_options
        )
        if done.returncode != 0:
            return {}
        output = done.stdout.decode()
        tests = json.loads(output[output.index("[\n") : output.rindex("]") + 1])
        rates = {"decode" if test["n_gen"] else "prompt": test["samples_ts"][-1] for test in tests}
        return {phase: rates[phase] for phase in phases}

    def batched_rate(self, model, n_sequences, n_tokens):
        """Tokens a second in all, while that many sequences decode after prompts of two."""
        flags = self.flags.replace("-rtr 0", "").replace("-rtr 1", "-rtr")
        sizes = f"-c {256 * n_sequences} -npp 2 -ntg {n_tokens} -npl {n_sequences}"
        arguments = f"-t {N_THREADS} -tb {N_THREADS} {flags} {sizes}".split()
        done = run(self.beside("llama-batched-bench"), "-m", model, *arguments, timeout=None)
        lines = (done.stdout + done.stderr).decode(errors="replace").splitlines()
        heads, *_, cells = ([*map(str.strip, line.split("|"))] for line in lines if line[:1] == "|")
        return float(cells[heads.index("S_TG t/s")])


@functools.cache
def peers():
    """Each program of PEER, with each set of flags that may be its best."""
    found = []
    for name in filter(None, os.environ.get("PEER", "").split(os.pathsep)):
        if not (path := shutil.which(name)):
            sys.exit(f"bench: PEER has {name}, which is not a program; give a llama-bench's path")
        is_ik = b"-rtr" in run(path, "--help", check=False).stdout
        flag_sets = ["-fa 1 -rtr 0", "-fa 1 -rtr 1"] if is_ik else ["-fa 0", "-fa 1"]
        found += [Peer(Path(path), is_ik, flags) for flags in flag_sets]
    if not found:
        print("PEER is not set, so there are no ratios.\n")
    return found


def limits():
    """Bytes a second from memory, and int8 operations a second."""
    lines = run(program("build/tests/bench/limits"), N_THREADS, ISA).stdout.decode().splitlines()
    facts = dict(line.split() for line in lines)
    return float(facts["bandwidth_bytes_per_second"]), float(facts["int8_operations_per_second"])
