"""A draft model or a layer for prediction guesses ahead, and changes no answer."""

import gguf
import numpy as np
import pytest

from tools import models
from tools.editing import complaint
from tools.talking import Talk, words

OPTIONS = "ro", "threads=1", "ignore_eos", "seed=5", "max_tokens=200", "raw", "temperature=0"
# The likeliest token is then often chosen, but not always.
COOL = {"temperature": 0.15, "top_k": 3}


def guesses_of(talk, prompt, **options):
    """How many were made, and how many were right."""
    plain = talk.ask(prompt, draft=0, **options)
    assert talk.ask(prompt, draft=8) == plain
    stats = talk.stats()
    return stats["drafted_tokens"], stats["accepted_tokens"]


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "qwen35", "granitehybrid"])
def test_a_quantised_twin_guesses_well(mount, tmp_path, ggufs, architecture):
    model = models.tiny(tmp_path / "m.gguf", architecture, n_vocab=4000, is_tied=False)
    (draft := tmp_path / "draft.gguf").write_bytes(
        ggufs("cat", model, "export/quantized/Q8_0.gguf").stdout
    )
    mounted = mount(model, *OPTIONS, f"draft_model={draft}")
    assert f"draft_model: {draft}" in (mounted / "info/summary").read_text()
    talk = Talk(mounted)
    for prompt in words(40, 1), words(70, 2):
        n_drafted, n_accepted = guesses_of(talk, prompt)
        assert n_accepted > max(200 / 3, 0.7 * n_drafted)
    n_drafted, n_accepted = guesses_of(talk, "a", **COOL)
    assert 0 < n_accepted < n_drafted
    talk.control("unload")
    assert guesses_of(talk, "b", temperature=0)[1] > 200 / 3


def test_guessing_stops_where_it_does_not_pay(mount, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", n_vocab=4000)
    poor = models.tiny(tmp_path / "poor.gguf", weights="Q8_0", n_vocab=4000, seed=2)
    n_drafted, n_accepted = guesses_of(
        Talk(mount(model, *OPTIONS, f"draft_model={poor}")), "a", temperature=1
    )
    assert n_accepted == 0 and 0 < n_drafted < 10
    as_large = mount(model, *OPTIONS, f"draft_model={model}")
    assert "draft_model is not used, since for each token it reads 100%" in as_large.stderr
    assert guesses_of(Talk(as_large), "a", temperature=1) == (0, 0)


def test_a_draft_model_of_few_positions_stops_there(mount, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", n_layers=8)
    draft = models.tiny(tmp_path / "draft.gguf", "gpt2", n_layers=1, context=16)
    talk = Talk(mount(model, *OPTIONS, f"draft_model={draft}"))
    assert guesses_of(talk, "a", temperature=1)[0] > 0
    assert guesses_of(talk, words(20, 1), temperature=1)[0] == 0


@pytest.mark.parametrize("architecture", ["qwen35", "deepseek2", "glm4moe"])
def test_a_predictor_guesses_well(mount, tmp_path, architecture):
    """All branches are faint, so that the next token mostly follows from the last. The predictor
    passes its token on, and so knows that too."""
    sizes = {"n_layers": 8, "n_dense": 7, "width": 128, "ffn": 1024, "is_tied": False}
    plan = models.blueprint(architecture, has_predictor=True, n_vocab=1000, **sizes)
    model = models.write(tmp_path / "m.gguf", plan)
    values = {
        tensor.name: tensor.data * 1e-6
        for tensor in gguf.GGUFReader(model).tensors
        if any(end in tensor.name for end in ("ffn_down", "attn_output", "ssm_out"))
    }
    values["blk.8.nextn.eh_proj.weight"] = np.eye(128, 256)
    for norm in "output_norm", "blk.8.nextn.enorm", "blk.8.nextn.shared_head_norm":
        values[f"{norm}.weight"] = np.ones(128)
    model = models.write(tmp_path / "faint.gguf", plan, values=values)
    mounted = mount(model, *OPTIONS, "max_tokens=16")
    n_drafted, n_accepted = guesses_of(Talk(mounted), words(70, 1))
    assert n_accepted == n_drafted >= 7
    # This one takes over the beginning from a sequence that has not fed the predictor.
    Talk(mounted, "other").ask(words(200, 2), draft=0)
    n_drafted, n_accepted = guesses_of(Talk(mounted), words(200, 2), max_tokens=99, **COOL)
    assert 0 < n_accepted < n_drafted


@pytest.mark.parametrize(
    ("reason", "options"),
    [
        ("tokens in their places", {"vocabulary": "bpe"}),
        ("it only makes embeddings", {"architecture": "bert"}),
        ("cannot run the architecture", {"keys": {"general.architecture": "mamba"}}),
    ],
)
def test_an_unfit_draft_model_is_refused_at_once(tmp_path, reason, options):
    model, draft = models.tiny(tmp_path / "m.gguf"), models.tiny(tmp_path / "d.gguf", **options)
    line = complaint("run", "-o", f"draft_model={draft}", model, "a")
    assert "draft_model: " in line and reason in line
    assert "absent.gguf" in complaint("run", "-o", "draft_model=absent.gguf", model, "a")
