"""One edit for each way of committing, and the program that makes it."""

import io
import os
import shutil
from dataclasses import dataclass, field

from tools import models
from tools.craft import Tensor, craft
from tools.running import ggufs, program, run
from tools.specimens import ARCHITECTURE

CALLS = {"create", "write", "sync", "truncate", "clone", "rename", "remove"}
CALLS |= {"insert", "collapse", "allocate", "link"}


@dataclass
class Scene:
    way: str
    before: list  # earlier actions; a number is the length of a new chat template, or see editor.c
    action: object
    has_short_header: bool = False  # shorter than a block


SCENES = {
    "in place": Scene("in place", [3000], 2000),
    "grow": Scene("shift", [], 9000),
    "shrink": Scene("shift", [100, 9000], "undo"),
    "grow a short header": Scene("shift", [], 9000, has_short_header=True),
    "shrink to a short header": Scene("shift", [9000], "revert", has_short_header=True),
    "clone": Scene("clone", [100], 9000),
    "rewrite": Scene("rewrite", [100], "compact"),
    "overlay": Scene("overlay", [100], 9000),
    "first tensor": Scene("overlay", [100], "F16"),
    "later tensor": Scene("overlay", ["F16"], "Q8_0"),
}


@dataclass
class Report:
    calls: list = field(default_factory=list)
    views: list = field(default_factory=list)  # (header's hash, data's hash) before and after
    way: str = ""
    read_only: str = ""
    error: str = ""
    n_calls: int = 0


def parse(output):
    report, stream = Report(), io.BytesIO(output)
    while line := stream.readline().decode():
        name, _, rest = line[:-1].partition(" ")
        if name in CALLS:
            call = [name, *(int(word) if word.isdigit() else word for word in rest.split())]
            if name == "write":
                call[3] = stream.read(call[3])
            report.calls.append(call)
        elif name == "view":
            report.views.append(tuple(rest.split()))
        else:
            setattr(report, name, int(rest) if name == "n_calls" else rest)
    return report


class Stage:
    """A scene set up in a folder, with its own history. Without `syncs` they are only traced."""

    def __init__(self, scene, folder, syncs=False):
        self.scene, self.root = scene, folder / "stage"
        self.model = self.root / "models/m.gguf"
        self.overlay = self.root / "models/edits" if scene.way == "overlay" else ""
        self.folders = [self.root / "models", self.root / "state/ggufs"]
        self.stash = "" if syncs else self.root / "stash"
        if scene.has_short_header:
            self.original = craft([ARCHITECTURE], [Tensor("a", range(10_001))])
        else:
            self.original = models.tiny(folder / "original.gguf", n_layers=1).read_bytes()
        self.reset()
        self.old = self.content()
        self.report = self.edit(scene.action)
        assert (self.report.error, self.report.way) == ("", scene.way)
        self.new = self.content()
        self.old_view, self.new_view = self.report.views
        assert self.old != self.new and self.old_view[1] == self.new_view[1] != "0"

    def reset(self):
        shutil.rmtree(self.root, ignore_errors=True)
        for folder in *self.folders, self.root / "stash":
            folder.mkdir(parents=True)
        self.model.write_bytes(self.original)
        if self.overlay and not self.stash:  # no edit will sync it
            run("sync", "-f", self.model)
        for action in self.scene.before:
            assert self.edit(action).error == ""

    def edit(self, action, fault="none", nth=0):
        words = self.model, self.overlay, action, fault, nth, self.stash
        environment = os.environ | {"XDG_STATE_HOME": str(self.root / "state")}
        return parse(run(program("build/tests/crash/editor"), *words, env=environment).stdout)

    def content(self):
        """The model's bytes, as they are or as the overlay makes them."""
        if not self.overlay:
            return self.model.read_bytes()
        assert self.model.read_bytes() == self.original
        return ggufs("cat", "-o", f"ro,overlay={self.overlay}", self.model, "model.gguf").stdout

    def recover(self):
        """Open it, and see that it is then exactly the old or the new one."""
        report = self.edit("open")
        assert (report.error, report.read_only) == ("", "")
        assert (self.content(), report.views[0]) in [
            (self.old, self.old_view),
            (self.new, self.new_view),
        ]
        return report

    def check_history(self):
        assert self.edit("revert").error == ""
        assert self.content() == self.original

    def leftovers(self):
        return set(os.listdir(self.model.parent)) - {"m.gguf", "edits", "edits.data"}


class Refusals:
    """Holds files that are neither the old nor the new model against llama.cpp."""

    def __init__(self, stage, llama):
        self.stage, self.llama, self.seen = stage, llama, set()

    def check(self):
        """Whether the file is in between."""
        stage, content = self.stage, self.stage.content()
        if content in (stage.old, stage.new):
            return False
        assert not stage.overlay and not content.startswith(b"GGUF")
        if content[:4] not in self.seen:
            self.seen.add(content[:4])
            assert not self.llama.loads(stage.model)
        return True
