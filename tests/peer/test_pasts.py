"""However a sequence is batched, cut back and resumed, its logits keep their bits."""

import random
import resource

import numpy as np
import pytest

from tools import models
from tools.stepping import Stepper

KINDS = {
    "plain": ("llama", {}),
    "windows": ("gemma3", {}),
    "shared caches": ("gemma4", {}),
    "experts": ("gpt-oss", {}),
    "recurrent": ("qwen35moe", {}),
    "recurrent last": ("qwen35", {"n_layers": 5}),
    "latents": ("deepseek2", {"has_predictor": True}),
    "grouped heads": ("qwen3next", {}),
    "convolutions": ("lfm2moe", {}),
    "mamba": ("granitehybrid", {}),
    "one part each": ("nemotron_h_moe", {}),
}
FORGETFUL = ["windows", "shared caches", "recurrent", "convolutions", "one part each"]


def make(folder, kind, **options):
    architecture, sizes = KINDS[kind]
    return models.tiny(folder / "m.gguf", architecture, "Q8_0", **sizes, **options)


def draw(generator, n_tokens):
    return generator.choices(range(400), k=n_tokens)


def feed(stepper, past, tokens):
    """In steps too small for OpenBLAS, whose rounding depends on the batch."""
    for start in range(0, len(tokens), 100):
        stepper.step((past, tokens[start : start + 100], 0))


def afresh(stepper, tokens, n_logits):
    stepper.cut(3, 0)
    feed(stepper, 3, tokens[:-n_logits])
    return np.concatenate([stepper.step((3, [token], 1)) for token in tokens[-n_logits:]])


@pytest.mark.parametrize("kind", KINDS)
def test_random_steps_and_cuts(tmp_path, kind):
    generator = random.Random(kind)
    histories = [[], [], []]
    with Stepper(make(tmp_path, kind), threads=2) as stepper:
        for _ in range(14):
            pieces = []
            for past in generator.sample(range(3), generator.randint(1, 3)):
                history = histories[past]
                del history[max(0, len(history) - generator.choice([0, 0, 1, 3, 7, 20, 90])) :]
                feed(stepper, past, history[stepper.cut(past, len(history)) :])
                tokens = draw(generator, generator.choice([1, 4, 40]))
                history += tokens
                pieces.append((past, tokens, min(len(tokens), generator.choice([0, 1, 4]))))
            logits = stepper.step(*pieces)
            for past, _, n_logits in pieces:
                if n_logits:
                    expected = afresh(stepper, histories[past], n_logits)
                    assert np.array_equal(logits[:n_logits], expected)
                logits = logits[n_logits:]


@pytest.mark.parametrize("kind", FORGETFUL)
def test_a_forgetful_model_still_reuses_its_prompt(tmp_path, kind):
    generator = random.Random(2)
    prompt, answer = draw(generator, 300), draw(generator, 200)

    def run(start):
        feed(stepper, 0, prompt[start:280])
        logits = stepper.step((0, prompt[max(start, 280) :], 1))
        for token in answer:
            stepper.step((0, [token], 1))
        return logits

    with Stepper(make(tmp_path, kind), build="build") as stepper:
        first = run(0)
        assert stepper.cut(0, 296) == 292, "the checkpoint near the prompt's end"
        assert np.array_equal(run(292), first)
        assert stepper.cut(0, 100) == 0, "so early a position has been forgotten"
        run(0)
        assert stepper.cut(0, 100) == 100, "but it is remembered once it has been wanted"
        assert np.array_equal(run(100), first)


@pytest.mark.parametrize("kind", ["recurrent", "convolutions", "mamba"])
def test_a_chain_of_tentative_steps_is_taken_back_exactly(tmp_path, kind):
    tokens = draw(random.Random(4), 30)
    with Stepper(make(tmp_path, kind)) as stepper:
        expected = stepper.all_logits(tokens, state=1)
        stepper.step((0, tokens[:20], 0))
        for at in range(20, 25):
            logits = stepper.step((0, [tokens[at] + (at > 22)], 1), is_tentative=True)
            assert np.array_equal(logits[0], expected[at]) == (at <= 22)
        assert stepper.cut(0, 23) == 23
        assert np.array_equal(stepper.all_logits(tokens[23:], (1,)), expected[23:])


@pytest.mark.parametrize("kind", KINDS)
def test_threads_and_byte_order_change_nothing(tmp_path, kind):
    tokens = draw(random.Random(3), 70)
    results = []
    for threads, order in [(1, "<"), (3, "<"), (2, ">")]:
        with Stepper(make(tmp_path, kind, order=order), threads=threads, build="build") as stepper:
            results.append(stepper.all_logits(tokens, (40, 1)))
    assert all(np.array_equal(results[0], other) for other in results[1:])


@pytest.mark.parametrize("n_experts", [0, 8])
def test_a_model_larger_than_memory_runs(tmp_path, n_experts):
    limit = 400 << 20
    sizes = {"width": 1024, "ffn": 65536 // max(n_experts, 1), "n_experts": n_experts}
    model = models.tiny(tmp_path / "m.gguf", "llama", "Q8_0", **sizes)
    assert model.stat().st_size > limit

    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    with Stepper(model, build="build") as free:
        expected = free.all_logits([5, 6, 7], (2,))
    with Stepper(model, build="build", preexec_fn=confine) as confined:
        assert np.array_equal(confined.all_logits([5, 6, 7], (2,)), expected)
    model.unlink()


def test_the_experts_that_are_used_most_stay_in_memory(tmp_path):
    """There is room for 7 of the 16, and a token alone decides which two it gets."""
    plan = models.blueprint(n_layers=1, width=256, ffn=1024, n_experts=16)
    silent = {"blk.0.attn_output.weight": np.zeros(64 * 256)}
    model, expert_bytes = models.write(tmp_path / "m.gguf", plan, values=silent), 3 << 20
    limit = (384 << 20) + (7 * expert_bytes + (1 << 20)) * 4 // 3

    def confine():
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))

    def count_reads(*tokens):
        before = confined.count_bytes_read()
        for token in tokens:
            assert np.array_equal(confined.step((0, [token], 1)), free.step((0, [token], 1)))
        return round((confined.count_bytes_read() - before) / expert_bytes)

    with (
        Stepper(model, build="build") as free,
        Stepper(model, build="build", preexec_fn=confine) as confined,
    ):
        assert count_reads(*range(20)) >= 16
        assert count_reads(*range(20)) >= 16 - 7, "the budget holds"
        for topic, n_uses in ((30, 31), 16), ((32, 33), 16), ((34, 35), 64):
            count_reads(*topic * n_uses)
            assert count_reads(*topic) == 0
