"""A file that could be a key ends as one, and with the type that its tool offers."""

import os
import shutil
import signal
import subprocess

import pytest

from tools.editing import write_model
from tools.mounting import is_mounted
from tools.paths import GGUFS
from tools.running import TIMEOUT
from tools.saving import contents, eventually, shell

# No guess from their text gives these types.
TYPED = [
    ("test.list", "i32[]", [1, 2, 3]),
    ("test.version", "string", "1.10"),
    ("test.words", "string[]", ["007"]),
    ("test.none", "u16[]", []),
    ("test.blank", "string", ""),
    ("test.pi", "f64", 3.141592653589793),
    ("test.small", "u8", 7),
    ("test.nested", "i8[][]", [[1], [2, 3]]),
    ("test.lr.old", "i64", 5),
    ("nodot", "i16[]", [4]),
    ("org/my key", "string", "true"),
]


@pytest.fixture
def mounted(tmp_path, mount):
    return mount(write_model(tmp_path / "m.gguf", n_floats=8))


def stored(mounted):
    return {name: value for name, _, value in contents(mounted.model)[0]}


@pytest.mark.parametrize("mode", ["w", "x", "x+", "a+"])
def test_names_that_only_resemble_an_editors_are_keys_at_once(mounted, mode):
    names = ["training.save_steps", "training.tmp_dir", "training.tmp.dir", "training.newer"]
    names += ["general.name.short", "general.name.v2", "test.save-every"]
    for name in names:
        with (mounted / "metadata" / name).open(mode) as file:
            file.write("500\n")
    assert stored(mounted).items() >= dict.fromkeys(names, 500).items()
    assert mounted.errors() == ""


@pytest.mark.parametrize("ending", ["unmount", "SIGTERM"])
def test_a_doubtful_name_that_is_never_renamed_ends_as_a_key(mounted, ending):
    folder, before = mounted / "metadata", stored(mounted)
    names = ["training.save", "training.lr.new", "training.swa", "general.name.old", "nodot", "a b"]
    for name in names:
        (folder / name).write_text("500\n")
    private = os.open(folder / "test.private", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.write(private, b"500\n")
    os.close(private)
    script = """cd $M/metadata; cp general.name general.name.bak; echo x > .hidden
        echo x > gone.tmp; rm gone.tmp
        echo many > refused.tmp; ! mv refused.tmp test.block_count"""
    shell(script, M=mounted)
    eventually(lambda: mounted.errors().count("becomes a key at the unmount") == len(names) + 1)
    if ending == "SIGTERM":
        os.kill(mounted.pid, signal.SIGTERM)
        assert mounted.has_exited()
    else:
        mounted.unmount()
    assert stored(mounted) == before | dict.fromkeys([*names, "test.private"], 500)


def test_what_cannot_be_kept_is_named_as_the_mount_ends(tmp_path):
    model, folder = write_model(tmp_path / "m.gguf"), tmp_path / "mnt"
    folder.mkdir()
    with subprocess.Popen([GGUFS, "-f", model, folder], stderr=subprocess.PIPE) as daemon:
        try:
            eventually(lambda: is_mounted(folder))
            shell("cd $M/metadata; echo x > general.name.bak; echo x > split.new", M=folder)
        finally:
            daemon.terminate()
        said = daemon.communicate(timeout=TIMEOUT)[1].decode()
    assert "metadata/general.name.bak was not saved: it was only a scratch file" in said
    assert "metadata/split.new was not saved: the key 'split.new' ties shards" in said


def test_a_key_can_be_renamed_to_a_doubtful_name(mounted):
    shell("cd $M/metadata; mv general.name general.old", M=mounted)
    assert stored(mounted) == {"general.architecture": "llama", "general.old": "first"}


@pytest.mark.parametrize(
    "script",
    [
        "echo 4 > $K.$$; mv $K.$$ $K",
        "echo 4 > out.new; mv out.new $K",
        "echo 4 > out; mv out $K",
        "sed -i.old -e 1c4 -e d $K",
    ],
)
def test_a_script_s_temporary_name_keeps_the_type(tmp_path, mount, script):
    mounted = mount(write_model(tmp_path / "m.gguf", keys=TYPED[:1]))
    shell(f"cd $M/metadata; {script}", M=mounted, K="test.list")
    mounted.unmount()
    assert contents(mounted.model)[0][2:] == [("test.list", ["ARRAY", "INT32"], [4])]


def test_a_guess_is_made_from_the_whole_text(mounted):
    script = """cd $M/metadata; { env echo 1; env echo 2; } > test.lines
        { env printf -; env echo 5; } > test.number"""
    shell(script, M=mounted)
    assert stored(mounted).items() >= {"test.lines": "1\n2", "test.number": -5}.items()


def copy_with_python(source, target):
    for path in source.iterdir():
        shutil.copy2(path, target)


@pytest.mark.parametrize(
    "copy",
    [
        "cp -a $A/. $B",
        "cp --preserve=xattr $A/* $B",
        "rsync -rIX $A/ $B",
        "rsync -rIX --inplace $A/ $B",
        "mv -f $A/* $B",
        copy_with_python,
    ],
)
def test_types_travel_between_mounts(tmp_path, mount, mounted, ggufs, copy):
    source = mount(write_model(tmp_path / "source.gguf", keys=TYPED))
    expected = sorted((source / "metadata.json").read_text().replace(",\n", "\n").splitlines())
    folders = source / "metadata", mounted / "metadata"
    copy(*folders) if callable(copy) else shell(copy, A=folders[0], B=folders[1])
    mounted.unmount()
    found = ggufs("cat", mounted.model, "metadata.json").stdout.decode()
    assert sorted(found.replace(",\n", "\n").splitlines()) == expected


@pytest.mark.parametrize("copy", ["cp -a", "rsync -IX"])
def test_a_copy_gives_a_key_its_type_and_value_in_one_step(tmp_path, mount, copy):
    source = mount(write_model(tmp_path / "source.gguf", keys=TYPED))
    target = mount(write_model(tmp_path / "m.gguf", keys=[("test.list", "string", "no list")]))
    shell(f"{copy} $A/metadata/test.list $B/metadata/", A=source, B=target)
    assert contents(target.model)[0][2:] == [("test.list", ["ARRAY", "INT32"], [1, 2, 3])]
    assert len((target / "info/history").read_text().splitlines()) == 1


@pytest.mark.parametrize("name", ["test.fresh", "general.name", "nodot"])
def test_a_type_that_is_set_before_the_text_applies_to_it(mounted, name):
    with (mounted / "metadata" / name).open("wb", 0) as file:
        with pytest.raises(OSError):
            os.setxattr(file.fileno(), "user.gguf.type", b"int")
        os.setxattr(file.fileno(), "user.gguf.type", b"UINT8")
        assert os.getxattr(file.fileno(), "user.gguf.type") == b"u8"
        file.write(b"\xef\xbb\xbf200\r\n")
    assert (name, ["UINT8"], 200) in contents(mounted.model)[0]


def test_text_that_does_not_fit_the_type_that_was_set_is_refused(mounted):
    before = stored(mounted)
    with pytest.raises(OSError), (mounted / "metadata/general.name").open("wb", 0) as file:
        os.setxattr(file.fileno(), "user.gguf.type", b"u8")
        file.write(b"300\n")
    assert stored(mounted) == before and "300" in mounted.errors()


def test_many_keys_that_are_removed_and_written_back_are_as_before(tmp_path, mount):
    keys = [(f"{name}{i}", *rest) for i in range(5) for name, *rest in TYPED if "none" not in name]
    mounted = mount(write_model(tmp_path / "m.gguf", n_floats=8, keys=keys))
    before = (mounted / "metadata.json").read_text()
    texts = {path: path.read_bytes() for path in (mounted / "metadata").iterdir()}
    for path in sorted(texts)[::2] + sorted(texts)[1::2]:
        path.unlink()
    for path in sorted(texts):
        path.write_bytes(texts[path])
    assert len(texts) > 50 and (mounted / "metadata.json").read_text() == before
