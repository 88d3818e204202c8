"""Writing tensors under an overlay, with the tools that people use."""

import concurrent.futures
import mmap
import os
import sys

import gguf
import numpy as np
import pytest

from tools import craft, models
from tools.running import run
from tools.saving import eventually, shell
from tools.specimens import ARCHITECTURE, names, write_shards
from tools.talking import Talk
from tools.weights import ENCODABLE, as_tensor, decoded, noise, npy_bytes, tensors_of, write_weights

ROW_BYTES = 8 * 34  # of `q`


@pytest.fixture
def model(tmp_path):
    model = write_weights(tmp_path / "m.gguf")
    original = model.read_bytes()
    yield model
    assert model.read_bytes() == original


@pytest.fixture
def m(model, mount):
    return mount(model, f"overlay={model.parent}/edits")


def n_steps(m):
    return len((m / "info/history").read_text().splitlines())


def stored_bytes(m):
    return m.model.with_name("edits.data").stat().st_size


def served(m, name):
    return tensors_of(m / "model.gguf")[name]


WRITERS = {
    "cp": "cp $NEW $T",
    "cp -a": "cp -a $NEW $T",
    "cat": "cat $NEW > $T",
    "in two parts": "{ head -c 1000 $NEW; tail -c +1001 $NEW; } > $T",
    "dd": "dd if=$NEW of=$T bs=1000 conv=fsync",
    "dd in place": "dd if=$NEW of=$T conv=notrunc",
    "tee": "tee $T < $NEW > /dev/null",
    "install": "install $NEW $T",
    "mv": "cp $NEW $NEW.2; mv $NEW.2 $T",
    "rsync": "rsync -I $NEW $T",
}


@pytest.mark.parametrize("writer", WRITERS)
def test_raw_bytes_are_saved_as_one_step(m, tmp_path, writer):
    old, new = (m / "tensors/q").read_bytes(), as_tensor("q", noise(64, 256, seed=9), "Q8_0").data
    (tmp_path / "new").write_bytes(new)
    shell(WRITERS[writer], NEW=tmp_path / "new", T=m / "tensors/q")
    assert (m / "tensors/q").read_bytes() == served(m, "q").data.tobytes() == new
    assert (m / "info/changes").read_text() == "changed tensor\tq\tQ8_0 256,64\tQ8_0 256,64\n"
    assert (os.listdir(m / "tensors"), n_steps(m), m.errors()) == (["q", "h", "f"], 1, "")
    (m / "ctl").write_text("undo")
    assert (m / "tensors/q").read_bytes() == old
    (m / "ctl").write_text("redo")
    assert (m / "tensors/q").read_bytes() == new


@pytest.mark.parametrize("options", [(), ("direct_io",)], ids=str)
def test_a_mapping_saves_at_each_msync_and_at_the_end(model, mount, options):
    m = mount(model, f"overlay={model.parent}/edits", *options)
    expected = np.load(m / "npy/h.npy")
    array = np.load(m / "npy/h.npy", mmap_mode="r+")
    array[3] = 1
    np.testing.assert_array_equal(np.load(m / "npy/h.npy"), expected)
    array.flush()
    expected[3] = 1
    np.testing.assert_array_equal(np.load(m / "npy/h.npy"), expected)
    array[30, 7] = expected[30, 7] = 2
    del array
    assert (m / "tensors/h").read_bytes() == expected.astype("f2").tobytes() and n_steps(m) == 2


def test_a_mapping_that_outlives_its_descriptor_is_saved_before_an_unmount(m, mount):
    script = """if True:
        import ctypes, os, sys
        libc = ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        fd = os.open(sys.argv[1], os.O_RDWR)
        address = libc.mmap(None, ctypes.c_size_t(60), 3, 1, fd, ctypes.c_long(0))
        os.close(fd)
        ctypes.memset(address, 0, 60)"""
    run(sys.executable, "-c", script, m / "tensors/f")
    m.unmount()
    assert not np.load(mount(m.model, f"overlay={m.model.parent}/edits") / "npy/f.npy").any()


def test_open_files_and_mappings_keep_their_bytes(m):
    paths = [m / "tensors/q", m / "npy/q.npy", m / "model.gguf"]
    np.save(paths[1], noise(64, 256, seed=1))
    before, files = [path.read_bytes() for path in paths], [path.open("rb") for path in paths]
    mapped = mmap.mmap(files[0].fileno(), 0, prot=mmap.PROT_READ)
    with paths[0].open("r+b") as file, mmap.mmap(file.fileno(), 0) as writer:
        writer[:ROW_BYTES] = bytes(ROW_BYTES)
        assert mapped[:] == paths[0].read_bytes() == before[0]
    np.save(paths[1], noise(2, 256))
    (m / "ctl").write_text("revert")
    for file, content in zip(files, before, strict=True):
        with file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            assert file.read() == content
    with mapped:
        assert mapped[:] == before[0]


def test_writers_of_different_rows_lose_nothing_and_readers_see_whole_saves(m):
    def write_row(row):
        with (m / "tensors/h").open("r+b") as file:
            file.seek(row * 512)
            file.write(np.full(256, row, "f2").tobytes())
        return np.load(m / "npy/h.npy")

    old = np.load(m / "npy/h.npy")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        seen = list(pool.map(write_row, range(40)))
    new = np.repeat(np.arange(40), 256).reshape(40, 256)
    np.testing.assert_array_equal(np.load(m / "npy/h.npy"), new)
    assert all(((one == old).all(axis=1) | (one == new).all(axis=1)).all() for one in seen)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("type_name", ENCODABLE)
def test_only_the_row_that_changed_is_encoded_and_stored(tmp_path, mount, type_name, order):
    model = models.tiny(tmp_path / "m.gguf", "llama", type_name, order=order, width=256, ffn=256)
    m, name = mount(model, f"overlay={tmp_path}/edits"), "blk.0.ffn_up.weight"
    raw, path = m / "tensors" / name, m / f"npy/{name}.npy"
    old, values = raw.read_bytes(), np.load(path)
    np.save(path, values)
    assert (n_steps(m), names(tmp_path)) == (0, ["edits", "m.gguf", "mnt0"])

    changed, row = values.copy(), noise(256)
    changed[100] = row
    np.save(path, changed)
    rows = [np.frombuffer(data, "u1").reshape(256, -1) for data in (old, raw.read_bytes())]
    assert np.flatnonzero((rows[0] != rows[1]).any(axis=1)).tolist() == [100]
    exported = decoded(tensors_of(m / "export/little-endian.gguf")[name])
    np.testing.assert_array_equal(np.load(path), exported)
    assert np.std(exported[100] - row) < {"4": 0.1, "5": 0.05, "6": 0.02}.get(type_name[1], 0.007)
    assert stored_bytes(m) < 9000 and "rounding" not in m.errors()

    np.save(path, values)
    assert raw.read_bytes() == old and (m / "info/changes").read_text() == ""


DTYPES = ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8", "longdouble", "i1", ">i2", "<i4", ">i8"]
DTYPES += ["u1", "<u2", ">u4", "<u8", "bool"]


def test_any_real_array_is_taken(m):
    for number, dtype in enumerate(DTYPES):
        for layout, shape in ("C", (3, 5)), ("F", (3, 5)), ("F", (2, 3, 4, 5)), ("C", ()):
            array = np.array(abs(noise(*shape, seed=number) * 20) // 4, dtype, order=layout)
            np.save(m / "npy/f.npy", array)
            np.testing.assert_array_equal(np.load(m / "npy/f.npy"), array.astype("f4"), strict=True)
    for version in (2, 0), (3, 0):
        with (m / "npy/f.npy").open("wb") as file:
            np.lib.format.write_array(file, np.array(version), version)
        assert tuple(np.load(m / "npy/f.npy")) == version


def test_a_transposed_array_larger_than_a_window(m):
    array = noise(1100, 4099).T
    np.save(m / "npy/f.npy", array)
    np.testing.assert_array_equal(served(m, "f").data, array)


def test_integers_keep_all_their_bits(tmp_path, mount):
    model = craft.write(tmp_path / "m.gguf", [], [craft.Tensor("i", bytes(16), [2], 27)])
    m, numbers = mount(model, f"overlay={tmp_path}/edits"), [2**62 + 1, -3]
    np.save(m / "npy/i.npy", np.array(numbers, ">i8"))
    assert served(m, "i").data.tolist() == numbers


def test_tensors_are_added_reshaped_and_retyped(m):
    np.save(m / "npy/wide.npy", np.ones((2, 32)))
    np.save(m / "npy/half%2F.npy", np.ones(3, "f2"))
    os.setxattr(m / "tensors/wide", "user.gguf.type", "\ufeff q8_0\n".encode())
    os.setxattr(m / "npy/h.npy", "user.gguf.shape", "\ufeff128, 2, 40\r\n".encode())
    old, before = np.load(m / "npy/q.npy"), stored_bytes(m)
    np.save(m / "npy/q.npy", np.vstack([old, old[:1]]))
    assert stored_bytes(m) - before < 500
    assert (m / "info/changes").read_text().splitlines() == [
        "changed tensor\tq\tQ8_0 256,64\tQ8_0 256,65",
        "changed tensor\th\tF16 256,40\tF16 128,2,40",
        "added tensor\twide\t\tQ8_0 32,2",
        "added tensor\thalf/\t\tF16 3",
    ]
    assert (m / "info/history").read_text().splitlines()[0].endswith("\tadded tensor wide")
    assert served(m, "wide").data.tobytes() == as_tensor("", np.ones((2, 32), "f4"), "Q8_0").data
    np.testing.assert_array_equal(decoded(served(m, "q"))[:64], old)
    assert served(m, "h").data.tobytes() == tensors_of(m.model)["h"].data.tobytes()
    (m / "ctl").write_text("revert")
    assert (m / "model.gguf").read_bytes() == m.model.read_bytes()


def test_attributes_come_along_with_a_copy(m, tmp_path, mount):
    other = mount(craft.write(tmp_path / "o.gguf", [], [as_tensor("n", noise(2, 32), "Q4_0")]))
    shell("cp -a $O/tensors/n $M/tensors/; cp -a $O/npy/n.npy $M/npy/h.npy", O=other, M=m)
    assert (m / "tensors/n").read_bytes() == (other / "tensors/n").read_bytes()
    assert (
        served(m, "h").tensor_type == served(m, "n").tensor_type == gguf.GGMLQuantizationType.Q4_0
    )


def test_a_type_and_a_shape_wait_for_the_bytes_that_are_being_written(m, tmp_path, mount):
    other = mount(craft.write(tmp_path / "o.gguf", [], [as_tensor("q", noise(65, 256))]))
    shell("cp -a $O/tensors/q $M/tensors/", O=other, M=m)
    np.testing.assert_array_equal(served(m, "q").data, noise(65, 256))
    with (m / "tensors/f").open("wb") as file:
        os.setxattr(m / "tensors/f", "user.gguf.shape", b"99,2")
        os.setxattr(m / "tensors/f", "user.gguf.type", b"F16")
        file.write(np.ones(198, "f2").tobytes())
    np.testing.assert_array_equal(served(m, "f").data, np.ones((2, 99), "f2"), strict=True)
    assert n_steps(m) == 2


def test_a_change_that_rounds_away_is_reported_until_it_is_made_in_a_finer_type(m, mount):
    path, option = m / "npy/q.npy", f"overlay={m.model.parent}/edits"
    values = np.load(path)
    np.save(path, values + noise(64, 256, seed=3))
    assert "lost" not in (m / "info/problems").read_text()
    (m / "ctl").write_text("undo")
    values += 1e-4 * noise(64, 256, seed=4)
    np.save(path, values)
    for problems in m / "info/problems", mount(m.model, "ro", option) / "info/problems":
        assert "tensor 'q' lost 100% of its last save's change" in problems.read_text()
    os.setxattr(path, "user.gguf.type", b"F32")
    np.save(path, values)
    assert "lost" not in (m / "info/problems").read_text()
    np.testing.assert_array_equal(np.load(path), values)


def test_a_finer_type_and_back_gives_the_same_bytes(tmp_path, mount):
    m = mount(models.tiny(tmp_path / "m.gguf", weights="Q4_K"), f"overlay={tmp_path}/edits")
    path = m / "npy/output.weight.npy"
    values = np.load(path)
    os.setxattr(path, "user.gguf.type", b"F32")
    np.testing.assert_array_equal(served(m, "output.weight").data, values)
    os.setxattr(path, "user.gguf.type", b"Q4_K")
    assert (m / "model.gguf").read_bytes() == m.model.read_bytes()


def test_many_small_saves_grow_the_data_file_by_what_they_change(tmp_path, mount):
    values = noise(400, 2048)
    model = craft.write(tmp_path / "m.gguf", [], [as_tensor("w", values)])
    m = mount(model, f"overlay={tmp_path}/edits")
    array = np.load(m / "npy/w.npy", mmap_mode="r+")
    for row in range(0, 400, 4):
        array[row, 100] = values[row, 100] = row
        array.flush()
    del array
    assert stored_bytes(m) < 100 * 8500
    m.unmount()
    m = mount(model, f"overlay={tmp_path}/edits")
    np.testing.assert_array_equal(np.load(m / "npy/w.npy"), values)
    (m / "ctl").write_text("undo 50")
    values[200:] = noise(400, 2048)[200:]
    np.testing.assert_array_equal(np.load(m / "npy/w.npy"), values)


def test_shards_of_the_other_byte_order(tmp_path, mount):
    tensors = [[as_tensor("a", noise(4))], [as_tensor("b", noise(4, seed=1))]]
    m = mount(write_shards(tmp_path, tensors, order=">")[0], f"overlay={tmp_path}/edits")
    (m / "tensors/a").write_bytes(np.arange(4, dtype="f4").tobytes())
    np.save(m / "npy/c.npy", np.ones(2))
    expected = [as_tensor("a", np.arange(4)), tensors[1][0], as_tensor("c", np.ones(2))]
    assert (m / "model.gguf").read_bytes() == craft.craft([ARCHITECTURE], expected)


def test_a_temporary_file_is_saved_by_its_rename_alone(m):
    (m / "npy/.next").write_bytes(npy_bytes(np.ones(2)))
    (m / "npy/.dropped").write_bytes(npy_bytes(np.ones(3)))
    (m / "npy/.dropped").unlink()
    assert n_steps(m) == 0 and np.load(m / "npy/.next").tolist() == [1, 1]
    (m / "npy/.next").replace(m / "npy/f.npy")
    assert served(m, "f").data.tolist() == [1, 1] and n_steps(m) == 1
    assert names(m / "npy") == ["f.npy", "h.npy", "q.npy"]


@pytest.mark.parametrize("architecture", ["llama", "qwen3moe"])
def test_the_next_prompt_reads_only_what_changed(tmp_path, mount, ggufs, architecture):
    model = models.tiny(tmp_path / "m.gguf", architecture, "Q8_0", n_layers=12, width=256, ffn=256)
    m, options = mount(model, f"overlay={tmp_path}/edits"), {"temperature": 0, "max_tokens": 8}
    talk, path = Talk(m, **options, ignore_eos=True), m / "npy/blk.0.attn_output.weight.npy"
    first = talk.ask("a b c")
    np.save(path, 30 * np.load(path))
    changed = talk.ask("a b c")
    command = "run", "-o", "temperature=0,max_tokens=8,ignore_eos=true", m / "model.gguf", "a b c"
    assert first != changed == ggufs(*command).stdout.decode()[:-1]
    (m / "ctl").write_text("undo")
    before = m.bytes_read()
    assert talk.ask("a b c") == first
    assert m.bytes_read() - before < model.stat().st_size / 20


def test_no_spool_outlasts_its_file(m):
    for seed in range(3):
        np.save(m / "npy/f.npy", noise(3, seed=seed))
    fds = f"/proc/{m.pid}/fd"
    eventually(lambda: b".spool" not in run("ls", "-l", fds, check=False).stdout)
    assert names(m.model.parent) == ["edits", "edits.data", "m.gguf", "mnt0"]
