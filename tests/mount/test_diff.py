"""ggufs diff, against numpy, gguf-py and GNU diff and patch."""

import random
import re

import numpy as np
import pytest

from tools import folders, models
from tools.comparing import diff, diff_json, errors_in, expected_errors, relative_error
from tools.craft import Tensor, craft, write
from tools.editing import cat, put
from tools.paths import GGUFS
from tools.running import ggufs, on_terminal, run
from tools.specimens import ARCHITECTURE, A, B, write_shards
from tools.weights import as_tensor, decoded, noise, npy_bytes, tensors_of, write_adapter

TEMPLATE = "tokenizer.chat_template"
UNKNOWN_TYPE = 200


@pytest.fixture
def with_keys(tmp_path):
    return lambda a, b: (write(tmp_path / "a.gguf", a), write(tmp_path / "b.gguf", b))


@pytest.fixture
def with_tensors(tmp_path):
    return lambda a, b: (write(tmp_path / "a.gguf", [], a), write(tmp_path / "b.gguf", [], b))


def rows(text):
    """The table's, as lists of cells."""
    return [re.split("  +", line) for line in text.splitlines()[1:-1]]


def test_storage_is_no_difference(tmp_path, mount):
    keys = [ARCHITECTURE, ("n", "f32[]", [1, float("nan")])]
    model = write(tmp_path / "a.gguf", keys, [A, B])
    shard = write_shards(tmp_path, [[B], [A]], keys[::-1], order=">")[1]
    spacious = write(tmp_path / "b.gguf", [*keys, ("__SPARE", "u8[]", [0] * 99)], [A, B], version=2)
    for other in shard, spacious, mount(shard, "ro") / "model.gguf":
        assert diff(model, other, status=0) == ""
    assert diff_json(shard, model, status=0)["equal"] is True
    little, big = (models.tiny(tmp_path / f"{o}", "llama", "Q8_0", order=o) for o in "<>")
    assert diff(little, big, status=0) == ""


def test_a_folder_of_safetensors_is_a_model(tmp_path):
    files = folders.llama()
    a = folders.write(tmp_path / "a/model", files)
    (converted := tmp_path / "a.gguf").write_bytes(cat(a, "model.gguf"))
    assert diff(a, converted, status=0) == ""
    files["model.safetensors"]["model.norm.weight"] *= 2
    errors = errors_in(diff_json(converted, folders.write(tmp_path / "b/model", files)))
    assert {name: error for name, error in errors.items() if error} == {"output_norm.weight": 1}


def test_keys_differ_by_type_too(with_keys):
    a = [("n", "u32", 1), ("v", "i32[]", [1]), ("s", "string", "1"), ("gone", "f32", 0.5)]
    b = [("n", "i32", 1), ("v", "u32[]", [1]), ("s", "u8", 1), ("new", "string", "x\ny")]
    pair = with_keys([ARCHITECTURE, *a], [*b, ARCHITECTURE])
    assert diff(*pair).splitlines() == [
        "changed n: u32 1 -> i32 1",
        "changed v: i32[] of 1 -> u32[] of 1",
        "changed s: string '1' -> u8 1",
        "added   new: string of 3 bytes",
        "removed gone: f32 0.5",
    ]
    report = diff_json(*pair)
    assert report["equal"] is False
    for side, keys in ("a", a), ("b", b):
        listed = {key["name"]: key[side] for key in report["keys"] if key[side]}
        assert listed == {name: {"type": kind, "value": value} for name, kind, value in keys}


def test_repeated_names_pair_up_in_order(tmp_path):
    a = write(tmp_path / "a.gguf", [("n", "u8", 1), ("n", "u8", 2)], [A, A])
    b = write(tmp_path / "b.gguf", [("n", "u8", i) for i in (1, 3, 4)], [A, Tensor("a", B.data), A])
    report = diff_json("-o", "salvage", a, b)
    assert [(key["change"], key["b"]["value"]) for key in report["keys"]] == [
        ("changed", 3),
        ("added", 4),
    ]
    assert [entry["change"] for entry in report["tensors"]] == ["equal", "changed", "added"]


def test_hunks_are_those_of_gnu_diff(with_keys, tmp_path):
    old = [f"line {i}\twith a \\n" for i in range(60)]
    new = ["first", *old[:10], *old[11:17], "x", *old[18:25], "y", "z", *old[25:59], "last"]
    texts = ["\n".join(lines) for lines in (old, new)]
    for name, text in zip("ab", texts, strict=True):
        (tmp_path / name).write_text(text + "\n")
    expected = run("diff", "-u", tmp_path / "a", tmp_path / "b", check=False).stdout.decode()
    shown = diff(*with_keys(*([(TEMPLATE, "string", text)] for text in texts)))
    assert shown.splitlines()[3:] == expected.splitlines()[2:]


def test_patch_turns_a_into_b_with_the_fewest_changes(with_keys, tmp_path, mount):
    generator = random.Random(1)

    def keys(n_long):
        counts = [generator.randrange(2, 30) for _ in range(20)] + [n_long]
        texts = ["\n".join(generator.choices(["a", "b", "c", "d", ""], k=n)) for n in counts]
        return [(f"text.k{i}", "string", text) for i, text in enumerate(texts)]

    old, new = keys(2000), keys(2100)  # the last pair has too many changes for the search
    a, b = with_keys(old, new)
    shown = diff(a, b)
    for (_, _, before), (_, _, after), part in zip(
        old[:-1], new, shown.split("+++ b/")[1:], strict=False
    ):
        (tmp_path / "before").write_text(before + "\n")
        least = run("diff", "--minimal", tmp_path / "before", "-", input=after + "\n", check=False)
        n_changes = len(re.findall(r"^[-+](?!--)", part, re.M))
        assert n_changes == len(re.findall(rb"^[<>]", least.stdout, re.M))
    mounted = mount(a, f"overlay={tmp_path}/edits")
    run("patch", "-p1", "-d", mounted / ".", input=shown)
    assert diff(mounted / "model.gguf", b, status=0) == ""


def test_a_long_line_gets_its_difference_pointed_out(with_keys):
    for n_words in 100, 100_000:
        shown = diff(*with_keys(*([("t", "string", "word " * n_words + end)] for end in "xy")))
        lead = "string '...ord word word word word "
        assert f"  A: {lead}x'\n  B: {lead}y'\n" in shown and len(shown) < 2000
    assert "the rest is left out" in shown


def test_arrays_show_their_changed_elements_by_index(with_keys):
    def shown(a, b, kind="string[]"):
        return diff(*with_keys([("v", kind, a)], [("v", kind, b)])).splitlines()[1:]

    tokens = [f"t{i}" for i in range(5000)]
    assert shown(tokens, [*tokens[:7], "a\nb", *tokens[7:]]) == [r"  +[7] a\nb"]
    assert shown([1, 3, 1, 1], [1, 1, 3, 1], "i32[]") == [
        f"  {line}" for line in ("-[1] 3", "-[2] 1", "+[1] 1", "+[2] 3")
    ]
    grown = shown(tokens[:3000], [*tokens[:17], "<tool>", *tokens[18:]])
    assert grown[:3] == ["  -[17] t17", "  +[17] <tool>", "  +[3000] t3000"]
    assert grown[5:] == ["  ... in all 1 removed and 2001 added"]


def test_errors_are_numpys_and_layers_share_a_row(with_tensors):
    names = [f"blk.{i}.w" for i in range(12)]
    values = [noise(8, 64, seed=i) for i in range(12)]
    types = ["Q4_0"] * 9 + ["Q8_0"] * 2 + ["F16"]
    pair = with_tensors(
        [as_tensor(name, v, "F16") for name, v in zip(names, values, strict=True)],
        [*map(as_tensor, names, values, types)],
    )
    expected = expected_errors(*pair)
    assert errors_in(diff_json(*pair)) == pytest.approx(expected, rel=1e-7)

    def row(first, last):
        errors = [*expected.values()][first : last + 1]
        count = f"{len(errors)} (*={first}..{last})"
        worst = f"{max(errors):.3g} (*={first + np.argmax(errors)})"
        mean = f"{np.mean(errors):.3g}"
        return ["blk.*.w", count, "retyped", f"F16 -> {types[first]}", mean, worst]

    shown = diff(*pair)
    assert rows(shown) == [row(0, 8), row(9, 10)]
    assert "\ntensors: 1 equal, 11 retyped; the worst error is " in shown
    assert shown.endswith(f", in '{max(expected, key=expected.get)}'\n")


def test_one_changed_value_is_measured_against_the_whole_tensor(with_tensors):
    """Its other chunks are equal, and at first not decoded."""
    values = noise(2_200_001)
    changed = values.copy()
    changed[-1] += 1
    pair = with_tensors([Tensor("w", values)], [Tensor("w", changed)])
    assert errors_in(diff_json(*pair))["w"] == pytest.approx(relative_error(values, changed), 1e-7)
    assert re.fullmatch(
        rb"\rcomparing \[#+ *\] 1[78] of 18 MB.*\r\033\[K", on_terminal("diff", *pair)
    )


def test_odd_tensors(with_tensors):
    nan, inf = float("nan"), float("inf")
    cases = {
        "same.nan": ([nan, 1], [nan, 1]),
        "beside.nan": ([nan, -inf, 4], [nan, -inf, 5]),
        "new.nan": ([1, 2, 3], [nan, inf, 3]),
        "was.zero": ([0, 0], [0, 1]),
        "now.zero": ([3, 4], [0, 0]),
        "sign.of.zero": ([0.0], [-0.0]),
        "huge": ([3e38], [-3e38]),
        "empty": ([], []),
        "longer": ([1], [1, 1]),
    }
    a, b = ([Tensor(name, sides[i]) for name, sides in cases.items()] for i in (0, 1))
    a += [A, B, *(Tensor(name, b"1234", [4], UNKNOWN_TYPE) for name in "xyz")]
    b += [Tensor("a", A.data, [4, 2]), Tensor("c", B.data), Tensor("z", [1, 2, 3, 4])]
    b += [Tensor("x", b"1234", [4], UNKNOWN_TYPE), Tensor("y", b"1235", [4], UNKNOWN_TYPE)]
    pair = with_tensors(a, b)
    assert rows(diff(*pair)) == [
        ["beside.nan", "1", "changed", "F32", "0.25"],
        ["new.nan", "1", "changed", "F32", "inf", "NaN or infinite: 0 in A, 2 in B"],
        ["was.zero", "1", "changed", "F32", "inf", "A is all zeros"],
        ["now.zero", "1", "changed", "F32", "1"],
        ["sign.of.zero", "1", "changed", "F32", "0"],
        ["huge", "1", "changed", "F32", "2"],
        ["longer", "1", "reshaped", "F32 1 -> F32 2"],
        ["a", "1", "reshaped", "F32 8 -> F32 4,2", "0"],
        ["c", "1", "added", "F32 8"],
        ["z", "1", "retyped", "200 -> F32", "A cannot be decoded"],
        ["y", "1", "changed", "200", "the bytes differ, and cannot be decoded"],
        ["b", "1", "removed", "F32 8"],
    ]
    entries = {entry.pop("name"): entry for entry in diff_json(*pair)["tensors"]}
    assert [entries[name]["error"] for name in ("x", "new.nan", "y")] == [0, "inf", None]
    assert entries["a"]["b"] == {"type": "F32", "shape": [4, 2]} and entries["b"]["b"] is None


def test_what_cannot_be_compared_is_not_called_equal(tmp_path):
    unknown = [Tensor("u", b"1234", [4], UNKNOWN_TYPE)]
    little, big = (write(tmp_path / order, [], unknown, order=order) for order in "<>")
    assert rows(diff(little, big)) == [["u", "1", "not compared", "200", "A cannot be decoded"]]
    whole = write(tmp_path / "whole.gguf", [], [A, B])
    (cut := tmp_path / "cut.gguf").write_bytes(craft([], [A, B])[:-4])
    shown = diff("-o", "salvage", whole, cut)
    assert rows(shown) == [["b", "1", "not compared", "F32", "B is cut short"]]


def test_many_rows_are_left_to_json(with_tensors):
    pair = with_tensors([], [Tensor(f"t{i}", [i]) for i in range(100)])
    assert diff(*pair).splitlines()[61:] == [
        "... and 40 more rows; --json has every tensor",
        "tensors: 0 equal, 100 added",
    ]
    assert len(diff_json(*pair)["tensors"]) == 100


def test_an_overlay_and_adapters_apply_to_b(tmp_path):
    model, overlay = models.tiny(tmp_path / "m.gguf"), f"overlay={tmp_path}/edits"
    weights = {name: decoded(tensor) for name, tensor in tensors_of(model).items()}
    saved, adapted = "blk.0.ffn_up.weight", "blk.1.attn_q.weight"
    put(model, f"npy/{saved}.npy", npy_bytes(weights[saved] * 1.5), overlay)
    put(model, "metadata/general.name", "Edited", overlay)
    term = write_adapter(tmp_path / "lora.gguf", model, [adapted])[adapted]
    report = diff_json("-o", f"{overlay},lora={tmp_path}/lora.gguf", model, model)
    assert [key["b"]["value"] for key in report["keys"]] == ["Edited"]
    expected = {saved: 0.5, adapted: relative_error(weights[adapted], weights[adapted] + term)}
    assert errors_in(report) == pytest.approx(dict.fromkeys(weights, 0) | expected, rel=1e-3)


def test_text_from_a_model_stays_text(with_tensors, with_keys):
    odd = '\x1b[2J\x9b\u202e\r"'.encode() + b"\0\xff"

    def keys(end):
        texts = [odd + end, odd + b"\n" + end]
        strings = [(odd + b"%d" % i, "string", text) for i, text in enumerate(texts)]
        return [*strings, ("v", "string[]", texts), ("w", "string", "\x9b\u202e" + end.decode())]

    tensors = [Tensor(odd + b"\n.%d" % i, [1]) for i in range(2)]
    for make, sides in (with_keys, (keys(b"a"), keys(b"b"))), (with_tensors, ([], tensors)):
        pair = make(*sides)
        for shown in diff(*pair), diff("--json", *pair):
            assert "x1b[2J" in shown and shown.replace("\n", "").isprintable()
        assert not diff_json(*pair)["equal"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("a.gguf", "expected ggufs diff MODEL_A MODEL_B"),
        ("a.gguf lost.gguf", "lost.gguf"),
        ("notes.txt a.gguf", "notes.txt"),
        ("-o overlay=lost a.gguf b.gguf", "lost"),
        ("-o chunks=1 a.gguf b.gguf", "add --text FILE"),
        ("a.gguf b.gguf --text", "--text needs a value"),
        ("--text lost a.gguf b.gguf", "cannot open lost"),
        ("--text=notes.txt a.gguf b.gguf", "cannot score the text with A: "),
        ("a.gguf b.gguf >/dev/full", "cannot write standard output"),
        ("--json a.gguf a.gguf >&-", "cannot write standard output"),
    ],
)
def test_any_trouble_is_status_2(with_tensors, tmp_path, call, words):
    with_tensors([A], [B])
    (tmp_path / "notes.txt").write_text("These are notes, and no model at all.\n")
    done = run("sh", "-c", f'"$0" diff {call}', GGUFS, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)
    assert words in done.stderr.decode()


def test_a_text_needs_one_vocabulary_and_sound_weights(tmp_path):
    model, text = models.tiny(tmp_path / "m.gguf"), tmp_path / "text"
    text.write_text("a b c d e f g h i j k l")

    def refusal(other, option=""):
        options = "-o", f"context=8,{option}", "--text", text
        done = ggufs("diff", *options, model, other, check=False)
        assert (done.returncode, done.stdout) == (2, b"")
        return done.stderr.decode()

    tokens = cat(model, "metadata/tokenizer.ggml.tokens").splitlines(keepends=True)
    larger = models.tiny(tmp_path / "larger.gguf", n_vocab=len(tokens) + 32)
    assert f"A has {len(tokens)} tokens and B has {len(tokens) + 32}" in refusal(larger)
    renamed = f"overlay={tmp_path}/renamed"
    put(model, "metadata/tokenizer.ggml.tokens", b"".join([*tokens[:-1], b"<new>\n"]), renamed)
    assert f"token {len(tokens) - 1} is " in refusal(model, renamed)
    content, at = model.read_bytes(), tensors_of(model)["output_norm.weight"].data_offset
    (tmp_path / "nan.gguf").write_bytes(content[:at] + b"\xff" * 4 + content[at + 4 :])
    assert "with B: the model computes NaN" in refusal(tmp_path / "nan.gguf")
