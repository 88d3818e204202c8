"""Tools and thoughts through real requests, with models whose answers are known or random."""

import json

import jsonschema
import pytest

from tools.dialects import TEMPLATES, carrying, saying
from tools.running import ggufs

SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "maxLength": 4},
        "days": {"type": "array", "items": {"enum": [1, "two", None]}, "maxItems": 2},
    },
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "now"}},
]
ASKING = {"messages": [{"role": "user", "content": "Well?"}], "max_tokens": 300, "context": 2048}
GREEDY = ASKING | {"temperature": 0}
OSLO = '{"city": "Oslo"}'
# Each marker is a control token, which is otherwise dropped from an answer.
SCRIPTS = {
    "hermes": ["<think>", "Hm", "</think>", "\n\n", "<tool_call>", '\n{"name": "weather", ',
               f'"arguments": {OSLO}}}\n', "</tool_call>"],
    "qwen-xml": ["<think>", "Hm", "</think>", "<tool_call>", "\n<function=weather>\n<param",
                 "eter=city>\nOslo\n</parameter>\n</function>\n", "</tool_call>"],
    "llama": ["<|python_tag|>", '{"name": "weather", ', f'"parameters": {OSLO}}}'],
    "nemo": ["[TOOL_CALLS]", f'[{{"name": "weather", "arguments": {OSLO}, "id": "abcdefghi"}}]'],
    "mistral-small": ["[TOOL_CALLS]", "weather", "[CALL_ID]", "abcdefghi", "[ARGS]", OSLO],
    "ministral": ["[THINK]", "Hm", "[/THINK]", "[TOOL_CALLS]", "weather", "[ARGS]", OSLO],
    "gemma": ["<|channel>", "thought\nHm", "<channel|>", "<|tool_call>", "call:weather{city:",
              '<|"|>', 'Oslo<|"|>}', "<tool_call|>"],
    "gpt-oss": ["<|channel|>", "analysis", "<|message|>", "Hm", "<|end|>", "<|start|>",
                "assistant<|channel|>commentary to=functions.weather ", "<|constrain|>",
                "json<|message|>", OSLO],
}  # fmt: skip


def batch(model, *requests):
    done = ggufs("batch", model, input="\n".join(map(json.dumps, requests)), check=False)
    answers = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(answers) == len(requests)
    return answers


def calls_of(message):
    functions = [call["function"] for call in message.get("tool_calls") or []]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_comes_out_and_goes_back_in_with_its_result(tmp_path, name):
    model = saying(tmp_path / "m.gguf", TEMPLATES[name], SCRIPTS[name])
    (first,) = batch(model, GREEDY | {"tools": TOOLS})
    (choice,) = first["choices"]
    message = choice["message"]
    assert calls_of(message) == [("weather", {"city": "Oslo"})] and not message["content"]
    assert message.get("reasoning_content") == ("Hm" if "Hm" in "".join(SCRIPTS[name]) else None)
    assert choice["finish_reason"] == "tool_calls"
    result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "a" * 50}
    more = {"tools": TOOLS, "messages": [*ASKING["messages"], message, result]}
    (second,) = batch(model, GREEDY | more)
    assert second["usage"]["prompt_tokens"] > first["usage"]["prompt_tokens"] + 50 + len("Oslo")


def test_a_call_that_is_cut_off_is_content(tmp_path):
    model = saying(tmp_path / "m.gguf", TEMPLATES["hermes"], SCRIPTS["hermes"])
    (choice,) = batch(model, GREEDY | {"tools": TOOLS, "max_tokens": 6})[0]["choices"]
    assert choice["finish_reason"] == "length" and not calls_of(choice["message"])
    assert choice["message"]["content"] == "".join(SCRIPTS["hermes"][4:6])


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_random_model_makes_the_calls_that_are_required(tmp_path, name):
    model = carrying(tmp_path / "m.gguf", TEMPLATES[name])
    asking = ASKING | {"tools": TOOLS, "temperature": 2, "top_k": 0, "n": 16, "seed": 1}
    named = {"type": "function", "function": {"name": "weather"}}
    either, one = batch(
        model, asking | {"tool_choice": "required"}, asking | {"tool_choice": named}
    )
    for answer, names in ((either, {"weather", "now"}), (one, {"weather"})):
        # It may also start to think, and then never stops.
        messages = [c["message"] for c in answer["choices"] if c["finish_reason"] != "length"]
        assert {called for m in messages for called, _ in calls_of(m)} == names
        for message in messages:
            assert not message["content"]
            assert len(calls_of(message)) == 1 if answer is one else calls_of(message)
            for called, arguments in calls_of(message):
                jsonschema.validate(arguments, SCHEMA if called == "weather" else {"const": {}})


@pytest.mark.parametrize("name", ["hermes", "gemma", "gpt-oss"])
def test_a_form_applies_after_the_thought(tmp_path, name):
    thought = SCRIPTS[name][:3] if name != "gpt-oss" else [*SCRIPTS[name][:6], "assistant"]
    model = saying(tmp_path / "m.gguf", TEMPLATES[name], thought)
    shape = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": {"a": [1]}}}}
    named = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "now"}}}
    answers = batch(model, GREEDY | {"response_format": shape}, GREEDY | named)
    shaped, called = (answer["choices"][0]["message"] for answer in answers)
    assert shaped["reasoning_content"] == called["reasoning_content"] == "Hm"
    assert json.loads(shaped["content"]) == {"a": [1]} and calls_of(called) == [("now", {})]


def test_a_continued_message_goes_on_as_it_would_have(tmp_path):
    pieces = ["<think>", "\n", "H", "m", "</think>", "{", '"a"', ":", "1", "}"]
    model = saying(tmp_path / "m.gguf", TEMPLATES["hermes"], pieces)

    def rest(begun, **members):
        messages = [*ASKING["messages"], {"role": "assistant"} | begun]
        message = batch(model, GREEDY | {"messages": messages} | members)[0]["choices"][0][
            "message"
        ]
        return message.get("reasoning_content"), message["content"]

    shape = {"response_format": {"type": "json_object"}}
    assert rest({"content": '{"a":'}) == rest({"content": '{"a":'}, **shape) == (None, "1}")
    assert rest({"reasoning_content": "H"}) == rest({"content": "<think>H"}, **shape)
    assert rest({"reasoning_content": "H"}) == ("m", '{"a":1}')


def test_tools_that_cannot_be_used_are_refused(tmp_path):
    model = carrying(tmp_path / "m.gguf", TEMPLATES["hermes"])
    odd = {"name": "odd", "parameters": {"properties": {"a": {"$ref": "other.json"}}}}
    required = ASKING | {"tools": TOOLS, "tool_choice": "required"}
    begun = [*ASKING["messages"], {"role": "assistant", "content": "So"}]
    refused = {
        "the tool 'odd'": required | {"tools": [*TOOLS, {"type": "function", "function": odd}]},
        "the option raw": ASKING | {"tools": TOOLS, "raw": True},
        "cannot be required": required | {"messages": begun},
    }
    for words, answer in zip(refused, batch(model, *refused.values()), strict=True):
        assert words in answer["error"]["message"] and answer["error"]["code"] == 400
