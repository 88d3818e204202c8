"""Random weights as valid blocks of any type, made without quantising anything."""

import functools
from dataclasses import dataclass

import numpy as np

# Larger tensors repeat. The period is a prime, so that no two rows of a vocabulary are the same.
MAX_FRESH_BLOCKS = 262147


@dataclass(frozen=True, eq=False)
class Type:
    name: str
    type_id: int
    n_elements: int
    n_bytes: int
    scale: int | None = None  # offset of the f16 scale
    has_minimum: bool = False  # an f16 just after the scale
    words: tuple = ()  # other words in the file's byte order: (offsets, width)


TYPES = {
    kind.name: kind
    for kind in [
        Type("F32", 0, 1, 4, words=([0], 4)),
        Type("F16", 1, 1, 2, words=([0], 2)),
        Type("BF16", 30, 1, 2, words=([0], 2)),
        Type("F8_E4M3", 43, 1, 1),
        Type("Q4_0", 2, 32, 18, 0),
        Type("Q4_1", 3, 32, 20, 0, True),
        Type("Q5_0", 6, 32, 22, 0, words=([2], 4)),
        Type("Q5_1", 7, 32, 24, 0, True, ([4], 4)),
        Type("Q8_0", 8, 32, 34, 0),
        Type("Q2_K", 10, 256, 84, 80, True),
        Type("Q3_K", 11, 256, 110, 108),
        Type("Q4_K", 12, 256, 144, 0, True),
        Type("Q5_K", 13, 256, 176, 0, True),
        Type("Q6_K", 14, 256, 210, 208),
        Type("IQ2_XXS", 16, 256, 66, 0, words=(range(6, 66, 8), 4)),
        Type("IQ2_XS", 17, 256, 74, 0, words=(range(2, 66, 2), 2)),
        Type("IQ3_XXS", 18, 256, 98, 0, words=(range(66, 98, 4), 4)),
        Type("IQ1_S", 19, 256, 50, 0, words=(range(34, 50, 2), 2)),
        Type("IQ4_NL", 20, 32, 18, 0),
        Type("IQ3_S", 21, 256, 110, 0),
        Type("IQ2_S", 22, 256, 82, 0),
        Type("IQ4_XS", 23, 256, 136, 0, words=([2], 2)),
        Type("IQ1_M", 29, 256, 56, words=(range(48, 56, 2), 2)),
        Type("TQ1_0", 34, 256, 54, 52),
        Type("TQ2_0", 35, 256, 66, 64),
        Type("MXFP4", 39, 32, 17),
        Type("NVFP4", 40, 64, 36),
        Type("Q1_0", 41, 128, 18, 0),
        Type("Q2_0", 42, 64, 18, 0),
    ]
}
# The root mean square of blocks of scale 1, for the types that gguf-py cannot decode.
SPREADS = {"Q1_0": 1.0, "Q2_0": 1.2}


def main_type(weights):
    return TYPES[weights.removesuffix("_K_M") + "_K" if weights.endswith("_K_M") else weights]


def decode_e4m3(codes):
    """As the OCP's specification of 8-bit floats has it."""
    codes = codes.astype(int)
    exponent, fraction = codes >> 3 & 15, (codes & 7) / 8
    size = np.where(exponent, 1 + fraction, 2 * fraction) * 2.0 ** (exponent - 7)
    return np.where(codes & 127 == 127, np.nan, np.where(codes & 128, -size, size)).astype("f4")


def decode(kind, blocks):
    if kind.name == "F8_E4M3":
        return decode_e4m3(blocks)
    if kind.name == "Q2_0":
        codes = (blocks[:, 2:, None] >> np.arange(0, 8, 2) & 3).reshape(len(blocks), -1) - 1
        return (blocks[:, :2].copy().view("<f2") * codes).astype("f4")
    import gguf  # slow to import, and F32 models do without it

    return gguf.dequantize(blocks, gguf.GGMLQuantizationType[kind.name])


def set_scales(kind, blocks, scales, minimum_ratio):
    halves = scales.astype("<f2")[:, None]
    if kind.name == "MXFP4":
        blocks[:, 0] = np.round(np.log2(abs(scales))) + 127
    elif kind.name == "NVFP4":  # four bits of exponent and three of mantissa; the least is 2^-9
        blocks[:, :4] = np.maximum(1, np.round(8 * np.log2(abs(scales))) + 56)[:, None]
    elif kind.name == "IQ1_M":  # the scale is spread over the top nibbles of four words
        nibbles = halves.view("<u2") >> np.arange(0, 16, 4) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        blocks[:, kind.scale : kind.scale + 2] = halves.view(np.uint8)
    if kind.has_minimum:
        minimums = (halves * minimum_ratio).astype("<f2")
        blocks[:, kind.scale + 2 : kind.scale + 4] = minimums.view(np.uint8)


def random_bytes(generator, kind, n_blocks):
    data = np.frombuffer(generator.bytes(n_blocks * kind.n_bytes), np.uint8)
    return data.reshape(n_blocks, -1).copy()


@functools.cache
def calibrate(kind):
    """The ratio of minimum to scale that centres the values, and their size at scale 1."""
    if kind.name in SPREADS:
        return 0.0, SPREADS[kind.name]
    blocks = random_bytes(np.random.default_rng(0), kind, 256)

    def values(ratio):
        set_scales(kind, blocks, np.ones(len(blocks)), ratio)
        return decode(kind, blocks)

    ratio = values(0).mean() / (values(0) - values(1)).mean() if kind.has_minimum else 0.0
    return float(ratio), float(np.sqrt(np.mean(values(ratio) ** 2)))


def from_floats(kind, values):
    values = np.asarray(values, "<f4").reshape(-1, 1)
    if kind.name == "BF16":
        return values.view(np.uint8)[:, 2:].copy()
    if kind.name == "F8_E4M3":  # the top bits of an F16 that is 256 times smaller, rounded
        halves = (values / 256).astype("<f2").view("<u2") + 64
        return (halves >> 8 & 128 | halves >> 7 & 127).astype(np.uint8)
    return values.astype(f"<f{kind.n_bytes}").view(np.uint8)


def random(generator, kind, n_elements, spread):
    """[n_blocks][n_bytes], little-endian, of values around zero with about that spread."""
    n_blocks = n_elements // kind.n_elements
    n_fresh = min(n_blocks, MAX_FRESH_BLOCKS)
    if kind.n_elements == 1:
        blocks = from_floats(kind, generator.standard_normal(n_fresh, np.float32) * spread)
    else:
        ratio, unit = calibrate(kind)
        blocks = random_bytes(generator, kind, n_fresh)
        scales = generator.uniform(0.5, 1.5, n_fresh) * generator.choice([-1, 1], n_fresh)
        set_scales(kind, blocks, scales * spread / unit, ratio)
    return np.resize(blocks, (n_blocks, kind.n_bytes))


def swapped(kind, blocks):
    order = np.arange(kind.n_bytes)
    words = [(offset, kind.words[1]) for offset in kind.words[0]] if kind.words else []
    if kind.scale is not None:
        words += [(kind.scale + 2 * i, 2) for i in range(1 + kind.has_minimum)]
    for offset, width in words:
        order[offset : offset + width] = order[offset : offset + width][::-1]
    return np.ascontiguousarray(blocks[:, order])
