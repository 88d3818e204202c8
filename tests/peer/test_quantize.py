"""export/quantized/ against llama-quantize: the same types, and no more error."""

import os

import gguf
import numpy as np
import pytest

from tools import craft, models
from tools.editing import cat
from tools.running import ggufs
from tools.saving import contents
from tools.weights import MIXES, as_tensor, decoded, noise, squared_error, tensors_of, write_imatrix

WIDE = {"width": 256, "ffn": 256, "expert_ffn": 256, "head_size": 64}
MOST_ERROR = 1.005**2  # of the sum of squares


def both(llama, model, mix, folder, imatrix=None):
    ours, theirs = folder / "ours.gguf", folder / "theirs.gguf"
    ours.write_bytes(
        cat(model, f"export/quantized/{mix}.gguf", *[f"imatrix={imatrix}"] * bool(imatrix))
    )
    flags = ["--imatrix", imatrix] * bool(imatrix)
    llama.run("quantize", "--allow-requantize", *flags, model, theirs, mix, 1)
    return ours, theirs


def layout(path):
    return [(name, t.tensor_type.name, t.shape.tolist()) for name, t in tensors_of(path).items()]


@pytest.mark.parametrize("has_imatrix", [False, True])
@pytest.mark.parametrize("width", [256, 288])
@pytest.mark.parametrize("mix", MIXES)
def test_mix(llama, tmp_path, mix, width, has_imatrix):
    """Rows of 288 take the types that the mixes fall back on."""
    sizes = {"width": width, "ffn": width, "n_layers": 8, "n_heads": 2, "n_kv_heads": 1}
    model = models.tiny(tmp_path / "m.gguf", head_size=128, **sizes)
    importance = write_imatrix(tmp_path / "imatrix", model) if has_imatrix else None
    ours, theirs = both(llama, model, mix, tmp_path, has_imatrix and tmp_path / "imatrix")
    assert layout(ours) == layout(theirs) and llama.loads(ours)
    keys = [
        [key for key in contents(path)[0] if key[0] != "quantize.imatrix.file"]
        for path in (ours, theirs)
    ]
    assert keys[0] == keys[1]
    errors = [squared_error(tensors_of(model), path, importance) for path in (ours, theirs)]
    assert errors[0] <= MOST_ERROR * errors[1]


SHAPES = {name: (name, {}) for name in models.ARCHITECTURES} | {
    "eight experts": ("llama", {"n_experts": 8, "n_layers": 4}),
    "70B": ("llama", {"n_layers": 80, "n_heads": 2, "n_kv_heads": 1, "ffn": 32}),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_types_of_each_architecture(llama, tmp_path, shape):
    architecture, sizes = SHAPES[shape]
    model = models.tiny(tmp_path / "m.gguf", architecture, "F16", **WIDE | sizes)
    ours, theirs = both(llama, model, "Q4_K_M", tmp_path)
    assert layout(ours) == layout(theirs)


def test_rows_that_are_no_whole_blocks_stay_f16(llama, tmp_path):
    """The oracle is too old for this, and the current llama-quantize does so."""
    model = models.tiny(tmp_path / "m.gguf", width=60, ffn=70, n_heads=6, head_size=10)
    (ours := tmp_path / "ours.gguf").write_bytes(cat(model, "export/quantized/Q4_K_M.gguf"))
    assert {kind for _, kind, shape in layout(ours) if len(shape) > 1} == {"F16"} and llama.loads(
        ours
    )


@pytest.mark.parametrize(
    ("architecture", "name", "kind"),
    [
        ("glm5-next", "attn_q_a", "Q8_0"),
        ("glm5-next", "attn_k_b", "F32"),
        ("muse-spark", "attn_gate", "Q8_0"),
        ("llama", "attn_gate", "Q4_0"),
    ],
)
def test_rules_that_are_newer_than_the_oracle(tmp_path, architecture, name, kind):
    keys, tensor = (
        [("general.architecture", "string", architecture)],
        as_tensor(f"blk.0.{name}.weight", noise(2, 32)),
    )
    model = craft.write(tmp_path / "m.gguf", keys, [tensor])
    (ours := tmp_path / "ours.gguf").write_bytes(cat(model, "export/quantized/Q4_0.gguf"))
    assert layout(ours) == [(tensor.name, kind, [32, 2])]


def test_each_expert_has_its_own_importance(llama, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "qwen3moe", **WIDE)
    importance = write_imatrix(tmp_path / "imatrix", model)
    paths = both(llama, model, "Q4_K_M", tmp_path, tmp_path / "imatrix")
    ours, theirs = (squared_error(tensors_of(model), path, importance) for path in paths)
    assert ours <= MOST_ERROR * theirs


def test_every_type_is_a_source(tmp_path):
    for weights in set(models.TYPES) - {"Q1_0", "Q2_0", "F8_E4M3"}:  # gguf-py lacks those
        model = models.tiny(tmp_path / "m.gguf", weights=weights, n_layers=1)
        (ours := tmp_path / "ours.gguf").write_bytes(cat(model, "export/quantized/BF16.gguf"))
        name = "blk.0.ffn_up.weight"
        expected = as_tensor(name, decoded(tensors_of(model)[name]), "BF16").data
        assert tensors_of(ours)[name].data.tobytes() == expected, weights


def awkward_rows():
    rows = noise(12, 256)
    rows[0], rows[1], rows[2], rows[3] = 0, 3, -3, abs(rows[3]) + 5
    rows[4] *= 1e-30
    rows[5] *= 1e-6
    rows[6] *= 8000
    rows[7, 1:] = 0
    rows[8, ::32] = 100
    rows[9, :128] = 0
    return rows


@pytest.mark.parametrize("type_name", ["F16", "BF16", "Q8_0", "Q5_1", "Q5_0", "Q4_1", "Q4_0"])
def test_types_without_a_search_have_gguf_pys_values(tmp_path, mount, type_name):
    values = np.vstack([awkward_rows(), noise(200, 256)])
    m = mount(
        craft.write(tmp_path / "m.gguf", [], [as_tensor("w", values)]), f"overlay={tmp_path}/e"
    )
    os.setxattr(m / "tensors/w", "user.gguf.type", type_name.encode())
    kind = gguf.GGMLQuantizationType[type_name]
    expected = gguf.dequantize(gguf.quantize(values, kind), kind)
    np.testing.assert_array_equal(np.load(m / "npy/w.npy"), expected)


@pytest.mark.parametrize("mix", ["Q4_K_M", "Q5_K_M", "Q6_K"])
def test_awkward_rows(llama, tmp_path, mix):
    name, plan = "blk.0.ffn_up.weight", models.blueprint(n_layers=1, **WIDE)
    values = np.resize(awkward_rows(), (256, 256))
    model = models.write(tmp_path / "m.gguf", plan, values={name: values})
    paths = both(llama, model, mix, tmp_path)
    ours, theirs = (np.linalg.norm(decoded(tensors_of(p)[name]) - values, axis=1) for p in paths)
    assert (ours <= 1.1 * theirs + 1e-3 * np.linalg.norm(values, axis=1) + 1e-20).all()


def test_a_real_model(llama, real_gpt2, tmp_path):
    """GPT-2 has rows of whole super-blocks. `make bench` does every mix, and the perplexity."""
    ours, theirs = both(llama, real_gpt2, "Q4_K_M", tmp_path)
    assert layout(ours) == layout(theirs)
    exact = tensors_of(real_gpt2)
    assert squared_error(exact, ours) <= MOST_ERROR * squared_error(exact, theirs)
    prompt = "Monday, Tuesday, Wednesday,"
    answer = ggufs("run", "-o", "temperature=0,max_tokens=4", ours, prompt).stdout
    assert answer.strip() == llama.complete(ours, prompt, 4).strip() == b"Thursday, Friday,"
