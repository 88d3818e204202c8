"""Mounting and reading over a mock link with 50 ms of latency."""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tools.craft import Encoder, Tensor, craft
from tools.mounting import Mount
from tools.paths import GGUFS
from tools.running import run
from tools.servers import Hub, Pacer
from tools.specimens import ARCHITECTURE, split_keys

N_ROUNDS = 5
LATENCY = 0.05
LINK_RATE = 125e6  # a gigabit
N_SHARDS, N_TENSORS, N_TOKENS = 9, 120, 150_000
MAPPER = """
import mmap, sys
with open(sys.argv[1], "rb") as file:
    mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:: int(sys.argv[2])]
"""


class Hollow:
    """A header, then as many zeros as its tensors need."""

    def __init__(self, keys, names, tensor_bytes):
        bare, encoder = craft(keys, []), Encoder(3, "<")
        end = encoder.tagged(*keys[-1][1:])
        parts = [bare[:8], encoder.count(len(names)), bare[16 : bare.rindex(end) + len(end)]]
        for i, name in enumerate(names):
            tensor = Tensor(name, b"", [tensor_bytes // 4])
            parts.append(encoder.tensor_info(tensor, tensor_bytes, i * tensor_bytes))
        self.header = b"".join(parts)
        self.size = len(self.header) + -len(self.header) % 32 + len(names) * tensor_bytes

    def __len__(self):
        return self.size

    def __getitem__(self, span):
        return self.header[span].ljust(span.stop - span.start, b"\0")


def large_set():
    vocabulary = [
        ARCHITECTURE,
        ("tokenizer.ggml.tokens", "string[]", [f"token{i}" for i in range(N_TOKENS)]),
        ("tokenizer.ggml.token_type", "i32[]", [1] * N_TOKENS),
        ("tokenizer.ggml.merges", "string[]", [f"token {i}" for i in range(N_TOKENS)]),
    ]
    tensor_bytes = -(-400 * 10**9 // (N_SHARDS * N_TENSORS * 32)) * 32
    return {
        f"m-{i + 1:05}-of-{N_SHARDS:05}.gguf": Hollow(
            [*(() if i else vocabulary), *split_keys(i, N_SHARDS, N_SHARDS * N_TENSORS)],
            [f"blk.{i * N_TENSORS + j}.weight" for j in range(N_TENSORS)],
            tensor_bytes,
        )
        for i in range(N_SHARDS)
    }


def publish(hub, files):
    digests = {name: os.urandom(32).hex() for name in files}
    hub.push(files, digests=digests)
    hub.cdn.files |= {f"/{name}": content for name, content in files.items()}


def time_mount(hub, model, work, *options):
    """With an empty cache, until the mount has answered a lookup in the last shard."""
    hub.cdn.requests.clear()
    with tempfile.TemporaryDirectory(dir=work) as cache:
        flags = ",".join([f"cache={cache}", *(option.format(cache) for option in options)])
        start = time.perf_counter()
        run(GGUFS, "-o", flags, model, work / "mnt")
        try:
            (work / f"mnt/tensors/blk.{N_SHARDS * N_TENSORS - 1}.weight").stat()
            seconds = time.perf_counter() - start
            time.sleep(1)  # for what was read ahead to arrive
        finally:
            run("fusermount3", "-u", work / "mnt")
        time.sleep(0.2)
    return seconds, hub.cdn.n_sent()


def mounting(hub, work):
    publish(hub, files := large_set())
    headers = sum(len(file.header) for file in files.values())
    print(f"{sum(map(len, files.values())) / 1e9:.0f} GB in {N_SHARDS} shards,", end=" ")
    print(f"{headers / 1e6:.1f} MB of headers\n")
    allowed = 2 * headers + N_SHARDS * (4 << 20)
    print(f"| Mounted | Time (target: 1 s) | Fetched (target: {allowed / 1e6:.1f} MB) |")
    print("|---|--:|--:|")
    url = f"{hub.cdn.url}/{next(iter(files))}?signature=secret0"
    for label, *arguments in [
        ("from the hub", "hf:owner/repo", work),
        ("by URL", url, work),
        ("from the hub, with a new overlay", "hf:owner/repo", work, "overlay={}/edits"),
    ]:
        rounds = [time_mount(hub, *arguments) for _ in range(N_ROUNDS)]
        seconds, n_bytes = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {label} | {seconds:.2f} s | {n_bytes / 1e6:.1f} MB |", flush=True)


def time_read(work, command, cache):
    with (
        tempfile.TemporaryDirectory(dir=work) as folder,
        Mount("hf:owner/repo", work / "mnt", f"cache={cache or folder}") as mounted,
    ):
        start = time.perf_counter()
        run("sh", "-c", f"{command} >/dev/null", sys.executable, mounted / "tensors/t", MAPPER)
        return time.perf_counter() - start, mounted.peak_bytes()


def reading(hub, work):
    size = 1 << 30
    publish(hub, {"m.gguf": Hollow([ARCHITECTURE], ["t"], size)})
    ways = [
        ("`cat`", 'cat "$1"', None),
        ("`cat`, `cache=none`", 'cat "$1"', "none"),
        ("a mapping, page by page", '"$0" -c "$2" "$1" 4096', None),
        ("a mapping, backwards", '"$0" -c "$2" "$1" -4096', None),
    ]
    rounds = [[time_read(work, *way[1:]) for way in ways] for _ in range(3)]
    print("\n| 1 GiB read by | MB/s | Of the link (target: 90%) | Peak memory |\n|---|--:|--:|--:|")
    for (label, *_), results in zip(ways, zip(*rounds, strict=True), strict=True):
        seconds, peak = map(statistics.median, zip(*results, strict=True))
        rate = size / seconds
        print(f"| {label} | {rate / 1e6:.0f} | {rate / LINK_RATE:.0%} | {peak / 1e6:.0f} MB |")


def main():
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as name, Hub() as hub:
        (Path(name) / "mnt").mkdir()
        os.environ |= {"HF_ENDPOINT": hub.url, "HF_HOME": name, "HF_TOKEN": "", "no_proxy": "*"}
        hub.latency = hub.cdn.latency = LATENCY
        hub.cdn.link, hub.cdn.connection_rate = Pacer(LINK_RATE), LINK_RATE / 4
        mounting(hub, Path(name))
        reading(hub, Path(name))
    os.environ.clear()
    os.environ |= before
