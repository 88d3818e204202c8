"""The examples that change and quantise a real model."""

import os
import sys

import pytest

from tools.paths import GGUFS, ROOT
from tools.running import run
from tools.specimens import names
from tools.talking import Talk

EXAMPLES = ROOT / "examples"
PROMPT = "The capital of France is"


@pytest.fixture
def m(real_model, mount, tmp_path):
    return mount(real_model, f"overlay={tmp_path}/edits", "threads=1")


def test_a_layer_is_damaged_and_restored(m):
    lines = run(sys.executable, EXAMPLES / "damage_layer.py", m, 0).stdout.decode().splitlines()
    answers = dict(line.split(": ", 1) for line in lines)
    assert answers["before"] == answers["restored"] != answers["damaged"]
    assert answers["before"].startswith("'1. 1") and (m / "info/changes").read_text() == ""


def test_a_direction_is_removed_and_the_model_loses_its_french(m, tmp_path):
    french, english = tmp_path / "french", tmp_path / "english"
    french.write_text(
        "\ufeffLe chat dort sur la table.\r\n\r\nNous allons au marché tous les matins."
    )
    english.write_text("The cat sleeps on the table.\nWe go to the market every morning.\n")
    talk = Talk(m, temperature=0, max_tokens=12, raw=True)
    before = talk.ask("Je pense que la vie").split()
    run(sys.executable, EXAMPLES / "remove_direction.py", m, french, english)
    after = talk.ask("Je pense que la vie").split()
    assert "est" in before and "the" not in before
    assert "the" in after and "est" not in after


def test_a_token_is_added_with_its_embedding(m, llama, tmp_path):
    talk = Talk(m, temperature=0, max_tokens=2, raw=True)
    expected = talk.ask(PROMPT)
    done = run(sys.executable, EXAMPLES / "add_token.py", m, "<FR>", "ĠFrance")
    assert done.stdout == b"<FR> is token 49152\n" and (m / "info/problems").read_text() == ""
    assert (tmp_path / "edits.data").stat().st_size < 2000
    prompt = PROMPT.replace(" France", "<FR>")
    assert 49152 in llama.tokenize(m / "model.gguf", prompt)
    assert talk.ask(prompt) == llama.complete(m / "model.gguf", prompt, 2).decode() == expected
    assert "Paris" in expected


def test_five_quants_are_published(real_model_f16, llama, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    environment = os.environ | {"GGUFS": str(GGUFS), "TMPDIR": str(scratch)}
    run(EXAMPLES / "publish_quants.sh", real_model_f16, tmp_path / "out", env=environment)
    mixes = ["Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0"]
    assert (names(tmp_path / "out"), names(scratch)) == ([f"{mix}.gguf" for mix in mixes], [])
    for path in (tmp_path / "out").iterdir():
        ours = run(GGUFS, "run", "-o", "raw,temperature=0,max_tokens=3", path, "1, 2, 3, 4,").stdout
        assert ours.strip() == llama.complete(path, "1, 2, 3, 4,", 3).strip() == b"5,"
        path.unlink()
