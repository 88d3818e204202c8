"""The time of a plain `check` of a model with 262,144 tokens and a chat template."""

import statistics
import tempfile
from pathlib import Path

from bench.read import timed
from tools import models
from tools.caches import evict
from tools.models import vocabularies, writing
from tools.paths import GGUFS
from tools.patient import MERGES

N_ROUNDS = 9


def write_model(path, vocabulary):
    """Gemma 3 1B's shape, with a hole for its weights. Gemma 4 has two merges for each token."""
    plan = models.Blueprint(models.REAL["Gemma-3-1B"])
    plan.keys |= vocabularies.keys(vocabulary, plan.shape.n_vocab)
    plan.set({"tokenizer.chat_template": models.CHATML})
    if MERGES in plan.keys:
        plan.keys[MERGES][1].extend(plan.keys[MERGES][1][::-1])
    with path.open("wb") as file:
        file.write(writing.header(plan, "Q8_0"))
        file.truncate(2**31)


def main():
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        for vocabulary, name in ("spm", "SentencePiece"), ("bpe", "BPE, two merges a token"):
            write_model(model, vocabulary)
            seconds = []
            for _ in range(N_ROUNDS):
                evict(model)
                seconds.append(timed(GGUFS, "check", model))
            print(f"{name}: {statistics.median(seconds):.3f} s, cold (target: 0.5 s)")
