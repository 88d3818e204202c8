"""An overlay's data file, and the commands that move tensors: put, cp and apply."""

import io
import os
import shutil

import numpy as np
import pytest

from tools import craft, models, records
from tools.editing import cat, complaint, ctl, put
from tools.running import ggufs
from tools.saving import contents
from tools.specimens import ARCHITECTURE, craft_shards, names, write_shards
from tools.weights import as_tensor, noise, npy_bytes, tensors_of, write_weights


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_weights(tmp_path / "m.gguf")


def save(model, values, overlay="edits"):
    put(model, "npy/f.npy", npy_bytes(np.array(values)), f"overlay={overlay}")


def load(model, overlay="edits"):
    return np.load(io.BytesIO(cat(model, "npy/f.npy", f"overlay={overlay}"))).tolist()


def test_the_data_file_is_as_documented(model):
    save(model, [1, 2])
    data, values = model.with_name("edits.data").read_bytes(), np.array([1, 2], "<f4").tobytes()
    nonce = int.from_bytes(data[56:64], "little")
    revision = records.revision(0, [(0, 8, 24)], nonce=nonce)
    assert data == records.seal(b"ggufs-td", b"") + values + revision
    overlay = model.with_name("edits").read_bytes()
    assert overlay[:16] == b"ggufs-ov" + records.fields(3)
    assert overlay[-24:-8] == records.fields(len(data)) + data[-8:]


def test_the_two_files_move_together_and_an_older_copy_still_opens(model):
    save(model, [1])
    shutil.copy("edits", "older")
    save(model, [2])
    assert "copy or move the two files together" in complaint("ls", "-ooverlay=older", model)
    shutil.copy("edits.data", "older.data")
    save(model, [3], "older")
    ctl(model, "undo", "overlay=older")
    assert (load(model), load(model, "older")) == ([2], [1])


def test_other_or_damaged_data_is_refused(model):
    save(model, [1])
    save(model, [1], "other")
    data = model.with_name("edits.data")
    good = data.read_bytes()
    for content, words in [
        (model.with_name("other.data").read_bytes(), "belongs to another overlay"),
        (good[:-1], "is cut short"),
        (good[:-20] + b"x" + good[-19:], "edits.data is damaged"),
        (records.seal(b"ggufs-td", b"", 2) + good[24:], "another version of ggufs"),
    ]:
        data.write_bytes(content)
        assert words in complaint("put", "-ooverlay=edits", model, "metadata/a.b", "1")
        assert data.read_bytes() == content


def test_a_file_of_the_user_with_that_name_is_left_alone(model):
    model.with_name("edits.data").write_text("mine")
    arguments = "put", "-ooverlay=edits", model, "tensors/f"
    assert "move it away" in complaint(*arguments, input=bytes(60))
    assert model.with_name("edits.data").read_text() == "mine"


def test_data_that_is_removed_under_a_mount_is_still_served_but_takes_no_save(model, mount):
    save(model, [1])
    m = mount(model, "overlay=edits")
    os.unlink("edits.data")
    with pytest.raises(OSError):
        (m / "tensors/f").write_bytes(bytes(4))
    assert "removed or replaced" in m.errors() and np.load(m / "npy/f.npy").tolist() == [1]


def test_cp_takes_tensors_and_keys_of_a_better_quant_in_one_step(tmp_path, llama):
    sizes = {"width": 256, "ffn": 256, "head_size": 64}
    coarse = models.tiny(tmp_path / "coarse.gguf", weights="Q2_K", **sizes)
    keys = {"general.name": "Fine"}
    fine = models.tiny(tmp_path / "fine.gguf", weights="Q6_K", order=">", keys=keys, **sizes)
    twin = models.tiny(tmp_path / "twin.gguf", weights="Q6_K", **sizes)
    option, patterns = f"overlay={tmp_path}/edits", ["tensors/*ffn_down*", "metadata/general.name"]
    ggufs("cp", "-o", option, fine, *patterns, coarse)
    fine.unlink()
    (result := tmp_path / "result.gguf").write_bytes(cat(coarse, "model.gguf", option))
    taken = {name: data for name, data in contents(twin)[1] if "ffn_down" in name}
    assert dict(contents(result)[1]) == dict(contents(coarse)[1]) | taken
    assert cat(coarse, "metadata/general.name", option) == b"Fine\n" and llama.loads(result)
    ctl(coarse, "undo", option)
    assert cat(coarse, "model.gguf", option) == coarse.read_bytes()


def test_cp_of_several_is_all_or_nothing(model):
    tensors = [as_tensor("new", noise(4)), as_tensor("f", np.array([np.nan]))]
    other = craft.write(model.with_name("other.gguf"), [], tensors)
    assert "is NaN" in complaint("cp", "-ooverlay=edits", other, "tensors/*", model)
    assert cat(model, "model.gguf", "overlay=edits") == model.read_bytes()
    assert model.with_name("edits.data").stat().st_size == 24


def test_a_written_tensor_is_renamed_and_removed(model):
    save(model, [1])
    ggufs("mv", "-ooverlay=edits", model, "tensors/h", "tensors/g")
    ggufs("rm", "-ooverlay=edits", model, "tensors/q")
    changes = [
        line.split("\t")[:2]
        for line in cat(model, "info/changes", "overlay=edits").decode().splitlines()
    ]
    assert changes == [["removed tensor", "q"], ["renamed tensor", "g"], ["changed tensor", "f"]]
    ggufs("mv", "-ooverlay=edits", model, "tensors/f", "tensors/e")
    assert cat(model, "tensors/e", "overlay=edits") == np.float32(1).tobytes()


def test_apply_writes_a_new_file_and_keeps_the_old(model, mount):
    original, inode = model.read_bytes(), model.stat().st_ino
    m = mount(model, "overlay=edits")
    np.save(m / "npy/f.npy", np.ones((3, 5)))
    edited = (m / "model.gguf").read_bytes()
    (m / "ctl").write_text("apply")
    backup = model.with_name("m.gguf~")
    assert (backup.read_bytes(), backup.stat().st_ino) == (original, inode)
    assert model.read_bytes() == edited and (tensors_of(model)["f"].data == 1).all()
    assert (np.load(m / "npy/f.npy") == 1).all()
    m.unmount()
    assert names(model.parent) == ["edits", "m.gguf", "m.gguf~", "mnt0"]
    save(model, [5])
    assert load(model) == [5]


def test_an_apply_of_keys_keeps_the_steps_of_tensors(model):
    save(model, [1])
    ctl(model, "revert", "overlay=edits")
    put(model, "metadata/a.b", "1", "overlay=edits")
    for command in "apply", "undo", "undo 2":
        ctl(model, command, "overlay=edits")
    assert load(model) == [1]


def test_apply_replaces_the_one_shard_that_changed(tmp_path):
    groups = [[as_tensor(name, noise(9))] for name in "efg"]
    paths, option = write_shards(tmp_path / "set", groups), f"overlay={tmp_path}/edits"
    save(paths[0], [1, 2], tmp_path / "edits")
    put(paths[0], "npy/new.npy", npy_bytes(noise(1)), option)
    assert "several shards" in complaint("ctl", "-o", option, paths[0], "apply")
    ctl(paths[0], "undo", option)
    ctl(paths[0], "apply", option)
    groups[1] = [as_tensor("f", np.array([1, 2]))]
    assert [path.read_bytes() for path in paths] == craft_shards(groups, [ARCHITECTURE])
    assert len(names(tmp_path / "set")) == 4 and load(paths[0], tmp_path / "edits") == [1, 2]
