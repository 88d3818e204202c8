"""BERT and XLM-R from safetensors, beside llama.cpp's converter, transformers and tokenizers."""

import json
import os
import shutil
import sys
import unicodedata

import gguf
import numpy as np
import pytest
from tokenizers import Tokenizer

from tools import saved, vocabularies
from tools.editing import complaint
from tools.paths import GGUFS, ROOT
from tools.running import run
from tools.saved.cases import ENCODERS
from tools.stepping import Stepper, distance

CLOSE = 0.005

pytestmark = pytest.mark.usefixtures("converter")


@pytest.fixture
def export(ggufs, tmp_path):
    def write(folder):
        (tmp_path / "m.gguf").write_bytes(ggufs("cat", folder, "model.gguf").stdout)
        return tmp_path / "m.gguf"

    return write


def vectors_of(ggufs, model, texts):
    request = json.dumps({"input": [*texts]})
    reply = json.loads(ggufs("batch", "-o", "truncate=true", model, input=request).stdout)
    return np.array([item["embedding"] for item in reply["data"]]), reply["usage"]["prompt_tokens"]


def assert_like_transformers(ggufs, model, case):
    vectors, n_tokens = vectors_of(ggufs, model, case.ids())
    assert n_tokens == sum(map(len, case.ids().values()))
    assert (vectors * case.vectors()).sum(axis=1).min() > 0.9999
    assert ggufs("check", model).stdout == b""


@pytest.mark.parametrize("name", ENCODERS)
def test_same_keys_and_tensors_as_the_converter(export, name):
    case = saved.small_encoder(name)
    ours, theirs = (gguf.GGUFReader(path) for path in (export(case.folder), case.converted))
    keys, their_keys = (
        {key: (field.types, field.contents()) for key, field in reader.fields.items()}
        for reader in (ours, theirs)
    )
    assert keys.pop("bert.max_seq_length")[1] == 100
    for key in "GGUF.kv_count", "general.basename", "general.finetune", "general.size_label":
        keys.pop(key, None), their_keys.pop(key, None)
    if name.startswith("xlm-r"):
        # It reads SentencePiece's file, which lacks <mask>, and numbers the spare rows wrongly.
        mask = keys["tokenizer.ggml.tokens"][1].index("<mask>")
        assert mask == keys["tokenizer.ggml.mask_token_id"][1]
        for key in "tokens", "scores", "token_type":
            del (
                keys[f"tokenizer.ggml.{key}"][1][mask:],
                their_keys[f"tokenizer.ggml.{key}"][1][mask:],
            )
    assert keys.keys() == their_keys.keys()
    assert [key for key in keys if keys[key] != their_keys[key]] == []
    tensors, their_tensors = (
        {t.name: (t.tensor_type, [*t.shape], t.data.tobytes()) for t in reader.tensors}
        for reader in (ours, theirs)
    )
    assert tensors == their_tensors


@pytest.mark.parametrize("name", ENCODERS)
def test_same_vectors_and_hidden_states_as_transformers(ggufs, export, name):
    case = saved.small_encoder(name)
    assert_like_transformers(ggufs, case.folder, case)
    with Stepper(export(case.folder)) as stepper:
        [(_, hidden)] = stepper.embed(next(iter(case.ids().values())))
    assert distance(hidden, case.hidden()).max() < CLOSE


@pytest.mark.parametrize("name", ["bert", "xlm-r"])
def test_the_converters_file_gives_the_same_ids(ggufs, name):
    case = saved.small_encoder(name)
    for text, ids in [*case.ids().items()][:4]:
        assert [*map(int, ggufs("tokenize", case.converted, input=text).stdout.split())] == ids[
            1:-1
        ]


@pytest.mark.parametrize("name", saved.PUBLISHED_ENCODERS)
def test_published_vectors(ggufs, published_encoders, name):
    assert_like_transformers(ggufs, published_encoders[name].folder, published_encoders[name])


def test_pooling_and_length_come_from_the_hub_too(ggufs, published_encoders, tmp_path, monkeypatch):
    name = saved.PUBLISHED_ENCODERS[0]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "none"))
    keys = ggufs("cat", f"hf:{name}", "metadata.json").stdout
    assert keys == ggufs("cat", published_encoders[name].folder, "metadata.json").stdout
    assert json.loads(keys)["bert.max_seq_length"]["value"] == 256


def test_the_example_finds_a_paragraph_by_its_meaning(published_encoders, tmp_path):
    notes = tmp_path / "notes"
    notes.mkdir()
    (notes / "a.txt").write_text(
        "\ufeffThe train is late.\r\n \r\nKnead the dough, let it rise.\r\n"
    )
    (notes / "b.txt").write_text("Stocks fell today. " * 200)
    model = published_encoders[saved.PUBLISHED_ENCODERS[0]].folder
    command = sys.executable, ROOT / "examples/search.py", model, notes, "How do I bake bread?"
    lines = run(*command, env=os.environ | {"GGUFS": str(GGUFS)}).stdout.decode().splitlines()
    assert len(lines) == 3 and lines[0].endswith("a.txt' 'Knead the dough, let it rise.'")


def old_characters():
    """Hugging Face's WordPiece classes characters as Unicode 8 did, and we as today's does."""
    for character in map(chr, [*range(0x3400), *range(0x3400, 0x30000, 13)]):
        category = unicodedata.category(character)
        is_old = category == unicodedata.ucd_3_2_0.category(character) not in ("Cs", "Cn")
        if is_old and character not in "\u166d\u1734":  # whose classes changed since Python's
            yield character


def assert_ids(ggufs, folder):
    text = vocabularies.random_text(5, 5000) + " ".join(f"a{c}b" for c in old_characters())
    text += f" [SEP][sep] <mask> a{'b' * 99} a{'b' * 100} \u1112\u1161\u11ab İ"
    theirs = Tokenizer.from_file(str(folder / "tokenizer.json"))
    theirs.no_padding(), theirs.no_truncation()
    ours = [*map(int, ggufs("tokenize", folder, input=text).stdout.split())]
    assert ours == theirs.encode(text, add_special_tokens=False).ids


@pytest.mark.parametrize("name", saved.PUBLISHED_ENCODERS[1:])
def test_published_ids(ggufs, published_encoders, name):
    assert_ids(ggufs, published_encoders[name].folder)


def test_ids_with_case_and_accents(ggufs):
    assert_ids(ggufs, saved.small_encoder("bert, cased").folder)


def test_a_published_gguf_gives_llama_cpps_ids(ggufs, llama, samples):
    model = samples / "vocab/ggml-vocab-bert-bge.gguf"
    text = "Héllo, WORLD! It's 3.14159 — unaffable 中文😀\r\n\tNaïve $5 [MASK] x" + "yz" * 20
    assert [*map(int, ggufs("tokenize", model, input=text).stdout.split())] == llama.tokenize(
        model, text
    )


def changed(tmp_path, name, file, change):
    folder = shutil.copytree(saved.small_encoder(name).folder, tmp_path / "tiny-model")
    content = json.loads((folder / file).read_text())
    if change is None:
        (folder / file).unlink()
    else:
        whole = content + change if isinstance(change, list) else content | change
        (folder / file).write_text(json.dumps(whole))
    return folder


POOLING, SENTENCES = "1_Pooling/config.json", "sentence_bert_config.json"
REFUSALS = {
    "the module '2_Dense'": ("bert", "modules.json", [{"path": "2_Dense", "type": "a.Dense"}]),
    "another pooling": ("bert", POOLING, {"pooling_mode_max_tokens": True}),
    POOLING: ("bert", POOLING, None),
    "set 'bert.pooling_type'": ("bert", "modules.json", None),
    "for max_seq_length": ("bert", SENTENCES, {"max_seq_length": "long"}),
    "do_lower_case": ("xlm-r", SENTENCES, {"do_lower_case": True}),
    "position_embedding_type": ("bert", "config.json", {"position_embedding_type": "relative_key"}),
    "pad_token_id": ("xlm-r", "config.json", {"pad_token_id": 255}),
    "no tokenizer.json": ("xlm-r", "tokenizer.json", None),
    "normalizer 'NFD'": ("bert", "tokenizer.json", {"normalizer": {"type": "NFD"}}),
    "normalizer 'NFKC'": ("xlm-r", "tokenizer.json", {"normalizer": {"type": "NFKC"}}),
    "pre-tokenizer 'Digits'": ("xlm-r", "tokenizer.json", {"pre_tokenizer": {"type": "Digits"}}),
    "not base64": (
        "xlm-r",
        "tokenizer.json",
        {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "a!"}},
    ),
    "is not a trie": (
        "xlm-r",
        "tokenizer.json",
        {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "/////wAAAAAA"}},
    ),
}


@pytest.mark.parametrize("reason", REFUSALS)
def test_what_would_change_a_vector_is_refused(tmp_path, reason):
    assert reason in complaint("run", changed(tmp_path, *REFUSALS[reason]), "a")


def test_a_decoders_header_ignores_the_files_of_sentence_transformers(ggufs, tmp_path):
    """Overlays know a folder by its header."""
    plain = saved.small("qwen3").folder
    folder = shutil.copytree(plain, tmp_path / plain.name)
    encoder = saved.small_encoder("bert").folder
    shutil.copytree(encoder / "1_Pooling", folder / "1_Pooling")
    shutil.copy(encoder / "modules.json", folder)
    assert ggufs("cat", folder, "model.gguf").stdout == ggufs("cat", plain, "model.gguf").stdout
