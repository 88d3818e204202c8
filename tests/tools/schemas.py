"""Asking our grammars, and the jsonschema package, what fits a schema; and random schemas."""

import functools
import itertools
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


NAMES = ["a", "b", "ab"]
SCALARS = [None, True, False, -1, 0, 1, 2, 3, 10, -0.5, 0.25, 1.5, "", "a", "b", "ab", "é😀", '"\n']
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["a", "^a", "b$", "^.$", "^[ab]{1,2}$", r"^\w*$", r"\W"]


def random_value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind < 2:
        return rng.choice(SCALARS)
    if kind == 2:
        return [random_value(rng, rng.randrange(depth)) for _ in range(rng.randrange(4))]
    names = rng.sample([*NAMES, "c"], rng.randrange(depth + 2))
    return {name: random_value(rng, rng.randrange(depth)) for name in names}


def random_schema(rng, depth=3, may_recur=False):
    """A reference to the root stands only within an item or a property."""
    if depth == 0 or rng.random() < 0.08:
        return rng.choice([True, False, {}, {"type": rng.choice(TYPES)}])

    def same():
        return random_schema(rng, depth - 1, may_recur)

    def inner():
        return random_schema(rng, depth - 1, True)

    def some(items):
        return rng.sample(items, rng.randint(1, 2))

    makers = {
        "type": lambda: some(TYPES),
        "enum": lambda: [random_value(rng, 1) for _ in range(rng.randint(1, 5))],
        "const": lambda: random_value(rng),
        "pattern": lambda: rng.choice(PATTERNS),
        "multipleOf": lambda: rng.choice([1, 2, 3, 10, 0.5, 0.75]),
        "prefixItems": lambda: [inner() for _ in range(rng.randint(1, 2))],
        "uniqueItems": lambda: True,
        "properties": lambda: {name: inner() for name in some(NAMES)},
        "patternProperties": lambda: {pattern: inner() for pattern in some(PATTERNS[:5])},
        "required": lambda: some(NAMES),
        "dependentRequired": lambda: {rng.choice(NAMES): some(NAMES)},
        "dependentSchemas": lambda: {rng.choice(NAMES): same()},
        "propertyNames": lambda: rng.choice(
            [{"enum": NAMES}, {"maxLength": 1}, {"pattern": "^[ab]$"}]
        ),
    }
    for name in "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum":
        makers[name] = lambda: rng.choice([-1, 0, 0.25, 1, 2.5, 10])
    for name in itertools.product(["min", "max"], ["Length", "Items", "Properties"]):
        makers["".join(name)] = lambda: rng.randrange(4)
    makers |= dict.fromkeys(["items", "additionalProperties"], inner)
    makers |= dict.fromkeys(["not", "if", "then", "else"], same)
    for name in "allOf", "anyOf", "oneOf":
        makers[name] = lambda: [same() for _ in range(rng.randint(1, 3))]
    if may_recur:
        makers["$ref"] = lambda: "#"
    likely = [*makers, *["type", "properties", "required", "oneOf", "not", "items"] * 2]
    return {name: makers[name]() for name in rng.sample(likely, rng.randint(1, 2 + depth))}
