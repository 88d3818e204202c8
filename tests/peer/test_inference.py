"""Answers, prompts and perplexity against llama.cpp and transformers; the chat examples."""

import itertools
import math

import pytest

from tools import models
from tools.paths import ROOT
from tools.perplexity import both_perplexities
from tools.running import run
from tools.talking import Talk

GREEDY = ("ro", "threads=1", "temperature=0")
NEAR_TIE = 0.25  # in logits; rounding the activations to 8 bits moves them by about this much
TEXT = """\
The harbour master kept two ledgers. In the first he wrote down every ship that came in, with its
cargo, its captain and the hour of the tide. In the second, which nobody else was allowed to read,
he wrote down the weather that he expected for the next day, and then what had really happened.
After thirty years he had been right a little more often than the fishermen, and a little less often
than his own left knee. When the new lighthouse was built, the town sent a young woman to learn the
work from him. She brought a barometer, a box of pencils and a great many questions. He answered
none of them for a week. On the eighth day a storm came out of a clear sky, just as she had said it
would, and that evening he put the second ledger on her desk and went home early for the first time
that anyone could remember. She read it through the night, and in the morning she began a third.
"""


def near_ties(talk, prompt):
    """The tokens that the model finds about as likely as its best."""
    talk.set(max_tokens=1, temperature=100, top_p=1, min_p=math.exp(-NEAR_TIE))
    return {talk.ask(prompt, seed=seed) for seed in range(20)}


@pytest.mark.parametrize("prompt", ["The capital of France is", "def fibonacci(n):"])
def test_greedy_text_is_llamas_up_to_the_first_near_tie(mount, llama, real_model, prompt):
    theirs = llama.complete(real_model, prompt, 20).decode()
    talk = Talk(mount(real_model, *GREEDY, "raw"))
    if talk.ask(prompt, max_tokens=20) == theirs:
        return
    # Each answer starts from the prompt, as text that ends in blanks may tokenize differently.
    shared, counts = "", itertools.count(1)
    while theirs.startswith(answer := talk.ask(prompt, max_tokens=next(counts))):
        assert answer != shared, f"ours ends after {shared!r}, theirs is {theirs!r}"
        shared = answer
    choices = near_ties(talk, prompt + shared + "\n")
    assert any(theirs.startswith(shared + token) for token in choices if token), (theirs, choices)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.8},
        {"temperature": 1.5, "top_k": 8, "top_p": 0.7, "min_p": 0.2},
        {"temperature": 0, "repeat_penalty": 1.5, "repeat_last_n": 8},
    ],
)
def test_a_seed_gives_llamas_sample(ggufs, llama, tmp_path, options):
    plan = models.blueprint(n_vocab=3000)
    # Bytes that form no character would be shown differently.
    plan.keys["tokenizer.ggml.token_type"][1][5 + 128 : 5 + 256] = [5] * 128
    model = models.write(tmp_path / "m.gguf", plan)
    request = {"prompt": "a b c", "n_predict": 12, "ignore_eos": True, "seed": 11}
    theirs = llama.ask_server(model, "/completion", **request, **options)["content"]
    ours = ",".join(f"{name}={value}" for name, value in options.items())
    ours = ggufs("run", "-o", f"{ours},ignore_eos,seed=11,max_tokens=12", model, "a b c").stdout
    assert ours.decode() == theirs + "\n"


@pytest.mark.parametrize("temperature", [0, 0.8])
def test_suppressed_tokens_are_never_chosen(mount, llama, tmp_path, temperature):
    """The oracle is older than the key, which llama.cpp turns into a bias of minus infinity."""
    model = models.tiny(tmp_path / "m.gguf", n_vocab=3000)
    banned = [*range(261), *range(261, 3000, 2)]
    # Among many close candidates, rounding would decide.
    options = {"seed": 11, "temperature": temperature, "top_k": 3}
    request = {"prompt": "a b c", "n_predict": 12, **options}
    bias = [[token, False] for token in banned]
    theirs = llama.ask_server(model, "/completion", logit_bias=bias, **request)["content"]
    mounted = mount(model, "threads=1", "max_tokens=12")
    talk = Talk(mounted, **options)
    assert talk.ask("a b c") != theirs
    lines = "".join(f"{token}\n" for token in [-1, *banned, 3000])
    (mounted / "metadata/tokenizer.ggml.suppress_tokens").write_text(lines)
    assert talk.ask("a b c") == theirs


def test_real_chat_has_the_tokens_of_transformers_and_remembers(mount, ggufs, hub_model):
    from transformers import AutoTokenizer  # slow to import

    reference = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    talk = Talk(mount(hub_model, *GREEDY, "max_tokens=30"))
    talk.chat("My name is Zoë. Just say hello.")
    first = talk.stats()
    assert "Zoë" in talk.chat("What is my name?")
    second = talk.stats()
    assert second["reused_tokens"] >= first["prompt_tokens"] + first["generated_tokens"] - 1

    asked = {"conversation": talk.messages()[:-1], "add_generation_prompt": True}
    text = reference.apply_chat_template(**asked, tokenize=False)
    ids = reference.apply_chat_template(**asked, return_dict=True)["input_ids"]
    assert ids == [int(word) for word in ggufs("tokenize", hub_model, input=text).stdout.split()]
    # That text finds all of its tokens in the cache, so the chat had the same ones.
    talk.ask(text + "\n", raw=True, max_tokens=0)
    assert second["prompt_tokens"] == talk.stats()["reused_tokens"] + 1 == len(ids)


@pytest.mark.parametrize("vocabulary", ["spm", "bpe"])
def test_perplexity_has_llamas_chunks_and_scoring(llama, tmp_path, vocabulary):
    model = models.tiny(tmp_path / "m.gguf", vocabulary=vocabulary)
    (tmp_path / "text").write_text("</s>" + TEXT)
    ours, theirs = both_perplexities(llama, model, tmp_path / "text", 150, 4)
    assert ours == pytest.approx(theirs, rel=1e-3)


def test_real_perplexity_is_llamas(llama, real_model_f16, tmp_path):
    """Quantised weights are in `make bench`: their rounding averages out only over a long text."""
    (tmp_path / "text").write_text(TEXT * 3)  # it demands enough for two chunks
    ours, theirs = both_perplexities(llama, real_model_f16, tmp_path / "text", 256, 1)
    assert ours == pytest.approx(theirs, rel=1e-3)


def test_chat_example(mount, real_model):
    mounted = mount(real_model, *GREEDY, "max_tokens=30")
    lines = ["My name is Ada. Just say hello.\n", "What is my name?\n"]
    said = run(ROOT / "examples/chat.sh", mounted, input="".join(lines)).stdout.decode()
    talk = Talk(mounted)
    first, second = map(talk.chat, lines)
    assert said == f"{first}\n{second}\n"
    assert second != talk.ask(lines[1]), "the first turn must matter"
    assert list((mounted / "infer/conversations").iterdir()) == []


def test_repair_example(mount, real_model, tmp_path):
    mounted = mount(real_model, f"overlay={tmp_path / 'edits'}", "threads=1")
    # As a fine-tune with an end token of its own, whose keys still name another.
    for key in ["tokenizer.ggml.tokens", "tokenizer.chat_template"]:
        run("sed", "-i", "s/<|im_end|>/<|end_of_turn|>/g", mounted / "metadata" / key)
    (mounted / "metadata/tokenizer.ggml.eos_token_id").write_text("0\n")
    said = run(ROOT / "examples/repair-endless.sh", mounted, "<|end_of_turn|>").stdout.decode()
    before, after = said.split("--- after")
    assert '"max_tokens"' in before
    assert "Paris" in after and '"eos"' in after
