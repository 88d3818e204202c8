"""What a read through the mount adds to the page cache, its time from a cold disk, and `ls -l`."""

import mmap
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from tools.caches import cached_bytes, evict, write_cold_model
from tools.craft import Tensor, write
from tools.mounting import Mount
from tools.specimens import ARCHITECTURE

N_ENTRIES, N_TOKENS = 100_000, 1_000_000
N_ROUNDS = 5


def timed(*command):
    start = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_cat(files):
    return timed("cat", *files)


def time_mapping(files):
    """As llama.cpp loads a model."""
    start = time.perf_counter()
    for path in files:
        with path.open("rb") as file:
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
            mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ).close()
    return time.perf_counter() - start


READS = [
    ("cat model.gguf", time_cat, "model.gguf"),
    ("mmap of model.gguf", time_mapping, "model.gguf"),
    ("cat tensors/*", time_cat, "tensors/*"),
    ("cat npy/*", time_cat, "npy/*"),
    ("cat export/big-endian.gguf", time_cat, "export/big-endian.gguf"),
    ("cat export/shards/*", time_cat, "export/shards/*"),
]


def read_cold(model, read, pattern):
    """The file's time, the mount's time over that, and the cache's growth over the bytes read."""
    evict(model)
    theirs = read([model])
    evict(model)
    with Mount(model, model.parent / "mnt", "ro", "shard_size=128M") as mounted:
        files = sorted(mounted.path.glob(pattern))
        ours = read(files)
        growth = cached_bytes(model, *files) / sum(path.stat().st_size for path in files)
    return theirs, ours / theirs, growth


def reads(model):
    write_cold_model(model, n_bytes=2**29, n_tensors=32)
    print("From a cold disk (targets: at most 1.2x in the cache, and 1.25x the file's time)")
    for what, read, pattern in READS:
        rounds = [read_cold(model, read, pattern) for _ in range(N_ROUNDS)]
        theirs, ratio, growth = map(statistics.median, zip(*rounds, strict=True))
        print(f"{what:<32}cache {growth:.2f}x, time {ratio:.2f}x", end=" ")
        print(f"(the file: {model.stat().st_size / theirs / 1e9:.1f} GB/s)", flush=True)


def report_listing(what, model, folder, target):
    """The first listing of a new mount, which is the slowest."""
    times = []
    for _ in range(3):
        with Mount(model, model.parent / "mnt", "ro", "shard_size=64") as mounted:
            times.append(timed("ls", "-l", mounted / folder))
    print(f"{what:<52}{statistics.median(times):5.2f} s (target: under {target} s)", flush=True)


def listings(model):
    print("\nls -l")
    names = [f"blk.{i}.ffn_down.weight" for i in range(N_ENTRIES)]
    keys = [(name, "u32", 1) for name in names]
    write(model, [ARCHITECTURE, *keys], [Tensor(name, bytes(32)) for name in names])
    report_listing("tensors/, 100,000 tensors", model, "tensors", 1.5)
    report_listing("npy/, 100,000 tensors", model, "npy", 1.5)
    report_listing("export/shards/, 50,000 shards", model, "export/shards", 1.5)
    report_listing("metadata/, 100,000 keys", model, "metadata", 1.5)
    write(model, [ARCHITECTURE], [Tensor(name.rjust(250, "x"), bytes(32)) for name in names])
    report_listing("tensors/, 100,000 names of 250 bytes", model, "tensors", 1.5)
    # Scores with fractions, as a unigram model has, are the slowest to print.
    scores = np.random.default_rng(1).uniform(-20, 0, N_TOKENS).tolist()
    vocabulary = [
        ("tokenizer.ggml.tokens", "string[]", [f"▁token{i}" for i in range(N_TOKENS)]),
        ("tokenizer.ggml.scores", "f32[]", scores),
        ("tokenizer.ggml.token_type", "i32[]", [1] * N_TOKENS),
        ("tokenizer.ggml.merges", "string[]", [f"▁token {i}" for i in range(N_TOKENS)]),
    ]
    write(model, [ARCHITECTURE, *vocabulary])
    report_listing("metadata/, a million tokens, scores, types, merges", model, "metadata", 0.6)


def main():
    with tempfile.TemporaryDirectory() as name:
        reads(Path(name) / "model.gguf")
        listings(Path(name) / "model.gguf")
