"""Files in the page cache."""

import os

from tools.running import run


def cached_bytes(*paths):
    return sum(map(int, run("fincore", "-bno", "RES", *paths).stdout.split()))


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
