"""Seeded models of random weights that llama.cpp loads.

tiny(path)                                     a small F32 llama
tiny(path, "gemma3", "Q4_K", order=">", vocabulary="bpe", template=CHATML, n_layers=4)
benchmark("Llama-3.2-1B", "Q4_K_M")            a real model's shape, cached

In either vocabulary each word of "a b c ..." is one token.
"""

import dataclasses

from tools.models import blocks, vocabularies
from tools.models.blueprints import ARCHITECTURES, ENCODERS, Blueprint
from tools.models.shapes import REAL, TINY
from tools.models.writing import write
from tools.paths import CACHE
from tools.running import locked

__all__ = [
    "ARCHITECTURES",
    "CHATML",
    "ENCODERS",
    "REAL",
    "TYPES",
    "benchmark",
    "blueprint",
    "tiny",
    "write",
]

TYPES = list(blocks.TYPES)
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def blueprint(architecture="llama", *, vocabulary="spm", template=None, keys=None, **sizes):
    """A tiny model's keys and tensor shapes, to change at will and then `write`.

    `sizes` are fields of shapes.Shape. `keys` are added, or with None removed; see Blueprint.set.
    """
    plan = Blueprint(dataclasses.replace(TINY[architecture], **sizes))
    plan.keys |= vocabularies.keys(vocabulary, plan.shape.n_vocab)
    plan.set({"tokenizer.chat_template": template} | (keys or {}))
    return plan


def tiny(path, architecture="llama", weights="F32", *, order="<", seed=1, **options):
    """Write a model of 0.1 to a few MB. `weights` is a type or a mix; see blueprint for more."""
    if blocks.main_type(weights).n_elements > 32:
        options = {"width": 256, "ffn": 256, "expert_ffn": 256, "head_size": 64} | options
    return write(path, blueprint(architecture, **options), weights, order=order, seed=seed)


def benchmark(name, weights):
    """The path of a model with the shape of REAL[name]. Every user shares it: never write it."""
    path = CACHE / f"random-{name}-{weights}.gguf"
    with locked(CACHE / "random.lock"):
        if not path.exists():
            plan = Blueprint(REAL[name])
            plan.keys |= vocabularies.keys("spm", plan.shape.n_vocab)
            write(path.with_suffix(".partial"), plan, weights).replace(path)
    return path
