"""Every decoder against gguf-py on random blocks, here and on a big-endian CPU.

On the big-endian CPU the blocks are swapped first, so a wrong swap gives wrong values too.
"""

import gguf
import numpy as np
import pytest

from tools.models.blocks import decode_e4m3
from tools.running import run

Type = gguf.GGMLQuantizationType
PLAIN = {"I8": "i1", "I16": "<i2", "I32": "<i4", "I64": "<i8", "F64": "<f8"}


def scaled(blocks, scale_type, codes):
    scales = blocks[:, : np.dtype(scale_type).itemsize].copy().view(scale_type)
    return scales.astype(np.float32) * codes.astype(np.float32)


def fields(blocks, n_bits):
    shifted = blocks[:, 2:, None] >> np.arange(0, 8, n_bits)
    return (shifted % 2**n_bits).reshape(len(blocks), -1)


# gguf-py cannot decode these: name, id, bytes a block, formula.
DESCRIBED = [
    ("Q8_1", 9, 36, lambda b: scaled(b, "<f2", b[:, 4:].view(np.int8))),
    ("Q8_K", 15, 292, lambda b: scaled(b, "<f4", b[:, 4:260].view(np.int8))),
    ("Q1_0", 41, 18, lambda b: scaled(b, "<f2", 2 * fields(b, 1) - 1)),
    ("Q2_0", 42, 18, lambda b: scaled(b, "<f2", fields(b, 2) - 1)),
    ("F8_E4M3", 43, 1, decode_e4m3),
]


def by_numpy(kind):
    if kind.name in PLAIN:
        return lambda blocks: blocks.view(PLAIN[kind.name]).astype(np.float32)
    return lambda blocks: gguf.dequantize(blocks, kind)


CASES = [pytest.param(*row[1:], id=row[0]) for row in DESCRIBED] + [
    pytest.param(kind.value, gguf.GGML_QUANT_SIZES[kind][1], by_numpy(kind), id=kind.name)
    for kind in Type
    if kind.name not in {row[0] for row in DESCRIBED}
]


def check(decode, type_id, block_bytes, formula):
    # Enough blocks to meet every point of the largest codebook.
    blocks = np.random.default_rng(type_id).integers(0, 256, (4096, block_bytes), np.uint8)
    with np.errstate(all="ignore"):
        expected = formula(blocks).ravel()
    decoded = np.frombuffer(decode(type_id, input=blocks.tobytes()).stdout, "<f4")
    np.testing.assert_array_equal(decoded, expected)


@pytest.mark.parametrize(("type_id", "block_bytes", "formula"), CASES)
def test_decodes(program, type_id, block_bytes, formula):
    decoder = program("build/tests/tools/decode_blocks")
    check(lambda *words, **options: run(decoder, *words, **options), type_id, block_bytes, formula)


@pytest.mark.parametrize(("type_id", "block_bytes", "formula"), CASES)
def test_decodes_swapped_blocks_on_s390x(s390x, type_id, block_bytes, formula):
    def decode(*words, **options):
        return s390x.run("tests/tools/decode_blocks", *words, **options)

    check(decode, type_id, block_bytes, formula)
