import json

from tools.dialects import TEMPLATES
from tools.templates import reference

PROPERTIES = {"a": {"anyOf": [{"$ref": "#/properties/b"}, {"enum": [1]}]}, "b": {"type": ["null"]}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"properties": PROPERTIES}}}]
CALL = {
    "id": "abcdefghi",
    "function": {"name": "f", "arguments": {"a": [1, {"c": "é"}], "b": None}},
}
CALLING = {"role": "assistant", "reasoning_content": "Hm", "thinking": "Hm", "tool_calls": [CALL]}
USER = {"role": "user", "content": [{"type": "text", "text": "a"}]}
LOOP = [
    {"role": "system", "content": "a"},
    {"role": "developer", "content": "b"},
    CALLING
    | {"tool_calls": [{"id": id, "function": {"name": "f", "arguments": "{}"}} for id in "xy"]},
    *({"role": "tool", "tool_call_id": id, "content": "c"} for id in "yx"),
    {"role": "assistant", "content": "<think>a</think>b"},
]
OPTIONS = {"tool_choice": {"function": {"name": "f"}}, "reasoning_effort": "low"}


def seeds():
    for source in TEMPLATES.values():
        text = reference(source, {"messages": [CALLING]})["text"]
        answer = text.partition("assistant")[2].removeprefix(":")
        for request in ({"messages": [USER]}, {"messages": LOOP} | OPTIONS):
            yield f"{source}\0{json.dumps(request | {'tools': TOOLS})}\0{answer}".encode()
