"""The samplers against a plain version of their rules, with numpy's MT19937."""

from dataclasses import astuple, dataclass

import numpy as np
import pytest

from tools.running import run


@dataclass(frozen=True)
class Rules:
    temperature: float = 0.8
    top_k: int = 40
    top_p: float = 0.95
    min_p: float = 0.05
    repeat_penalty: float = 1
    repeat_last_n: int = 64
    seed: int = 7


def shares(logits):
    weights = np.exp(logits - logits.max())
    return np.cumsum(weights) / weights.sum()


def choose(logits, history, rules, twister):
    recent = history if rules.repeat_last_n < 0 else history[::-1][: rules.repeat_last_n]
    logits = logits.copy()
    for token in set(recent):
        penalty = np.float32(rules.repeat_penalty)
        logits[token] = logits[token] / penalty if logits[token] > 0 else logits[token] * penalty
    logits = logits.astype(np.float64)
    if rules.temperature == 0:
        return int(logits.argmax())
    ids = np.arange(len(logits))
    if rules.top_k > 0 or rules.top_p < 1:
        ids = np.argsort(-logits, kind="stable")[: rules.top_k if rules.top_k > 0 else None]
    if rules.top_p < 1:
        ids = ids[: np.searchsorted(shares(logits[ids]), rules.top_p) + 1]
    if rules.min_p > 0:
        ids = ids[logits[ids] >= logits.max() + np.log(rules.min_p)]
    if len(ids) == 1:
        return int(ids[0])
    low, high = (int(word) for word in twister.randint(2**32, size=2, dtype=np.uint32))
    fraction = (low + high * 2**32) / 2**64
    return int(ids[np.searchsorted(shares(logits[ids] / rules.temperature), fraction)])


@pytest.fixture
def sample(program, tmp_path):
    def chosen(logits, rules, n_rounds):
        logits.tofile(tmp_path / "logits")
        tool = program("build/tests/tools/sample")
        output = run(tool, tmp_path / "logits", n_rounds, *astuple(rules)).stdout
        return [int(line) for line in output.split()]

    return chosen


def shaped(shape):
    normal = np.random.default_rng(3).normal(size=6001)
    logits = {
        "peaked": normal * 4,
        "flat": normal * 0.1,
        "tied": np.round(normal),
        "rising": np.sort(normal * 2),
        "negative": normal - 50,
        "masked": np.where(normal > 2.7, normal, -np.inf),
        "few": normal[:5],
    }
    return logits[shape].astype(np.float32)


RULES = [
    Rules(),
    Rules(temperature=0),
    Rules(temperature=0, repeat_penalty=1.3, repeat_last_n=5),
    Rules(temperature=2.5, top_k=300, top_p=1, min_p=0, seed=2**32 - 1),
    Rules(top_k=1),
    Rules(top_k=10**6, top_p=0.51),
    Rules(top_k=0, top_p=0.91, min_p=0),
    Rules(top_k=0, top_p=0.91, min_p=0.3),
    Rules(top_k=0, top_p=1, min_p=0.2),
    Rules(top_k=-1, top_p=1, min_p=0, temperature=1),
    Rules(top_k=0, top_p=0),
    Rules(min_p=1),
    Rules(repeat_penalty=2, repeat_last_n=-1),
]


@pytest.mark.parametrize("shape", ["peaked", "flat", "tied", "rising", "negative", "masked", "few"])
def test_choices_follow_the_rules(sample, shape):
    logits = shaped(shape)
    for rules in RULES:
        twister, expected = np.random.RandomState(rules.seed), []
        for _ in range(20):
            expected.append(choose(logits, expected, rules, twister))
        assert sample(logits, rules, 20) == expected, rules


def test_random_numbers_stay_right_after_the_twister_turns_over(sample):
    logits, rules = np.zeros(40, np.float32), Rules(top_p=1)
    twister = np.random.RandomState(rules.seed)
    assert sample(logits, rules, 1000) == [choose(logits, [], rules, twister) for _ in range(1000)]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_logits_with_no_finite_best_choose_nothing(sample, value):
    for rules in RULES:
        assert sample(np.full(6001, value, np.float32), rules, 1) == [-1]
