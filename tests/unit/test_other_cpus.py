"""Runs the tests of the kernels under qemu: NEON, and the portable set on a big-endian CPU."""

import pytest


@pytest.mark.parametrize("name", ["test_multiply", "test_attention", "test_rows"])
@pytest.mark.parametrize(("cpu", "kernels"), [("aarch64", "neon"), ("s390x", "portable")])
def test_kernels(request, tmp_path, cpu, kernels, name):
    done = request.getfixturevalue(cpu).run(f"tests/unit/{name}", cwd=tmp_path, check=False)
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0 and "[  PASSED  ]" in output, output
    assert f"kernel set: {kernels}" in output
