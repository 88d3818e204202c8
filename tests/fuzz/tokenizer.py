from tools.craft import craft
from tools.vocabularies import BYTE, CONTROL, NORMAL, SPECIALS, random_text

WORDS = ["a", "b", "aa", "ab", "aaaa", "Ġ", "Ġa", "▁", "▁a", "é", "Ã", "©", "\n", "\n\n"]
TOKENS = [*SPECIALS, *((word, NORMAL) for word in WORDS), ("<0x31>", BYTE), ("<|end|>", CONTROL)]
MERGES = ["a a", "a b", "aa aa", "Ġ a", "▁ a", "Ã ©"]
PRES = ["default", "llama-bpe", "qwen35", "tekken", "gpt-4o", "deepseek-coder", "deepseek-v3"]


def seeds():
    for model, pre in [("llama", ""), ("gemma4", ""), *(("gpt2", pre) for pre in PRES)]:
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
        named = [(f"tokenizer.ggml.{name}", *value) for name, value in keys.items()]
        header = craft([("general.name", "string", "phi3"), *named])
        yield header + f"<s> aab é1{random_text(1, 40)}".encode()
        yield header + b"ab" * 600 + b"a" * 1500 + b"\xc3"
