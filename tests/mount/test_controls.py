"""Characters that a terminal obeys, or that reorder a line, never show in a name or a message."""

import json
import os
import re

import pytest

from tools import models
from tools.craft import Tensor, write
from tools.talking import Talk

# C1, all of Unicode's Bidi_Control, and the separators of lines and paragraphs.
CONTROLS = "\x80\x85\x9b\x9f\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e"
CONTROLS += "\u2066\u2067\u2068\u2069\u2028\u2029"
ODD = f"a.{CONTROLS}z"
AS_FILE = "a." + "".join(f"%{byte:02X}" for byte in CONTROLS.encode()) + "z"
IN_TEXT = "".join(f"\\x{byte:02x}" for byte in CONTROLS.encode())
# Persian needs the non-joiner, and emoji the joiner.
HARMLESS = "a.\u0645\u06cc\u200c\u0634\u0648\u062f \U0001f469\u200d\U0001f4bb\xa0\u202f"


def harmless(output):
    text = output.decode()
    assert not set(text) & set(CONTROLS), ascii(text)
    return text


@pytest.fixture
def model(tmp_path):
    keys = [(ODD, "u32", 7), (HARMLESS, "u32", 8), ("general.name", "string", ODD)]
    keys += [("general.architecture", "string", ODD), ("tokenizer.ggml.tokens", "string[]", [ODD])]
    return write(tmp_path / f"{ODD}.gguf", keys, [Tensor(ODD, [1.5])])


def test_file_names_are_escaped_and_the_raw_spelling_opens_too(mount, ggufs, model):
    mounted = mount(model)
    for folder, suffix in ("metadata", ""), ("tensors", ""), ("npy", ".npy"):
        listed = harmless(ggufs("ls", model, folder).stdout).splitlines()
        assert AS_FILE + suffix in listed
        assert sorted(os.listdir(mounted / folder)) == sorted(listed)
        escaped, raw = (f"{folder}/{name}{suffix}" for name in (AS_FILE, ODD))
        assert (mounted / escaped).read_bytes() == (mounted / raw).read_bytes() != b""
        assert ggufs("cat", model, raw).stdout == (mounted / raw).read_bytes()
    assert HARMLESS in os.listdir(mounted / "metadata")
    (mounted / "metadata" / ODD).write_text("9\n")
    assert (mounted / "metadata" / AS_FILE).read_text() == "9\n"


def test_long_repeated_and_invalid_names_keep_their_former_spelling(ggufs, tmp_path):
    fitted, cut = "a." + "\u202e" * 80, "a." + "x" * 300 + "\u202e"
    names = [fitted, cut, "b.\x9b", "b.\x9b", b"c.\x9b\xe9"]
    model = write(tmp_path / "m.gguf", [(name, "u8", i) for i, name in enumerate(names)])
    listed = ggufs("ls", "-o", "salvage", model, "metadata").stdout.splitlines()
    assert re.fullmatch(rb"a\.(%E2%80%AE){26}.*#[0-9a-f]{16}", listed[0])
    assert listed[2:] == [b"b.%C2%9B", b"b.%C2%9B#2", b"c.%9B\xe9"]
    former = [fitted, cut[:238] + "#d2faa51cc069aef6", "b.\x9b", "b.\x9b#2", names[4]]
    for spellings in listed, former:
        paths = [f"metadata/{os.fsdecode(name)}" for name in spellings]
        assert ggufs("cat", "-o", "salvage", model, *paths).stdout == b"0\n1\n2\n3\n4\n"


def test_reports_escape_them(ggufs, model):
    for name in "summary", "tensors.tsv", "tokens.tsv":
        assert IN_TEXT in harmless(ggufs("cat", model, f"info/{name}").stdout)
    ggufs("put", model, f"metadata/{ODD}", input="9")
    ggufs("put", model, "metadata/general.name", input="\u202e")
    changes = harmless(ggufs("cat", model, "info/changes").stdout)
    assert IN_TEXT in changes and r"'\xe2\x80\xae'" in changes


def test_messages_escape_them(mount, ggufs, tmp_path):
    odd, shown = "\x9b\u202e", r"\xc2\x9b\xe2\x80\xae"
    twice = write(tmp_path / "twice.gguf", [(odd, "u8", 1)] * 2)
    assert shown in harmless(ggufs("check", twice, check=False).stdout)
    model = models.tiny(tmp_path / "m.gguf", template=f"{{{{ raise_exception('{odd}') }}}}")
    calls = [("ls", twice), ("ls", odd), ("cat", model, odd), ("ctl", model, odd), (f"--{odd}",)]
    calls += [("run", "-o", f"isa={odd}", model), ("run", model, "a"), (model, tmp_path / odd)]
    for call in calls:
        assert shown in harmless(ggufs(*call, check=False).stderr), call
    mounted = mount(model)
    talk = Talk(mounted, odd)
    assert shown in talk.refusal("a")
    harmless((talk / "stats").read_bytes())
    assert harmless((mounted / "errors").read_bytes()).count(shown) == 2


def test_json_escapes_names_and_reads_them_back(ggufs, tmp_path):
    model = write(tmp_path / "m.gguf", [(ODD, "u8", 1), (ODD.encode() + b"\xff", "u8", 2)])
    before = model.read_bytes()
    text = harmless(ggufs("cat", model, "metadata.json").stdout)
    assert json.loads(text)[ODD] == {"type": "u8", "value": 1}
    ggufs("put", model, "metadata.json", input=text)
    assert model.read_bytes() == before


def test_values_keep_their_text(ggufs, model):
    assert ggufs("cat", model, "metadata/general.name").stdout.decode() == ODD + "\n"
    line = r"a.\xc2\x80\xc2\x85\xc2\x9b\xc2\x9f" + CONTROLS[4:] + "z\n"
    assert ggufs("cat", model, "metadata/tokenizer.ggml.tokens").stdout.decode() == line


def test_moving_one_spelling_onto_the_other_keeps_the_key(mount, model):
    folder = mount(model) / "metadata"
    (folder / ODD).rename(folder / AS_FILE)
    assert (folder / AS_FILE).read_text() == "7\n"
