"""Separate conversations, and the promise that batching, reuse and speculation change no answer."""

import collections
import os
import random

import pytest

from tools import models
from tools.talking import Talk, reciting, words

FILES = {"prompt", "chat", "response", "conversation.json", "options", "stats", "ctl"}
# Plain attention, a sliding window, shared caches, recurrent state and experts.
ARCHITECTURES = ["llama", "gemma3", "gemma4", "qwen35", "qwen35moe", "gpt-oss"]
ARCHITECTURES += ["deepseek2", "lfm2", "nemotron_h_moe"]


@pytest.fixture
def reciter(mount, tmp_path):
    return mount(reciting(tmp_path / "r.gguf", b"OK!", template=models.CHATML), "threads=1")


@pytest.fixture(params=ARCHITECTURES)
def mounted(request, mount, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", request.param, "Q8_0")
    return mount(model, "threads=1", "ignore_eos", "max_tokens=30", "seed=5", "draft=0")


def test_conversation_starts_with_a_copy_of_the_options(reciter):
    first = Talk(reciter, max_tokens=2)
    first.chat("a")
    second = Talk(reciter, "with blank é")
    first.set(max_tokens=1)
    assert set(os.listdir(second.folder)) == FILES
    assert second.messages() == []
    assert (second.chat("b"), first.chat("c")) == ("OK", "O")
    assert not second.stats()["packed_weights"]
    assert [len(talk.messages()) for talk in (first, second)] == [4, 2]


def test_failure_names_its_conversation(reciter):
    Talk(reciter, "ada").refusal("a b", context=1)
    assert "infer/conversations/ada: the prompt is" in reciter.errors()


def test_rmdir_ends_the_job_and_the_name_starts_afresh(reciter):
    talk = Talk(reciter, "ada")
    talk.begin_endless("a", "chat")
    with (talk / "response").open("rb") as response:
        talk.folder.rmdir()
        assert response.read().endswith(b"\n")
    assert os.listdir(talk.folder.parent) == []
    again = Talk(reciter, "ada")
    assert again.chat("a") == "OK!"
    assert (again.stats()["job"], again.stats()["reused_tokens"]) == (1, 0)


def test_their_number_is_bounded(reciter):
    talks = [Talk(reciter, number) for number in range(64)]
    with pytest.raises(OSError):
        Talk(reciter, "more")
    assert "already 64" in reciter.errors()
    for talk in talks:
        talk.send("a")
    assert {talk.answer() for talk in talks} == {"OK!"}
    talks[0].folder.rmdir()
    assert Talk(reciter, "more").ask("a") == "OK!"


def test_stalled_reader_and_endless_job_hold_nobody_up(reciter):
    endless = Talk(reciter, "endless")
    endless.begin_endless()
    with (endless / "response").open("rb"):
        other = Talk(reciter)
        assert other.ask("a") == "OK!"
        assert (other.stats()["largest_batch"], endless.stats()["state"]) == (2, "running")


def test_eight_at_once_each_get_the_answer_that_they_get_alone(mounted):
    talks = [Talk(mounted, number, seed=number) for number in range(8)]
    prompts = [words(n_words, n_words) for n_words in (1, 2, 5, 31, 64, 130, 200, 600)]
    alone = [talk.ask(prompt) for talk, prompt in zip(talks, prompts, strict=True)]
    assert len(set(alone)) == 8
    # A job on other threads keeps them all waiting, so that they start together.
    gate = Talk(mounted, threads=2)
    gate.begin_endless()
    for talk, prompt in zip(talks, prompts, strict=True):
        talk.control("reset")
        talk.send(prompt)
    gate.control("cancel")
    assert [talk.answer() for talk in talks] == alone
    assert {talk.stats()["largest_batch"] for talk in talks} == {8}


def test_reuse_changes_no_answer(mounted):
    warm, cold = Talk(mounted, "warm"), Talk(mounted, "cold")
    base = words(150, 1)
    cuts = [base, base, f"{base} a b", base[:-10], f"{base[:41]} z", base, "z", base]
    reused = []
    for prompt in cuts:
        cold.control("reset")
        assert warm.ask(prompt) == cold.ask(prompt)
        assert cold.stats()["reused_tokens"] == 0
        reused.append(warm.stats()["reused_tokens"])
    assert min(reused[1:3]) > 100


def test_speculation_changes_no_answer(mounted):
    talk, n_drafted, n_accepted = Talk(mounted, max_tokens=250), 0, 0
    # A choice between two, or a reward for repeating, makes phrases recur, but not for certain.
    for options in [
        {"temperature": 0},
        {"temperature": 0.1, "top_k": 2},
        {"repeat_penalty": 0.125},
    ]:
        for prompt in [words(40, 2), "a b c " * 20]:
            plain = talk.ask(prompt, draft=0, **options)
            assert talk.stats()["drafted_tokens"] == 0
            assert talk.ask(prompt, draft=16) == plain
            n_drafted += talk.stats()["drafted_tokens"]
            n_accepted += talk.stats()["accepted_tokens"]
    assert 0 < n_accepted < n_drafted


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_no_history_changes_an_answer(mount, tmp_path, architecture):
    """Reuse, guesses, cancelled jobs and shared batches, in a random order."""
    # With so many words, an answer mostly has the same tokens when it comes back in a prompt.
    model = models.tiny(tmp_path / "m.gguf", architecture, "Q8_0", n_vocab=8000)
    mounted = mount(model, "threads=1", "ignore_eos", "seed=5", "draft=16")
    warm, cold, other = Talk(mounted), Talk(mounted, "cold", draft=0), Talk(mounted, "other")
    rng, text, totals = random.Random(1), "a", collections.Counter()
    for number in range(40):
        kept = text.split(" ")[:400]
        kept = kept[: max(1, len(kept) - rng.choice([0, 0, 0, 1, 3, 10, 40, 150]))]
        prompt = " ".join([*kept, *words(rng.choice([0, 1, 8, 70]), number).split()])
        options = {"max_tokens": rng.choice([0, 1, 20, 60]), "context": 0}
        # Rewarding a few recent tokens makes any model repeat itself, which draws guesses.
        options |= {"repeat_penalty": rng.choice([1, 0.125, 0.125])}
        options |= {"repeat_last_n": rng.choice([3, 64])}
        if rng.random() < 0.2:
            rng.choice([warm, other]).begin_endless(prompt)
            warm.control("cancel")
        answer = warm.ask(prompt, **options)
        totals.update({name: n for name, n in warm.stats().items() if name.endswith("_tokens")})
        other.control("cancel")
        cold.control("reset")
        assert answer == cold.ask(prompt, **options), number
        text = prompt + answer
    assert 0 < totals["accepted_tokens"] < totals["drafted_tokens"]
    assert totals["reused_tokens"] > totals["evaluated_tokens"]


def test_guesses_respect_every_reason_to_stop(reciter):
    talk, prompt = Talk(reciter, raw=True, draft=16), "OK!" * 30
    assert talk.ask(prompt + "O") == "K!"
    talk.set(ignore_eos=True)
    assert talk.ask(prompt, max_tokens=100) == ("OK!" * 34)[:100]
    assert talk.stats()["accepted_tokens"] > 80
    assert talk.ask(prompt, context=90 + 50) == ("OK!" * 34)[:50]
    assert talk.ask(prompt, stop="!OK!OK!OK!O") == "OK"
    assert talk.stats()["generated_tokens"] == 13
