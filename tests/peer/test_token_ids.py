"""Token ids against llama.cpp and its published vectors."""

import json
import random
import re
import unicodedata

import pytest

from tools import vocabularies
from tools.paths import ROOT
from tools.publishers import SPLITS, publishers_ids
from tools.vocabularies import ALPHABET, BYTE_TOKENS, CONTROL, NORMAL, USER_DEFINED
from tools.vocabularies import write_vocabulary as write

TEXT = vocabularies.random_text(seed=7, n_fragments=12_000)
LETTERS = [(character, NORMAL) for character in ALPHABET.values()]
NO_MERGES = ("string[]", ["Ā Ā"])


@pytest.fixture(scope="module")
def tokenizer():
    return vocabularies.Tokenizer()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "vocab.gguf"


@pytest.mark.parametrize("name", ["llama-spm", "gpt-2", "deepseek-coder"])
def test_published_vectors(tokenizer, samples, name):
    model = samples / f"vocab/ggml-vocab-{name}.gguf"
    texts = model.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    lines = model.with_suffix(".gguf.out").read_text().splitlines()
    assert len(texts) > 40
    assert tokenizer.ids(model, *texts) == [list(map(int, line.split())) for line in lines]


def test_real_model_on_random_text_and_long_words(tokenizer, llama, real_model):
    rng = random.Random(3)
    text = TEXT + "".join(rng.choices("etaoinshr", k=9000)) + " " * 5001 + "=" * 5003 + "a" * 5001
    assert tokenizer.ids(real_model, text) == [llama.tokenize(real_model, text)]


def test_real_tokens_spell_their_text(tokenizer, real_model):
    text = "Grüße,\t世界 😀\r\n  x = 12345;"
    texts = tokenizer.describe(real_model)["texts"]
    [ids] = tokenizer.ids(real_model, f"<|im_start|>{text}<|im_end|>")
    assert b"".join(texts[i] for i in ids) == text.encode()


# The names that the current llama.cpp has added to a pattern, or moved to another.
SAME_AS = {
    "f2llmv2": "qwen2",
    "domyn-edge": "qwen2",
    "mellum2": "smollm",
    "glm5": "glm4",
    "pixtral": "tekken",
    **dict.fromkeys(["llama4", "minimax-m2", "kanana2", "talkie"], "gpt-4o"),
    **dict.fromkeys(["hunyuan-dense", "joyai-llm", "hy_v4"], "deepseek-v3"),
    "cohere2moe": "tiny_aya",
    "inkling2": "granite-embed-multi-97m",
    "granite-embed-multi-311m": "gemma4",
    "domyn-small": "sarvam-moe",
}
MARKS_AND_CASES = " भारत एक विशाल देश है। สวัสดีครับ ПриветМир ÉCOLEÉté it'ſ ~~a ~\n the\nthe"
# What only a few patterns look for.
RARE = [
    *["<sentinel:12>", "IMGIMGABZ", "IMGIMGABCDEZ", "[\u200c", "<\u200c", "\u200c", "\u200d"],
    *["1", "12", "123", "1234", "1234567", "٣٣٣٣", "²", " " * 7, " " * 21, "\n\n\n", "a b", "the"],
    *"aAİΣ_ \n/()|…，、。।۔،！：～“—〇々⺀中㐀\uf900ｱㄅ가ㄱᄀกเກកကꩠ︰ⓐ\u0301",
]
RARITIES = "".join(random.Random(5).choices(RARE, k=1500))


def test_every_pretokenizer_and_alias(tokenizer, llama, path):
    def write_for(text, name):
        return vocabularies.vocabulary_for(path, text, "gpt2", name, unknown_token_id=("u32", 0))

    listed = {name for names in tokenizer.rows() for name in names}
    assert listed >= SAME_AS.keys() | SPLITS.keys()
    for names in tokenizer.rows():
        for name in names:
            text = TEXT + RARITIES if name == names[0] else TEXT[:3000]
            known = SAME_AS.get(name, name)
            if known in SPLITS:
                text = re.sub("<(?!\u200c)", "", text) + MARKS_AND_CASES
                expected = publishers_ids(known, text)
            else:
                expected = llama.tokenize(write_for(text, known), text)
            if known != name or known in SPLITS:
                write_for(text, name)
            assert tokenizer.ids(path, text) == [expected], name


def test_every_name_that_llama_cpp_knows_is_run(tokenizer):
    table = (ROOT / "gguf/check/vocabulary_names.c").read_text().split('"tokenizer.ggml.pre",')[1]
    known = "".join(re.findall('"([^"]* )"', table.split("};")[0])).split()
    assert sorted(name for names in tokenizer.rows() for name in names) == sorted(known)


def test_letters_of_deepseek_llm(tokenizer, llama, path):
    """A letter that it lists joins the a before it, whose merges show that."""
    codes = range(0x20000)
    text = "".join(
        f"a{chr(c)}\n" for c in codes if unicodedata.category(chr(c)) in ("Lu", "Ll", "Lt")
    )
    tokens = LETTERS + [(f"a{second}", NORMAL) for second in ALPHABET.values()]
    merges = "string[]", [f"a {second}" for second in ALPHABET.values()]
    write(path, "gpt2", tokens, merges=merges, pre=("string", "deepseek-llm"))
    assert tokenizer.ids(path, text) == [llama.tokenize(path, text)]


def test_no_pattern_needs_stack_for_a_long_run(tokenizer, path):
    for name, unit in [("exaone-moe", "a "), ("tiny_aya", "1"), ("superbpe", "1")]:
        write(path, "gpt2", LETTERS, merges=NO_MERGES, pre=("string", name))
        text = unit * 50_000
        assert len(tokenizer.ids(path, text)[0]) == len(text)


@pytest.mark.parametrize("name", ["jina-v2-code", "roberta-bpe"])
def test_whether_a_mask_takes_the_blanks_before_it(tokenizer, llama, path, name):
    tokens = LETTERS + [("<mask>", CONTROL), ("<s>", CONTROL)]
    write(path, "gpt2", tokens, merges=NO_MERGES, pre=("string", name))
    text = " <mask> a \t\n<mask> <mask> <s> "
    assert tokenizer.ids(path, text) == [llama.tokenize(path, text)]


@pytest.mark.parametrize(
    ("model", "keys", "spelt"),
    [
        ("whitespace", {}, "Aa▁"),
        ("whitespace", {"normalizer.lowercase": ("bool", True)}, "aa▁"),
        ("gpt2", {"pre": ("string", "soprano")}, "a a?▁"),
    ],
)
def test_spaces_and_unknown_characters_without_byte_tokens(tokenizer, path, model, keys, spelt):
    """The ids are those of the llama.cpp in llama-cpp-python 0.3.38."""
    tokens = [(character, NORMAL) for character in "?Aa ▁"]
    write(path, model, tokens, merges=NO_MERGES, unknown_token_id=("u32", 0), **keys)
    assert tokenizer.ids(path, "A\t\na中▁") == [["?Aa ▁".index(character) for character in spelt]]


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("gpt2", {}),
        ("gemma4", {"bos_token_id": ("u32", 1)}),
        ("llama", {}),
        ("llama", {"add_space_prefix": ("bool", False), "pre": ("string", "ignored")}),
    ],
)
def test_every_tokenizer(tokenizer, llama, path, model, keys):
    # The second part has no special token and no newline, so it is one word of many windows.
    text = TEXT + re.sub("[<\n]", "", TEXT)
    vocabularies.vocabulary_for(path, TEXT, model, **keys)
    assert tokenizer.ids(path, text) == [llama.tokenize(path, text)]


@pytest.mark.parametrize("model", ["gpt2", "llama"])
def test_invalid_utf8(tokenizer, llama, path, model):
    text = b"a\x80b \xe4\xb8 c\xffd \xc3 e\xf0\x9f"
    vocabularies.vocabulary_for(path, TEXT, model)
    assert tokenizer.ids(path, text) == [llama.tokenize(path, text)]


def test_tokens_wider_than_a_window(tokenizer, llama, path):
    runs = ["a" * 2**power for power in range(14)]
    tokens = LETTERS + [(run, NORMAL) for run in runs[1:]]
    write(path, "gpt2", tokens, merges=("string[]", [f"{run} {run}" for run in runs[:-1]]))
    text = "b" * 1500 + "a" * 11_111
    assert tokenizer.ids(path, text) == [llama.tokenize(path, text)]


@pytest.mark.parametrize("n_letters", [2600, 2601])
def test_the_end_of_a_word_can_decide_its_start(tokenizer, llama, path, n_letters):
    letters = [chr(0x4E00 + i) for i in range(n_letters)]
    pairs = [a + b for a, b in zip(letters, letters[1:], strict=False)]
    tokens = BYTE_TOKENS + [(text, NORMAL) for text in letters + pairs]
    write(path, "llama", tokens, scores=("f32[]", range(len(tokens))))
    text = "".join(letters)
    assert tokenizer.ids(path, text) == [llama.tokenize(path, text)]


def test_phi3_drops_blanks_after_special_tokens(tokenizer, llama, path):
    names = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|user|>"]
    tokens = [(name, CONTROL) for name in names] + BYTE_TOKENS
    write(path, "llama", tokens, name="My PHI-3 mini")
    text = "".join(f"{name} \n\ta{name}\n" for name in names)
    assert tokenizer.ids(path, text) == [llama.tokenize(path, text)]


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ("<|eot_id|> <|end|> </s> [EOS] <|fim_pad|> <reponame> <|file_sep|> <PRE> <b>", {}),
        (
            "<|fim_pad|> <|im_end|> <x>",
            {"fim_pad_token_id": ("u32", 70), "eom_token_id": ("u32", 71)},
        ),
        ("<|end|> <|return|> <|call|> <|channel|> <|endoftext|>", {"eos_token_id": ("u32", 257)}),
        ("</s> <eos> <turn|> <|tool_response>", {"eos_token_id": ("u32", 99_999)}),
    ],
)
def test_end_of_generation(tokenizer, llama, path, names, keys):
    tokens = LETTERS + [(name, NORMAL) for name in names.split()]
    write(path, "gpt2", tokens, merges=NO_MERGES, **keys)
    done = llama.run("tokenize", "-m", path, "-p", names, "--ids", "--no-bos")
    ends = sorted(int(found) for found in re.findall(rb"EOG token\s+= (\d+)", done.stderr))
    assert tokenizer.describe(path)["ends"] == ends
    assert tokenizer.ids(path, names) == [json.loads(done.stdout)]


@pytest.mark.parametrize(
    ("pre", "names", "ends"),
    [
        ("", ["<|eot|>", "[e~[", "<|ifm|im_end|>", "<|user|>", "</s>"], [256, 257, 258, 260]),
        ("", ["</s>", '<rfl:parameter name="'], []),
        ("flint", ["<|user|>", "<|assistant|>", "<|observation|>"], [256, 258]),
    ],
)
def test_end_tokens_that_are_newer_than_the_oracle(tokenizer, path, pre, names, ends):
    """The ids are those of the llama.cpp in llama-cpp-python 0.3.38."""
    tokens = LETTERS + [(name, NORMAL) for name in names]
    write(path, "gpt2", tokens, merges=NO_MERGES, pre=("string", pre))
    assert tokenizer.describe(path)["ends"] == [11, *ends]


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("llama", {}),
        ("llama", {"add_bos_token": ("bool", False)}),
        ("gpt2", {"pre": ("string", "qwen2")}),
        ("gpt2", {"pre": ("string", "tekken")}),
        ("gpt2", {"pre": ("string", "chameleon")}),
        ("gemma4", {"add_bos_token": ("bool", False), "bos_token_id": ("u32", 2)}),
    ],
)
def test_whether_bos_is_added(tokenizer, llama, path, model, keys):
    write(path, model, BYTE_TOKENS + LETTERS, merges=NO_MERGES, **keys)
    theirs = json.loads(llama.run("tokenize", "-m", path, "-p", "a", "--ids").stdout)
    info = tokenizer.describe(path)
    assert [info["bos"]] * info["add_bos"] + tokenizer.ids(path, "a")[0] == theirs


@pytest.mark.parametrize("model", ["gpt2", "llama"])
def test_quoted_text_is_tokenized_without_control_tokens(tokenizer, llama, path, model):
    vocabularies.vocabulary_for(path, TEXT, model)
    flags = ("--stdin", "--ids", "--no-bos", "--no-escape", "--no-parse-special")
    # llama.cpp would still make <s> and </s> by merging, which we must not; see below.
    text = TEXT.replace("s>", "S>")
    theirs = json.loads(llama.run("tokenize", "-m", path, *flags, input=text).stdout)
    assert tokenizer.ids(path, (text, [(0, len(text.encode()))])) == [theirs]


def test_one_quoted_byte_keeps_a_control_token_text(tokenizer, real_model):
    text = "<|im_start|>a<|im_end|>b<|im_end|>"
    end = tokenizer.describe(real_model)["eos"]
    whole, *quoted = tokenizer.ids(real_model, text, *((text, [(i, i + 1)]) for i in range(12, 24)))
    assert whole.count(end) == 2
    assert quoted[0] == quoted[-1] == whole
    assert all(
        ids.count(end) == 1 and ids[0] == whole[0] and ids[-1] == end for ids in quoted[1:-1]
    )


@pytest.mark.parametrize("model", ["gpt2", "llama"])
def test_merging_never_makes_a_control_token(tokenizer, path, model):
    tokens = [("ab", CONTROL)] + LETTERS
    keys = {"merges": ("string[]", ["a b"]), "add_space_prefix": ("bool", False)}
    write(path, model, tokens, pre=("string", "llama-bpe"), **keys)
    letters = [tokens.index((letter, NORMAL)) for letter in "ab"]
    assert tokenizer.ids(path, "ab", ("ab", [(0, 2)])) == [[0], letters]


def test_text_of_each_type_of_token(tokenizer, path):
    tokens = [("▁a▁", 1), ("<unk>", 2), ("<c>", 3), ("▁u", 4), ("<x>", 5), ("<0xE4>", 6), ("", 1)]
    write(path, "llama", tokens + [("<0x", 6), ("odd", 77), ("<|channel|>", 3)])
    texts = [b" a ", b"", b"", "▁u".encode(), b"", b"\xe4", b"", b"<0x", b"", b"<|channel|>"]
    assert tokenizer.describe(path)["texts"] == texts
    write(path, "gpt2", LETTERS, merges=NO_MERGES)
    assert tokenizer.describe(path)["texts"] == [bytes([byte]) for byte in ALPHABET]


@pytest.mark.parametrize(
    ("model", "keys", "words"),
    [
        ("rwkv", {}, "tokenizer 'rwkv' is not supported"),
        ("bert", {}, "unknown_token_id names no token"),
        ("gpt2", {"pre": ("string", "new\n")}, "pre-tokenizer 'new\\n' is not supported"),
        ("gpt2", {"pre": ("u32", 1)}, "tokenizer.ggml.pre is not a string"),
        ("no_vocab", {}, "has no tokenizer"),
        ("gpt2", {}, "tokenizer.ggml.merges is missing"),
        ("gemma4", {"metaspace.prepend_scheme": ("string", "first")}, "prepend_scheme is 'first'"),
        ("llama", {"tokens": ("u32[]", [1])}, "tokens is not an array of strings"),
        ("llama", {"tokens": ("string[]", [])}, "tokens is empty"),
        ("llama", {"scores": ("f32[]", [0])}, "scores has 1 numbers for 2 tokens"),
        ("llama", {"token_type": ("string", "x")}, "token_type has 0 numbers for 2 tokens"),
        ("llama", {"tokens": ("string[]", ["a", "b" * 257])}, "special token 1 is longer"),
    ],
)
def test_refusals_name_the_cause(tokenizer, path, model, keys, words):
    write(path, model, [("a", NORMAL), ("b", USER_DEFINED)], **keys)
    assert words in tokenizer.refusal(path)
