"""A header that asks for too much is refused in one sentence, under caps on memory and CPU time.

The files are sparse and 8 GiB long, so that only a limit, and not the file's end, stops them.
"""

import os
import resource

import pytest

from tools.craft import Encoder, Tensor, craft, write
from tools.specimens import split_keys

FILE_BYTES = 8 << 30
encoder = Encoder(3, "<")
u32, u64 = (lambda n: encoder.value("u32", n)), encoder.count


def start(n_tensors, n_keys):
    return b"GGUF" + u32(3) + u64(n_tensors) + u64(n_keys)


def key(type_name):
    return start(0, 1) + encoder.value("string", "k") + encoder.type_id(type_name)


def array(element_type, n_elements):
    return encoder.type_id(element_type) + u64(n_elements)


TENSOR = start(1, 0) + encoder.value("string", "t")
HEADERS = {
    "keys": start(0, 2**20 + 1),
    "tensors": start(2**20 + 1, 0),
    "counts that wrap": start(2**63, 2**63),
    "name": start(0, 1) + u64(2**20 + 1),
    "string": key("string") + u64(2**30),
    "string that wraps": key("string") + u64(2**64 - 1),
    "numbers": key("array") + array("f32", 2**28),
    "numbers that wrap": key("array") + array("f64", 2**61),
    "strings": key("array") + array("string", 2**28),
    "arrays": key("array") + array("array", 2**28),
    "nesting": key("array") + array("array", 1) * 100_000,
    "dimensions": TENSOR + u32(2**32 - 1),
    "elements": TENSOR + u32(2) + u64(2**32) * 2,
    "offset": TENSOR + u32(1) + u64(1) + u32(0) + u64(2**64 - 4),
    "alignment": start(0, 1)
    + encoder.value("string", "general.alignment")
    + encoder.tagged("u64", 2**40),
    "shards": craft([*split_keys(0, 2, 0)[:2], ("split.count", "u64", 2**40)]),
}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (512 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (3, 3))


@pytest.mark.parametrize("excess", HEADERS)
def test_header_past_a_limit_is_refused(tmp_path, ggufs, excess):
    model = tmp_path / "m.gguf"
    model.write_bytes(HEADERS[excess])
    os.truncate(model, FILE_BYTES)
    done = ggufs("ls", model, "metadata", check=False, preexec_fn=capped)
    model.unlink()
    [sentence] = done.stderr.decode().splitlines()
    assert done.returncode == 1 and "limit" in sentence and "memory" not in sentence


def test_many_faults_are_diagnosed_within_the_caps(tmp_path, ggufs):
    keys = [("same", "u8", 1)] * 100_000
    model = write(tmp_path / "m.gguf", keys, [Tensor("same", b"", [0])] * 100_000)
    done = ggufs("check", model, check=False, preexec_fn=capped)
    assert done.returncode == 1 and b"more are not shown" in done.stdout
    assert len(done.stdout.splitlines()) < 300
    for path, n_lines in ("metadata", 100_000), ("tensors", 100_000):
        listed = ggufs("ls", "-o", "salvage", model, path, preexec_fn=capped).stdout
        assert len(set(listed.splitlines())) == n_lines
