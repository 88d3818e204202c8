"""Hugging Face's tokenizers with the publishers' patterns, for where llama.cpp b9222 departs."""

from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from tools.vocabularies import tokens_for

LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
OTHERS = r" ?[^\s\p{L}\p{N}]+"
BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
WORDS = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]

# For each pre-tokenizer: whether a word that is a token stays whole, and the patterns in turn.
# Those of tekken are mistral-common's, and those of gpt-4o are tiktoken's.
SPLITS = {
    "tekken": (True, ["|".join([*WORDS, r"\p{N}", OTHERS + r"[\r\n/]*", BLANKS])]),
    "gpt-4o": (
        False,
        [
            "|".join(f"{word}{CONTRACTION}?" for word in WORDS)
            + "|".join(["", r"\p{N}{1,3}", OTHERS + r"[\r\n/]*", BLANKS])
        ],
    ),
    "glm4": (
        True,
        ["|".join([CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", OTHERS + r"[\r\n]*", BLANKS])],
    ),
    "deepseek-coder": (
        False,
        [
            r"[\r\n]",
            r"\s?\p{L}+",
            r"\s?\p{P}+",
            "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+",
            r"\p{N}",
        ],
    ),
    "deepseek-v3": (
        False,
        [
            r"\p{N}{1,3}",
            "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
            r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
            r"|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + BLANKS,
        ],
    ),
}


def publishers_ids(pre, text):
    """With the vocabulary that vocabulary_for makes of `text`, which has no special token."""
    tokens, merges = tokens_for(text, True)
    ids = {token: i for i, (token, _) in enumerate(tokens)}
    pairs = [pair for merge in merges if {*(pair := tuple(merge.split(" ")))} <= ids.keys()]
    keeps_words, patterns = SPLITS[pre]
    tokenizer = Tokenizer(models.BPE(ids, pairs, ignore_merges=keeps_words))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
        + [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    return tokenizer.encode(text).ids
