"""JSON takes memory in proportion to its text, whatever its shape."""

import json

import pytest

from tools import craft, models
from tools.paths import GGUFS
from tools.running import run
from tools.talking import Talk

MIB = 1 << 20


def within(n_bytes, *arguments, **options):
    return run("prlimit", f"--data={n_bytes}", "--cpu=20", GGUFS, *arguments, **options)


def many(item, n_bytes=4 * MIB):
    return "[" + ",".join([item] * (n_bytes // (len(item) + 1))) + "]"


@pytest.mark.parametrize("item", ["{}", "[]", '""', "0"])
@pytest.mark.parametrize(
    ("path", "form", "cause"),
    [
        ("metadata.json", '{"new": %s}', "a new key needs a type"),
        ("metadata/nested", "[%s]\n", "an array is no u8"),
    ],
)
def test_refusing_keys_takes_little_memory(tmp_path, item, path, form, cause):
    model = craft.write(tmp_path / "m.gguf", [("nested", "u8[][]", [[1]])])
    done = within(24 * MIB, "put", model, path, input=form % many(item), check=False)
    assert done.returncode == 1 and cause in done.stderr.decode()


def test_a_vocabulary_saves_in_a_few_times_its_size(tmp_path):
    tokens = [f'\u0120t{i}"\\'[: 3 + i % 8] for i in range(260_000)]
    types = [i % 7 for i in range(len(tokens))]
    keys = [("tokenizer.ggml.tokens", "string[]", tokens)]
    keys += [("tokenizer.ggml.token_type", "i32[]", types)]
    text = json.dumps({name: values for name, _, values in keys}, ensure_ascii=False)
    model = craft.write(tmp_path / "m.gguf")
    within(32 * MIB, "put", "-o", "no_history,spare=0", model, "metadata.json", input=text)
    assert model.read_bytes() == craft.craft(keys)


@pytest.mark.parametrize(
    "tools",
    [many("{}", 15 * MIB), many("0"), "[" * 900 + many("0", 100_000) + "]" * 900],
    ids=["objects", "numbers", "deep"],
)
def test_a_conversation_of_too_many_values_is_refused(mount, tmp_path, tools):
    model = models.tiny(tmp_path / "m.gguf", template=models.CHATML)
    text = f'{{"messages": [], "tools": {tools}}}'
    done = within(48 * MIB, "render", model, input=text, check=False)
    assert done.returncode == 1 and b"too many JSON values" in done.stderr
    mounted = mount(model)
    with pytest.raises(OSError, match="too large"):
        (mounted / "infer/conversation.json").write_text(text)
    assert "too many JSON values" in mounted.errors()


def test_a_long_conversation_with_many_tools_is_taken(mount, tmp_path):
    fields = {f"field{i}": {"type": "string", "description": "[{,"} for i in range(20)}
    tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": fields}}}
    given = {"messages": [{"role": "user", "content": "a, " * 50}] * 40_000, "tools": [tool] * 1000}
    talk = Talk(mount(models.tiny(tmp_path / "m.gguf")))
    (talk / "conversation.json").write_text(json.dumps(given))
    assert json.loads((talk / "conversation.json").read_text()) == given
