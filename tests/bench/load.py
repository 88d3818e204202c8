"""What a server holds after each tenth of a long load in which many callers go away.

GGUFS_LOAD_SECONDS sets its length."""

import collections
import os
import re
import tempfile
from pathlib import Path

from tools.calling import ROOMY, Load, Server
from tools.saving import eventually

SECONDS = float(os.environ.get("GGUFS_LOAD_SECONDS", 600))
N_ROUNDS, N_CALLERS, PAUSE = 10, 8, 0.25


def holdings(process):
    """Anonymous memory in MiB, and threads, once the server has let go of every connection."""

    def n_sockets():
        links = [os.path.realpath(link) for link in (process / "fd").iterdir()]
        return sum("socket:" in link for link in links)

    eventually(lambda: n_sockets() == 1)
    status = dict(re.findall(r"(\w+):\s*(\d+)", (process / "status").read_text()))
    return int(status["RssAnon"]) / 1024, int(status["Threads"])


def main():
    with tempfile.TemporaryDirectory() as folder:
        model = Load.write_model(Path(folder, "m.gguf"))
        with Server(model, ROOMY, "threads=1") as server:
            done, memory = collections.Counter(), []
            for seed in range(N_ROUNDS):
                done += Load(server).run(SECONDS / N_ROUNDS, seed, N_CALLERS, PAUSE)
                mebibytes, n_threads = holdings(Path(f"/proc/{server.process.pid}"))
                memory.append(mebibytes)
                print(
                    f"{done.total():6} calls: {mebibytes:.1f} MiB, {n_threads} threads", flush=True
                )
            assert server.stop() == (0, "")
    n_dropped = sum(count for name, count in done.items() if name.startswith("dropped"))
    print(f"{SECONDS:.0f} s, {N_CALLERS} callers, {n_dropped} of {done.total()} calls dropped")
    growth = max(memory[N_ROUNDS // 2 :]) - max(memory[: N_ROUNDS // 2])
    print(f"The most of the second half less that of the first: {growth:+.1f} MiB (target: none)")
