"""A tensor that cannot be saved gives an error with its cause, and nothing is lost."""

import errno
import io
import os
import pickle
import signal
import subprocess
import sys

import numpy as np
import pytest

from tools import models
from tools.disks import loop_disk
from tools.editing import complaint
from tools.saving import eventually, shell
from tools.weights import noise, npy_bytes, write_weights


@pytest.fixture
def m(tmp_path, mount):
    """It must end as it began."""
    m = mount(write_weights(tmp_path / "m.gguf"), f"overlay={tmp_path}/edits")
    yield m
    assert (m / "model.gguf").read_bytes() == m.model.read_bytes()
    eventually(lambda: os.listdir(m / "npy") == ["q.npy", "h.npy", "f.npy"])
    assert (m / "info/history").read_text() == ""


def with_value(value, shape=(64, 256), dtype="f4"):
    array = np.zeros(shape, dtype)
    array[2, 3] = value
    return array


def archive():
    np.savez(stream := io.BytesIO(), noise(3))
    return stream.getvalue()


GOOD = npy_bytes(noise(64, 256, seed=5))
# The file, its bytes, the call that must fail, and words of the message.
BAD = {
    "short": ("tensors/f", bytes(59), "close", "has 60 bytes, not 59"),
    "oversized": ("tensors/f", bytes(61), "close", "has 60 bytes, not 61,"),
    "beyond any type": ("tensors/f", bytes(121), "write", "not 121 or more"),
    "raw NaN": ("tensors/f", with_value(np.nan, (3, 5)).tobytes(), "close", "row 2, column 3"),
    "infinite scale": ("tensors/q", b"\0\x7c" + bytes([1] * 17406), "close", "is infinite"),
    "no type": ("tensors/new", bytes(4), "close", "add it as npy/NAME.npy"),
    "NaN": ("npy/q.npy", npy_bytes(with_value(np.nan)), "write", "of tensor 'q' is NaN"),
    "NaN, transposed": ("npy/f.npy", npy_bytes(with_value(np.nan).T), "close", "row 3, column 2"),
    "infinity": ("npy/new.npy", npy_bytes(with_value(-np.inf, dtype="f2")), "write", "infinite"),
    "too large": ("npy/h.npy", npy_bytes(with_value(1e5)), "close", "100000, which F16 cannot"),
    "objects": ("npy/q.npy", npy_bytes(np.array([{}])), "write", "pickled objects"),
    "pickle": ("npy/q.npy", pickle.dumps(noise(3)), "write", "a pickle, which is never loaded"),
    "archive": ("npy/q.npy", archive(), "write", "zip archive"),
    "text": ("npy/q.npy", b"1 2 3\n", "write", "not a .npy file"),
    "complex": ("npy/q.npy", npy_bytes(np.zeros(32, "c8")), "write", "'<c8' is not a real"),
    "records": ("npy/q.npy", npy_bytes(np.zeros(32, "f4,f4")), "write", "holds records"),
    "truncated": ("npy/q.npy", GOOD[:-1], "close", "cut short of the 65664 bytes"),
    "truncated header": ("npy/new.npy", GOOD[:50], "close", "cut short within its header"),
    "two arrays": ("npy/q.npy", GOOD * 2, "write", "goes on past"),
    "damaged header": ("npy/q.npy", GOOD.replace(b"shape", b"shapo"), "write", "is damaged"),
    "long header": ("npy/q.npy", b"\x93NUMPY\2\0\0\0\0\1", "write", "longer than 16384"),
    "partial blocks": ("npy/q.npy", npy_bytes(noise(2, 33)), "write", "a multiple of 32"),
    "no values": ("npy/f.npy", npy_bytes(noise(0)), "write", "would have no values"),
    "no suffix": ("npy/new", GOOD, "open", "its tensor's and .npy"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_bytes(m, case):
    path, content, failing_call, words = BAD[case]
    call = "open"
    with pytest.raises(OSError):
        fd = os.open(m / path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        try:
            call = "write"
            while content:
                content = content[os.write(fd, content) :]
            call = "close"
        finally:
            os.close(fd)
    assert call == failing_call
    assert words in m.errors() and m.errors().startswith(path) and m.errors().count("\n") == 1
    option = f"overlay={m.model.parent}/other"
    assert words in complaint("put", "-o", option, m.model, path, input=BAD[case][1])


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (": > $T", "not 0"),
        ("truncate -s 8 $T", "not 8"),
        ("echo >> $T", "61 or more"),
        ("dd if=/dev/zero of=$T bs=4 count=1 seek=2", "dd conv=notrunc"),
        ("install /etc/passwd $T", "60 bytes"),
        ("setfattr -n user.gguf.type -v Q9 $T", "'Q9' is not a type of tensor; choose F32"),
        ("setfattr -n user.gguf.type -v Q8_0 $T", "rows of 5 values"),
        ("setfattr -n user.gguf.type -v Q3_K $M/tensors/q", "cannot encode Q3_K"),
        ("setfattr -n user.gguf.shape -v 4,4 $T", "does not have the tensor's 15 values"),
        ("setfattr -n user.gguf.shape -v 15x1 $T", "is not a shape"),
        ("setfattr -n user.gguf.offset -v 0 $T", "can only be read"),
        ("rm $M/npy/f.npy", "remove that in tensors/"),
    ],
)
def test_bad_commands(m, script, words):
    shell(script, M=m, T=m / "tensors/f", check=False)
    eventually(lambda: words in m.errors() and (m / "tensors/f").exists())


def test_a_failed_replacement_brings_the_tensor_back_at_close_until_rm(tmp_path, mount):
    m = mount(write_weights(tmp_path / "m.gguf"), f"overlay={tmp_path}/edits")
    (path := m / "tensors/f").unlink()
    first = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
    second = os.dup(first)  # it holds the release back
    os.write(first, bytes(59))
    with pytest.raises(OSError):
        os.close(first)
    assert (m / "model.gguf").read_bytes() == m.model.read_bytes()
    path.unlink()
    os.close(second)
    assert sorted(os.listdir(m / "tensors")) == ["h", "q"]


def test_a_mapping_may_mend_what_was_refused(m):
    array = np.load(m / "npy/q.npy", mmap_mode="r+")
    kept, array[5, 6] = array[5, 6], np.nan
    with pytest.raises(OSError):
        array.flush()
    assert "row 5, column 6 of tensor 'q' is NaN" in m.errors()
    array[5, 6] = kept
    array.flush()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=str)
@pytest.mark.parametrize(
    "statement",
    [
        "f = open('tensors/h', 'r+b', buffering=0); f.write(bytes(1000))",
        "f = open('tensors/h', 'wb', buffering=0); f.truncate(20480); f.write(bytes(1000))",
        "f = open('tensors/h', 'r+b'); import mmap; a = mmap.mmap(f.fileno(), 0); a[:2] = b'ab'",
        "f = open('npy/new.npy', 'wb', buffering=0); f.write(b'\\x93NUM')",
    ],
)
def test_a_killed_writer_saves_nothing(m, statement, number):
    command = sys.executable, "-c", f"{statement}; print(flush=True); input()"
    with subprocess.Popen(command, cwd=m, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        writer.send_signal(number)
        writer.wait()
    assert "its writer was killed" in m.errors()


def test_without_an_overlay_the_remedy_is_named(tmp_path, mount):
    m = mount(write_weights(tmp_path / "m.gguf"))
    attempts = [
        lambda: np.save(m / "npy/q.npy", noise(32)),
        lambda: np.save(m / "npy/new.npy", noise(32)),
        lambda: (m / "tensors/q").open("r+b"),
        lambda: os.setxattr(m / "tensors/h", "user.gguf.type", b"F32"),
    ]
    for attempt in attempts:
        with pytest.raises(PermissionError):
            attempt()
    lines = [
        *m.errors().splitlines(),
        complaint("cp", m.model, "tensors/q", write_weights(tmp_path / "o")),
    ]
    assert ["-o overlay=FILE" in line and "apply" in line for line in lines] == [True] * 5


def test_a_type_without_an_encoder_is_refused_at_the_open_and_can_be_changed(tmp_path, mount):
    m = mount(models.tiny(tmp_path / "m.gguf", weights="Q3_K"), f"overlay={tmp_path}/edits")
    path = m / "npy/output.weight.npy"
    values = np.load(path)
    with pytest.raises(OSError) as failure:
        path.open("wb")
    assert failure.value.errno == errno.ENOTSUP and "cannot encode Q3_K" in m.errors()
    os.setxattr(path, "user.gguf.type", b"F32")
    np.save(path, 2 * np.load(path))
    np.testing.assert_array_equal(np.load(path), 2 * values)


def test_an_array_larger_than_the_disk_is_refused_at_once(m):
    with pytest.raises(OSError) as failure, (m / "npy/f.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**41,)}
        np.lib.format.write_array_header_1_0(file, header)
        file.truncate(file.tell() + 2**43)
    assert failure.value.errno == errno.ENOSPC and "free some space" in m.errors()


def test_a_full_disk(tmp_path, mount):
    model, values = write_weights(tmp_path / "m.gguf"), noise(600, 256)
    with loop_disk("ext4", tmp_path) as disk, mount(model, f"overlay={disk.path}/edits") as m:
        np.save(m / "npy/f.npy", noise(9))
        before, files = (m / "model.gguf").read_bytes(), list(disk.path.glob("edits*"))
        sizes, ballast, causes = [file.stat().st_size for file in files], disk.fill(), set()
        while True:
            try:
                (m / "npy/f.npy").write_bytes(npy_bytes(values))
                break
            except OSError as error:
                assert error.errno == errno.ENOSPC
            causes.add(m.errors().splitlines()[-1].split()[1:3][-1])
            assert (m / "model.gguf").read_bytes() == before
            assert [file.stat().st_size for file in files] == sizes
            os.truncate(ballast, ballast.stat().st_size - 100_000)
            disk.sync()
        assert len(causes) > 1, "the spool and the data file must each have met it"
        np.testing.assert_array_equal(np.load(m / "npy/f.npy"), values)
