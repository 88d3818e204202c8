"""How long mounting takes, beside gguf-py and as the header grows, and how much it reads."""

import statistics
import tempfile
import time
from pathlib import Path

import gguf

from tools.craft import Tensor, write
from tools.mounting import Mount
from tools.paths import GGUFS
from tools.running import run
from tools.specimens import ARCHITECTURE, bytes_read_by

N_ROUNDS = 7


def write_model(path, n_tokens, n_tensors):
    """With a BPE vocabulary. The tensor data is a hole."""
    keys = [
        ARCHITECTURE,
        ("tokenizer.ggml.tokens", "string[]", [f"t{i}" for i in range(n_tokens)]),
        ("tokenizer.ggml.token_type", "i32[]", [1] * n_tokens),
        ("tokenizer.ggml.merges", "string[]", [f"t {i}" for i in range(n_tokens)]),
    ]
    tensors = [Tensor(f"blk.{i}.weight", bytes(32)) for i in range(n_tensors)]
    tensors.append(Tensor("large", b"", [2**30]))
    with write(path, keys, tensors).open("r+b") as file:
        file.truncate(path.stat().st_size + 4 * 2**30)
    return path


def time_mount(model, folder):
    """From starting the command until the mount has answered a lookup among the tensors."""
    start = time.perf_counter()
    run(GGUFS, model, folder)
    try:
        (folder / "tensors/large").stat()
        return time.perf_counter() - start
    finally:
        run("fusermount3", "-u", folder)


def median_times(models, folder):
    rounds = [[time_mount(model, folder) for model in models] for _ in range(N_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def main():
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (folder := work / "mnt").mkdir()
        sizes = (150_000, 300), (1_500_000, 300), (100, 10_000), (100, 100_000)
        models = [write_model(work / f"{i}.gguf", *size) for i, size in enumerate(sizes)]
        usual, more_tokens, tensors, more_tensors = median_times(models, folder)
        start = time.perf_counter()
        header_bytes = gguf.GGUFReader(models[0]).data_offset
        theirs = time.perf_counter() - start
        with Mount(models[0], folder) as mounted:
            n_read = bytes_read_by(mounted)

    print(f"150,000 tokens: {usual * 1e3:.1f} ms to mount, gguf-py {theirs:.2f} s to open")
    print(f"  1/{theirs / usual:.0f} of its time (target: under 1/50)")
    print(f"  read {n_read / 1e6:.2f} MB of a 4.3 GB model (header: {header_bytes / 1e6:.2f} MB)")
    for what, small, large in [
        ("150,000 to 1,500,000 tokens", usual, more_tokens),
        ("10,000 to 100,000 tensors", tensors, more_tensors),
    ]:
        print(f"{what}: {small * 1e3:.1f} to {large * 1e3:.1f} ms", end=", ")
        print(f"{large / small:.1f}x (target: at most about 10x)")
