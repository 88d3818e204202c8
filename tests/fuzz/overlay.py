import struct

from tools.craft import Tensor, craft
from tools.records import IN_MODEL, REVISED, fields, hash_of, revision
from tools.specimens import ARCHITECTURE, A, B

OVERLAY, HISTORY, SALVAGE, VERSION_2, VERSION_3 = 0, 1, 2, 4, 8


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
    yield from revised_seeds(stored, model)


def revised_seeds(stored, model):
    """The last tensor has a revision, and a second one that builds on it."""
    data = bytes(range(32))
    first_at, first_runs = 24 + len(data), [(0, 4, 24), (4, 28, IN_MODEL + 32)]
    second_at = first_at + len(revision(0, first_runs))
    first, second = (stored[:-8] + fields(REVISED + at) for at in (first_at, second_at))
    parts = [model, data, fields(1, 0, 0, *sum(first_runs, ())), fields(2, first_at, 50, 8, 8, 32)]
    base, step = (0, 0, delta(second), 0, b""), (0, 5, delta(first), 1, b"changed tensor b")
    for choices in VERSION_3, VERSION_3 | SALVAGE:
        framed = b"".join(struct.pack("<H", len(part)) + part for part in parts)
        yield bytes([choices]) + framed + fields(2, *base, *step, 0, b"")
