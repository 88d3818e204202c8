"""Logits from our model, step by step, and from llama.cpp."""

import subprocess
from pathlib import Path

import gguf
import numpy as np

from tools.running import TIMEOUT, program


class Stepper:
    """A loaded model with four sequence states, numbered from 0."""

    def __init__(
        self, model, *, threads=1, isa="auto", build="build/asan", adapter=None, **process_options
    ):
        command = [program(f"{build}/tests/tools/stepper"), model, str(threads), isa]
        command += [adapter] if adapter else []
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, **process_options
        )
        self.n_vocab, self.n_layers, self.width = map(int, self._ask([], 3))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.communicate(timeout=TIMEOUT)
        assert self._process.returncode == 0

    def _ask(self, words, n_floats):
        self._process.stdin.write(" ".join(map(str, [*words, "\n"])).encode())
        self._process.stdin.flush()
        return np.frombuffer(self._process.stdout.read(4 * n_floats), np.float32, n_floats)

    def step(self, *segments, is_tentative=False):
        """Each segment is (state, tokens, n_logits)."""
        words = ["t" if is_tentative else "s", len(segments)]
        for state, tokens, n_logits in segments:
            words += [state, n_logits, len(tokens), *tokens]
        n_rows = sum(segment[2] for segment in segments)
        return self._ask(words, n_rows * self.n_vocab).reshape(n_rows, self.n_vocab)

    def predict(self, token, n_before=0, state=0):
        return self._ask(["p", state, n_before, token], self.n_vocab)

    def count_bytes_read(self):
        return int(Path(f"/proc/{self._process.pid}/io").read_text().split()[1])

    def _hidden(self, tokens):
        shape = self.n_layers, len(tokens), self.width
        return self._ask([], np.prod(shape)).reshape(shape)

    def hidden_and_logits(self, tokens, state=0):
        """The states of each layer and token, and the logits after the last token."""
        self._ask(["h", 1, state, 1, len(tokens), *tokens], 0)
        return self._hidden(tokens), self._ask([], self.n_vocab)

    def embed(self, *inputs):
        """The vector and the hidden states of each of up to four lists of tokens."""
        self._ask(["e", len(inputs), *(word for ids in inputs for word in (len(ids), *ids))], 0)
        return [(self._ask([], self.width), self._hidden(ids)) for ids in inputs]

    def cut(self, state, n_tokens):
        return int(self._ask(["c", state, n_tokens], 1)[0])

    def set_context(self, state, n_context):
        self._ask(["x", state, n_context], 0)

    def all_logits(self, tokens, sizes=(), state=0):
        """Logits after every token, in batches of the given sizes and then one for the rest."""
        batches = np.split(np.array(tokens), np.cumsum(sizes, dtype=int))
        logits = [self.step((state, part, len(part))) for part in batches if len(part)]
        return np.concatenate(logits)


def llama_logits(llama, model, text, folder, context=512, *arguments):
    """The tokens of `text`, and llama.cpp's logits after each.

    llama-results aborts unless the count of all logits is a multiple of 4.
    """
    results = folder / "results.gguf"
    flags = "-c", context, "-t", 1, "-fa", "off", "-ctk", "f32", "-ctv", "f32", "--fit", "off"
    llama.run("results", "-m", model, "-p", text, "-o", results, *flags, *arguments)
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(results).tensors}
    tokens = tensors["tokens"].ravel().tolist()
    return tokens, np.array(tensors["logits"]).reshape(len(tokens), -1)


def distance(ours, theirs):
    """For each token, the error's root mean square as a share of the logits' spread."""
    return np.sqrt(np.mean((ours - theirs) ** 2, axis=-1)) / theirs.std(axis=-1)
