"""Every architecture and weight type gives llama.cpp's logits."""

import itertools
import random
import string

import gguf
import numpy as np
import pytest

from tools import models
from tools.models import blocks
from tools.models.writing import fill, type_of
from tools.stepping import Stepper, distance, llama_logits

TEXT = " ".join(random.Random(1).choices(string.ascii_lowercase, k=200))
# They end within and at the edges of windows and of cache blocks; the rest is one long batch.
BATCHES = (1, 2, 29, 1, 1, 30)
# Our cache is F16 and the reference's is F32. Without one of its mechanisms a model is off by 0.02
# or more.
CLOSE = 0.004

YARN = {"rope.scaling.type": "yarn", "rope.scaling.original_context_length": 64}
DEEPSEEK_V2 = {"expert_gating_func": None, "expert_weights_norm": None, "expert_group_count": None}
DEEPSEEK_V2 |= {"expert_group_used_count": None, "rope.scaling.yarn_log_multiplier": 0.0707}
# Its scores are so sharp that a tie between experts would carry far, so all are used.
PLAIN_YARN = DEEPSEEK_V2 | {"rope.scaling.yarn_log_multiplier": None, "expert_used_count": 8}
WARMED = {"attention.temperature_scale": 0.3, "attention.temperature_length": 32}
VARIANTS = {
    "mixtral": ("llama", {"n_experts": 4}),
    "tied": ("llama", {"is_tied": True}),
    "odd sizes": ("llama", {"width": 60, "ffn": 70, "n_heads": 6, "head_size": 10, "n_vocab": 348}),
    "ignored window": ("llama", {"window": 16}),
    "linear": ("llama", {"keys": {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}}),
    "old linear": ("llama", {"keys": {"rope.scale_linear": 2.0}}),
    "no scaling": ("llama", {"keys": {"rope.scaling.type": "none", "rope.scaling.factor": 4.0}}),
    "yarn": ("llama", {"keys": YARN | {"rope.scaling.factor": 16.0}}),
    "yarn halves": ("qwen2", {"keys": YARN | {"rope.scaling.factor": 4.0}}),
    "yarn betas": ("mistral3", {"keys": {"rope.scaling.yarn_beta_fast": 2.0}}),
    "ignored scale": ("mistral3", {"keys": {"attention.scale": 0.4}}),
    "granite unrotated": ("granite", {"keys": {"rope.scaling.finetuned": False}}),
    "gemma3 scaled": ("gemma3", {"keys": {"rope.scaling.factor": 8.0}}),
    "gemma3 period": ("gemma3", {"keys": {"attention.sliding_window_pattern": 3}}),
    "gemma3 global": ("gemma3", {"window": 0}),
    "gemma4 plain": ("gemma4", {"n_shared_kv": 0, "layer_input": 0}),
    "gemma4 experts": ("gemma4", {"n_shared_kv": 0, "layer_input": 0, "n_experts": 6}),
    "qwen35 recurrent last": ("qwen35", {"n_layers": 5}),
    "deepseek v2": ("deepseek2", {"keys": DEEPSEEK_V2}),
    "deepseek plain yarn": ("deepseek2", {"keys": PLAIN_YARN}),
    "deepseek warmed": ("deepseek2", {"keys": WARMED}),
    "glm4 for images": ("glm4", {"keys": {"rope.dimension_sections": ("i32[]", [2, 1, 1, 0])}}),
    "lfm2 windows": ("lfm2", {"window": 24}),
    "granite 4 tiny": ("granitehybrid", {"n_experts": 6, "shared_ffn": 48, "mamba": (1, 2, 128)}),
    "bamba": ("granitehybrid", {"keys": {"rope.scaling.finetuned": None, "logit_scale": None}}),
    "olmo2 global": ("olmo2", {"window": 0}),
}


def assert_like_llama(llama, model, folder, context=512, twin=None):
    """`twin` is the same model in a form that the oracle is not too old for."""
    tokens, expected = llama_logits(llama, twin or model, TEXT, folder, context)
    with Stepper(model) as ours:
        ours.set_context(0, context)
        errors = distance(ours.all_logits(tokens, BATCHES), expected)
    # A near tie between two experts may fall either way, and then a token is off.
    has_experts = any("_exps" in tensor.name for tensor in gguf.GGUFReader(model).tensors)
    assert np.quantile(errors, 0.95 if has_experts else 1) < CLOSE


@pytest.mark.parametrize("architecture", models.ARCHITECTURES)
def test_architecture(llama, tmp_path, architecture):
    assert_like_llama(llama, models.tiny(tmp_path / "m.gguf", architecture), tmp_path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant(llama, tmp_path, variant):
    architecture, options = VARIANTS[variant]
    assert_like_llama(llama, models.tiny(tmp_path / "m.gguf", architecture, **options), tmp_path)


def expand_latents(plan, s, layer):
    """As files had it before llama.cpp kept the latent."""
    _, latent, rotated = s.latent
    plan.remove(layer, "attn_k_b", "attn_v_b")
    plan.add(layer, attn_kv_b=[latent, 2 * s.n_heads * s.head_size])
    plan.set({"attention.key_length_mla": None, "attention.value_length_mla": None})
    plan.set({"attention.key_length": s.head_size + rotated, "attention.value_length": s.head_size})
    plan.set({"attention.head_count_kv": s.n_heads})


def project_queries_at_once(plan, s, layer):
    """llama.cpp knows DeepSeek-V2-Lite by its 27 layers."""
    plan.add(layer, attn_q=[s.width, s.n_heads * (s.head_size + s.latent[2])])
    plan.remove(layer, "attn_q_a", "attn_q_a_norm", "attn_q_b")
    plan.set({"attention.q_lora_rank": None})


def join_gates_by_group(plan, _, layer):
    if layer < 3:
        plan.fuse(layer, "ssm_in", "attn_qkv", "attn_gate")


def narrow_experts(plan, s, layer):
    plan.set({"moe_latent_size": 24})
    if plan.kind_of(layer) == "-":
        plan.add(layer, ffn_latent_down=[s.width, 24], ffn_latent_up=[24, s.width])
        plan.add(layer, ffn_up_exps=[24, s.expert_ffn, 6], ffn_down_exps=[s.expert_ffn, 24, 6])


def drop_qk_norms(plan, _, layer):
    plan.remove(layer, "attn_q_norm", "attn_k_norm")


@pytest.mark.parametrize(
    ("architecture", "change", "sizes"),
    [
        ("deepseek2", expand_latents, {}),
        ("deepseek2", project_queries_at_once, {"n_layers": 27, "n_dense": 26, "ffn": 16}),
        ("qwen3next", join_gates_by_group, {}),
        ("nemotron_h_moe", narrow_experts, {}),
        ("glm4moe", drop_qk_norms, {}),
    ],
)
def test_other_tensors(llama, findings, tmp_path, architecture, change, sizes):
    plan = models.blueprint(architecture, **sizes)
    for layer in range(plan.shape.n_layers):
        change(plan, plan.shape, layer)
    model = models.write(tmp_path / "m.gguf", plan)
    assert_like_llama(llama, model, tmp_path)
    assert findings(model) == []


def test_llama3_factors_and_biases(llama, tmp_path):
    plan = models.blueprint("llama")
    plan.add(None, rope_freqs=[8])
    for layer in range(2):
        plan.add_biases(layer, "attn_q", "attn_k", "attn_v", "attn_output")
        plan.add_biases(layer, "ffn_gate", "ffn_up", "ffn_down")
    assert_like_llama(llama, models.write(tmp_path / "m.gguf", plan), tmp_path)


@pytest.mark.parametrize("context", [256, 512])
def test_long_rope_follows_the_context(llama, tmp_path, context):
    keys = {"rope.scaling.original_context_length": 256, "rope.scaling.attn_factor": 1.2}
    plan = models.blueprint("phi3", keys=keys)
    plan.add(None, rope_factors_long=[6], rope_factors_short=[6])
    assert_like_llama(llama, models.write(tmp_path / "m.gguf", plan), tmp_path, context)


@pytest.mark.parametrize(("architecture", "n_layers"), [("gemma2", 46), ("gemma3", 62)])
def test_the_27b_models_scale_scores_by_their_width(llama, tmp_path, architecture, n_layers):
    plan = models.blueprint(architecture, n_layers=n_layers, head_size=8, ffn=16)
    # Quiet branches, or so many layers would magnify the oracle's F16 table for GELU.
    quiet = {name: np.full(64, 0.1) for name in plan.tensors if ".post_" in name}
    assert_like_llama(llama, models.write(tmp_path / "m.gguf", plan, values=quiet), tmp_path)


def test_gemma4_keys_serve_as_values(llama, tmp_path):
    plan = models.blueprint("gemma4", n_shared_kv=0)
    del plan.tensors["blk.2.attn_v.weight"], plan.tensors["blk.5.attn_v.weight"]
    assert_like_llama(llama, models.write(tmp_path / "m.gguf", plan), tmp_path)


JOINED = {"attn_qkv_gate": ("attn_qkv", "attn_gate"), "ssm_beta_alpha": ("ssm_beta", "ssm_alpha")}


@pytest.mark.parametrize("names", [[*JOINED], ["attn_qkv_gate"], ["ssm_beta_alpha"]], ids=" ".join)
def test_qwen35_with_joined_tensors(llama, ggufs, tmp_path, names):
    twin, plan = models.tiny(tmp_path / "apart.gguf", "qwen35"), models.blueprint("qwen35")
    values = {tensor.name: tensor.data for tensor in gguf.GGUFReader(twin).tensors}
    for layer, name in itertools.product(range(3), names):
        plan.fuse(layer, name, *JOINED[name])
        parts = [values[f"blk.{layer}.{part}.weight"] for part in JOINED[name]]
        values[f"blk.{layer}.{name}.weight"] = np.concatenate(parts)
    model = models.write(tmp_path / "m.gguf", plan, values=values)
    assert_like_llama(llama, model, tmp_path, twin=twin)
    assert ggufs("check", model).stdout == b""


def add_cache_scales(plan):
    for layer in range(plan.shape.n_layers):
        plan.add(layer, "", **{"attn_k.k_scale": [1], "attn_v.v_scale": [1]})


def list_experts_by_layer(plan):
    for name in "expert_used_count", "expert_feed_forward_length":
        plan.set({name: ("i32[]", [plan.keys[f"qwen3moe.{name}"][1]] * plan.shape.n_layers)})


def map_images_to_layers(plan):
    plan.set({"deepstack_mapping": ("i32[]", [-1, 1])})


@pytest.mark.parametrize(
    ("architecture", "change"),
    [
        ("llama", add_cache_scales),
        ("qwen3moe", list_experts_by_layer),
        ("granite", map_images_to_layers),
    ],
)
def test_newer_forms_that_change_nothing(llama, ggufs, tmp_path, architecture, change):
    plan = models.blueprint(architecture)
    twin = models.write(tmp_path / "twin.gguf", plan)
    change(plan)
    model = models.write(tmp_path / "m.gguf", plan)
    assert_like_llama(llama, model, tmp_path, twin=twin)
    lines = ggufs("check", model).stdout.decode().splitlines()
    assert all("b9222" in line for line in lines) and llama.loads(model) == (not lines)


NEWER_THAN_THE_ORACLE = {"Q2_0": 0.02, "F8_E4M3": CLOSE}  # and the distance that each may have


@pytest.mark.parametrize(("weights", "most"), NEWER_THAN_THE_ORACLE.items())
def test_weight_type_decoded_by_numpy(llama, tmp_path, weights, most):
    plan = models.blueprint(width=256, ffn=256, head_size=64, n_layers=1)
    kinds = {name: type_of(plan, name, weights) for name in plan.tensors}
    values = {name: blocks.decode(kind, fill(plan, name, kind, 1)) for name, kind in kinds.items()}
    twin = models.write(tmp_path / "f32.gguf", plan, values=values)
    tokens, expected = llama_logits(llama, twin, TEXT, tmp_path)
    with Stepper(models.write(tmp_path / "m.gguf", plan, weights), build="build") as stepper:
        assert distance(stepper.all_logits(tokens, BATCHES), expected).mean() < most


@pytest.mark.parametrize("weights", [w for w in models.TYPES if w not in NEWER_THAN_THE_ORACLE])
def test_weight_type(llama, tmp_path, weights):
    """Rounding activations takes us about as far from the decoded weights' logits as llama.cpp."""
    model = models.tiny(tmp_path / "m.gguf", "llama", weights, n_layers=1)
    llama.run("quantize", "--allow-requantize", model, tmp_path / "f32.gguf", "F32", 1)
    tokens, expected = llama_logits(llama, tmp_path / "f32.gguf", TEXT, tmp_path)
    # From 32 tokens on it would decode the weights for BLAS and round nothing.
    theirs = distance(llama_logits(llama, model, TEXT, tmp_path, 512, "-ub", 16)[1], expected)
    with Stepper(model, build="build") as stepper:
        ours = distance(stepper.all_logits(tokens, BATCHES), expected)
    assert ours.mean() < 1.5 * theirs.mean() + CLOSE
    assert ours.max() < 2 * theirs.max() + CLOSE


@pytest.mark.parametrize("fixture", ["real_model_f16", "real_gpt2"])
def test_real_weights(llama, tmp_path, request, fixture):
    model = request.getfixturevalue(fixture)
    text = "The history of Paris begins with a small settlement on an island in the Seine,"
    text += " where a tribe"
    tokens, expected = llama_logits(llama, model, text, tmp_path)
    with Stepper(model, build="build") as stepper:
        ours = stepper.all_logits(tokens, (3, 1))
    # A shift of all logits means nothing, and GPT-2's lie far from zero.
    centred = [logits - logits.mean(axis=-1, keepdims=True) for logits in (ours, expected)]
    assert distance(*centred).max() < CLOSE
    assert np.array_equal(ours.argmax(axis=-1), expected.argmax(axis=-1))


def test_real_gemma(llama, real_gemma, tmp_path):
    """From 32 tokens on the oracle rounds no activations, so what is left is our rounding."""
    text = "The history of Paris begins with a small settlement on an island in the Seine, where a"
    text += " tribe of fishermen built two wooden bridges, a market and a wall against the floods."
    tokens, expected = llama_logits(llama, real_gemma, text, tmp_path)
    assert len(tokens) >= 32
    with Stepper(real_gemma, build="build") as stepper:
        ours = stepper.all_logits(tokens, (3, 1))
    centred = [logits - logits.mean(axis=-1, keepdims=True) for logits in (ours, expected)]
    assert distance(*centred).mean() < 0.05
    second, best = np.partition(expected, -2)[:, -2:].T
    is_clear = best - second > 1
    assert is_clear.sum() >= 8
    assert np.array_equal(ours.argmax(axis=-1)[is_clear], expected.argmax(axis=-1)[is_clear])
