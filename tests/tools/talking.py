"""Using the files of one conversation in a mount, and models whose answers are known."""

import json
import random
from pathlib import Path

import numpy as np

from tools import models

END = 2  # </s>
FIRST_BYTE = 5  # in the generated BPE vocabulary


class Talk:
    """infer/ of a mount, or with a name, a new conversation in it."""

    def __init__(self, mount, name=None, **options):
        self.folder = Path(mount) / "infer"
        if name is not None:
            self.folder /= f"conversations/{name}"
            self.folder.mkdir()
        self.set(**options)

    def __truediv__(self, name):
        return self.folder / name

    def set(self, **options):
        for name, value in options.items():
            (self / "options" / name).write_text(f"{value}\n")

    def option(self, name):
        return (self / "options" / name).read_text().removesuffix("\n")

    def send(self, message, fifo="prompt"):
        (self / fifo).write_bytes(message.encode() if isinstance(message, str) else message)

    def answer(self):
        """Without its final newline. Decoding is strict."""
        text = (self / "response").read_bytes().decode()
        assert text.endswith("\n")
        return text[:-1]

    def ask(self, message, fifo="prompt", **options):
        self.set(**options)
        self.send(message, fifo)
        return self.answer()

    def chat(self, message, **options):
        return self.ask(message, "chat", **options)

    def refusal(self, message, fifo="prompt", **options):
        """Why the job failed. Reading its answer must fail too."""
        try:
            answer = self.ask(message, fifo, **options)
        except OSError:
            return self.stats()["error"]
        raise AssertionError(f"it answered {answer!r}")

    def begin_endless(self, message="a", fifo="prompt"):
        """Return once a job is generating that only `cancel` will end."""
        self.set(ignore_eos=True, max_tokens=-1, context=2**24)
        self.send(message, fifo)
        with (self / "response").open("rb", buffering=0) as response:
            assert response.read(1)

    def control(self, command):
        (self / "ctl").write_text(f"{command}\n")

    def stats(self):
        return json.loads((self / "stats").read_text())

    def messages(self):
        return json.loads((self / "conversation.json").read_text())["messages"]


class Requests:
    """infer/requests/ and infer/responses/ of a mount."""

    def __init__(self, mount):
        self.sent, self.answered = Path(mount) / "infer/requests", Path(mount) / "infer/responses"

    def send(self, name, **members):
        (self.sent / f"{name}.json").write_text(json.dumps(members))

    def answer(self, name):
        return json.loads((self.answered / f"{name}.json").read_bytes().decode())

    def ask(self, **members):
        self.send("latest", **members)
        return self.answer("latest")

    def output(self, kind, name="latest"):
        return np.load(self.answered / f"{name}.{kind}.npy")


def reciting(path, script, *, end=END, **options):
    """A model that answers anything with these bytes, all different, then `end`, over and over.

    Its layers add nothing, and its head maps each token to its successor. A prompt that ends in one
    of the bytes is continued from there."""
    plan = models.blueprint(vocabulary="bpe", n_layers=1, **options)
    tokens = [FIRST_BYTE + byte for byte in script]
    assert len(set(tokens)) == len(tokens) < plan.shape.width
    values = {name: np.zeros(dims[::-1]) for name, dims in plan.tensors.items()}
    embedding, head = values["token_embd.weight"], values["output.weight"]
    values["output_norm.weight"] += 1
    embedding[:, 0] = 1
    embedding[tokens] = np.eye(plan.shape.width)[1 : len(tokens) + 1]
    head[tokens[0]] = 2  # the second choice, for when the end is ruled out
    head[[*tokens, end], range(len(tokens) + 1)] = 4
    return models.write(path, plan, values=values)


def words(n_words, seed):
    return " ".join(random.Random(seed).choices("abcdefghijklmnopqrstuvwxyz", k=n_words))
