"""The numbers that requests give, against llama.cpp and numpy, and whatever caches they share."""

import json
import random

import numpy as np
import pytest

from tools import models
from tools.stepping import distance, llama_logits
from tools.talking import Requests

OPTIONS = "threads=1", "temperature=0", "ignore_eos"


def log_softmax(logits):
    shifted = logits.astype(np.float64) - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def generated(choice):
    return [token["id"] for token in choice["logprobs"]["content"]]


@pytest.fixture
def model(tmp_path):
    return models.tiny(tmp_path / "m.gguf", n_vocab=512)


def test_logits_and_logprobs_are_llama_cpp_s(llama, mount, model, tmp_path):
    text = "the cat sat on the mat " * 9
    tokens, expected = llama_logits(llama, model, text, tmp_path)
    requests = Requests(mount(model, *OPTIONS))
    requests.ask(prompt=text, max_tokens=1)  # a cache must not stand in for the outputs
    answer = requests.ask(prompt=text, max_tokens=1, logprobs=5, outputs=["logits"], temperature=2)
    assert answer["usage"]["prompt_tokens"] == len(tokens) > 64
    assert distance(requests.output("logits"), expected).max() < 0.01
    logprobs, last = answer["choices"][0]["logprobs"], log_softmax(expected[-1])
    (token,) = logprobs["content"]
    assert [rival["id"] for rival in token["top_logprobs"]] == list(np.argsort(-last)[:5])
    for entry in token, *token["top_logprobs"]:
        assert entry["logprob"] == pytest.approx(last[entry["id"]], abs=0.02)
    assert (logprobs["tokens"], logprobs["token_logprobs"]) == (
        [token["token"]],
        [token["logprob"]],
    )


def test_of_rivals_that_read_alike_a_completions_map_has_the_likeliest(mount, model):
    answer = Requests(mount(model, *OPTIONS)).ask(prompt="a", max_tokens=1, logprobs=20)
    logprobs = answer["choices"][0]["logprobs"]
    rivals = logprobs["content"][0]["top_logprobs"]
    likeliest = {rival["token"]: rival["logprob"] for rival in reversed(rivals)}
    assert len(likeliest) < len(rivals) and logprobs["top_logprobs"] == [likeliest]


def test_the_last_hidden_states_give_the_logits(mount, model):
    m = mount(model, *OPTIONS)
    requests = Requests(m)
    requests.ask(prompt=list(range(3, 203)), max_tokens=0, outputs=["hidden", "logits"])
    hidden = requests.output("hidden")
    assert hidden.shape[:2] == (int((m / "metadata/llama.block_count").read_text()), 200)
    norm, head = (np.load(m / f"npy/{name}.weight.npy") for name in ("output_norm", "output"))
    normed = hidden[-1] / np.sqrt((hidden[-1] ** 2).mean(axis=-1, keepdims=True) + 1e-5) * norm
    assert distance(requests.output("logits"), normed @ head.T).max() < 0.001


def test_bias_and_penalties_follow_openai_s_formula(mount, model):
    requests = Requests(mount(model, *OPTIONS, "max_tokens=60"))
    prompt = [1, 300, 301]
    plain = generated(requests.ask(prompt=prompt, logprobs=0)["choices"][0])
    bias = {plain[0]: -100, 400: 7, 401: 6.5, 300: 6}
    steering = {"logit_bias": bias, "presence_penalty": 1.5, "frequency_penalty": 0.75}
    chosen = generated(requests.ask(prompt=prompt, logprobs=0, **steering)["choices"][0])
    requests.ask(prompt=prompt + chosen, max_tokens=0, outputs=["logits"])
    counts, offsets = np.zeros(512), np.zeros(512)
    offsets[list(bias)], offsets[2] = list(bias.values()), -np.inf
    for logits, token in zip(requests.output("logits")[len(prompt) - 1 :], chosen, strict=False):
        assert token == np.argmax(logits + offsets - 1.5 * (counts > 0) - 0.75 * counts)
        counts[token] += 1
    assert counts.max() > 2 and len(set(chosen)) > 4 and plain[0] not in chosen


@pytest.mark.parametrize("architecture", ["llama", "gemma3", "gemma4", "qwen35"])
def test_requests_that_share_prefixes_get_the_numbers_that_they_get_alone(
    architecture, mount, tmp_path, ggufs
):
    model = models.tiny(tmp_path / "m.gguf", architecture, "Q8_0")
    generator = random.Random(architecture)
    prompts = [generator.choices(range(5, 400), k=200)]
    for _ in range(23):
        start = generator.choice(prompts)[: generator.choice([3, 63, 64, 65, 150, 150, 150, 999])]
        prompts.append(start + generator.choices(range(5, 400), k=generator.choice([0, 1, 30, 80])))
    members = {"logprobs": 1, "max_tokens": 5}
    requests = Requests(mount(model, *OPTIONS))
    # A request with outputs takes nothing from a cache.
    alone = [requests.ask(prompt=prompt, outputs="hidden", **members) for prompt in prompts]
    assert all(answer["usage"]["prompt_tokens_details"]["cached_tokens"] == 0 for answer in alone)
    lines = "".join(json.dumps({"prompt": prompt, **members}) + "\n" for prompt in prompts * 4)
    done = ggufs("batch", "-o", ",".join(OPTIONS), model, input=lines)
    together = [json.loads(line) for line in done.stdout.splitlines()]
    assert [answer["choices"] for answer in together] == [answer["choices"] for answer in alone] * 4
    n_cached = sum(answer["usage"]["prompt_tokens_details"]["cached_tokens"] for answer in together)
    assert n_cached > 4 * sum(map(len, prompts)) / 2
