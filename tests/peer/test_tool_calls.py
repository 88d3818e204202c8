"""Thoughts and calls read out of an answer, however it is cut. What a template writes in Jinja2 for
an assistant's message is what its model says, and must give that message back."""

import json
import os
import random
import re

import pytest

from tools.dialects import TEMPLATES, ask, ask_all, carrying, template
from tools.templates import reference

PROPERTIES = {
    "city": {"type": "string", "description": "Where"},
    "code": {"type": "string", "description": "Digits"},
    "days": {"type": "integer", "description": "How many"},
    "exact": {"type": "boolean", "description": "Whether"},
    "more": {"type": "object", "description": "More", "properties": {}},
    "units": {"type": "array", "description": "Units", "items": {"type": "string"}},
}
ARGUMENTS = {
    "city": ' Zürich 天気 "}" \\ {[\n</tool_call> [TOOL_CALLS] <tool_call|> <|end|> </function>\n',
    "code": "123",
    "days": -2,
    "exact": True,
    "more": {"a b": [1.5, {}, None], "z": {"deep": "}"}},
    "units": ["°C", ""],
}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": []}
    return {
        "type": "function",
        "function": {"name": name, "description": "Tells", "parameters": parameters},
    }


TOOLS = [tool("get_weather", **PROPERTIES), tool("time.now")]
QUESTION = {"role": "user", "content": "Well?"}
REQUEST = {"messages": [QUESTION], "tools": TOOLS}
CALLS = [("get_weather", ARGUMENTS), ("time.now", {})]
ENDS = [
    "<|im_end|>",
    "<|eot_id|>",
    "</s>",
    "<|tool_response>",
    "<|call|>",
    "<|end_of_text|>",
    "<sep>",
]
# The published templates whose calls we read, by the start of their names.
KNOWN = re.compile(
    "Bielik|LFM3|MiMo|.*[Mm]istral|NVIDIA-Nemotron-3|NousResearch|Qwen(-|3-Coder|3.5)|Reka|[Ss]tep|"
    "google-gemma-4|ibm-granite-granite-4|llm-jp|meta-llama|openai"
)


def calls_in(parts):
    texts = [text for kind, text in parts if kind in ("name", "arguments")]
    return list(zip(texts[::2], map(json.loads, texts[1::2]), strict=True))


def said(source, prompt, calls):
    """What the template writes for these calls, from the prompt's end to an end token."""
    functions = [{"name": name, "arguments": arguments} for name, arguments in calls]
    message = {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "abcdefghi", "type": "function", "function": f} for f in functions],
    }
    variables = {"tools": TOOLS, "bos_token": "<s>", "eos_token": "</s>"}
    whole = reference(source, variables | {"messages": [QUESTION, message]})["text"]
    # A prompt may open or close a thought where a finished message has none.
    shared = os.path.commonprefix([prompt, whole])
    text = whole[len(shared.removesuffix("<t").removesuffix("<|").removesuffix("<")) :]
    text = "</think>" * prompt.rstrip().endswith("<think>") + text.rpartition("</think>")[2]
    for end in ENDS:
        text = text.rstrip().removesuffix(end)
    return text


def check_round_trip(model, source):
    prompt = ask(model, REQUEST)["prompt"]
    variables = REQUEST | {"bos_token": "<s>", "eos_token": "</s>", "add_generation_prompt": True}
    assert prompt == reference(source, variables)["text"]
    is_single = "ipython" in source or "<|channel|>" in source
    cases = [CALLS[:1], CALLS[1:]] + [CALLS + CALLS] * (not is_single)
    answers = [said(source, prompt, calls) for calls in cases]
    for calls, parts in zip(cases, ask(model, REQUEST, answers)["parts"], strict=True):
        assert calls_in(parts) == calls and len(parts) == 2 * len(calls), (model.name, parts)


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    return {name: carrying(folder / name, source) for name, source in TEMPLATES.items()}


@pytest.mark.parametrize("name", TEMPLATES)
def test_each_familys_calls_come_back(family, name):
    check_round_trip(family[name], TEMPLATES[name])


def test_a_published_templates_calls_come_back_or_its_tools_are_refused(samples, tmp_path):
    paths = sorted((samples / "templates").glob("*.jinja"))
    made = [carrying(tmp_path / path.name, path.read_text()) for path in paths]
    results = ask_all((model, REQUEST, []) for model in made)
    for path, model, result in zip(paths, made, results, strict=True):
        if KNOWN.match(path.name):
            assert "error" not in result, path.name
            check_round_trip(model, path.read_text())
        else:
            assert "leave out tools" in result.get("error", ""), path.name


def content(text):
    return ("content", text)


def thought(text):
    return ("reasoning", text)


NOW = [("name", "time.now"), ("arguments", "{}")]
CALL = '<tool_call>\n{"name": "time.now", "arguments": {}}\n</tool_call>'
XML = "<function=time.now>\n</function>"
ANALYSIS = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
SORTED = {
    "hermes": {
        "<think>\nSo é.\n\nYes.\n</think>\n\nHi \n": [thought("So é.\n\nYes."), content("Hi \n")],
        "\n<think>\n\n</think>\n\nHi": [content("Hi")],
        "<think>Cut off </thi": [thought("Cut off </thi")],
        f"<think>Say {CALL}</think>{CALL}\n": [thought(f"Say {CALL}"), *NOW],
        "<think>a</think><think>b</think>": [thought("a"), content("<think>b</think>")],
        f"Wait.\n\n{CALL}\n{CALL}\nDone.\n": [content("Wait."), *NOW, *NOW, content("\nDone.")],
        f"Use <tool_call> so: {CALL}": [content("Use <tool_call> so: "), *NOW],
        f'<tool_call>{{"name": "a\n</tool_call>{CALL}': [
            content('<tool_call>{"name": "a\n</tool_call>'),
            *NOW,
        ],
        '<tool_call>{"arguments": "{}", "name": "time\\u002enow"}': NOW,
        '<tool_call>{"name": "time.now"}</tool_call>': NOW,
        f"Now.\n{XML}": [content("Now."), *NOW],
    },
    "llama": {
        '<|python_tag|>{"type": "function", "name": "time.now", "parameters": {}}': NOW,
        ' {"name": "time.now", "parameters": {}}; {"a": 1}': [*NOW, content('; {"a": 1}')],
    },
    "nemo": {'[TOOL_CALLS] [{"name": "time.now", "arguments": {}}]\n\nSo': [*NOW, content("So")]},
    "ministral": {
        "[THINK]Hm.[/THINK]So.[TOOL_CALLS]time.now[ARGS]{}": [thought("Hm."), content("So."), *NOW]
    },
    "gemma": {
        "<|channel>thought\nHm.\n<channel|>So.": [thought("Hm."), content("So.")],
        '<|tool_call>call:time.now{ <|"|>a:<|"|> : None, b:[1e3 ] }<tool_call|>': [
            NOW[0],
            ("arguments", '{"a:":null,"b":[1e3]}'),
        ],
    },
    "gpt-oss": {
        ANALYSIS + "<|channel|>final<|message|>So.": [thought("Hm."), content("So.")],
        ANALYSIS + " to=functions.time.now<|channel|>commentary json<|message|>{}": [
            thought("Hm."),
            *NOW,
        ],
        "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>commentary "
        "to=functions.time.now<|message|>{}": [content("Wait."), *NOW],
        ANALYSIS[:-5]: [thought("Hm.")],
        ANALYSIS + "<|channel|>fin": [thought("Hm.")],
    },
}
ONLY_TEXT = {
    "hermes": [
        " \n Hi \n",
        "\n",
        "a <think>b</think>",
        "<thin",
        "1 < 2 <tool_",
        "<tool_call>" + "é " * 200 + '{"name": "time.now"}',
        CALL.replace("time.now", "other"),
        CALL.replace("{}", "{a: 1}"),
        CALL.replace("{}", "[]"),
        CALL.replace("{}", '{"a": 1\0}'),
        CALL.replace('"arguments": {}', '"city": "Bern"'),
        CALL.replace("}}", "}"),
        CALL[:30],
        "<tool_call>\n<function=time.now>\n<parameter=a>\n1\n</function>\n</tool_call>",
        "<tool_call>\n<function=time.now>\nstray\n</function>\n</tool_call>",
    ],
    "llama": [
        '{"name": "time.now"}',
        '{"name": "Ann", "parameters": {}}',
        'Write {"name": "time.now", "parameters": {}}',
        '<|python_tag|>brave_search.call(query="a")',
    ],
    "nemo": ["[TOOL_CALLS][]", '[TOOL_CALLS][{"name": "time.now", "arguments": {'],
    "ministral": ["[TOOL_CALLS]time.now{}", "[TOOL_CALLS]time.now[ARGS]", "[ARGS]{}"],
    "gemma": [
        "<|tool_call>call:time.now{a:b c}<tool_call|>",
        '<|tool_call>call:time.now{a:<|"|>b}<tool_call|>',
        "<|tool_call>do not call:time.now{}<tool_call|>",
    ],
    "gpt-oss": [
        "No channel at all",
        "é" * 200,
        "<|channel|>commentary to=python<|message|>print({1})",
        '<|channel|>commentary to=functions.time.now<|message|>{"a":',
        "<|channel|>commentary to=functions.time",
    ],
}


@pytest.mark.parametrize("name", SORTED)
def test_answers_are_sorted_and_what_is_no_sound_call_stays_text(family, name):
    cases = SORTED[name] | {text: [content(text)] for text in ONLY_TEXT[name]}
    assert dict(zip(cases, ask(family[name], REQUEST, cases)["parts"], strict=True)) == cases


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_that_is_cut_off_anywhere_is_text_or_whole(family, name):
    call = ("get_weather", {"city": "é}", "days": 2})
    whole = said(TEMPLATES[name], ask(family[name], REQUEST)["prompt"], [call])
    answers = [whole[:n] for n in range(whole.index("get_weather"), len(whole))]
    for answer, parts in zip(answers, ask(family[name], REQUEST, answers)["parts"], strict=True):
        assert parts == [content(answer)] or calls_in(parts) == [call]


def test_only_what_the_request_allows_is_a_call(family):
    def parts(**members):
        return ask(family["hermes"], REQUEST | members, [f"{CALL}\n{CALL}"])["parts"][0]

    text = [content(f"{CALL}\n{CALL}")]
    assert parts(tool_choice=" Auto") == parts(tool_choice="required") == NOW + NOW
    assert parts(parallel_tool_calls=False) == [*NOW, content(CALL)]
    assert parts(tool_choice="none") == parts(tools=None) == parts(tools=[]) == text
    assert parts(tool_choice={"type": "function", "function": {"name": "get_weather"}}) == text


def test_the_schema_gives_bare_values_their_types(family):
    number = {"$ref": "#/$defs/n"}
    cases = [
        ({"type": "string"}, "true", "true"),
        ({"type": "string"}, "\n [1] \n", "\n [1] \n"),
        ({"type": "boolean"}, "False", False),
        ({"type": "integer"}, "many", "many"),
        ({"type": "number"}, " 1.5e3", 1500),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "7", "7"),
        ({"anyOf": [number, {"type": "null"}]}, "7", 7),
        ({"$ref": "#/$defs/s"}, "7", "7"),
        ({"$ref": "#/$defs/circle"}, "7", "7"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"enum": [1, 2]}, "1", 1),
        ({"const": "1"}, "1", "1"),
        ({}, '{"a": [1]}', {"a": [1]}),
        ({}, '"quoted"', '"quoted"'),
    ]
    offered = tool("f", **{f"p{i}": schema for i, (schema, _, _) in enumerate(cases)})
    offered["function"]["parameters"]["$defs"] = {
        "n": {"type": "integer"},
        "s": {"type": "string"},
        "circle": {"anyOf": [{"$ref": "#/$defs/circle"}] * 2},
    }
    body = "".join(f"<parameter=p{i}>\n{case[1]}\n</parameter>\n" for i, case in enumerate(cases))
    answer = f"<tool_call>\n<function=f>\n{body}</function>\n</tool_call>"
    (parts,) = ask(family["qwen-xml"], REQUEST | {"tools": [offered]}, [answer])["parts"]
    assert list(calls_in(parts)[0][1].values()) == [value for _, _, value in cases]


def test_the_prompt_tells_whether_a_thought_is_open(tmp_path):
    answer = "\nHm.\n</think>\n\nSo."
    opening = carrying(tmp_path / "a", template("", prompt="<think>\n"))
    closing = carrying(tmp_path / "b", template("", prompt="<think>\n\n</think>\n\n"))
    bare = carrying(tmp_path / "c", "{{ messages[0].content }}")
    request = {"messages": [{"role": "user", "content": "<think>"}]}
    assert ask(opening, request, [answer])["parts"] == [[thought("Hm."), content("So.")]]
    assert ask(closing, request, ["<think>a"])["parts"] == [[content("<think>a")]]
    assert ask(bare, request, [answer])["parts"] == [[content(answer)]]


JUMBLE = """<think> </think> <tool_call> </tool_call> <function=time.now> </function> <parameter=a>
</parameter> [TOOL_CALLS] [THINK] [/THINK] <|tool_call>call:time.now <tool_call|> <|"|> <|end|>
<|channel>thought <channel|> <|end|><|start|>assistant<|channel|>final<|message|> time.now[ARGS]
<|python_tag|> < [ { } ] " \\ , : é"""


@pytest.mark.parametrize("name", TEMPLATES)
def test_no_word_of_a_jumbled_answer_is_lost(family, name):
    """`ask` also compares the parts for every cut."""
    pieces = [*JUMBLE.split(), " ", "\n", '{"name": "time.now", "parameters": {}}']
    choose = random.Random(name).choice
    answers = [
        "".join(choose([f"w{i}w", choose(pieces), choose(pieces)]) for i in range(12))
        for _ in range(60)
    ]
    for answer, parts in zip(answers, ask(family[name], REQUEST, answers)["parts"], strict=True):
        calls_in(parts)
        if name == "gpt-oss":  # a header may hold anything
            answer = answer.partition("<|message|>")[2]
        words = set(re.findall(r"w\d+w", answer))
        assert words <= set(re.findall(r"w\d+w", " ".join(text for _, text in parts))), answer
