"""Models on WSL's drvfs and on CIFS, whose oddities tests/tools/imitation.c imitates."""

import sys

import pytest

from tools.editing import LONG, NAME, cat, complaint, last_edit, model_bytes, write_model
from tools.paths import ROOT
from tools.running import run
from tools.specimens import names

# What each of them breaks.
SYMPTOMS = {
    "drvfs": "os.rename('m.gguf', 'n', src_dir_fd=os.open('.', 0)); os.fstat(fd)",
    "cifs": "fcntl.flock(fd, fcntl.LOCK_SH); os.pwrite(fd, b'x', 0)",
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("imitation") / "imitation.so"
    flags = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64"]
    run("cc", *flags, "-o", path, ROOT / "tests/tools/imitation.c")
    return path


@pytest.fixture(params=SYMPTOMS)
def kind(request):
    return request.param


@pytest.fixture
def model(kind, library, tmp_path, monkeypatch):
    (folder := tmp_path / "disk").mkdir()
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0")
    monkeypatch.setenv("IMITATING", kind)
    monkeypatch.setenv("IMITATED", str(folder))
    return write_model(folder / "m.gguf")


def test_the_imitation_has_the_fault(model, kind):
    script = f"import fcntl, os; fd = os.open('m.gguf', os.O_RDWR); {SYMPTOMS[kind]}"
    done = run(sys.executable, "-c", script, cwd=model.parent, check=False)
    assert (b"FileNotFoundError" if kind == "drvfs" else b"PermissionError") in done.stderr


@pytest.mark.parametrize("has_overlay", [False, True])
def test_edits_go_on_after_a_rewrite(model, mount, has_overlay):
    options = [f"overlay={model.parent}/edits"] * has_overlay
    mounted, weights = mount(model, *options), cat(model, "tensors/a")
    for text, way in (
        ("other", "in place"),
        (LONG, "rewrite"),
        ("x", "in place"),
        (LONG * 9, "rewrite"),
    ):
        (mounted / NAME).write_text(text)
        assert last_edit(mounted).startswith("overlay" if has_overlay else way)
        assert (mounted / "model.gguf").read_bytes().count(weights) == 1
        assert cat(model, NAME, *options).strip() == text.encode()
    flags = ["-o", *options] * has_overlay
    assert "being edited" in complaint("put", *flags, model, NAME, "rival")
    (mounted / "ctl").write_text("apply\nundo" if has_overlay else "revert")
    assert model.read_bytes() == model_bytes()
    assert names(model.parent) == ["edits"] * has_overlay + ["m.gguf"]
