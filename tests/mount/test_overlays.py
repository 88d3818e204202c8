"""overlay=FILE: edits that live beside a model that is never written."""

import os

import pytest

from tools import models
from tools.editing import LONG, NAME, TEMPLATE, cat, complaint, ctl, model_bytes, put, write_model
from tools.records import seal
from tools.saving import contents
from tools.specimens import craft_shards, names, numbered_tensors, write_shards


@pytest.fixture
def overlay(tmp_path):
    return tmp_path / "edits"


@pytest.fixture
def option(overlay):
    return f"overlay={overlay}"


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "m.gguf")


def test_edits_outlive_the_mount_and_llama_cpp_runs_them(tmp_path, mount, llama, option):
    model = models.tiny(tmp_path / ("0a" * 32))
    original, before = model.read_bytes(), model.stat()
    keys, tensors = contents(model)
    with mount(model, option) as mounted:
        (mounted / TEMPLATE).write_text(LONG)
        (mounted / "metadata/general.note").write_text("gone soon")
    with mount(model, option) as mounted:
        (mounted / "ctl").write_text("undo")
        assert "tokenizer.chat_template" in (mounted / "info/changes").read_text()
        edited = [*keys, ("tokenizer.chat_template", ["STRING"], LONG)]
        assert contents(mounted / "model.gguf") == (edited, tensors)
        assert llama.loads(mounted / "model.gguf")
        (mounted / "ctl").write_text("revert")
        assert (mounted / "model.gguf").read_bytes() == original
    assert model.stat().st_ctime_ns == before.st_ctime_ns


def test_the_model_may_be_renamed_meanwhile(model, mount, option):
    mounted = mount(model, option)
    moved = model.rename(model.with_name("moved.gguf"))
    (mounted / NAME).write_text("other")
    mounted.unmount()
    assert cat(moved, NAME, option) == b"other\n"


def test_only_an_overlay_removes_a_tensor(model, tmp_path, ggufs, option):
    assert "overlay" in complaint("rm", model, "tensors/a")
    ggufs("rm", "-o", option, model, "tensors/a")
    (result := tmp_path / "result.gguf").write_bytes(cat(model, "model.gguf", option))
    assert contents(result)[1] == contents(model)[1][1:] and result.stat().st_size < 1000
    ctl(model, "undo", option)
    assert cat(model, "model.gguf", option) == model.read_bytes() == model_bytes()


def write_unwritable(kind, folder):
    folder.mkdir()
    content = model_bytes(version=1 if kind == "version 1" else 3)
    if kind == "pieces":
        (folder / "m.gguf.part1of2").write_bytes(content[:999])
        (folder / "m.gguf.part2of2").write_bytes(content[999:])
    elif kind == "joined by cat":
        (folder / "m.gguf").write_bytes(b"".join(craft_shards([[t] for t in numbered_tensors(2)])))
    else:
        (folder / "m.gguf").write_bytes(content[:-999] if kind == "cut short" else content)
    return {path: path.read_bytes() for path in sorted(folder.iterdir())}


@pytest.mark.parametrize("kind", ["pieces", "joined by cat", "cut short", "version 1"])
def test_what_is_never_written_takes_an_overlay(kind, tmp_path, option):
    files = write_unwritable(kind, tmp_path / "models")
    model = next(iter(files))
    message = complaint("put", "-o", "salvage,in_place", model, NAME, input="other")
    assert kind in message and "overlay" in message
    for text in "other", "third":
        put(model, NAME, text, "salvage", option)
    ctl(model, "undo", "salvage", option)
    assert cat(model, NAME, "salvage", option) == b"other\n"
    ctl(model, "revert", "salvage", option)
    assert cat(model, "metadata.json", "salvage", option) == cat(model, "metadata.json", "salvage")
    assert {path: path.read_bytes() for path in model.parent.iterdir()} == files


def test_one_overlay_serves_all_shards_and_any_copy_of_them(tmp_path, mount, option):
    groups = [[tensor] for tensor in numbered_tensors(3)]
    with mount(write_shards(tmp_path / "here", groups)[2], option) as mounted:
        (mounted / NAME).write_text("other")
        (mounted / "tensors/t2").rename(mounted / "tensors/last")
        (mounted / "tensors/t1").unlink()
    mounted = mount(write_shards(tmp_path / "there", groups)[0], "ro", option)
    assert names(mounted / "tensors") == ["last", "t0"]
    assert (mounted / NAME).read_text() == "other\n"


@pytest.mark.parametrize("other", [{"seed": 1}, {"keys": [("k", "u8", 1)]}], ids=str)
def test_that_of_another_model_is_refused(model, overlay, option, other):
    put(model, NAME, "other", option)
    before = overlay.read_bytes()
    write_model(model, **other)
    assert "made for another model" in complaint("put", "-o", option, model, NAME, input="third")
    assert overlay.read_bytes() == before


def test_a_file_that_is_none_is_refused_and_left_alone(model, overlay, option):
    put(model, NAME, "other", option)
    good = overlay.read_bytes()
    for content, words in [
        (b"notes\n", "is not an overlay"),
        (model_bytes(), "is not an overlay"),
        (good[:-1], "is damaged"),
        (good.replace(b"other", b"otter"), "is damaged"),
        (seal(good[:8], good[16:-8], version=4), "another version"),
    ]:
        overlay.write_bytes(content)
        assert words in complaint("put", "-o", option, model, NAME, input="third")
        assert overlay.read_bytes() == content
    assert "is not an overlay" in complaint("put", "-o", f"overlay={model}", model, NAME)
    assert model.read_bytes() == model_bytes()


def test_only_a_writer_makes_one(model, overlay, option, tmp_path):
    assert "does not exist" in complaint("cat", "-o", f"ro,{option}", model, NAME)
    assert not overlay.exists()
    (tmp_path / "empty").touch(0o600)
    overlay.symlink_to("empty")
    put(model, NAME, "other", option)
    assert overlay.is_symlink() and os.stat(overlay).st_mode & 0o777 == 0o600
    assert cat(model, NAME, option) == b"other\n"


def test_each_has_one_writer_and_a_model_may_have_many(model, mount, option, tmp_path):
    first, second = mount(model, option), mount(model, f"overlay={tmp_path}/second")
    (first / NAME).write_text("one")
    (second / NAME).write_text("two")
    assert "being edited" in complaint("put", "-o", option, model, NAME, input="three")
    assert [(mounted / NAME).read_text() for mounted in (first, second)] == ["one\n", "two\n"]
