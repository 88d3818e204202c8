"""put with a value, and rm, mv and cp with patterns."""

import pytest

from tools import craft, models
from tools.editing import NAME, cat, complaint, ctl, write_model
from tools.saving import contents
from tools.specimens import ARCHITECTURE, numbered_tensors, write_shards

KEYS = [
    ("test.a1", "i32[]", [1, 2]),
    ("test.a2", "string", "\ufeff1.10\r"),
    ("test.b1", "f64", 0.1),
    ("test.[ab]1", "u8", 7),
    ("general.alignment", "u32", 32),
]


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "m.gguf", keys=KEYS)


def key_names(model):
    return [name for name, _, _ in contents(model)[0]]


def assert_one_step(model, original):
    assert len(cat(model, "info/history").splitlines()) == 1
    ctl(model, "undo")
    assert model.read_bytes() == original


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["two words"], "two words"),
        (["line\n"], "line\n"),
        ([""], ""),
        (["-3"], -3),
        (["-.5"], -0.5),
        (["--", "-o"], "-o"),
        (["-12", "-o", "spare=0"], -12),
    ],
)
def test_put_takes_the_value_as_an_argument(ggufs, model, words, expected):
    ggufs("put", model, "metadata/test.new", *words, input="not this")
    assert contents(model)[0][-1][::2] == ("test.new", expected)


def test_put_prints_the_findings_that_it_caused_and_no_others(ggufs, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", n_layers=1)
    caused = ggufs("put", model, "metadata/tokenizer.ggml.eos_token_id", "99999")
    assert b"99999" in caused.stderr and caused.stdout == b""
    assert caused.stderr == ggufs("check", model, check=False).stdout
    assert ggufs("put", model, NAME, "harmless").stderr == b""


@pytest.mark.parametrize(
    ("patterns", "removed"),
    [
        (["test.a*"], ["test.a1", "test.a2"]),
        (["test.?1", "test.a*", "test.a1"], ["test.a1", "test.a2", "test.b1"]),
        (["test.[ab]1"], ["test.[ab]1"]),
        (["test.[ba]1"], ["test.a1", "test.b1"]),
        (["general.*"], ["general.architecture", "general.name"]),
    ],
)
def test_rm_takes_patterns(ggufs, model, patterns, removed):
    original, before = model.read_bytes(), key_names(model)
    ggufs("rm", model, *(f"metadata/{pattern}" for pattern in patterns))
    assert key_names(model) == [name for name in before if name not in removed]
    assert_one_step(model, original)


@pytest.mark.parametrize(
    ("old", "new", "renamed"),
    [
        ("test.a1", "my%2Fkey", {"test.a1": "my/key"}),
        ("test.b?", "other.b", {"test.b1": "other.b"}),
        ("test.a*", "x.*.y", {"test.a1": "x.1.y", "test.a2": "x.2.y"}),
        ("t?st.*[2]", "*", {"test.a2": "a"}),
        ("test.[ab]1", "test.*", {"test.[ab]1": "test.*"}),
    ],
)
def test_mv_keeps_value_type_and_place(ggufs, model, old, new, renamed):
    original, keys = model.read_bytes(), contents(model)[0]
    ggufs("mv", model, f"metadata/{old}", f"metadata/{new}")
    assert contents(model)[0] == [(renamed.get(name, name), *rest) for name, *rest in keys]
    assert_one_step(model, original)


def test_mv_onto_itself_keeps_the_key(ggufs, model):
    original = model.read_bytes()
    for new in "metadata/test.a1", "metadata/test%2Ea1":
        ggufs("mv", model, "metadata/test.a1", new)
    assert model.read_bytes() == original


def test_mv_renames_the_tensors_of_all_shards_in_one_step(ggufs, tmp_path):
    tensors = numbered_tensors(6)
    shards = write_shards(tmp_path / "set", [tensors[:2], tensors[2:4], tensors[4:]])
    originals, data = [shard.read_bytes() for shard in shards], contents(shards[2])[1]
    ggufs("mv", shards[1], "tensors/t*", "tensors/model.*")
    renamed = [shard.read_bytes() for shard in shards]
    assert contents(shards[2])[1] == [("model.4", data[0][1]), ("model.5", data[1][1])]
    assert ggufs("ls", shards[0], "tensors").stdout.split() == [b"model.%d" % i for i in range(6)]
    for command, expected in ("undo", originals), ("redo", renamed):
        ctl(shards[0], command)
        assert [shard.read_bytes() for shard in shards] == expected


@pytest.mark.parametrize("order", "<>")
def test_cp_copies_keys_exactly(ggufs, model, tmp_path, order):
    keys = [ARCHITECTURE, ("test.a1", "string", "no list"), ("test.own", "u8", 1)]
    target = craft.write(tmp_path / "to.gguf", keys, numbered_tensors(1), order=order)
    original, source = target.read_bytes(), model.read_bytes()
    ggufs("cp", model, "metadata/test.a*", "metadata/*.b1", target)
    copied = [key for key in contents(model)[0] if key[0] in ("test.a1", "test.a2", "test.b1")]
    assert sorted(contents(target)[0][1:]) == [*copied, ("test.own", ["UINT8"], 1)]
    assert model.read_bytes() == source
    assert_one_step(target, original)


def test_cp_mends_a_tokenizer_under_an_overlay(ggufs, tmp_path, llama):
    good, bad = models.tiny(tmp_path / "good.gguf"), models.tiny(tmp_path / "bad.gguf")
    assert b"error: " in ggufs("rm", bad, "metadata/tokenizer.*").stderr
    broken, option = bad.read_bytes(), f"overlay={tmp_path}/edits"
    ggufs("cp", "-o", option, good, "metadata/tokenizer.*", bad)
    assert bad.read_bytes() == broken
    ctl(bad, "apply", option)
    assert contents(bad) == contents(good) and llama.loads(bad)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("rm m.gguf metadata/test.a1 metadata/lost*", "metadata/lost*: no such file"),
        ("rm m.gguf metadata/test.a1 metadata/general.alignment", "where every tensor lies"),
        ("rm m.gguf metadata/test.a1 tensors/*", "overlay"),
        ("rm m.gguf metadata/test.a1 info/*", "fixed part of the tree"),
        ("mv m.gguf metadata/test.a* metadata/one", "give each name one *"),
        ("mv m.gguf metadata/*.a* metadata/*", "give each name one *"),
        ("mv m.gguf metadata/test.a1 tensors/c", "in one directory"),
        ("mv m.gguf metadata/test.a1 test.c", "in one directory"),
        ("mv m.gguf metadata/test.[ab]*1 metadata/test.a*1", "another match"),
        ("mv m.gguf metadata/test.* metadata/split.*", "ties shards together"),
        ("mv m.gguf tensors/a tensors/b", "has a tensor 'b' already"),
        ("mv m.gguf ctl control", "only keys and tensors"),
        (
            "cp from.gguf metadata/general.name model.gguf m.gguf",
            "only keys and tensors can be copied",
        ),
        ("cp from.gguf metadata/lost m.gguf", "metadata/lost: no such file"),
        ("cp lost.gguf metadata/* m.gguf", "lost.gguf does not exist"),
        ("cp -o ro from.gguf metadata/* m.gguf", "read-only"),
    ],
)
def test_a_call_that_fails_changes_nothing(model, tmp_path, call, words):
    original = model.read_bytes()
    craft.write(tmp_path / "from.gguf", [("general.name", "string", "x")], [craft.Tensor("a", [1])])
    assert words in complaint(*call.split(), cwd=tmp_path)
    assert model.read_bytes() == original
