"""Generated vocabularies and texts, and the driver of tests/tools/tokenizer.c."""

import collections
import functools
import json
import random
import unicodedata

from tools import craft
from tools.running import program, run

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
ALPHABET = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(256 + i) for i, byte in enumerate(b for b in range(256) if b not in PRINTABLE)
}
BYTE_TOKENS = [(f"<0x{byte:02X}>", BYTE) for byte in range(256)]
SPECIALS = [("<unk>", UNKNOWN), ("<s>", CONTROL), ("</s>", CONTROL), ("<|im_start|>", CONTROL)]
SPECIALS += [("<|im_end|>", CONTROL), ("<think>", USER_DEFINED), ("k><|im_start|>!", USER_DEFINED)]
# The pre-tokenizers whose tokens are not spelt in ALPHABET.
OF_CHARACTERS = {"gemma4", "granite-embed-multi-311m", "sarvam-moe", "domyn-small", "mmbert"}
OF_CHARACTERS |= {"whitespace", "soprano"}

FRAGMENTS = [
    *"aeistdmAEISTDM0123456789~`$+<=>^|/'\"_-.,!?#@\\[{",
    *" " * 12,
    *"\n\n\n\r\t\v\f\x1c\x85\xa0\u1680\u180e\u2003\u200b\u2028\u202f\u205f\u3000\ufeff",
    *"éÉßǅʰяЯ中文あア가\u0800\u0301\u093e²½٣Ⅷ€©’。😀▁",
    *["'s", "'T", "'re", "'Ve", "'ll", "'lL", "\r\n", "\n\n", "   ", "12345", "the", "The", "HTTP"],
    *(text for text, _ in SPECIALS),
]


@functools.cache
def characters_by_category():
    """Those of Unicode 14, which every version of PCRE2 and of llama.cpp classes alike."""
    found = collections.defaultdict(list)
    for code in [*range(1, 0x3400), *range(0x3400, 0x20000, 7)]:
        category = unicodedata.category(chr(code))
        if category == unicodedata.ucd_3_2_0.category(chr(code)) not in ("Cs", "Cn"):
            found[category].append(chr(code))
    return [*found.values(), ["\u0378", "\U000e0080"]]


def random_text(seed, n_fragments):
    """Dense in the places where patterns differ, with characters of every Unicode category."""
    rng = random.Random(seed)
    categories = characters_by_category()
    return "".join(
        rng.choice(FRAGMENTS) if rng.random() < 0.9 else rng.choice(rng.choice(categories))
        for _ in range(n_fragments)
    )


def random_merges(rng, symbols, n_rounds):
    """Every adjacent pair, so that a wrong split shows, then some pairs of those; shuffled."""
    merges = {}
    for round_number in range(n_rounds):
        pairs = list(dict.fromkeys(zip(symbols, symbols[1:], strict=False)))
        merges |= dict.fromkeys(pairs[:1500] if round_number else pairs)
        symbols = ["".join(symbols[i : i + 2]) for i in range(0, len(symbols), 2)]
    return rng.sample(list(merges), len(merges))


def write_vocabulary(path, model, tokens, /, **keys):
    """`tokens` are (text, type); `keys` are tokenizer.ggml's as (type, value), and `name`."""
    name = keys.pop("name", "generated")
    keys = {
        "model": ("string", model),
        "tokens": ("string[]", [text for text, _ in tokens]),
        "token_type": ("i32[]", [kind for _, kind in tokens]),
    } | keys
    shape = {"context_length": 64, "embedding_length": 32, "block_count": 1}
    return craft.write(
        path,
        [("general.architecture", "string", "llama"), ("general.name", "string", name)]
        + [(f"llama.{key}", "u32", value) for key, value in shape.items()]
        + [(f"tokenizer.ggml.{key}", *value) for key, value in keys.items() if value],
    )


@functools.cache
def tokens_for(text, byte_level):
    rng = random.Random(1)
    if byte_level:
        symbols = [ALPHABET[byte] for byte in text.encode()]
        tokens = [(character, NORMAL) for character in ALPHABET.values()]
    else:
        symbols = list(text.replace(" ", "▁"))
        common = collections.Counter(symbols).most_common(200)
        tokens = BYTE_TOKENS + [(character, NORMAL) for character, _ in common]
        symbols = [symbol for symbol in symbols if symbol in dict(common)]
    special = dict(SPECIALS)
    merges = [pair for pair in random_merges(rng, symbols, 3) if "".join(pair) not in special]
    # Tokens that no merge reaches show whether whole words are looked up.
    unreached = ["the", "The", "123", "\n\n\n", "'ll"]
    merges = [pair for pair in merges if "".join(pair) not in unreached]
    longer = dict.fromkeys(["".join(pair) for pair in merges] + unreached)
    return SPECIALS + tokens + [(text, NORMAL) for text in longer], [" ".join(m) for m in merges]


def vocabulary_for(path, text, model, pre=None, **keys):
    """A vocabulary with which every boundary between the words of `text` matters."""
    tokens, merges = tokens_for(text, model == "gpt2" and pre not in OF_CHARACTERS)
    if model == "llama":
        rng = random.Random(2)
        keys["scores"] = ("f32[]", [rng.randrange(-50, 5) for _ in tokens])
    else:
        keys |= {"merges": ("string[]", merges), "pre": pre and ("string", pre)}
    return write_vocabulary(path, model, tokens, **keys)


class Tokenizer:
    def __init__(self, variant="build/asan"):
        self.program = program(f"{variant}/tests/tools/tokenizer")

    def rows(self):
        return [line.split() for line in run(self.program).stdout.decode().splitlines()]

    def describe(self, model):
        found = json.loads(run(self.program, model).stdout)
        return found | {"texts": [bytes.fromhex(text) for text in found["texts"]]}

    def refusal(self, model):
        done = run(self.program, model, check=False)
        assert done.returncode == 1
        return done.stderr.decode()

    def ask(self, model, mode, texts):
        """A text is a string, bytes, or a pair of one and its quoted spans."""
        records = bytearray()
        for item in texts:
            text, spans = item if isinstance(item, tuple) else (item, [])
            text = text.encode() if isinstance(text, str) else text
            numbers = [len(text), len(spans), *(edge for span in spans for edge in span)]
            records += " ".join(map(str, numbers)).encode() + b"\n" + text
        return run(self.program, model, mode, input=bytes(records)).stdout.splitlines()

    def ids(self, model, *texts):
        return [list(map(int, line.split())) for line in self.ask(model, "ids", texts)]
