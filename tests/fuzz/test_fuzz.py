"""A short, seeded run of each fuzz target. `make fuzz` runs them for longer."""

import pytest

from tools.fuzzing import TARGETS, fuzz


@pytest.mark.parametrize("name", TARGETS)
def test_short_run_finds_nothing(name, tmp_path):
    done = fuzz(name, tmp_path, "-seed=1", "-runs=5000", "-max_total_time=5")
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-6000:]
