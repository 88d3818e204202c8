"""ggufs on a big-endian CPU, beside the same commands here."""

import io
import platform
import re
import shutil

import gguf
import numpy as np
import pytest

from tools import models
from tools.paths import ROOT
from tools.weights import noise, npy_bytes, write_adapter, write_imatrix

# Those that test gguf/ alone.
UNITS = sorted(
    source.stem
    for source in (ROOT / "tests/unit").glob("test_*.c")
    if set(re.findall(r'#include "(gguf|infer|fs)/', source.read_text())) == {"gguf"}
)
EDITS = [
    ("put", "metadata/llama.context_length", "2048\n"),
    ("put", "metadata/llama.rope.freq_base", "12345.678\n"),
    ("put", "metadata/general.description", "moves the data " * 100),
    ("put", "metadata/general.tags", "a\nb\n"),
    ("put", "metadata/wide", "-9007199254740993\n"),
    ("rm", "metadata/general.name", ""),
]


@pytest.fixture
def foreign(s390x):
    return lambda *arguments, **options: s390x.run("ggufs", *arguments, **options)


@pytest.mark.parametrize("name", UNITS)
def test_unit(s390x, tmp_path, name):
    done = s390x.run(f"tests/unit/{name}", cwd=tmp_path)
    assert b"[  PASSED  ]" in done.stdout + done.stderr


def test_little_endian_model_is_served_in_host_order(tmp_path, foreign, ggufs):
    model = models.tiny(tmp_path / "little.gguf", weights="Q8_0")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(model).tensors}
    norm, matrix = tensors["output_norm.weight"], tensors["blk.0.attn_q.weight"]
    assert foreign("cat", model, f"tensors/{norm.name}").stdout == norm.data.astype(">f4").tobytes()
    array = np.load(io.BytesIO(foreign("cat", model, f"npy/{matrix.name}.npy").stdout))
    assert array.dtype == ">f4"
    np.testing.assert_array_equal(array, gguf.dequantize(matrix.data, matrix.tensor_type))

    big = models.tiny(tmp_path / "big.gguf", weights="Q8_0", order=">")
    assert foreign("cat", model, "model.gguf").stdout == big.read_bytes()
    assert foreign("cat", big, "export/little-endian.gguf").stdout == model.read_bytes()
    for path in "metadata.json", "info/tensors.tsv", "info/tokens.tsv":
        assert foreign("cat", model, path).stdout == ggufs("cat", model, path).stdout
    assert foreign("check", big).stdout == b""
    assert b"export/big-endian.gguf" in foreign("check", model).stdout


@pytest.mark.parametrize("order", "<>")
def test_same_edits_give_the_same_file_and_either_host_reverts_them(
    tmp_path, foreign, ggufs, order
):
    here = models.tiny(tmp_path / "here.gguf", order=order)
    there, original = shutil.copy(here, tmp_path / "there.gguf"), here.read_bytes()
    for command, path, text in EDITS:
        before = here.read_bytes()
        ggufs(command, here, path, input=text)
        foreign(command, there, path, input=text)
        assert there.read_bytes() == here.read_bytes() != before
    foreign("ctl", here, "revert")
    ggufs("ctl", there, "revert")
    assert here.read_bytes() == there.read_bytes() == original


def test_overlay_moves_between_hosts(tmp_path, foreign, ggufs):
    model, overlay = models.tiny(tmp_path / "m.gguf"), f"-ooverlay={tmp_path}/edits"
    foreign("put", overlay, model, "metadata/count", input="258")
    assert ggufs("cat", overlay, model, "metadata/count").stdout == b"258\n"


def test_tensors_of_an_overlay_move_between_hosts(tmp_path, foreign, ggufs):
    model, path = models.tiny(tmp_path / "m.gguf", weights="Q4_K"), "npy/blk.0.ffn_up.weight.npy"
    here, there = (f"-ooverlay={tmp_path}/{name}" for name in ("here", "there"))
    ggufs("put", here, model, path, input=npy_bytes(noise(256, 256)))
    foreign("put", there, model, path, input=npy_bytes(noise(256, 256)))
    served = [ggufs("cat", option, model, "model.gguf").stdout for option in (here, there)]
    assert served[0] == served[1] != model.read_bytes()


@pytest.mark.parametrize("width", [256, 288])
@pytest.mark.parametrize("cpu", ["s390x", "aarch64"])
def test_same_bytes_are_encoded(request, tmp_path, ggufs, cpu, width):
    model = models.tiny(tmp_path / "m.gguf", weights="F16", n_layers=1, width=width, ffn=width)
    write_imatrix(tmp_path / "imatrix", model)
    write_adapter(tmp_path / "adapter", model, ["blk.0.ffn_up.weight"])
    paths = [f"export/quantized/{mix}.gguf" for mix in ("Q4_0", "Q4_K_M", "Q5_K_M", "Q8_0", "BF16")]
    for options in "byteorder=file", "byteorder=file,imatrix=imatrix,lora=adapter":
        command = "cat", "-o", options, model, *paths
        theirs = request.getfixturevalue(cpu).run("ggufs", *command, cwd=tmp_path).stdout
        assert theirs == ggufs(*command, cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("architecture", "weights", "order"),
    [
        ("llama", "F32", "<"),
        ("llama", "F16", "<"),
        ("llama", "Q4_0", ">"),
        ("llama", "Q4_K_M", "<"),
        ("gemma3", "Q8_0", "<"),
        ("gpt-oss", "Q8_0", "<"),
        ("qwen35", "Q8_0", "<"),
    ],
)
def test_same_text_is_generated(tmp_path, foreign, ggufs, architecture, weights, order):
    model = models.tiny(tmp_path / "m.gguf", architecture, weights, order=order, is_tied=False)
    command = "run", "-o", "temperature=0,max_tokens=16,ignore_eos=true", model, "a b c d e f"
    # The set that does as s390x does: it bounds Q8_0's activations and fuses multiply-adds.
    alike = "avx2" if platform.machine() == "x86_64" else "portable"
    expected = ggufs(*command, "-o", f"isa={alike}").stdout
    assert len(set(expected)) > 3
    assert foreign(*command).stdout == expected
