"""Adding a 20 KB template to a large model with no spare room, beside gguf-new-metadata.

The models are written under TMPDIR, whose file system decides the way; they need 5 GB there.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tools.craft import Encoder, Tensor
from tools.mounting import Mount
from tools.paths import GGUFS
from tools.running import run
from tools.specimens import ARCHITECTURE

N_ROUNDS = 5
N_TOKENS = 32_000
TENSOR_BYTES = 10 << 20
TEMPLATE = "{{ messages }}".ljust(20_000, "x")


def write_model(path, n_tensors):
    keys = [
        ARCHITECTURE,
        ("tokenizer.ggml.tokens", "string[]", [f"token{i}" for i in range(N_TOKENS)]),
        ("tokenizer.ggml.scores", "f32[]", [0] * N_TOKENS),
        ("tokenizer.ggml.token_type", "i32[]", [1] * N_TOKENS),
    ]
    weights = np.random.default_rng(1).bytes(TENSOR_BYTES)
    encoder = Encoder(3, "<")
    header = b"GGUF" + encoder.value("u32", 3) + encoder.count(n_tensors) + encoder.count(len(keys))
    header += b"".join(encoder.value("string", key[0]) + encoder.tagged(*key[1:]) for key in keys)
    for i in range(n_tensors):
        header += encoder.tensor_info(Tensor(f"t{i}", b""), TENSOR_BYTES, i * TENSOR_BYTES)
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % 32))
        for _ in range(n_tensors):
            file.write(weights)
        file.flush()
        os.fsync(file.fileno())
    return path


def warm(model):
    """Both find the model in the page cache, which costs us its eviction and helps the peer."""
    subprocess.run(["cat", model], stdout=subprocess.DEVNULL, check=True)


def time_ours(model, *, is_cached):
    if is_cached:
        warm(model)
    start = time.perf_counter()
    run(GGUFS, "put", model, "metadata/tokenizer.chat_template", input=TEMPLATE)
    seconds = time.perf_counter() - start
    run(GGUFS, "ctl", model, "undo")
    return seconds


def time_theirs(model):
    copy, script = model.with_name("copy.gguf"), Path(sys.executable).with_name("gguf-new-metadata")
    warm(model)
    start = time.perf_counter()
    run(script, "--force", "--chat-template", TEMPLATE, model, copy)
    run("sync", copy)
    seconds = time.perf_counter() - start
    copy.unlink()
    run("sync", "-f", model)
    return seconds


def peak_bytes(model):
    """Of a mount that makes the edit, and then a copy of the model."""
    with Mount(model, model.with_name("mnt")) as mounted:
        (mounted / "metadata/tokenizer.chat_template").write_text(TEMPLATE)
        (mounted / "ctl").write_text("compact")
        return mounted.peak_bytes()


def main():
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ["XDG_STATE_HOME"] = name
        small, large = write_model(work / "small.gguf", 21), write_model(work / "large.gguf", 210)
        rounds = []
        for _ in range(N_ROUNDS):
            times = {"theirs": time_theirs(large)}
            for state, is_cached in ("cached", True), ("not cached", False):
                times[state] = [time_ours(m, is_cached=is_cached) for m in (small, large)]
            rounds.append(times)
        memory = [peak_bytes(model) / 1e6 for model in (small, large)]
        system = run("findmnt", "-no", "FSTYPE", "-T", work).stdout.decode().split()[-1]

    median = statistics.median
    print(f"2.2 GB on {system}: gguf-new-metadata {median(r['theirs'] for r in rounds):.2f} s")
    for state in "cached", "not cached":
        small, large = (median(r[state][i] for r in rounds) * 1e3 for i in (0, 1))
        gain = median(r["theirs"] / r[state][1] for r in rounds)
        growth = median(r[state][1] / r[state][0] for r in rounds)
        print(f"  ggufs, model {state}: {large:.1f} ms, {gain:.0f}x as fast (target: 100x)")
        print(f"    0.22 GB: {small:.1f} ms; ten times the model: {growth:.1f}x (target: 3x)")
    print(
        f"  peak memory, with a rewrite too: {memory[1]:.1f} MB, and {memory[0]:.1f} MB for 0.22 GB"
    )
