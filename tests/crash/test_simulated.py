"""Each disk call of each way to commit, and of recovery, is failed or followed by a power cut."""

import pytest
from crash.power import Folders, crashes
from crash.scenes import SCENES, Refusals, Stage

from tools.disks import folder_on


@pytest.fixture(params=SCENES)
def stage(request, tmp_path):
    scene = SCENES[request.param]
    with folder_on("xfs" if scene.way == "clone" else "ext4", tmp_path) as folder:
        yield Stage(scene, folder)


def test_power_cut_leaves_the_old_or_the_new_model(stage, llama, ggufs):
    refusals, seen = Refusals(stage, llama), {}

    def check(state, is_first_crash):
        folders.restore(state)
        is_between = refusals.check()
        if is_between and is_first_crash:
            served = ggufs("cat", "-o", "ro", stage.model, "model.gguf").stdout
            assert folders.state() == state
        recovery = stage.recover()
        seen[state] = result = stage.content()
        if not is_first_crash:
            return
        assert not is_between or served == result
        assert not stage.leftovers() or stage.model.stat().st_ino != first_inode
        stage.check_history()
        if is_between:
            for later in set().union(*crashes(state, recovery.calls)):
                if later not in seen:
                    check(later, is_first_crash=False)
                assert seen[later] == result

    stage.reset()
    folders = Folders(stage.folders, stage.stash)
    start, first_inode = folders.state(), stage.model.stat().st_ino
    moments = list(crashes(start, stage.edit(stage.scene.action).calls))
    assert folders.state() in moments[-1], "the simulation has lost track of the real disk"
    for state in set().union(*moments):
        check(state, is_first_crash=True)
    assert {seen[state] for state in moments[-1]} == {stage.new}, "success was not durable"
    print(f"{len(moments) - 1} calls, {len(seen)} states")


@pytest.mark.parametrize("fault", ["enospc", "eio", "dead"])
def test_failed_call_loses_nothing(stage, llama, fault):
    refusals, n_failures = Refusals(stage, llama), 0
    for nth in range(stage.report.n_calls):
        stage.reset()
        report = stage.edit(stage.scene.action, fault, nth)
        if not report.error:
            assert report.views[1][1] == stage.new_view[1]
            assert stage.edit("open").views[0] == report.views[1] != stage.old_view
        else:
            n_failures += 1
            assert report.views[1] == stage.old_view
            assert report.read_only or fault == "enospc"
            assert report.read_only or stage.content() == stage.old
            assert "next mount" in report.error or stage.overlay or stage.content() == stage.old
            refusals.check()
            stage.recover()
        assert not stage.leftovers()
        stage.check_history()
    assert n_failures >= stage.report.n_calls // 2


@pytest.mark.parametrize("stage", ["in place", "grow", "shrink"], indirect=True)
def test_failed_recovery_leaves_it_readable_and_can_be_repeated(stage):
    last_write = max(i for i, call in enumerate(stage.report.calls) if call[0] == "write")
    for nth in range(6):
        stage.reset()
        stage.edit(stage.scene.action, "stop", last_write)
        report = stage.edit("open", "dead", nth)
        assert "Input/output error" in report.read_only
        assert report.views[0] == stage.recover().views[0]


@pytest.mark.parametrize("stage", ["in place", "grow", "clone", "rewrite"], indirect=True)
def test_llama_cpp_loads_both_ends(stage, llama):
    for content in stage.old, stage.new:
        stage.model.write_bytes(content)
        assert llama.loads(stage.model)
