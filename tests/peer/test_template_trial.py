"""A template against its vocabulary, with llama.cpp's tokens and stops as the measure."""

import re

import pytest

from tools import models
from tools.faults import assert_only
from tools.patient import MERGES, TOKENS, TYPES

NORMAL, CONTROL = 1, 3
EOS, EOT = "tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"
HELLO = [{"role": "user", "content": "a"}]


def write(path, template, markers=(), end=None, **options):
    """`markers` maps texts to their types. They are the last tokens, and `end` is the EOS."""
    plan = models.blueprint(template=template, n_layers=1, n_vocab=460, **options)
    tokens, types = plan.keys[TOKENS][1], plan.keys[TYPES][1]
    for token_id, text in enumerate(markers, len(tokens) - len(markers)):
        if text not in tokens:
            tokens[token_id], types[token_id] = text, markers[text]
    if options.get("vocabulary") == "bpe":
        del plan.keys[MERGES][1][-len(markers) :]
    plan.set({EOS: tokens.index(end)} if end else {})
    return models.write(path, plan)


def turns(start, end, before=""):
    return before + models.CHATML.replace("<|im_start|>", start).replace("<|im_end|>", end)


def each(condition, body):
    return turns("<|im_start|>", "<|im_end|>").replace(
        "{{ message.content }}",
        f"{{% if {condition} %}}{body}{{% else %}}{{{{ message.content }}}}{{% endif %}}",
    )


FAULTY = {
    "error: .* fails on one short message, line 1: .*no": "{{ raise_exception('no') }}",
    "error: .* fails on one short message": "{{ messages[0].content.upper().x.y }}",
    "error: the user's message is not in the output": "{% if false %}a{% endif %}",
    "warning: .* drops the system message": each("message.role == 'system'", ""),
    "warning: .* drops the turn before the last": each("message.role == 'assistant'", ""),
    "warning: .* drops the user's second message": each("loop.index > 2", ""),
    "warning: .* fails on a second turn": each("loop.index > 2", "{{ 1 + 'a' }}"),
    r"warning: .* writes '<\|a\|>', '<\|b\|>', which the vocabulary lacks": turns("<|a|>", "<|b|>"),
}
SOUND = {
    "refuses a system message": each("message.role == 'system'", "{{ raise_exception('no') }}"),
    "needs tools": "{{ tools[0].function.name }}" + models.CHATML,
    "learnt its markers as text": turns("[INST]", "{{ eos_token }}", "<|system|><think>"),
    "leaves the end to the model": turns("### ", ""),
}


@pytest.mark.parametrize("finding", FAULTY)
def test_a_faulty_template_is_found_and_its_own_mends_it(tmp_path, ggufs, findings, finding):
    model = write(tmp_path / "m.gguf", FAULTY[finding])
    assert_only(findings(model), finding + ".*; put the model's own Jinja template in")
    ggufs("put", model, "metadata/tokenizer.chat_template", input=models.CHATML)
    assert findings(model) == []


@pytest.mark.parametrize("oddity", SOUND)
def test_a_sound_template_is_no_finding(tmp_path, findings, oddity):
    assert findings(write(tmp_path / "m.gguf", SOUND[oddity])) == []


@pytest.mark.parametrize("vocabulary", ["spm", "bpe"])
def test_markers_typed_as_text(tmp_path, ggufs, findings, llama, vocabulary):
    markers = dict.fromkeys(["<|turn|>", "<think>", "</think>"], NORMAL)
    template = turns("<|turn|>", "<|im_end|>") + "<think></think>"
    model = write(tmp_path / "m.gguf", template, markers, vocabulary=vocabulary)
    assert len(llama.tokenize(model, "<|turn|>")) > 1
    assert_only(findings(model), "error: .*3 on line 458, 4 on line 459, 4 on line 460")
    assert_only(findings(model, "--fix"), "fixed: ")
    assert llama.tokenize(model, "".join(markers)) == [457, 458, 459]


def ends_at(llama, model, token):
    reply = llama.ask_server(
        model, "/completion", prompt="a", n_predict=3, logit_bias=[[token, 99]]
    )
    return reply["stop_type"] == "eos"


@pytest.mark.parametrize(("before", "key"), [("", EOS), ("{{ eos_token }}", EOT)])
def test_a_turns_end_that_stops_nothing(tmp_path, findings, llama, before, key):
    model = write(
        tmp_path / "m.gguf", turns("<|im_start|>", "<|fin|>", before), {"<|fin|>": CONTROL}
    )
    assert not ends_at(llama, model, 459)
    assert_only(findings(model), rf"error: .*'<\|fin\|>', which stops nothing.* 459 to {key}")
    assert_only(findings(model, "--fix"), f"fixed: set {key} to 459")
    assert ends_at(llama, model, 459)


def test_a_marker_that_may_only_open_a_turn_is_not_made_its_end(tmp_path, ggufs, findings, llama):
    model = write(tmp_path / "m.gguf", turns("<|turn|>", ""), {"<|turn|>": CONTROL})
    assert_only(findings(model, "--fix"), f"warning: .*may talk on.* 459 to {EOT}")
    ggufs("put", model, f"metadata/{EOT}", "459")
    assert findings(model) == [] and ends_at(llama, model, 459)


@pytest.mark.parametrize("before", ["{{ bos_token }}", "{{ bos_token }}<s>", " {{ bos_token }}"])
def test_a_bos_is_doubled_where_llama_cpp_doubles_it(tmp_path, findings, llama, before):
    model = write(tmp_path / "m.gguf", before + models.CHATML)
    prompt = llama.ask_server(model, "/apply-template", messages=HELLO)["prompt"]
    assert ["BOS token '<s>' twice" in line for line in findings(model)] == [True] * prompt.count(
        "<s>"
    )


def test_an_eos_behind_each_prompt(tmp_path, ggufs, findings, llama):
    def last_token():
        return llama.ask_server(model, "/tokenize", content="a", add_special=True)["tokens"][-1]

    key = "tokenizer.ggml.add_eos_token"
    model = write(tmp_path / "m.gguf", models.CHATML, keys={key: True})
    assert_only(findings(model), "warning: .*add_eos.*write false")
    assert last_token() == 2
    ggufs("put", model, f"metadata/{key}", "false")
    assert findings(model) == [] and last_token() != 2
    embedder = write(tmp_path / "e.gguf", models.CHATML, keys={key: True, "pooling_type": 3})
    assert findings(embedder) == []


# The end tokens that publishers give, where llama.cpp does not know them by their spelling.
ENDS = {
    "Apertus": "<|assistant_end|>",
    "Cohere": "<|END_OF_TURN_TOKEN|>",
    "GLM": "<|user|>",
    "GigaChat": "<|message_sep|>",
    "Reka": "<sep>",
}


def test_published_templates_are_no_finding(ggufs, samples, tmp_path):
    """Each has a vocabulary with all that it spells like a marker."""
    paths = []
    for path in (samples / "templates").glob("*.jinja"):
        template = path.read_text()
        spelt = re.findall(r"<[|｜]?/?[\w▁]+[|｜]?>|\[/?[A-Z_]+\]", template)
        spelt += [f"<|{role}|>" for role in ("user", "assistant", "system")]
        end = next((end for name, end in ENDS.items() if path.name.startswith(name)), None)
        paths.append(write(tmp_path / path.name, template, dict.fromkeys(spelt, CONTROL), end))
    assert len(paths) > 20 and ggufs("check", *paths, check=False).stdout.decode() == ""
