"""Prompt and decode speed on generated models, in turns with the peers."""

import math
import os
import statistics
from dataclasses import dataclass, field

from bench import chart
from bench.contenders import N_THREADS, Work, limits, mounted, our_rate, peers, warmed
from tools import models
from tools.models.blocks import main_type
from tools.models.blueprints import Blueprint
from tools.models.writing import type_of
from tools.paths import BUILD

SMALL, MEDIUM = "SmolLM2-135M", "Llama-3.2-1B"
N_ROUNDS = int(os.environ.get("ROUNDS", "3"))
TRIAL = Work(n_prompt=64, n_decode=8)


@dataclass
class Row:
    shape: str
    weights: str
    targets: dict  # the least ratio for each phase that is run; None where it is only reported
    work: Work = field(default_factory=Work)
    n_rounds: int = N_ROUNDS
    # For each phase, the share of the machine's limit that meets the target whatever the ratio.
    enough: dict = field(default_factory=dict)

    @property
    def name(self):
        depth = f", depth {self.work.depth:,}" if self.work.depth else ""
        return f"{self.shape} {self.weights}{depth}"


def both(prompt, decode):
    return {"prompt": prompt, "decode": decode}


def demands(row):
    """The operations of the matrices for a prompt's token, and the bytes for a decoded one."""
    plan = Blueprint(models.REAL[row.shape])
    shape, n_operations, n_bytes = plan.shape, 0, 0
    for name, dims in plan.tensors.items():
        if name == "token_embd.weight" and not shape.is_tied:
            continue
        n_weights = math.prod(dims) * (shape.n_chosen / shape.n_experts if "_exps" in name else 1)
        kind = type_of(plan, name, row.weights)
        n_bytes += n_weights / kind.n_elements * kind.n_bytes
        # After the last attention, only the last token goes on.
        is_late = name.startswith(f"blk.{shape.n_layers - 1}.") and (
            "ffn" in name or "attn_output" in name
        )
        n_operations += 2 * n_weights * (name.startswith("blk.") and not is_late)
    position_bytes = shape.n_layers * shape.n_kv_heads * shape.head_size * 2 * 2
    return n_operations, n_bytes + row.work.depth * position_bytes


def shortlist(model, phases):
    """For each phase, the peers that come within a factor of the fastest in a short trial.

    The factor is wide, because a prompt's length and the machine's noise both change the order."""
    trials = {peer: peer.rates(model, TRIAL, phases) for peer in peers()}
    trials = {peer: rates for peer, rates in trials.items() if rates}
    if peers() and not trials:
        raise SystemExit(f"bench: no peer runs {model}; add a current llama.cpp to PEER")
    best = {phase: max((rates[phase] for rates in trials.values()), default=0) for phase in phases}
    return {
        phase: [peer for peer, rates in trials.items() if rates[phase] * 1.7 >= best[phase]]
        for phase in phases
    }


def drop_slower(samples, margin):
    """`samples` has the peers' rates in one phase."""
    best = max(map(max, samples.values()))
    for peer in [peer for peer, rates in samples.items() if max(rates) < best * (1 - margin)]:
        del samples[peer]


def race(row):
    """By phase, our rates in each round, and the best peer with its rates. Then the machine's
    limits in each round.

    Clearly slower peers drop out after the first round, and all but the best after the second."""
    model = models.benchmark(row.shape, row.weights)
    ours = {phase: [] for phase in row.targets}
    theirs = {
        phase: {peer: [] for peer in listed} for phase, listed in shortlist(model, ours).items()
    }
    machine = []
    for index in range(row.n_rounds):
        machine.append(limits())
        with mounted(model) as mount:
            talk = warmed(mount)
            for phase, rates in ours.items():
                rates.append(our_rate(talk, row.work, phase))
        for peer in peers():
            if phases := [phase for phase in theirs if peer in theirs[phase]]:
                rates = peer.rates(model, row.work, phases)
                for phase in phases:
                    theirs[phase][peer].append(rates[phase])
        for samples in filter(None, theirs.values()):
            drop_slower(samples, 0.15 if index == 0 else 0)
    best = {
        phase: max(samples.items(), key=lambda item: max(item[1]), default=(None, []))
        for phase, samples in theirs.items()
    }
    return ours, best, machine


def share_of(row, phase, rates, machine):
    """Of the limit of that phase; 0 where there is none to compare with."""
    n_operations, n_bytes = demands(row)
    rounds = list(zip(rates, machine, strict=True))
    if phase == "decode":
        return statistics.median(rate * n_bytes / bandwidth for rate, (bandwidth, _) in rounds)
    if main_type(row.weights).n_elements == 1:
        return 0
    return statistics.median(peak and rate * n_operations / peak for rate, (_, peak) in rounds)


def spread(values):
    billions = sorted(value / 1e9 for value in values)
    return f"{statistics.median(billions):.0f} ({billions[0]:.0f} to {billions[-1]:.0f})"


def cells(ours, peer, theirs, target, share, is_saturated):
    """The columns of one phase, and its ratio."""
    rate, used = f"{statistics.median(ours):,.1f}", f"{share:.0%}" if share else ""
    if not theirs:
        return [rate, "", "", "", used], None
    ratio = statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
    verdict = ""
    if target:
        outcome = "met" if ratio >= target else "met by share" if is_saturated else "short"
        verdict = f"{target}x: {outcome}"
    their_rate = f"{statistics.median(theirs):,.1f} {'ik' if peer.is_ik else 'll'}"
    return [rate, their_rate, f"**{ratio:.2f}x**", verdict, used], ratio


def print_row(columns):
    print("|", " | ".join(columns), "|", flush=True)


def table(rows):
    """Print the rows as they finish, and return their ratios by name and phase."""
    peers()
    if wanted := os.environ.get("WEIGHTS", "").upper().replace(",", " ").split():
        rows = [row for row in rows if row.weights in wanted]
    if not rows:
        print("No row of this section has the weights that WEIGHTS names.")
        return {}
    heads = {"prompt": "Of peak", "decode": "Of bandwidth"}
    columns = ["Model"]
    for phase in rows[0].targets:
        columns += [f"{phase.title()} tokens/s", "Peer", "Ratio", "Target", heads[phase]]
    print_row(columns)
    print("|---" + "|--:" * (len(columns) - 1) + "|")
    ratios, all_limits = {}, []
    for row in rows:
        ours, theirs, machine = race(row)
        all_limits += machine
        columns, ratios[row.name] = [row.name], {}
        for phase, target in row.targets.items():
            share = share_of(row, phase, ours[phase], machine)
            is_saturated = share >= row.enough.get(phase, math.inf)
            more, ratio = cells(ours[phase], *theirs[phase], target, share, is_saturated)
            columns += more
            ratios[row.name][phase] = ratio
        print_row(columns)
    bandwidths, peaks = (spread(values) for values in zip(*all_limits, strict=True))
    print(f"\nLimits with {N_THREADS} threads: {bandwidths} GB/s and {peaks} int8 GOPS.")
    return ratios


def speed():
    families = [
        ("Q4_K_M Q4_0 Q8_0", both(2.0, 1.5), both(0.7, 0.85)),
        ("IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ3_XXS IQ3_S", both(1.5, 1.2), {}),
        ("TQ1_0 TQ2_0 Q1_0 Q2_0 NVFP4 F8_E4M3", both(1.3, 1.1), {}),
        ("F16 BF16 F32", both(1.3, 1.0), {}),
    ]
    ratios = table(
        [
            Row(MEDIUM, weights, targets, Work(n_decode=32), enough=enough)
            for names, targets, enough in families
            for weights in names.split()
        ]
    )
    if peers() and ratios:
        print(f"\nchart: {chart.draw(ratios, BUILD / 'performance.svg')}")


def depth():
    table(
        [
            Row(SMALL, "Q4_K_M", {"decode": 1.3}, Work(depth=2048)),
            Row(MEDIUM, "Q4_K_M", {"decode": 1.3}, Work(depth=2048)),
            Row(SMALL, "Q4_K_M", {"decode": None}, Work(depth=8192), 1),
        ]
    )


def large():
    table([Row("Llama-3.1-8B", "Q4_K_M", both(None, None), Work(128, 16))])


def shapes():
    names = "Qwen3-0.6B", "Gemma-3-270M", "Qwen3.5-0.8B"
    rows = [Row(name, "Q4_K_M", both(1.0, 1.0)) for name in names]
    # Experts are packed when they are first chosen.
    rows.append(Row("MoE-1B-A400M", "Q4_K_M", both(1.0, 1.0), Work(n_repeats=2)))
    small = {
        "Q4_K_M": both(1.8, 1.6),
        "Q4_0": both(1.8, 1.6),
        "Q8_0": both(1.8, 1.25),
        "F16": both(1.1, 1.0),
    }
    table(rows + [Row(SMALL, name, targets, Work(n_repeats=2)) for name, targets in small.items()])


def mixers():
    names = "DeepSeek-4B-A0.8B", "LFM2-1.2B", "Granite-4.0-H-1B"
    table([Row(name, "Q4_K_M", both(1.5, 1.2), Work(n_repeats=2)) for name in names])


def types():
    names = "Q4_1", "Q5_1", "Q2_K", "Q3_K", "Q5_K", "IQ4_NL", "IQ4_XS", "MXFP4"
    table([Row("Qwen3-0.6B", name, both(1.0, 1.0), Work(256, 32)) for name in names])
