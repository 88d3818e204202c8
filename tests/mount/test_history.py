"""undo, redo, revert and compact, and how a history knows its model."""

import os
import random
import shutil
from datetime import UTC, datetime

import pytest

from tools.craft import craft
from tools.editing import (
    LONG,
    NAME,
    TEMPLATE,
    cat,
    complaint,
    ctl,
    flags,
    model_bytes,
    put,
    write_model,
)
from tools.saving import shell
from tools.specimens import ARCHITECTURE, names

UNDO_BYTES = 16 << 20


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "m.gguf")


def has_nothing_to_undo(model):
    return "nothing to undo" in complaint("ctl", model, "undo")


def test_undo_and_redo_give_back_the_very_bytes_of_each_step(model, ggufs, state_home):
    states = []
    for command, *arguments, text in [
        ("put", NAME, "other"),
        ("put", TEMPLATE, LONG),
        ("ctl", "compact", ""),
        ("rm", NAME, ""),
        ("ctl", "revert", ""),
        ("put", NAME, LONG),
    ]:
        states.append(model.read_bytes())
        ggufs(command, model, *arguments, input=text)
    assert b"__SPARE" in states[2] and b"__SPARE" not in states[3] and states[5] == states[0]
    last = model.read_bytes()
    for command, expected in ("undo", reversed(states)), ("redo", [*states[1:], last]):
        for state in expected:
            ctl(model, command)
            assert model.read_bytes() == state and len(names(state_home / "ggufs")) == 1
        assert f"nothing to {command}" in complaint("ctl", model, command)


@pytest.mark.parametrize("options", [(), ("overlay=edits",)], ids=str)
def test_several_steps_are_undone_and_redone_until_a_new_save(model, ggufs, monkeypatch, options):
    monkeypatch.chdir(model.parent)
    for text in "abcd":
        put(model, NAME, text, *options)
    for command, name in ("undo 3", "a"), (" REDO\t2\r", "c"), ("undo", "b"), ("redo 2", "d"):
        ctl(model, command, *options)
        assert cat(model, NAME, *options).decode() == f"{name}\n"
    assert "the most is undo 4" in complaint("ctl", *flags(options), model, "undo", "5")
    ggufs("ctl", *flags(options), model, "undo", "2")
    put(model, NAME, "b", *options)  # which changes nothing
    ctl(model, "redo", *options)
    put(model, NAME, "e", *options)
    assert "nothing to redo" in complaint("ctl", *flags(options), model, "redo")
    ctl(model, "undo 4", *options)
    assert cat(model, "model.gguf", *options) == model_bytes()


def test_the_list_of_steps(model, mount):
    start = datetime.now(UTC).replace(microsecond=0)
    mounted = mount(model)
    assert (mounted / "info/history").read_text() == ""
    script = """cd $M; echo other > metadata/general.name; mv tensors/a tensors/$'c%09%1B'
        rm metadata/general.name; echo again > metadata/general.name
        echo '{"a": true, "b": true, "c": true}' > metadata.json; echo revert > ctl
        echo gone > metadata/general.name; echo undo > ctl"""
    shell(script, M=mounted)
    mounted.unmount()
    rows = [line.split("\t") for line in cat(model, "info/history").decode().splitlines()]
    assert [(number, what) for number, _, what in rows] == [
        ("1", "changed general.name"),
        ("2", r"renamed tensor c\t\x1b"),
        ("3", "changed general.name"),
        ("4", "added a, added b, added c, removed general.architecture and 1 more"),
        (
            "5",
            "revert: added general.architecture, added general.name, removed a, "
            "removed b and 2 more",
        ),
    ]
    assert all(start <= datetime.fromisoformat(time) <= datetime.now(UTC) for _, time, _ in rows)


def test_what_changes_nothing_writes_nothing(model, state_home):
    before = model.stat()
    put(model, NAME, "first")
    ctl(model, "revert")
    ctl(model, "compact")
    assert model.stat().st_ctime_ns == before.st_ctime_ns and names(state_home / "ggufs") == []


@pytest.mark.parametrize(
    "original",
    [
        model_bytes().replace(bytes(4) + bytes(4) + b"\0\0\x80?", b"odd!" + bytes(6) + b"\x80?", 1),
        model_bytes() + b"bytes behind the last tensor",
        craft([ARCHITECTURE])[:69],
        model_bytes(keys=[("__SPARE", "u8[]", [7] * 99), ("last", "f32", b"\1\0\xc0\x7f")]),
    ],
    ids=["padding", "tail", "no padding", "spare"],
)
def test_revert_restores_what_no_key_holds(model, original):
    assert original != model_bytes()
    model.write_bytes(original)
    for text in "y", LONG:
        put(model, NAME, text)
    ctl(model, "revert")
    assert model.read_bytes() == original


def test_twenty_copies_each_have_their_own(tmp_path):
    copies = [write_model(tmp_path / f"{i}.gguf") for i in range(20)]
    for i, copy in enumerate(copies):
        assert has_nothing_to_undo(copy)
        put(copy, NAME, f"copy {i}")
        put(copy, NAME, "alike")
    for i, copy in enumerate(copies):
        ctl(copy, "undo")
        assert cat(copy, NAME) == b"copy %d\n" % i


def test_it_follows_a_model_that_is_moved_but_not_one_that_is_copied(model, tmp_path):
    put(model, NAME, LONG)
    copy = shutil.copy(model, tmp_path / "copy.gguf")
    assert has_nothing_to_undo(copy) and cat(copy, "info/changes") == b""
    moved = model.rename(tmp_path / "moved.gguf")
    assert b"general.name" in cat(moved, "info/changes")
    ctl(moved, "revert")
    assert moved.read_bytes() == model_bytes()


def test_a_copy_leaves_the_history_of_a_model_that_is_unplugged(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    model = write_model(disk / "m.gguf")
    put(model, NAME, LONG)
    copy = shutil.copy(model, tmp_path / "copy.gguf")
    away = disk.rename(tmp_path / "away")
    put(copy, NAME, "of the copy")
    away.rename(disk)
    ctl(model, "revert")
    assert model.read_bytes() == model_bytes()
    assert cat(copy, NAME) == b"of the copy\n"


def test_a_revert_with_nothing_on_record_says_so(model, ggufs, mount):
    assert b"no edit of this model is on record" in ggufs("ctl", model, "revert").stderr
    put(model, NAME, "other")
    assert ggufs("ctl", model, "revert").stderr == b""
    mounted = mount(model)
    (mounted / "ctl").write_text("revert")
    assert "revert changed nothing" in mounted.errors()


@pytest.mark.parametrize("kind", ["the original", "the edited header with other weights"])
def test_another_model_under_the_old_name_has_none(model, tmp_path, kind):
    put(model, NAME, "other")
    aside = model.rename(tmp_path / "aside")
    newcomer = model_bytes()
    if kind != "the original":
        newcomer = model_bytes(seed=1).replace(b"first", b"other")
        assert newcomer[:160] == aside.read_bytes()[:160]
    model.write_bytes(newcomer)
    assert has_nothing_to_undo(model)
    put(model, NAME, "third")
    ctl(model, "revert")
    assert model.read_bytes() == newcomer
    aside.replace(model)
    ctl(model, "revert")
    assert model.read_bytes() == model_bytes()


def test_a_small_edit_is_small_to_keep(tmp_path, state_home):
    tokens = [("tokenizer.ggml.tokens", "string[]", [f"t{i}" for i in range(100_000)])]
    model = write_model(tmp_path / "m.gguf", keys=tokens)
    put(model, NAME, "a longer name, which moves all that follows it")
    path = "metadata/tokenizer.ggml.tokens"
    put(model, path, cat(model, path).replace(b"\nt50000\n", b"\nanother\n"))
    (history,) = (state_home / "ggufs").iterdir()
    assert history.stat().st_size < 4096


def test_distant_changes_are_small_to_keep(tmp_path, state_home, ggufs):
    chance, n_tokens = random.Random(1), 100_000
    keys = [
        ("test.tokens", "string[]", [f"t{i}" for i in range(n_tokens)]),
        ("test.types", "i32[]", [1 + 2 * (i % 30_000 < 5) for i in range(n_tokens)]),
    ]
    model = write_model(tmp_path / "m.gguf", keys=keys)
    states = []
    for path in ["metadata/test.tokens", "metadata/test.types"] * 3:
        states.append(model.read_bytes())
        lines = cat(model, path).splitlines(keepends=True)
        lines[chance.randrange(99)] = lines[-chance.randrange(1, 99)] = b"1234567\n"
        lines.insert(chance.randrange(n_tokens // 2), b"7\n")
        del lines[chance.randrange(n_tokens // 2, n_tokens)]
        put(model, path, b"".join(lines))
    states.append(model.read_bytes())
    ggufs("mv", model, "metadata/test.tokens", "metadata/test.words")
    (history,) = (state_home / "ggufs").iterdir()
    assert history.stat().st_size < 8192
    for state in reversed(states):
        ctl(model, "undo")
        assert model.read_bytes() == state


def test_the_room_that_a_large_key_leaves_is_small_to_keep(model, state_home):
    for text in "x" * 1_000_000, "short", "y" * 1_000_000:
        put(model, TEMPLATE, text)
    (history,) = (state_home / "ggufs").iterdir()
    assert history.stat().st_size < 1_010_000  # the x's
    ctl(model, "undo 2")
    assert cat(model, TEMPLATE).strip() == b"x" * 1_000_000


def test_old_steps_go_and_the_original_stays(model, state_home):
    for letter in "abcde":
        put(model, TEMPLATE, letter * (UNDO_BYTES * 2 // 5))
    for letter in "dc":
        ctl(model, "undo")
        assert cat(model, TEMPLATE)[:1].decode() == letter
    assert "revert still" in complaint("ctl", model, "undo")
    ctl(model, "revert")
    assert model.read_bytes() == model_bytes()


def test_without_a_place_for_it_edits_are_refused_or_unrecorded(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(model))
    assert "no_history" in complaint("put", model, NAME, input="other")
    assert model.read_bytes() == model_bytes()
    put(model, NAME, "other", "no_history")
    assert cat(model, NAME) == b"other\n"
    assert "no_history" in complaint("ctl", "-o", "no_history", model, "revert")


def test_its_default_place_is_private(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    put(model, NAME, "other")
    (history,) = (tmp_path / ".local/state/ggufs").iterdir()
    assert history.stat().st_mode & 0o077 == history.parent.stat().st_mode & 0o077 == 0


def test_a_damaged_one_is_named_and_never_applied(model, state_home):
    put(model, NAME, "other")
    (history,) = (state_home / "ggufs").iterdir()
    history.write_bytes(history.read_bytes().replace(b"first", b"worst"))
    assert f"{history} is damaged" in complaint("ctl", model, "revert")
    assert cat(model, NAME) == b"other\n"
    os.remove(history)
    put(model, NAME, "third")
