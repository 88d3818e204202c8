"""The model's files are changed, cut, replaced or removed behind the mount."""

import errno
import os
import resource

import pytest

from tools.editing import LONG, NAME, model_bytes, refused_save, write_model
from tools.specimens import assert_unreadable, floats, numbered_tensors, write_shards


def overwrite(model):
    model.write_bytes(model_bytes(seed=1))


def cut(model):
    os.truncate(model, 5000)


def replace(model):
    write_model(model.with_name("new"), seed=1).replace(model)


def move(model):
    model.rename(model.with_name("elsewhere"))


@pytest.fixture
def model(tmp_path):
    """Older than this tick of the clock, as any real one is."""
    os.utime(path := write_model(tmp_path / "m.gguf"), (1e9, 1e9))
    return path


@pytest.mark.parametrize("options", [(), ("direct_io",), ("byteorder=big",)], ids=str)
@pytest.mark.parametrize("change", [overwrite, cut])
def test_other_bytes_in_the_same_file_are_never_served(model, mount, change, options):
    mounted = mount(model, *options)
    change(model)
    found = model.read_bytes()
    for path in "tensors/a", "model.gguf", "npy/a.npy":
        assert_unreadable(mounted / path, errno.EIO)
    assert "by another program" in mounted.errors()
    assert "mount it again" in refused_save(mounted, errno.ESTALE)
    assert (mounted / NAME).read_text() == "first\n" and model.read_bytes() == found


@pytest.mark.parametrize("change", [replace, move, os.remove])
def test_a_file_that_lost_its_name_is_still_read_but_not_edited(model, mount, change):
    mounted = mount(model)
    change(model)
    found = {path: path.read_bytes() for path in model.parent.iterdir() if path.is_file()}
    assert (mounted / "model.gguf").read_bytes() == model_bytes()
    assert "mount it again" in refused_save(mounted, errno.ESTALE)
    assert {path: path.read_bytes() for path in model.parent.iterdir() if path.is_file()} == found


def test_a_changed_header_is_noticed_though_the_time_was_put_back(model, mount):
    mounted = mount(model)
    model.write_bytes(theirs := model_bytes().replace(b"first", b"their"))
    os.utime(model, (1e9, 1e9))
    assert "mount it again" in refused_save(mounted, errno.ESTALE)
    assert model.read_bytes() == theirs


def test_a_new_mode_is_no_change(model, mount):
    mounted = mount(model)
    model.chmod(0o600)
    with model.open("rb"):
        (mounted / NAME).write_text(LONG)
    assert model.stat().st_mode & 0o777 == 0o600


def test_shards_that_were_closed_are_known_again_or_refused(tmp_path, mount):
    def limit_open_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))

    tensors = numbered_tensors(300)
    shards = write_shards(tmp_path / "set", [[tensor] for tensor in tensors])
    mounted = mount(shards[0], preexec_fn=limit_open_files)
    for i in range(100, 300, 2):
        (mounted / f"tensors/t{i}").rename(mounted / f"tensors/{'long' * 9}{i}")
    shards[2].replace(shards[1])
    os.mkfifo(shards[2])
    shards[3].unlink()
    for i in 1, 2, 3:
        assert_unreadable(mounted / f"tensors/t{i}", errno.EIO)
        assert shards[i].name in mounted.errors().splitlines()[-1]
    for i in 0, 4, 100, 101, 298:
        name = f"{'long' * 9}{i}" if i in (100, 298) else f"t{i}"
        assert floats(mounted / "tensors" / name) == list(tensors[i].data)
