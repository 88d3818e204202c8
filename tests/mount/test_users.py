"""Users who are not root get no more than the model's own permissions give."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tools.caches import MAX_GROWTH, cached_bytes, evict, write_cold_model
from tools.disks import folder_on
from tools.paths import GGUFS
from tools.running import program, run
from tools.talking import reciting

NOBODY, STRANGER = 65534, 65533

# In a mount namespace of the test's own, /dev/fuse has the mode that distributions give it.
PRELUDE = f"""
mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229; mount --bind dev/fuse /dev/fuse
be() {{ user=$1; shift; $THROUGH setpriv --reuid $user --regid $user --clear-groups sh -ec "$@"; }}
nobody() {{ be {NOBODY} "$@"; }}
stranger() {{ be {STRANGER} "$@"; }}
trap 'umount -l home/mnt 2> /dev/null || true' EXIT
"""
ASK = "echo 1 > home/mnt/infer/prompt; cat home/mnt/infer/response"
READ = "cat home/mnt/metadata/general.key"
EDIT = "echo new > home/mnt/metadata/general.key"


@pytest.fixture
def place():
    """Other users cannot enter pytest's directories, nor perhaps the checkout."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as other users; the other tests ran as this one")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        shutil.copy(GGUFS, folder / "ggufs")
        for path in "dev", "home", "home/mnt":
            (folder / path).mkdir(0o755)
        reciting(folder / "home/m.gguf", b"123", keys={"general.key": ("string", "old")}).chmod(
            0o644
        )
        run("chown", "-R", f"{NOBODY}:{NOBODY}", folder / "home")
        yield folder


def play(place, script, through=""):
    environment = {"PATH": f"{place}:{os.environ['PATH']}", "THROUGH": str(through)}
    environment["XDG_STATE_HOME"] = f"{place}/home/state"
    done = run("unshare", "-m", "sh", "-ec", PRELUDE + script, cwd=place, env=environment)
    return done.stdout.decode().split()


def outcome(user, command):
    return f"{user} '{command}' 2> /dev/null || echo refused\n"


@pytest.mark.parametrize("may_unshare", [True, False])
def test_a_user_mounts_edits_prompts_and_unmounts(place, may_unshare):
    script = f"""nobody 'ggufs home/m.gguf home/mnt; {EDIT}; seq 9000 > home/mnt/metadata/test.long
        {ASK}; test -p home/mnt/infer/prompt; fusermount3 -u home/mnt
        ggufs ctl home/m.gguf undo; ggufs cat home/m.gguf metadata/general.key'"""
    through = "" if may_unshare else program("build/tests/tools/without_unshare")
    assert play(place, script, through) == ["23", "new"]
    assert (place / "home/m.gguf").stat().st_uid == NOBODY


def test_a_mount_is_its_user_s_alone(place):
    script = "nobody 'ggufs home/m.gguf home/mnt'\n"
    script += outcome("stranger", READ) + outcome("be 0", READ) + outcome("nobody", READ)
    assert play(place, script) == ["refused", "refused", "old"]


def test_a_model_that_the_user_may_not_write_is_read_only(place):
    os.chown(place / "home/m.gguf", 0, 0)
    original = (place / "home/m.gguf").read_bytes()
    script = "nobody 'ggufs home/m.gguf home/mnt 2> home/said'\n"
    script += outcome("nobody", EDIT) + outcome("nobody", "rm -f home/mnt/metadata/general.key")
    assert play(place, script + outcome("nobody", ASK)) == ["refused", "refused", "23"]
    assert "overlay" in (place / "home/said").read_text()
    assert (place / "home/m.gguf").read_bytes() == original


def test_a_model_of_another_user_is_cached_once_and_stays_cached(place):
    """The kernel does not tell this user which of its pages are cached."""
    with folder_on("ext4", place) as folder:
        model = write_cold_model(folder / "theirs.gguf")
        model.chmod(0o644)
        script = f"""nobody 'ggufs -o ro {model} home/mnt; cat home/mnt/model.gguf > /dev/null
            fincore -bno RES home/mnt/model.gguf; fusermount3 -u home/mnt'"""
        n_bytes = len(model.read_bytes())
        play(place, script)
        assert cached_bytes(model) >= n_bytes
        evict(model)
        (n_in_mount,) = play(place, script)
        assert 0.8 < (int(n_in_mount) + cached_bytes(model)) / n_bytes <= MAX_GROWTH


def test_a_model_that_the_user_may_not_read_is_refused(place):
    said = " ".join(
        play(
            place,
            "chmod 600 home/m.gguf\n" + outcome("stranger", "ggufs home/m.gguf home/mnt 2>&1"),
        )
    )
    assert "m.gguf" in said and said.endswith("refused")


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("600", ["refused"] * 6),
        ("644", ["old", "23", "refused", "refused", "refused", "refused"]),
        ("666", ["old", "23"]),
    ],
)
def test_allow_other_follows_the_model_s_mode(place, mode, expected):
    script = f"chmod {mode} home/m.gguf; ggufs -o allow_other home/m.gguf home/mnt\n"
    others = ["rm -f home/mnt/metadata/general.key", "echo revert > home/mnt/ctl"]
    others += ["cd home/mnt; cp metadata.json infer/tmp; mv -f infer/tmp metadata.json"]
    for command in READ, ASK, EDIT, *others:
        script += outcome("stranger", command)
    assert play(place, script) == expected
