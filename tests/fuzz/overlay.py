import struct

from tools.craft import Tensor, craft
from tools.records import fields, hash_of
from tools.specimens import ARCHITECTURE, A, B

OVERLAY, HISTORY, SALVAGE, VERSION_2 = 0, 1, 2, 4


def header(*keys, tensors=(A, B)):
    """Without padding: the last tensor's offset is 32, which ends in seven zeros."""
    content = craft([ARCHITECTURE, *keys], tensors)
    return content[:-64].rstrip(b"\0") + bytes(7), content


def delta(target):
    return fields(hash_of(target), 0, b"", target[:24], 24, 45, target[69:], 0, 0)


def seeds():
    stored, model = header(("k", "u32", 1), ("__SPARE", "string", " " * 40))
    others = [header(("k", "u8[]", [1]))[0], header(tensors=[A, Tensor("c", [1] * 8)])[0]]
    for choices in OVERLAY, HISTORY, OVERLAY | SALVAGE, HISTORY | SALVAGE:
        for other in others:
            entries = fields(3, 0, 0, delta(other), 0, 5, delta(stored), 0, 6, delta(others[0]))
            yield struct.pack("<BH", choices, len(model)) + model + entries
            base, step = (0, 0, delta(other), 0, b""), (0, 5, delta(stored), 1, b"changed k")
            entries = fields(3, *base, *step, 0, 6, delta(others[0]), 2, b"added c", 1, b"")
            yield struct.pack("<BH", choices | VERSION_2, len(model)) + model + entries
