"""Vectors of generated models against llama.cpp's, and what an embedding model refuses."""

import random

import numpy as np
import pytest

from tools import models
from tools.editing import complaint
from tools.stepping import Stepper

MEAN, FIRST, LAST = 1, 2, 3
# They end within and at the edges of windows, cache blocks and splits.
LENGTHS = 1, 13, 64, 300
CLOSE = 0.002  # a distance between vectors of length 1


def pooled(pooling, **keys):
    return {"keys": {"pooling_type": pooling} | keys}


VARIANTS = {name: (name, {}) for name in models.ENCODERS} | {
    "bert, first": ("bert", pooled(FIRST, **{"attention.causal": None})),
    "bert, last": ("bert", pooled(LAST)),
    "odd window": ("gemma-embedding", {"window": 7, "n_layers": 7}),
    "wide window": ("gemma-embedding", {"window": 200} | pooled(LAST)),
    "llama that looks ahead": ("llama", pooled(MEAN, **{"attention.causal": False})),
    "qwen3": ("qwen3", pooled(LAST)),
    "recurrent": ("qwen35", pooled(MEAN)),
    "windows": ("gemma3", pooled(MEAN)),
    "shared caches": ("gemma4", pooled(LAST)),
}


def random_inputs():
    generator = random.Random(1)
    return [generator.choices(range(5, 400), k=length) for length in LENGTHS]


def vector_of(ggufs, model, text, *options):
    return np.array(ggufs("run", *options, model, text).stdout.split(), np.float32)


def assert_like_llama(llama, model):
    inputs = random_inputs()
    flags = "--embeddings", "-c", "512"
    reply = llama.ask_server(model, "/v1/embeddings", *flags, input=inputs)
    with Stepper(model, threads=2) as stepper:
        together = stepper.embed(*inputs)
        for ids, (vector, hidden), theirs in zip(inputs, together, reply["data"], strict=True):
            assert np.linalg.norm(vector - theirs["embedding"]) < CLOSE
            [alone] = stepper.embed(ids)
            assert np.array_equal(alone[0], vector) and np.array_equal(alone[1], hidden)


@pytest.mark.parametrize("name", VARIANTS)
def test_vectors_are_llama_cpps_and_the_same_alone(llama, tmp_path, name):
    architecture, options = VARIANTS[name]
    assert_like_llama(llama, models.tiny(tmp_path / "m.gguf", architecture, **options))


@pytest.mark.parametrize(
    ("architecture", "left_out"), [("gemma-embedding", "dense_"), ("nomic-bert", "token_types")]
)
def test_optional_tensors(llama, tmp_path, architecture, left_out):
    plan = models.blueprint(architecture)
    plan.tensors = {name: dims for name, dims in plan.tensors.items() if left_out not in name}
    assert_like_llama(llama, models.write(tmp_path / "m.gguf", plan))


@pytest.mark.parametrize("architecture", ["bert", "qwen3", "gemma4"])
def test_hidden_states_and_byte_order_change_no_vector(ggufs, tmp_path, architecture):
    """Without hidden states, the last layers leave out the tokens that are not pooled."""
    options = pooled(LAST, **{"tokenizer.ggml.add_eos_token": True})
    little, big = (
        models.tiny(tmp_path / name, architecture, "Q8_0", order=order, **options)
        for name, order in (("little.gguf", "<"), ("big.gguf", ">"))
    )
    ids = [1, *map(int, ggufs("tokenize", little, input="a b c").stdout.split()), 2]
    with Stepper(little) as stepper:
        [(vector, _)] = stepper.embed(ids)
    assert np.array_equal(vector_of(ggufs, big, "a b c"), vector)


@pytest.mark.parametrize("text", ["a b", "a b<|endoftext|>"])
def test_the_end_token_is_added_once_where_the_file_does_not_ask_for_it(ggufs, tmp_path, text):
    """As in early files of Qwen3-Embedding, EOS is the end of a chat's turn."""
    plan = models.blueprint("qwen3", vocabulary="bpe", **pooled(LAST))
    plan.keys["tokenizer.ggml.tokens"][1][3] = "<|endoftext|>"
    plan.set({"tokenizer.ggml.eos_token_id": 4})
    model = models.write(tmp_path / "m.gguf", plan)
    with Stepper(model) as stepper:
        [(vector, _)] = stepper.embed(
            [*ggufs("tokenize", model, input="a b").stdout.decode().split(), 3]
        )
    assert np.array_equal(vector_of(ggufs, model, text), vector)


def test_the_remedy_for_a_missing_pooling_works(ggufs, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "bert", keys={"pooling_type": None})
    assert ggufs("check", model).stdout == b""
    assert "set 'bert.pooling_type' to 1" in complaint("run", model, "a")
    ggufs("put", model, "metadata/bert.pooling_type", input="1\n")
    sound = models.tiny(tmp_path / "sound.gguf", "bert")
    assert np.array_equal(vector_of(ggufs, model, "a"), vector_of(ggufs, sound, "a"))


def test_an_encoder_predicts_no_text(ggufs, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "bert")
    text = tmp_path / "text"
    text.write_text("a b " * 600)
    for arguments in ("bench", model), ("perplexity", model, text):
        assert "makes embeddings, and has no logits" in complaint(*arguments)


@pytest.mark.parametrize(
    ("architecture", "key", "value"),
    [
        ("bert", "tokenizer.ggml.token_type_count", None),
        ("nomic-bert", "tokenizer.ggml.token_type_count", 3),
        ("gemma-embedding", "dense_2_feat_out", None),
    ],
)
def test_a_wrong_size_is_found_and_mended(
    llama, ggufs, findings, tmp_path, architecture, key, value
):
    model = models.tiny(tmp_path / "m.gguf", architecture, keys={key: value})
    assert llama.ask_server(model, "/v1/embeddings", "--embeddings", input="a") is None
    [line] = findings(model)
    assert line.startswith("error") and f"{key}' is missing" in line
    ggufs("check", "--fix", model)
    assert_like_llama(llama, model)
