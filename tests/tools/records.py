"""The store's formats, written from docs/formats.md and not by the store."""

import ctypes
import struct

_xxhash = ctypes.CDLL("libxxhash.so.0")
_xxhash.XXH3_64bits.restype = ctypes.c_uint64


def hash_of(data):
    return _xxhash.XXH3_64bits(data, ctypes.c_size_t(len(data)))


def fields(*values):
    """Numbers as they are, and bytes behind their length."""
    return b"".join(
        struct.pack("<Q", value) if isinstance(value, int) else fields(len(value)) + value
        for value in values
    )


def seal(magic, body, version=1):
    record = magic + fields(version) + body
    return record + fields(hash_of(record))


def marker(owner, nonce):
    return b"ggufs-tx" + fields(owner, nonce)


def journal(owner, nonce, old_head, data, new_head=b""):
    """The fields of a shift's journal, or without `new_head` those of an edit in place."""
    patch = b"" if new_head else old_head[24:]
    ends = hash_of(data[:4096] + data[-4096:])
    old = len(old_head), hash_of(old_head), old_head[:24], 24, patch
    return fields(owner, nonce, len(data), ends, *old, 0, new_head)


IN_MODEL, REVISED = 2**63, 2**55


def revision(parent, runs, lost_percent=0, nonce=0):
    """As it lies in a data file. Each run is (offset, length, position)."""
    numbers = [number for run in runs for number in run]
    return fields(seal(b"ggufs-rv", fields(nonce, parent, lost_percent, *numbers)))
