"""What the engine cannot run still mounts, and is refused by name when prompted."""

import pytest

from tools import models
from tools.editing import complaint
from tools.talking import Talk


def without(name):
    return lambda plan: plan.tensors.pop(name)


def with_keys(keys):
    return lambda plan: plan.set(keys)


CASES = {
    "architecture 'mamba'": with_keys({"general.architecture": "mamba"}),
    "'blk.1.ffn_up.weight' is missing": without("blk.1.ffn_up.weight"),
    "'blk.0.ffn_gate.weight' has the shape 64,96 but the keys call for 64,80": with_keys(
        {"feed_forward_length": 80}
    ),
    "past the 1 layers": with_keys({"block_count": 1}),
    "'llama.block_count' must be a whole number from 1 to 1024": with_keys({"block_count": 2**31}),
    "'llama.attention.head_count' is missing": with_keys({"attention.head_count": None}),
    "does not divide": with_keys({"attention.head_count_kv": 3}),
    "'llama.rope.scaling.type' is not": with_keys({"rope.scaling.type": "dynamic"}),
    "set 'llama.pooling_type' to 1": with_keys({"attention.causal": False}),
    "a reranker's scores": with_keys({"attention.causal": False, "pooling_type": 4}),
    "head of a reranker": lambda plan: plan.add(None, **{"cls.output": [64, 2]}),
    "'blk.0.attn_q.scale'": lambda plan: plan.add(0, ".scale", attn_q=[64]),
    "that has tensor 'blk.0.ffn_norm_ada_up": lambda plan: plan.add(0, ffn_norm_ada_up=[8, 64]),
    "suppress_tokens is not a list": with_keys({"tokenizer.ggml.suppress_tokens": "7"}),
    "'blk.0.attn_q_norm.weight' has no use": lambda plan: plan.add(0, attn_q_norm=[16]),
}


@pytest.mark.parametrize("reason", CASES)
def test_refusal_names_the_cause(mount, tmp_path, reason):
    plan = models.blueprint()
    CASES[reason](plan)
    mounted = mount(models.write(tmp_path / "m.gguf", plan))
    assert (mounted / "metadata/general.name").read_text() == "Random\n"
    with pytest.raises(OSError):
        mounted.ask("a b")
    assert reason in mounted.errors()


# Keys with which the current llama.cpp computes in a way that we lack.
SOUND = {
    "prism.hadamard.version": ("llama", ("u32", 3)),
    "glm4moe.expert_gating_func": ("glm4moe", ("u32", 4)),
    "gpt-oss.expert_used_count": ("gpt-oss", ("i32[]", [1, 2])),
    "gemma3.rope.dimension_count_swa": ("gemma3", ("u32", 8)),
    "qwen35.rope.dimension_sections": ("qwen35", ("i32[]", [1, 0, 0, 1])),
    "gemma3.attention.causal": ("gemma3", ("bool", False)),
    "qwen35.attention.causal": ("qwen35", ("bool", False)),
    "granite.deepstack_mapping": ("granite", ("i32[]", [-1, 0])),
}


@pytest.mark.parametrize("key", SOUND)
def test_arithmetic_that_we_lack_is_refused_by_its_key_and_is_no_fault(ggufs, tmp_path, key):
    architecture, value = SOUND[key]
    plan = models.blueprint(architecture)
    plan.keys[key] = value
    model = models.write(tmp_path / "m.gguf", plan)
    assert f"key '{key}' asks for" in complaint("run", model, "a b")
    lines = ggufs("check", model).stdout.decode().splitlines()
    assert len(lines) == (".expert_" in key)
    assert all(line.startswith("warning") and "llama.cpp b9222" in line for line in lines)


def test_half_the_keys_of_a_rotation_are_refused_also_once_the_weights_are_loaded(mount, tmp_path):
    mounted = mount(models.tiny(tmp_path / "m.gguf"), "max_tokens=1")
    talk = Talk(mounted)
    talk.ask("a")
    (mounted / "metadata/prism.hadamard.block_size").write_text("32\n")
    assert "'prism.hadamard.version' is missing" in talk.refusal("a")


def test_the_keys_of_a_layer_for_prediction_change_no_answer(ggufs, tmp_path):
    answers = set()
    for counts in [2] * 4, [2, 2, 2, 5], [2] * 3:
        keys = {"expert_used_count": ("i32[]", counts)}
        model = models.tiny(tmp_path / "m.gguf", "glm4moe", has_predictor=True, keys=keys)
        answers.add(ggufs("run", "-o", "temperature=0,max_tokens=40", model, "a b").stdout)
    assert len(answers) == 1


def test_a_broken_layer_for_prediction_is_passed_over(ggufs, tmp_path):
    plain = models.tiny(tmp_path / "plain.gguf", "qwen35")
    plan = models.blueprint("qwen35", keys={"block_count": 5, "nextn_predict_layers": 1})
    plan.add(4, attn_norm=[64], **{"nextn.enorm": [64]})
    extended = models.write(tmp_path / "extended.gguf", plan)
    options = "-o", "temperature=0,max_tokens=12,ignore_eos"
    answers = [ggufs("run", *options, model, "a b").stdout for model in (plain, extended)]
    assert answers[0] == answers[1] != b"\n"
