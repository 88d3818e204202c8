"""Reports that read the weights of a model on a server."""

import numpy as np

from tools.editing import cat


def test_check_fetches_each_byte_once_in_large_requests(server, ggufs, large):
    url = server.put("m.gguf", large[:-4] + np.float32("nan").tobytes())
    done = ggufs("check", "--data", "-o", "cache=none", url, check=False)
    assert b"tensor 't2' has NaN or infinity in 1 value, from element 2999999" in done.stdout
    assert server.n_sent() < 1.1 * len(large) and len(server.requests) < 20


def test_a_line_of_the_table_fetches_only_its_tensor(server, mount, large, tmp_path):
    (local := tmp_path / "m.gguf").write_bytes(large)
    with (mount(server.put("m.gguf", large)) / "info/weights.tsv").open("rb") as table:
        lines = [table.readline(), table.readline()]
    assert lines == cat(local, "info/weights.tsv").splitlines(keepends=True)[:2]
    assert server.n_sent() < 0.4 * len(large)
