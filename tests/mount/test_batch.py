"""ggufs batch: line N of the output answers line N of the input."""

import json
import subprocess

import pytest

from tools import models
from tools.paths import GGUFS
from tools.talking import reciting

OPTIONS = "-o", "threads=1,temperature=0,max_tokens=6,ignore_eos"


@pytest.fixture
def model(tmp_path):
    return models.tiny(tmp_path / "m.gguf", weights="Q8_0", template=models.CHATML)


def test_lines_keep_their_places_whatever_fails(ggufs, model):
    chat = {"messages": [{"role": "user", "content": "b"}], "stream": True}
    lines = ["the cat", "", f"  {json.dumps(chat)}", "{bad", "x " * 2000, " ", "b"]
    done = ggufs("batch", *OPTIONS, model, input="\n".join(lines), check=False)
    a, blank, answer, bad, long, spaces, b = done.stdout.decode().split("\n")[:-1]
    alone = [
        ggufs("run", *OPTIONS, model, prompt).stdout.decode()[:-1] for prompt in (lines[0], "b")
    ]
    unescaped = [
        line.encode("latin-1", "backslashreplace").decode("unicode_escape") for line in (a, b)
    ]
    assert unescaped == alone and a != b
    assert json.loads(answer)["choices"][0]["message"]["content"] == alone[1]
    assert json.loads(bad)["error"]["code"] == 400 and blank == long == spaces == ""
    complaints = done.stderr.decode()
    assert "line 4: the request is not JSON" in complaints and "line 5: the prompt is" in complaints
    assert done.returncode == 1 and "2 of 7 lines failed" in complaints
    assert "cut off 3 of 7 answers" in complaints


def test_a_file_from_windows_gives_the_same_or_a_message(ggufs, model):
    clean = ggufs("batch", *OPTIONS, model, input="the cat\nb\n").stdout
    assert ggufs("batch", *OPTIONS, model, input="\ufeffthe cat \r\n b\r\n").stdout == clean
    for text, cause in ("a\r\n".encode("utf-16"), b"UTF-16"), ("a\rb\r", b"lone CR"):
        done = ggufs("batch", *OPTIONS, model, input=text, check=False)
        assert (done.returncode, done.stdout) == (1, b"") and cause in done.stderr


def test_a_line_past_the_limit_ends_the_batch_after_those_before_it(ggufs, model):
    done = ggufs("batch", *OPTIONS, model, input="a\n" + "x" * 2**25, check=False)
    assert done.stdout == ggufs("batch", *OPTIONS, model, input="a").stdout
    assert done.returncode == 1 and b"line 2: it is longer than 16 MiB" in done.stderr


def test_more_jobs_than_the_queue_holds_wait_their_turn(ggufs, model):
    many = json.dumps({"prompt": ["a"] * 2000, "max_tokens": 1}) + "\n"
    text = many * 3 + "a\nb\n" * 600
    lines = ggufs(
        "batch", *OPTIONS, "-o", "max_tokens=1,raw", model, input=text
    ).stdout.splitlines()
    assert [len(json.loads(line)["choices"]) for line in lines[:3]] == [2000] * 3
    assert lines[3:] == lines[3:5] * 600 and lines[3] != lines[4]


def test_it_answers_each_line_before_the_next_is_written(tmp_path):
    command = [GGUFS, "batch", "-o", "temperature=0", reciting(tmp_path / "m.gguf", b"a\n\\\x1bz")]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as batch:
        for _ in range(2):
            batch.stdin.write(b"go\n")
            assert batch.stdout.readline() == rb"a\n\\\x1bz" + b"\n"
    assert batch.returncode == 0


def test_answers_to_a_schema_are_lines_of_json(ggufs, tmp_path):
    model = reciting(tmp_path / "m.gguf", b"[\n1, 2]")
    schema = 'schema={"type":"array","items":{"type":"integer"}},temperature=0'
    assert ggufs("batch", "-o", schema, model, input="a\nb\n").stdout == b"[ 1, 2]\n" * 2
