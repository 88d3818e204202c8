"""export/quantized/ beside a native llama-quantize: its speed, and what it costs real models."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.contenders import N_THREADS, peers
from bench.real import real_model
from tools import models
from tools.models import real
from tools.mounting import Mount
from tools.paths import GGUFS
from tools.perplexity import RESULT
from tools.running import run
from tools.weights import squared_error, tensors_of, write_imatrix

N_ROUNDS = 3
TEXT = Path("/usr/share/common-licenses/GPL-3")
CALIBRATION = Path("/usr/share/common-licenses/GFDL-1.3")
MIXES = "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0"
PINNED = "taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:N_THREADS]))


def find_peer():
    peer = next((peer for peer in peers() if not peer.is_ik), None)
    if not peer:
        print("This section needs a llama.cpp in PEER.", file=sys.stderr)
    return peer


def timed(output, *command):
    """Seconds. Nothing is left to write back afterwards."""
    with open(output, "wb") as file:
        began = time.perf_counter()
        subprocess.run(
            [*PINNED, *map(str, command)], stdout=file, stderr=subprocess.DEVNULL, check=True
        )
        seconds = time.perf_counter() - began
    os.sync()
    return seconds


def ours(model, mix, target, imatrix=None):
    options = ["-o", f"imatrix={imatrix}"] if imatrix else []
    return timed(target, GGUFS, "cat", *options, model, f"export/quantized/{mix}.gguf")


def theirs(peer, model, mix, target, imatrix=None):
    flags = ["--allow-requantize", *(["--imatrix", imatrix] if imatrix else [])]
    return timed(os.devnull, peer.beside("llama-quantize"), *flags, model, target, mix, N_THREADS)


def through_mount(model, mix, target, imatrix=None):
    """Seconds, and the peak of the daemon's memory in MB."""
    options = ["ro", f"imatrix={imatrix}"] if imatrix else ["ro"]
    with Mount(model, target.with_name("mnt"), *options, through=PINNED) as mounted:
        seconds = timed(os.devnull, "cp", mounted / f"export/quantized/{mix}.gguf", target)
        peak = mounted.peak_bytes() / 1e6
    return seconds, peak


def speed():
    if not (peer := find_peer()):
        return
    model = models.benchmark("Llama-3.2-1B", "F16")
    print(
        "| F16 to | ggufs cat | cp from a mount | llama-quantize | Ratios |\n|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as folder:
        target, imatrix = Path(folder) / "out.gguf", Path(folder) / "imatrix"
        write_imatrix(imatrix, model)
        for mix, importance in [*((mix, None) for mix in MIXES), ("Q4_K_M", imatrix)]:
            rounds = []
            for _ in range(N_ROUNDS):
                times = [
                    theirs(peer, model, mix, target, importance),
                    ours(model, mix, target, importance),
                ]
                rounds.append([*times, through_mount(model, mix, target, importance)[0]])
            peers_time, cat, copy = map(statistics.median, zip(*rounds, strict=True))
            ratios = [statistics.median(times[0] / times[i] for times in rounds) for i in (1, 2)]
            label = f"{mix}, with importance" if importance else mix
            seconds = " | ".join(f"{each:.1f} s" for each in (cat, copy, peers_time))
            print(f"| {label} | {seconds} | {ratios[0]:.1f}, {ratios[1]:.1f} |", flush=True)
        print("\nThe target for Q4_K_M is 6. Peak memory of the mount:")
        for name in "SmolLM2-135M", "Llama-3.2-1B":
            _, peak = through_mount(models.benchmark(name, "F16"), "Q4_K_M", target)
            print(f"  {name}: {peak:.0f} MB")


def sources():
    yield "SmolLM2-135M", real_model("F16")
    if real.GEMMA3.exists():
        yield "Gemma 3 270M", real.GEMMA3
    try:
        yield "GPT-2", real.hub_gpt2()
    except real.Refused as refusal:
        print(refusal)


def perplexity(model):
    done = run(
        GGUFS, "perplexity", "-o", f"threads={N_THREADS},context=512", model, TEXT, timeout=None
    )
    return float(RESULT.search(done.stdout)[1])


def read_importance(imatrix):
    entries = tensors_of(imatrix)
    stems = [name.removesuffix(".in_sum2") for name in entries if name.endswith(".in_sum2")]
    return {
        stem: entries[f"{stem}.in_sum2"].data.ravel() / entries[f"{stem}.counts"].data.item()
        for stem in stems
    }


def compare(peer, source, mix, imatrix, folder):
    """How far our error and our perplexity lie above the peer's, and its perplexity."""
    paths = folder / "ours.gguf", folder / "theirs.gguf"
    ours(source, mix, paths[0], imatrix)
    theirs(peer, source, mix, paths[1], imatrix)
    types = [
        {name: tensor.tensor_type for name, tensor in tensors_of(path).items()} for path in paths
    ]
    assert types[0] == types[1]
    exact, importance = tensors_of(source), imatrix and read_importance(imatrix)
    errors = [squared_error(exact, path, importance) ** 0.5 for path in paths]
    perplexities = [perplexity(path) for path in paths]
    return (
        errors[0] / errors[1] - 1 if errors[1] else errors[0],
        perplexities[0] / perplexities[1] - 1,
        perplexities[1],
    )


def quality():
    if not (peer := find_peer()):
        return
    print("| Model | Mix | Error | Perplexity | The peer's |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder, imatrix = Path(name), Path(name) / "imatrix.gguf"
        for label, source in sources():
            flags = "-f", CALIBRATION, "-o", imatrix, "-c", 512, "-t", N_THREADS, "--no-ppl"
            run(peer.beside("llama-imatrix"), "-m", source, *flags, timeout=None)
            for importance in None, imatrix:
                for mix in MIXES[bool(importance) :]:  # Q8_0 has no search
                    error, excess, theirs_is = compare(peer, source, mix, importance, folder)
                    mix += ", with importance" * bool(importance)
                    print(
                        f"| {label} | {mix} | {error:+.2%} | {excess:+.2%} | {theirs_is:.2f} |",
                        flush=True,
                    )
    print("\nThe target for both is at most +0.5%.")
