"""Which way an edit takes, and what each leaves as it was."""

import mmap
import os
import pty
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gguf
import pytest

from tools.disks import folder_on, loop_disk, mount_or_skip
from tools.editing import (
    LONG,
    NAME,
    TEMPLATE,
    cat,
    complaint,
    ctl,
    last_edit,
    model_bytes,
    put,
    refused_save,
    write_model,
)
from tools.paths import GGUFS
from tools.running import run
from tools.saving import contents
from tools.specimens import names, numbered_tensors, write_shards

NO_WAY = "rewrite, because this file system can neither share nor shift blocks"
GROWTH = {
    "ext4": "shift",
    "xfs-noreflink": "shift",
    "xfs": "clone",
    "btrfs": "clone",
    "ext3": "rewrite, because the file system refused to shift its blocks",
}


@pytest.fixture
def ext4(tmp_path):
    with folder_on("ext4", tmp_path) as folder:
        (folder / "models").mkdir()
        yield folder / "models"


def attributes(path):
    status = path.stat()
    extended = {name: os.getxattr(path, name) for name in os.listxattr(path)}
    return status.st_mode, status.st_uid, status.st_gid, extended


@pytest.mark.parametrize("kind", GROWTH)
def test_growth_takes_the_cheapest_way_and_keeps_all_else(kind, tmp_path, mount):
    with folder_on(kind, tmp_path) as folder:
        (folder / "real").mkdir()
        model = write_model(folder / "real/m.gguf")
        link = tmp_path / "link"
        link.symlink_to(model)
        os.setxattr(model, "user.origin", b"somewhere")
        if os.geteuid() == 0:
            os.chown(model, 1234, 4321)
        model.chmod(0o640)
        kept, (keys, tensors) = attributes(model), contents(model)
        with mount(link) as mounted, (mounted / "tensors/a").open("rb", buffering=0) as tensor:
            (mounted / TEMPLATE).write_text(LONG)
            assert last_edit(mounted) == GROWTH[kind]
            assert tensor.readall() == tensors[0][1]
            assert contents(model) == ([*keys, (TEMPLATE[9:], ["STRING"], LONG)], tensors)
            (mounted / NAME).write_text("y" * 1000)
            assert last_edit(mounted) == "in place"
            assert (mounted / "model.gguf").read_bytes() == model.read_bytes()
            (mounted / "ctl").write_text("revert")
            assert last_edit(mounted) == GROWTH[kind]
        assert model.read_bytes() == model_bytes()
        assert link.is_symlink() and attributes(model) == kept
        assert names(model.parent) == ["m.gguf"]


@pytest.mark.parametrize("alignment", [8, 64, 8192, 24])
@pytest.mark.parametrize("order", "<>")
def test_data_offset_follows_every_way(ext4, mount, alignment, order):
    keys = [("general.alignment", "u32", alignment), ("general.data_offset", "u64", 0)]
    model = write_model(ext4 / "m.gguf", keys=keys, order=order)
    original, mounted = model.read_bytes(), mount(model, "byteorder=file")
    data = original[int((mounted / "info/data_offset").read_text()) :]
    for path, text, way in [(TEMPLATE, LONG, "shift"), (NAME, "", "in place")]:
        (mounted / path).write_text(text + "\n")
        assert last_edit(mounted) == way
        offset = int((mounted / "metadata/general.data_offset").read_text())
        assert offset % alignment == 0 and model.read_bytes()[offset:] == data
    (mounted / "ctl").write_text("compact")
    assert model.read_bytes()[int(cat(model, "metadata/general.data_offset")) :] == data
    (mounted / "ctl").write_text("revert")
    assert model.read_bytes() == original


@pytest.mark.parametrize("spare", [0, 1, 100_000])
def test_spare_is_the_least_room_that_is_left(ext4, spare):
    model = write_model(ext4 / "m.gguf")
    put(model, TEMPLATE, LONG, f"spare={spare}")
    field = gguf.GGUFReader(model).fields.get("__SPARE")
    assert spare <= len(field.contents()) < spare + 4096 if spare else field is None


def keep_only_a_mapping(path):
    """Python's mmap keeps a descriptor too, which a child can close behind its back."""
    script = """if True:
        import mmap, os, sys
        with open(sys.argv[1], "rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        os.closerange(3, 100)
        print(flush=True)
        sys.stdin.read()
        sys.stdout.buffer.write(mapping[:])
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    holder = subprocess.Popen([sys.executable, "-c", script, path], **pipes)
    holder.stdout.readline()
    return holder


def test_bytes_never_move_under_a_mapping(ext4, mount):
    model = write_model(ext4 / "m.gguf")
    mounted = mount(model)
    with keep_only_a_mapping(model) as holder:
        (mounted / TEMPLATE).write_text(LONG)
        assert holder.communicate()[0] == model_bytes()
    assert last_edit(mounted) == "rewrite, because another program has the file open"
    (mounted / TEMPLATE).write_text(LONG * 4)
    assert last_edit(mounted) == "in place"


@pytest.mark.parametrize("layer", ["lower", "upper"])
def test_bytes_never_move_under_a_mapping_on_overlayfs(ext4, mount, layer):
    lower, upper, work, merged = folders = [ext4 / n for n in ("lower", "upper", "work", "merged")]
    for folder in folders:
        folder.mkdir()
    write_model(ext4 / layer / "m.gguf")
    layers = f"lowerdir={lower},upperdir={upper},workdir={work}"
    mount_or_skip("-t", "overlay", "-o", layers, "overlay", merged)
    try:
        model = merged / "m.gguf"
        with mount(model) as mounted:
            (mounted / NAME).write_text("other")
            assert last_edit(mounted) == "in place"
            before = model.read_bytes()
            with keep_only_a_mapping(model) as holder:
                (mounted / TEMPLATE).write_text(LONG)
                assert holder.communicate()[0] == before
            assert last_edit(mounted) == NO_WAY
            (mounted / "ctl").write_text("revert")
        assert model.read_bytes() == model_bytes()
    finally:
        run("umount", "-l", merged)


def test_a_mapping_of_the_mount_is_the_same_after_a_shift(ext4, mount):
    mounted = mount(write_model(ext4 / "m.gguf"))
    with (
        (mounted / "model.gguf").open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapping,
    ):
        (mounted / TEMPLATE).write_text(LONG)
        assert last_edit(mounted) == "shift"
        assert mapping[:] == model_bytes()


@pytest.mark.parametrize("kind", ["ext4", "btrfs"])
@pytest.mark.parametrize("text", ["other", LONG], ids=["short", "long"])
def test_a_hard_link_stays_a_backup(kind, text, tmp_path, mount):
    with folder_on(kind, tmp_path) as folder, mount(write_model(folder / "m.gguf")) as mounted:
        os.link(mounted.model, folder / "backup")
        (mounted / NAME).write_text(text)
        assert last_edit(mounted) == "clone" if kind == "btrfs" else "links" in last_edit(mounted)
        assert (folder / "backup").read_bytes() == model_bytes()
        assert cat(mounted.model, NAME).decode() == text + "\n"


def test_a_file_with_holes_is_copied(ext4, mount):
    model = write_model(ext4 / "m.gguf")
    run("fallocate", "--punch-hole", "--offset", 8192, "--length", 8192, model)
    tensors, mounted = contents(model)[1], mount(model)
    (mounted / TEMPLATE).write_text(LONG)
    assert last_edit(mounted) == "rewrite, because the file has holes"
    assert contents(model)[1] == tensors


def test_a_rewrite_shows_its_reason_and_progress_on_a_terminal(ext4):
    model = write_model(ext4 / "m.gguf", n_floats=3_000_000)
    ours, theirs = pty.openpty()
    with model.open("rb"), open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as screen:
        subprocess.run([GGUFS, "put", model, NAME], input=LONG.encode(), stderr=screen, check=True)
        shown = b""
        while not shown.endswith(b"12 of 12 MB\r\n"):
            shown += terminal.read(4096)
    assert b"because another program has the file open" in shown and b"\r4 of 12 MB" in shown


def test_a_rewrite_asks_for_space_before_it_copies(tmp_path):
    with loop_disk("ext4", tmp_path) as disk:
        model = write_model(disk.path / "m.gguf", n_floats=4_000_000)
        original = model.read_bytes()
        with model.open("rb"):
            message = complaint("put", model, NAME, input=LONG)
        assert "has the file open, so editing" in message and "needs 16" in message
        assert model.read_bytes() == original
        put(model, NAME, LONG)


def test_only_the_shard_concerned_is_written(tmp_path, mount):
    shards = write_shards(tmp_path / "set", [[tensor] for tensor in numbered_tensors(3)])
    originals = [shard.read_bytes() for shard in shards]

    def changed():
        return [shard.read_bytes() != old for shard, old in zip(shards, originals, strict=True)]

    mounted = mount(shards[1])
    (mounted / "tensors/t2").rename(mounted / ("tensors/" + "n" * 60))
    assert changed() == [False, False, True]
    (mounted / TEMPLATE).write_text(LONG)
    assert changed() == [True, False, True]
    (mounted / "tensors/t1").rename(mounted / "tensors/t2")
    mounted.unmount()
    edited = cat(shards[0], "model.gguf")
    ctl(shards[2], "revert")
    assert changed() == [False, False, False]
    ctl(shards[0], "undo")
    assert cat(shards[0], "model.gguf") == edited


def test_a_second_writer_is_refused_and_a_reader_is_not(tmp_path, mount):
    shards = write_shards(tmp_path / "set", [[tensor] for tensor in numbered_tensors(2)])
    mounted = mount(shards[0])
    with shards[0].open("rb"):
        (mounted / NAME).write_text(LONG)
    assert last_edit(mounted).startswith(("rewrite", "clone"))
    assert "being edited by another ggufs" in complaint("put", shards[1], NAME, input="other")
    assert (mount(shards[1], "ro") / NAME).read_text() == LONG + "\n"
    mounted.unmount()
    put(shards[1], NAME, "other")


def test_writers_at_once_take_turns(tmp_path):
    model = write_model(tmp_path / "m.gguf")
    values = {f"metadata/k{i}": str(i) * 3000 + "x" for i in range(6)}
    with ThreadPoolExecutor(len(values)) as pool:
        list(pool.map(lambda path: put(model, path, values[path]), values))
    assert {path: cat(model, path).decode()[:-1] for path in values} == values
    for _ in values:
        ctl(model, "undo")
    assert model.read_bytes() == model_bytes()


@pytest.mark.parametrize("name", ["0a" * 32, "sha256-" + "0a" * 32, "0a" * 20])
def test_a_blob_is_read_only_unless_the_user_says_otherwise(name, tmp_path, mount):
    blob, link = write_model(tmp_path / name), tmp_path / "m.gguf"
    link.symlink_to(name)
    mounted = mount(link)
    for message in refused_save(mounted), mounted.stderr:
        assert "overlay" in message and "in_place" in message
    assert blob.read_bytes() == model_bytes()
    put(link, NAME, "other", "in_place")
    assert link.is_symlink() and cat(blob, NAME) == b"other\n"
