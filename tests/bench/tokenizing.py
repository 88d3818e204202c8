"""Whether tokenizing is linear, for each pre-tokenizer, on the texts that are hardest for it."""

import random
import tempfile
from pathlib import Path

from tools import vocabularies

N_BYTES = 10**6
SAMPLE = vocabularies.random_text(seed=7, n_fragments=3000)
LETTERS = "".join(random.Random(1).choices("aeistdm", k=N_BYTES))
UNITS = ["a", "A", "é", "中", "1", "=", " ", "\n", " \n", "\u0301", "'s", "<|im_start|"]
UNITS += ["a ", "²1", "\u3000", "İ", "a\n"]
TEXTS = {"random letters": LETTERS} | {repr(unit): unit * N_BYTES for unit in UNITS}
# A pattern that looks to the end of a run may fail there, and try again one character on.
TEXTS |= {f"{unit!r} then {end!r}": unit * N_BYTES + end for unit, end in [" 1", "1a"]}


def report(tokenizer, path, name):
    texts = [text.encode()[-n:] for text in TEXTS.values() for n in (N_BYTES // 10, N_BYTES)]
    _, *seconds = map(float, tokenizer.ask(path, "time", texts))
    large, small, what = max(zip(seconds[1::2], seconds[::2], TEXTS, strict=True))
    growth = f"{large / small:4.1f}x its first tenth (target: about 10x)"
    print(f"{name:<25}slowest MB: {large:.2f} s, {growth}, {what}", flush=True)


def cutting(path, model):
    """With a token as long as XLM-R's longest, since each length is tried at each place."""
    tokens = [*vocabularies.tokens_for(SAMPLE, False)[0], ("z" * 48, vocabularies.NORMAL)]
    scores = "f32[]", [-1.0] * len(tokens)
    return vocabularies.write_vocabulary(path, model, tokens, scores=scores)


def main():
    tokenizer = vocabularies.Tokenizer("build")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "vocab.gguf"
        report(tokenizer, vocabularies.vocabulary_for(path, SAMPLE, "llama"), "SentencePiece")
        report(tokenizer, cutting(path, "bert"), "WordPiece")
        report(tokenizer, cutting(path, "t5"), "Unigram")
        for name, *_ in tokenizer.rows():
            report(tokenizer, vocabularies.vocabulary_for(path, SAMPLE, "gpt2", name), name)
