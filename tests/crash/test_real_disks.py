"""Forced shutdowns and full disks, on real file systems in loop images."""

import errno
import os

import pytest
from crash.scenes import SCENES, Refusals, Stage

from tools.disks import FLUSH_LOG, FLUSH_NOTHING, loop_disk

CASES = [
    *(("ext4", name) for name in ("in place", "grow", "shrink to a short header", "rewrite")),
    *(("xfs-noreflink", name) for name in ("grow a short header", "shrink")),
    *((kind, name) for kind in ("xfs", "btrfs") for name in ("in place", "clone")),
    ("ext4", "first tensor"),
    ("xfs", "later tensor"),
]


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_forced_shutdown(kind, name, tmp_path, llama):
    with loop_disk(kind, tmp_path) as disk:
        stage = Stage(SCENES[name], disk.path, syncs=True)
        refusals, results = Refusals(stage, llama), []
        try:
            disk.cut_power(FLUSH_NOTHING)
        except OSError as error:
            if error.errno != errno.ENOTTY:
                raise
            pytest.skip(f"this kernel cannot shut {kind} down by force")
        assert stage.content() == stage.new, "success was not durable"
        # An overlay's last call is the sync that decides.
        for nth in range(stage.report.n_calls + bool(stage.overlay)):
            stage.reset()
            disk.sync()
            stage.edit(stage.scene.action, "stop", nth)
            disk.cut_power(FLUSH_LOG if nth % 2 else FLUSH_NOTHING)
            refusals.check()
            stage.recover()
            results.append(stage.content())
            assert not stage.leftovers()
            stage.check_history()
        assert (results[0], results[-1]) == (stage.old, stage.new)


@pytest.mark.parametrize(("kind", "name"), CASES)
def test_full_disk(kind, name, tmp_path):
    with loop_disk(kind, tmp_path) as disk:
        stage = Stage(SCENES[name], disk.path, syncs=True)
        stage.reset()
        ballast, n_refusals, n_freed = disk.fill(), 0, 4096
        while error := stage.edit(stage.scene.action).error:
            assert "space" in error
            assert stage.content() == stage.old and not stage.leftovers()
            n_refusals += 1
            os.truncate(ballast, ballast.stat().st_size - n_freed)
            disk.sync()
            n_freed += n_freed // 2
        assert n_refusals > 0 and stage.content() == stage.new
