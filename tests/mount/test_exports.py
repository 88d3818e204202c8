"""export/quantized/ and export/model.safetensors as files. peer/ judges their values."""

import os
import pty
import random
import subprocess

import numpy as np
import pytest
import safetensors

from tools import craft, models
from tools.editing import cat, complaint
from tools.paths import GGUFS
from tools.running import run
from tools.weights import MIXES, as_tensor, decoded, noise, tensors_of, write_imatrix

WIDE = {"width": 256, "ffn": 512, "head_size": 64}


@pytest.fixture
def model(tmp_path):
    return models.tiny(tmp_path / "m.gguf", weights="F16", **WIDE)


def test_listing_reads_no_tensor(model, mount):
    m = mount(model, "ro")
    before = m.bytes_read()
    sizes = {path.name: path.stat().st_size for path in (m / "export/quantized").iterdir()}
    assert m.bytes_read() - before < 20_000
    assert sizes == {
        f"{mix}.gguf": len(cat(model, f"export/quantized/{mix}.gguf")) for mix in MIXES
    }


@pytest.mark.parametrize("has_imatrix", [False, True])
def test_every_way_of_reading_gives_the_same_bytes(model, mount, tmp_path, has_imatrix):
    write_imatrix(tmp_path / "imatrix", model)
    options, path = [f"imatrix={tmp_path}/imatrix"] * has_imatrix, "export/quantized/Q4_K_M.gguf"
    whole, chance = cat(model, path, *options), random.Random(1)
    one_cpu = "taskset", "-c", min(os.sched_getaffinity(0)), GGUFS
    assert run(*one_cpu, "cat", *(f"-o{word}" for word in options), model, path).stdout == whole
    assert (mount(model, "ro", *options) / path).read_bytes() == whole
    with (mount(model, "ro", "direct_io", *options) / path).open("rb") as file:
        for _ in range(100):
            start, n_bytes = chance.randrange(len(whole)), chance.choice([1, 143, 145, 70_000])
            assert os.pread(file.fileno(), n_bytes, start) == whole[start : start + n_bytes]


def test_shards_and_the_other_byte_order_give_the_same_file(model, tmp_path, llama):
    llama.run("gguf-split", "--split-max-tensors", 8, model, tmp_path / "part")
    big = models.tiny(tmp_path / "big.gguf", weights="F16", order=">", **WIDE)
    path = "export/quantized/Q5_K_M.gguf"
    assert cat(next(tmp_path.glob("part-00002*")), path) == cat(big, path) == cat(model, path)


def test_an_edit_shows(model, mount, tmp_path):
    m = mount(model, f"overlay={tmp_path}/edits")
    path = m / "export/quantized/Q8_0.gguf"
    assert decoded(tensors_of(path)["output.weight"]).any()
    np.save(m / "npy/output.weight.npy", np.zeros((400, 256)))
    assert not decoded(tensors_of(path)["output.weight"]).any()


def test_the_summary_warns_only_of_a_quantised_model(model, tmp_path):
    quantized = models.tiny(tmp_path / "q.gguf", weights="Q8_0")
    assert [b"costs quality" in cat(path, "info/summary") for path in (model, quantized)] == [0, 1]


@pytest.mark.parametrize(("value", "words"), [(np.nan, "is NaN"), (1e6, "which Q8_0 cannot hold")])
def test_a_value_that_cannot_be_encoded_fails_the_read(tmp_path, mount, value, words):
    values = noise(4, 32)
    values[1, 2] = value
    m = mount(craft.write(tmp_path / "m.gguf", [], [as_tensor("w.weight", values)]))
    with pytest.raises(OSError):
        (m / "export/quantized/Q8_0.gguf").read_bytes()
    assert "row 1, column 2 of tensor 'w.weight'" in m.errors() and words in m.errors()


def test_a_wrong_importance_matrix_is_refused(model, tmp_path):
    write_imatrix(tmp_path / "narrow", models.tiny(tmp_path / "narrow.gguf"))
    (tmp_path / "old.dat").write_bytes(b"\1\0\0\0" * 9)
    for name, words in [
        ("narrow", "one that was made for this model"),
        ("m.gguf", "is not an importance matrix"),
        ("old.dat", "convert it with llama-imatrix"),
        ("absent", "absent"),
    ]:
        assert words in complaint("ls", f"-oimatrix={tmp_path / name}", model)


def test_cat_shows_progress_on_a_terminal_alone(tmp_path):
    model = craft.write(tmp_path / "m.gguf", [], [as_tensor("w.weight", noise(4096, 2048))])
    command = GGUFS, "cat", model, "export/quantized/Q8_0.gguf"
    ours, theirs = pty.openpty()
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert os.read(ours, 4096).startswith(b"\r0 of 9 MB\r4 of 9 MB") and run(*command).stderr == b""
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("weights", ["F16", "BF16", "Q4_K_M"])
def test_safetensors_has_every_tensor(tmp_path, mount, weights, order):
    expected = tensors_of(models.tiny(tmp_path / "little.gguf", weights=weights))
    m = mount(models.tiny(tmp_path / "m.gguf", weights=weights, order=order))
    found = dict(safetensors.deserialize((m / "export/model.safetensors").read_bytes()))
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        is_plain = tensor.tensor_type.name[0] != "Q"
        assert found[name] == {
            "dtype": tensor.tensor_type.name if is_plain else "F32",
            "shape": tensor.shape.tolist()[::-1],
            "data": (tensor.data if is_plain else decoded(tensor)).tobytes(),
        }


def test_safetensors_keeps_odd_names_as_text(tmp_path):
    names = ['a"b\\', "é\n"]
    model = craft.write(tmp_path / "m.gguf", [], [as_tensor(name, noise(1)) for name in names])
    assert sorted(dict(safetensors.deserialize(cat(model, "export/model.safetensors")))) == names
    craft.write(model, [], [as_tensor(b"\xff", noise(1))])
    assert "rename that tensor" in complaint("cat", model, "export/model.safetensors")
