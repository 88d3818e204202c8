"""The command line: ls, cat, put, rm and ctl, wrong calls, and what mounting says."""

import json
import os
import shutil
import signal
import subprocess

import pytest

from tools import models, specimens
from tools.mounting import is_mounted, processes_serving
from tools.paths import GGUFS
from tools.running import TIMEOUT, run
from tools.saving import contents, eventually, shell


@pytest.fixture
def model(tmp_path):
    return models.tiny(tmp_path / "m.gguf", n_layers=1, keys={"general.small": ("u16", 7)})


def values(model):
    return {name: (types, value) for name, types, value in contents(model)[0]}


def assert_sentence(done, status, words):
    message = done.stderr.decode()
    assert (done.returncode, done.stdout) == (status, b"")
    assert message.startswith("ggufs: ") and message.count("\n") == 1 and words in message


def test_ls_and_cat_show_what_the_mount_shows(ggufs, mount, model):
    mounted = mount(model, "ro")
    for folder in "", "metadata", "tensors", "npy", "export", "info", "infer/options":
        names = ggufs("ls", model, folder).stdout.decode().splitlines()
        assert names == os.listdir(mounted / folder)
        # The summary tells of the mount's own state.
        paths = [f"./{folder}/{name}" for name in names if name != "summary"]
        paths = [path for path in paths if (mounted / path).is_file()]
        expected = b"".join((mounted / path).read_bytes() for path in paths)
        assert expected and ggufs("cat", model, *paths).stdout == expected


def test_put_rm_and_ctl(ggufs, model, llama):
    original, before = model.read_bytes(), values(model)
    ggufs("put", model, "metadata/general.small", input="\ufeff 0x10\r\n")
    ggufs("put", model, "/metadata/nodot%2Fx", input="any name\n")
    ggufs("put", model, "metadata/tokenizer.chat_template", input=models.CHATML * 100)
    edited = before | {
        "general.small": (["UINT16"], 16),
        "nodot/x": (["STRING"], "any name"),
        "tokenizer.chat_template": (["STRING"], models.CHATML * 100),
    }
    assert values(model) == edited
    assert llama.loads(model)
    ggufs("rm", model, "metadata/general.small", "metadata/nodot%2Fx")
    assert set(edited) - set(values(model)) == {"general.small", "nodot/x"}
    ggufs("put", model, "ctl", input="UNDO\r\n")
    assert values(model) == edited
    ggufs("ctl", model, "revert")
    assert model.read_bytes() == original


def test_put_of_metadata_json_is_one_step(ggufs, model):
    original = model.read_bytes()
    keys = json.loads(ggufs("cat", model, "metadata.json").stdout)
    del keys["general.small"]
    keys |= {"a": {"type": "i8[]", "value": [1, -1]}, "general.name": "Renamed"}
    ggufs("put", model, "metadata.json", input=json.dumps(keys))
    assert list(values(model)) == list(keys)
    assert values(model)["a"] == (["ARRAY", "INT8"], [1, -1])
    ggufs("ctl", model, "undo")
    assert model.read_bytes() == original


def test_cat_may_be_piped_into_put(model):
    script = "$G cat $F metadata/general.small | sed s/7/8/ | $G put $F metadata/general.small"
    shell(script, G=GGUFS, F=model)
    assert values(model)["general.small"] == (["UINT16"], 8)


def test_a_closed_standard_error_is_not_the_model(model):
    original = model.read_bytes()
    done = shell(
        "echo x | $G put $F metadata/general.small >&- 2>&-", G=GGUFS, F=model, check=False
    )
    assert (done.returncode, model.read_bytes()) == (1, original)


@pytest.mark.parametrize(
    ("call", "status", "words"),
    [
        ("", 2, "expected ggufs [-f] MODEL DIR"),
        ("m.gguf", 2, "expected ggufs [-f] MODEL DIR"),
        ("-x m.gguf mnt", 2, "no flag -x"),
        ("m.gguf mnt -o", 2, "-o needs options"),
        ("-o overlay m.gguf mnt", 2, "overlay=FILE"),
        ("-o byteorder=odd m.gguf mnt", 2, "host, file, little or big"),
        ("-o readonly m.gguf mnt", 2, "readonly"),
        ("ls -o allow_other m.gguf", 2, "no option 'allow_other'"),
        ("ctl m.gguf again", 2, "undo [N], redo [N], revert, repair, compact, apply or pull"),
        ("ctl m.gguf undo 0", 2, "not a number of steps"),
        ("ctl m.gguf revert 2", 2, "is not a command"),
        ("ctl m.gguf redo", 1, "nothing to redo"),
        ("lost.gguf mnt", 1, "lost.gguf"),
        ("lost mnt", 1, "lost does not exist"),
        ("chekc m.gguf", 2, "no command or model 'chekc'; did you mean ggufs check?"),
        ("dif --json mnt mnt", 2, "did you mean ggufs diff?"),
        ("LS mnt", 2, "did you mean ggufs ls?"),
        ("info m.gguf", 2, "no command or model 'info'; ggufs cat MODEL info/summary"),
        ("ls --json m.gguf", 2, "no flag --json here; expected ggufs ls"),
        ("notes.txt mnt", 1, "notes.txt"),
        ("m-00001-of-00002.gguf mnt", 1, "m-00002-of-00002.gguf"),
        ("m.gguf lost", 1, "no directory lost to mount on"),
        ("m.gguf notes.txt", 1, "notes.txt is not a directory"),
        ("mnt m.gguf", 1, "the call is ggufs MODEL DIR"),
        ("cat m.gguf metadata/lost", 1, "metadata/lost: no such file"),
        ("cat m.gguf metadata", 1, "is a directory"),
        ("cat m.gguf infer/response", 1, "use ggufs run"),
        ("ls m.gguf model.gguf", 1, "is a file"),
        ("put m.gguf metadata/general.small", 1, "'many'"),
        ("put m.gguf info/summary", 1, "can only be read"),
        ("put -o ro m.gguf metadata/general.name", 1, "read-only"),
        ("rm m.gguf tensors/output.weight", 1, "overlay"),
        ("ctl m.gguf undo", 1, "undo"),
    ],
)
def test_a_mistake_gets_one_sentence(ggufs, model, tmp_path, call, status, words):
    original = model.read_bytes()
    (tmp_path / "mnt").mkdir()
    (tmp_path / "notes.txt").write_text("These are notes, and no model at all.\n")
    specimens.write_shards(tmp_path, [[specimens.A], [specimens.B]])[1].unlink()
    assert_sentence(ggufs(*call.split(), input="many", cwd=tmp_path, check=False), status, words)
    assert not is_mounted(tmp_path / "mnt")
    assert model.read_bytes() == original


def test_a_model_may_be_named_like_a_mistyped_command(mount, model, tmp_path):
    model.rename(tmp_path / "chekc")
    assert (mount("chekc", cwd=tmp_path) / "metadata/general.small").read_text() == "7\n"


def test_without_dev_fuse_it_says_what_still_works(model, tmp_path):
    if run("unshare", "-Urm", "true", check=False).returncode != 0:
        pytest.skip("this user may not make namespaces")
    without = ["unshare", "-Urm", "sh", "-c", 'mount -t tmpfs none /dev && exec "$@"', "sh", GGUFS]
    assert_sentence(run(*without, model, tmp_path, check=False), 1, "there is no /dev/fuse")
    assert run(*without, "cat", model, "metadata/general.small").stdout == b"7\n"


def test_help_names_every_command(ggufs):
    text = ggufs("--help").stdout.decode()
    commands = "ls cat put rm mv ctl check diff run tokenize render perplexity bench"
    commands += " chat batch serve"
    for command in commands.split():
        assert f"ggufs {command} MODEL" in text
        assert f"ggufs {command} MODEL" in ggufs(command, "--help").stdout.decode()
    assert "ggufs cp FROM" in text
    assert ggufs("--version").stdout.startswith(b"ggufs ")


def test_in_the_foreground_it_prints_failures_and_ends_on_ctrl_c(model, tmp_path):
    folder = tmp_path / "mnt"
    folder.mkdir()
    heed_sigint = ["env", "--default-signal=INT"]
    with subprocess.Popen(
        [*heed_sigint, GGUFS, "-f", model, folder], stderr=subprocess.PIPE
    ) as daemon:
        try:
            eventually(lambda: is_mounted(folder))
            shell("echo many > $M/metadata/general.small", M=folder, check=False)
        finally:
            daemon.send_signal(signal.SIGINT)
        assert daemon.wait(TIMEOUT) == 0
        assert daemon.stderr.read().startswith(b"ggufs: metadata/general.small: ")
    assert not is_mounted(folder)


def test_odd_and_relative_paths(mount, model, tmp_path):
    shutil.copy(model, tmp_path / "a, b=\\ü.gguf")
    folder = tmp_path / "my mount, ü"
    mounted = mount("a, b=\\ü.gguf", "overlay=edits", path=folder, cwd=tmp_path)
    (mounted / "metadata/general.small").write_text("8")
    (mounted / "infer/options/max_tokens").write_text("0")
    assert mounted.ask("a") == "\n"
    mounted.unmount()
    saved = run(GGUFS, "cat", "-o", "overlay=edits", model, "metadata/general.small", cwd=tmp_path)
    assert saved.stdout == b"8\n"


def test_the_mount_may_cover_the_model_that_it_edits(mount, model, tmp_path):
    mounted = mount(model, path=tmp_path)
    (mounted / "metadata/general.name").write_text("x" * 50_000)
    (mounted / "infer/options/max_tokens").write_text("1")
    assert mounted.ask("a")
    mounted.unmount()
    assert values(model)["general.name"][1] == "x" * 50_000


def test_mount_t_fuse_ggufs(model, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can call mount")
    (tmp_path / "mnt").mkdir()
    # mount looks for the program only in the system's directories.
    script = """mount -t tmpfs none /usr/local/sbin; ln -s $G /usr/local/sbin/ggufs; cd $T
        mount -t fuse.ggufs -o $1 m.gguf mnt; trap 'umount mnt' EXIT
        findmnt -no FSTYPE,SOURCE $T/mnt; cat mnt/infer/options/top_k
        echo 8 > mnt/metadata/general.small || echo refused"""
    listed = f"fuse.ggufs {model}\n3\n"
    for options, outcome in ("ro,noatime,nofail,user", "refused\n"), ("defaults,relatime", ""):
        environment = os.environ | {"G": str(GGUFS), "T": str(tmp_path)}
        done = run(
            "unshare", "-m", "sh", "-ec", script, "sh", f"{options},top_k=3", env=environment
        )
        assert done.stdout.decode() == listed + outcome
    eventually(lambda: not processes_serving(tmp_path / "mnt"))
    assert values(model)["general.small"] == (["UINT16"], 8)


def test_tools_that_walk_a_tree_finish_and_make_sense(mount, model, tmp_path):
    mounted = mount(model)
    (mounted / "infer/conversations/a").mkdir()

    def output(script):
        done = shell(f"cd $M; {script}", M=mounted, T=tmp_path, LC_ALL="C")
        assert done.stderr == b""
        return done.stdout.decode().split()

    files = [path for path in mounted.path.rglob("*") if path.is_file()]
    assert sorted(output("find $M -type f")) == sorted(map(str, files))
    assert len(output("find . -xtype p")) == 4
    assert "./metadata.json" in output("grep -rl general.small .")
    assert int(output("du -sb .")[0]) >= sum(path.stat().st_size for path in files)
    used = int(output("df -B1 --output=used .")[1])
    assert 0 <= used - model.stat().st_size < 4096
    output("mkdir $T/tar; tar -cS . | tar -xC $T/tar; rsync -a . $T/rsync; cp -a . $T/cp")
    for path in files:
        for copy in "tar", "rsync", "cp":
            assert (tmp_path / copy / path.relative_to(mounted)).read_bytes() == path.read_bytes()
    assert mounted.errors() == ""
