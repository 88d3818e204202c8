"""Hugging Face's tokenizers with the publishers' patterns, for where llama.cpp b9222 departs from
them or does not know them. Those that it does not know are as the current llama.cpp has them."""

import re

from tokenizers import Regex, models, pre_tokenizers

from tools.vocabularies import OF_CHARACTERS, tokens_for

LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
OTHERS = r" ?[^\s\p{L}\p{N}]+"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
WORDS = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
SUFFIXED = [f"{word}{CONTRACTION}?" for word in WORDS]
LETTERS = LEAD + r"\p{L}+"
HAN_AND_KANA = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
DEEPSEEK_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
DEEPSEEK_WORDS = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+"
)
DEEPSEEK_V3 = DEEPSEEK_WORDS + r"[\r\n]*|" + BLANKS
# Which letters these are is tested apart, against llama.cpp.
DEEPSEEK_LETTERS = (
    r"\s?[\p{LC}&&[^\u0560-\u0588\u10c7-\u10ff\u1c80-\u1c88\u2d00-\u2d2d\ua790-\uab68"
    r"\x{10570}-\x{105bc}\x{16e40}-\x{1df1e}]]+"
)
NO_HAN = [word.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]") for word in SUFFIXED]
YOUTU_SCRIPTS = (
    r"\p{Hangul}+|[！…“”‘’—：；，\u3001-\u303f\ufe30-\ufe4f]+|[\u3105-\u312f]+|" + HAN_AND_KANA
)
AFMOE_SCRIPTS = (
    r"[\u4e00-\u9fff\u3040-\u309f\u30a0-\u30ff\u3400-\u4dbf\uf900-\ufaff\uff65-\uff9f\u2f00-\u2fdf]+"
    r"|[\u0e00-\u0e7f]+|[\u0e80-\u0eff]+|[\u1780-\u17ff]+|[\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff]+"
    r"|[\uac00-\ud7af\u1100-\u11ff]+"
)
ALL, NONE = "(?s).*", ""


def gpt(words, digits, tail=r"[\r\n]*"):
    return "|".join([*words, digits, OTHERS + tail, BLANKS])


def cased(words, digits):
    return gpt(words, digits, r"[\r\n/]*")


GPT4O = cased(SUFFIXED, r"\p{N}{1,3}")

# For each pre-tokenizer: which words stay whole if they are tokens, and the patterns in turn.
# Those of tekken are mistral-common's, and those of gpt-4o are tiktoken's.
SPLITS = {
    "tekken": (ALL, [cased(WORDS, r"\p{N}")]),
    "tekken-num3": (ALL, [cased(WORDS, r"\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}")]),
    "nemotron-3.5-embed": (ALL, [cased(WORDS, r"\p{N}")]),
    "gpt-4o": (NONE, [GPT4O]),
    "granite-embed-multi-97m": (ALL, [GPT4O]),
    "tiny_aya": (NONE, [r"\d{1,3}(?=(?:\d{3})*\b)", GPT4O]),
    "youtu": (ALL, [YOUTU_SCRIPTS, cased(SUFFIXED, r"\p{N}")]),
    "kimi-k2": (NONE, [gpt([r"\p{Han}+", *NO_HAN], r"\p{N}{1,3}")]),
    "flint": (
        NONE,
        [r"\p{N}{1,3}", HAN_AND_KANA, "|".join([*SUFFIXED, r" ?[\p{P}\p{S}]+[\r\n]*", BLANKS])],
    ),
    "glm4": (ALL, [gpt([CONTRACTION, LETTERS], r"\p{N}{1,3}")]),
    "laguna": (NONE, [r"[^\n]+|\n+", gpt([CONTRACTION, LETTERS], r"\p{N}")]),
    "minicpm5": (ALL, [r"\p{N}{1,3}", gpt([CONTRACTION, LETTERS], r"\p{N}+")]),
    "ufakzeka": (NONE, [gpt([LETTERS], r"\p{N}")]),
    "k2-horizon": (
        NONE,
        [gpt([CONTRACTION, LEAD + r"(?:\p{L}|\p{M}|\u200c|\u200d)+"], r"\p{N}{1,3}")],
    ),
    "deepseek-coder": (NONE, [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, r"\p{N}"]),
    "deepseek-llm": (
        NONE,
        [r"[\r\n]", DEEPSEEK_LETTERS, r"\s?[!-/:-~！-／：-～‘-‟\u3000-。]+", r"\s+$"]
        + [DEEPSEEK_CJK, r"\p{N}+"],
    ),
    "deepseek-v3": (NONE, [r"\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_V3]),
    "spark2_5": (
        NONE,
        [r"\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_WORDS + r"|[\r\n]|\s+(?!\S)|\s+", r"\p{N}"],
    ),
    "afmoe": (
        NONE,
        [r"\p{N}+", r"\d+", r"\A\d{1,2}(?=(?:\d{3})+\z)", r"\d{3}", AFMOE_SCRIPTS, DEEPSEEK_V3],
    ),
    "superbpe": (NONE, [r"\p{N}+", r"(?=(\d{3})+(?!\d))"]),
    "zonos3": (NONE, [r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"]),
    "mmbert": ("\n+", [r"\n+", "▁[^▁]*"]),
    "whitespace": (NONE, []),
    "soprano": (NONE, [r"\p{N}", r"\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+"]),
}
# What becomes of the text first. Python's \s also takes U+001C to U+001F.
REWRITES = {
    "nemotron-3.5-embed": lambda text: text.replace("[\u200c", "[").replace("<\u200c", "<"),
    "mmbert": lambda text: re.sub("(?m)^(?=[^▁\n])", "▁", text.replace(" ", "▁")),
    "soprano": lambda text: re.sub(r"[^\S\x1c-\x1f]+", " ", "".join(map(str.lower, text))),
}


def publishers_words(pre, text):
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in SPLITS[pre][1]]
    if pre == "whitespace":
        steps.append(pre_tokenizers.WhitespaceSplit())
    if pre not in OF_CHARACTERS:
        steps.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    words = pre_tokenizers.Sequence(steps).pre_tokenize_str(REWRITES.get(pre, str)(text))
    return [word for word, _ in words]


def publishers_ids(pre, text):
    """With the vocabulary that vocabulary_for makes of `text`, which has no special token."""
    tokens, merges = tokens_for(text, pre not in OF_CHARACTERS)
    ids = {token: i for i, (token, _) in enumerate(tokens)}
    pairs = [pair for merge in merges if {*(pair := tuple(merge.split(" ")))} <= ids.keys()]
    model = models.BPE(ids, pairs, unk_token="<unk>", byte_fallback=pre != "soprano")
    found = []
    for word in publishers_words(pre, text):
        is_whole = word in ids and re.fullmatch(SPLITS[pre][0], word)
        found += [ids[word]] if is_whole else [token.id for token in model.tokenize(word)]
    return found
