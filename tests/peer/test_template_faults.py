"""A template never drops the user's message in silence."""

import json

import pytest

from tools import models
from tools.talking import Talk

PARTS_ONLY = "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}a"
DROPPING = {
    "mistral-v7-tekken": ("error", "is only the text 'mistral-v7-tekken'"),
    " ": ("error", "is only the text ' '"),
    "{% for m in messages %}{{ m.role }}: {{ m.text }}{% endfor %}": ("error", "not in the output"),
    PARTS_ONLY: ("warning", "not a list of parts"),
}


def problems(mounted):
    return (mounted / "info/problems").read_text().splitlines()


@pytest.mark.parametrize("template", DROPPING)
def test_a_dropped_message_is_a_finding_and_a_failed_job(mount, tmp_path, template):
    level, words = DROPPING[template]
    mounted = mount(models.tiny(tmp_path / "m.gguf", template=template), "max_tokens=1")
    [finding] = problems(mounted)
    assert finding.startswith(level) and words in finding
    talk = Talk(mounted)
    assert words in talk.refusal("a b") and words in talk.refusal("a b", "chat")
    talk.ask("a b", raw=True)
    assert talk.stats()["prompt_tokens"] == 3


def test_the_name_chatml_means_what_it_does_to_llama_cpp(mount, ggufs, llama, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", template="chatml")
    messages = [{"role": "system", "content": "a"}, {"role": "user", "content": "b c"}]
    theirs = llama.ask_server(model, "/apply-template", messages=messages)["prompt"]
    request = json.dumps({"messages": messages, "add_generation_prompt": True})
    assert ggufs("render", model, input=request).stdout.decode() == theirs
    mounted = mount(model, "max_tokens=1", "system=a")
    talk = Talk(mounted)
    talk.ask("b c")
    assert talk.stats()["prompt_tokens"] == 1 + len(llama.tokenize(model, theirs))
    [finding] = problems(mounted)
    assert finding.startswith("warning") and "is only the name chatml" in finding


def test_a_sound_template_may_leave_nothing_of_one_message(mount, tmp_path):
    template = "a{% for m in messages %}{{ m.content | replace('/quiet', '') }}{% endfor %}"
    mounted = mount(models.tiny(tmp_path / "m.gguf", template=template), "max_tokens=1")
    talk = Talk(mounted)
    talk.ask("/quiet")
    assert talk.stats()["prompt_tokens"] == 2
    assert problems(mounted) == []


@pytest.mark.parametrize("key", ["tokenizer.chat_template", "tokenizer.chat_template.tool_use"])
def test_an_emptied_template_is_a_finding(ggufs, tmp_path, key):
    model = models.tiny(tmp_path / "m.gguf", keys={key: models.CHATML})
    ggufs("put", model, f"metadata/{key}", input="\n")
    [finding] = ggufs("check", model).stdout.decode().splitlines()
    assert finding.startswith(f"warning: the template '{key}' is empty")
