"""ggufs batch against llama-server, on many short prompts behind one system message."""

import concurrent.futures
import http.client
import json
import random
import statistics
import subprocess
import tempfile
import time

from bench.contenders import ISA, N_THREADS, peers
from bench.real import real_model
from tools.llama import post
from tools.paths import GGUFS

N_PROMPTS, N_TOKENS, N_SLOTS, N_ROUNDS = 200, 32, 65, 3
# The best that were found. Saving idle slots costs time, and so does doing without flash attention.
PEER_FLAGS = ["-fa 1 -cram 0 -ub 128", "-fa 1 -cram 0 -ub 128 -kvu"]
RULES = [
    "You sort the letters that customers send to a shop for garden tools.",
    "Say in one or two sentences what the customer wants, and which desk should answer.",
    "The desks are sales, repairs, returns, deliveries and accounts.",
    "Never promise a refund or a date, and never guess at a price.",
    "If a letter names an order, repeat its number exactly.",
    "If a letter is angry, say so first, so that it is answered today.",
]
THINGS = ["spade", "mower", "hose", "rake", "ladder", "pair of shears", "wheelbarrow", "pump"]
FATES = ["came late", "broke on the first day", "is the wrong size", "was billed twice", "is lost"]


def bodies(n_rules):
    generator = random.Random(1)
    system = {"role": "system", "content": " ".join((RULES * 9)[:n_rules])}
    for _ in range(N_PROMPTS):
        letter = (
            f"Order {generator.randrange(10**5)}: the {generator.choice(THINGS)} that I bought "
        )
        letter += f"{generator.choice(FATES)}. What can you do about it?"
        messages = [system, {"role": "user", "content": letter}]
        yield {"messages": messages, "max_tokens": N_TOKENS, "ignore_eos": True, "seed": 1}


def timed(answers, began):
    seconds = time.perf_counter() - began
    assert [answer["usage"]["completion_tokens"] for answer in answers] == [N_TOKENS] * N_PROMPTS
    return seconds


def our_seconds(model, requests):
    """With starting and loading."""
    began = time.perf_counter()
    command = [GGUFS, "batch", "-o", f"threads={N_THREADS},isa={ISA}", model]
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    done = subprocess.run(command, input=lines, capture_output=True, text=True, check=True)
    return timed([json.loads(line) for line in done.stdout.splitlines()], began)


def peer_seconds(model, requests, peer, flags):
    """Without starting and loading, and after one request that warms it up."""
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/llama.sock"
        flags += f" -t {N_THREADS} -np {N_SLOTS} -c {N_SLOTS * 768} --log-disable"
        command = [peer.beside("llama-server"), "-m", model, "--host", path, *flags.split()]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:

            def ask(request):
                return post(path, "/v1/chat/completions", request) or (None, None)

            try:
                while ask(requests[0])[0] != http.client.OK:
                    assert server.poll() is None, "llama-server did not start"
                    time.sleep(0.1)
                began = time.perf_counter()
                with concurrent.futures.ThreadPoolExecutor(N_SLOTS) as callers:
                    return timed([answer for _, answer in callers.map(ask, requests)], began)
            finally:
                server.kill()


def main():
    model = real_model("Q8_0")
    servers = {peer.path: peer for peer in peers() if not peer.is_ik}.values()
    for n_rules, title in (
        (len(RULES), "a system message of six sentences"),
        (1, "one of a sentence"),
    ):
        requests = list(bodies(n_rules))
        # One round finds the peer's best flags.
        ways = [(peer, flags) for peer in servers for flags in PEER_FLAGS]
        best = min(ways, key=lambda way: peer_seconds(model, requests, *way), default=None)
        rounds = [
            (our_seconds(model, requests), peer_seconds(model, requests, *best) if best else 0)
            for _ in range(N_ROUNDS)
        ]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{N_PROMPTS} prompts behind {title}, {N_TOKENS} tokens each: {ours:.1f} s")
        if best:
            ratio = statistics.median(b / a for a, b in rounds)
            print(f"  llama-server {best[1]} with {N_SLOTS} slots: {theirs:.1f} s", end="; ")
            print(f"ours {ratio:.2f}x (target: at least 2x)", flush=True)
