"""Runs each cmocka program under AddressSanitizer and UndefinedBehaviorSanitizer."""

from pathlib import Path

import pytest

from tools.running import run

UNITS = sorted(source.stem for source in Path(__file__).parent.glob("test_*.c"))


@pytest.mark.parametrize("name", UNITS)
def test_unit(name, program, tmp_path):
    done = run(program(f"build/asan/tests/unit/{name}"), cwd=tmp_path, check=False)
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0 and "[  PASSED  ]" in output, output
