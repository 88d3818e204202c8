"""Asking our grammars, and the jsonschema package, what fits a schema."""

import functools
import json
from dataclasses import dataclass, field
from fractions import Fraction

import jsonschema

from tools.running import program, run


def case(schema, texts=(), walks=0, **more):
    """For `follow`. A text is bytes or a string, and so may the schema be."""
    branches = [{"schema": schema}] if "branches" not in more else more.pop("branches")
    return more | {
        "branches": [branch | {"schema": spelled(branch["schema"])} for branch in branches],
        "texts": [(text.encode() if isinstance(text, str) else text).hex() for text in texts],
        "walks": walks,
    }


def spelled(schema):
    return schema if isinstance(schema, str) else json.dumps(schema)


@dataclass
class Result:
    code: int = 0
    error: str = ""
    fits: list = field(default_factory=list)
    walks: list = field(default_factory=list)  # those that came to an end


def follow(cases, model=None, variant="build/asan"):
    """A Result for each case; see tests/tools/matcher.c."""
    tool = program(f"{variant}/tests/tools/matcher")
    done = run(tool, *filter(None, [model]), input="\n".join(map(json.dumps, cases)), check=False)
    results = [Result(**json.loads(line)) for line in done.stdout.splitlines()]
    assert done.returncode == 0, (done.stderr[-3000:], cases[len(results) :][:1])
    assert len(results) == len(cases)
    for result in results:
        result.walks = [bytes.fromhex(walk) for walk in result.walks if walk is not None]
    return results


def without_twins(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key repeats in {pairs}"
    return dict(pairs)


def multiple_of(validator, divisor, instance, _):
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{instance} is no multiple of {divisor}")


@functools.cache
def exact(draft):
    """The package divides floats, and so finds that 0.07 is no multiple of 0.01."""
    return jsonschema.validators.extend(draft, {"multipleOf": multiple_of})


def is_valid(schema, text, formats=False):
    """Also insists on strict UTF-8, whole surrogate pairs and keys that differ."""
    text = text.decode() if isinstance(text, bytes) else text
    value = json.loads(text, object_pairs_hook=without_twins)
    json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    draft = jsonschema.validators.validator_for(schema)
    checker = draft.FORMAT_CHECKER if formats else None
    return exact(draft)(schema, format_checker=checker).is_valid(value)
