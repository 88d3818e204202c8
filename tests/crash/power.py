"""What a disk may hold if the power fails after some traced calls.

It assumes only that a sync makes that one file or folder durable, that a sector is written whole,
and that a rename is atomic. Every other call may be lost, whatever came after it; writes may be
torn, and a shift may stop between any two blocks.
"""

import itertools
import os
from typing import NamedTuple

SECTOR, BLOCK = 512, 4096


class Content(NamedTuple):
    data: bytes = b""
    holes: frozenset = frozenset()  # block numbers


def blocks(start, end):
    return frozenset(range(start // BLOCK, -(-end // BLOCK)))


def read(path):
    data = path.read_bytes()
    with path.open("rb", buffering=0) as file:
        starts = range(0, len(data), BLOCK)
        holes = [at // BLOCK for at in starts if os.lseek(file.fileno(), at, os.SEEK_HOLE) == at]
    return Content(data, frozenset(holes))


def store(path, content):
    with path.open("r+b", buffering=0) as file:
        file.truncate(0)
        file.truncate(len(content.data))
        filled = sorted(blocks(0, len(content.data)) - content.holes)
        for _, run in itertools.groupby(enumerate(filled), lambda pair: pair[1] - pair[0]):
            numbers = [number for _, number in run]
            start, end = numbers[0] * BLOCK, (numbers[-1] + 1) * BLOCK
            os.pwrite(file.fileno(), content.data[start:end], start)


def written(content, offset, data, keeps=lambda sector: True):
    end = offset + len(data)
    result, holes = bytearray(content.data.ljust(end, b"\0")), set(content.holes)
    for sector in range(offset // SECTOR, -(-end // SECTOR)):
        low, high = max(offset, sector * SECTOR), min(end, (sector + 1) * SECTOR)
        if keeps(sector):
            result[low:high] = data[low - offset : high - offset]
            holes.discard(low // BLOCK)
    return Content(bytes(result), frozenset(holes))


def with_hole(data, at, n_bytes):
    """The block in which data ends is no hole."""
    start = -(-at // BLOCK) * BLOCK
    return Content(data[:at] + bytes(n_bytes) + data[at:], blocks(start, at + n_bytes))


def stops(start, end):
    """Where a shift that moves the bytes from start to end may have its hole."""
    middle, last = (start + end) // 2 // BLOCK * BLOCK, end // BLOCK * BLOCK
    return sorted({start, start + BLOCK, middle, last, end})


def outcomes(content, name, *arguments):
    """What one call may make of a file; the first is the call done in full."""
    data = content.data
    if name == "write":
        yield written(content, *arguments)
        if len(arguments[1]) > SECTOR:
            yield written(content, *arguments, lambda sector: sector % 2)
            yield written(content, *arguments, lambda sector: sector < 9)
    elif name == "truncate":
        yield Content(data[: arguments[0]], content.holes & blocks(0, arguments[0]))
    elif name == "insert":
        offset, n_bytes = arguments
        yield from (with_hole(data, at, n_bytes) for at in stops(offset, len(data)))
    elif name == "collapse":
        offset, n_bytes = arguments
        rest = data[:offset] + data[offset + n_bytes :]
        yield Content(rest)
        yield from (with_hole(rest, at, n_bytes) for at in stops(offset, len(rest)))
    yield content


class State(NamedTuple):
    names: frozenset  # of ((folder's inode, name), file's inode)
    contents: frozenset  # of (inode, Content)


def renamed(names, name, folder, *arguments):
    names = dict(names)
    if name not in ("create", "link"):
        names.pop((folder, arguments[0]), None)
    if name != "remove":
        names[folder, arguments[-2]] = arguments[-1]
    return frozenset(names.items())


def crashes(start, calls):
    """Before the first call and after each: the set of states that a crash may leave."""
    now = dict(start.contents)
    folders = {folder for (folder, _), _ in start.names}
    folders |= {call[1] for call in calls if call[0] in ("create", "rename", "remove")}
    now |= {f: frozenset(entry for entry in start.names if entry[0][0] == f) for f in folders}
    possible = {inode: {value} for inode, value in now.items()}
    yield {start}
    for name, inode, *arguments in calls:
        if name == "create":
            now[arguments[1]], possible[arguments[1]] = Content(), {Content()}
        if name == "clone":
            offset, source, start_at, n_bytes = arguments
            name, arguments = "write", (offset, now[source].data[start_at:][: n_bytes or None])
        if name == "sync":
            possible[inode] = {now[inode]}
        elif inode in folders:
            now[inode] = renamed(now[inode], name, inode, *arguments)
            possible[inode] |= {renamed(old, name, inode, *arguments) for old in possible[inode]}
        else:
            now[inode] = next(outcomes(now[inode], name, *arguments))
            possible[inode] = {
                new for old in possible[inode] for new in outcomes(old, name, *arguments)
            }
        yield set(combine(folders, possible))


def combine(folders, possible):
    for listings in itertools.product(*(possible[folder] for folder in folders)):
        names = frozenset().union(*listings)
        inodes = sorted({inode for _, inode in names})
        for contents in itertools.product(*(possible[inode] for inode in inodes)):
            yield State(names, frozenset(zip(inodes, contents, strict=True)))


class Folders:
    """Real folders that can be put into any state. Files keep their inodes, through the stash."""

    def __init__(self, paths, stash):
        self.paths, self.stash = {path.stat().st_ino: path for path in paths}, stash

    def entries(self):
        return [(folder, file) for folder, path in self.paths.items() for file in path.iterdir()]

    def state(self):
        found = [(folder, file, file.stat().st_ino) for folder, file in self.entries()]
        return State(
            frozenset(((folder, file.name), inode) for folder, file, inode in found),
            frozenset((inode, read(file)) for _, file, inode in found),
        )

    def restore(self, state):
        for _, file in self.entries():
            kept = self.stash / str(file.stat().st_ino)
            if not kept.exists():
                os.link(file, kept)
            file.unlink()
        for (folder, name), inode in state.names:
            os.link(self.stash / str(inode), self.paths[folder] / name)
        for inode, content in state.contents:
            store(self.stash / str(inode), content)
