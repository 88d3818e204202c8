"""The layer for multi-token prediction gives the logits that llama.cpp gives for a model in which
only that layer adds anything, and whose embeddings numpy has joined with the hidden states."""

import re
import string

import gguf
import numpy as np
import pytest

from tools import models
from tools.stepping import Stepper, distance, llama_logits

TEXT = " ".join(string.ascii_lowercase)  # no token twice
N_FED = 24


def rms_norm(rows, weight):
    return rows / np.sqrt(np.mean(rows**2, axis=-1, keepdims=True) + 1e-5) * weight


@pytest.mark.parametrize("architecture", ["qwen35", "qwen3next", "deepseek2", "glm4moe"])
def test_predictor(llama, tmp_path, architecture):
    plan = models.blueprint(architecture, has_predictor=True, is_tied=False)
    model, own = models.write(tmp_path / "m.gguf", plan), f"blk.{plan.shape.n_layers}."
    values = {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(model).tensors}
    alone, n_layers = models.blueprint(architecture, is_tied=False), plan.shape.n_layers
    twin_values = {n: values[n.replace(f"blk.{n_layers - 1}.", own)].copy() for n in alone.tensors}
    twin_values["output_norm.weight"] = values[f"{own}nextn.shared_head_norm.weight"]
    for name, tensor in twin_values.items():
        if re.match(rf"blk\.[^{n_layers - 1}]\.(ffn_down|attn_output|ssm_out)", name):
            tensor *= 0
    blank = models.write(tmp_path / "twin.gguf", alone, values=twin_values)
    tokens = llama_logits(llama, blank, TEXT, tmp_path)[0]

    def write_twin(hidden):
        parts = {"enorm": values["token_embd.weight"][tokens[: len(hidden)]], "hnorm": hidden}
        normed = [rms_norm(rows, values[f"{own}nextn.{n}.weight"]) for n, rows in parts.items()]
        joined = np.hstack(normed) @ values[f"{own}nextn.eh_proj.weight"].T
        twin_values["token_embd.weight"][tokens[: len(hidden)]] = joined
        return models.write(tmp_path / "twin.gguf", alone, values=twin_values)

    with Stepper(model) as ours:
        last = ours.hidden_and_logits(tokens[:N_FED], state=1)[0][-1]
        hidden = np.vstack([np.zeros(64), rms_norm(last, values["output_norm.weight"])])
        for start, end in (0, 9), (9, 10), (10, N_FED):
            ours.step((0, tokens[start:end], 1))
        ours.step((0, [5, 6], 2), is_tentative=True)
        assert ours.cut(0, N_FED) == N_FED
        guessed = [ours.predict(tokens[N_FED + depth], depth) for depth in range(2)]
    # The second guess goes on from the layer's own result, which its logits give away.
    hidden = np.vstack([hidden, np.linalg.lstsq(values["output.weight"], guessed[0])[0]])
    expected = llama_logits(llama, write_twin(hidden), TEXT, tmp_path)[1]
    assert distance(np.array(guessed), expected[N_FED : N_FED + 2]).max() < 0.004
