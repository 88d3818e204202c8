"""Shard sets and byte-cut pieces: finding them, merging them, and naming the one at fault."""

import errno
import os
import resource

import gguf
import pytest

from tools.craft import Tensor, craft, write
from tools.specimens import (
    ARCHITECTURE,
    A,
    B,
    assert_unreadable,
    craft_shards,
    floats,
    names,
    numbered_tensors,
    refusal,
    write_shards,
)

TENSORS = numbered_tensors(7)
GROUPS = [TENSORS[:2], TENSORS[2:3], TENSORS[3:]]
WHOLE = craft([ARCHITECTURE], TENSORS)


@pytest.fixture
def shards(tmp_path):
    return write_shards(tmp_path / "set", GROUPS)


@pytest.fixture
def merged(ggufs):
    return lambda model, **options: ggufs("cat", model, "model.gguf", **options).stdout


@pytest.mark.parametrize("index", range(3))
def test_any_shard_opens_the_set(shards, mount, index):
    mounted = mount(shards[index])
    assert (mounted / "model.gguf").read_bytes() == WHOLE
    assert names(mounted / "metadata") == ["general.architecture"]
    assert floats(mounted / "tensors/t6") == TENSORS[6].data.tolist()


def test_bare_name_opens_the_set(shards, merged):
    assert merged(shards[1].name, cwd=shards[1].parent) == WHOLE


def test_first_shard_may_hold_only_keys(tmp_path, merged):
    assert merged(write_shards(tmp_path, [[], *GROUPS])[0]) == WHOLE


def test_merge_keeps_the_first_shard_s_alignment_and_sets_the_data_offset(tmp_path, mount):
    def keys(data_offset):
        return [("general.alignment", "u32", 128), ("general.data_offset", "u64", data_offset)]

    mounted = mount(write_shards(tmp_path, GROUPS, keys(256))[0], "ro")
    assert (mounted / "info/data_offset").read_text() == "384\n"
    assert (mounted / "model.gguf").read_bytes() == craft(keys(384), TENSORS)


def test_big_endian_shards_merge_in_host_order(tmp_path, merged):
    assert merged(write_shards(tmp_path, GROUPS, order=">")[2]) == WHOLE


def test_shards_are_found_beside_a_link_and_beside_its_target(shards, tmp_path, merged):
    (tmp_path / "blobs").mkdir()
    for i, shard in enumerate(shards):
        shard.rename(tmp_path / f"blobs/{i:064x}")
        shard.symlink_to(f"../blobs/{i:064x}")
    shortcut = tmp_path / "current"
    shortcut.symlink_to(shards[1].relative_to(tmp_path))
    namesake = tmp_path / shards[0].name
    namesake.symlink_to(shards[0])
    for path in shards[1], shortcut, namesake:
        assert merged(path) == WHOLE


def test_mount_may_cover_the_shards(shards, mount):
    assert (mount(shards[0], "ro", path=shards[0].parent) / "model.gguf").read_bytes() == WHOLE


def test_thousands_of_shards_need_few_descriptors(tmp_path, mount):
    tensors = numbered_tensors(3000)
    paths = write_shards(tmp_path / "set", [[tensor] for tensor in tensors])

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))

    mounted = mount(paths[1234], preexec_fn=limit)
    assert (mounted / "model.gguf").read_bytes() == craft([ARCHITECTURE], tensors)
    (mounted / "tensors/t2999").rename(mounted / "tensors/last")
    assert gguf.GGUFReader(paths[2999]).tensors[0].name == "last"


@pytest.mark.parametrize("index", [0, 2])
def test_missing_shard_is_named(shards, ggufs, index):
    shards[index].unlink()
    message = refusal(ggufs, shards[1])
    assert f"shard {index + 1} of 3 is missing" in message and str(shards[index]) in message


def test_salvage_reads_the_shards_that_are_there(shards, mount):
    shards[1].unlink()
    mounted = mount(shards[0], "salvage")
    assert names(mounted / "tensors") == ["t0", "t1", "t3", "t4", "t5", "t6"]
    assert floats(mounted / "tensors/t3") == TENSORS[3].data.tolist()
    assert_unreadable(mounted / "model.gguf", errno.ENODATA)
    assert "missing" in mounted.errors()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (craft_shards(GROUPS)[1][:-40], "bytes are missing"),
        (craft_shards(GROUPS)[1][:30], "download"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (craft([ARCHITECTURE], [A]), "no split.no"),
        (craft_shards(GROUPS)[2], "split.no"),
        (craft_shards([*GROUPS, []])[1], "split.count"),
        (craft_shards([*GROUPS[:2], [A]])[1], "split.tensors.count"),
        (craft_shards(GROUPS, order=">")[1], "byte order"),
        (craft_shards([GROUPS[0], TENSORS[:1], GROUPS[2]])[1], "'t0' is both in"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_short_or_foreign_shard_is_named(shards, ggufs, content, words):
    shards[1].write_bytes(content)
    message = refusal(ggufs, shards[0])
    assert shards[1].name in message and words in message


def test_shards_of_two_splits_of_one_model_are_refused(shards, ggufs):
    shards[2].write_bytes(craft_shards([TENSORS[:2], TENSORS[2:5], TENSORS[5:]])[2])
    assert "hold 5 tensors but should hold 7" in refusal(ggufs, shards[0])


def test_renamed_shard_is_told_its_name(shards, ggufs):
    renamed = shards[0].rename(shards[0].with_name("model.gguf"))
    assert "-00001-of-00003.gguf" in refusal(ggufs, renamed)


def test_merged_file_under_a_shard_s_name_is_one_file(tmp_path, merged):
    keys = [ARCHITECTURE, ("split.no", "u16", 0), ("split.count", "u16", 0)]
    model = write(tmp_path / "m-00001-of-00003.gguf", keys, TENSORS)
    assert merged(model) == model.read_bytes()


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 3, 1, 2), (2, 1, 0, 3)])
def test_joined_shards_open_in_any_order(tmp_path, merged, order):
    contents = craft_shards([[], *GROUPS])
    (tmp_path / "joined").write_bytes(b"".join(contents[i] for i in order))
    assert merged(tmp_path / "joined") == WHOLE


def test_joined_shards_that_lack_one_say_which(tmp_path, ggufs):
    (tmp_path / "joined").write_bytes(b"".join(craft_shards(GROUPS)[:2]))
    assert "lacks shard 3 of 3" in refusal(ggufs, tmp_path / "joined")


PIECE_NAMES = {
    "part1of12": lambda i: f"m.gguf.part{i + 1}of12",
    "part01of12": lambda i: f"m.gguf.part{i + 1:02}of12",
    "part0": lambda i: f"m.gguf.part{i}",
    "split-a": lambda i: f"m.gguf-split-{chr(97 + i)}",
    "a": lambda i: f"m.Q8_0.gguf.{chr(97 + i)}",
    "part-aa": lambda i: f"m.gguf.part-a{chr(97 + i)}",
    "ggufaa": lambda i: f"m.ggufa{chr(97 + i)}",
    "001": lambda i: f"M.GGUF.{i + 1:03}",
    "chunk": lambda i: f"m-chunk-{i + 1:03}-of-012.gguf",
}


def write_pieces(folder, naming="part1of12", content=WHOLE):
    """Twelve pieces, cut both in the header and in tensors."""
    size = -(-len(content) // 12)
    paths = [folder / PIECE_NAMES[naming](i) for i in range(12)]
    for i, path in enumerate(paths):
        path.write_bytes(content[i * size : (i + 1) * size])
    return paths


@pytest.mark.parametrize("naming", PIECE_NAMES)
def test_any_piece_opens_the_model(tmp_path, merged, naming):
    paths = write_pieces(tmp_path, naming)
    for index in 0, 1, 11:
        assert merged(paths[index]) == WHOLE


def test_pieces_mount_read_only_and_take_an_overlay(tmp_path, mount):
    paths = write_pieces(tmp_path)
    (tmp_path / "link").symlink_to(paths[3].name)
    with pytest.raises(OSError) as failure:
        (mount(tmp_path / "link") / "metadata/general.name").write_text("new")
    assert failure.value.errno == errno.EROFS
    mounted = mount(paths[0], f"overlay={tmp_path}/edits")
    (mounted / "metadata/general.name").write_text("new")
    assert gguf.GGUFReader(mounted / "model.gguf").fields["general.name"].contents() == "new"
    assert b"".join(path.read_bytes() for path in paths) == WHOLE


@pytest.mark.parametrize("naming", ["part1of12", "part0", "a", "001"])
@pytest.mark.parametrize(("lost", "given"), [(0, 4), (2, 0), (2, 4), (9, 0), (11, 4)])
def test_missing_piece_is_named(tmp_path, ggufs, naming, lost, given):
    paths = write_pieces(tmp_path, naming)
    paths[lost].unlink()
    assert f"{paths[lost].name} is missing" in refusal(ggufs, paths[given])


def test_short_piece_is_named_even_under_salvage(tmp_path, ggufs):
    paths = write_pieces(tmp_path, content=craft([], [Tensor("a", range(800))]))
    os.truncate(paths[5], 10)
    for options in (), ("salvage",):
        assert f"{paths[5]} is shorter" in refusal(ggufs, paths[0], *options)


def test_whole_models_with_the_names_of_pieces_stay_apart(tmp_path, merged):
    suffixes = ["1", "2", "a", "b", "bak", "part1of2"]
    models = [
        write(tmp_path / f"m.gguf.{suffix}", [("general.name", "string", suffix)], [A, B])
        for suffix in suffixes
    ]
    for model in models:
        assert merged(model) == model.read_bytes()


def test_exported_shards_merge_back(tmp_path, mount):
    model = write(tmp_path / "m.gguf", [ARCHITECTURE], TENSORS)
    assert names(mount(model, "ro") / "export/shards") == []
    folder = mount(model, "ro", "shard_size=100") / "export/shards"
    assert names(folder) == [f"model-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
    expected = craft_shards([TENSORS[:3], TENSORS[3:6], TENSORS[6:]])
    assert [(folder / name).read_bytes() for name in names(folder)] == expected
    assert (mount(folder / names(folder)[1]) / "model.gguf").read_bytes() == WHOLE


def test_set_is_split_anew_and_a_large_tensor_gets_its_own_shard(shards, mount):
    folder = mount(shards[0], "ro", "shard_size=1") / "export/shards"
    expected = craft_shards([[tensor] for tensor in TENSORS])
    assert [(folder / name).read_bytes() for name in names(folder)] == expected
