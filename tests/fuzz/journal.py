import struct

from tools.craft import craft
from tools.records import journal, marker
from tools.specimens import ARCHITECTURE, A


def seeds():
    short, long = (craft([ARCHITECTURE, ("k", "string", "x" * n)], [A]) for n in (1, 65))
    data, mark = short[-32:], marker(1, 2)
    for old, new, found in [
        (short, b"", mark + bytes(len(short) - 24 - 32) + data),
        (short, long, mark + short[24:]),
        (short, long, mark + long[24:]),
        (short, long, bytes(64) + mark + short[24:]),
        (long, short, mark + long[24:]),
        (long, short, mark + short[24:]),
    ]:
        yield struct.pack("<H", len(found)) + found + journal(1, 2, old[:-32], data, new[:-32])
