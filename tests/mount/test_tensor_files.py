"""tensors/, npy/ and export/: every type, both byte orders, any offset."""

import errno
import mmap
import os
import random
import re

import gguf
import numpy as np
import pytest

from tools.craft import Tensor, craft, write
from tools.specimens import (
    ARCHITECTURE,
    A,
    B,
    bytes_read_by,
    floats,
    names,
    numbered_tensors,
    write_shards,
)

# Name: id, elements and bytes of a block, and the words in it as offset:width*count.
TYPES = {
    "F32": (0, 1, 4, "0:4"),
    "F16": (1, 1, 2, "0:2"),
    "Q4_0": (2, 32, 18, "0:2"),
    "Q4_1": (3, 32, 20, "0:2*2"),
    "Q5_0": (6, 32, 22, "0:2 2:4"),
    "Q5_1": (7, 32, 24, "0:2*2 4:4"),
    "Q8_0": (8, 32, 34, "0:2"),
    "Q8_1": (9, 32, 36, "0:2*2"),
    "Q2_K": (10, 256, 84, "80:2*2"),
    "Q3_K": (11, 256, 110, "108:2"),
    "Q4_K": (12, 256, 144, "0:2*2"),
    "Q5_K": (13, 256, 176, "0:2*2"),
    "Q6_K": (14, 256, 210, "208:2"),
    "Q8_K": (15, 256, 292, "0:4 260:2*16"),
    "IQ2_XXS": (16, 256, 66, "0:2 " + " ".join(f"{6 + 8 * k}:4" for k in range(8))),
    "IQ2_XS": (17, 256, 74, "0:2*33"),
    "IQ3_XXS": (18, 256, 98, "0:2 66:4*8"),
    "IQ1_S": (19, 256, 50, "0:2 34:2*8"),
    "IQ4_NL": (20, 32, 18, "0:2"),
    "IQ3_S": (21, 256, 110, "0:2"),
    "IQ2_S": (22, 256, 82, "0:2"),
    "IQ4_XS": (23, 256, 136, "0:2*2"),
    "I8": (24, 1, 1, ""),
    "I16": (25, 1, 2, "0:2"),
    "I32": (26, 1, 4, "0:4"),
    "I64": (27, 1, 8, "0:8"),
    "F64": (28, 1, 8, "0:8"),
    "IQ1_M": (29, 256, 56, "48:2*4"),
    "BF16": (30, 1, 2, "0:2"),
    "TQ1_0": (34, 256, 54, "52:2"),
    "TQ2_0": (35, 256, 66, "64:2"),
    "MXFP4": (39, 32, 17, ""),
    "NVFP4": (40, 64, 36, ""),
    "Q1_0": (41, 128, 18, "0:2"),
    "Q2_0": (42, 64, 18, "0:2"),
    "F8_E4M3": (43, 1, 1, ""),
}
NATIVE = {"F32": "f4", "F64": "f8", "I8": "i1", "I16": "i2", "I32": "i4", "I64": "i8"}
NOT_DECODED_BY_GGUF_PY = {"Q8_1", "Q8_K", "Q1_0", "Q2_0", "F8_E4M3"}
SHAPE = (3, 11, 512)
KEYS = [ARCHITECTURE, ("x.scores", "f32[]", [1.5, -2]), ("x.deep", "array[]", [("u16[]", [258])])]


def random_blocks(name):
    type_id, block_elems, block_bytes, _ = TYPES[name]
    shape = np.prod(SHAPE) // block_elems, block_bytes
    return np.random.default_rng(type_id).integers(0, 256, shape, np.uint8)


def swapped(name, blocks):
    blocks = blocks.copy()
    for offset, width, count in re.findall(r"(\d+):(\d)\*?(\d*)", TYPES[name][3]):
        for i in range(int(count or 1)):
            word = slice(int(offset) + i * int(width), int(offset) + (i + 1) * int(width))
            blocks[:, word] = blocks[:, word][:, ::-1].copy()
    return blocks


BLOCKS = {"<": {name: random_blocks(name) for name in TYPES}}
BLOCKS[">"] = {name: swapped(name, blocks) for name, blocks in BLOCKS["<"].items()}
TWINS = {
    order: craft(
        KEYS,
        [Tensor(name, blocks[name].tobytes(), SHAPE[::-1], TYPES[name][0]) for name in TYPES],
        order=order,
    )
    for order, blocks in BLOCKS.items()
}


@pytest.fixture(params="<>")
def twin(request, tmp_path):
    """A tensor of every type, stored in each order in turn."""
    path = tmp_path / "twin.gguf"
    path.write_bytes(TWINS[request.param])
    return path


def assert_reads_anywhere(path, expected):
    generator = random.Random(1)
    assert path.stat().st_size == len(expected)
    with path.open("rb", buffering=0) as file:
        for _ in range(12):
            offset = generator.randrange(len(expected))
            n_bytes = generator.choice([1, 3, 35, 293, 5001, len(expected)])
            assert os.pread(file.fileno(), n_bytes, offset) == expected[offset:][:n_bytes]


def test_every_type_that_gguf_py_knows_is_tried():
    assert {kind.name for kind in gguf.GGMLQuantizationType} <= set(TYPES)


def test_exports_equal_the_twins(twin, mount):
    mounted = mount(twin, "ro")
    assert (mounted / "export/little-endian.gguf").read_bytes() == TWINS["<"]
    assert (mounted / "export/big-endian.gguf").read_bytes() == TWINS[">"]


@pytest.mark.parametrize("choice", ["host", "file", "little", "big"])
def test_byteorder_holds_at_any_offset(twin, mount, choice):
    """direct_io hands our offsets to the daemon as they are."""
    stored = "<" if twin.read_bytes() == TWINS["<"] else ">"
    order = {"host": "<", "file": stored, "little": "<", "big": ">"}[choice]
    mounted = mount(twin, "ro", "direct_io", f"byteorder={choice}")
    assert_reads_anywhere(mounted / "model.gguf", TWINS[order])
    for name, blocks in BLOCKS[order].items():
        assert_reads_anywhere(mounted / "tensors" / name, blocks.tobytes())


def test_npy_has_the_specified_values_of_e4m3(mount, tmp_path):
    codes = bytes([0x00, 0x01, 0x07, 0x08, 0x38, 0x7E, 0xFE, 0x7F, 0xFF])
    (tmp_path / "m.gguf").write_bytes(craft(KEYS, [Tensor("w", codes, [len(codes)], 43)]))
    mounted = mount(tmp_path / "m.gguf", "ro")
    expected = [0, 2**-9, 7 * 2**-9, 2**-6, 1, 448, -448, np.nan, np.nan]
    np.testing.assert_array_equal(np.load(mounted / "npy/w.npy"), expected)
    assert os.getxattr(mounted / "tensors/w", "user.gguf.type") == b"F8_E4M3"


def test_npy_equals_gguf_py_mapped_and_at_any_offset(twin, mount):
    mounted, direct = mount(twin, "ro"), mount(twin, "ro", "direct_io")
    for name, blocks in BLOCKS["<"].items():
        array = np.load(mounted / f"npy/{name}.npy", mmap_mode="r")
        assert (array.shape, array.dtype) == (SHAPE, np.dtype(NATIVE.get(name, "f4")))
        if name in NATIVE:
            assert array.tobytes() == blocks.tobytes()
        elif name not in NOT_DECODED_BY_GGUF_PY:
            with np.errstate(all="ignore"):
                expected = gguf.dequantize(blocks, gguf.GGMLQuantizationType[name])
            np.testing.assert_array_equal(array.ravel(), expected.ravel(), name)
        content = (mounted / f"npy/{name}.npy").read_bytes()
        assert_reads_anywhere(direct / f"npy/{name}.npy", content)


def test_npy_of_no_dimensions_and_of_no_elements(tmp_path, mount):
    tensors = [Tensor("scalar", [7], []), Tensor("empty", b"", [32, 0], 8)]
    mounted = mount(write(tmp_path / "m.gguf", [], tensors), "ro")
    scalar = np.load(mounted / "npy/scalar.npy")
    assert (scalar.shape, scalar) == ((), 7)
    assert np.load(mounted / "npy/empty.npy").shape == (0, 32)


def write_sparse(path):
    """34 GiB of Q8_0, of which only the last block is not a hole."""
    with write(path, [ARCHITECTURE], [Tensor("huge", b"", [2**15, 2**20], 8)]).open("r+b") as file:
        file.seek(34 * 2**30 - 34, os.SEEK_END)
        file.write(np.float16(0.5).tobytes() + bytes(range(32)))
    return path


def test_mounting_reads_headers_and_a_slice_decodes_only_itself(tmp_path, mount):
    mounted = mount(write_sparse(tmp_path / "m.gguf"), "shard_size=1G")
    assert sum(path.stat().st_size for path in mounted.path.rglob("*.gguf")) > 4 * 34 * 2**30
    assert bytes_read_by(mounted) < 2**20
    array = np.load(mounted / "npy/huge.npy", mmap_mode="r")
    assert array[-1, -32:].tolist() == [i / 2 for i in range(32)]
    assert bytes_read_by(mounted) < 2**23


def test_attributes_lead_to_the_tensor_in_the_merged_model(tmp_path, mount):
    tensors = [*numbered_tensors(4), Tensor("q", bytes(range(68)), [32, 2], 8)]
    mounted = mount(write_shards(tmp_path, [tensors[:2], tensors[2:]])[0])
    for _ in "before", "after":
        for tensor in gguf.GGUFReader(mounted / "model.gguf").tensors:
            path = mounted / "tensors" / tensor.name
            assert {name: os.getxattr(path, name).decode() for name in os.listxattr(path)} == {
                "user.gguf.type": tensor.tensor_type.name,
                "user.gguf.shape": ",".join(map(str, tensor.shape)),
                "user.gguf.offset": str(tensor.data_offset),
            }
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                assert data[:] == tensor.data.tobytes()
        (mounted / "metadata/general.name").write_text("moves the data " * 50)


def test_tensors_are_never_overwritten_or_removed_from_a_file(tmp_path, mount):
    model = write(tmp_path / "m.gguf", [ARCHITECTURE], [A, B])
    tensors = mount(model) / "tensors"
    with pytest.raises(FileExistsError):
        (tensors / "a").rename(tensors / "b")
    with pytest.raises(OSError) as failure:
        (tensors / "a").unlink()
    assert failure.value.errno == errno.EPERM
    with pytest.raises(OSError):
        (tensors / "a").write_bytes(bytes(32))
    assert model.read_bytes() == craft([ARCHITECTURE], [A, B])


def test_names_that_change_places_show_their_new_bytes(tmp_path, mount):
    mounted = mount(write(tmp_path / "m.gguf", [ARCHITECTURE], [A, B]))
    for name in "ab":
        floats(mounted / "tensors" / name)
        np.load(mounted / f"npy/{name}.npy")
    for old, new in "at", "ba", "tb":
        (mounted / "tensors" / old).rename(mounted / "tensors" / new)
    assert floats(mounted / "tensors/a") == np.load(mounted / "npy/a.npy").tolist() == [*B.data]
    assert floats(mounted / "tensors/b") == [*A.data]


def test_removal_under_an_overlay_leaves_no_gap(tmp_path, mount):
    fork = Tensor("q", bytes(range(96)), [256], 153)
    model = write(tmp_path / "m.gguf", [ARCHITECTURE], [fork, A, B])
    with mount(model, f"overlay={tmp_path}/edits") as mounted:
        (mounted / "tensors/a").unlink()
        assert (mounted / "model.gguf").read_bytes() == craft([ARCHITECTURE], [fork, B])
    mounted = mount(model, f"overlay={tmp_path}/edits")
    assert names(mounted / "npy") == ["b.npy", "q.npy"]
    assert (mounted / "model.gguf").read_bytes() == craft([ARCHITECTURE], [fork, B])
    (mounted / "ctl").write_text("undo")
    assert (mounted / "model.gguf").read_bytes() == model.read_bytes()


def test_same_edit_gives_the_same_file_in_either_order(tmp_path, mount):
    edited = {}
    for order, content in TWINS.items():
        (tmp_path / order).write_bytes(content)
        mounted = mount(tmp_path / order, "spare=0")
        (mounted / "metadata/x.scores").write_text("1\n2\n3\n")
        (mounted / "metadata/llama.context_length").write_text("4096")
        (mounted / "tensors/Q4_0").rename(mounted / "tensors/renamed")
        edited[order] = mounted
    assert (edited["<"] / "export/big-endian.gguf").read_bytes() == (tmp_path / ">").read_bytes()
    assert (edited[">"] / "export/little-endian.gguf").read_bytes() == (tmp_path / "<").read_bytes()


def test_vocab_only_has_every_key_and_no_spare_room(tmp_path, mount):
    def keys(data_offset):
        return [*KEYS, ("general.data_offset", "u32", data_offset)]

    model = write(tmp_path / "m.gguf", [("__SPARE", "string", " " * 999), *keys(1)], [A, B])
    served = (mount(model, "ro") / "export/vocab-only.gguf").read_bytes()
    assert served == craft(keys(len(served)))
