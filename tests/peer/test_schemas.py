"""Grammars against the jsonschema package: published schemas, pydantic's, and each refusal."""

import datetime
import enum
import errno
import ipaddress
import json
import re
import uuid
from typing import Annotated, Literal

import pydantic
import pytest

from tools import models
from tools.schemas import case, follow, is_valid

STRING = {"type": "string"}
DRAFT = "http://json-schema.org/draft-0{}/schema#"


def check(schema, good=(), bad=(), walks=0, **form):
    """The texts that fit and those that do not. Returns the walks."""
    (result,) = follow([case(schema, [*good, *bad], walks, **form)])
    assert not result.error
    assert [text for text, fits in zip([*good, *bad], result.fits, strict=True) if fits] == [*good]
    return result.walks


def lists_of_names(schema):
    if isinstance(schema, dict) and isinstance(schema.get("properties"), dict):
        yield list(schema["properties"])
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from lists_of_names(part)


def in_order(value, lists, n_lists):
    """Each object in the order of the `properties` that cover most of it, other names last."""
    if isinstance(value, list):
        return [in_order(item, lists, n_lists) for item in value]
    if not isinstance(value, dict):
        return value
    chosen, left = [], set(value)
    for _ in range(n_lists):
        chosen.append(max(lists, key=lambda names: (len(left.intersection(names)), -len(names))))
        left.difference_update(chosen[-1])
    names = [name for names in sorted(chosen, key=lists.index) for name in names if name in value]
    return {name: in_order(value[name], lists, n_lists) for name in [*names, *value]}


def test_published_schemas(samples):
    """An instance is tried as it is, and in two guesses at the schema's order."""
    lines = (samples / "schemas/maskbench.jsonl").read_text().splitlines()
    entries = [json.loads(line) for line in lines]
    cases = []
    for entry in entries:
        lists = [[], *lists_of_names(entry["schema"])]
        values = [in_order(test["data"], lists, n) for test in entry["tests"] for n in range(3)]
        cases.append(case(entry["schema"], map(json.dumps, values), 2))
    taken = [
        (entry, result)
        for entry, result in zip(entries, follow(cases, variant="build"), strict=True)
        if not result.error
    ]
    assert len(taken) >= 0.95 * len(entries)
    for entry, result in taken:
        fits = [any(result.fits[at : at + 3]) for at in range(0, len(result.fits), 3)]
        assert fits == [test["valid"] for test in entry["tests"]], entry["name"]
        for walk in result.walks:
            assert is_valid(entry["schema"], walk, formats=True), (entry["name"], walk)
    assert sum(len(result.walks) for _, result in taken) > 1.8 * len(taken)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    kittens: list["Cat"] = []


class Dog(pydantic.BaseModel, extra="forbid"):
    kind: Literal["dog"]
    weight: Annotated[float, pydantic.Field(gt=0, le=99.5)]


class Owner(pydantic.BaseModel):
    name: Annotated[str, pydantic.Field(min_length=1, max_length=9, pattern=r"^[A-Z]\w*$")]
    age: Annotated[int, pydantic.Field(ge=0, lt=130, multiple_of=5)] | None
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]
    place: tuple[int, bool]
    colours: set[Colour]
    lucky: frozenset[int]
    counts: dict[Colour, int]
    key: uuid.UUID
    born: datetime.date
    seen: datetime.datetime
    address: ipaddress.IPv4Address
    other_address: ipaddress.IPv6Address


def test_pydantic_reads_every_answer_to_its_schema():
    owner = Owner(
        name="Al",
        age=35,
        pet=Cat(kind="cat", kittens=[Cat(kind="cat")]),
        place=(1, True),
        colours=set(Colour),
        lucky={1, 10},
        counts={Colour.GREEN: 2},
        key=uuid.UUID(int=7),
        born="2000-02-29",
        seen="2024-01-31T10:00:00.5+01:00",
        address="10.0.0.255",
        other_address="fe80::1",
    )
    good = owner.model_dump_json(), owner.model_dump_json(indent=4)
    schema = Owner.model_json_schema()
    walks = check(schema, good, walks=20)
    assert len(walks) > 15
    for walk in walks:
        assert is_valid(schema, walk, formats=True), walk
        Owner.model_validate_json(walk)


def only(kind, **keywords):
    return {"type": kind, **keywords}


def quoted(*texts):
    return [json.dumps(text) for text in texts]


# A schema, texts that fit, and texts that do not.
EXAMPLES = {
    "any JSON": (
        "\ufeff JSON\r\n",
        ["1e-7", '{"a":[null,{}]}', "-0.5", '"\\/"'],
        ["01", "1.", "[1,]", "{a:1}", "1e999", "nul", "1 "],
    ),
    "UTF-8": (
        STRING,
        ['"é😀\x7f\U0010ffff"', r'"\ud83d\uDE00\u00e9\u0000\n"'],
        [
            b'"\xc0\xaf"',
            b'"\xe0\x9f\xbf"',
            b'"\xed\xa0\x80"',
            b'"\xf4\x90\x80\x80"',
            b'"\xc3"',
            b'"\x80"',
            '"\n"',
            r'"\ud83d"',
            r'"\ude00"',
            r'"\ud83d\u0100"',
            r'"\x41"',
            r'"\u00g9"',
        ],
    ),
    "lengths count characters": (
        only("string", minLength=2, maxLength=2),
        ['"😀é"', r'"\ud83d\ude00\n"'],
        ['"😀"', '"abc"'],
    ),
    "white space": (
        only("array"),
        ["[ 1, 2 ]", " [\n\n" + "\t" * 40 + "1]"],
        [
            "[  1]",
            "[\n\n\n1]",
            "[\n" + " " * 41 + "1]",
            "[ \n1]",
            "[\r1]",
            "[1 ,2]",
            "[\n \t1]",
            '[{"a" :1}]',
            "\n []",
        ],
    ),
    "order": (
        {"properties": {"a": {}, "b": {}, "c": {}}, "required": ["b"]},
        ['{"a":1,"b":1,"c":1}', '{"b":1,"z":1,"c":1,"y":1}'],
        ['{"b":1,"a":1}', '{"z":1,"b":1}', '{"a":1}'],
    ),
    "keys differ": (
        only("object"),
        ['{"a":{"a":1},"ab":1}'],
        ['{"a":1,"b":1,"a":1}', r'{"é":1,"\u00e9":1}'],
    ),
    "unique items": (
        only("array", items={"type": ["string", "number"]}, uniqueItems=True),
        ['[1,"1",10,1.5]'],
        ["[1,1]", "[1,1.0]", "[0,-0]", '["a","b","a"]'],
    ),
    "bounds hold once read": (
        only("number", exclusiveMinimum=0, exclusiveMaximum=1),
        ["0.9999999999999999", "0.30000000000000004"],
        ["0.99999999999999999", "0.0", "-0.0", "1"],
    ),
    "large bounds": (
        only("integer", minimum=-(2**63), exclusiveMaximum=2**63 - 1),
        [str(-(2**63)), str(2**63 - 2)],
        [str(-(2**63) - 1), str(2**63 - 1)],
    ),
    "draft 3": (
        {"$schema": DRAFT.format(3), "properties": {"a": {"required": True, "divisibleBy": 2}}},
        ['{"a":4}'],
        ["{}", '{"a":3}'],
    ),
    "draft 4": (
        {
            "$schema": DRAFT.format(4),
            "items": [{"minimum": 1, "exclusiveMinimum": True}],
            "additionalItems": False,
        },
        ["[2]"],
        ["[1]", "[2,2]"],
    ),
    "beside a reference": (
        {"$ref": "#/$defs/a~1%25", "maxLength": 1, "$defs": {"a/%": STRING}},
        ['"a"'],
        ['"ab"', "1"],
    ),
    "anchors and addresses": (
        {
            "$id": "https://example.com/root",
            "prefixItems": [{"$ref": "#here"}, {"$ref": "inner"}],
            "$defs": {
                "a": {"$anchor": "here", "const": 1},
                "b": {
                    "$id": "https://example.com/inner",
                    "$ref": "#/$defs/a",
                    "$defs": {"a": {"const": 2}},
                },
            },
        },
        ["[1,2]"],
        ["[2]", "[1,1]"],
    ),
    "words of one's own": (
        {"type": "null", "x-minimum": 1, "_uniqueItems": True, "format": "int32", "contains": {}},
        ["null"],
        ["1"],
    ),
    "zod's email": (
        only(
            "string",
            format="email",
            pattern=r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
        ),
        quoted("a.b@c.de"),
        quoted(".a@c.de", "a..b@c.de", "a!b@c.de"),
    ),
    "zod's record": (
        only(
            "object",
            propertyNames=STRING,
            additionalProperties=only("integer", minimum=1 - 2**53, maximum=2**53 - 1),
        ),
        ['{"a":9007199254740991}'],
        ['{"a":9007199254740992}'],
    ),
    "pydantic's decimal": (
        {"pattern": r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"},
        quoted("-1.50"),
        quoted("", "+."),
    ),
    "categories": (
        {"pattern": r"^\p{Lu}\P{N}[\u{1F600}-\u{1F602}]$"},
        quoted("Ñ-😁"),
        quoted("ñ-😁", "Ñ٣😁"),
    ),
    "both readings of a pattern": (
        {"pattern": r"^\w\W.$"},
        quoted("a€é"),
        quoted("é€é", "aéé", "a-\r", "a-b\n"),
    ),
    "date": (
        {"format": "date"},
        quoted("2024-02-29", "2000-02-29"),
        quoted("1900-02-29", "2023-04-31", "0000-01-01"),
    ),
    "time": ({"format": "time"}, quoted("23:59:59.25-08:00"), quoted("24:00:00Z", "10:00:00")),
    "duration": ({"format": "duration"}, quoted("P1Y2M3DT4H5M6S", "P2W"), quoted("P", "PT", "P1H")),
    "hostname": (
        {"format": "hostname"},
        quoted("a-1.b"),
        quoted("-a", "a..b", "a" * 64, "a." * 127 + "a"),
    ),
    "idn-hostname": ({"format": "idn-hostname"}, quoted("a-1.b"), quoted("ab--c", "xn--a")),
    "uri": (
        {"format": "uri"},
        quoted("http://u@[::1]:80/a%20b?c#d", "urn:a:b"),
        quoted("/a", "a:b c", "a:%2"),
    ),
    "uri-reference": (
        {"format": "uri-reference"},
        quoted("../a:b", "", "a:b"),
        quoted("1a:b", "\\"),
    ),
    "uri-template": ({"format": "uri-template"}, quoted("/a{?b,c:3}"), quoted("/a{b")),
    "pointers": (
        {"items": [{"format": "json-pointer"}, {"format": "relative-json-pointer"}]},
        ['["/a~1","1#"]'],
        ['["a"]', '["/~"]', '["","01"]'],
    ),
}


def test_examples():
    cases = [case(schema, [*good, *bad], 5) for schema, good, bad in EXAMPLES.values()]
    for (name, (_, good, bad)), result in zip(EXAMPLES.items(), follow(cases), strict=True):
        assert result.fits == [True] * len(good) + [False] * len(bad), (name, result.error)


def nested(n, wrap, schema=STRING):
    for _ in range(n):
        schema = wrap(schema)
    return schema


REFUSALS = [
    (
        errno.ENOTSUP,
        {"properties": {"a": {"contains": {}}}},
        "'contains' in the schema at '#/properties/a' cannot be enforced",
    ),
    (errno.ENOTSUP, {"unevaluatedProperties": False}, "'unevaluatedProperties'"),
    (errno.ENOTSUP, {"$dynamicRef": "#a"}, r"'\$dynamicRef'"),
    (errno.ENOTSUP, {"not": {"items": STRING}}, "'items' .* '#/not' .* has to fail"),
    (errno.ENOTSUP, {"uniqueItems": True}, "'uniqueItems' .* only if items"),
    (errno.ENOTSUP, {"format": "regex"}, "'format' .* regex"),
    (errno.ENOTSUP, {"pattern": r"(a)\1"}, "'pattern' .* back-reference"),
    (errno.ENOTSUP, {"pattern": r"\ba"}, "word boundary"),
    (errno.ENOTSUP, {"patternProperties": {"(?<=a)b": {}}}, "'patternProperties' .* look-behind"),
    (errno.ENOTSUP, {"pattern": "(?i)a"}, "flags"),
    (errno.ENOTSUP, {"$ref": "file:///other.json"}, "another document"),
    (errno.EBADMSG, {"$ref": "#/$defs/a"}, "is not there"),
    (errno.EBADMSG, {"allOf": [{"$ref": "#"}]}, "back to itself"),
    (errno.EBADMSG, {"items": {"max_length": 1}}, "'max_length' .* '#/items' .* write 'maxLength'"),
    (errno.EBADMSG, {"Type": "string"}, "write 'type'"),
    (errno.EBADMSG, {"type": "str"}, "'type' .* must be null, boolean"),
    (errno.EBADMSG, {"minItems": "1"}, "'minItems' .* whole number"),
    (errno.EBADMSG, {"properties": {"a": "string"}}, "other than a schema"),
    (errno.EBADMSG, {"pattern": "(a"}, r"a \) is missing"),
    (
        errno.EBADMSG,
        only("object", properties={"a": only("integer", minimum=0.2, maximum=0.8)}, required=["a"]),
        "'#/properties/a' allows no value",
    ),
    (errno.EBADMSG, only("object", additionalProperties=False, required=["a"]), "requires 'a'"),
    (
        errno.EBADMSG,
        only("object", properties={"a": {"$ref": "#"}}, required=["a"]),
        "no value that ends",
    ),
    (errno.EBADMSG, "[]", "must be an object"),
    (errno.EBADMSG, '{"type": "null", "type": "string"}', "duplicate"),
    (errno.ERANGE, {"maximum": 2**64}, "too large"),
    (errno.EFBIG, {"description": "a" * 2**20}, "longer than 1 MiB"),
    (errno.EFBIG, nested(200, lambda inner: {"items": inner}), "more than 128 levels"),
    (errno.EFBIG, {"pattern": "(" * 200}, "more than 128 groups"),
    (errno.EFBIG, {"pattern": "a[ab]{30}$"}, "'pattern' .* (states|steps|MiB)"),
    (errno.EFBIG, {"pattern": "(a{999}){999}"}, "repeats too much"),
    (errno.EFBIG, {"minLength": 10**6}, "100000 states"),
    (errno.EFBIG, {"multipleOf": 0.1234567}, "too many digits"),
    (errno.EFBIG, {"dependentRequired": {str(i): ["a"] for i in range(12)}}, "1024 alternatives"),
]


def test_refusals_name_the_cause():
    results = follow([case(schema) for _, schema, _ in REFUSALS])
    for (code, _, message), result in zip(REFUSALS, results, strict=True):
        assert result.code == code and re.search(message, result.error), (message, result.error)


def test_ambiguity_does_not_multiply_with_depth():
    branches = [only("object", properties={"a": {"$ref": "#"}, name: STRING}) for name in "bcd"]
    check({"anyOf": branches}, ['{"a":' * 3000 + "{}" + "}" * 3000])


def test_small_sets_of_keys_and_items_run_out_without_a_dead_end():
    keys = only("object", propertyNames={"pattern": "^[é😀😁]{1,2}$"}, minProperties=12)
    items = only(
        "array", items=only("integer", minimum=-2, maximum=12), uniqueItems=True, minItems=15
    )
    for schema in keys | {"additionalProperties": {"const": 0}}, items:
        walks = check(schema, walks=10)
        assert len(walks) == 10 and all(is_valid(schema, walk) for walk in walks)


THOUGHT = {"thought_opening": "<t>", "thought_closing": "<</t>"}


def test_thought_comes_first_and_ends_at_its_first_closing():
    good = ["1", "\n<t>any <</ text<<</t>\n\n1"]
    check(only("integer"), good, ["<t>1", "<t><</t>", "<t><</t>a<</t>1", "1<t><</t>"], **THOUGHT)
    check(only("integer"), ["a<</t>1"], ["1"], starts_in_thought=True, **THOUGHT)


def test_given_text_is_continued():
    check(only("array", maxItems=2), ["2]", ",2]"], ["[1]", ",2,3]"], given="[1")
    (result,) = follow([case(only("array"), given="[1}")])
    assert "does not fit the schema from '}' on" in result.error


def test_calls_repeat_and_content_does_not():
    call = {"opening": "f(", "schema": only("integer"), "closing": ")", "separator": ";"}
    branches = [call, call, call | {"opening": "g(", "schema": STRING}, {"schema": only("null")}]
    good = ['f(1);g("")', "null", ";".join(["f(1)"] * 100)]
    check(None, good, ['f("")', "f(1);", "f(1);null", "null;f(1)", "f(1"], branches=branches)


def test_gemmas_syntax():
    schema = only("object", properties={"a b": only("string", maxLength=4)}, required=["a b"])
    good = ['{a b:<|"|>"\n<|<|"|>}', '{a b:<|"|><|"|>,é:[1,{k:null},<|"|>\\<<|"|>]}']
    bad = ['{a b:<|"|>12345<|"|>}', '{"a b":""}', '{a b:""}', '{a b:<|"|><|"|>,k:1,k:1}']
    check(None, good, bad, 20, branches=[{"schema": schema, "is_gemma": True}])


# Temperature, top_k, top_p and min_p.
SETTINGS = [
    [0, 40, 0.95, 0.05],
    [0.8, 40, 0.95, 0.05],
    [1, 0, 1, 0.1],
    [1, 0, 0.9, 0],
    [2, 200, 1, 0],
    [1, 0, 0.7, 0.2],
    [1, 5, 0.5, 0.3],
]
RECORD = only(
    "object",
    properties={
        "name": only("string", minLength=2, maxLength=9),
        "code": only("string", pattern="^[a-f ]{12,19}[é-😀]$"),
        "tags": only("array", items={"enum": ["on", "one", "öñ"]}, uniqueItems=True),
    },
    required=["name", "code"],
    maxProperties=4,
)


@pytest.mark.parametrize("vocabulary", ["generated", "real"])
def test_sampling_is_as_if_every_token_were_tried(vocabulary, request, tmp_path):
    """The tool compares the two at each token, and the whole mask too."""
    is_real = vocabulary == "real"
    model = (
        request.getfixturevalue("real_model")
        if is_real
        else models.tiny(tmp_path / "m.gguf", n_vocab=1500)
    )
    thought = {"thought_opening": "", "thought_closing": "e", "starts_in_thought": True}
    marked = [{"opening": "<|im_start|>", "schema": RECORD, "is_gemma": True}]
    n_walks = 1 if is_real else 2
    cases = [case(RECORD, walks=n_walks, settings=one) for one in SETTINGS[:: 1 + 2 * is_real]]
    cases += [case(only("integer", maximum=-5), walks=n_walks, settings=SETTINGS[3], **thought)]
    cases += [
        case(None, walks=n_walks, settings=SETTINGS[1], branches=marked, marker="<|im_start|>")
    ]
    results = follow(cases, model, "build" if is_real else "build/asan")
    walks = [walk for result in results[:-2] for walk in result.walks]
    assert walks and all(is_valid(RECORD, walk) for walk in walks)
    assert all(int(walk.partition(b"e")[2]) <= -5 for walk in results[-2].walks)
