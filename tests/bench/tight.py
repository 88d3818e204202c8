"""Decoding a mixture of experts in a control group that allows half its size."""

import dataclasses
import os
import statistics
import sys
from pathlib import Path

from bench.contenders import Work, mounted, peers, time_answer
from bench.engine import N_ROUNDS
from tools import models
from tools.talking import Talk

SHAPE = "MoE-10B-A1.2B"
WORK = Work(n_decode=128, n_repeats=2)


def forget(model):
    """Pages that another group has cached would not count against the limit."""
    with model.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def our_rate(model, join):
    with mounted(model, preexec_fn=join) as mount:
        talk = Talk(mount, temperature=2, top_k=0, top_p=1, min_p=0)  # as random as llama-bench
        for seed in range(WORK.n_repeats):
            talk.set(seed=seed)
            seconds = time_answer(talk, 2, WORK.n_decode + 1)[1]
    return WORK.n_decode / seconds


def main():
    if not (name := os.environ.get("CGROUP")):
        print("This section needs CGROUP, the folder of an empty control group of yours.")
        return
    group, model = Path(name), models.benchmark(SHAPE, "Q4_K_M")
    limits = [group / "memory.max", group / "memory.limit_in_bytes"]
    if not (limit := next((path for path in limits if path.exists()), None)):
        sys.exit(f"bench: {group} has no limit on memory; give one with the memory controller")
    limit.write_text(str(model.stat().st_size // 2))

    def join():
        (group / "cgroup.procs").write_text("0")

    # Repacked weights cannot be paged out, so that those runs would be killed.
    rivals = [
        peer if peer.is_ik else dataclasses.replace(peer, flags=f"{peer.flags} --repack 0")
        for peer in peers()
        if peer.flags in ("-fa 1", "-fa 1 -rtr 0")
    ]
    ours, theirs = [], {peer: [] for peer in rivals}
    for _ in range(N_ROUNDS):
        forget(model)
        ours.append(our_rate(model, join))
        for peer, rates in theirs.items():
            forget(model)
            rates.append(peer.rates(model, WORK, ["decode"], preexec_fn=join)["decode"])
    print(f"{SHAPE} in Q4_K_M, {model.stat().st_size / 1e9:.1f} GB: ", end="")
    print(f"{statistics.median(ours):.1f} tokens/s")
    for peer, rates in theirs.items():
        ratio = statistics.median(a / b for a, b in zip(ours, rates, strict=True))
        print(f"{peer}: {statistics.median(rates):.1f} tokens/s, {ratio:.2f}x (target: 1.0x)")
