"""infer/options/: defaults, what people type, and the effect of each sampling option."""

import os

import pytest

from tools import models
from tools.running import run
from tools.talking import Talk

DEFAULTS = {
    "temperature": "0.8",
    "top_k": "40",
    "top_p": "0.95",
    "min_p": "0.05",
    "repeat_penalty": "1",
    "repeat_last_n": "64",
    "presence_penalty": "0",
    "frequency_penalty": "0",
    "logit_bias": "",
    "schema": "",
    "truncate": "false",
    "seed": "-1",
    "max_tokens": "-1",
    "stop": "",
    "system": "",
    "raw": "false",
    "ignore_eos": "false",
    "context": "1024",
    "draft": "4",
}


@pytest.fixture
def model(tmp_path):
    return models.tiny(tmp_path / "m.gguf", weights="Q8_0")


@pytest.fixture
def talk(mount, model):
    return Talk(mount(model, "threads=1", "max_tokens=24", "ignore_eos"))


def test_defaults(mount, model):
    talk = Talk(mount(model))
    assert set(os.listdir(talk / "options")) == {*DEFAULTS, "threads", "isa"}
    assert {name: talk.option(name).removesuffix(".0") for name in DEFAULTS} == DEFAULTS
    assert 1 <= int(talk.option("threads")) <= len(os.sched_getaffinity(0))


def test_model_sets_defaults_and_the_user_overrides_them(mount, tmp_path):
    stated = {"temp": 0.25, "top_k": ("i32", 7), "top_p": 0.5, "min_p": 7.0}
    stated |= {"penalty_repeat": 1.5, "penalty_last_n": ("i32", 9)}
    keys = {f"general.sampling.{name}": value for name, value in stated.items()}
    mounted = mount(models.tiny(tmp_path / "m.gguf", keys=keys), "top_p=0.75")
    talk = Talk(mounted)
    shown = [talk.option(name) for name in list(DEFAULTS)[:6]]
    assert shown == ["0.25", "7", "0.75", "0.05", "1.5", "9"]
    talk.set(top_p="")
    assert talk.option("top_p") == "0.5"


@pytest.mark.parametrize(
    ("name", "typed", "shown"),
    [
        ("temperature", "\ufeff .5 \r", "0.5"),
        ("max_tokens", "1e3", "1000"),
        ("seed", "0xFFFFFFFF", "4294967295"),
        ("raw", "True", "true"),
        ("ignore_eos", "0", "false"),
        ("isa", " Portable", "portable"),
        ("context", "0", "1024"),
        ("system", "Be brief.\nBe kind.\r", "Be brief.\nBe kind."),
        ("stop", "a \t\r\nb\\x20 ", "a\nb\\x20"),
        ("stop", "a\r\n\\n\\n", "a\n\\n\\n"),
    ],
)
def test_values_as_people_type_them(talk, name, typed, shown):
    talk.set(**{name: typed})
    assert talk.option(name) == shown


def test_bad_value_fails_the_echo_and_changes_nothing(mount, model):
    mounted = mount(model)
    talk = Talk(mounted)
    for name, typed in [
        *[("temperature", typed) for typed in ["hot", "0,7", "-1", "nan", "inf"]],
        ("top_p", "1.5"),
        ("top_k", "2.5"),
        ("repeat_penalty", "0"),
        ("seed", "4294967296"),
        ("raw", "maybe"),
        ("threads", "100000"),
        ("draft", "17"),
        ("isa", "quantum"),
        ("stop", "a\n" * 65),
        ("stop", "a" * 1025),
        ("system", os.fsdecode(b"caf\xe9")),
    ]:
        before, path = talk.option(name), talk / "options" / name
        assert run("sh", "-c", 'echo "$1" > "$2"', "-", typed, path, check=False).returncode != 0
        assert talk.option(name) == before
        sentence = mounted.errors().splitlines()[-1]
        assert name in sentence.split(": ", 1)[1] and "key" not in sentence


def test_bad_value_is_refused_before_mounting(ggufs, model, tmp_path):
    done = ggufs("-o", "top_p=2", model, tmp_path, check=False)
    assert done.returncode != 0
    assert b"top_p cannot be '2'; give a number from 0 to 1" in done.stderr


@pytest.mark.parametrize(
    "editor",
    [("sed", "-i", "s/40/7/"), ("vim", "-esu", "NONE", "+set backupskip= wb", "+s/40/7/", "+wq")],
)
def test_editors_save_options(talk, editor):
    run(*editor, talk / "options/top_k")
    assert talk.option("top_k") == "7"
    assert set(os.listdir(talk / "options")) == {*DEFAULTS, "threads", "isa"}


def test_seed_repeats(talk, ggufs, model):
    first = talk.ask("a b")
    seed = talk.stats()["seed"]
    assert talk.ask("a b") != first
    assert talk.ask("a b", seed=seed) == talk.ask("a b") == first
    options = f"seed={seed},max_tokens=24,ignore_eos"
    assert ggufs("run", "-o", options, model, "a b").stdout.decode() == first + "\n"


@pytest.mark.parametrize("narrowest", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}])
def test_each_filter_at_its_narrowest_is_greedy(talk, narrowest):
    greedy = talk.ask("a b", temperature=0)
    assert talk.ask("a b", temperature=5, seed=1) != greedy
    assert talk.ask("a b", **narrowest) == greedy


def test_threads_change_no_answer_and_pack_nothing(talk):
    prompt = " ".join("abcdefghij" * 8)
    alone = talk.ask(prompt, seed=1)
    talk.control("reset")
    assert talk.ask(prompt, threads=3) == alone
    assert (talk.stats()["threads"], talk.stats()["packed_weights"]) == (3, False)


def test_isa_forces_a_kernel_set(talk):
    best = talk.option("isa")
    talk.ask("a", isa="portable")
    assert talk.stats()["kernels"] == "portable"
    talk.ask("a", isa="auto")
    assert (talk.stats()["kernels"], talk.stats()["packed_weights"]) == (best, False)


def test_job_keeps_the_options_that_it_was_sent_with(mount, model):
    mounted = mount(model, "threads=1")
    blocker = Talk(mounted, "blocker")
    blocker.begin_endless()
    talk = Talk(mounted, threads=2, max_tokens=3, ignore_eos=True)
    talk.send("a")
    talk.set(max_tokens=9)
    assert talk.stats()["state"] == "queued"
    blocker.control("cancel")
    talk.answer()
    assert talk.stats()["generated_tokens"] == 3
