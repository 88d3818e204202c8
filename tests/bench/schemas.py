"""What a schema adds to decoding with a vocabulary of 262,144 tokens, and to the first token."""

import json
import statistics
import tempfile
import time
from pathlib import Path

from tools.models import real
from tools.mounting import Mount
from tools.talking import Talk

N_ROUNDS = 7
N_TOKENS = 96
STORY = "Tell a long story about a lighthouse."


def many(items):
    """Longer than the answer may get."""
    return {"type": "array", "items": items, "minItems": N_TOKENS}


def matching(pattern):
    return {"type": "string", "pattern": pattern}


FIELDS = {
    "name": {"type": "string"},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["keeper", "sailor", "cook"]},
    "story": {"type": "string", "maxLength": 200},
}
PEOPLE = many({"type": "object", "properties": FIELDS, "required": list(FIELDS)})
# Each but the first asks for a story, and is held to what the model does not want to write.
TASKS = {
    "records": ("List the people of a lighthouse as JSON, with name, age, role and story.", PEOPLE),
    "free text": (STORY, {"type": "string", "minLength": 2000}),
    "enum of 1000": (STORY, many({"enum": [f"q{n * 7919:x}z" for n in range(1000)]})),
    "hex digits": (STORY, matching("^[0-9a-f]{2000}$")),
    "Cyrillic": (STORY, matching("^[а-я ]{2000}$")),
    "counted words": (STORY, matching(r"^(\S+ ){200}$")),
    "short counts": (STORY, many(matching(r"^\S{12}$"))),
}
SAMPLERS = {
    "default": {"top_k": "", "top_p": "", "min_p": ""},
    "top_k=0": {"top_k": 0, "top_p": 0.95, "min_p": 0.05},
    "no filter": {"top_k": 0, "top_p": 1, "min_p": 0},
}


def rate(talk, message, schema):
    talk.ask(message, schema=schema, ignore_eos=not schema)
    stats = talk.stats()
    assert stats["generated_tokens"] == N_TOKENS
    return stats["decode_rate"]


def added(talk, message, schema):
    rounds = range(N_ROUNDS)
    return (
        statistics.median(rate(talk, message, "") / rate(talk, message, schema) for _ in rounds) - 1
    )


def first_token_ms(talk, schema):
    talk.set(schema=schema, max_tokens=1)
    start = time.perf_counter()
    talk.ask(STORY)
    return 1000 * (time.perf_counter() - start)


def report_first_token(talk):
    talk.ask(STORY, max_tokens=1)
    people = json.dumps(PEOPLE)
    once = first_token_ms(talk, people)
    plain, later = (
        statistics.median(first_token_ms(talk, schema) for _ in range(N_ROUNDS))
        for schema in ("", people)
    )
    print(f"first token: {plain:.0f} ms with no schema, {later:.0f} ms with one,", end=" ")
    print(f"{once:.0f} ms the first time, which indexes the vocabulary")


def main():
    if not real.GEMMA3.exists():
        raise SystemExit(f"{real.GEMMA3} is missing; run .ci/deps ci")
    with (
        tempfile.TemporaryDirectory() as folder,
        Mount(real.GEMMA3, Path(folder) / "mnt", "ro", "seed=1", "draft=0") as mounted,
    ):
        talk = Talk(mounted)
        report_first_token(talk)
        print(f"time that a schema adds to a token, {real.GEMMA3.stem} (target: under 5%)")
        for name, (message, schema) in TASKS.items():
            print(f"{name:<15}", end="")
            for label, options in SAMPLERS.items():
                talk.set(max_tokens=N_TOKENS, **options)
                print(f"  {label} {added(talk, message, json.dumps(schema)):+6.1%}", end="")
            print(flush=True)
