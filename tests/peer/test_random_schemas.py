"""Seeded random schemas, patterns and bounds against jsonschema, Python's re and exact fractions.

GGUFS_SCHEMAS=20000 makes a longer run."""

import itertools
import json
import os
import random
import re
from fractions import Fraction

from tools.schemas import case, follow, is_valid, random_schema, random_value

N = int(os.environ.get("GGUFS_SCHEMAS", 300))


def orders(value):
    """Each way to write the value, as to the order of its keys."""
    if isinstance(value, list):
        return [list(items) for items in itertools.product(*map(orders, value))]
    if not isinstance(value, dict):
        return [value]
    return [
        dict(zip(names, values, strict=True))
        for names in itertools.permutations(value)
        for values in itertools.product(*(orders(value[name]) for name in names))
    ]


def is_disputed(schema, value):
    """JavaScript and Python differ on whether é is a letter, and on $ before a line break."""
    return "pattern" in json.dumps(schema) and re.search(r"\\u00e9|\\n", json.dumps(value))


def test_random_schemas_take_just_what_jsonschema_takes():
    rng = random.Random(1)
    trials, cases = [], []
    for _ in range(N):
        schema = random_schema(rng)
        values = [orders(random_value(rng)) for _ in range(12)]
        style = rng.choice([{}, {"indent": 2}, {"separators": ",:", "ensure_ascii": False}])
        trials.append((schema, values))
        cases.append(case(schema, [json.dumps(one, **style) for ways in values for one in ways], 5))
    n_taken = n_walks = 0
    for (schema, values), result in zip(trials, follow(cases), strict=True):
        if result.error and not re.search("allows no value", result.error):
            assert re.search("be enforced|alternatives", result.error), (schema, result.error)
            continue
        n_taken += 1
        verdicts = iter(result.fits or itertools.repeat(False))
        for ways in values:
            fits = any([next(verdicts) for _ in ways])
            valid = is_valid(schema, json.dumps(ways[0]))
            assert fits == valid or (valid and is_disputed(schema, ways[0])), (schema, ways[0])
        for walk in result.walks:
            assert is_valid(schema, walk), (schema, walk)
            n_walks += 1
    assert n_taken > 0.7 * N and n_walks > 2 * N


def random_pattern(rng, depth=3):
    def atom():
        if depth and rng.random() < 0.3:
            return f"({rng.choice(['', '?:'])}{random_pattern(rng, depth - 1)})"
        return rng.choice(
            ["a", "b", "1", ".", "[ab]", "[^a]", "[a-c1]", r"\d", r"\w", r"\S", r"\-"]
        )

    def part():
        if depth == 3 and rng.random() < 0.15:
            return f"({rng.choice(['?=', '?!'])}{random_pattern(rng, 1)})"
        if rng.random() < 0.15:
            return rng.choice("^$")
        return atom() + rng.choice(["", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "+?"])

    branches = ["".join(part() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 2))]
    return "|".join(branches)


def test_random_patterns_match_as_pythons_do():
    rng = random.Random(2)
    texts = ["".join(letters) for n in range(4) for letters in itertools.product("ab1- ", repeat=n)]
    patterns = [rng.choice(["{}", "^({})$"]).format(random_pattern(rng)) for _ in range(N // 3)]
    tried = [rng.sample(texts, 40) for _ in patterns]
    cases = [
        case({"type": "string", "pattern": pattern}, map(json.dumps, some))
        for pattern, some in zip(patterns, tried, strict=True)
    ]
    n_taken = 0
    for pattern, some, result in zip(patterns, tried, follow(cases), strict=True):
        if not result.error or "allows no value" in result.error:
            expected = [bool(re.search(pattern, text)) for text in some]
            assert (result.fits or [False] * len(some)) == expected, pattern
            n_taken += 1
    assert n_taken > 0.9 * len(patterns)


def random_number(rng):
    whole = rng.choice([0, 0, 1, 9, 10, 100, 120, rng.randrange(2000)])
    fraction = rng.choice(["", "", "", ".0", ".5", ".50", ".05", ".25", ".125", ".999", ".001"])
    return (
        "-" if rng.random() < 0.3 and whole + float(f"0{fraction}") else ""
    ) + f"{whole}{fraction}"


def test_bounds_and_multiples_are_exact():
    rng = random.Random(3)
    tests = {
        "minimum": lambda x, bound: x >= bound,
        "maximum": lambda x, bound: x <= bound,
        "exclusiveMinimum": lambda x, bound: x > bound,
        "exclusiveMaximum": lambda x, bound: x < bound,
        "multipleOf": lambda x, divisor: x % divisor == 0,
    }
    divisors = ["1", "3", "7", "10", "20", "25", "60", "100", "1000", "0.5", "0.01", "0.025", "1.5"]
    cases, expected = [], []
    for _ in range(N // 3):
        name, is_negated = rng.choice(list(tests)), rng.random() < 0.3
        bound = rng.choice(divisors) if name == "multipleOf" else random_number(rng)
        keyword = f'"not": {{"{name}": {bound}}}' if is_negated else f'"{name}": {bound}'
        texts = [bound, *(random_number(rng) for _ in range(40))]
        cases.append(case(f'{{"type": "number", {keyword}}}', texts))
        expected.append([tests[name](Fraction(x), Fraction(bound)) != is_negated for x in texts])
    for one, verdicts, result in zip(cases, expected, follow(cases), strict=True):
        assert result.fits == verdicts, one["branches"]
