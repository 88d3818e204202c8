"""apply changes two files, and a crash or a failure at any call loses no edit."""

import pytest
from crash.power import Folders, crashes
from crash.scenes import SCENES, Stage

from tools.disks import folder_on
from tools.editing import cat


@pytest.fixture
def stage(tmp_path):
    with folder_on("ext4", tmp_path) as folder:
        yield Stage(SCENES["overlay"], folder)


def start(stage):
    stage.reset()
    assert stage.edit(stage.scene.action).error == ""


def keys(stage, *options):
    return cat(stage.model, "metadata.json", *options)


def assert_whole(stage, edited, applied):
    option = f"overlay={stage.overlay}"
    assert keys(stage, option) == edited
    overlay, stage.overlay = stage.overlay, ""
    assert stage.edit("open").read_only == ""
    stage.overlay = overlay
    assert stage.model.read_bytes() in (stage.original, applied)
    assert stage.edit("apply").error == ""
    assert keys(stage) == keys(stage, option) == edited
    assert stage.edit("undo").error == "" and stage.model.read_bytes() == stage.original


def test_a_power_cut(stage):
    start(stage)
    edited = keys(stage, f"overlay={stage.overlay}")
    folders = Folders(stage.folders, stage.stash)
    before = folders.state()
    moments = list(crashes(before, stage.edit("apply").calls))
    applied = stage.model.read_bytes()
    assert folders.state() in moments[-1] and applied != stage.original
    for state in set().union(*moments):
        folders.restore(state)
        assert_whole(stage, edited, applied)


@pytest.mark.parametrize("fault", ["enospc", "dead"])
def test_a_failed_call(stage, fault):
    start(stage)
    edited = keys(stage, f"overlay={stage.overlay}")
    n_calls, applied = stage.edit("apply").n_calls, stage.model.read_bytes()
    assert n_calls > 10
    for nth in range(n_calls):
        start(stage)
        report = stage.edit("apply", fault, nth)
        assert report.views[1][1] == report.views[0][1] != "0"
        assert_whole(stage, edited, applied)


@pytest.fixture
def tensor_stage(tmp_path):
    with folder_on("ext4", tmp_path) as folder:
        yield Stage(SCENES["first tensor"], folder)


def assert_tensors_whole(stage):
    """Either the overlay still has the edits, or the model has and the old file is kept."""
    backup = stage.model.with_name("m.gguf~")
    if stage.model.read_bytes() == stage.original:
        assert stage.content() == stage.new
        backup.unlink(missing_ok=True)
        assert stage.edit("apply").error == ""
    assert (stage.model.read_bytes(), backup.read_bytes()) == (stage.new, stage.original)
    error = stage.edit("open").error
    assert error == "" or "was made for another model" in error


def test_a_power_cut_while_tensors_are_applied(tensor_stage):
    stage = tensor_stage
    start(stage)
    folders = Folders(stage.folders, stage.stash)
    moments = list(crashes(folders.state(), stage.edit("apply").calls))
    assert folders.state() in moments[-1] and stage.model.read_bytes() == stage.new
    for state in set().union(*moments):
        folders.restore(state)
        assert state not in moments[-1] or stage.model.read_bytes() == stage.new
        assert_tensors_whole(stage)


@pytest.mark.parametrize("fault", ["enospc", "dead"])
def test_a_failed_call_while_tensors_are_applied(tensor_stage, fault):
    start(tensor_stage)
    n_calls = tensor_stage.edit("apply").n_calls
    assert n_calls > 10
    for nth in range(n_calls):
        start(tensor_stage)
        tensor_stage.edit("apply", fault, nth)
        assert_tensors_whole(tensor_stage)
