"""Several writers at once: no save that was acknowledged is lost, except to a later one."""

import contextlib
import itertools
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from tools.editing import write_model
from tools.saving import contents, shell

NUMBER, OTHER, LIST = "test.context_length", "test.block_count", "test.list"
KEYS = [(NUMBER, "u32", 1), (OTHER, "u32", 1), (LIST, "i32[]", [0])]


@pytest.fixture
def mounted(tmp_path, mount):
    return mount(write_model(tmp_path / "m.gguf", n_floats=8, keys=KEYS))


def stored(mounted):
    return {name: value for name, _, value in contents(mounted.model)[0]}


def flush(descriptor):
    """As when a child of the shell exits."""
    os.close(os.dup(descriptor))


def as_json(mounted, **changes):
    keys = json.loads((mounted / "metadata.json").read_text())
    return json.dumps(keys | changes).encode() + b"\n"


# ---- Each case by itself ----

PARALLEL = """for word in $WORDS; do (echo $word >> $K) & jobs+=($!); done
    for job in ${jobs[@]}; do wait $job; done"""


@pytest.mark.parametrize(
    ("path", "start", "before"),
    [
        ("metadata/general.tags", "", []),
        ("metadata/test.words", "", []),
        (f"metadata/{LIST}", "", ["0"]),
        (f"metadata/{LIST}", ": > $K;", []),
        ("metadata/general.name", ": > $K;", []),
        ("infer/options/stop", "", []),
    ],
)
def test_parallel_appends_all_arrive(mounted, path, start, before):
    words = [str(i) if LIST in path else f"w{i}" for i in range(1, 9)]
    shell(start + PARALLEL, K=mounted / path, WORDS=" ".join(words))
    assert sorted((mounted / path).read_text().splitlines()) == before + words


@pytest.mark.parametrize(
    ("key", "expected"), [("general.tags", ["1.10", "2", "3"]), ("test.fresh", "1.10\n2\n3")]
)
def test_appends_that_began_before_the_key_existed(mounted, key, expected):
    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
    descriptors = [os.open(mounted / "metadata" / key, flags) for _ in range(3)]
    for descriptor, text in zip(descriptors, [b"1.10\n", b"2\n", b"3\n"], strict=True):
        os.write(descriptor, text)
    for descriptor in descriptors:
        os.close(descriptor)
    assert stored(mounted)[key] == expected


@pytest.mark.parametrize("value", [100, 200])
@pytest.mark.parametrize("second_way", ["key", "json", "rename"])
@pytest.mark.parametrize("first_way", ["key", "json"])
def test_a_refusal_never_takes_back_the_save_of_another(mounted, first_way, second_way, value):
    def way_to_save(way, number):
        if way == "json":
            return mounted / "metadata.json", as_json(mounted, **{NUMBER: number})
        return mounted / "metadata" / (NUMBER + ".tmp" * (way == "rename")), b"%d\n" % number

    path, text = way_to_save(first_way, 100)
    first = os.open(path, os.O_WRONLY | os.O_TRUNC)
    os.write(first, text)
    flush(first)
    path, text = way_to_save(second_way, value)
    path.write_bytes(text)
    path.rename(path.with_name(path.name.removesuffix(".tmp")))
    with contextlib.suppress(OSError):
        os.write(first, b"garbage\n")
    with pytest.raises(OSError):
        os.close(first)
    assert stored(mounted)[NUMBER] == value


def test_an_unfinished_line_does_not_drop_what_others_appended(mounted):
    script = "exec 3>> $K; env printf 4 >&3; env printf '5\\n6' >&3; echo 9 >> $K; echo 7 >&3"
    shell(script, K=mounted / "metadata" / LIST)
    assert stored(mounted)[LIST] == [0, 45, 6, 9, 7]


@pytest.mark.parametrize(
    ("replacing", "name", "expected"),
    [
        ("sed -i s/0/1/ $K", LIST, [1, 5]),
        ("mv $K $K~; echo 1 > $K; rm $K~", LIST, [1, 5]),
        ("mv $K $K-moved", f"{LIST}-moved", [0, 5]),
    ],
)
def test_an_open_file_still_reaches_a_key_that_was_replaced(mounted, replacing, name, expected):
    shell(f"exec 3>> $K; {replacing}; echo 5 >&3", K=mounted / "metadata" / LIST)
    assert stored(mounted)[name] == expected


def test_a_save_never_lands_in_a_backup_that_is_made_while_it_opens(mounted):
    path, backup = mounted / "metadata" / NUMBER, mounted / "metadata" / f"{NUMBER}~"
    found = os.open(path, os.O_PATH)  # the lookup, without the open that follows it
    try:
        path.rename(backup)
        with pytest.raises(OSError):
            os.open(f"/proc/self/fd/{found}", os.O_WRONLY | os.O_TRUNC)
    finally:
        os.close(found)
    with backup.open("a") as file:
        file.write("2\n")
    assert backup.read_text() == "1\n2\n"


def test_writing_to_a_key_that_was_removed_fails(mounted):
    done = shell("exec 3>> $K; rm $K; echo 5 >&3", K=mounted / "metadata" / LIST, check=False)
    assert done.returncode != 0 and "was removed while" in mounted.errors()
    assert LIST not in stored(mounted)


@pytest.mark.parametrize("ending", ["exec 3>&-", "echo garbage >&3 || true"])
def test_a_truncation_that_saves_nothing_takes_nothing(mounted, ending):
    shell(f"exec 3> $K; echo 5 >> $K; {ending}", K=mounted / "metadata" / LIST)
    mounted.unmount()
    assert stored(mounted)[LIST] == [0, 5]


def test_what_follows_an_emptying_builds_on_it(mounted):
    script = """cd $M/metadata
        for i in $(seq 10); do
            touch new.a$i; mv new.a$i new.b$i
            touch new.c$i; echo $i > new.c$i
            : > general.name; echo undo > ../ctl
        done; : > test.list"""
    shell(script, M=mounted)
    mounted.unmount()
    new = {f"new.b{i}": "" for i in range(1, 11)} | {f"new.c{i}": i for i in range(1, 11)}
    assert stored(mounted).items() >= (new | {"general.name": "first", LIST: []}).items()


# ---- Every interleaving, against the rules as a plain model ----


@dataclass
class Draft:
    descriptor: int
    key: str | None  # None for metadata.json
    appends: bool
    text: object = field(default_factory=list)
    is_dirty: bool = False
    is_refused: bool = False
    before: dict | None = None  # what a refusal would restore


class Interleaving:
    """One thread works several open files, so the outcome is certain."""

    def __init__(self, mounted, seed):
        self.mounted, self.chance = mounted, random.Random(seed)
        self.numbers, self.drafts = itertools.count(1), []
        self.keys = {"test.a": [0], "test.b": [0]}
        (mounted / "metadata.json").write_bytes(self.json(self.keys))

    @staticmethod
    def json(keys):
        entries = {name: {"type": "i32[]", "value": value} for name, value in keys.items()}
        return json.dumps(entries).encode() + b"\n"

    def saved(self, key, keys, by=None):
        self.keys = self.keys | keys
        for draft in self.drafts:
            if draft is not by and (key is None or draft.key in (key, None)):
                draft.before = None

    def open(self):
        key = self.chance.choice([*self.keys, None])
        appends = key is not None and self.chance.random() < 0.5
        path = self.mounted / (f"metadata/{key}" if key else "metadata.json")
        descriptor = os.open(path, os.O_WRONLY | (os.O_APPEND if appends else os.O_TRUNC))
        self.drafts.append(Draft(descriptor, key, appends))
        self.write(self.drafts[-1])

    def write(self, draft):
        if draft.is_refused:
            return
        number, draft.is_dirty = next(self.numbers), True
        if draft.key:
            draft.text = [*draft.text, number]
            os.write(draft.descriptor, b"%d\n" % number)
        else:
            draft.text = dict.fromkeys(self.keys, [number])
            os.ftruncate(draft.descriptor, 0)
            os.lseek(draft.descriptor, 0, os.SEEK_SET)
            os.write(draft.descriptor, self.json(draft.text))

    def spoil(self, draft):
        draft.is_dirty |= not draft.is_refused
        draft.is_refused = True
        with contextlib.suppress(OSError):
            os.write(draft.descriptor, b"garbage\n")

    def flush(self, draft, action=flush):
        with pytest.raises(OSError) if draft.is_refused else contextlib.nullcontext():
            action(draft.descriptor)
        was_dirty, draft.is_dirty = draft.is_dirty, False
        key = draft.key
        if was_dirty and draft.is_refused and draft.before:
            self.saved(key, draft.before)
        elif was_dirty and not draft.is_refused and draft.appends:
            self.saved(key, {key: self.keys[key] + draft.text})
            draft.text = []
        elif was_dirty and not draft.is_refused:
            draft.before = draft.before or ({key: self.keys[key]} if key else self.keys)
            self.saved(key, {key: draft.text} if key else draft.text, by=draft)

    def sync(self, draft):
        self.flush(draft, os.fsync)
        draft.before = None

    def close(self, draft):
        self.flush(draft, os.close)
        self.drafts = [other for other in self.drafts if other is not draft]

    def rename_onto(self, _):
        key, number = self.chance.choice(list(self.keys)), next(self.numbers)
        (temporary := self.mounted / "metadata/.new").write_text(str(number))
        temporary.rename(temporary.with_name(key))
        self.saved(key, {key: [number]})

    def step(self):
        if len(self.drafts) < 4:
            return self.open()
        actions = [self.write, self.flush] * 3 + [self.spoil, self.close] * 2
        action = self.chance.choice([*actions, self.sync, self.rename_onto])
        return action(self.chance.choice(self.drafts))


@pytest.mark.parametrize("seed", range(4))
def test_interleavings_follow_the_rules(mounted, seed):
    model = Interleaving(mounted, seed)
    try:
        for n_steps in range(400):
            model.step()
            shown = json.loads((mounted / "metadata.json").read_text())
            assert {name: entry["value"] for name, entry in shown.items()} == model.keys, n_steps
    finally:
        for draft in model.drafts:
            model.close(draft)
    assert stored(mounted) == model.keys


# ---- Threads that race ----


@dataclass
class Event:
    start: int
    end: float
    value: int
    is_acknowledged: bool = True


def may_be_seen(save, read, saves):
    """Unless another save came wholly between the two."""
    return save.start < read.end and not any(
        other.is_acknowledged and save.end < other.start and other.end < read.start
        for other in saves
    )


class Racer:
    """Saves one number and appends to one list, as all do, and keeps keys of its own."""

    def __init__(self, mounted, seed, clock):
        self.folder, self.chance, self.clock = mounted / "metadata", random.Random(seed), clock
        self.name, self.numbers = f"racer{seed}", itertools.count(1000 * (seed + 1))
        self.saves, self.reads, self.appended, self.own = [], [], [], {}

    def save(self):
        path, number, start = self.folder / NUMBER, next(self.numbers), next(self.clock)
        way = self.chance.choice(["truncate", "temporary", "backup", "unlink", "spoilt"])
        scratch = self.folder / f"{NUMBER}.{self.name}~"
        try:
            if way == "backup":
                path.rename(scratch)
            if way == "unlink":
                path.unlink()
            with (scratch if way == "temporary" else path).open("wb", 0) as file:
                file.write(b"%d\n" % number)
                if way == "spoilt":
                    flush(file.fileno())
                    file.write(b"garbage\n")
            if way == "temporary":
                scratch.rename(path)
            is_acknowledged = True
        except OSError:
            is_acknowledged = False  # another may have had the name away
        self.saves.append(Event(start, next(self.clock), number, is_acknowledged))

    def read(self):
        start = next(self.clock)
        with contextlib.suppress(OSError):
            if text := (self.folder / NUMBER).read_text():
                self.reads.append(Event(start, next(self.clock), int(text)))

    def append(self):
        self.appended.append(next(self.numbers))
        with (self.folder / LIST).open("a") as file:
            file.write(f"{self.appended[-1]}\n")

    def spoil_list(self):
        with pytest.raises(OSError), (self.folder / LIST).open(self.chance.choice("wa")) as file:
            file.write("garbage\n")

    def add(self):
        number = next(self.numbers)
        (self.folder / f"{self.name}.k{number}").write_text(str(number))
        self.own[f"{self.name}.k{number}"] = number

    def move_or_remove(self):
        name = self.chance.choice(list(self.own))
        (self.folder / name).rename(self.folder / f"{name}x")
        self.own[f"{name}x"] = self.own.pop(name)
        if len(self.own) > 3:
            (self.folder / f"{name}x").unlink()
            del self.own[f"{name}x"]

    def run(self):
        self.add()
        actions = [self.save, self.read, self.append] * 2
        for _ in range(150):
            self.chance.choice([*actions, self.spoil_list, self.add, self.move_or_remove])()
        return self


@pytest.mark.parametrize("first_seed", [0, 4])
def test_every_acknowledged_save_survives_a_race(mounted, first_seed):
    clock = itertools.count(1)
    with ThreadPoolExecutor(4) as pool:
        racers = [Racer(mounted, first_seed + i, clock) for i in range(4)]
        racers = list(pool.map(Racer.run, racers))
    mounted.unmount()
    keys = stored(mounted)
    assert sorted(keys[LIST]) == [0, *sorted(n for racer in racers for n in racer.appended)]
    for racer in racers:
        assert [n for n in keys[LIST] if n in racer.appended] == racer.appended
        assert {k: v for k, v in keys.items() if k.startswith(racer.name)} == racer.own

    saves = {1: Event(0, 0, 1)} | {save.value: save for racer in racers for save in racer.saves}
    reads = [read for racer in racers for read in racer.reads]
    assert sum(save.is_acknowledged for save in saves.values()) > 20 and len(reads) > 20
    for read in *reads, Event(next(clock), float("inf"), keys[NUMBER]):
        assert may_be_seen(saves[read.value], read, saves.values()), read
