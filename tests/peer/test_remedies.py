"""Each remedy, carried out by `--fix` or as it is printed, gives a file that llama.cpp runs."""

import json
import os
import re

import pytest

from tools.editing import cat
from tools.faults import LOADED, REFUSED, RUN_WRONGLY, put, rename, twins
from tools.patient import Patient
from tools.running import run

FAULTS = REFUSED | RUN_WRONGLY | LOADED
# A user who looks a value up finds that of the sound model, or none.
RESTORE = """restore() {
    for path; do
        if [ -e "$SOUND/$path" ]; then cp "$SOUND/$path" "$path"; else rm "$path"; fi
    done
}
"""
LINE = r"line (\d+)"
# The words of a finding, and what they say to do in a mount. $NAME is the first thing that it
# names, and \1 a part of the words. A command that prints a path names the mended file.
PRINTED = {
    r"give it (\S+) of a mount": r"echo \1",
    "use export/shards/": "echo export/shards/*",
    "any edit of that file": "echo new > metadata/general.name",
    "remove one of the two from metadata/": 'rm "metadata/$NAME#2"',
    "rm the wrong one from tensors/": 'rm "tensors/$NAME#2"',
    "rename or remove it in metadata.json": """sed -i 's/^  "":/  "named":/' metadata.json""",
    "rename it in metadata/": "mv metadata/caf* metadata/cafe",
    "; remove it$": 'rm "metadata/$NAME"',
    "did you mean '(.*)'.* mv it onto": r'mv "metadata/$NAME" metadata/\1',
    r"did you mean (\S+)\?\)": r'echo \1 > "metadata/$NAME"',
    "rm it from tensors/": 'rm "tensors/$NAME"',
    r"copy (blk\.\d+\.)\* from a sound file": r'cp "$SOUND"/npy/\1* npy/',
    "copy it from a sound file|if it has another name, mv it": 'cp "$SOUND/npy/$NAME.npy" npy/',
    "`(setfattr [^`]*)` on its file under": r'\1 "tensors/$NAME"',
    r"write (\d+) to it": r'echo \1 > "metadata/$NAME"',
    "keys are those of '(.*)', .* write that name": r'echo \1 > "metadata/$NAME"',
    "write none, linear": 'echo none > "metadata/$NAME"',
    "write a number": 'echo 0.7 > "metadata/$NAME"',
    "write a name without": 'echo Mine > "metadata/$NAME"',
    "write llama for SentencePiece": 'echo llama > "metadata/$NAME"',
    "such as llama-bpe|name to it .llama-bpe": 'echo llama-bpe > "metadata/$NAME"',
    rf"give {LINE} of (\S+) a text of its own": r"sed -i '\1s/.*/new/' metadata/\2",
    rf"on {LINE} of (\S+) write": r"sed -i 's/^9$/6/' metadata/\2",
    rf"{LINE} of (\S+), .* mend the line": r"sed -i '\1s/a/ a/' metadata/\2",
    r"copy tokenizer\.\* from a sound file": 'cp "$SOUND"/metadata/tokenizer.* metadata/',
    "keep that number of tokens": "sed -i '$d' metadata/*.tokens metadata/*.scores metadata/*_type",
    "config.json|a line for each|in info/tokens.tsv": 'restore "metadata/$NAME"',
}
# Another program is needed, or another file.
ELSEWHERE = "; update llama.cpp$|update llama.cpp( or use|$)|the fork|the program that|model again$"


def follow(line, spoiled, healthy, mount):
    words, command = next(
        (found, command) for key, command in PRINTED.items() if (found := re.search(key, line))
    )
    overlay = [f"overlay={spoiled}.overlay"] if "tensor" in line or "blk." in line else []
    mounted = mount(spoiled, "salvage", "shard_size=1G", *overlay)
    name = re.search(r"'(.*?)'|\S+\.\S+", line) or ["", ""]
    environment = os.environ | {"NAME": name[1] or name[0].rstrip(",")}
    if "SOUND" in command or "restore" in command:
        environment["SOUND"] = os.fspath(mount(healthy, "ro"))
    script = RESTORE + words.expand(command)
    view = run("sh", "-ec", script, cwd=mounted, env=environment).stdout.decode().strip()
    return mounted / (view or "model.gguf") if view or overlay else spoiled


def fix(line, spoiled, findings):
    overlay = f"overlay={spoiled}.overlay" if "overlay=FILE)" in line else None
    [done] = findings(spoiled, "--fix", *(["-o", overlay] if overlay else []))
    assert done.startswith("fixed: ")
    if overlay:
        spoiled.write_bytes(cat(spoiled, "model.gguf", overlay))
    return spoiled


@pytest.mark.parametrize("finding", FAULTS)
def test_remedy_works(tmp_path, mount, findings, llama, finding):
    healthy, spoiled = twins(tmp_path, FAULTS[finding])
    [line] = findings(spoiled)
    if "(check --fix does this" in line:
        mended = fix(line, spoiled, findings)
    elif any(re.search(words, line) for words in PRINTED):
        mended = follow(line, spoiled, healthy, mount)
    else:
        assert re.search(ELSEWHERE, line) and "fixed" not in "".join(findings(spoiled, "--fix"))
        return
    assert findings(mended) == []
    assert llama.loads(mended)


@pytest.fixture
def ailing(tmp_path):
    """Its misspelt key has the wrong type too, which shows only once it is renamed."""
    patient = Patient()
    rename("llama.block_count", "llama.block_cuont")(patient)
    put("llama.block_cuont", "u64", 1)(patient)
    put("llama.context_length", "i64", 256)(patient)
    put("general.sampling.temp", "string", "hot")(patient)
    return patient.write(tmp_path / "m.gguf")


FIXED = [
    "converted key 'llama.context_length' to u32",
    "renamed key 'llama.block_cuont' to 'llama.block_count'",
    "converted key 'llama.block_count' to u32",
]


def test_fixing_is_one_undo_step_and_says_what_is_left(ailing, ggufs, findings, llama):
    before = ailing.read_bytes()
    *fixed, left = findings(ailing, "--fix")
    assert fixed == [f"fixed: {line}" for line in FIXED] and "'hot'" in left
    assert llama.loads(ailing)
    after = ailing.read_bytes()
    assert findings(ailing, "--fix") == [left] and ailing.read_bytes() == after
    ggufs("ctl", ailing, "undo")
    assert ailing.read_bytes() == before


def test_repair_in_a_mount(ailing, mount, llama):
    before = ailing.read_bytes()
    mounted = mount(ailing)
    (mounted / "ctl").write_text("Repair\r\n")
    *fixed, left = mounted.errors().splitlines()
    assert fixed == [f"ctl: repair fixed: {line}" for line in FIXED]
    assert left == "ctl: repair left: " + (mounted / "info/problems").read_text().strip()
    assert llama.loads(ailing)
    (mounted / "ctl").write_text("undo\n")
    assert ailing.read_bytes() == before


def test_what_cannot_be_written_is_left_with_the_reason(ailing, findings, mount):
    before = ailing.read_bytes()
    assert any("read-only" in line for line in findings(ailing, "--fix", "-o", "ro"))
    mount(ailing)
    [line] = findings(ailing, "--fix")
    assert line.startswith("error") and "mount" in line
    assert ailing.read_bytes() == before


def test_a_key_of_the_layout_is_not_offered_and_stops_no_repair(tmp_path, findings):
    patient = Patient()
    put("general.alignmnet", "u32", 64)(patient)
    put("llama.context_length", "u64", 256)(patient)
    fixed, left = findings(patient.write(tmp_path / "m.gguf"), "--fix")
    assert fixed.startswith("fixed") and "alignmnet" in left and "--fix" not in left


def test_tensors_are_changed_only_under_an_overlay(tmp_path, findings):
    finding = next(finding for finding in REFUSED if "bundled" in finding)
    _, spoiled = twins(tmp_path, REFUSED[finding])
    before = spoiled.read_bytes()
    [line] = findings(spoiled, "--fix")
    assert line.endswith("(check --fix does this, with -o overlay=FILE)")
    findings(spoiled, "--fix", "-o", f"overlay={tmp_path}/o")
    assert spoiled.read_bytes() == before


def test_several_models_as_text_and_as_json(tmp_path, ailing, ggufs, findings):
    sound, missing = Patient().write(tmp_path / 'a "sound"\none'), tmp_path / "missing"
    lines = findings(ailing)
    text = ggufs("check", sound, ailing, check=False)
    assert text.returncode == 1
    assert text.stdout.decode().splitlines() == [f"{ailing}: {line}" for line in lines]
    first, second, third = json.loads(
        ggufs("check", "--json", sound, missing, ailing, check=False).stdout
    )
    assert first == {"model": str(sound), "fixed": [], "errors": 0, "warnings": 0, "findings": []}
    assert second["errors"] == 1 and "missing" in second["findings"][0]["message"]
    for line, found in zip(lines, third["findings"], strict=True):
        hint = " (check --fix does this)" * found["fixable"]
        assert line == f"{found['severity']}: {found['message']}{hint}"
    [report] = json.loads(ggufs("check", "--fix", "--json", ailing).stdout)
    assert (report["fixed"], report["errors"], report["warnings"]) == (FIXED, 0, 1)


def test_a_missing_file_of_the_tree_gets_the_nearest(tmp_path, ggufs):
    model = Patient().write(tmp_path / "m.gguf")
    for command in "cat", "rm":
        done = ggufs(command, model, "metadata/general.nmae", check=False)
        assert b"did you mean 'general.name'?" in done.stderr
    done = ggufs("put", model, "metadata/tokenizer.chat_templat", "x")
    assert b"did you mean 'tokenizer.chat_template'?" in done.stderr
