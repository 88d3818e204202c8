"""What `ggufs check` and llama.cpp each make of a model."""

import re
import resource

import pytest

PROMPT = "a abc 's 12345,,"
# llama.cpp aborts on many of the models here.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.fixture
def findings(ggufs):
    def check(model, *flags):
        done = ggufs("check", *flags, model, check=False)
        lines = done.stdout.decode().splitlines()
        assert all(re.fullmatch("(error|warning): .+; .+|fixed: .+", line) for line in lines), lines
        assert done.returncode == any(line.startswith("error") for line in lines)
        assert done.stderr == b""
        return lines

    return check


@pytest.fixture
def behaviour(llama):
    """What llama.cpp makes of a model: its tokens and its answer, or None if it fails."""

    def observe(model):
        done = llama.continued(model, PROMPT, 8, check=False)
        return (llama.tokenize(model, PROMPT), done.stdout) if done.returncode == 0 else None

    return observe
