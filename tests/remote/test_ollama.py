"""A model in Ollama's store."""

import hashlib
import json

import pytest

from tools.specimens import refusal


@pytest.fixture
def store(tmp_path, monkeypatch):
    """store(path, layers) writes a manifest and its blobs, and returns the manifest's path."""
    folder = tmp_path / "a [home]/.ollama/models"
    monkeypatch.setenv("OLLAMA_MODELS", str(folder))

    def add(path, **contents):
        layers = []
        (folder / "blobs").mkdir(parents=True, exist_ok=True)
        for role, content in contents.items():
            digest = hashlib.sha256(content).hexdigest()
            (folder / f"blobs/sha256-{digest}").write_bytes(content)
            kind = f"application/vnd.ollama.image.{role}"
            layers.append({"mediaType": kind, "digest": f"sha256:{digest}", "size": len(content)})
        (manifest := folder / "manifests" / path).parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
        return manifest

    return add


def test_names(store, small, other, whole, tmp_path, monkeypatch):
    store("registry.ollama.ai/library/llama3.2/latest", license=b"Free", model=small)
    store("registry.ollama.ai/library/llama3.2/1b-q4_K_M", model=other)
    store("registry.ollama.ai/me/mine/latest", model=other)
    store("hf.co/Owner/Repo/Q8_0", model=small)
    assert whole("ollama:llama3.2") == whole("ollama:hf.co/owner/repo:q8_0") == small
    monkeypatch.delenv("OLLAMA_MODELS")
    monkeypatch.setenv("HOME", str(tmp_path / "a [home]"))
    assert whole("ollama:Llama3.2:1B-Q4_K_M") == whole("ollama:me/mine") == other


def test_it_is_only_read(store, small, mount, ggufs, tmp_path):
    store("registry.ollama.ai/library/m/latest", model=small, template=b"{{ .Prompt }}")
    mounted = mount("ollama:m", "in_place")
    assert "not what Ollama keeps beside it (template)" in mounted.stderr
    assert "is in Ollama's store, and so is never written" in mounted.stderr
    assert "source: ollama:m\nfetched: 100.0%" in (mounted / "info/summary").read_text()
    ggufs("put", "-o", f"overlay={tmp_path}/edits", "ollama:m", "metadata/general.name", "Mine")
    assert (mounted / "model.gguf").read_bytes() == small


def test_pull_checks_the_blob(store, small, other, ggufs, tmp_path):
    manifest = store("registry.ollama.ai/library/m/latest", model=small)
    ggufs("pull", "ollama:m", tmp_path / "m.gguf")
    assert (tmp_path / "m.gguf").read_bytes() == small
    (blob,) = manifest.parents[4].glob("blobs/*")
    blob.write_bytes(other)
    assert f"after removing {blob}".encode() in ggufs("pull", "ollama:m", check=False).stderr


def test_refusals(store, small, ggufs):
    manifest = store("registry.ollama.ai/library/m/latest", tensor=b"x")
    assert "has no GGUF" in refusal(ggufs, "ollama:m")
    assert "run ollama pull m:7b" in refusal(ggufs, "ollama:m:7b")
    for name in "", "*", "../m", "m:..", "m:", "a/b/c/d":
        assert "is no name of Ollama's" in refusal(ggufs, f"ollama:{name}")
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:/../../m"}
    for text in "{", "[]", json.dumps({"layers": [layer]}):
        manifest.write_text(text)
        assert "is damaged; run ollama pull again" in refusal(ggufs, "ollama:m")
