"""Large directories list in few requests, and what a listing showed never outlives an edit."""

import os

import pytest

from tools.craft import Tensor, write
from tools.running import run
from tools.specimens import ARCHITECTURE, count_in_io

N_ITEMS = 5000
NAMES = [f"item.{i}" for i in range(N_ITEMS)]


@pytest.fixture
def mounted(tmp_path, mount):
    keys = [(name, "string", "x" * (i % 7)) for i, name in enumerate(NAMES)]
    tensors = [Tensor(name, range(i % 7 + 1)) for i, name in enumerate(NAMES)]
    return mount(write(tmp_path / "m.gguf", [ARCHITECTURE, *keys], tensors), "shard_size=64")


def borrow(folder):
    """The first entries of a listing, which the kernel now knows."""
    with os.scandir(folder) as entries:
        assert "item.1" in [next(entries).name for _ in range(5)]


@pytest.mark.parametrize("folder", ["tensors", "npy", "metadata", "export/shards"])
def test_ls_l_takes_few_requests_and_shows_true_sizes(mounted, folder):
    n_before = count_in_io(mounted, "syscr")
    lines = run("ls", "-l", mounted / folder).stdout.decode().splitlines()[1:]
    assert count_in_io(mounted, "syscr") - n_before < len(lines) / 2
    sizes = {line.split()[-1]: int(line.split()[4]) for line in lines}
    assert len(sizes) == len(lines) == {"metadata": 5001, "export/shards": 2500}.get(folder, 5000)
    for name in sorted(sizes, reverse=True)[::97]:
        assert sizes[name] == len((mounted / folder / name).read_bytes())


def test_shards_are_the_same_in_any_order(mounted, ggufs):
    for number in 2500, 3, 4, 1, 1200, 1199:
        path = f"export/shards/model-{number:05}-of-02500.gguf"
        alone = ggufs("cat", "-o", "shard_size=64", mounted.model, path).stdout
        assert (mounted / path).read_bytes() == alone
        assert f"item.{2 * number - 1}".encode() in alone


def test_an_undo_shows_at_once_after_a_listing(mounted):
    (mounted / "tensors/item.0").rename(mounted / "tensors/renamed")
    (mounted / "metadata/item.0").write_text("a longer text\n")
    borrow(mounted / "metadata")
    (mounted / "ctl").write_text("undo")
    assert (mounted / "metadata/item.0").stat().st_size == len("\n")
    borrow(mounted / "tensors")
    (mounted / "ctl").write_text("undo")
    assert not (mounted / "tensors/renamed").exists() and (mounted / "tensors/item.0").exists()


def test_removing_entries_during_a_listing_skips_none(mounted):
    seen = []
    with os.scandir(mounted / "metadata") as entries:
        for entry in entries:
            seen.append(entry.name)
            if len(seen) % 1000 == 2:
                assert entry.stat().st_size > 0
                os.remove(entry)
    assert seen == ["general.architecture", *NAMES]
    assert len(os.listdir(mounted / "metadata")) == len(seen) - 5
