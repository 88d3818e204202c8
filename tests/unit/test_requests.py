"""A request needs no conversation, and is answered alike whatever else the engine is doing."""

import pytest

from tools import models
from tools.paths import GGUFS
from tools.running import run

OPTIONS = "threads=1,temperature=0,ignore_eos,max_tokens=8"


@pytest.mark.parametrize("build", ["asan", "tsan"])
def test_more_requests_than_sequences_get_the_answers_that_they_get_alone(build, program, tmp_path):
    model = models.tiny(tmp_path / "m.gguf", "llama", "Q8_0")
    prompts = ["a b", "a b c d", "z", "q r s " * 5]
    alone = [run(GGUFS, "run", "-o", OPTIONS, model, prompt).stdout for prompt in prompts]
    assert len(set(alone)) == len(prompts)
    submitter = program(f"build/{build}/tests/tools/submitter")
    printed = run(submitter, model, "x " * 20_000, *[*prompts, "!"] * 40).stdout
    refusal, *answers = printed.split(b"\0")[:-1]
    assert b"but the context holds" in refusal
    assert answers == alone * 40
