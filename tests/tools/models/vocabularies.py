"""Vocabularies of any size from 340 tokens up. Ids 0 to 4 are the special tokens in both."""

import itertools
import string

SPECIALS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
NORMAL, UNKNOWN, CONTROL, BYTE = 1, 2, 3, 6


def words(space):
    """Lower-case words after a space, shortest first, so that each extends an earlier one."""
    for length in itertools.count(1):
        for letters in itertools.product(string.ascii_lowercase, repeat=length):
            yield space + "".join(letters)


def byte_characters():
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = iter(range(256, 324))
    return [chr(byte if byte in plain else next(others)) for byte in range(256)]


def keys(kind, n_tokens):
    """`kind` is "spm" or "bpe"."""
    types = [UNKNOWN] + [CONTROL] * 4
    if kind == "spm":
        tokens = SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)] + ["▁"]
        tokens += [*string.ascii_letters]
        tokens += itertools.islice(words("▁"), n_tokens - len(tokens))
        types += [BYTE] * 256
        own = {"model": ("string", "llama"), "scores": ("f32[]", range(0, -n_tokens, -1))}
    else:
        tokens = SPECIALS + byte_characters()
        merged = list(itertools.islice(words("Ġ"), n_tokens - len(tokens)))
        tokens += merged
        own = {"model": ("string", "gpt2"), "pre": ("string", "gpt-2")}
        own["merges"] = ("string[]", [f"{word[:-1]} {word[-1]}" for word in merged])
    own["tokens"] = ("string[]", tokens)
    own["token_type"] = ("i32[]", types + [NORMAL] * (n_tokens - len(types)))
    own |= {"unknown_token_id": ("u32", 0), "bos_token_id": ("u32", 1), "eos_token_id": ("u32", 2)}
    return {f"tokenizer.ggml.{name}": value for name, value in own.items()}
