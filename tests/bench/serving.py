"""What a mount costs and gives beyond one answer: start-up, memory, crowding, conversations."""

import os
import statistics
import time
from pathlib import Path

from bench.contenders import N_THREADS, Work, mounted, our_rate, peers, time_answer, warmed, words
from tools import models
from tools.running import run
from tools.talking import Talk

SHAPE, WEIGHTS = "Llama-3.2-1B", "Q4_K_M"
N_ROUNDS = 5
MIB = 2**20


def total_rate(talks, n_tokens=64):
    """From sending a two-token prompt to each until all the answers have been read."""
    for talk in talks:
        talk.set(max_tokens=n_tokens, context=n_tokens + 3)
    began = time.perf_counter()
    for talk in talks:
        talk.send(words(2))
    for talk in talks:
        talk.answer()
    seconds = time.perf_counter() - began
    assert all(talk.stats()["generated_tokens"] == n_tokens for talk in talks)
    return len(talks) * n_tokens / seconds


def ratio(rates, others):
    return statistics.median(a / b for a, b in zip(rates, others, strict=True))


def conversations():
    model, counts = models.benchmark(SHAPE, WEIGHTS), (1, 4, 16)
    ours, theirs = {n: [] for n in counts}, {peer: [] for peer in peers()}
    for _ in range(N_ROUNDS):
        with mounted(model) as mount:
            warmed(mount)
            talks = [Talk(mount, f"user{i}", seed=i) for i in range(counts[-1])]
            for n, rates in ours.items():
                rates.append(total_rate(talks[:n]))
        for peer, rates in theirs.items():
            rates.append(peer.batched_rate(model, counts[-1], 32))
    print(f"{SHAPE} {WEIGHTS}, tokens/s in all:")
    for n, rates in ours.items():
        print(f"  {n} at once: {statistics.median(rates):.1f}, {ratio(rates, ours[1]):.2f}x one")
    for peer, rates in theirs.items():
        print(f"  {peer}, {counts[-1]} at once: {statistics.median(rates):.1f}", end="; ")
        print(f"ours {ratio(ours[counts[-1]], rates):.2f}x (target: at least 1.5x)")


def our_start(model):
    began = time.perf_counter()
    with mounted(model) as mount:
        Talk(mount).ask(words(2), max_tokens=1)
        return time.perf_counter() - began


def peer_start(model, peer):
    """With no way to see its first token, this is the life of a process that makes only one."""
    arguments = f"-t {N_THREADS} -p 0 -n 1 -r 1 {peer.flags} {peer.no_warmup}".split()
    began = time.perf_counter()
    run(peer.path, "-m", model, *arguments)
    return time.perf_counter() - began


def start():
    for shape in "SmolLM2-135M", SHAPE:
        model = models.benchmark(shape, WEIGHTS)
        our_start(model)  # the file is now cached
        rounds = [
            [our_start(model), *(peer_start(model, peer) for peer in peers())]
            for _ in range(N_ROUNDS)
        ]
        ours, *theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{shape} {WEIGHTS}: {ours:.2f} s from mounting to the first token")
        for peer, seconds in zip(peers(), theirs, strict=True):
            rate = peer.rates(model, Work(), ["decode"])["decode"]
            print(f"  {peer}: {seconds:.2f} s, then {rate:.1f} tokens/s")
    print("(target: no slower than the peer at the flags of its best decode)")


def status_bytes(mount, name):
    lines = Path(f"/proc/{mount.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:")) * 1024


def cpu_seconds(mount):
    threads = Path(f"/proc/{mount.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def memory():
    work = Work()
    for name, weights in ("SmolLM2-135M", WEIGHTS), (SHAPE, WEIGHTS), (SHAPE, "IQ2_XS"):
        model, shape = models.benchmark(name, weights), models.REAL[name]
        cache = (work.n_prompt + work.n_decode) * shape.n_layers * shape.n_kv_heads
        allowed = 1.1 * model.stat().st_size + cache * shape.head_size * 2 * 2 + 64 * MIB
        with mounted(model) as mount:
            unprompted = status_bytes(mount, "VmRSS")
            time_answer(Talk(mount), work.n_prompt, work.n_decode)
            peak = status_bytes(mount, "VmHWM")
            time.sleep(0.1)
            before = cpu_seconds(mount)
            time.sleep(2)
            idle = cpu_seconds(mount) - before
            Talk(mount).control("unload")
            while Talk(mount).stats()["loaded"]:
                time.sleep(0.01)
            unloaded = status_bytes(mount, "VmRSS")
        print(f"{name} {weights}, {model.stat().st_size / MIB:.0f} MiB:")
        print(f"  resident {unprompted / MIB:.0f} MiB unprompted, {unloaded / MIB:.0f} unloaded")
        print(f"  peak {peak / MIB:.0f} MiB (target: at most {allowed / MIB:.0f})")
        print(f"  {idle * 1e3:.1f} ms of CPU in 2 idle seconds (target: none)")


def crowding():
    """The small model has the shortest loops, so it suffers most from a thread without a core."""
    model, work = models.benchmark("SmolLM2-135M", WEIGHTS), Work(n_repeats=2)
    cpus = sorted(os.sched_getaffinity(0))
    cases = [(N_THREADS, N_THREADS), (4 * N_THREADS, N_THREADS), (1, 1), (N_THREADS, 1), (16, 1)]
    rates = {case: [] for case in cases}
    for _ in range(3):
        for n_threads, n_cores in rates:
            os.sched_setaffinity(0, cpus[:n_cores])
            with mounted(model, n_threads) as mount:
                talk = warmed(mount)
                pair = [our_rate(talk, work, phase) for phase in ("prompt", "decode")]
                rates[n_threads, n_cores].append(pair)
    os.sched_setaffinity(0, cpus)
    print("| Threads | Cores | Prompt tokens/s | Decode tokens/s |\n|--:|--:|--:|--:|")
    for (n_threads, n_cores), pairs in rates.items():
        prompt, decode = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {n_threads} | {n_cores} | {prompt:,.0f} | {decode:,.0f} |")
