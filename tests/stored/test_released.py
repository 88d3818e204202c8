"""What a release stored opens in every later version.

Each folder here was written by the commit that names it, from its `original.gguf`, and never
changes. The history was made at a path that is gone, as after a move.
"""

import shutil
from pathlib import Path

import pytest

from tools.editing import NAME, cat, complaint, ctl, put
from tools.saving import contents
from tools.weights import noise, npy_bytes

RELEASE = Path(__file__).with_name("54c8999")
ORIGINAL = (RELEASE / "original.gguf").read_bytes()
LIST, NOTE = {"test.list": [1, 2, 3]}, {"test.note": "x" * 100}


def copy_of(name, tmp_path):
    folder = shutil.copytree(RELEASE / name, tmp_path / name)
    if not (folder / "m.gguf").exists():
        (folder / "m.gguf").write_bytes(ORIGINAL)
    return folder / "m.gguf"


def state(model, *options):
    """Its name, its own keys and the names of its tensors, as gguf-py reads them."""
    (served := model.parents[1] / "served.gguf").write_bytes(cat(model, "model.gguf", *options))
    keys, tensors = contents(served)
    assert set(tensors) <= set(contents(RELEASE / "original.gguf")[1])
    return keys[1][2], {name: value for name, _, value in keys[2:]}, [name for name, _ in tensors]


def assert_travels(model, last, *options):
    both = ["a", "b"]
    states = [("first", LIST, both), ("second", LIST, both), ("second", LIST | NOTE, both), last]
    assert cat(model, "info/history", *options).decode().splitlines() == [
        f"{number}\tunknown\tunknown" for number in (1, 2, 3)
    ]
    for expected in reversed(states[1:]):
        assert state(model, *options) == expected
        ctl(model, "undo", *options)
    assert cat(model, "model.gguf", *options) == ORIGINAL
    ctl(model, "redo 3", *options)
    assert state(model, *options) == last
    put(model, NAME, "third", *options)
    ctl(model, "revert", *options)
    assert cat(model, "model.gguf", *options) == ORIGINAL


def test_a_history(tmp_path, state_home):
    model = copy_of("history", tmp_path)
    (state_home / "ggufs").mkdir()
    shutil.move(*model.parent.glob("*-*-*"), state_home / "ggufs")
    assert_travels(model, ("second", NOTE, ["a", "b"]))


def test_an_overlay(tmp_path):
    model = copy_of("overlay", tmp_path)
    assert_travels(model, ("second", LIST | NOTE, ["b"]), f"overlay={model.parent}/edits")
    assert model.read_bytes() == ORIGINAL


def test_an_overlay_takes_tensors_and_keeps_its_steps(tmp_path):
    model = copy_of("overlay", tmp_path)
    option = f"overlay={model.parent}/edits"
    put(model, "npy/b.npy", npy_bytes(noise(3)), option)
    assert cat(model, "tensors/b", option) == noise(3).tobytes()
    ctl(model, "undo 4", option)
    assert cat(model, "model.gguf", option) == ORIGINAL


@pytest.mark.parametrize(("name", "keys"), [("in-place", LIST), ("shift", LIST | NOTE)])
def test_an_interrupted_edit(tmp_path, name, keys):
    model = copy_of(f"interrupted-{name}", tmp_path)
    assert model.read_bytes().startswith(b"ggufs-tx") and state(model) == (
        "first",
        keys,
        ["a", "b"],
    )
    served = cat(model, "model.gguf")
    assert "nothing to undo" in complaint("ctl", model, "undo")
    assert model.read_bytes() == served
