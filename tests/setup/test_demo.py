"""What `make demo` runs."""

import os

from huggingface_hub.constants import HF_HUB_CACHE

from tools import models
from tools.paths import GGUFS, ROOT
from tools.running import run


def demo(*arguments, **environment):
    environment = os.environ | {"GGUFS": str(GGUFS)} | environment
    shown = run(ROOT / "examples/demo.sh", *arguments, env=environment).stdout
    return shown.decode(errors="replace")


def offline_demo(cache):
    cache = str(cache)
    return demo(XDG_CACHE_HOME=cache, HF_HOME=cache, HF_HUB_CACHE=cache, HF_HUB_OFFLINE="1")


def test_it_ends_with_a_question_and_its_answer_and_runs_no_python(hub_model, tmp_path):
    (tmp_path / "python3").symlink_to("/bin/false")
    path = f"{tmp_path}:{os.environ['PATH']}"
    shown = demo(XDG_CACHE_HOME=str(tmp_path), HF_HUB_CACHE=HF_HUB_CACHE, PATH=path)
    assert os.listdir(tmp_path / "ggufs") == ["SmolLM2-135M-Instruct-Q8_0.gguf"]
    *steps, question, answer = shown.split("\n$ ")
    assert "capital of France?" in question
    assert "Paris" in answer
    assert any("general.name" in step and "My model" in step for step in steps[-3:])


def test_a_users_model_is_left_unchanged(tmp_path):
    model = models.tiny(tmp_path / "my model.gguf")
    before = model.read_bytes(), model.stat().st_mtime_ns
    assert "My model" in demo(model)
    assert (model.read_bytes(), model.stat().st_mtime_ns) == before
    assert list(tmp_path.iterdir()) == [model]


def test_without_smollm2_it_answers_with_gpt2(tmp_path, real_gpt2):
    name = "models--openai-community--gpt2"
    (tmp_path / name).symlink_to(f"{HF_HUB_CACHE}/{name}")
    shown = offline_demo(tmp_path)
    assert "the demo uses GPT-2" in shown
    assert "The capital of France is Paris" in shown.split("\n$ ")[-1]


def test_without_a_network_it_says_that_its_text_is_noise(tmp_path):
    shown = offline_demo(tmp_path)
    assert "Its text is noise" in shown
    command, answer = shown.split("\n$ ")[-1].split("\n", 1)
    assert command == "cat mnt/infer/response"
    assert answer.strip()
