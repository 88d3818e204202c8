"""What the mount serves, against llama.cpp's and gguf-py's own tools."""

import shutil
import struct
import sys
import zlib

import gguf
import numpy as np
import pytest

from tools.paths import CACHE
from tools.running import locked, run
from tools.specimens import names, write_small_llama

# All that llama-quantize writes and gguf-py decodes.
QUANTIZED = "F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q2_K Q3_K Q4_K Q5_K Q6_K IQ1_S IQ1_M IQ2_XXS IQ2_XS "
QUANTIZED += "IQ2_S IQ3_XXS IQ3_S IQ4_NL IQ4_XS TQ1_0 TQ2_0 MXFP4 NVFP4"


@pytest.fixture
def small(tmp_path):
    return write_small_llama(tmp_path / "small.gguf")


def split(llama, model, folder, *flags):
    folder.mkdir()
    llama.run("gguf-split", *flags, model, folder / "model")
    return [folder / name for name in names(folder)]


@pytest.mark.parametrize("flags", [[], ["--no-tensor-first-split"]])
def test_merge_equals_the_file_that_was_split(llama, small, tmp_path, mount, flags):
    shards = split(llama, small, tmp_path / "set", "--split-max-tensors", 3, *flags)
    assert len(shards) > 6
    assert (mount(shards[-1]) / "model.gguf").read_bytes() == small.read_bytes()
    (tmp_path / "joined").write_bytes(b"".join(shard.read_bytes() for shard in shards))
    assert (mount(tmp_path / "joined") / "model.gguf").read_bytes() == small.read_bytes()


def test_exported_shards_equal_llama_gguf_split_s(llama, tmp_path, mount):
    model = write_small_llama(tmp_path / "model.gguf", width=256)
    expected = split(llama, model, tmp_path / "set", "--split-max-size", "1M")
    folder = mount(model, "shard_size=1M") / "export/shards"
    assert len(expected) > 3
    assert names(folder) == [shard.name for shard in expected]
    for shard in expected:
        assert (folder / shard.name).read_bytes() == shard.read_bytes()


def test_llama_cpp_runs_from_every_view(llama, small, tmp_path, mount):
    shards = split(llama, small, tmp_path / "set", "--split-max-tensors", 8)
    mounted = mount(shards[1], "shard_size=80K")
    (mounted / "metadata/general.name").write_text("edited")
    exported = names(mounted / "export/shards")
    assert len(exported) > 2
    expected = llama.complete(small, "the", 8)
    assert expected.strip()
    for path in "model.gguf", f"export/shards/{exported[0]}":
        assert llama.complete(mounted / path, "the", 8) == expected
    vocabulary = mounted / "export/vocab-only.gguf"
    assert llama.tokenize(vocabulary, "the théâtre") == llama.tokenize(small, "the théâtre")

    shutil.copy(mounted / "export/big-endian.gguf", tmp_path / "big.gguf")
    assert llama.complete(mount(tmp_path / "big.gguf") / "model.gguf", "the", 8) == expected


def quantize(llama, folder, type_names):
    """A model in which each type is some matrix's."""
    source = write_small_llama(folder / "f32.gguf", n_layers=-(-len(type_names) // 7), width=256)
    tensors = gguf.GGUFReader(source).tensors
    matrices = [t.name for t in tensors if t.name.startswith("blk") and len(t.shape) == 2]
    # The smallest types need an importance matrix; this is its older format.
    importance = struct.pack("<i", len(matrices))
    for name in matrices:
        importance += struct.pack("<i", len(name)) + name.encode() + struct.pack("<ii", 1, 256)
        importance += np.ones(256, "<f4").tobytes()
    (folder / "imatrix.dat").write_bytes(importance)
    flags = ["--imatrix", folder / "imatrix.dat"]
    for name, type_name in zip(matrices, type_names, strict=False):
        flags += ["--tensor-type", f"{name}={type_name.lower()}"]
    llama.run("quantize", *flags, source, folder / "mixed.gguf", "Q8_0", 1)
    return folder / "mixed.gguf"


@pytest.fixture
def every_type(llama, tmp_path):
    """Cached, since llama-quantize spends half a minute on its tables for the IQ types."""
    path = CACHE / f"types-{zlib.crc32(QUANTIZED.encode()):08x}.gguf"
    with locked(path.with_suffix(".lock")):
        if not path.exists():
            made = quantize(llama, tmp_path, QUANTIZED.split())
            shutil.copy(made, path.with_suffix(".new")).rename(path)
    return path


def test_npy_equals_gguf_py_on_llama_quantize_s_types(every_type, mount):
    tensors = gguf.GGUFReader(every_type).tensors
    assert {tensor.tensor_type.name for tensor in tensors} == {"F32", *QUANTIZED.split()}
    mounted = mount(every_type, "ro")
    for tensor in tensors:
        array = np.load(mounted / f"npy/{tensor.name}.npy", mmap_mode="r")
        expected = gguf.dequantize(tensor.data, tensor.tensor_type)
        assert expected.any()
        np.testing.assert_array_equal(array, expected, tensor.tensor_type.name, strict=True)


def test_big_endian_export_equals_gguf_py_s_converter(llama, tmp_path, mount):
    model = quantize(llama, tmp_path, ["F16", "BF16", "Q4_0", "Q8_0", "Q4_K", "Q6_K", "MXFP4"])
    converted = shutil.copy(model, tmp_path / "big.gguf")
    run(sys.executable, "-m", "gguf.scripts.gguf_convert_endian", converted, "big", input="YES\n")
    assert (mount(model) / "export/big-endian.gguf").read_bytes() == converted.read_bytes()
    assert (mount(converted) / "model.gguf").read_bytes() == model.read_bytes()
