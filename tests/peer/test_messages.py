"""A chat request's messages, as the template gets them and as the prompt spells them."""

import json
import re

import pytest

from tools import models
from tools.dialects import TEMPLATES, ask, ask_all, carrying, template
from tools.templates import reference

SCHEMA = {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}}
TOOL = {"type": "function", "function": {"name": "f", "description": "F", "parameters": SCHEMA}}
USER = {"role": "user", "content": "Hi"}
TRUSTED = {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
# It shows its variables, and then is a sound template.
SHOWING = (
    "{{ {'messages': messages, 'tools': tools, 'effort': reasoning_effort|d(none), "
    "'thinks': enable_thinking|d(none), 'other': other|d(none)}|tojson }}\n\n"
)


def call(id="call_1", arguments='{"a": "é"}', name="f"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, **members):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)} | members


def result(id="call_1", content="Done"):
    return {"role": "tool", "tool_call_id": id, "content": content}


def assistant(content, **members):
    return {"role": "assistant", "content": content} | members


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    return {name: carrying(folder / name, SHOWING + text) for name, text in TEMPLATES.items()}


def seen(model, *messages, **members):
    prompt = ask(model, {"messages": messages} | members)["prompt"]
    return json.loads(prompt.partition("\n")[0])


def test_messages_get_the_shape_that_templates_expect(family):
    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b\0"}]
    messages = [
        {"role": " System", "content": "Rules"},
        {"role": "developer", "content": parts},
        {"role": "USER", "content": [], "name": "ann"},
        assistant(None, tool_calls=[], refusal=None, function_call=None),
        calling(call("x", ""), call("y", {"b": [1]}), call("z"), reasoning_content="Hm"),
        *[result("z", parts), result("x"), result("y")],
    ]
    assert seen(family["hermes"], *messages)["messages"] == [
        {"role": "system", "content": "Rules\n\na\nb\0"},
        {"role": "user", "content": "", "name": "ann"},
        assistant(""),
        calling(call("x", {}), call("y", {"b": [1]}), call("z", {"a": "é"}))
        | {"content": "", "reasoning_content": "Hm"},
        *[result("x"), result("y"), result("z", "a\nb\0")],
    ]


def test_tools_are_completed_and_hidden_when_none_may_be_called(family):
    bare = {"type": "function", "function": {"name": "g", "description": None}}
    nothing = {"type": "object", "properties": {}, "additionalProperties": False}
    whole = bare | {"function": {"name": "g", "description": "", "parameters": nothing}}
    named = {"type": "function", "function": {"name": "g"}}
    for choice, shown in ((None, [TOOL, whole]), (named, [TOOL, whole]), ("none", None)):
        assert (
            seen(family["hermes"], USER, tools=[TOOL, bare], tool_choice=choice)["tools"] == shown
        )


def test_a_template_just_for_tools_still_shows_earlier_calls(tmp_path):
    key = {"tokenizer.chat_template.tool_use": TEMPLATES["hermes"]}
    model = carrying(tmp_path / "m.gguf", models.CHATML, keys=key)
    request = {"messages": [USER, calling(call()), result()], "tools": [TOOL]}
    for choice in ("auto", "none"):
        assert '"arguments": {"a": "é"}' in ask(model, request | {"tool_choice": choice})["prompt"]


def test_mistral_gets_short_ids_that_still_pair(family):
    ids = ["call_0123456789", "abcDEF123", "call_0123"]
    messages = seen(family["nemo"], USER, calling(*map(call, ids)), *map(result, ids))["messages"]
    short = [made["id"] for made in messages[1]["tool_calls"]]
    assert short == [message["tool_call_id"] for message in messages[2:]]
    assert len(set(short)) == 3 and short[1] == ids[1]
    assert all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in short)


def test_effort_and_variables_reach_the_template(family):
    def variables(name, **members):
        shown = seen(family[name], USER, **members)
        return shown["effort"], shown["thinks"], shown["other"]

    more = {"enable_thinking": False, "other": [1]}
    assert variables("hermes", reasoning_effort=None) == (None, None, None)
    assert variables("hermes", reasoning_effort="None") == ("none", False, None)
    assert variables("gpt-oss", reasoning_effort="minimal") == ("low", True, None)
    assert variables("hermes", reasoning_effort="high", chat_template_kwargs=more) == (
        "high",
        False,
        [1],
    )


def function(**members):
    return [{"type": "function", "function": TOOL["function"] | members}]


REFUSED = {
    "messages must be a list": {"messages": []},
    "messages[1] is no object": {"messages": [USER, "Hi"]},
    "messages[0].role cannot be 'robot'": {"messages": [USER | {"role": "robot"}]},
    "messages[0].role cannot be missing": {"messages": [{"content": "Hi"}]},
    "messages[0].content must be": {"messages": [USER | {"content": None}]},
    "messages[1].content must be": {"messages": [USER, assistant(7)]},
    "content[0] has the type 'image_url'": {
        "messages": [USER | {"content": [{"type": "image_url"}]}]
    },
    "content[0] has no text": {"messages": [USER | {"content": ["Hi"]}]},
    "messages[0].tool_call_id must be": {"messages": [result(1)]},
    "messages[0].tool_calls must be a list": {"messages": [assistant("", tool_calls={})]},
    "messages[0].function_call is not": {"messages": [assistant("", function_call={})]},
    "its role must be assistant": {"messages": [USER | {"tool_calls": [call()]}]},
    "messages[0].tool_calls[1] is no call": {"messages": [calling(call(), {}), USER]},
    "arguments is no JSON object (string or": {"messages": [calling(call(arguments="{")), USER]},
    "arguments is no JSON object (it is a l": {"messages": [calling(call(arguments="[]")), USER]},
    "too many JSON values": {
        "messages": [calling(*[call(arguments=json.dumps({"a": [0] * 10**5}))] * 3)]
    },
    "messages[1] has tool_calls and comes last": {"messages": [USER, calling(call())]},
    "tools must be a list": {"tools": TOOL},
    "tools has more than 1024": {"tools": [TOOL] * 1025},
    "tools[0] is no function": {"tools": [TOOL["function"]]},
    "tools[0].type is 'web_search'": {"tools": [{"type": "web_search"}]},
    "tools[0].function.name cannot be 'a\"b'": {"tools": function(name='a"b')},
    "tools[1].function.name is 'f', as an earlier": {"tools": [TOOL, TOOL]},
    "tools[0].function.description must": {"tools": function(description=1)},
    "tools[0].function.parameters must": {"tools": function(parameters={"type": "string"})},
    "tool_choice must be": {"tools": [TOOL], "tool_choice": "any"},
    "tool_choice names 'g'": {"tools": [TOOL], "tool_choice": {"function": {"name": "g"}}},
    "there are no tools": {"tool_choice": "required"},
    "parallel_tool_calls must": {"parallel_tool_calls": "no"},
    "use tools and tool_choice": {"functions": [TOOL["function"]]},
    "reasoning_effort must": {"reasoning_effort": "some"},
    "chat_template_kwargs must": {"chat_template_kwargs": []},
    "cannot hold messages or tools": {"chat_template_kwargs": {"tools": [TOOL]}},
    "enable_thinking must": {"chat_template_kwargs": {"enable_thinking": "false"}},
}


def test_errors_name_the_member(family):
    results = ask_all((family["hermes"], {"messages": [USER]} | r, []) for r in REFUSED.values())
    for words, refusal in zip(REFUSED, results, strict=True):
        assert words in refusal.get("error", ""), refusal


def test_what_a_template_would_lose_is_refused(family, tmp_path):
    loop = {"messages": [USER, calling(call()), result()]}
    offer = {"messages": [USER], "tools": [TOOL]}
    late_rules = {"messages": [USER, {"role": "system", "content": "Rules"}]}
    two_calls = {"messages": [USER, calling(call("a"), call("b")), result("a"), result("b")]}
    other_way = template("<tool_call>{{ f.name }}({{ f.arguments }})</tool_call>")
    cases = [
        (None, offer, "has no chat template"),
        (models.CHATML, offer, "does not show tools"),
        (models.CHATML, loop, "drops the calls"),
        (
            TEMPLATES["hermes"].replace("m.content", "m.content if m.role != 'tool'"),
            loop,
            "results",
        ),
        (template("{{ raise_exception('Never') }}"), offer, "fails on a call of a tool, .*Never"),
        (other_way, offer, "ggufs cannot read"),
        (TEMPLATES["gpt-oss"], late_rules, r"messages\[1\] is a system message"),
        (TEMPLATES["gpt-oss"], two_calls, "makes one at a time"),
    ]
    for source, request, words in cases:
        assert re.search(words, ask(carrying(tmp_path / "m.gguf", source), request)["error"])
    assert "f({'a': 'é'})" in ask(carrying(tmp_path / "m.gguf", other_way), loop)["prompt"]


def loop_with(text):
    tools = function(description=text, parameters={"properties": {text: SCHEMA["properties"]["a"]}})
    messages = [
        {"role": "user", "content": [{"type": "text", "text": text}]},
        calling(call(text, json.dumps({text: text})), reasoning_content=text),
        result(text, text),
        assistant(text, reasoning_content=text),
    ]
    return {"messages": messages, "tools": tools}


@pytest.mark.parametrize("name", TEMPLATES)
def test_nothing_in_a_request_can_spell_a_control_token(tmp_path, name):
    model = carrying(tmp_path / "m.gguf", TEMPLATES[name])
    plain = ask(model, loop_with("text"))["controls"]
    hostile = ask(model, loop_with("".join(plain)))
    assert plain and hostile["controls"] == plain and "".join(plain) in hostile["prompt"]


def test_published_templates_render_a_tool_loop_as_jinja2_does(samples, tmp_path):
    """Even where we cannot read the model's calls, it can be shown earlier ones."""
    given = [USER, calling(call("abcdefghi")), result("abcdefghi")]
    shaped = [USER, calling(call("abcdefghi", {"a": "é"}), content=""), given[2]]
    paths = sorted((samples / "templates").glob("*.jinja"))
    made = [carrying(tmp_path / path.name, path.read_text()) for path in paths]
    rendered = []
    for path, ours in zip(paths, ask_all((m, {"messages": given}, []) for m in made), strict=True):
        theirs = reference(path.read_text(), TRUSTED | {"messages": shaped}).get("text", "")
        if "error" in ours:
            assert "Done" not in theirs or not re.search("é|u00e9", theirs), (path.name, ours)
        else:
            assert ours["prompt"] == theirs, path.name
            rendered.append(path.name)
    for name in ("Kimi-K2-Thinking", "deepseek-ai-DeepSeek-V4", "MiroThinker"):
        assert f"{name}.jinja" in rendered


def test_earlier_thoughts_go_where_the_template_looks(family, samples, tmp_path):
    request = {"messages": [USER, calling(call(), reasoning_content="Hm"), result()]}
    source = (samples / "templates/mistralai-Ministral-3-14B-Reasoning-2512.jinja").read_text()
    assert (
        "[THINK]Hm[/THINK][TOOL_CALLS]" in ask(carrying(tmp_path / "m", source), request)["prompt"]
    )
    assert "<|channel|>analysis<|message|>Hm<|end|>" in ask(family["gpt-oss"], request)["prompt"]


OPEN, CLOSED = "<think>\n", "<think>\n\n</think>\n\n"
FINAL = "<|channel|>final<|message|>"


@pytest.mark.parametrize(
    ("source", "message", "added", "is_thinking"),
    [
        (models.CHATML, assistant("Once "), "Once ", False),
        (models.CHATML, assistant(""), "", False),
        (models.CHATML, assistant("<think>Hm"), OPEN + "Hm", True),
        (models.CHATML, assistant("<think></think> So"), CLOSED + "So", False),
        (models.CHATML, assistant(None, reasoning_content="Hm"), OPEN + "Hm", True),
        (template("", prompt=OPEN), assistant("So"), "\n</think>\n\nSo", False),
        (
            template("", prompt=OPEN),
            assistant("So", reasoning_content="Hm"),
            "Hm\n</think>\n\nSo",
            False,
        ),
        (template("", prompt=CLOSED), assistant("So", reasoning_content="Hm"), "So", False),
        (TEMPLATES["gpt-oss"], assistant("So"), FINAL + "So", False),
    ],
    ids=range(9),
)
def test_a_last_message_by_the_assistant_is_continued(
    tmp_path, source, message, added, is_thinking
):
    model = carrying(tmp_path / "m.gguf", source)
    ours = ask(model, {"messages": [USER, message]}, [" more"])
    assert ours["prompt"] == reference(source, TRUSTED | {"messages": [USER]})["text"] + added
    assert ours["parts"] == [[("reasoning" if is_thinking else "content", " more")]]
