"""A file's time is that of the save that changed it, so that rsync and make see edits."""

import os
import time

import pytest

from tools.editing import NAME, write_model
from tools.running import run

LONG_AGO = 10**18
OTHER = "metadata/general.architecture"
FOLLOWERS = [NAME, "metadata.json", "model.gguf", "export/vocab-only.gguf", "info/changes"]


@pytest.fixture
def model(tmp_path):
    os.utime(path := write_model(tmp_path / "m.gguf"), ns=(LONG_AGO, LONG_AGO))
    return path


@pytest.fixture(params=["model", "overlay"])
def written(request, model):
    """The file that takes the edits, and the options for that."""
    overlay = model.with_name("edits")
    return (overlay, [f"overlay={overlay}"]) if request.param == "overlay" else (model, [])


def times(mounted, paths):
    return {(mounted / path).stat().st_mtime_ns for path in paths}


def test_it_is_that_of_the_save_whenever_it_is_asked(model, mount, written):
    mounted = mount(model, *written[1])
    assert times(mounted, [*FOLLOWERS, OTHER, "tensors/a"]) == {LONG_AGO}
    (mounted / NAME).write_text("other")
    saved = written[0].stat().st_mtime_ns
    assert saved > LONG_AGO and times(mounted, FOLLOWERS) == {saved}
    assert times(mounted, [OTHER, "tensors/a", "npy/a.npy"]) == {LONG_AGO}
    mounted.unmount()
    assert times(mount(model, *written[1]), FOLLOWERS) == {saved}


def test_a_key_keeps_its_own_through_the_saves_of_others(model, mount, written):
    mounted = mount(model, *written[1])
    (mounted / NAME).write_text("other")
    saved = written[0].stat().st_mtime_ns
    (mounted / "metadata/test.fresh").write_text("1")
    assert (
        times(mounted, [NAME]) == {saved} and min(times(mounted, ["metadata/test.fresh"])) > saved
    )
    (mounted / "ctl").write_text("undo 2")
    assert min(times(mounted, [NAME])) > saved and times(mounted, [OTHER]) == {LONG_AGO}


def test_an_option_has_the_time_of_its_save(model, mount):
    option = mount(model) / "infer/options/top_k"
    before = time.time_ns()
    option.write_text("3")
    after = time.time_ns()
    assert before <= option.stat().st_mtime_ns <= after


def test_rsync_sees_an_overlay_s_edits_after_a_remount(model, mount, tmp_path):
    def sync():
        with mount(model, option) as mounted:
            sources = [mounted / name for name in ("metadata", "tensors", "model.gguf")]
            run("rsync", "-a", *sources, copy)

    option, copy = f"overlay={tmp_path}/edits", tmp_path / "copy"
    sync()
    with mount(model, option) as mounted:
        (mounted / NAME).write_text("other")
        (mounted / "tensors/a").rename(mounted / "tensors/c")
        expected = (mounted / "model.gguf").read_bytes()
    sync()
    assert (copy / NAME).read_text() == "other\n" and (copy / "model.gguf").read_bytes() == expected
