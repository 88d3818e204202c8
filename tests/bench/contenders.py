"""The two sides of a race, ggufs through its FIFO and a llama-bench, and the machine they share."""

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
def mounted(model, n_threads=N_THREADS):
    """With the default sampler, and no speculation."""
    options = "ro", "raw=true", "ignore_eos=true", "draft=0", "seed=1", f"threads={n_threads}"
    with tempfile.TemporaryDirectory() as folder, Mount(model, Path(folder) / "mnt", *options) as m:
        yield m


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


class Peer:
    """llama-bench of ik_llama.cpp or llama.cpp, and the flags of which one is its best."""

    def __init__(self, path):
        self.path = path
        self.is_ik = b"-rtr" in run(path, "--help", check=False).stdout
        self.flag_sets = ["-fa 1 -rtr 0", "-fa 1 -rtr 1"] if self.is_ik else ["-fa 0", "-fa 1"]

    def rates(self, model, flags, work, phases):
        """Tokens a second, by phase."""
        sizes = f"-p {work.n_prompt * ('prompt' in phases)} "
        if work.depth and self.is_ik:
            sizes += f"-n 0 -gp {work.depth},{work.n_decode}"
        else:
            sizes += f"-n {work.n_decode * ('decode' in phases)}"
            sizes += f" -d {work.depth}" if work.depth else ""
        repeats = 1 if work.depth else work.n_repeats
        arguments = f"-t {N_THREADS} -r {repeats} -o json {flags} {sizes}".split()
        output = run(self.path, "-m", model, *arguments, timeout=None).stdout.decode()
        return {
            "decode" if test["n_gen"] else "prompt": test["samples_ts"][-1]
            for test in json.loads(output[output.index("[\n") : output.rindex("]") + 1])
        }


@functools.cache
def peer():
    path = os.environ.get("PEER")
    if not path:
        print("PEER is not set, so there are no ratios.\n")
        return None
    if not shutil.which(path):
        sys.exit(f"bench: PEER is {path}, which is not a program; give the path of a llama-bench")
    return Peer(path)


def limits():
    """Bytes a second from memory, and int8 operations a second."""
    lines = run(program("build/tests/bench/limits"), N_THREADS).stdout.decode().splitlines()
    facts = dict(line.split() for line in lines)
    return float(facts["bandwidth_bytes_per_second"]), float(facts["int8_operations_per_second"])
