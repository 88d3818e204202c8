"""Files in the page cache."""

import ctypes
import mmap
import os

import numpy as np

from tools.craft import Tensor, write
from tools.running import run
from tools.specimens import ARCHITECTURE

MAX_GROWTH = 1.2


def cached_bytes(*paths):
    return sum(map(int, run("fincore", "-bno", "RES", *paths).stdout.split()))


def reclaimed_bytes(path):
    """What the kernel took back by itself, not what a program dropped; 0 before Linux 6.5."""
    cachestat, n_evicted = 451, 3
    whole_file, counts = (ctypes.c_uint64 * 2)(), (ctypes.c_uint64 * 5)()
    with path.open("rb") as file:
        ctypes.CDLL(None).syscall(cachestat, file.fileno(), whole_file, counts, 0)
    return counts[n_evicted] * mmap.PAGESIZE


def evict(path):
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_cold_model(path, n_bytes=64 << 20, n_tensors=2):
    """Its tensors are t0, t1 and so on, and none starts or ends with a page."""
    random = np.random.default_rng(1)
    tensors = [Tensor(f"t{i}", random.bytes(n_bytes // n_tensors + 36)) for i in range(n_tensors)]
    evict(write(path, [ARCHITECTURE, ("general.name", "string", "cold")], tensors))
    return path
