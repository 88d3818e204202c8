"""Saving tensors: one row and the next token, and the memory that a large one takes.

The overlays are written under TMPDIR; they need 7 GB there.
"""

import contextlib
import dataclasses
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.contenders import N_THREADS, time_answer
from tools import models
from tools.models import vocabularies
from tools.models.blueprints import Blueprint
from tools.mounting import Mount
from tools.talking import Talk

N_ROUNDS = 9
OPTIONS = "raw=true", "ignore_eos=true", "draft=0", f"threads={N_THREADS}"


def write_model(path, n_layers):
    plan = Blueprint(dataclasses.replace(models.REAL["Llama-3.2-1B"], n_layers=n_layers))
    plan.keys |= vocabularies.keys("spm", plan.shape.n_vocab)
    return models.write(path, plan, "Q4_K_M")


def time_row(mounted, row):
    """Seconds for the save, then for a first token, and for one more without a save."""
    talk, began = Talk(mounted), time.perf_counter()
    array = np.load(mounted / "npy/blk.0.ffn_down.weight.npy", mmap_mode="r+")
    array[row] = 0
    del array
    saving, answering = time.perf_counter() - began, time_answer(talk, 2, 1)[0]
    talk.control("reset")
    return saving, answering, time_answer(talk, 2, 1)[0]


def one_row(folder):
    print("| Layers | Save | First token | In all | A token without a save | Loading all |")
    print("|--:|--:|--:|--:|--:|--:|")
    with contextlib.ExitStack() as stack:
        mounts = {}
        for n_layers in 2, 20:
            model = write_model(folder / f"{n_layers}.gguf", n_layers)
            options = f"overlay={model}.edits", *OPTIONS
            mounts[n_layers] = stack.enter_context(Mount(model, folder / f"{n_layers}", *options))
        loads = {n_layers: time_answer(Talk(m), 2, 1)[0] for n_layers, m in mounts.items()}
        rounds = [{n: time_row(m, row) for n, m in mounts.items()} for row in range(N_ROUNDS)]
    for n_layers in mounts:
        save, token, plain = map(
            statistics.median, zip(*(r[n_layers] for r in rounds), strict=True)
        )
        cells = (
            f"{1e3 * seconds:.0f} ms"
            for seconds in (save, token, save + token, plain, loads[n_layers])
        )
        print(f"| {n_layers} | {' | '.join(cells)} |")
    ratio = statistics.median(sum(r[20][:2]) / sum(r[2][:2]) for r in rounds)
    print(f"\nTen times the layers: {ratio:.2f}x (target: 2x)\n")


def large_tensor(folder):
    print("| 2.1 GB of float32, saved as | Time | Peak memory (target: 200 MB) |\n|---|--:|--:|")
    values = np.random.default_rng(1).standard_normal((1 << 17, 4096), np.float32)
    transposed = values.reshape(4096, -1).T
    for weights, array in ("F32", values), ("Q4_K", values), ("Q4_K", transposed):
        model = models.tiny(folder / "m.gguf", weights=weights)
        with (
            tempfile.TemporaryDirectory() as work,
            Mount(model, folder / "mnt", f"overlay={work}/edits") as mounted,
        ):
            path, began = mounted / "npy/output.weight.npy", time.perf_counter()
            np.save(path, array)
            seconds, peak = time.perf_counter() - began, mounted.peak_bytes()
            assert np.load(path, mmap_mode="r").shape == array.shape
        label = weights if array is values else f"{weights}, from Fortran's order"
        print(f"| {label} | {seconds:.1f} s | {peak / 1e6:.0f} MB |", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        one_row(Path(folder))
        large_tensor(Path(folder))
