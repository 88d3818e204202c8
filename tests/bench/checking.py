"""The speed of `check --data` beside a plain read of the same file, and of info/weights.tsv."""

import statistics
import tempfile
from pathlib import Path

import numpy as np

from bench.read import timed
from tools.caches import evict
from tools.craft import Encoder, Tensor
from tools.models import blocks
from tools.paths import GGUFS

N_TENSORS, TENSOR_BYTES, WIDTH = 64, 2**24, 4096
N_ROUNDS = 7
# The first three are the usual ones. The rest have the most scales, or the oddest, for their bytes.
KINDS = "Q4_K", "Q8_0", "F16", "F32", "Q4_0", "Q4_1", "MXFP4", "IQ1_M", "F8_E4M3"


def write_model(path, kind):
    n_rows = TENSOR_BYTES * kind.n_elements // kind.n_bytes // WIDTH // 32 * 32
    data = blocks.random(np.random.default_rng(1), kind, WIDTH * n_rows, 0.02).tobytes()
    encoder = Encoder(3, "<")
    header = b"GGUF" + encoder.value("u32", 3) + encoder.count(N_TENSORS) + encoder.count(0)
    for i in range(N_TENSORS):
        tensor = Tensor(f"blk.{i}.ffn_up.weight", b"", [WIDTH, n_rows], kind.type_id)
        header += encoder.tensor_info(tensor, len(data), i * len(data))
    with path.open("wb") as file:
        file.write(header + bytes(-len(header) % 32))
        file.writelines([data] * N_TENSORS)
    evict(path)


def compare(model, prepare, *through):
    """The speed of cat, and ours as a share of that."""
    rounds = []
    for _ in range(N_ROUNDS):
        prepare(model)
        theirs = timed(*through, "cat", model)
        prepare(model)
        rounds.append((theirs, theirs / timed(*through, GGUFS, "check", "--data", model)))
    seconds, share = map(statistics.median, zip(*rounds, strict=True))
    return f"{share:.0%} of {model.stat().st_size / seconds / 1e9:.1f} GB/s"


def main():
    print("`check --data`, as a share of the speed of `cat` (target: 80%)\n")
    print("| Type | Cold | Cached | Cached, one CPU | `info/weights.tsv`, cached |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        for name in KINDS:
            write_model(model, blocks.TYPES[name])
            cold, cached = compare(model, evict), compare(model, Path.stat)
            alone = compare(model, Path.stat, "taskset", "-c", "0")
            table = model.stat().st_size / timed(GGUFS, "cat", model, "info/weights.tsv") / 1e9
            print(f"| {name} | {cold} | {cached} | {alone} | {table:.1f} GB/s |", flush=True)
