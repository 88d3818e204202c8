"""What the option `draft` gains when the real model rewrites a text, and costs when it does not."""

import statistics
import tempfile
from pathlib import Path

from bench.real import real_model
from tools.mounting import Mount
from tools.talking import Talk

N_ROUNDS = 7
PROSE = """\
The harbour master kept two ledgers. In the first he wrote down evry ship that came in, with its \
cargo, its captain and the hour of the tide. In the second, which nobody else was alowed to read, \
he wrote down the weather that he expected for the next day, and then what had realy happened. \
After thirty years he had been right a little more often than the fishermen."""
CODE = """\
def count_words(path):
    counts = {}
    with open(path) as file:
        for line in file:
            for word in line.split():
                counts[word] = counts.get(word, 0) + 1
    return sorted(counts.items(), key=lambda item: -item[1])"""
# The message, and the temperature. At the highest, guesses are made and are mostly wrong.
TASKS = {
    "rewrite prose": (f"Correct the spelling of this text, and change nothing else.\n\n{PROSE}", 0),
    "rewrite code": (f"Rewrite this function with a docstring.\n\n```python\n{CODE}\n```", 0),
    "explain": ("Explain why the sky is blue.", 0),
    "tell a story": ("Tell a story about a lighthouse.", 0.8),
    "list digits": ("Continue these random digits: 0110100110010111010001101100101", 1.5),
}


def decode(talk, message, draft):
    return talk.ask(message, draft=draft), talk.stats()


def compare(talk, name, message):
    ratios = []
    for _ in range(N_ROUNDS):
        plain, without = decode(talk, message, 0)
        guessed, stats = decode(talk, message, "")
        assert guessed == plain, f"{name}: guessing changed the answer"
        ratios.append(stats["decode_rate"] / without["decode_rate"])
    guesses = f"{stats['accepted_tokens']} of {stats['drafted_tokens']} guesses right"
    speed = f"{statistics.median(ratios):5.2f}x (target: at least 0.97x)"
    print(f"{name:<15}{speed}, {stats['generated_tokens']} tokens, {guesses}", flush=True)


def main():
    model = real_model("Q8_0")
    print(f"decode rate with the default draft over that without, {model.stem}")
    with (
        tempfile.TemporaryDirectory() as folder,
        Mount(model, Path(folder) / "mnt", "ro", "seed=1", "max_tokens=96") as mounted,
    ):
        talk = Talk(mounted)
        for name, (message, temperature) in TASKS.items():
            talk.set(temperature=temperature)
            compare(talk, name, message)
