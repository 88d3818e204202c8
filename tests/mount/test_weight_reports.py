"""info/weights.tsv against numpy and llama-gguf-hash, and info/map.svg through an XML parser."""

import csv
import io
import os
import re
import shutil
import signal
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

from tools import models
from tools.craft import Tensor, write
from tools.editing import cat
from tools.models import blocks
from tools.running import TIMEOUT, run
from tools.saving import eventually
from tools.specimens import ARCHITECTURE, A, B
from tools.weights import as_tensor, noise, tensors_of

TABLE, MAP = "info/weights.tsv", "info/map.svg"
SVG = "{http://www.w3.org/2000/svg}"
NUMBERS = "min", "max", "mean", "rms", "zeros", "nonfinite"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text.decode()), delimiter="\t"))


def assert_describes(row, values):
    finite = values[np.isfinite(values)].astype("f8")
    assert [np.float32(row[name]) for name in ("min", "max")] == [finite.min(), finite.max()]
    assert float(row["mean"]) == pytest.approx(finite.mean(), rel=1e-6)
    assert float(row["rms"]) == pytest.approx(np.sqrt(np.mean(finite**2)), rel=1e-6)
    assert row["zeros"] == str(np.sum(values == 0))
    assert row["nonfinite"] == str(values.size - finite.size)


@pytest.mark.parametrize("order", "<>")
def test_every_type_against_numpy(tmp_path, order):
    tensors, expected = [], []
    for kind in blocks.TYPES.values():
        if kind.name == "Q1_0":  # gguf-py cannot decode it
            continue
        data = blocks.random(np.random.default_rng(1), kind, 256 * 11, 0.1)
        stored = data if order == "<" else blocks.swapped(kind, data)
        tensors.append(Tensor(kind.name, stored.tobytes(), [256, 11], kind.type_id))
        expected.append(blocks.decode(kind, data))
    rows = rows_of(cat(write(tmp_path / "m.gguf", [], tensors, order=order), TABLE))
    for row, tensor, values in zip(rows, tensors, expected, strict=True):
        assert row["name"] == row["type"] == tensor.name
        assert_describes(row, values)


def test_hashes_are_those_of_llama_gguf_hash(llama, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", weights="Q4_K_M", n_vocab=4000)
    theirs = re.findall(r"xxh64 +(\w+) .*:(.*)", llama.run("gguf-hash", model).stdout.decode())
    assert [(row["hash"], row["name"]) for row in rows_of(cat(model, TABLE))] == theirs != []


def test_odd_tensors_and_any_way_to_read(mount, tmp_path):
    odd = noise(300_003)
    odd[[0, 5, 70_000, -1]] = np.nan, np.inf, -np.inf, np.nan
    odd[1000:200_000] = 0
    values = {"odd": odd, '"a\tb': np.float32([3e38, -1e-45]), "none": np.zeros(100, "f4")}
    tensors = [as_tensor(name, array) for name, array in values.items()]
    tensors += [Tensor("nan", [np.nan]), Tensor("empty", b""), Tensor("x", bytes(32), [7], 200), B]
    model = write(tmp_path / "m.gguf", [ARCHITECTURE], tensors)
    os.truncate(model, model.stat().st_size - 8)
    text = cat(model, TABLE, "salvage")
    *rows, only_nan, empty, unknown, cut = rows_of(text)
    for row, array in zip(rows, values.values(), strict=True):
        assert_describes(row, array)
    assert rows[1]["name"] == r"\x22a\tb"
    assert np.isnan(float(only_nan["mean"])) and only_nan["nonfinite"] == "1"
    for row in empty, unknown, cut:
        assert [row[name] for name in NUMBERS] == [""] * 6
        assert len(row["hash"]) == (0 if row is cut else 16)

    path = mount(model, "salvage") / TABLE
    assert path.stat().st_size == len(text)
    assert path.read_bytes() == text
    assert shutil.copyfile(path, tmp_path / "copy").read_bytes() == text
    archive = run("tar", "-chC", path.parent, path.name).stdout
    assert run("tar", "-xO", input=archive).stdout == text
    with path.open("rb", buffering=0) as file:
        assert all(os.pread(file.fileno(), 1, at) == text[at : at + 1] for at in (400, 3, 90, 9999))


def test_only_what_is_read_is_computed_and_a_reader_can_leave(mount, tmp_path):
    model = write(tmp_path / "m.gguf", [ARCHITECTURE], [A, B, Tensor("huge", b"", [2**40])])
    os.truncate(model, model.stat().st_size + 2**42)
    mounted = mount(model, "ro")
    before = mounted.bytes_read()
    run("ls", "-l", mounted / "info")
    run("find", mounted / "info", "-size", "+0")
    lines = run("head", "-3", mounted / TABLE).stdout
    assert [row["name"] for row in rows_of(lines)] == ["a", "b"]
    assert mounted.bytes_read() - before < 100_000

    with subprocess.Popen(["cat", mounted / TABLE], stdout=subprocess.DEVNULL) as reader:
        eventually(lambda: mounted.bytes_read() - before > 1_000_000)
        reader.send_signal(signal.SIGINT)
        assert reader.wait(TIMEOUT) == -signal.SIGINT
    assert mounted.errors() == ""


def test_the_table_follows_a_save_and_an_open_file_does_not(mount, tmp_path):
    mounted = mount(write(tmp_path / "m.gguf", [ARCHITECTURE], [A]), f"overlay={tmp_path}/o")
    with (mounted / TABLE).open("rb") as earlier:
        np.save(mounted / "npy/a.npy", noise(8))
        assert_describes(rows_of(earlier.read())[0], np.arange(1.0, 9))
    assert_describes(rows_of((mounted / TABLE).read_bytes())[0], noise(8))


def drawn(model):
    """The texts, and each tensor's box by its name."""
    root = ElementTree.fromstring(cat(model, MAP))
    assert {part.tag for part in root.iter()} <= {
        SVG + tag for tag in ("svg", "style", "rect", "text", "title")
    }
    boxes = {box[0].text.split("\n")[0]: box for box in root.iter(f"{SVG}rect") if len(box)}
    for box in boxes.values():
        assert float(box.get("x")) + float(box.get("width")) < float(root.get("width"))
        assert float(box.get("y")) < float(root.get("height"))
    return [text.text for text in root.iter(f"{SVG}text")], boxes


def test_the_map_has_layers_by_kinds_in_the_colours_of_types(tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "qwen35moe", "Q4_K_M")
    texts, boxes = drawn(model)
    tensors = tensors_of(model)
    assert boxes.keys() == tensors.keys()

    def is_one_to_one(attribute, keys):
        pairs = {(key, boxes[name].get(attribute)) for name, key in keys.items()}
        return len(pairs) == len(dict(pairs)) == len({value for _, value in pairs})

    layered = {name: name.split(".", 2) for name in tensors if name.startswith("blk.")}
    assert is_one_to_one("x", {name: parts[1] for name, parts in layered.items()})
    assert is_one_to_one("y", {name: parts[2] for name, parts in layered.items()})
    assert is_one_to_one("class", {name: tensor.tensor_type for name, tensor in tensors.items()})
    sizes = [tensor.n_bytes for tensor in tensors.values() if tensor.tensor_type.name == "Q4_K"]
    share = sum(sizes) / sum(tensor.n_bytes for tensor in tensors.values())
    assert f"Q4_K: {len(sizes)} tensors, {sum(sizes) / 1e6:.3g} MB, {share:.1%}" in texts


def test_names_in_the_map_stay_text(tmp_path):
    shown = {
        "<script>&amp;]]></title>": "<script>&amp;]]></title>",
        b"a\xff\x00\x1b\n": r"a\xff\x00\x1b\n",
        "\ufffe\uffff\u202e": r"\xef\xbf\xbe\xef\xbf\xbf\xe2\x80\xae",
        "<a>.3.é" + "漢" * 300: "<a>.3.é" + "漢" * 300,
    }
    keys = [("general.name", "string", '"><img/>')]
    texts, boxes = drawn(write(tmp_path / "m.gguf", keys, [Tensor(name, [1]) for name in shown]))
    assert set(boxes) == set(shown.values())
    assert texts[0].startswith('"><img/>: 4 tensors') and "<a>.N" in texts


def test_maps_of_no_tensors_and_of_very_many(tmp_path):
    assert drawn(write(tmp_path / "m.gguf")) == (["m.gguf: 0 tensors, 0 B"], {})
    names = [f"t{i}" for i in range(1000)] + [f"blk.{i}.w" for i in range(2000)]
    texts, boxes = drawn(write(tmp_path / "m.gguf", [], [Tensor(name, [1]) for name in names]))
    assert "blk.1999.w" in boxes and texts[-1].startswith(f"Not drawn: {3000 - len(boxes)} more")
