"""Keys as text and as JSON, through the mount, judged by gguf-py and by the file's bytes."""

import json
import os
import shutil

import gguf
import numpy as np
import pytest

from tools.craft import craft, write
from tools.patient import Patient
from tools.running import run
from tools.specimens import ARCHITECTURE, A, names

TYPE = "user.gguf.type"
STRINGS = [
    "",
    " ",
    "a\n",
    "a\r",
    "a\r\n",
    "\ufeffa",
    "\\n",
    "\0",
    "\x1b[2J",
    "\u2028",
    b"\xff\xfe\0",
]
AWKWARD = [
    *((f"string.{i}", "string", text) for i, text in enumerate(STRINGS)),
    ("strings", "string[]", STRINGS),
    ("one empty string", "string[]", [""]),
    ("no strings", "string[]", []),
    ("floats", "f32[]", [-0.0, 1e-45, float("inf"), b"\x01\0\x80\xff"]),
    ("wide", "u64", 2**64 - 1),
    ("odd bool", "bool", b"\x02"),
    ("nested", "array[]", [("u8[]", [1]), ("array[]", [("string[]", ["\n"]), ("f64[]", [])])]),
    (b"\xff/name\0", "i8", -128),
    ("..", "u8", 0),
]


def stored(model, name):
    """The type and the value, as gguf-py reads them."""
    field = gguf.GGUFReader(model).fields[name]
    return field.types[-1].name + "[]" * (len(field.types) - 1), field.contents()


def assert_saving_changes_nothing(mount, model):
    before = model.read_bytes()
    mounted = mount(model)
    keys = list((mounted / "metadata").iterdir())
    assert len(keys) == len(json.loads((mounted / "metadata.json").read_bytes())) > 1
    for path in *keys, mounted / "metadata.json":
        path.write_bytes(path.read_bytes())
    assert mounted.errors() == (mounted / "info/changes").read_text() == ""
    mounted.unmount()
    assert model.read_bytes() == before


@pytest.mark.parametrize("order", "<>")
def test_awkward_values_can_be_saved_unchanged(tmp_path, mount, order):
    assert_saving_changes_nothing(mount, write(tmp_path / "m.gguf", AWKWARD, [A], order=order))


def test_every_key_of_the_samples_can_be_saved_unchanged(tmp_path, mount, samples):
    for sample in *(samples / "vocab").glob("*.gguf"), samples / "odd/awkward-values.gguf":
        assert_saving_changes_nothing(mount, shutil.copyfile(sample, tmp_path / sample.name))


def test_json_rebuilds_every_key_even_after_another_program_rewrote_it(tmp_path, mount):
    source = write(tmp_path / "source.gguf", AWKWARD, [A])
    target = mount(write(tmp_path / "target.gguf", [ARCHITECTURE], [A]), "spare=0")
    keys = json.loads((mount(source, "ro") / "metadata.json").read_bytes(), parse_int=float)
    (target / "metadata.json").write_text(json.dumps(keys))
    assert target.model.read_bytes() == source.read_bytes()


def test_copying_key_files_rebuilds_a_tokenizer(tmp_path, mount, samples):
    for name in "gpt-2", "llama-spm":
        good = mount(samples / f"vocab/ggml-vocab-{name}.gguf", "ro")
        bad = mount(write(tmp_path / f"{name}.gguf", [ARCHITECTURE], [A]))
        run("cp", *(good / "metadata").glob("tokenizer.*"), bad / "metadata")
        expected, copied = (json.loads((m / "metadata.json").read_bytes()) for m in (good, bad))
        del copied["general.architecture"]
        assert copied == {key: expected[key] for key in expected if key.startswith("tokenizer.")}


def test_floats_print_as_short_as_numpy_prints_them(tmp_path, mount):
    raw = np.random.default_rng(1).bytes(16000)
    arrays = {"f32": np.frombuffer(raw, "<f4"), "f64": np.frombuffer(raw, "<f8")}
    arrays = {name: array[np.isfinite(array)] for name, array in arrays.items()}
    arrays["f32"] = np.append(arrays["f32"], np.float32(2) ** np.arange(-149, 128, dtype="f4"))
    # Scores; and round numbers, which lie on the edges between roundings.
    scores = np.random.default_rng(1).uniform(-20, 0, 20_000)
    rounds = np.outer(np.arange(1, 300), [*10.0 ** np.arange(-12, 12), *2.0 ** np.arange(-30, 30)])
    arrays["f32"] = np.concatenate([arrays["f32"], scores, rounds.ravel()], dtype="f4")
    keys = [(name, f"{name}[]", array.tolist()) for name, array in arrays.items()]
    mounted = mount(write(tmp_path / "m.gguf", keys), "ro")
    for name, array in arrays.items():
        lines = (mounted / "metadata" / name).read_text().splitlines()
        assert lines == [repr(float(np.format_float_scientific(x))) for x in array]


def test_new_keys_get_the_type_that_llama_cpp_demands(tmp_path, mount, llama):
    mounted = mount(Patient().write(tmp_path / "m.gguf"))
    new = {
        "llama.rope.freq_base": ("500000\n", "FLOAT32", 500000),
        "llama.attention.head_count_kv": ("\ufeff+2 \r\n", "UINT32", 2),
        "tokenizer.ggml.add_bos_token": ("0\n", "BOOL", False),
        "general.version": ("1.0\n", "STRING", "1.0"),
        "general.sampling.top_k": ("40\n", "INT32", 40),
        "general.tags": ("a\r\nb\\n\r\n", "STRING[]", ["a", "b\n"]),
        "my.count": ("-1\n", "INT32", -1),
        "my.note": ("two\nlines\n\n", "STRING", "two\nlines\n"),
    }
    for name, (text, *_) in new.items():
        (mounted / "metadata" / name).write_bytes(text.encode())
    for name, (_, *expected) in new.items():
        assert stored(mounted.model, name) == tuple(expected)
    assert llama.loads(mounted.model)


@pytest.mark.parametrize(
    ("path", "text", "reason"),
    [
        ("metadata/llama.context_length", "32,768\n", "ambiguous"),
        ("metadata/llama.context_length", "-1", "out of range"),
        ("metadata/llama.rope.freq_base", "high\n", "not a number"),
        ("metadata/tokenizer.ggml.scores", "1\n2\nthree\n", "line 3"),
        ("metadata/general.name", "name".encode("utf-16"), "UTF-16"),
        ("metadata.json", '{"general.name": "x", "llama.block_count": 0.5}', "not a whole number"),
    ],
)
def test_refused_text_fails_the_shell_and_keeps_the_model(tmp_path, mount, path, text, reason):
    mounted = mount(Patient().write(tmp_path / "m.gguf"))
    done = run("sh", "-c", 'cat > "$0"', mounted / path, input=text, check=False)
    assert done.returncode != 0
    assert reason in mounted.errors()
    assert mounted.model.read_bytes() == Patient().encode()


def test_setting_the_type_mends_a_wrong_width(tmp_path, mount, llama):
    patient = Patient()
    patient.keys["llama.context_length"] = ("u64", 256)
    mounted = mount(patient.write(tmp_path / "m.gguf"))
    key = mounted / "metadata/llama.context_length"
    assert not llama.loads(mounted.model)
    assert "llama.cpp needs u32" in (mounted / "info/problems").read_text()
    with pytest.raises(OSError):
        os.setxattr(key, TYPE, b"u8")
    assert "cannot become u8" in mounted.errors() and os.getxattr(key, TYPE) == b"u64"
    os.setxattr(key, TYPE, b"u32")
    assert (mounted / "info/problems").read_text() == ""
    assert llama.loads(mounted.model)


def test_an_unknown_array_is_made_by_retyping_its_lines(tmp_path, mount):
    mounted = mount(write(tmp_path / "m.gguf", [ARCHITECTURE], [A]), "spare=0")
    (mounted / "metadata/my.list").write_text("1\n-2\n")
    os.setxattr(mounted / "metadata/my.list", TYPE, b"i16[]")
    assert mounted.model.read_bytes() == craft([ARCHITECTURE, ("my.list", "i16[]", [1, -2])], [A])
    assert names(mounted / "metadata") == ["general.architecture", "my.list"]
