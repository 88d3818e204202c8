"""Installations work with the checkout gone."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tools import models
from tools.mounting import Mount
from tools.paths import BUILD, ROOT
from tools.running import ggufs, run

INSTALLED = ["bin/ggufs", "share/bash-completion/completions/ggufs", "share/man/man1/ggufs.1"]


def files_under(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def checkout(tmp_path):
    """A copy of the sources, with the objects so that it need not compile again."""
    copy = tmp_path / "checkout"
    (copy / "build").mkdir(parents=True)
    sources = ["fs", "gguf", "infer", "tests", "docs", "Makefile", "README.md", "LICENSE"]
    run("cp", "-a", *sources, copy, cwd=ROOT)
    run("cp", "-a", "fs", "gguf", "infer", "libggufs.a", "ggufs", copy / "build", cwd=BUILD)
    return copy


def do_the_main_job(binary, folder):
    model = models.tiny(folder / "m.gguf")
    options = "temperature=0,max_tokens=8,ignore_eos"
    with Mount(model, folder / "mnt", options, binary=binary) as mounted:
        (mounted / "metadata/general.name").write_text("Installed\n")
        (mounted / "infer/prompt").write_text("a b c")
        answer = (mounted / "infer/response").read_bytes()
        mounted.unmount()
    assert answer == ggufs("run", "-o", options, model, "a b c").stdout != b"\n"
    assert ggufs("cat", model, "metadata/general.name").stdout == b"Installed\n"


def test_install_and_uninstall(checkout, tmp_path):
    places = f"DESTDIR={tmp_path}/a root", "PREFIX=/opt/x"
    prefix = tmp_path / "a root/opt/x"
    run("make", "-C", checkout, "install", *places)
    assert files_under(prefix) == INSTALLED
    checkout.rename(tmp_path / "gone")
    do_the_main_job(prefix / "bin/ggufs", tmp_path)
    run("make", "-C", tmp_path / "gone", "uninstall", *places)
    assert files_under(prefix) == []


def test_debian_package(checkout, tmp_path):
    run("make", "-C", checkout, "deb")
    (package,) = (checkout / "build").glob("ggufs_*.deb")
    depends = run("dpkg-deb", "-f", package, "Depends").stdout.decode()
    for name in ["fuse3", "libfuse3-", "libopenblas0", "libpcre2-8", "libjansson", "libutf8proc"]:
        assert re.search(rf"(^|, ){name}", depends), depends
    assert "libedit2" in depends and "libmicrohttpd12" in depends
    assert b"rwxr-xr-x root/root" in run("dpkg-deb", "-c", package).stdout
    run("dpkg-deb", "-x", package, tmp_path / "root")
    shutil.rmtree(checkout)
    do_the_main_job(tmp_path / "root/usr/bin/ggufs", tmp_path)


def check_libraries(*settings, **environment):
    command = "make", "-s", "-C", ROOT, "libraries", *settings
    done = run(*command, env=os.environ | environment, check=False)
    return done.returncode, done.stderr.decode()


@pytest.mark.parametrize(
    ("package", "old", "needed"),
    [("fuse3", "3.10.5", "3.14"), ("libpcre2-8", "10.39", "10.40"), ("jansson", "2.13.1", "2.14")],
)
def test_the_build_names_a_library_that_is_too_old(tmp_path, package, old, needed):
    (tmp_path / f"{package}.pc").write_text(f"Name: {package}\nDescription: x\nVersion: {old}\n")
    status, complaint = check_libraries(PKG_CONFIG_PATH=tmp_path)
    assert status == 2
    assert all(word in complaint for word in (package, old, needed, "make deps")), complaint


def test_the_build_names_a_glibc_that_is_too_old(tmp_path):
    older = "#include_next <features.h>\n#undef __GLIBC_MINOR__\n#define __GLIBC_MINOR__ 31\n"
    (tmp_path / "features.h").write_text(older)
    status, complaint = check_libraries(f"CPPFLAGS=-I{tmp_path}")
    assert status == 2 and "glibc 2.34 or later" in complaint


def test_the_build_needs_no_openblas_pc(tmp_path):
    folders = run("pkg-config", "--variable=pc_path", "pkg-config").stdout.decode().strip()
    for folder in folders.split(":"):
        for found in Path(folder).glob("*.pc"):
            if "blas" not in found.name:
                shutil.copy(found, tmp_path)
    assert check_libraries(PKG_CONFIG_LIBDIR=tmp_path) == (0, "")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may call mount")
def test_mount_t(checkout, tmp_path):
    """mount(8) searches fixed folders, so the test installs within a mount namespace."""
    script = """
        mount -t tmpfs none /usr/local/bin
        make -s -C "$1" install DESTDIR="$1/root" PREFIX=
        cp "$1/root/bin/ggufs" /usr/local/bin
        mount -t fuse.ggufs -o ro,noatime,nofail,temperature=0 "$2" "$3"
        trap 'umount "$3"' EXIT
        cat "$3/metadata/general.name" "$3/infer/options/temperature"
        findmnt -no FSTYPE "$3"
    """
    (tmp_path / "mnt").mkdir()
    arguments = checkout, models.tiny(tmp_path / "m.gguf"), tmp_path / "mnt"
    done = run("unshare", "-m", "sh", "-ec", script, "sh", *arguments)
    assert done.stdout.split() == [b"Random", b"0.0", b"fuse.ggufs"]


def test_the_manual_names_every_command_and_option(tmp_path):
    page = run("scdoc", input=(ROOT / "docs/ggufs.1.scd").read_bytes()).stdout
    shown = run("man", "--warnings", "--nh", "-l", "-", input=page)
    assert shown.stderr == b""
    names = re.findall(r"^  (?:ggufs )?([a-z_]+)[ =]", ggufs("--help").stdout.decode(), re.M)
    assert len(names) > 30
    assert set(names) - {"ggufs"} <= set(re.findall(r"\w+", shown.stdout.decode()))


def complete(*words, cwd):
    script = """. "$1"; shift; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _ggufs "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; printf '%s\\n' "${COMPREPLY[@]}" """
    source = ROOT / "fs/package/completion.bash"
    done = run("bash", "-c", script, "bash", source, BUILD / "ggufs", *words, cwd=cwd)
    return done.stdout.decode().splitlines()


def test_completion(tmp_path):
    models.tiny(tmp_path / "m.gguf", keys={"general.$(touch ran)": "x"})
    assert complete("r", cwd=tmp_path) == ["rm", "run", "render"]
    assert complete("m", cwd=tmp_path) == ["mv", "m.gguf"]
    assert complete("c", cwd=tmp_path) == ["cat", "cp", "ctl", "check", "chat"]
    assert complete("d", cwd=tmp_path) == ["diff"]
    assert complete("s", cwd=tmp_path) == ["serve"]
    assert complete("tokenize", "--p", cwd=tmp_path) == ["--pieces"]
    assert (
        complete("-o", "li", cwd=tmp_path)
        == complete("serve", "-o", "li", cwd=tmp_path)
        == ["listen="]
    )
    assert complete("diff", "--", cwd=tmp_path) == ["--help", "--version", "--json", "--text"]
    assert complete("ctl", "m.gguf", "re", cwd=tmp_path) == ["redo", "revert", "repair"]
    assert complete("mv", "m.gguf", "a", "tensors/tok", cwd=tmp_path) == [
        "tensors/token_embd.weight"
    ]
    assert complete("-o", "ro,over", cwd=tmp_path) == ["ro,overlay="]
    assert complete("run", "-o", "top", cwd=tmp_path) == ["top_k=", "top_p="]
    assert complete("ctl", "m.gguf", "u", cwd=tmp_path) == ["undo"]
    keys = complete("cat", "m.gguf", "metadata/general.", cwd=tmp_path)
    assert {"metadata/general.name", "metadata/general.$(touch ran)"} <= set(keys)
    assert not (tmp_path / "ran").exists()
