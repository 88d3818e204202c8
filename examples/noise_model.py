#!/usr/bin/env python3
"""Usage: noise_model.py OUTPUT. Writes a tiny llama with random weights.

The demo runs it when there is no network, so it needs nothing beyond Python itself.
"""

import math
import random
import string
import struct
import sys
from pathlib import Path

WIDTH = 64
TOKENS = ["<unk>", "<s>", "</s>", "▁", *string.ascii_letters]
N_WORDS = len(TOKENS)
TOKENS += [f"<0x{byte:02X}>" for byte in range(256)]
TOKEN_TYPES = [2, 3, 3] + [1] * (N_WORDS - 3) + [6] * 256


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value.encode())) + value.encode()


def u32(value: int) -> bytes:
    return struct.pack("<II", 4, value)


def array(type_id: int, elements: list[bytes]) -> bytes:
    return struct.pack("<IIQ", 9, type_id, len(elements)) + b"".join(elements)


STRING = struct.pack("<I", 8)
KEYS = {
    "general.architecture": STRING + text("llama"),
    "general.name": STRING + text("Noise"),
    "llama.context_length": u32(512),
    "llama.embedding_length": u32(WIDTH),
    "llama.feed_forward_length": u32(WIDTH),
    "llama.block_count": u32(1),
    "llama.attention.head_count": u32(1),
    "llama.attention.layer_norm_rms_epsilon": struct.pack("<If", 6, 1e-5),
    "tokenizer.ggml.model": STRING + text("llama"),
    "tokenizer.ggml.tokens": array(8, [text(token) for token in TOKENS]),
    "tokenizer.ggml.scores": array(6, [bytes(4)] * len(TOKENS)),
    "tokenizer.ggml.token_type": array(5, [struct.pack("<i", kind) for kind in TOKEN_TYPES]),
}
MATRICES = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
SHAPES = {
    "token_embd": [WIDTH, len(TOKENS)],
    **{name: [WIDTH] for name in ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]},
    **{f"blk.0.{name}": [WIDTH, WIDTH] for name in MATRICES},
}


def main() -> None:
    generator = random.Random(1)
    header = b"GGUF" + struct.pack("<IQQ", 3, len(SHAPES), len(KEYS))
    header += b"".join(text(name) + value for name, value in KEYS.items())
    data = b""
    for name, dims in SHAPES.items():
        header += text(f"{name}.weight")
        header += struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, 0, len(data))
        weights = [generator.gauss(0, 1) for _ in range(math.prod(dims))]
        if name == "token_embd":  # small rows never win, so the noise is made of letters
            letters = range(3 * WIDTH, N_WORDS * WIDTH)
            weights = [w if i in letters else w / 100 for i, w in enumerate(weights)]
        data += struct.pack(f"<{len(weights)}f", *weights)
    Path(sys.argv[1]).write_bytes(header + bytes(-len(header) % 32) + data)


if __name__ == "__main__":
    main()
