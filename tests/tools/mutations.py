"""Seeded single changes to healthy models: to drop, retype, resize or add a key or a tensor."""

import copy
import functools
import math
import random

import gguf
import numpy as np

from tools import craft, models
from tools.models import blocks, writing

# Beside one model of each architecture, those that differ in their keys and tensors.
VARIANTS = {name: (name, {}) for name in models.ARCHITECTURES} | {
    "llama with experts": ("llama", {"n_experts": 4}),
    "qwen35 with a draft": ("qwen35", {"has_predictor": True}),
    "gemma4 with experts": ("gemma4", {"n_experts": 4, "n_shared_kv": 0, "layer_input": 0}),
}
SCALARS = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f32", "f64", "bool", "string"]
TENSOR_TYPES = ["F16", "BF16", "Q8_0", "Q4_0", "I8", "I32", "F64"]
NEW_KEYS = {
    "nextn_predict_layers": ("u32", 1),
    "expert_count": ("u32", 4),
    "expert_used_count": ("u32", 2),
    "expert_group_count": ("u32", 2),
    "expert_feed_forward_length": ("u32", 32),
    "expert_shared_feed_forward_length": ("u32", 32),
    "vocab_size": ("u32", 400),
    "logit_scale": ("f32", 1.0),
    "attention.sliding_window": ("u32", 512),
    "attention.sliding_window_pattern": ("u32", 2),
    "attention.shared_kv_layers": ("u32", 0),
    "attention.key_length_swa": ("u32", 16),
    "attention.layer_norm_epsilon": ("f32", 1e-5),
    "attention.key_length": ("u32", 16),
    "attention.value_length": ("u32", 16),
    "rope.dimension_count": ("u32", 16),
    "rope.dimension_sections": ("i32[]", [4, 2, 2, 0]),
    "rope.freq_base_swa": ("f32", 10000.0),
    "rope.scaling.factor": ("f32", 1.0),
    "rope.scaling.original_context_length": ("u32", 1024),
    "full_attention_interval": ("u32", 4),
}


class Model:
    """`keys` maps names to (type, value), and `tensors` to craft.Tensor."""

    def __init__(self, plan):
        self.shape = plan.shape
        self.keys = {
            name: (kind, list(value) if "[]" in kind else value)
            for name, (kind, value) in plan.keys.items()
        }
        self.tensors = {
            name: craft.Tensor(name, bytes(writing.fill(plan, name, blocks.TYPES["F32"], 1)), dims)
            for name, dims in plan.tensors.items()
        }

    def __getitem__(self, name):
        return self.keys[name][1]

    def copy(self):
        twin = copy.copy(self)
        twin.keys, twin.tensors = dict(self.keys), dict(self.tensors)
        return twin

    def put(self, name, values, dims, type_name="F32"):
        values = np.resize(np.float32(values), math.prod(dims))
        kind = gguf.GGMLQuantizationType[type_name]
        plain = {"I8": "i1", "I32": "<i4", "F64": "<f8"}.get(type_name)
        data = values.astype(plain) if plain else gguf.quantize(values, kind)
        self.tensors[name] = craft.Tensor(name, data.tobytes(), dims, kind.value)

    def values(self, name):
        return np.frombuffer(self.tensors[name].data, "<f4")

    def write(self, path):
        keys = [(name, *entry) for name, entry in self.keys.items()]
        return craft.write(path, keys, list(self.tensors.values()))


@functools.cache
def healthy(variant, vocabulary="spm"):
    """With byte pairs it has sizes that llama.cpp's defaults also give, or nearly."""
    architecture, sizes = VARIANTS.get(variant, (variant, {}))
    if vocabulary == "bpe" and architecture != "gemma4":
        lengths = {"attention.key_length": None, "attention.value_length": None}
        sizes = sizes | {"head_size": 16, "ffn": 64, "keys": lengths}
    return Model(models.blueprint(architecture, vocabulary=vocabulary, **sizes))


def as_scalar(kind, value):
    if kind == "string":
        return str(value)
    number = len(value) if isinstance(value, str) else value
    if kind[0] == "f":
        return float(number)
    return bool(number) if kind == "bool" else int(abs(number)) % 2 ** (int(kind[1:]) - 1)


def pick_key(model, dice):
    """The architecture's keys are fewer than half, and have most of the rules."""
    own = [name for name in model.keys if name.startswith(model.shape.architecture)]
    return dice.choice([*model.keys, *own])


def pick_tensor(model, dice):
    """Each kind is as likely as any other, however many layers have it."""
    kinds = {}
    for name in model.tensors:
        kinds.setdefault(name.split(".", 2)[-1] if name[:4] == "blk." else name, []).append(name)
    return dice.choice(dice.choice(list(kinds.values())))


def drop_key(model, dice, name=None):
    name = name or pick_key(model, dice)
    del model.keys[name]
    return name


def retype_key(model, dice, name=None):
    name = name or pick_key(model, dice)
    old, value = model.keys[name]
    kind = dice.choice(SCALARS + ["u32", "i32"])
    is_list = ("[]" in old) != (dice.random() < 0.25)
    values = value if "[]" in old else [value] * model.shape.n_layers
    values = [as_scalar(kind, element) for element in values]
    model.keys[name] = (f"{kind}[]", values) if is_list else (kind, values[0])
    return f"{name} to {model.keys[name][0]}"


def resize_key(model, dice, name=None):
    name = name or pick_key(model, dice)
    kind, value = model.keys[name]
    if kind == "string" or "[]" in kind:
        value = dice.choice([value[:0], value[:1], value[:-1], value + value[-1:], value * 2])
    else:
        value = as_scalar(kind, dice.choice([0, 1, value - 1, value + 1, value / 2, value * 2]))
    model.keys[name] = (kind, value)
    return f"{name} to {f'{len(value)} elements' if '[]' in kind else repr(value)}"


def add_key(model, dice):
    field = dice.choice(list(NEW_KEYS))
    name = f"{model.shape.architecture}.{field}"
    model.keys[name] = NEW_KEYS[field]
    further = dice.choice([None, retype_key, resize_key])
    return further(model, dice, name) if further else name


def drop_tensor(model, dice):
    return model.tensors.pop(pick_tensor(model, dice)).name


def retype_tensor(model, dice):
    name = pick_tensor(model, dice)
    dims = model.tensors[name].dims
    kind = dice.choice([kind for kind in TENSOR_TYPES if kind[0] != "Q" or dims[0] % 32 == 0])
    model.put(name, model.values(name), dims, kind)
    return f"{name} to {kind}"


def resize_tensor(model, dice):
    name = pick_tensor(model, dice)
    dims = list(model.tensors[name].dims)
    axis = dice.randrange(len(dims))
    size = dice.choice([1, dims[axis] + 1, dims[axis] * 2, dims[axis] // 2 or 3])
    resized = [*dims[:axis], size, *dims[axis + 1 :]]
    dims = dice.choice([resized, resized, resized, dims[::-1], [*dims, 1], [1, *dims]])
    model.put(name, model.values(name), dims)
    return f"{name} to {dims}"


def add_tensor(model, dice):
    """One of another architecture, or a bias or a scale for one of its own."""
    other = healthy(dice.choice(list(VARIANTS)))
    name = pick_tensor(other, dice)
    if name not in model.tensors:
        model.tensors[name] = other.tensors[name]
        return name
    dims = model.tensors[name].dims
    suffix = dice.choice([".bias", ".bias", ".scale", ".input_scale"])
    name = name.removesuffix(".weight") + suffix
    is_bias = suffix == ".bias"
    model.put(name, [0.0 if is_bias else 1.0], (dims[1:] or dims) if is_bias else dims[2:] or [1])
    return name


def drop_layer(model, dice):
    prefix = f"blk.{dice.randrange(model.shape.n_layers)}."
    model.tensors = {n: t for n, t in model.tensors.items() if not n.startswith(prefix)}
    return prefix


CHANGES = [drop_key, retype_key, resize_key, drop_tensor, retype_tensor, resize_tensor] * 3
CHANGES += [add_key, add_tensor] * 2 + [drop_layer]


def mutated(seed, variants=VARIANTS):
    """(the healthy model's variant and vocabulary, the changed model, what was changed)"""
    dice = random.Random(seed)
    origin = dice.choice(list(variants)), dice.choice(["spm", "bpe"])
    model = healthy(*origin).copy()
    change = dice.choice(CHANGES)
    return origin, model, f"{seed}, {origin[0]}: {change.__name__} {change(model, dice)}"
