"""The files of info/, against gguf-py and the bytes of model.gguf."""

import csv
import io

import gguf

from tools.craft import Tensor, write
from tools.patient import TOKENS, Patient
from tools.specimens import ARCHITECTURE, A, B, numbered_tensors, write_shards


def table(path):
    """As a spreadsheet would read it."""
    return list(csv.DictReader(io.StringIO(path.read_text()), delimiter="\t"))


def summary(mounted):
    return dict(line.split(": ", 1) for line in (mounted / "info/summary").read_text().splitlines())


def test_tables_and_summary_of_the_real_model_agree_with_gguf_py(real_model, mount):
    mounted, reader = mount(real_model, "ro"), gguf.GGUFReader(real_model)
    assert (mounted / "info/data_offset").read_text() == f"{reader.data_offset}\n"
    assert [list(row.values()) for row in table(mounted / "info/tensors.tsv")] == [
        [t.name, t.tensor_type.name, ",".join(map(str, t.shape))]
        + [str(t.n_bytes), str(t.data_offset), real_model.name]
        for t in reader.tensors
    ]
    tokens = table(mounted / "info/tokens.tsv")
    unescaped = [row["text"].replace("\\\\", "\0").replace("\\x22", '"') for row in tokens]
    assert [text.replace("\0", "\\") for text in unescaped] == reader.fields[TOKENS].contents()
    types = reader.fields["tokenizer.ggml.token_type"].contents()
    assert [row["type"] for row in tokens] == [gguf.TokenType(t).name.lower() for t in types]
    n_parameters = sum(t.n_elements for t in reader.tensors)
    expected = {
        "architecture": "llama",
        "parameters": str(n_parameters),
        "bits per weight": f"{8 * sum(t.n_bytes for t in reader.tensors) / n_parameters:.2f}",
        "types": "F32 (61), Q4_1 (210), Q8_0 (1)",
        "tokens": str(len(types)),
        "size": f"{real_model.stat().st_size} bytes",
        "byte order": "little-endian",
    }
    assert expected.items() <= summary(mounted).items()


def test_offsets_lead_into_model_gguf_of_shards_before_and_after_an_edit(tmp_path, mount):
    tensors = numbered_tensors(6)
    shards = write_shards(tmp_path, [tensors[:2], tensors[2:]])
    mounted = mount(shards[0])
    assert summary(mounted)["shards"] == "2"
    for name in "short", "long " * 1000:
        (mounted / "metadata/general.name").write_text(name)
        whole, rows = (mounted / "model.gguf").read_bytes(), table(mounted / "info/tensors.tsv")
        assert [row["file"] for row in rows] == [shards[0].name] * 2 + [shards[1].name] * 4
        assert (mounted / "info/data_offset").read_text() == rows[0]["offset"] + "\n"
        for row, tensor in zip(rows, tensors, strict=True):
            found = whole[int(row["offset"]) :][: int(row["bytes"])]
            assert found == tensor.data.astype("f4").tobytes()


def test_text_from_the_model_stays_in_its_cell(tmp_path, mount):
    odd = '"a\tb\nc\x1b[2J'
    keys = [
        ("general.name", "string", odd),
        (TOKENS, "string[]", [odd, b"\xff", "x "]),
        ("tokenizer.ggml.token_type", "i32[]", [3, 9]),
        ("tokenizer.ggml.scores", "f32[]", [-0.1]),
    ]
    mounted = mount(
        write(tmp_path / "m.gguf", keys, [Tensor(odd, [1]), Tensor(odd + "n" * 60, [1])])
    )
    shown = r"\x22a\tb\nc\x1b[2J"
    assert [list(row.values()) for row in table(mounted / "info/tokens.tsv")] == [
        ["0", shown, "control", "-0.1"],
        ["1", r"\xff", "9", ""],
        ["2", r"x\x20", "", ""],
    ]
    assert table(mounted / "info/tensors.tsv")[0]["name"] == shown
    (mounted / "metadata/general.name").write_text(odd * 2)
    for name in "summary", "problems", "changes":
        assert r"a\tb\nc\x1b[2J" in (mounted / "info" / name).read_text()
        assert "\x1b" not in (mounted / "info" / name).read_text()


def test_changes_are_listed_until_they_are_reverted(tmp_path, mount):
    keys = [ARCHITECTURE, ("gone", "f32[]", [1, 2]), ("size", "u32", 1), ("same", "u8", 1)]
    model = write(tmp_path / "m.gguf", keys, [A, B])
    with mount(model) as mounted:
        assert (mounted / "info/changes").read_text() == ""
        (mounted / "metadata/gone").unlink()
        for name, text in ("size", "2"), ("same", "2"), ("same", "1"), ("my.note", "text"):
            (mounted / "metadata" / name).write_text(text)
        (mounted / "tensors/b").rename(mounted / "tensors/c")
    mounted = mount(model)
    assert (mounted / "info/changes").read_text().splitlines() == [
        "changed\tsize\tu32 1\tu32 2",
        "added\tmy.note\t\tstring 'text'",
        "removed\tgone\tf32[] of 2\t",
        "renamed tensor\tc\t'b'\t'c'",
    ]
    (mounted / "ctl").write_text("revert")
    assert (mounted / "info/changes").read_text() == ""


def test_changes_show_the_part_that_differs(tmp_path, ggufs):
    start, end = "{{ a }}" * 40 + "é" * 20, "{{ b }}" * 40
    keys = [("late", "string", f"{start}_old{end}"), ("early", "string", "old"), ARCHITECTURE]
    model = write(tmp_path / "m.gguf", [*keys, ("list", "i32[]", [1, 2, 3])])
    for name, text in ("late", f"{start}_new{end}"), ("early", "odd"), ("list", "1\n5\n6\n"):
        ggufs("put", model, f"metadata/{name}", input=text)
    late, *others = ggufs("cat", model, "info/changes").stdout.decode().splitlines()
    for cell, word in zip(late.split("\t")[2:], ("old", "new"), strict=True):
        assert cell.startswith(f"string '...{'é' * 11}_{word}{end[:70]}") and cell.endswith("...'")
    assert others == [
        "changed\tearly\tstring 'old'\tstring 'odd'",
        "changed\tlist\ti32[] of 3, [1] 2\ti32[] of 3, [1] 5",
    ]


def test_the_summary_gives_the_true_reason_against_edits(tmp_path, ggufs):
    def reasons(model, *options):
        lines = ggufs("cat", *options, model, "info/summary").stdout.decode().splitlines()
        return "".join(line for line in lines if line.startswith("read-only: "))

    model, old = (write(tmp_path / f"v{n}.gguf", [ARCHITECTURE], version=n) for n in (3, 1))
    overlay = "-o", f"overlay={tmp_path}/edits"
    ggufs("put", *overlay, old, "metadata/general.name", "x")
    assert reasons(model) == reasons(old, *overlay) == ""
    assert "leave out -o ro" in reasons(model, "-o", "ro")
    assert "is GGUF version 1" in reasons(old) == reasons(old, "-o", "ro")


def test_an_overlay_is_what_is_described(tmp_path, mount):
    model = write(tmp_path / "m.gguf", [ARCHITECTURE], [A, B])
    mounted = mount(model, f"overlay={tmp_path}/edits")
    (mounted / "tensors/a").unlink()
    assert (mounted / "info/changes").read_text() == "removed tensor\ta\t\t\n"
    assert (mounted / "info/problems").read_text() == ""
    assert {"tensors": "1", "overlay": f"{tmp_path}/edits"}.items() <= summary(mounted).items()


def test_a_harmful_value_is_saved_and_listed_until_it_is_undone(tmp_path, mount, ggufs):
    mounted = mount(Patient().write(tmp_path / "m.gguf"))
    problems = mounted / "info/problems"
    (mounted / "metadata/tokenizer.ggml.eos_token_id").write_text("9000\n")
    with (mounted / "metadata" / TOKENS).open("a") as tokens:
        tokens.write("new\n")
    lines = problems.read_text().splitlines()
    assert lines[0].startswith("error: tokenizer.ggml.scores has 262 elements")
    assert lines[-1].startswith("warning: key 'tokenizer.ggml.eos_token_id' is 9000")
    assert ggufs("check", mounted.model, check=False).stdout == problems.read_bytes()
    (mounted / "ctl").write_text("undo\nundo\n")
    assert problems.read_text() == ""
