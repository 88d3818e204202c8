"""infer/requests/ and infer/responses/: saving asks, reading waits, and removing cancels."""

import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tools import models
from tools.running import run
from tools.talking import Requests, Talk, reciting

ENDLESS = {"prompt": "a", "ignore_eos": True, "max_tokens": -1, "context": 2**24}
USER = [{"role": "user", "content": "a b"}]


@pytest.fixture
def model(tmp_path):
    return models.tiny(tmp_path / "m.gguf", weights="Q8_0", template=models.CHATML)


@pytest.fixture
def m(mount, model):
    return mount(model, "ro", "threads=1", "temperature=0", "max_tokens=12", "ignore_eos")


@pytest.fixture
def requests(m):
    return Requests(m)


def test_copied_prompts_each_get_their_own_answer(m, requests, tmp_path):
    names = [f"{i:03}.txt" for i in range(70)] + ["A b%20.TXT", "7.txt", "tmp1.txt", "a.old.txt"]
    for folder in "in", "out":
        (tmp_path / folder).mkdir()
    for i, name in enumerate(names):
        (tmp_path / "in" / name).write_text(f"say {i % 9}\n")
    run("sh", "-ec", f"cp -p in/* {requests.sent}; cp {requests.answered}/* out", cwd=tmp_path)
    alone = [m.ask(f"say {i}") for i in range(9)]
    assert len(set(alone)) > 4
    for i, name in enumerate(names):
        assert (tmp_path / "out" / name).read_text() == alone[i % 9]
        assert (requests.sent / name).read_text() == f"say {i % 9}\n"
    run("sh", "-ec", f"rm {requests.sent}/0* {requests.answered}/[!0]*")
    assert os.listdir(requests.sent) == os.listdir(requests.answered) == []
    assert m.errors() == ""


def test_a_copy_of_an_answer_that_is_under_way_is_whole(m, requests, tmp_path):
    Talk(m, max_tokens=-1, context=2**24)
    (requests.sent / "a.txt").write_text("a")
    path = requests.answered / "a.txt"
    with ThreadPoolExecutor() as pool:
        copies = [tmp_path / "by cp", tmp_path / "by sendfile"]
        copying = [
            pool.submit(run, "cp", path, copies[0]),
            pool.submit(shutil.copy, path, copies[1]),
        ]
        with path.open("rb", buffering=0) as answer:
            text = answer.read(1)
            while not all(copy.exists() for copy in copies) or len(text) < 500:
                text += answer.read(100)
            assert path.stat().st_size == 0
            (requests.sent / "a.txt").write_text("b")  # which ends the first answer
            text += answer.readall()
    assert [future.exception() for future in copying] == [None, None]
    assert [copy.read_bytes() for copy in copies] == [text, text]


@pytest.mark.parametrize(
    "command",
    [
        "echo b > a.txt",
        "sed -i s/a/b/ a.txt",
        "vim -esu NONE '+set backupskip= wb' +s/a/b/ +wq a.txt",
        "echo b > a.txt.tmp && mv a.txt.tmp a.txt",
        "echo b > c.txt && mv c.txt a.txt",
        "echo b | install /dev/stdin a.txt",
        r"printf '\357\273\277b\r\n' > a.txt",
    ],
)
def test_every_way_of_saving_asks_again(m, requests, command):
    (requests.sent / "a.txt").write_text("a\n")
    assert (requests.answered / "a.txt").read_text() == m.ask("a") != m.ask("b")
    run("sh", "-ec", command, cwd=requests.sent)
    assert (requests.answered / "a.txt").read_text() == m.ask("b")
    assert os.listdir(requests.sent) == os.listdir(requests.answered) == ["a.txt"]


@pytest.mark.parametrize("side", ["sent", "answered"])
def test_removing_either_file_cancels_and_ends_a_reader(m, requests, side):
    requests.send("a", **ENDLESS, stream=True, n=2)
    with (requests.answered / "a.json").open("rb", buffering=0) as answer:
        assert answer.read(6) == b"data: "
        assert Talk(m).stats()["pending_jobs"] == 2
        (getattr(requests, side) / "a.json").unlink()
        assert answer.readall().endswith(b"data: [DONE]\n\n")
    assert Talk(m).stats()["pending_jobs"] == 0
    assert os.listdir(requests.sent) == os.listdir(requests.answered) == []


def test_a_plain_prompt_that_fails_cannot_be_read_and_says_why(m, requests):
    (requests.sent / "long.txt").write_text("x " * 2000)
    with pytest.raises(OSError, match="Input/output"):
        (requests.answered / "long.txt").read_text()
    assert "infer/requests/long.txt: the prompt is" in m.errors()


def test_other_names_and_long_texts_are_refused_at_once(m, requests, model, ggufs):
    for name, text, code in ("a.md", "a", errno.EINVAL), ("a.txt", "a" * 2**25, errno.EFBIG):
        with pytest.raises(OSError) as refusal:
            (requests.sent / name).write_text(text)
        assert refusal.value.errno == code
    assert "NAME.json, or NAME.txt" in m.errors() and "longer than 16 MiB" in m.errors()
    assert os.listdir(requests.answered) == []
    done = ggufs("put", model, "infer/requests/a.txt", "a", check=False)
    assert done.returncode == 1 and b"as long as a mount" in done.stderr


def test_requests_and_their_jobs_are_bounded(m, requests):
    requests.send("a", **ENDLESS | {"prompt": ["a"] * 2048})
    requests.send("b", **ENDLESS | {"prompt": ["a"] * 2040})
    assert requests.ask(prompt="a", n=9)["error"]["code"] == 429
    assert Talk(m).stats()["pending_jobs"] == 4088
    for name in "a", "b":
        (requests.sent / f"{name}.json").unlink()
    for i in range(4095):
        (requests.sent / f"{i}.json").write_text("{}")
    with pytest.raises(OSError, match="No space"):
        (requests.sent / "more.txt").write_text("a")
    assert "at most 4096 requests" in m.errors()
    assert len(requests.ask(prompt="a", n=9)["choices"]) == 9


def test_outputs_are_bounded_and_removing_them_makes_room(mount, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", width=32, ffn=32, n_layers=1, n_vocab=2**15)
    requests = Requests(mount(model, "threads=1", "context=65536"))
    refusal = requests.ask(prompt=[5] * 20_000, outputs=["logits"])["error"]
    assert "needs 2500 MiB" in refusal["message"]
    with pytest.raises(OSError, match="Input/output"):
        requests.output("logits")
    requests.ask(prompt=[5] * 70, outputs=["logits"], max_tokens=0)
    assert requests.output("logits").shape == (70, 2**15)
    (requests.sent / "latest.json").unlink()
    assert os.listdir(requests.answered) == []


REFUSALS = [
    ("", "not JSON"),
    ('{"prompt": "a",}', "not JSON (line 1"),
    ('{"prompt": "a", "prompt": "b"}', "duplicate"),
    ('{"prompt": "a"}'.encode("utf-16"), "UTF-16"),
    ("[" * 100_000, "too great a depth"),
    ([], "no JSON object"),
    ({"model": "m"}, "no messages, prompt or input"),
    ({"Messages": USER}, "write messages"),
    ({"messages": USER, "prompt": "a"}, 'cannot have "prompt"'),
    ({"prompt": "a", "max_token": 1}, "write max_tokens"),
    ({"prompt": "a", "echo": True}, "echo is not supported"),
    ({"prompt": "a", "repetition_penalty": 1.1}, "use repeat_penalty"),
    ({"prompt": "a", "temperature": -0.1}, "temperature cannot be '-0.1'"),
    ({"prompt": "a", "stream": "yes"}, "stream is no boolean"),
    ({"prompt": "a", "n": 129}, "from 1 to 128"),
    ({"prompt": "a", "logprobs": 21}, "from 0 to 20"),
    ({"prompt": "a", "stop": [1]}, "stop is not text"),
    ({"prompt": "a", "logit_bias": {"99999": 1}}, "'99999', which is no token's id"),
    ({"prompt": "a", "logit_bias": {"1": 101}}, "from -100 to 100"),
    ({"prompt": "a", "response_format": {"type": "xml"}}, "response_format"),
    ({"prompt": "a", "outputs": ["attention"]}, "cannot name 'attention'"),
    ({"prompt": ["a", "b"], "outputs": ["logits"]}, "one prompt"),
    ({"prompt": ["a"] * 2049}, "at most 2048"),
    ({"prompt": ["a"] * 128, "system": "x" * 10**6}, "send fewer"),
    ({"prompt": ["a", None]}, "prompt 2 is empty or no text"),
    ({"prompt": [1, -1]}, "token 2 of the list"),
    ({"prompt": ["a", "x " * 2000]}, "at 2 of 2: the prompt is"),
    ({"input": "a"}, "no embedding model"),
]


def test_a_bad_request_gets_an_error_object_that_names_the_cause(m, requests):
    for body, cause in REFUSALS:
        text = body if isinstance(body, str | bytes) else json.dumps(body)
        (requests.sent / "a.json").write_bytes(
            text.encode() or b" " if isinstance(text, str) else text
        )
        error = requests.answer("a")["error"]
        assert error["code"] == 400 and cause in error["message"], error
        assert m.errors().splitlines()[-1].endswith(error["message"])
    assert Talk(m).stats()["pending_jobs"] == 0


def test_members_that_ask_nothing_are_ignored(requests):
    idle = {"best_of": 1, "echo": False, "suffix": "", "logit_bias": {}, "stop": None, "user": "x"}
    idle |= {"model": "any", "tools": [], "seed": 2**40, "frequency_penalty": 0, "top_a": 0.1}
    assert requests.ask(prompt="a", **idle)["choices"] == requests.ask(prompt="a")["choices"]


def test_n_answers_are_those_of_successive_seeds_and_the_prompt_counts_once(m, requests):
    answer = requests.ask(messages=USER, n=3, seed=5, temperature=1)
    talk = Talk(m, temperature=1)
    expected = [talk.ask("a b", seed=seed) for seed in (5, 6, 7)]
    assert [choice["message"]["content"] for choice in answer["choices"]] == expected
    assert len(set(expected)) == 3 and answer["model"] == "m.gguf"
    usage = answer["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (
        talk.stats()["prompt_tokens"],
        36,
    )


def test_any_bytes_of_an_answer_stay_text_in_json_and_in_events(mount, tmp_path):
    script = '"\\\n\r\0\x1b\u2028é'.encode() + b"\xff"
    requests = Requests(mount(reciting(tmp_path / "m.gguf", script), "temperature=0"))
    (choice,) = requests.ask(prompt="a", logprobs=0)["choices"]
    assert (choice["text"], choice["finish_reason"]) == (script.decode(errors="replace"), "stop")
    assert b"".join(bytes(token["bytes"]) for token in choice["logprobs"]["content"]) == script
    requests.send("s", prompt="a", stream=True, stop="é")
    *events, done = filter(None, (requests.answered / "s.json").read_text().splitlines())
    pieces = [json.loads(event.removeprefix("data: "))["choices"][0]["text"] for event in events]
    assert ("".join(pieces), done) == ('"\\\n\r\0\x1b\u2028', "data: [DONE]")


def test_rm_r_removes_a_conversation_and_rm_of_a_part_leaves_it_whole(m):
    talk = Talk(m, "a")
    expected = talk.ask("a")
    run("rm", "-r", talk / "prompt", talk / "stats")
    assert talk.ask("a") == expected and talk.stats()["job"] == 2
    talk.begin_endless()
    run("rm", "-r", talk.folder)
    assert os.listdir(m / "infer/conversations") == [] and Talk(m).stats()["pending_jobs"] == 0
    assert Talk(m, "a").ask("a") == expected
    assert run("rm", m / "infer/prompt", check=False).returncode == 1
