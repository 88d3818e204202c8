"""The time of `cat` through the mount over that of `cat` on the backing file, which is cached."""

import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import gguf
import numpy as np

from tools.craft import Tensor, write
from tools.mounting import Mount
from tools.running import run
from tools.specimens import ARCHITECTURE

N_BYTES = 2**29
N_ROUNDS = 5
SWAPPED_TYPES = "F32", "F16", "Q8_0", "Q4_K"


def write_model(path, type_name):
    """One tensor of about N_BYTES."""
    kind = gguf.GGMLQuantizationType[type_name]
    block_elems, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    n_blocks = N_BYTES // block_bytes // 32 * 32
    write(path, [ARCHITECTURE], [Tensor("w", b"", [n_blocks * block_elems], kind.value)])
    part = np.random.default_rng(1).bytes(n_blocks * block_bytes // 32)
    with path.open("ab") as file:
        file.writelines([part] * 32)
    run("sync", path)
    return path


def time_cat(path):
    start = time.perf_counter()
    subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def time_mounted(model, path, *options):
    """The first three reads on a new mount. In the second the kernel marks each page as active."""
    with Mount(model, model.parent / "mnt", "ro", *options) as mounted:
        return [time_cat(mounted / path) for _ in range(3)]


def report(what, ratios, target):
    print(f"{what:<44}{statistics.median(ratios):5.2f}x (target: at most {target}x)", flush=True)


def against_backing(model):
    for path in "tensors/w", "model.gguf":
        first, second, third, direct = [], [], [], []
        for _ in range(N_ROUNDS):
            backing = time_cat(model)
            times = time_mounted(model, path)
            first.append(times[0] / backing)
            second.append(times[1] / backing)
            third.append(times[2] / backing)
            direct.append(time_mounted(model, path, "direct_io")[0] / time_cat(model))
        report(f"{path}, first read", first, 3)
        report(f"{path}, second read", second, 1.6)
        report(f"{path}, third read", third, 1.6)
        report(f"{path}, first read with direct_io", direct, 1.6)


def against_native(model, type_name):
    for options in [], ["direct_io"]:
        ratios = [
            time_mounted(model, "tensors/w", "byteorder=big", *options)[0]
            / time_mounted(model, "tensors/w", "byteorder=file", *options)[0]
            for _ in range(N_ROUNDS)
        ]
        report(" with ".join([f"{type_name} swapped over native", *options]), ratios, 2)


def main():
    with tempfile.TemporaryDirectory() as name:
        for type_name in SWAPPED_TYPES:
            model = write_model(Path(name) / "model.gguf", type_name)
            if type_name == SWAPPED_TYPES[0]:
                print(f"the backing file reads at {N_BYTES / time_cat(model) / 1e9:.1f} GB/s")
                against_backing(model)
            against_native(model, type_name)
