"""apply: writing an overlay's edits into its model."""

import os

import pytest

from tools import models
from tools.editing import (
    LONG,
    NAME,
    TEMPLATE,
    cat,
    complaint,
    ctl,
    last_edit,
    model_bytes,
    put,
    write_model,
)
from tools.saving import contents
from tools.specimens import names, numbered_tensors, write_shards


@pytest.fixture
def option(tmp_path):
    return f"overlay={tmp_path}/edits"


@pytest.fixture
def model(tmp_path):
    (tmp_path / "models").mkdir()
    return write_model(tmp_path / "models/m.gguf")


def test_keys_go_into_the_model_and_the_mount_goes_on(tmp_path, mount, llama, option):
    model = models.tiny(tmp_path / "m.gguf")
    original, (keys, tensors) = model.read_bytes(), contents(model)
    mounted = mount(model, option, "temperature=0", "max_tokens=4", "raw")
    answer = mounted.ask("a")
    (mounted / TEMPLATE).write_text(LONG)
    with (mounted / "tensors" / tensors[0][0]).open("rb", 0) as tensor:
        (mounted / "ctl").write_text("apply")
        assert tensor.readall() == tensors[0][1]
    assert contents(model) == ([*keys, ("tokenizer.chat_template", ["STRING"], LONG)], tensors)
    assert llama.loads(model) and mounted.ask("a") == answer
    assert (mounted / "model.gguf").read_bytes() == model.read_bytes()
    assert (mounted / "info/changes").read_text() == "" and last_edit(mounted) != "overlay"

    applied = model.read_bytes()
    (mounted / NAME).write_text("only in the overlay")
    mounted.unmount()
    assert cat(model, NAME, option) == b"only in the overlay\n" and model.read_bytes() == applied
    assert cat(model, "info/history").endswith(b"\tapply: added tokenizer.chat_template\n")
    ctl(model, "undo")
    assert model.read_bytes() == original


def test_a_small_change_is_made_in_place(model, mount, option):
    mounted, inode = mount(model, option), model.stat().st_ino
    (mounted / NAME).write_text("other")
    (mounted / "tensors/a").rename(mounted / "tensors/c")
    (mounted / "ctl").write_text("apply")
    assert last_edit(mounted) == "in place" and model.stat().st_ino == inode
    assert cat(model, NAME) == b"other\n" and cat(model, "tensors/c") == cat(
        model, "tensors/c", option
    )
    assert names(model.parent) == ["m.gguf"]


@pytest.mark.parametrize("undoes_under_overlay", [True, False])
def test_undoing_it_gives_the_overlay_its_edits_back(model, option, undoes_under_overlay):
    for text in "other", LONG:
        put(model, NAME, text, option)
    ctl(model, "apply", option)
    assert cat(model, "info/history", option).endswith(b"\tapply\n")
    ctl(model, "undo", *[option] * undoes_under_overlay)
    assert model.read_bytes() == model_bytes() and cat(model, NAME, option).strip() == LONG.encode()
    ctl(model, "undo", option)
    ctl(model, "apply", option)
    assert cat(model, NAME) == b"other\n"


def test_it_is_undone_within_a_mount(model, mount, option):
    mounted = mount(model, option)
    (mounted / NAME).write_text(LONG)
    (mounted / "ctl").write_text("apply\nundo\n")
    assert model.read_bytes() == model_bytes() and (mounted / NAME).read_text().strip() == LONG
    (mounted / "ctl").write_text("undo")
    assert (mounted / "model.gguf").read_bytes() == model_bytes()


def test_it_never_undoes_another_step_of_the_model(model, option):
    put(model, NAME, "other", option)
    ctl(model, "apply", option)
    for text in "third", "other":
        put(model, NAME, text)
    assert "not the last step" in complaint("ctl", "-o", option, model, "undo")
    assert cat(model, NAME) == b"other\n"


def test_it_keeps_a_model_compact(model, option):
    put(model, NAME, LONG)
    ctl(model, "compact", option)
    ctl(model, "apply", option)
    assert b"__SPARE" not in model.read_bytes() and cat(model, NAME).strip() == LONG.encode()


def test_it_mends_a_model_that_needs_salvage(model, ggufs, option):
    write_model(model, keys=[("general.name", "string", "twice")])
    ggufs("rm", "-o", f"salvage,{option}", model, f"{NAME}#2")
    ctl(model, "apply", option)
    assert contents(model)[0][1:] == [("general.name", ["STRING"], "first")]


def test_with_tensors_removed_the_old_file_stays_beside_it(model, mount, option):
    model.chmod(0o640)
    backup, tensors = model.with_name("m.gguf~"), contents(model)[1]
    mounted = mount(model, option)
    (mounted / "tensors/a").unlink()
    (mounted / NAME).write_text("other")
    backup.write_text("mine")
    with pytest.raises(FileExistsError):
        (mounted / "ctl").write_text("apply")
    assert backup.read_text() == "mine" and model.read_bytes() == model_bytes()
    backup.unlink()
    (mounted / "ctl").write_text("apply")
    assert backup.read_bytes() == model_bytes() and contents(model)[1] == tensors[1:]
    assert (mounted / "model.gguf").read_bytes() == model.read_bytes()
    assert model.stat().st_mode & 0o777 == 0o640 and names(model.parent) == ["m.gguf", "m.gguf~"]
    with pytest.raises(OSError):
        (mounted / NAME).write_text("third")
    assert "mount it again" in mounted.errors()
    mounted.unmount()
    assert cat(model, "info/changes", option) == b"" and cat(model, NAME) == b"other\n"


@pytest.mark.parametrize("kind", ["blob", "version 1", "several shards", "a shard's tensor"])
def test_what_may_not_be_written_is_refused_with_the_cp_to_use(model, ggufs, option, kind):
    if kind == "blob":
        model = model.rename(model.with_name("0a" * 32))
    elif kind == "version 1":
        write_model(model, version=1)
    else:
        model = write_shards(model.parent, [[tensor] for tensor in numbered_tensors(2)])[0]
        edit = (
            ["mv", "tensors/t1", "tensors/u"] if kind == "several shards" else ["rm", "tensors/t0"]
        )
        ggufs(edit[0], "-o", option, model, *edit[1:])
    files = {path: path.read_bytes() for path in model.parent.iterdir()}
    put(model, NAME, "other", option)
    assert "cp MOUNT/model.gguf NEW.gguf" in complaint("ctl", "-o", option, model, "apply")
    assert {path: path.read_bytes() for path in model.parent.iterdir()} == files
    assert cat(model, NAME, option) == b"other\n"


def test_the_keys_of_a_shard_set_are_applied(tmp_path, option):
    shards = write_shards(tmp_path / "set", [[tensor] for tensor in numbered_tensors(2)])
    put(shards[1], NAME, LONG, option)
    ctl(shards[1], "apply", option)
    assert cat(shards[0], NAME).strip() == LONG.encode()


def test_a_model_that_another_is_editing_is_left_to_it(model, mount, option):
    put(model, NAME, "other", option)
    mounted = mount(model)
    assert "being edited" in complaint("ctl", "-o", option, model, "apply")
    mounted.unmount()
    assert model.read_bytes() == model_bytes() and cat(model, NAME, option) == b"other\n"


def test_an_overlay_without_edits_says_so(model, ggufs, option):
    before = os.stat(model).st_mtime_ns
    assert b"overlay has no edits" in ggufs("ctl", "-o", option, model, "apply").stderr
    assert os.stat(model).st_mtime_ns == before
