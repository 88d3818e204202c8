"""The option `schema` through a mount and `ggufs run`, judged by the jsonschema package."""

import json

import pytest

from tools import models
from tools.schemas import is_valid
from tools.talking import Talk, reciting

PERSON = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 12},
        "age": {"type": "integer", "minimum": 0, "maximum": 120},
        "born": {"type": "string", "format": "date"},
        "pets": {"type": "array", "items": {"enum": ["cat", "dog", "🐟"]}, "uniqueItems": True},
    },
    "required": ["name", "age", "born", "pets"],
    "additionalProperties": False,
}


@pytest.fixture
def talk(mount, tmp_path):
    """Random weights, which know nothing of JSON."""
    model = models.tiny(tmp_path / "m.gguf")
    return Talk(mount(model, "ro"), schema=json.dumps(PERSON), max_tokens=-1, context=2048)


@pytest.mark.parametrize("top_k", [40, 0])
def test_every_answer_fits(talk, top_k):
    answers = {talk.ask("a b", seed=seed, top_k=top_k) for seed in range(10)}
    assert len(answers) == 10 and all(is_valid(PERSON, answer, formats=True) for answer in answers)


def test_guessing_changes_nothing(mount, tmp_path):
    """The answer repeats itself, so guesses are made, and the schema ends it within a right one."""
    schema = json.dumps({"type": "string", "pattern": "^(abc){20}a$"})
    talk = Talk(mount(reciting(tmp_path / "m.gguf", b"abc", end=5 + ord("a")), "ro"), schema=schema)
    plain = talk.ask("x", temperature=0, draft=0)
    assert talk.ask("x", draft="") == plain and json.loads(plain) == "abc" * 20 + "a"
    assert talk.stats()["accepted_tokens"] > 0


def test_answer_that_fits_is_left_alone(mount, tmp_path):
    talk = Talk(mount(reciting(tmp_path / "m.gguf", b"-12.5"), "ro"), temperature=0)
    assert talk.ask("x") == talk.ask("x", schema="json") == "-12.5"


def test_refused_schema_is_not_stored(mount, tmp_path):
    mounted = mount(models.tiny(tmp_path / "m.gguf"), "ro")
    talk = Talk(mounted, schema="json")
    with pytest.raises(OSError):
        talk.set(schema='{"items": {"contains": {}}}')
    assert "'contains' in the schema at '#/items'" in mounted.errors()
    assert talk.option("schema") == "json"


@pytest.mark.parametrize("top_k", [40, 0])
def test_schema_too_costly_to_follow_fails_the_answer(talk, top_k):
    """Each of 900 alternatives may go on with each of 100 properties."""
    common = {"type": "object", "properties": dict.fromkeys(map(str, range(100)), True)}
    twins = [{"minProperties": 2, "maxProperties": 2 + i} for i in range(900)]
    schema = json.dumps(common | {"additionalProperties": False, "anyOf": twins})
    assert "for one token" in talk.refusal("a", schema=schema, top_k=top_k, min_p=0, max_tokens=60)


def test_real_model_answers_in_form(ggufs, real_model):
    options = f"schema={json.dumps(PERSON)},seed=1"
    answer = ggufs("run", "-o", options, real_model, "Describe Ada, who is 36, in JSON.").stdout
    assert is_valid(PERSON, answer, formats=True)
