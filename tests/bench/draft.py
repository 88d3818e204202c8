"""What guessing gains on real weights, and what it costs where it fails."""

import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.real import real_model
from tools.mounting import Mount
from tools.paths import CACHE, GGUFS
from tools.talking import Talk

N_ROUNDS = 7
SMOLLM2 = "HuggingFaceTB/SmolLM2-"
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
GPT2_TASKS = {
    "news": ("The city council voted on Tuesday to close the old harbour bridge, after", 0),
    "story": ("The lighthouse keeper had not spoken to anyone for a year when", 0),
    "sampled story": ("The lighthouse keeper had not spoken to anyone for a year when", 0.8),
}
CHAT_TASKS = {name: TASKS[name] for name in ("rewrite code", "explain", "tell a story")}
# A model and its type, its draft model and type, and the tasks.
PAIRS = [
    ("openai-community/gpt2", "F16", "distilbert/distilgpt2", "Q4_0", GPT2_TASKS),
    ("openai-community/gpt2-medium", "F16", "distilbert/distilgpt2", "Q4_0", GPT2_TASKS),
    (f"{SMOLLM2}360M-Instruct", "F16", f"{SMOLLM2}135M-Instruct", "Q4_0", CHAT_TASKS),
]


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


def race(model, tasks, *options):
    options = "ro", "seed=1", "max_tokens=96", *options
    with tempfile.TemporaryDirectory() as folder, Mount(model, Path(folder) / "mnt", *options) as m:
        talk = Talk(m)
        for name, (message, temperature) in tasks.items():
            talk.set(temperature=temperature)
            compare(talk, name, message)


def main():
    model = real_model("Q8_0")
    print(f"decode rate with the default draft over that without, {model.stem}")
    race(model, TASKS)


def fetched(repository, mix):
    """None if the hub refuses it."""
    path = CACHE / f"hub-{repository.split('/')[1]}-{mix}.gguf"
    if not path.exists():
        command = GGUFS, "cat", f"hf:{repository}", f"export/quantized/{mix}.gguf"
        with (partial := path.with_suffix(".partial")).open("wb") as file:
            if subprocess.run(command, stdout=file, check=False).returncode != 0:
                return None
        partial.replace(path)
    return path


def models():
    for name, mix, draft_name, draft_mix, tasks in PAIRS:
        print(f"\n{draft_name} in {draft_mix} guessing for {name} in {mix}", flush=True)
        model, draft = fetched(name, mix), fetched(draft_name, draft_mix)
        # Without the penalty GPT-2 repeats itself, and prompt lookup would take the credit.
        if model and draft:
            race(model, tasks, f"draft_model={draft}", "repeat_penalty=1.15", "repeat_last_n=256")
