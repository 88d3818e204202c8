"""What people do to a model between a crash and its recovery."""

import shutil

import pytest
from crash.scenes import SCENES, Stage

from tools.disks import folder_on
from tools.editing import NAME, cat, complaint, ctl, model_bytes, put
from tools.mounting import Mount
from tools.running import run
from tools.specimens import names, numbered_tensors, write_shards


@pytest.fixture(params=["in place", "grow"])
def stage(request, tmp_path):
    """Stopped before the marker is taken away."""
    with folder_on("ext4", tmp_path) as folder:
        stage = Stage(SCENES[request.param], folder)
        last_write = max(i for i, call in enumerate(stage.report.calls) if call[0] == "write")
        stage.reset()
        stage.edit(stage.scene.action, "stop", last_write)
        assert stage.content().startswith(b"ggufs-tx")
        yield stage


def recovered(stage):
    return stage.old if stage.scene.way == "in place" else stage.new


def test_check_explains_it_and_a_mount_mends_it(stage, ggufs, mount):
    done = ggufs("check", stage.model, check=False)
    assert done.returncode == 1 and b"interrupted edit" in done.stdout
    with mount(stage.model) as mounted:
        assert "interrupted" not in (mounted / "info/problems").read_text()
    assert stage.content() == recovered(stage) and not stage.leftovers()


def test_a_model_that_was_moved_away_names_its_journal(stage, tmp_path, mount):
    (journal,) = stage.leftovers()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    moved = elsewhere / "other name"
    shutil.copy(stage.model, moved)
    assert journal in complaint("put", moved, NAME, input="other")
    assert moved.read_bytes() == stage.content()
    shutil.copy(stage.model.parent / journal, elsewhere)
    mount(moved).unmount()
    assert moved.read_bytes() == recovered(stage)


def test_another_model_under_its_name_neither_takes_nor_spoils_the_journal(stage, mount):
    aside = stage.model.rename(stage.model.with_name("aside"))
    stage.model.write_bytes(model_bytes())
    put(stage.model, NAME, "other")
    assert stage.content() == model_bytes().replace(b"first", b"other")
    mount(aside).unmount()
    assert aside.read_bytes() == recovered(stage)
    assert names(aside.parent) == ["aside", "m.gguf"]


def test_a_download_over_it_is_left_as_it_is(stage, mount):
    stage.model.write_bytes(model_bytes())
    mount(stage.model).unmount()
    assert stage.content() == model_bytes() and not stage.leftovers()


@pytest.mark.parametrize("harmed", ["journal", "end of the model", "length of the model"])
def test_what_no_longer_matches_is_refused_and_left_alone(stage, harmed):
    path = stage.model.parent / stage.leftovers().pop() if harmed == "journal" else stage.model
    assert cat(stage.model, "model.gguf") == recovered(stage)
    path.write_bytes(path.read_bytes()[:-4] + (b"" if "length" in harmed else b"harm"))
    before = stage.content()
    message = complaint("put", stage.model, NAME, input="other")
    assert ("is damaged" if harmed == "journal" else "does not match") in message
    assert stage.content() == before and stage.leftovers()


@pytest.mark.parametrize("command", ["undo", "revert"])
def test_a_change_of_several_shards_is_completed_by_asking_again(command, tmp_path, program):
    def restore_until(nth):
        shards = write_shards(tmp_path / str(nth), [[tensor] for tensor in numbered_tensors(2)])
        originals = [shard.read_bytes() for shard in shards]
        with Mount(shards[0], tmp_path / "mnt") as mounted:
            for name in "t0", "t1":
                (mounted / "tensors" / name).rename(mounted / "tensors" / name.upper())
            if command == "undo":
                originals = [shard.read_bytes() for shard in shards]
                (mounted / "ctl").write_text("revert")
        run(program("build/tests/crash/editor"), shards[0], "", command, "stop", nth, "")
        return shards, originals

    for nth in 20, 27:
        shards, originals = restore_until(nth)
        assert shards[0].read_bytes() == originals[0] and shards[1].read_bytes() != originals[1]
        ctl(shards[0], command)
        assert [shard.read_bytes() for shard in shards] == originals
