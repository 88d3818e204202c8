"""Files as they are in the wild. Each kind is tried on our own file and on the public sample."""

import errno
import gzip
import io
import lzma
import os
import pickle
import zipfile

import gguf
import numpy as np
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
    refusal,
)

PLAIN = craft([ARCHITECTURE], [A, B])
OWN = {
    "v1": craft([ARCHITECTURE], [A, B], version=1),
    "v2": craft([ARCHITECTURE], [A, B], version=2),
    "fugg": craft([ARCHITECTURE], [A, B], order=">", magic=b"FUGG"),
    "duplicate-key": craft(
        [ARCHITECTURE, ("general.name", "string", "x"), ("general.name", "string", "y")], [A, B]
    ),
    "duplicate-tensor": craft(
        [ARCHITECTURE], [Tensor("output.weight", A.data), Tensor("output.weight", B.data)]
    ),
    "fork-type": craft([ARCHITECTURE], [Tensor("q", bytes(range(96)), [256, 1], 153), A]),
    "five-dims": craft([ARCHITECTURE], [Tensor("patch.weight", range(48), [2, 2, 1, 3, 4])]),
    "awkward-names": craft(
        [ARCHITECTURE, ("org/my key", "u32", 1)],
        [Tensor("enc/layer 0/w", A.data), Tensor("n" * 80, B.data)],
    ),
    "wrong-width": craft([ARCHITECTURE, ("llama.context_length", "u64", 2048)], [A, B]),
    "spare-array": craft([ARCHITECTURE, ("__SPARE", "u8[]", [0] * 500)], [A, B]),
    "cut-in-data": PLAIN[:-20],
    "cut-in-header": PLAIN[:50],
    "old-ggjt": b"tjgg\x03\0\0\0" + bytes(28),
    "lfs-pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "shards-joined-by-cat": b"".join(craft_shards([[A], [B]])),
}


@pytest.fixture(params=["own", "sample"])
def odd(request, tmp_path):
    """odd(KIND) gives a writable file of that kind."""
    folder = request.getfixturevalue("samples") / "odd" if request.param == "sample" else None

    def make(kind):
        path = tmp_path / "odd.gguf"
        path.write_bytes((folder / f"{kind}.gguf").read_bytes() if folder else OWN[kind])
        return path

    return make


def read_by_gguf_py(path):
    return {tensor.name: tensor.data.tolist() for tensor in gguf.GGUFReader(path).tensors}


def test_v1_is_served_as_v3_and_never_written(odd, mount):
    model = odd("v1")
    before = model.read_bytes()
    mounted = mount(model)
    assert (mounted / "model.gguf").read_bytes() == PLAIN
    assert read_by_gguf_py(mounted / "model.gguf") == {"a": [*A.data], "b": [*B.data]}
    with pytest.raises(OSError):
        (mounted / "metadata/general.name").write_text("new")
    assert model.read_bytes() == before


def test_v2_stays_v2(odd, mount):
    model = odd("v2")
    mounted = mount(model)
    (mounted / "metadata/general.name").write_text("new")
    assert model.read_bytes()[:8] == b"GGUF\x02\0\0\0"
    assert (mounted / "model.gguf").read_bytes() == model.read_bytes()


def test_reversed_magic_is_big_endian(odd, mount):
    model = odd("fugg")
    mounted = mount(model, "ro")
    assert floats(mounted / "tensors/a") == [*A.data]
    assert (mounted / "export/little-endian.gguf").read_bytes() == PLAIN
    assert (mounted / "export/big-endian.gguf").read_bytes() == b"GGUF" + model.read_bytes()[4:]
    assert (mount(model, "ro", "byteorder=file") / "model.gguf").read_bytes() == model.read_bytes()


def test_repeated_key_is_mended_by_removing_one(odd, mount, ggufs):
    model = odd("duplicate-key")
    message = refusal(ggufs, model)
    with mount(model, "salvage") as mounted:
        [second] = [name for name in names(mounted / "metadata") if name.endswith("#2")]
        assert f"'{second[:-2]}'" in message and "salvage" in message
        kept = (mounted / "metadata" / second[:-2]).read_bytes()
        (mounted / "metadata" / second).unlink()
    assert ggufs("cat", model, f"metadata/{second[:-2]}").stdout == kept


def test_repeated_tensor_is_mended_by_mv(odd, mount, ggufs):
    model = odd("duplicate-tensor")
    message = refusal(ggufs, model)
    assert "'output.weight'" in message and "salvage" in message
    with mount(model, "salvage") as mounted:
        assert names(mounted / "tensors") == ["output.weight", "output.weight#2"]
        first, second = (floats(mounted / "tensors" / n) for n in names(mounted / "tensors"))
        (mounted / "tensors/output.weight#2").rename(mounted / "tensors/other")
    assert read_by_gguf_py(model) == {"output.weight": first, "other": second}
    assert ggufs("ls", model, "tensors").stdout.split() == [b"output.weight", b"other"]


def test_unknown_type_is_kept_but_neither_swapped_nor_decoded(odd, mount):
    mounted = mount(odd("fork-type"))
    (mounted / "metadata/general.name").write_text("long " * 100)
    assert (mounted / "tensors/q").read_bytes() == bytes(range(96))
    assert os.getxattr(mounted / "tensors/q", "user.gguf.type") == b"153"
    assert floats(mounted / "tensors/a") == [*A.data]
    assert_unreadable(mounted / "npy/q.npy")
    assert "'q' cannot be decoded" in mounted.errors()
    assert_unreadable(mounted / "export/big-endian.gguf")
    assert "byte order of tensor 'q'" in mounted.errors()
    assert_unreadable(mount(mounted.model, "ro", "byteorder=big") / "tensors/q")


def test_five_dimensions_are_shown_and_kept(odd, mount):
    mounted = mount(odd("five-dims"))
    (mounted / "metadata/general.name").write_text("new")
    assert os.getxattr(mounted / "tensors/patch.weight", "user.gguf.shape") == b"2,2,1,3,4"
    assert np.load(mounted / "npy/patch.weight.npy").shape == (4, 3, 1, 2, 2)
    assert gguf.GGUFReader(mounted.model).tensors[0].shape.tolist() == [2, 2, 1, 3, 4]


def test_awkward_names_are_escaped_and_whole(odd, mount):
    mounted = mount(odd("awkward-names"), "ro")
    assert "org%2Fmy key" in names(mounted / "metadata")
    stored = read_by_gguf_py(mounted.model)
    assert "enc/layer 0/w" in stored and max(map(len, stored)) > 63
    for name, values in stored.items():
        assert floats(mounted / "tensors" / name.replace("/", "%2F")) == values
        assert np.load(mounted / "npy" / f"{name.replace('/', '%2F')}.npy").tolist() == values
    assert "63" in (mounted / "info/problems").read_text()


def test_wrong_width_is_mended_by_setting_the_type(odd, mount):
    mounted = mount(odd("wrong-width"))
    key = mounted / "metadata/llama.context_length"
    value = int(key.read_text())
    assert "llama.cpp needs u32" in (mounted / "info/problems").read_text()
    os.setxattr(key, "user.gguf.type", b"u32")
    assert key.name not in (mounted / "info/problems").read_text()
    field = gguf.GGUFReader(mounted.model).fields[key.name]
    assert (field.types, field.contents()) == ([gguf.GGUFValueType.UINT32], value)


def test_spare_array_gives_room_to_a_new_key(odd, mount):
    mounted = mount(odd("spare-array"))
    data_offset = gguf.GGUFReader(mounted.model).data_offset
    assert "__SPARE" not in names(mounted / "metadata")
    (mounted / "metadata/general.author").write_text("x" * 40)
    edited = gguf.GGUFReader(mounted.model)
    assert (edited.data_offset, edited.fields["general.author"].contents()) == (
        data_offset,
        "x" * 40,
    )
    assert read_by_gguf_py(mounted.model) == {"a": [*A.data], "b": [*B.data]}


def test_cut_data_is_counted_and_never_read_as_zeros(odd, mount, ggufs):
    model = odd("cut-in-data")
    message = refusal(ggufs, model)
    assert "20 bytes are missing" in message and "salvage" in message
    mounted = mount(model, "salvage")
    assert floats(mounted / "tensors/a") == [*A.data]
    assert_unreadable(mounted / "tensors/b", errno.EIO)
    assert_unreadable(mounted / "npy/b.npy", errno.EIO)
    assert_unreadable(mounted / "export/big-endian.gguf", errno.ENODATA)
    assert (mounted / "model.gguf").read_bytes() == model.read_bytes()


@pytest.mark.parametrize(
    ("kind", "words"),
    [("cut-in-header", "download"), ("old-ggjt", "GGJT"), ("lfs-pointer", "Git LFS")],
)
def test_what_cannot_be_opened_explains_itself(odd, ggufs, kind, words):
    model = odd(kind)
    for options in (), ("salvage",):
        message = refusal(ggufs, model, *options)
        assert words in message and str(model) in message


def zipped():
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
        files.writestr("data.pkl", PLAIN)
    return archive.getvalue()


FOREIGN = {
    "older GGML": b"lmgg" + bytes(28),
    "older GGMF": b"fmgg\x01" + bytes(27),
    "LoRA adapter": b"algg\x01" + bytes(27),
    "llamafile": b"MZqFpD='\n" + bytes(64),
    "safetensors": (8).to_bytes(8, "little") + b'{"a":{}}',
    "zip archive": zipped(),
    "pickle": pickle.dumps({}, protocol=2),
    "gunzip": gzip.compress(PLAIN),
    "unxz": lzma.compress(PLAIN),
    "web page": b"\xef\xbb\xbf\r\n<!DOCTYPE html>",
    "error message": b'{"error":"Invalid credentials"}',
    "curl -L": b"Found. Redirecting to https://example.org/",
    "unfinished download": bytes(4096),
    "is empty": b"",
    "text that starts 'hello'": b"hello\nworld\n",
    r"starts with '\x1b[2J'": b"\x1b[2J",
}


@pytest.mark.parametrize("words", FOREIGN)
def test_what_is_not_gguf_is_named(tmp_path, ggufs, words):
    model = tmp_path / "m.gguf"
    model.write_bytes(FOREIGN[words])
    assert words in refusal(ggufs, model).removeprefix(f"ggufs: {model}")


def test_shards_joined_by_cat_merge_properly(odd, mount):
    mounted = mount(odd("shards-joined-by-cat"))
    assert floats(mounted / "tensors/b") == [*B.data]
    assert (mounted / "model.gguf").read_bytes() == PLAIN
    with pytest.raises(OSError) as failure:
        (mounted / "metadata/general.name").write_text("new")
    assert failure.value.errno == errno.EROFS


def test_every_cut_of_the_data_is_counted(tmp_path, ggufs):
    model = tmp_path / "cut.gguf"
    for n_missing in 1, 32, 33, 64, 70:
        model.write_bytes(PLAIN[:-n_missing])
        assert f": {n_missing} byte" in refusal(ggufs, model)


def aligned(alignment, type_name="u32"):
    return [ARCHITECTURE, ("general.alignment", type_name, alignment)]


SHORT = Tensor("b", B.data[:3])
# Layouts that ggml refuses, or that no writer of today makes: content, and b's values.
LAYOUTS = {
    "alignment 1": (lambda **o: craft(aligned(1), [SHORT, A], **o), SHORT),
    "alignment 24": (lambda **o: craft(aligned(24), [A, B], **o), B),
    "alignment 4096 as u64": (lambda **o: craft(aligned(4096, "u64"), [A, B], **o), B),
    "version 4": (lambda **o: craft([], [A, B], version=4, **o), B),
    "gap": (lambda **o: craft([], [A, Tensor("b", B.data, offset=96)], **o), B),
    "unaligned": (lambda **o: craft([], [A, Tensor("b", B.data, offset=33)], **o), B),
    "out of order": (
        lambda **o: craft([], [Tensor("b", B.data, offset=32), Tensor("a", A.data, offset=0)], **o),
        B,
    ),
    "tied": (lambda **o: craft([], [A, Tensor("b", A.data, offset=0)], **o), A),
    "empty tensor": (lambda **o: craft([], [A, Tensor("z", b"", [4, 0]), B], **o), B),
    "trailing bytes": (lambda **o: craft([], [A, B], **o) + b"signature", B),
    "last unpadded": (lambda **o: craft([], [A, SHORT], **o)[:-20], SHORT),
    "dirty padding": (lambda **o: (c := craft([], [A, B], **o))[:-65] + b"!" + c[-64:], B),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_served_as_it_is_in_both_orders(tmp_path, mount, layout):
    make, expected = LAYOUTS[layout]
    model = tmp_path / "model.gguf"
    model.write_bytes(make())
    mounted = mount(model, "ro")
    assert floats(mounted / "tensors/a") == [*A.data]
    assert floats(mounted / "tensors/b") == [*expected.data]
    assert (mounted / "model.gguf").read_bytes() == make()
    assert (mounted / "export/big-endian.gguf").read_bytes() == make(order=">")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_survives_edits(tmp_path, mount, layout):
    original = LAYOUTS[layout][0]()
    model = tmp_path / "model.gguf"
    model.write_bytes(original)
    mounted = mount(model)

    def version_and_data(content):
        return content[:8], content[int((mounted / "info/data_offset").read_text()) :]

    expected = version_and_data(original)
    for name in "x", "y" * 9000, "z":
        (mounted / "metadata/general.name").write_text(name)
        assert version_and_data(model.read_bytes()) == expected
        assert (mounted / "model.gguf").read_bytes() == model.read_bytes()
    (mounted / "ctl").write_text("revert")
    assert model.read_bytes() == original


def test_file_without_tensors_or_padding_stays_so(tmp_path, mount):
    model = tmp_path / "vocab.gguf"
    model.write_bytes(craft([ARCHITECTURE]).rstrip(b"\0"))
    mounted = mount(model)
    assert (mounted / "model.gguf").read_bytes() == model.read_bytes()
    for name in "x", "y" * 2000:
        (mounted / "metadata/general.architecture").write_text(name)
        assert (mounted / "model.gguf").read_bytes() == model.read_bytes()
    (mounted / "ctl").write_text("revert")
    assert (mounted / "model.gguf").read_bytes() == model.read_bytes()


def test_overlapping_tensors_are_read_but_not_swapped(tmp_path, mount):
    model = write(tmp_path / "m.gguf", [], [A, Tensor("b", B.data, offset=16)])
    mounted = mount(model, "ro")
    assert floats(mounted / "tensors/a") == [1, 2, 3, 4, 11, 12, 13, 14]
    assert_unreadable(mounted / "export/big-endian.gguf")
    assert "'a' and 'b' overlap" in mounted.errors()


def test_rows_that_are_not_whole_blocks_count_as_unknown(tmp_path, mount):
    model = write(tmp_path / "m.gguf", [], [A, Tensor("q", bytes(range(64)), [16, 2], 8)])
    mounted = mount(model, "ro")
    assert (mounted / "tensors/q").read_bytes() == bytes(range(64))
    assert_unreadable(mounted / "npy/q.npy")
