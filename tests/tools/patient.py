"""A tiny healthy llama model whose every key and tensor can be spoiled."""

import numpy as np

from tools import craft

WIDTH = 32
TOKENS = "tokenizer.ggml.tokens"
TYPES = "tokenizer.ggml.token_type"
SCORES = "tokenizer.ggml.scores"
MERGES = "tokenizer.ggml.merges"


def sentencepiece_keys():
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    return {
        "tokenizer.ggml.model": ("string", "llama"),
        TOKENS: ("string[]", tokens),
        SCORES: ("f32[]", [-float(i) for i in range(len(tokens))]),
        TYPES: ("i32[]", [2, 3, 3] + [6] * 256 + [1] * 3),
    }


def byte_pair_keys():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = ["<pad>", "<s>", "</s>", *map(chr, printable + list(range(256, 324)))]
    return {
        "tokenizer.ggml.model": ("string", "gpt2"),
        "tokenizer.ggml.pre": ("string", "gpt-2"),
        TOKENS: ("string[]", [*tokens, "Ġa", "ab", "abc"]),
        TYPES: ("i32[]", [3] * 3 + [1] * 259),
        MERGES: ("string[]", ["Ġ a", "a b", "ab c"]),
    }


class Patient:
    """`keys` maps names to (type, value) and `tensors` to craft.Tensor."""

    def __init__(self, tokenizer=sentencepiece_keys):
        self.keys = {
            "general.architecture": ("string", "llama"),
            "general.name": ("string", "patient"),
            "llama.context_length": ("u32", 256),
            "llama.embedding_length": ("u32", WIDTH),
            "llama.block_count": ("u32", 1),
            "llama.feed_forward_length": ("u32", WIDTH),
            "llama.attention.head_count": ("u32", 2),
            "llama.attention.layer_norm_rms_epsilon": ("f32", 1e-5),
            **tokenizer(),
            "tokenizer.ggml.bos_token_id": ("u32", 1),
            "tokenizer.ggml.eos_token_id": ("u32", 2),
        }
        shapes = {"token_embd": [WIDTH, len(self[TOKENS])], "output_norm": [WIDTH]}
        shapes |= {f"blk.0.{name}_norm": [WIDTH] for name in ("attn", "ffn")}
        shapes |= {f"blk.0.attn_{name}": [WIDTH, WIDTH] for name in ("q", "k", "v", "output")}
        shapes |= {f"blk.0.ffn_{name}": [WIDTH, WIDTH] for name in ("gate", "up", "down")}
        random = np.random.default_rng(0)
        self.tensors = {
            name: craft.Tensor(f"{name}.weight", random.normal(0, 0.2, np.prod(dims)), dims)
            for name, dims in shapes.items()
        }
        self.more_keys = []
        self.options = {}

    def __getitem__(self, name):
        return self.keys[name][1]

    def encode(self):
        keys = [(name, *entry) for name, entry in self.keys.items()] + self.more_keys
        return craft.craft(keys, list(self.tensors.values()), **self.options)

    def write(self, path):
        path.write_bytes(self.encode())
        return path
