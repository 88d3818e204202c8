"""Random edits, undos, redos and remounts, against a plain list of keys."""

import json
import os
import random

import pytest

from tools import craft, specimens
from tools.saving import contents

NAMES = [f"test.key{i}" for i in range(8)]
TYPES = {
    "u8": lambda chance: chance.randrange(256),
    "u32": lambda chance: chance.randrange(2**32),
    "i64": lambda chance: chance.randrange(-(2**50), 2**50),
    "f32": lambda chance: chance.randrange(-999, 999) + 0.25,
    "bool": lambda chance: chance.random() < 0.5,
    "string": lambda chance: "é\n\\x " * chance.choice([1, 2, 9, 200, 3000]) + "end",
    "i32[]": lambda chance: [chance.randrange(-9, 9) for _ in range(chance.randrange(1, 900))],
    "string[]": lambda chance: [f"w{chance.random()}" for _ in range(chance.randrange(1, 90))],
}


def text_of(value):
    if isinstance(value, list):
        return "".join(map(text_of, value))
    return f"{json.dumps(value) if isinstance(value, bool) else value}\n"


class Session:
    """Each action does something to the mount, and the same to `keys`: {name: (type, value)}."""

    def __init__(self, seed, tmp_path, mount, options):
        self.chance = random.Random(seed)
        self.order = self.chance.choice("<>")
        self.first = {name: self.any_value() for name in NAMES[:5]}
        self.keys, self.past, self.undone = self.first, [], []
        self.model = self.write(tmp_path / "m.gguf")
        self.start = lambda: mount(self.model, "byteorder=file", *options, cwd=tmp_path)
        self.mounted = self.start()
        self.n_made = 0

    def write(self, path):
        keys = [(name, *entry) for name, entry in self.keys.items()]
        return craft.write(path, keys, specimens.numbered_tensors(9), order=self.order)

    def any_value(self, type_name=None):
        type_name = type_name or self.chance.choice(list(TYPES))
        return type_name, TYPES[type_name](self.chance)

    def any_key(self):
        name = self.chance.choice(list(self.keys))
        return name, self.mounted / "metadata" / name

    def fresh_name(self):
        """Never one that was just removed, which would come back with its type."""
        self.n_made += 1
        return f"test.made{self.n_made}"

    def step(self, keys):
        if list(keys.items()) != list(self.keys.items()):
            self.past.append(self.keys)
            self.keys, self.undone = keys, []

    def save(self):
        name, path = self.any_key()
        entry = self.any_value(self.keys[name][0])
        if entry == self.keys[name]:
            return
        way = self.chance.choice(["truncate", "temporary", "backup", "unlink"])
        scratch = path.with_name(f"{name}~")
        if way == "backup":
            path.rename(scratch)
        if way == "unlink":
            path.unlink()
        (scratch if way == "temporary" else path).write_text(text_of(entry[1]))
        if way == "temporary":
            scratch.rename(path)
        scratch.unlink(missing_ok=True)
        self.step(self.keys | {name: entry})

    def save_unchanged(self):
        path = self.any_key()[1]
        path.write_bytes(path.read_bytes())

    def save_nonsense(self):
        name, path = self.any_key()
        if not self.keys[name][0].startswith("string"):
            with pytest.raises(OSError):
                path.write_text("nonsense\n")

    def append(self):
        name, path = self.any_key()
        type_name, value = self.keys[name]
        if type_name.endswith("[]"):
            more = self.any_value(type_name)[1]
            with path.open("a") as file:
                file.write(text_of(more))
            self.step(self.keys | {name: (type_name, value + more)})

    def add(self):
        name = self.fresh_name()
        entry = self.any_value(self.chance.choice(["u32", "f32", "bool", "string"]))
        (self.mounted / "metadata" / name).write_text(text_of(entry[1]))
        self.step(self.keys | {name: entry})

    def remove(self):
        name, path = self.any_key()
        if len(self.keys) > 1:
            path.unlink()
            self.step({key: entry for key, entry in self.keys.items() if key != name})

    def rename(self):
        (name, path), new_name = self.any_key(), self.fresh_name()
        path.rename(path.with_name(new_name))
        self.step({new_name if key == name else key: entry for key, entry in self.keys.items()})

    def retype(self):
        name, path = self.any_key()
        if self.keys[name][0] in ("u8", "u32"):
            os.setxattr(path, "user.gguf.type", b"i64")
            self.step(self.keys | {name: ("i64", self.keys[name][1])})

    def replace_all(self):
        keys = {name: self.any_value() for name in self.chance.sample(NAMES, 5)}
        entries = {name: {"type": type_, "value": value} for name, (type_, value) in keys.items()}
        (self.mounted / "metadata.json").write_text(json.dumps(entries))
        self.step(keys)

    def undo(self):
        if self.past:
            (self.mounted / "ctl").write_text("undo")
            self.undone.append(self.keys)
            self.keys = self.past.pop()
        else:
            with pytest.raises(FileNotFoundError):
                (self.mounted / "ctl").write_text("undo")

    def redo(self):
        if self.undone:
            (self.mounted / "ctl").write_text("redo")
            self.past.append(self.keys)
            self.keys = self.undone.pop()

    def remount(self):
        self.mounted.unmount()
        self.mounted = self.start()


@pytest.mark.parametrize("options", [(), ("spare=0",), ("overlay=edits",)], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_random_sequences(tmp_path, mount, seed, options):
    session = Session(f"{seed} {options}", tmp_path, mount, options)
    original = session.model.read_bytes()
    actions = ["save"] * 4 + ["undo"] * 4 + ["save_unchanged", "save_nonsense", "append", "add"]
    actions += ["remove", "rename", "retype", "replace_all", "remount", "redo", "redo"]
    for n_done in range(100):
        action = session.chance.choice(actions)
        getattr(session, action)()
        folder = session.mounted / "metadata"
        shown = [(name, (folder / name).read_text()) for name in os.listdir(folder)]
        assert shown == [(k, text_of(v)) for k, (_, v) in session.keys.items()], (n_done, action)
        whole = (session.mounted / "model.gguf").read_bytes()
        assert session.model.read_bytes() == (original if "overlay=edits" in options else whole)
        if n_done % 10 == 9:
            expected = contents(session.write(tmp_path / "expected.gguf"))
            (tmp_path / "served.gguf").write_bytes(whole)
            assert contents(tmp_path / "served.gguf") == expected
    (session.mounted / "ctl").write_text("revert")
    assert (session.mounted / "model.gguf").read_bytes() == session.model.read_bytes() == original
