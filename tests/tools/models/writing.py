"""Fills a blueprint with weights, in the mix of types that llama-quantize would choose."""

import math
import zlib

import numpy as np

from tools.craft import Encoder, Tensor
from tools.models import blocks
from tools.models.blocks import TYPES

ALIGNMENT = 32
UNQUANTISED = ("ffn_gate_inp.weight", "ssm_conv1d.weight", "position_embd.weight", ".bias")
UNQUANTISED += ("token_types.weight", "shortconv.conv.weight", "ssm_norm.weight", "ssm_a", "ssm_d")
# For rows that are not whole blocks; other types give way to IQ4_NL.
FALLBACKS = {"Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}


def gets_more_bits(name, n_layers):
    if not any(part in name for part in ("attn_v.", "attn_qkv.", "ffn_down")):
        return False
    layer, eighth = int(name.split(".")[1]), n_layers // 8
    return layer < eighth or layer >= 7 * n_layers // 8 or (layer - eighth) % 3 == 2


def type_of(plan, name, weights):
    """Q4_0 and Q4_K_M are mixes; any other name is one type for all the matrices."""
    dims = plan.tensors[name]
    if len(dims) == 1 or name.endswith(UNQUANTISED):
        return TYPES["F32"]
    chosen = blocks.main_type(weights).name
    head = "output.weight" if "output.weight" in plan.tensors else "token_embd.weight"
    if weights in ("Q4_0", "Q4_K_M") and name == head:
        chosen = "Q6_K"
    if weights == "Q4_K_M" and gets_more_bits(name, plan.shape.n_layers):
        chosen = "Q6_K"
    choices = (TYPES[choice] for choice in (chosen, FALLBACKS.get(chosen, "IQ4_NL"), "F16"))
    return next(kind for kind in choices if dims[0] % kind.n_elements == 0)


def fill(plan, name, kind, seed):
    """Sized so that activations and logits stay near 1."""
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    dims = plan.tensors[name]
    n_elements = math.prod(dims)
    if name.endswith(".bias"):  # that of a router must not settle the choice alone
        return blocks.random(generator, kind, n_elements, 0.05 if "exp_probs" in name else 0.3)
    is_vector = len(dims) == 1 or name.endswith(("ssm_norm.weight", "ssm_a", "ssm_d"))
    if not is_vector or "gate_inp_shexp" in name:
        return blocks.random(generator, kind, n_elements, max(dims[0], 1) ** -0.5)
    low, high = (-0.3, -0.01) if name.endswith("ssm_a") else (0.6, 1.4)
    # Gemma 4 leaves it to this weight to scale the scores.
    scale = dims[0] ** -0.5 if plan.shape.architecture == "gemma4" and "k_norm" in name else 1
    return blocks.from_floats(kind, scale * generator.uniform(low, high, n_elements))


def header(plan, weights, order="<"):
    encoder = Encoder(3, order)
    parts = [b"GGUF", encoder.value("u32", 3), encoder.count(len(plan.tensors))]
    parts.append(encoder.count(len(plan.keys)))
    parts += [encoder.value("string", key) + encoder.tagged(*v) for key, v in plan.keys.items()]
    offset = 0
    for name, dims in plan.tensors.items():
        kind = type_of(plan, name, weights)
        n_bytes = math.prod(dims) // kind.n_elements * kind.n_bytes
        parts.append(encoder.tensor_info(Tensor(name, b"", dims, kind.type_id), n_bytes, offset))
        offset += n_bytes + -n_bytes % ALIGNMENT
    return b"".join(parts)


def write(path, plan, weights="F32", *, order="<", seed=1, values=None):
    """`values` gives the floats of some tensors, by name. Return the path."""
    with path.open("wb") as file:
        file.write(header(plan, weights, order))
        file.write(bytes(-file.tell() % ALIGNMENT))
        for name in plan.tensors:
            kind = type_of(plan, name, weights)
            if values and name in values:
                data = blocks.from_floats(kind, values[name])
            else:
                data = fill(plan, name, kind, seed)
            file.write(data if order == "<" else blocks.swapped(kind, data))
            file.write(bytes(-file.tell() % ALIGNMENT))
    return path
