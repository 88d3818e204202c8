"""Every way of saving makes one undo step, keeps type and place, and leaves nothing behind."""

import contextlib
import errno
import os
import shutil

import pytest

from tools import models
from tools.saving import VIM, contents, eventually, shell, type_in_nano

# Each gives the file $K the text of the file $NEW, which lies outside the mount.
WAYS = {
    "bash": 'echo "$(cat $NEW)" > $K',
    "dash": """dash -c 'printf "%s\\n" "$(cat $NEW)" > $K'""",
    "zsh": """zsh -fc 'echo -E "$(cat $NEW)" > $K'""",
    "cat": "cat $NEW > $K",
    "tee": "tee $K < $NEW",
    "two programs": "{ head -c 1 $NEW; tail -c +2 $NEW; } > $K",
    "empty, then append": ": > $K; cat $NEW >> $K",
    "dd": "dd if=$NEW of=$K bs=3 conv=fsync",
    "cp": "cp $NEW $K",
    "cp -a": "cp -a $NEW $K",
    "cp --backup": "cp --backup=simple $NEW $K; rm $K~",
    "cp --remove-destination": "cp --remove-destination $NEW $K",
    "install": "install $NEW $K",
    "mv": "cp $NEW $NEW.copy; mv -f $NEW.copy $K",
    "mv of a .tmp": "cat $NEW > $K.tmp; mv $K.tmp $K",
    "mv of a mktemp": "T=$(mktemp $K.XXXXXX); cat $NEW > $T; mv $T $K",
    "rsync": "rsync -I $NEW $K",
    "rsync --inplace": "rsync -I --inplace $NEW $K",
    "sed -i": 'sed -i -e "1r $NEW" -e d $K',
    "sed -i.bak": 'sed -i.bak -e "1r $NEW" -e d $K; rm $K.bak',
    "perl -pi": """perl -0777 -pi -e '$_ = `cat $ENV{NEW}`' $K""",
    "perl -pi.bak": """perl -0777 -pi.bak -e '$_ = `cat $ENV{NEW}`' $K; rm $K.bak""",
    "patch": "diff -u $K $NEW | patch $K",
    "vim": f"""{VIM} -c "%!cat $NEW" -c wq $K""",
    "vim, renaming": f"""{VIM} -c 'set backupcopy=no' -c "%!cat $NEW" -c wq $K""",
    "vim, copying": f"""{VIM} -c 'set backupcopy=yes' -c "%!cat $NEW" -c wq $K""",
    # These three make the calls that the editors make.
    "VS Code": """perl -MIO::Handle -e '$text = `cat $ENV{NEW}`; open F, "+<", $ENV{K} or die;
        truncate F, 0; syswrite F, $text or die; F->sync or die; close F or die'""",
    "gedit": """T=${K%/*}/.goutputstream-A1B2C3; exec 3> $T; cat $NEW >&3
        mv $T $K || { rm $T; false; }""",
    "emacs": """ln -s me@host.1 "${K%/*}/.#${K##*/}" || true
        mv $K $K~; cat $NEW > $K || { mv $K~ $K; false; }; : >> $K; rm $K~""",
}
NUMBER, STRING, ARRAY = "general.small", "tokenizer.chat_template", "general.list"
KEYS = {NUMBER: ("u16", 7), ARRAY: ("i8[]", [1, 2, 3]), "general.last": ("string", "end")}
TEMPLATE = "{# longer than the padding #}\n" * 50 + models.CHATML
EDITS = {NUMBER: ("512", 512), STRING: (TEMPLATE, TEMPLATE), ARRAY: ("4\n-5", [4, -5])}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("saving") / "original.gguf"
    return models.tiny(path, n_layers=1, template=models.CHATML, keys=KEYS)


@pytest.fixture(scope="module")
def before(original):
    return contents(original)


@pytest.fixture
def mounted(original, mount, tmp_path):
    return mount(shutil.copy(original, tmp_path / "model.gguf"))


def save(way, path, text, **options):
    new = path.parents[1 if path.parent.name.startswith("mnt") else 2] / "new"
    new.write_text(f"{text}\n")
    return shell(WAYS[way], K=path, NEW=new, **options)


def changed(before, values):
    keys, tensors = before
    return [(name, types, values.get(name, value)) for name, types, value in keys], tensors


def undo(mounted):
    (mounted / "ctl").write_text("undo\n")


def assert_undone_in(n_steps, mounted, original):
    for _ in range(n_steps):
        undo(mounted)
    assert mounted.model.read_bytes() == original.read_bytes()
    with pytest.raises(FileNotFoundError):
        undo(mounted)


@pytest.mark.parametrize("way", WAYS)
def test_a_save_is_one_step_that_llama_cpp_loads(mounted, original, before, llama, way):
    names = os.listdir(mounted / "metadata")
    for key, (text, _) in EDITS.items():
        save(way, mounted / "metadata" / key, text)
    assert os.listdir(mounted / "metadata") == names
    assert mounted.errors() == "" or way == "empty, then append"
    assert contents(mounted.model) == changed(before, {k: v for k, (_, v) in EDITS.items()})
    assert llama.loads(mounted.model)
    assert_undone_in(len(EDITS), mounted, original)


@pytest.mark.parametrize("way", [way for way in WAYS if way != "empty, then append"])
def test_a_bad_value_fails_the_tool_and_keeps_the_old_one(mounted, before, way):
    for key, text in (NUMBER, "70000"), (ARRAY, "4\nfive"):
        done = save(way, mounted / "metadata" / key, text, check=False)
        assert done.returncode != 0
        assert f"metadata/{key}: " in mounted.errors()
    assert contents(mounted.model) == before


@pytest.mark.parametrize("way", [way for way in WAYS if way != "two programs"])
def test_metadata_json_is_saved_in_one_step(mounted, original, before, way):
    path = mounted / "metadata.json"
    text = path.read_text().replace('"end"', '"the end"').replace(": 7}", ": 9}")
    save(way, path, text.rstrip())
    assert contents(mounted.model) == changed(before, {"general.last": "the end", NUMBER: 9})
    assert_undone_in(1, mounted, original)


def test_nano(mounted, original, before, llama):
    cut_line = b"\x0b"
    type_in_nano(mounted / "metadata" / NUMBER, cut_line + b"512")
    type_in_nano(mounted / "metadata/general.last", b"the ")
    type_in_nano(mounted / "metadata" / ARRAY, cut_line)
    expected = {NUMBER: 512, "general.last": "the end", ARRAY: [2, 3]}
    assert contents(mounted.model) == changed(before, expected)
    assert llama.loads(mounted.model)
    assert_undone_in(3, mounted, original)


def test_vim_that_is_refused_writes_nothing_and_can_try_again(mounted, original, before):
    path = mounted / "metadata" / NUMBER
    first = f"{VIM} -c 'set backupcopy=no' -c 's/.*/many/' -c 'silent! w'"
    shell(f"{first} -c 'q!' $K", K=path, check=False)
    assert "many" in mounted.errors()
    assert_undone_in(0, mounted, original)
    shell(f"{first} -c 's/.*/12/' -c 'wq!' $K", K=path, check=False)
    assert contents(mounted.model) == changed(before, {NUMBER: 12})


def test_vim_edits_a_vocabulary_of_262144_tokens(mount, tmp_path, llama):
    n_tokens, last = 262_144, "▁ggufs"
    model = models.tiny(tmp_path / "m.gguf", weights="Q8_0", n_vocab=n_tokens, is_tied=True)
    path = mount(model) / "metadata/tokenizer.ggml.tokens"
    lines = path.read_text().splitlines()
    assert len(lines) == n_tokens
    shell(f"{VIM} -c '$s/.*/{last}/' -c '301s/.*/ಠ/' -c wq $K", K=path, LC_ALL="C.UTF-8")
    assert path.read_text().splitlines() == [*lines[:300], "ಠ", *lines[301:-1], last]
    assert llama.tokenize(model, "ಠ")[-1] == 300


def test_appending_adds_to_what_others_saved_meanwhile(mounted, before):
    shell("exec 3>> $K; echo 4 >> $K; echo 5 >&3; echo 6 >> $K", K=mounted / "metadata" / ARRAY)
    assert contents(mounted.model) == changed(before, {ARRAY: [1, 2, 3, 4, 5, 6]})


def test_a_file_may_be_its_own_input(mounted, before):
    shell("sed s/end/ending/ $K > $K", K=mounted / "metadata/general.last")
    assert contents(mounted.model) == changed(before, {"general.last": "ending"})


def test_emptying_clears_a_string_and_leaves_a_number(mounted, before):
    shell(f"cd $M/metadata; : > {NUMBER}; : > general.last; truncate -s 2 {ARRAY}", M=mounted)
    eventually(lambda: NUMBER in mounted.errors())
    eventually(lambda: (mounted / "metadata/general.last").read_text() == "\n")
    assert contents(mounted.model) == changed(before, {"general.last": "", ARRAY: [1]})


def test_a_refusal_takes_back_the_start_of_the_same_save(mounted, before):
    for key in ARRAY, "llama.expert_count":
        script = "{ /bin/echo 4; /bin/echo five; } > $K"
        assert shell(script, K=mounted / "metadata" / key, check=False).returncode != 0
    assert contents(mounted.model) == before


def test_what_was_synced_outlives_a_later_refusal(mounted, before):
    descriptor = os.open(mounted / "metadata" / NUMBER, os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"8\n")
    os.fsync(descriptor)
    with pytest.raises(OSError):
        os.write(descriptor, b"x\n")
    with pytest.raises(OSError):
        os.close(descriptor)
    assert contents(mounted.model) == changed(before, {NUMBER: 8})


def test_keys_are_added_renamed_and_removed(mounted, original, before):
    script = f"""cd $M/metadata; echo -3 > new.number; echo hi > new.tmp; mv new.tmp new.text
        mv {NUMBER} general.renamed; rm general.last"""
    shell(script, M=mounted)
    keys = [("general.renamed" if k == NUMBER else k, *rest) for k, *rest in before[0]]
    keys = [key for key in keys if key[0] != "general.last"]
    keys += [("new.number", ["INT32"], -3), ("new.text", ["STRING"], "hi")]
    assert contents(mounted.model) == (keys, before[1])
    assert_undone_in(4, mounted, original)


def test_a_key_that_is_moved_aside_and_not_written_shows_again(mounted, original):
    shell(f"cd $M; mv metadata/{NUMBER} metadata/{NUMBER}~; rm metadata.json", M=mounted)
    eventually((mounted / "metadata" / NUMBER).exists)
    eventually((mounted / "metadata.json").exists)
    assert (mounted / f"metadata/{NUMBER}~").read_text() == "7\n"
    assert_undone_in(0, mounted, original)


def test_scratch_files_are_not_keys_and_say_so(mounted, original):
    names = ["nodot", "4913", "a.b~", "a.b.bak", "a.b.orig", "a.b.tmp.1", "#a.b#", ".a.b.swp"]
    for name in names:
        (mounted / "metadata" / name).write_text(name)
    assert [(mounted / "metadata" / name).read_text() for name in names] == names
    assert set(names) < set(os.listdir(mounted / "metadata"))
    eventually(lambda: mounted.errors().count("is a scratch file") == len(names) - 1)
    assert_undone_in(0, mounted, original)


def test_a_key_that_goes_while_it_is_open_is_not_brought_back(mounted):
    path = mounted / "metadata/general.fresh"
    path.write_text("1")
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    os.write(descriptor, b"2")
    undo(mounted)
    with pytest.raises(FileNotFoundError):
        os.close(descriptor)
    assert "was removed while" in mounted.errors()
    assert not path.exists()


def test_rm_rf_is_reverted_after_a_remount(mounted, original, mount):
    shell("rm -rf $M", M=mounted, check=False)
    assert contents(mounted.model)[0] == []
    mounted.unmount()
    (mount(mounted.model) / "ctl").write_text("revert\n")
    assert mounted.model.read_bytes() == original.read_bytes()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("mkdir metadata/a.b", "only be made in infer/conversations"),
        ("echo 1 > info/new", "new keys go in metadata/"),
        ("echo 1 > info/summary", "can only be read"),
        ("truncate -s 0 model.gguf", "can only be read"),
        ("rm model.gguf", "fixed part of the tree"),
        ("echo 1 > infer/options/temprature", "ls shows the names"),
        ("cp errors notes.txt", "none can be kept here"),
        ("echo 1 > tmp; mv tmp notes.txt", "only metadata/ and npy/ take new ones"),
        ("mv metadata.json keys.json", "only keys and tensors"),
        ("echo 1 > tmp; mv tmp model.gguf", "cannot be replaced"),
        ("mv model.gguf other.gguf", "only keys and tensors"),
        (f"mv metadata/{NUMBER} tensors/", "new keys go in metadata/"),
        ("mv tensors/output.weight metadata/", "cannot move between directories"),
        ("echo 64 > metadata/general.alignment", "alignment"),
        ("echo again > ctl", "write undo [N], redo [N], revert, repair, compact, apply or pull"),
        ("echo undo all > ctl", "is not a number of steps"),
        ("echo apply > ctl", "no overlay to apply"),
    ],
)
def test_what_has_no_meaning_is_refused_with_a_reason(mounted, original, script, words):
    assert shell(f"cd $M; {script}", M=mounted, check=False).returncode != 0
    # The kernel itself keeps other users from writing a file whose mode forbids it.
    assert words in mounted.errors() or (os.geteuid() != 0 and "only be read" in words)
    assert mounted.model.read_bytes() == original.read_bytes()


def test_read_only_refuses_every_way(original, mount, tmp_path):
    mounted = mount(shutil.copy(original, tmp_path), "ro")
    for way in WAYS:
        done = save(way, mounted / "metadata" / NUMBER, "8", check=False)
        assert done.returncode != 0 or (way.startswith("perl") and done.stderr), way
    assert mounted.model.read_bytes() == original.read_bytes()


def refusal(action, *arguments):
    with pytest.raises(OSError) as failure:
        action(*arguments)
    return failure.value.errno


def test_text_in_memory_is_bounded(mounted, original):
    mebibyte = 1 << 20
    files = [mounted / f"{i}.tmp" for i in range(5)]
    for path in files:
        path.touch()
    for path in files[0], mounted / "metadata" / STRING:
        assert refusal(os.truncate, path, 128 * mebibyte + 1) == errno.EFBIG
    for path in files[:4]:
        os.truncate(path, 127 * mebibyte)
    assert refusal(os.truncate, files[4], 5 * mebibyte) == errno.ENOSPC
    assert "128 MiB" in mounted.errors() and "512 MiB" in mounted.errors()
    os.truncate(files[0], 0)
    os.truncate(files[4], 5 * mebibyte)
    assert_undone_in(0, mounted, original)


def test_readers_share_one_copy_of_a_text(mounted):
    (mounted / "metadata" / STRING).write_text("x" * (10 << 20))
    path = mounted / "metadata.json"
    expected = path.read_bytes()
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(path.open(mode, 0)) for mode in ["rb", "r+b"] * 60]
        files[1].write(expected.replace(b'"end"', b'"fin"'))
        files[1].close()
        assert files[0].readall() == files[-1].readall() == expected != path.read_bytes()


def test_scratch_files_are_bounded_in_number(mounted):
    for i in range(1024):
        (mounted / f".{i}").touch()
    assert refusal((mounted / ".more").touch) == errno.ENOSPC
    assert "1024 scratch files" in mounted.errors()
    (mounted / ".0").unlink()
    (mounted / ".more").touch()
