from tools.craft import Tensor, craft
from tools.specimens import ARCHITECTURE, A, B, craft_shards

SEPARATOR = b"\n--\n"
NUMBERED_PIECES, LETTERED_PIECES, SHARDS, SALVAGE, BIG_ENDIAN, FROM_SECOND = 0, 1, 2, 4, 8, 16
KEYS = [
    ("general.alignment", "u32", 8),
    ("general.data_offset", "u16", 0),
    ("__SPARE", "string", " "),
]
QUANTISED = Tensor("q", bytes(range(68)), [32, 2], 8)
UNKNOWN = Tensor("u", bytes(8), [4], 200)


def language_model(tokenizer):
    keys = [
        ARCHITECTURE,
        ("general.name", "string", "phi3"),
        ("llama.block_count", "u32", 1),
        ("llama.attention.head_count", "i32[]", [1]),
        ("llama.rope.freq_base", "f32", 1),
        ("llama.rope.scaling.type", "string", "yarn"),
        ("tokenizer.ggml.model", "string", tokenizer),
        ("tokenizer.ggml.tokens", "string[]", ["a", "b", "ab"]),
        ("tokenizer.ggml.token_type", "i32[]", [1, 3, 6]),
        ("tokenizer.ggml.merges", "string[]", ["a b"]),
        ("tokenizer.ggml.eos_token_id", "u32", 2),
    ]
    return craft(keys, [Tensor("token_embd.weight", [1, 2, 3], [1, 3])])


def seeds():
    for tokenizer in "llama", "gpt2":
        yield bytes([SHARDS | SALVAGE]) + language_model(tokenizer)
    for choices in 0, SALVAGE, BIG_ENDIAN, SALVAGE | BIG_ENDIAN | FROM_SECOND:
        whole = craft(KEYS, [A, QUANTISED], order=">")
        shards = craft_shards([[], [A, QUANTISED], [B]], KEYS)
        for naming, files in [
            (SHARDS, [craft(KEYS, [UNKNOWN, A], version=1)]),
            (SHARDS, [whole]),
            (SHARDS, shards),
            (SHARDS, [b"".join(shards)]),
            (NUMBERED_PIECES, [whole[:100], whole[100:200], whole[200:]]),
            (LETTERED_PIECES, [whole[:200], whole[200:]]),
        ]:
            yield bytes([choices | naming]) + SEPARATOR.join(files)
