"""Weights that are stored scaled or rotated give the logits of the plain ones."""

import functools

import numpy as np
import pytest

from tools import models
from tools.editing import complaint
from tools.models import blocks
from tools.models.writing import fill, type_of
from tools.stepping import Stepper, distance, llama_logits

TEXT = " ".join("thequickbrownfoxjumpsoverthelazydog")
BLOCK = 32


def values_of(plan, weights="F32"):
    kinds = {name: type_of(plan, name, weights) for name in plan.tensors}
    return {
        name: blocks.decode(kind, fill(plan, name, kind, 1)).reshape(plan.tensors[name][::-1])
        for name, kind in kinds.items()
    }


def matrices_of(plan):
    names = [name for name, dims in plan.tensors.items() if len(dims) > 1 and dims[0] >= BLOCK]
    return [name for name in names if not any(s in name for s in ("_inp", "ssm_b", "ssm_alpha"))]


def usual_error(llama, model, twin, folder):
    tokens, expected = llama_logits(llama, twin, TEXT, folder)
    with Stepper(model) as ours:
        return np.quantile(distance(ours.all_logits(tokens, (1, 2)), expected), 0.75)


@pytest.mark.parametrize(
    ("architecture", "weights", "most"),
    [("qwen35moe", "F32", 0.004), ("qwen2", "F32", 0.004), ("qwen3moe", "NVFP4", 0.03)],
)
def test_scales_beside_weights(llama, tmp_path, architecture, weights, most):
    plan = models.blueprint(architecture, ffn=64, expert_ffn=64)
    values, scales, dice = values_of(plan, weights), {}, np.random.default_rng(1)
    for name in matrices_of(plan)[1:]:  # not the embeddings
        factors = scales[name] = dice.uniform(0.5, 1.5, plan.tensors[name][2:] or [1])
        values[name] = values[name] * factors.reshape(-1, 1, 1)
    twin = models.write(tmp_path / "twin.gguf", plan, values=values)
    scales = {name.replace(".weight", ".scale"): factors for name, factors in scales.items()}
    for name, factors in scales.items():
        plan.tensors[name] = plan.tensors[name.replace("scale", "input_scale")] = [len(factors)]
    model = models.write(tmp_path / "m.gguf", plan, weights, values=scales)
    assert usual_error(llama, model, twin, tmp_path) < most


def fold(plan, values, has_signs, regroups):
    """Each row becomes itself times the signs and then Sylvester's matrix, block by block."""
    matrix = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]]) / np.sqrt(2)] * 5)
    names, dice = matrices_of(plan), np.random.default_rng(1)
    widths = sorted({plan.tensors[name][0] for name in names})
    signs = {width: dice.choice([-1 if has_signs else 1, 1], width) for width in widths}
    for name in names:
        rows = values[name]
        if regroups and "ssm_out" in name:
            n_groups, _, size = plan.shape.delta
            rows = rows.reshape(len(rows), -1, n_groups, size).swapaxes(1, 2).reshape(rows.shape)
        values[name] = (rows * signs[rows.shape[-1]]).reshape(-1, BLOCK) @ matrix
    keys = {
        "version": ("u32", 1 + plan.shape.is_tied),
        "tied_output": ("bool", plan.shape.is_tied),
        "block_size": ("u32", BLOCK),
        "transform": ("string", "normalized-sylvester-walsh-hadamard"),
        "axis": ("string", "input-last-dimension"),
        "sign_mode": ("string", "explicit" if has_signs else "identity"),
        "sign_widths": ("i32[]", widths),
        "sign_values": ("i32[]", np.concatenate([*signs.values()]).tolist()),
        "weight_names": ("string[]", [name for name in names if name != "token_embd.weight"]),
        "inverse_weight_names": ("string[]", ["token_embd.weight"]),
        "gdn_v_grouped": ("bool", regroups),
    }
    plan.keys |= {f"prism.hadamard.{name}": value for name, value in keys.items()}


@pytest.mark.parametrize(
    ("architecture", "has_signs", "regroups"),
    [("llama", False, False), ("qwen3moe", True, False), ("qwen35", True, True)],
)
def test_hadamard_folded_weights(llama, tmp_path, architecture, has_signs, regroups):
    plan = models.blueprint(architecture)
    twin, values = models.write(tmp_path / "twin.gguf", plan), values_of(plan)
    fold(plan, values, has_signs, regroups)
    model = models.write(tmp_path / "m.gguf", plan, values=values)
    assert usual_error(llama, model, twin, tmp_path) < 0.004


BROKEN_FOLDS = {
    "must be a power of two": ("block_size", ("u32", 24)),
    "does not divide a folded row": ("block_size", ("u32", 64)),
    "another kind of rotation": ("transform", ("string", "fourier")),
    "must add up to the count of signs": ("sign_widths", ("i32[]", [64])),
    "lacks the width of a folded tensor": ("sign_widths", ("i32[]", [160])),
    "may hold only 1 and -1": ("sign_values", ("i32[]", [0] * 160)),
    "lists a tensor that is missing": ("weight_names", ("string[]", ["blk.9.attn_q.weight"])),
    "which is no matrix": ("weight_names", ("string[]", ["output_norm.weight"])),
}


@pytest.mark.parametrize("reason", BROKEN_FOLDS)
def test_keys_of_a_rotation_that_cannot_be(tmp_path, reason):
    plan, (name, value) = models.blueprint(), BROKEN_FOLDS[reason]
    fold(plan, values_of(plan), True, False)
    plan.keys[f"prism.hadamard.{name}"] = value
    line = complaint("run", models.write(tmp_path / "m.gguf", plan), "a b")
    assert reason in line and f"prism.hadamard.{name}" in line


@pytest.mark.parametrize("form", ["scaled", "rotated"])
def test_an_adapter_is_not_merged_into_them(tmp_path, form):
    plan, name = models.blueprint(), "blk.0.attn_q.weight"
    if form == "scaled":
        plan.add(0, ".scale", attn_q=[1])
    else:
        fold(plan, values_of(plan), False, False)
    model = models.write(tmp_path / "m.gguf", plan, "NVFP4")
    plan.keys = {"general.architecture": plan.keys["general.architecture"]}
    plan.keys |= {"general.type": ("string", "adapter"), "adapter.type": ("string", "lora")}
    plan.tensors = {f"{name}.lora_a": [64, 4], f"{name}.lora_b": [4, 64]}
    adapter = models.write(tmp_path / "adapter.gguf", plan)
    assert "stored scaled or rotated" in complaint("ls", "-o", f"lora={adapter}", model)
