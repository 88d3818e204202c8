"""What is read through the mount is cached once, and what was cached before stays."""

import mmap
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tools.caches import MAX_GROWTH, cached_bytes, evict, reclaimed_bytes, write_cold_model
from tools.disks import folder_on
from tools.editing import LONG, NAME, last_edit
from tools.running import run
from tools.specimens import count_in_io

VIEWS = "model.gguf", "tensors/*", "npy/*", "export/big-endian.gguf", "export/shards/*"


def cat(path):
    return run("cat", path).stdout


def mapped(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
        return memory[:]


@pytest.fixture
def model(tmp_path):
    with folder_on("ext4", tmp_path) as folder:
        yield write_cold_model(folder / "m.gguf")


@pytest.mark.parametrize("read", [cat, mapped])
def test_every_view_is_cached_once(model, mount, ggufs, read):
    mounted = mount(model, "shard_size=20M")
    for pattern in VIEWS:
        evict(model)
        files = sorted(mounted.path.glob(pattern))
        contents = [read(path) for path in files]
        assert 0.8 < cached_bytes(model, *files) / model.stat().st_size <= MAX_GROWTH, pattern
        for path, content in zip(files, contents, strict=True):
            name = path.relative_to(mounted)
            is_same = content == ggufs("cat", "-o", "shard_size=20M", model, name).stdout
            assert is_same, name


@pytest.mark.parametrize("kind", ["ext4", "xfs", "btrfs"])
def test_the_header_s_pages_start_no_readahead_through_the_file(kind, tmp_path, mount):
    with folder_on(kind, tmp_path) as folder:
        n_bytes = (24 if kind == "btrfs" else 64) << 20
        model = write_cold_model(folder / "m.gguf", n_bytes)
        with mount(model) as mounted:
            n_before = cached_bytes(model)
            content = cat(mounted / "model.gguf")
            assert cached_bytes(model) - n_before < n_bytes * (MAX_GROWTH - 1)
        is_same = content == model.read_bytes()
        assert is_same


def test_direct_io_caches_only_the_model_s_file(model, mount):
    view = mount(model, "direct_io") / "model.gguf"
    cat(view)
    assert cached_bytes(model) > model.stat().st_size * 0.8
    with pytest.raises(OSError, match="No such device"):
        mapped(view)


@pytest.mark.parametrize("view", ["model.gguf", "export/big-endian.gguf"])
def test_a_cached_model_stays_cached_and_spares_the_disk(model, mount, view):
    n_bytes = len(cat(model))
    mounted = mount(model)
    n_before = count_in_io(mounted, "read_bytes")
    cat(mounted / view)
    assert cached_bytes(model) + reclaimed_bytes(model) >= n_bytes
    assert count_in_io(mounted, "read_bytes") - n_before < n_bytes / 10


def test_a_partly_cached_model_keeps_those_pages_and_gains_few(model, mount):
    mounted, n_bytes = mount(model), model.stat().st_size
    with model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        for offset in range(0, n_bytes, 5_000_000):
            os.pread(file.fileno(), 1_500_000, offset)
    n_before = cached_bytes(model)
    cat(mounted / "model.gguf")
    assert n_before <= cached_bytes(model) < n_before + n_bytes * (MAX_GROWTH - 1)


def test_many_readers_get_the_right_bytes_while_the_data_is_shifted(model, mount, ggufs):
    """Reading past the cache opens the file again, which must not pass for another program."""
    expected = ggufs("cat", model, "tensors/t1").stdout
    evict(model)
    mounted, is_done = mount(model, "spare=1K"), threading.Event()

    def read(seed):
        random = np.random.default_rng(seed)
        with (mounted / "tensors/t1").open("rb", buffering=0) as file:
            while not is_done.is_set():
                offset, n_bytes = random.integers([len(expected), 2_000_000])
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                is_same = os.pread(file.fileno(), n_bytes, offset) == expected[offset:][:n_bytes]
                assert is_same, offset

    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(read, seed) for seed in range(8)]
        try:
            for i in range(1, 21):
                (mounted / NAME).write_text(LONG * i)
                assert last_edit(mounted) == "shift"
        finally:
            is_done.set()
        for reader in readers:
            reader.result()
