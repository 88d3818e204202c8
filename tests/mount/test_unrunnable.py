"""What the engine cannot run still mounts, and is refused by name when prompted."""

import pytest

from tools import models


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
    "makes embeddings": with_keys({"attention.causal": False}),
    "'blk.0.attn_q.scale'": lambda plan: plan.add(0, ".scale", attn_q=[1]),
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


def test_layers_that_only_predict_further_tokens_are_passed_over(ggufs, tmp_path):
    plain = models.tiny(tmp_path / "plain.gguf", "qwen35")
    plan = models.blueprint("qwen35", keys={"block_count": 5, "nextn_predict_layers": 1})
    plan.add(4, attn_norm=[64], **{"nextn.enorm": [64]})
    extended = models.write(tmp_path / "extended.gguf", plan)
    options = "-o", "temperature=0,max_tokens=12,ignore_eos"
    answers = [ggufs("run", *options, model, "a b").stdout for model in (plain, extended)]
    assert answers[0] == answers[1] != b"\n"
