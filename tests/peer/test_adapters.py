"""LoRA adapters in views and in answers, against numpy and llama.cpp."""

import os
import random
import string

import numpy as np
import pytest

from tools import models
from tools.editing import cat, complaint, put
from tools.running import ggufs
from tools.stepping import Stepper, distance, llama_logits
from tools.talking import Talk
from tools.weights import decoded, noise, npy_bytes, tensors_of, write_adapter

TEXT = " ".join(random.Random(1).choices(string.ascii_lowercase, k=200))
UP = "blk.0.ffn_up.weight"


def matrices(model):
    return [
        name
        for name, tensor in tensors_of(model).items()
        if len(tensor.shape) > 1 and name.endswith("weight") and "conv" not in name
    ]


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return models.tiny(tmp_path / "m.gguf", weights="Q8_0")


@pytest.mark.parametrize("weights", ["F32", "F16", "Q4_0"])
def test_merged_as_llama_export_lora_does(llama, tmp_path, weights):
    model = models.tiny(tmp_path / "m.gguf", weights=weights)
    one, two, ours, theirs = (tmp_path / name for name in ("one", "two", "ours", "theirs"))
    write_adapter(one, model, matrices(model))
    write_adapter(two, model, matrices(model), rank=7, alpha=0.0, seed=1, type_name="F16")
    ours.write_bytes(cat(model, "model.gguf", f"lora={one}", f"lora={two}:-0.5"))
    scaled = f"{one}:1,{two}:-0.5"
    llama.run("export-lora", "-m", model, "--lora-scaled", scaled, "-o", theirs, "-t", 1)
    expected = tensors_of(theirs)
    for name, tensor in tensors_of(ours).items():
        assert tensor.tensor_type.name == (
            "F32" if weights == "F32" else expected[name].tensor_type.name
        )
        np.testing.assert_allclose(decoded(tensor), decoded(expected[name]), rtol=1e-3, atol=1e-5)
    assert llama.loads(ours)


@pytest.mark.parametrize("architecture", ["llama", "phi3", "qwen3moe", "qwen35", "gemma3", "gpt2"])
def test_the_engine_adds_the_terms(llama, tmp_path, architecture):
    """Against numpy's merge, of every matrix: fused ones, experts, routers and embeddings."""
    plan, adapter = models.blueprint(architecture), tmp_path / "adapter"
    model = models.write(tmp_path / "m.gguf", plan)
    changes = write_adapter(adapter, model, matrices(model), rank=3, alpha=3.0)
    values = {
        name: tensor.data + changes.get(name, 0) for name, tensor in tensors_of(model).items()
    }
    tokens, expected = llama_logits(
        llama, models.write(tmp_path / "twin", plan, values=values), TEXT, tmp_path
    )
    with Stepper(model, adapter=adapter, threads=2) as ours, Stepper(model) as plain:
        assert np.quantile(distance(ours.all_logits(tokens, (1, 2, 29)), expected), 0.95) < 0.004
        assert distance(plain.all_logits(tokens), expected).mean() > 0.1
    for name, tensor in tensors_of_view(model, adapter).items():
        np.testing.assert_allclose(tensor.data, values[name], atol=1e-6)


def tensors_of_view(model, adapter):
    (path := model.with_name("view.gguf")).write_bytes(cat(model, "model.gguf", f"lora={adapter}"))
    return tensors_of(path)


def test_a_quantised_model_answers_as_in_llama_cpp(llama, model, tmp_path):
    write_adapter(tmp_path / "adapter", model, matrices(model), type_name="F16")
    tokens, expected = llama_logits(
        llama, model, TEXT, tmp_path, 512, "--lora", tmp_path / "adapter"
    )
    with Stepper(model, adapter=tmp_path / "adapter") as ours:
        together = ours.all_logits(tokens)
        np.testing.assert_array_equal(ours.all_logits(tokens, [1] * 5, state=1), together)
    assert distance(together, expected).mean() < 0.03


def test_every_view_of_a_mount_has_it_through_edits(model, mount, tmp_path):
    change = write_adapter(tmp_path / "a:b", model, [UP])[UP]
    m = mount(model, "lora=a:b:4", "overlay=edits", "temperature=0,max_tokens=8,ignore_eos=true")
    expected = decoded(tensors_of(model)[UP]) + 4 * change
    np.save(m / "npy/output_norm.weight.npy", np.ones(64))
    np.testing.assert_allclose(np.load(m / f"npy/{UP}.npy"), expected, rtol=1e-3, atol=1e-6)
    assert os.getxattr(m / "tensors" / UP, "user.gguf.type") == b"F16"
    quantized = decoded(tensors_of(m / "export/quantized/Q8_0.gguf")[UP])
    assert abs(quantized - expected).max() < abs(expected).max() / 100
    assert "lora: a:b, scale 4\n" in (m / "info/summary").read_text()
    assert (m / "info/problems").read_text() == ""
    greedy = "run", "-otemperature=0,max_tokens=8,ignore_eos=true", "-ooverlay=edits"
    for value in 1, -1:
        np.save(m / "npy/blk.1.ffn_norm.weight.npy", np.full(64, value))
        answer = f"{Talk(m).ask('a b c')}\n".encode()
        assert ggufs(*greedy, "-olora=a:b:4", model, "a b c").stdout == answer
        assert ggufs(*greedy, model, "a b c").stdout != answer


def test_the_model_never_takes_it_in(model, tmp_path):
    write_adapter(tmp_path / "adapter", model, [UP])
    data, options = model.read_bytes()[-50_000:], ("-ooverlay=edits", "-olora=adapter")
    assert "second time" in complaint("put", *options, model, f"npy/{UP}.npy")
    ggufs("put", *options, model, "npy/new.npy", input=npy_bytes(noise(2)))
    assert "leave out -o lora" in complaint("ctl", *options, model, "apply")
    put(model, "metadata/general.name", "x" * 9000, "lora=adapter")
    assert model.read_bytes().endswith(data)
    assert cat(model, "model.gguf", "lora=adapter:0") == model.read_bytes()


def test_one_that_does_not_fit_is_refused_by_name(model, tmp_path):
    def refusal(other=model, names=(UP,), option="lora=adapter", **options):
        write_adapter(tmp_path / "adapter", other, names, **options)
        return complaint("ls", "-o", option, model)

    other = tmp_path / "other.gguf"
    assert "architecture 'qwen2', not 'llama'" in refusal(models.tiny(other, "qwen2"))
    assert f"does not fit tensor '{UP}': that has the shape 64,96" in refusal(
        models.tiny(other, ffn=32)
    )
    deep = "blk.2.ffn_up.weight"
    assert f"needs a tensor '{deep}'" in refusal(models.tiny(other, n_layers=3), [deep])
    assert "activated LoRA" in refusal(keys={"adapter.alora.invocation_tokens": ("u32[]", [1])})
    assert "m.gguf is not a LoRA adapter" in refusal(option="lora=m.gguf")
    assert "absent" in refusal(option="lora=absent:2")
