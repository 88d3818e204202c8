"""The examples that read models through a mount."""

import hashlib
import os
import re
import sys

import numpy as np
import pytest

from tools.craft import Tensor, craft, write
from tools.paths import GGUFS, ROOT
from tools.running import run
from tools.specimens import ARCHITECTURE, A, B, names, write_shards

EXAMPLES = ROOT / "examples"


@pytest.fixture
def script(tmp_path):
    """Runs a shell example, which must leave no folder, and so no mount, behind."""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | {"GGUFS": str(GGUFS), "TMPDIR": str(scratch)}
    yield lambda name, *words: run(EXAMPLES / name, *words, env=environment, check=False)
    assert names(scratch) == []


def test_diff_shows_only_real_differences(tmp_path, script):
    def keys(name):
        return [ARCHITECTURE, ("general.name", "string", name)]

    old = write(tmp_path / "old.gguf", keys("Old"), [A, B])
    same = write_shards(tmp_path, [[A], [B]], keys("Old"), order=">")[1]
    done = script("diff_models.sh", old, same)
    assert (done.returncode, done.stdout) == (0, b"")

    new = write(tmp_path / "new.gguf", keys("New"), [Tensor("a", A.data, [4, 2]), Tensor("b", [0])])
    done = script("diff_models.sh", old, new)
    assert done.returncode == 1
    assert b"general.name: string 'Old' -> string 'New'\n" in done.stdout
    assert re.search(rb"\na .* F32 8 -> F32 4,2 +0\nb .* F32 8 -> F32 1\n", done.stdout)
    assert script("diff_models.sh", old, tmp_path / "absent").returncode == 2

    typed = [write(tmp_path / kind, [("n", kind, 1)]) for kind in ("u32", "i32")]
    assert script("diff_models.sh", *typed).returncode == 1


def test_program_gets_a_shard_set_as_one_file(tmp_path, script):
    shard = write_shards(tmp_path, [[A], [B]])[0]
    digest = script("as_one_file.sh", shard, "sha256sum", "--binary", "{}").stdout.split()[0]
    assert digest.decode() == hashlib.sha256(craft([ARCHITECTURE], [A, B])).hexdigest()
    assert script("as_one_file.sh", shard, "sh", "-c", "exit 7").returncode == 7


def test_histogram_of_a_quantised_tensor(tmp_path, mount):
    codes = np.arange(-16, 16, dtype=np.int8).tobytes()
    blocks = np.float16(0.5).tobytes() + codes + np.float16("nan").tobytes() + codes
    mounted = mount(write(tmp_path / "m.gguf", [], [Tensor("w", blocks, [32, 2], 8)]))
    done = run(sys.executable, EXAMPLES / "histogram.py", mounted / "npy/w.npy", tmp_path / "w.png")
    assert done.stdout == b"32 finite values of 64, from -8 to 7.5\n"
    assert (tmp_path / "w.png").read_bytes().startswith(b"\x89PNG")


def test_plain_c_reads_a_tensor_of_big_endian_shards(tmp_path, mount):
    reader = tmp_path / "read_tensor"
    run("cc", "-std=c99", "-Wall", "-Werror", "-o", reader, EXAMPLES / "read_tensor.c")
    mounted = mount(write_shards(tmp_path, [[A], [B]], order=">")[0])
    assert [float(line) for line in run(reader, mounted, "b").stdout.split()] == [*B.data]
    assert run(reader, mounted, "c", check=False).returncode == 1
