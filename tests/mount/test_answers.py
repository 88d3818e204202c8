"""How an answer begins, ends and fails."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest

from tools import models
from tools.talking import Talk, reciting

SCRIPT = "OK: é€😀!".encode()
TEXT = SCRIPT.decode()


@pytest.fixture
def reciter(tmp_path):
    return reciting(tmp_path / "reciter.gguf", SCRIPT)


@pytest.fixture
def talk(mount, reciter):
    return Talk(mount(reciter, "threads=1"))


def test_nothing_is_answered_before_the_first_message(talk):
    assert (talk / "response").read_bytes() == b""
    stats = talk.stats()
    assert (stats["job"], stats["state"], stats["loaded"]) == (0, "idle", False)


def test_answer_ends_at_the_end_token(talk):
    assert talk.ask("a b c\n") == TEXT
    stats = talk.stats()
    assert (stats["job"], stats["state"], stats["stop_reason"]) == (1, "done", "eos")
    assert (stats["prompt_tokens"], stats["generated_tokens"]) == (3, len(SCRIPT))
    assert stats["prompt_rate"] == pytest.approx(3 / stats["prompt_seconds"], rel=1e-4)
    assert stats["decode_rate"] == pytest.approx(len(SCRIPT) / stats["decode_seconds"], rel=1e-4)
    assert (talk / "response").stat().st_size == len(SCRIPT) + 1


def test_max_tokens_never_leaves_half_a_character(talk):
    for n_tokens in range(len(SCRIPT) + 1):
        whole = SCRIPT[:n_tokens].decode(errors="ignore")
        expected = whole + "\ufffd" * (n_tokens - len(whole.encode()))
        assert talk.ask("a", max_tokens=n_tokens) == expected
        stats = talk.stats()
        assert (stats["generated_tokens"], stats["stop_reason"]) == (n_tokens, "max_tokens")


def test_ignore_eos_takes_the_next_best_token(talk):
    assert talk.ask("a", ignore_eos=True, max_tokens=3 * len(SCRIPT)) == 3 * TEXT


def test_a_follower_gets_whole_characters(talk):
    talk.begin_endless()
    with (talk / "response").open("rb", buffering=0) as response:
        pieces = [response.read(1 << 24).decode() for _ in range(100)]
    assert (TEXT * len("".join(pieces))).startswith("".join(pieces))


@pytest.mark.parametrize(
    ("stop", "answer", "reason"),
    [
        ("é€", "OK: ", "stop"),
        ("😀\r\n:\\x20", "OK", "stop"),
        ("O", "", "stop"),
        ("😀!?", TEXT, "eos"),
        ("", TEXT, "eos"),
    ],
)
def test_stop_strings_span_tokens(talk, stop, answer, reason):
    assert talk.ask("a", stop=stop) == answer
    assert talk.stats()["stop_reason"] == reason


def test_answer_ends_when_the_context_is_full(talk, ggufs, reciter):
    assert talk.ask("a b c", context=5) == "OK"
    assert talk.stats()["stop_reason"] == "context"
    assert talk.ask("a b c d e") == ""
    assert talk.stats()["stop_reason"] == "context"
    done = ggufs("run", "-o", "context=5", reciter, "a b c")
    assert (done.stdout, b"context is full" in done.stderr) == (b"OK\n", True)


def test_prompt_longer_than_the_context_is_refused_without_loading(mount, reciter):
    mounted = mount(reciter, "context=4")
    talk = Talk(mounted)
    sentence = talk.refusal("a b c d e")
    assert "the prompt is 5 tokens but the context holds 4" in sentence
    assert mounted.errors().count(sentence) == 1
    assert not talk.stats()["loaded"]
    assert talk.ask("a b c") == "O"


def test_learned_positions_bound_the_context(mount, tmp_path):
    talk = Talk(mount(models.tiny(tmp_path / "m.gguf", "gpt2", context=16), "threads=1"))
    talk.ask("a b c", context=100, ignore_eos=True)
    stats = talk.stats()
    assert (stats["prompt_tokens"] + stats["generated_tokens"], stats["error"]) == (16, None)


@pytest.mark.parametrize(
    ("message", "n_tokens"),
    [(b"a b", 2), (b"a b\n", 2), (b"a b\r\n", 2), (b"\xef\xbb\xbfa b\n", 2), (b"a b\n\n", 3)]
    + [(b"a\0b", 3), (b"\n", 1)],
)
def test_message_loses_only_a_mark_and_one_line_end(talk, message, n_tokens):
    assert talk.ask(message) == TEXT
    assert talk.stats()["prompt_tokens"] == n_tokens


@pytest.mark.parametrize(
    ("message", "cause"),
    [("café au lait".encode("latin-1"), "not UTF-8 at byte 4"), ("a".encode("utf-16"), "UTF-8")]
    + [(b"a" * (2**24 + 1), "longer than 16 MiB")],
    ids=["latin-1", "utf-16", "long"],
)
def test_refused_message_leaves_no_stale_answer(talk, message, cause):
    assert talk.ask("a") == TEXT
    assert cause in talk.refusal(message)
    assert talk.ask("a") == TEXT


def test_cancel_keeps_the_text_and_drops_the_queue(talk):
    talk.begin_endless()
    with (talk / "response").open("rb") as running:
        talk.send("b")
        assert (talk.stats()["state"], talk.stats()["pending_jobs"]) == ("queued", 2)
        talk.control("cancel")
        text = running.read().decode()
    assert text.endswith("\n") and text[:-1] and (TEXT * len(text)).startswith(text[:-1])
    assert talk.answer() == ""
    assert (talk.stats()["stop_reason"], talk.stats()["pending_jobs"]) == ("cancelled", 0)
    assert talk.ask("a", ignore_eos=False) == TEXT


def test_queue_is_bounded_in_jobs(talk):
    talk.begin_endless()
    for _ in range(4095):
        talk.send("a")
    assert talk.stats()["state"] == "queued"
    assert "the queue is full" in talk.refusal("a")
    talk.control("cancel")
    assert talk.ask("a", ignore_eos=False) == TEXT


def test_queue_is_bounded_in_bytes(talk):
    talk.begin_endless()
    for _ in range(4):
        talk.send(b"a" * (15 << 20))
    assert talk.stats()["state"] == "queued"
    assert "the queue is full" in talk.refusal(b"a" * (15 << 20))
    talk.control("cancel")


def test_unknown_command_is_refused(mount, reciter):
    mounted = mount(reciter)
    with pytest.raises(OSError) as refused:
        Talk(mounted).control("stop")
    assert refused.value.errno == errno.EINVAL
    assert "cancel, reset or unload" in mounted.errors()
    Talk(mounted).control(" Cancel\r")


def test_unknown_architecture_mounts_and_says_so_when_prompted(mount, tmp_path, ggufs):
    model = models.tiny(tmp_path / "m.gguf", keys={"general.architecture": "perceptron"})
    mounted = mount(model)
    assert (mounted / "metadata/general.name").read_text() == "Random\n"
    assert "'perceptron'" in Talk(mounted).refusal("a")
    assert "'perceptron'" in mounted.errors()
    done = ggufs("run", model, "a", check=False)
    assert (done.returncode, done.stdout, b"'perceptron'" in done.stderr) == (1, b"", True)


@pytest.mark.parametrize("temperature", [0, 1])
def test_damaged_weights_are_named(mount, tmp_path, temperature):
    damaged = {"output_norm.weight": np.full(64, np.nan)}
    model = models.write(tmp_path / "m.gguf", models.blueprint(), values=damaged)
    assert "NaN" in Talk(mount(model)).refusal("a", temperature=temperature)


def test_token_that_the_weights_lack_is_named(mount, tmp_path):
    plan = models.blueprint(vocabulary="bpe")
    plan.keys["tokenizer.ggml.tokens"][1].append("<added>")
    plan.keys["tokenizer.ggml.token_type"][1].append(4)
    talk = Talk(mount(models.write(tmp_path / "m.gguf", plan)), max_tokens=1)
    assert "token 400, '<added>'" in talk.refusal("a<added>")


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_weights_are_in_memory_only_from_the_first_message_until_unload(mount, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", weights="Q8_0", width=1024, ffn=4096, n_layers=4)
    size = model.stat().st_size
    mounted = mount(model, "threads=1", "max_tokens=2", "temperature=0")
    talk = Talk(mounted)
    for name in ["stats", "response", "conversation.json", "options/context", "../info/problems"]:
        (talk / name).read_bytes()
    before = resident_bytes(mounted.pid)
    assert not talk.stats()["loaded"]
    answer = talk.ask("a")
    assert talk.stats()["loaded"] and resident_bytes(mounted.pid) > before + 0.9 * size
    talk.control("unload")
    assert not talk.stats()["loaded"] and resident_bytes(mounted.pid) < before + 0.2 * size
    assert talk.ask("a") == answer
    assert talk.stats()["packed_weights"]


def test_unload_lets_earlier_jobs_finish(talk):
    talk.begin_endless()
    talk.control("unload")
    assert (talk.stats()["state"], talk.stats()["loaded"]) == ("running", True)
    talk.control("cancel")
    assert talk.ask("a", ignore_eos=False) == TEXT
    assert talk.stats()["packed_weights"]
