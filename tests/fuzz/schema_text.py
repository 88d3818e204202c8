import json
import random

from tools.schemas import random_schema, random_value

OTHERS = [
    {"pattern": r"^(?!\.)(?=.{2,9}$)[^\s\u00e9-\u{1F600}]+?(x|\x41{2,3})*$"},
    {"type": "array", "items": {"type": ["integer", "string"], "maximum": 9}, "uniqueItems": True},
    {"$id": "a/b", "$ref": "b#/$defs/a~1/0", "$defs": {"a/": [{"$anchor": "c", "format": "ipv4"}]}},
]


def seeds():
    rng = random.Random(1)
    for flags, schema in enumerate([*OTHERS, *(random_schema(rng, 2) for _ in range(60))]):
        yield bytes([flags]) + f"{json.dumps(schema)}\0{json.dumps(random_value(rng))}".encode()
