"""Random edits, undos, redos and remounts, against plain lists of keys and tensors."""

import json
import os
import random

import numpy as np
import pytest

from tools import craft
from tools.saving import contents
from tools.weights import npy_bytes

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
    """Each action does something to the mount, and the same to `keys`, {name: (type, value)},
    or to `tensors`, {name: array}. Their values are whole numbers that F16 holds."""

    def __init__(self, seed, tmp_path, mount, options):
        self.chance = random.Random(seed)
        self.order = self.chance.choice("<>")
        self.first = {name: self.any_value() for name in NAMES[:5]}
        self.keys, self.past, self.undone = self.first, [], []
        self.tensors = {f"t{i}": self.any_array() for i in range(5)}
        self.model = self.write(tmp_path / "m.gguf")
        self.start = lambda: mount(self.model, "byteorder=file", *options, cwd=tmp_path)
        self.mounted = self.start()
        self.n_made = 0

    def write(self, path):
        keys = [(name, *entry) for name, entry in self.keys.items()]
        tensors = [
            craft.Tensor(name, self.stored(array), array.shape[::-1], int(array.dtype == "f2"))
            for name, array in self.tensors.items()
        ]
        return craft.write(path, keys, tensors, order=self.order)

    def stored(self, array):
        return array.astype(array.dtype.newbyteorder(self.order)).tobytes()

    def any_array(self, dtype=None):
        shape = self.chance.choice([1, 2, 7]), self.chance.choice([3, 700, 2048])
        generator = np.random.default_rng(self.chance.randrange(2**32))
        return generator.integers(-999, 999, shape).astype(
            dtype or self.chance.choice(["f2", "f4"])
        )

    def any_tensor(self):
        name = self.chance.choice(list(self.tensors))
        return name, self.tensors[name].copy(), self.mounted / f"npy/{name}.npy"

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
            self.past.append((self.keys, self.tensors))
            self.keys, self.undone = keys, []

    def step_tensors(self, tensors):
        self.past.append((self.keys, self.tensors))
        self.tensors, self.undone = tensors, []

    def save_array(self):
        name, old, path = self.any_tensor()
        array = self.any_array(old.dtype)
        np.save(
            path, array.astype(self.chance.choice([">f8", "i2", "f4"]), self.chance.choice("CF"))
        )
        self.step_tensors(self.tensors | {name: array})

    def change_value(self):
        name, array, path = self.any_tensor()
        at, way = self.chance.randrange(array.size), self.chance.choice(["save", "map", "seek"])
        array.flat[at] += 1
        if way == "save":
            np.save(path, array)
        elif way == "map":
            np.load(path, mmap_mode="r+").flat[at] += 1
        else:
            with (self.mounted / "tensors" / name).open("r+b") as file:
                file.seek(at * array.itemsize)
                file.write(self.stored(array.ravel()[at : at + 1]))
        self.step_tensors(self.tensors | {name: array})

    def change_rows(self):
        name, array, path = self.any_tensor()
        array = array[:-1] if len(array) > 2 else np.vstack([array, array[:1]])
        np.save(path, array)
        self.step_tensors(self.tensors | {name: array})

    def save_same_or_nan(self):
        _, array, path = self.any_tensor()
        np.save(path, array)
        array.flat[-1] = np.nan
        with pytest.raises(OSError):
            path.write_bytes(npy_bytes(array))

    def add_tensor(self):
        name, array = self.fresh_name(), self.any_array()
        np.save(self.mounted / f"npy/{name}.npy", array)
        self.step_tensors(self.tensors | {name: array})

    def retype_tensor(self):
        name, array, path = self.any_tensor()
        os.setxattr(path, "user.gguf.type", b"F32" if array.dtype == "f2" else b"F16")
        self.step_tensors(
            self.tensors | {name: array.astype("f4" if array.dtype == "f2" else "f2")}
        )

    def rename_tensor(self):
        name, new_name = self.any_tensor()[0], self.fresh_name()
        (self.mounted / "tensors" / name).rename(self.mounted / "tensors" / new_name)
        self.step_tensors({new_name if key == name else key: a for key, a in self.tensors.items()})

    def remove_tensor(self):
        name = self.any_tensor()[0]
        if len(self.tensors) > 1:
            (self.mounted / "tensors" / name).unlink()
            self.step_tensors({key: array for key, array in self.tensors.items() if key != name})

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
            self.undone.append((self.keys, self.tensors))
            self.keys, self.tensors = self.past.pop()
        else:
            with pytest.raises(FileNotFoundError):
                (self.mounted / "ctl").write_text("undo")

    def redo(self):
        if self.undone:
            (self.mounted / "ctl").write_text("redo")
            self.past.append((self.keys, self.tensors))
            self.keys, self.tensors = self.undone.pop()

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
    if "overlay=edits" in options:
        actions += ["change_value"] * 4 + ["save_array", "change_rows", "save_same_or_nan"]
        actions += ["add_tensor", "retype_tensor", "rename_tensor", "remove_tensor", "undo", "redo"]
    for n_done in range(200 if "overlay=edits" in options else 100):
        action = session.chance.choice(actions)
        getattr(session, action)()
        folder = session.mounted / "metadata"
        shown = [(name, (folder / name).read_text()) for name in os.listdir(folder)]
        assert shown == [(k, text_of(v)) for k, (_, v) in session.keys.items()], (n_done, action)
        folder = session.mounted / "tensors"
        shown = [(name, (folder / name).read_bytes()) for name in os.listdir(folder)]
        assert shown == [(k, session.stored(a)) for k, a in session.tensors.items()], (
            n_done,
            action,
        )
        whole = (session.mounted / "model.gguf").read_bytes()
        assert session.model.read_bytes() == (original if "overlay=edits" in options else whole)
        if n_done % 10 == 9:
            expected = contents(session.write(tmp_path / "expected.gguf"))
            (tmp_path / "served.gguf").write_bytes(whole)
            assert contents(tmp_path / "served.gguf") == expected
    (session.mounted / "ctl").write_text("revert")
    assert (session.mounted / "model.gguf").read_bytes() == session.model.read_bytes() == original
