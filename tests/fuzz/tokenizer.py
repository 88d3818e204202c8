import struct

from tools.craft import craft
from tools.vocabularies import BYTE, CONTROL, NORMAL, SPECIALS, random_text

WORDS = ["a", "b", "aa", "ab", "aaaa", "Ġ", "Ġa", "▁", "▁a", "é", "Ã", "©", "\n", "\n\n"]
TOKENS = [*SPECIALS, *((word, NORMAL) for word in WORDS), ("<0x31>", BYTE), ("<|end|>", CONTROL)]
MERGES = ["a a", "a b", "aa aa", "Ġ a", "▁ a", "Ã ©"]
PRES = ["default", "llama-bpe", "qwen35", "tekken", "gpt-4o", "deepseek-coder", "deepseek-v3"]
PRES += ["superbpe", "mmbert", "soprano"]


def charsmap():
    """It replaces "1" by " a", and "3a" by nothing; see infer/token/charsmap.c."""
    units = [0] * 8
    units[0] = 0x30 << 10  # so that "1" is at 1
    units[1] = (1 ^ 2) << 10 | 1 << 8 | ord("1")
    units[2] = 1 << 31
    units[3] = (3 ^ 0x64) << 10 | ord("3")
    units[5] = (5 ^ 6) << 10 | 1 << 8 | ord("a")
    units[6] = 1 << 31 | 2
    return struct.pack("<9I", 32, *units) + b" a\0"


def seeds():
    plain = [(model, "") for model in ("llama", "gemma4", "bert", "t5")]
    for model, pre in [*plain, *(("gpt2", pre) for pre in PRES)]:
        keys = {
            "model": ("string", model),
            "pre": ("string", pre),
            "tokens": ("string[]", [text for text, _ in TOKENS]),
            "token_type": ("u8[]", [kind for _, kind in TOKENS]),
            "scores": ("f32[]", range(len(TOKENS))),
            "merges": ("string[]", MERGES),
            "eos_token_id": ("u32", 2),
            "add_bos_token": ("bool", True),
        }
        if model in ("bert", "t5"):
            keys |= {"unknown_token_id": ("u32", 0), "bos_token_id": ("u32", 1)}
            keys["remove_extra_whitespaces"] = ("bool", True)
            keys["precompiled_charsmap"] = ("u8[]", [*charsmap()])
        named = [(f"tokenizer.ggml.{name}", *value) for name, value in keys.items()]
        header = craft([("general.name", "string", "phi3"), *named])
        yield header + f"<s> aab é1{random_text(1, 40)}".encode()
        yield header + b"ab" * 600 + b"a" * 1500 + b"\xc3"
