"""A short template in each family's way of calling tools, models that carry one, and the driver of
tests/tools/replier.c."""

import functools
import json
import re

import numpy as np

from tools import models
from tools.models.vocabularies import CONTROL, NORMAL, byte_characters
from tools.running import program, run
from tools.talking import END, FIRST_BYTE

MARKER = re.compile(r'<\|[\w"]+\|?>|<\w+\|>|</?(?:think|tool_call|s)>|\[/?[A-Z_]+\]')
CHARACTERS = byte_characters()
BYTES = {character: byte for byte, character in enumerate(CHARACTERS)}


def template(call, *, opening="<|im_start|>", closing="<|im_end|>", thought="", prompt="", more=""):
    """`call` writes f, a function with a name and arguments, of the call c."""
    return (
        more + "{% if tools %}{{ tools|tojson }}{% endif %}"
        "{% for m in messages %}" + opening + "{{ m.role }}:"
        "{% if m.reasoning_content %}" + thought + "{% endif %}{{ m.content }}"
        "{% for c in m.tool_calls %}{% set f = c.function %}" + call + "{% endfor %}"
        "{{ m.tool_call_id }}" + closing + "{% endfor %}"
        "{% if add_generation_prompt %}" + opening + "assistant:" + prompt + "{% endif %}"
    )


THINK = "<think>\n{{ m.reasoning_content }}\n</think>\n\n"
GEMMA_VALUE = """{% macro v(x) %}
{%- if x is string %}<|"|>{{ x }}<|"|>
{%- elif x is mapping %}{{ '{' }}{% for k in x %}{{ k }}:{{ v(x[k]) }}{{ ',' if not loop.last }}
{%- endfor %}}{% elif x is sequence %}[{% for y in x %}{{ v(y) }}{{ ',' if not loop.last }}
{%- endfor %}]{% else %}{{ x|tojson }}{% endif %}{% endmacro %}"""
SHORT_ID = "{{ raise_exception('9 characters') if c.id|length != 9 }}"
TEMPLATES = {
    "hermes": template("<tool_call>\n{{ f|tojson }}\n</tool_call>", thought=THINK),
    "qwen-xml": template(
        "<tool_call>\n<function={{ f.name }}>\n{% for k, x in f.arguments|items %}"
        "<parameter={{ k }}>\n{{ x|tojson if x is iterable and x is not string else x }}\n"
        "</parameter>\n{% endfor %}</function>\n</tool_call>",
        thought=THINK,
    ),
    "llama": template(
        "{{ {'name': f.name, 'parameters': f.arguments}|tojson }}",
        more="{# <|start_header_id|>ipython <|python_tag|> #}",
    ),
    "nemo": template(
        SHORT_ID + "{{ '[TOOL_CALLS][' if loop.first else ', ' }}"
        "{{ dict(f, id=c.id)|tojson }}{{ ']' if loop.last }}"
    ),
    "mistral-small": template(
        SHORT_ID + "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}[ARGS]{{ f.arguments|tojson }}"
    ),
    "ministral": template("[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments|tojson }}"),
    "gemma": template(
        "<|tool_call>call:{{ f.name }}{{ v(f.arguments) }}<tool_call|>",
        thought="<|channel>thought\n{{ m.reasoning_content }}\n<channel|>",
        more=GEMMA_VALUE,
    ),
    "gpt-oss": "{{ reasoning_effort }}{% if tools %}{{ tools|tojson }}{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant"
    "{% endif %}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    "<|channel|>commentary to=functions.{{ f.name }} <|constrain|>json<|message|>"
    "{{ f.arguments|tojson }}<|call|>{% else %}{{ '<|channel|>final' if m.role == 'assistant' }}"
    "<|message|>{{ m.content }}<|end|>{% endif %}{% endfor %}{# <|return|> #}"
    "{% if add_generation_prompt %}<|start|>assistant{% endif %}",
}


def plan_with(source, texts=(), **options):
    """A vocabulary of bytes, the template's markers as control tokens, and these texts."""
    plan = models.blueprint(vocabulary="bpe", template=source, n_layers=1, n_vocab=400, **options)
    tokens = plan.keys["tokenizer.ggml.tokens"][1]
    types = plan.keys["tokenizer.ggml.token_type"][1]
    free = iter(range(len(tokens) - 1, FIRST_BYTE + 256, -1))
    for text in [*MARKER.findall(source or ""), *texts]:
        if spelt(text) not in tokens:
            at = next(free)
            tokens[at], types[at] = spelt(text), CONTROL if MARKER.fullmatch(text) else NORMAL
    del plan.keys["tokenizer.ggml.merges"][1][1:]
    return plan


def spelt(text):
    return "".join(CHARACTERS[byte] for byte in text.encode())


def carrying(path, source, **options):
    return models.write(path, plan_with(source, **options))


def saying(path, source, pieces):
    """A model that answers anything with these tokens, which all differ, and then ends.

    As talking.reciting. After any other token, its first choice is the first piece."""
    plan = plan_with(source, pieces)
    ids = [plan.keys["tokenizer.ggml.tokens"][1].index(spelt(piece)) for piece in pieces]
    assert len(set(ids)) == len(ids) < plan.shape.width
    values = {name: np.zeros(dims[::-1]) for name, dims in plan.tensors.items()}
    values["output_norm.weight"] += 1
    values["token_embd.weight"][:, 0] = 1
    values["token_embd.weight"][ids] = np.eye(plan.shape.width)[1 : len(ids) + 1]
    values["output.weight"][[*ids, END], range(len(ids) + 1)] = 4
    return models.write(path, plan, values=values)


@functools.cache
def replier():
    return program("build/asan/tests/tools/replier")


def ask_all(lines):
    """A line is (model, request, answers). A result has "error", or "prompt", "controls", and for
    each answer its "parts"."""
    asked = [{"model": str(m), "request": request, "answers": a} for m, request, a in lines]
    done = run(replier(), input="\n".join(map(json.dumps, asked)))
    results = [json.loads(line) for line in done.stdout.splitlines()]
    for line, result in zip(asked, results, strict=True):
        if "error" not in result:
            for answer, ways in zip(line["answers"], result["parts"], strict=True):
                assert len(ways) == 1, f"the parts of {answer!r} depend on the cuts: {ways[:2]}"
            result["parts"] = [[tuple(part) for part in ways[0]] for ways in result["parts"]]
            result["prompt"] = bytes(BYTES[c] for c in "".join(result["tokens"])).decode()
            result["controls"] = [token for token in result["tokens"] if MARKER.fullmatch(token)]
    return results


def ask(model, request, answers=()):
    return ask_all([(model, request, list(answers))])[0]
