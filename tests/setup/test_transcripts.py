"""The transcripts in the README and the recipes are true of the demo's model."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tools.mounting import is_mounted
from tools.paths import GGUFS, ROOT
from tools.running import run

PAGES = [ROOT / "README.md", ROOT / "docs/recipes.md"]


def steps(page):
    for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.S):
        yield from re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M)


@pytest.fixture
def folder(tmp_path, hub_model):
    shutil.copy(hub_model, tmp_path / "model.gguf")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    yield tmp_path
    left = [path for path in tmp_path.iterdir() if is_mounted(path)]
    for path in left:
        run("fusermount3", "-uz", path)
    assert not left


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_transcript(page, folder):
    environment = os.environ | {
        "PATH": f"{GGUFS.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    }
    assert list(steps(page))
    for command, expected in steps(page):
        shown = run("bash", "-ec", command, cwd=folder, env=environment).stdout.decode()
        pattern = ".*".join(map(re.escape, expected.split("...")))
        assert re.fullmatch(pattern, shown), f"$ {command}\n{shown}"


def test_links_lead_somewhere():
    links = [
        (page, target)
        for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
        for target in re.findall(r"\]\((?!https:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not (link[0].parent / link[1]).exists()] == []
