"""Runs the tests of the kernels on AArch64 under qemu, whose CPU has the dot product extension."""

import pytest


@pytest.mark.parametrize("name", ["test_multiply", "test_attention", "test_rows"])
def test_neon(aarch64, tmp_path, name):
    done = aarch64.run(f"tests/unit/{name}", cwd=tmp_path, check=False)
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0 and "[  PASSED  ]" in output, output
    assert "kernel set: neon" in output
