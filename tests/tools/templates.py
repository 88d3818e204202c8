"""Jinja2 as transformers sets it up, the driver of tests/tools/renderer.c, and the cases."""

import functools
import json
from pathlib import Path

from tools.running import program, run

CASES = Path(__file__).with_name("template_cases.txt")
DEFAULTS = {"tools": None, "documents": None, "add_generation_prompt": False}
VARIABLES = {
    "s": "  Héllo, Wörld <b>&'\" \n",
    "n": 7,
    "f": 2.5,
    "nil": None,
    "xs": [3, 1, 2, 3],
    "words": ["pear", "Apple", "fig", "apple"],
    "d": {"b": 1, "a": [True, None, 1.0], "C": {"x": "é\n😀"}},
    "schema": {"type": "array", "items": {"type": "string"}, "pop": 1, "_x": 2},
    "people": [
        {"name": "bo", "age": 30, "city": "Oslo", "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25, "city": "oslo", "pet": {}},
        {"name": "cy", "age": 30, "city": "Bern", "pet": {"kind": "dog"}, "admin": True},
    ],
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": []}, {"v": 3, "kids": [{"v": 4}]}]}, {"v": 5}],
}


def language_cases():
    """(source, whether it is meant to fail)."""
    lines = [line for line in CASES.read_text().split("\n") if line and line[0] != "#"]
    visible = str.maketrans("⏎␍⇥␣", "\n\r\t ")
    return [(line.removeprefix("! ").translate(visible), line[:2] == "! ") for line in lines]


@functools.cache
def compiled(source):
    from jinja2.utils import Namespace
    from transformers.utils.chat_template_utils import _compile_jinja_template

    # ggufs allows what published templates need beyond the sandbox of transformers.
    environment = _compile_jinja_template("").environment.overlay()
    environment.filters = environment.filters | {"from_json": json.loads}
    is_safe = environment.is_safe_attribute
    environment.is_safe_attribute = lambda owner, name, value: (
        (type(owner) is list and name in ("append", "pop")) or is_safe(owner, name, value)
    )
    template = environment.from_string(source)
    template.root_render_func.__globals__["Namespace"] = (Namespace, dict)
    return template


def reference(source, variables):
    """What Jinja2 gives: {"text": ...}, or {"error": ..., "parsed": ...}."""
    template = None
    try:
        template = compiled(source)
        return {"text": template.render(**DEFAULTS | json.loads(json.dumps(variables)))}
    except Exception as error:
        return {"error": repr(error), "parsed": template is not None}


class Renderer:
    def __init__(self, variant="build/asan"):
        self.program = program(f"{variant}/tests/tools/renderer")

    def render_all(self, requests):
        """A request is (source, quoted variables), and perhaps trusted ones."""
        names = ("template", "quoted", "trusted")
        lines = [json.dumps(dict(zip(names, request, strict=False))) for request in requests]
        results = run(self.program, input="\n".join(lines)).stdout.splitlines()
        assert len(results) == len(lines)
        return [json.loads(line) for line in results]

    def render(self, source, quoted=None, trusted=None):
        return self.render_all([(source, quoted, trusted)])[0]
