"""What works on a local model works on a remote one, and fetches no more than it needs."""

import os
import pty
import subprocess

import gguf
import numpy as np
import pytest

from tools import folders, models, servers
from tools.comparing import diff, diff_json, errors_in, expected_errors
from tools.craft import Tensor, craft
from tools.editing import put
from tools.paths import GGUFS
from tools.running import TIMEOUT
from tools.specimens import ARCHITECTURE, refusal

MODEL = "hf:owner/repo"
GREEDY = "temperature=0,max_tokens=8,ignore_eos"


def test_every_command_gives_what_it_gives_locally(hub, ggufs, tmp_path):
    local = models.tiny(tmp_path / "m.gguf", template=models.CHATML, width=256, ffn=256)
    hub.push({"m.gguf": local.read_bytes()})
    views = "metadata.json", "npy/output_norm.weight.npy", "export/quantized/Q4_K_M.gguf"
    for command, *rest in [
        ("check",),
        ("ls", "tensors"),
        ("cat", *views, "export/big-endian.gguf", "info/tensors.tsv"),
        ("run", "-o", GREEDY, "a b c"),
        ("tokenize",),
    ]:
        far, near = (ggufs(command, model, *rest, input="a b") for model in (MODEL, local))
        assert far.stdout == near.stdout

    other = models.tiny(tmp_path / "other.gguf")
    ggufs("cp", MODEL, "metadata/tokenizer.chat_template", other)
    assert models.CHATML.encode() in other.read_bytes()


def test_an_overlay_edits_it_and_fits_the_downloaded_file(hub, mount, ggufs, whole, tmp_path):
    local = models.tiny(tmp_path / "m.gguf")
    hub.push({"m.gguf": local.read_bytes()})
    overlay = f"overlay={tmp_path}/edits"
    mounted = mount(MODEL, overlay, GREEDY)
    before = mounted.ask("a b c")
    (mounted / "metadata/general.name").write_text("Mine")
    path = mounted / "npy/output_norm.weight.npy"
    np.save(path, -np.load(path))
    (mounted / "infer/ctl").write_text("reset")
    assert mounted.ask("a b c") != before
    edited = (mounted / "model.gguf").read_bytes()
    mounted.unmount()
    assert whole(local, overlay) == edited != local.read_bytes()
    ggufs("pull", "-o", overlay, MODEL, tmp_path / "mine.gguf")
    assert (tmp_path / "mine.gguf").read_bytes() == edited
    refused = ggufs("ctl", "-o", overlay, MODEL, "apply", check=False)
    assert refused.returncode == 1 and b"is on the hub, and so is never written" in refused.stderr


def test_only_the_experts_that_are_used_are_fetched(server, ggufs, tmp_path):
    """The router's rows are zeros but for two, one of which wins whatever the sign."""
    sizes = {"n_layers": 1, "width": 256, "expert_ffn": 256, "n_experts": 12, "n_chosen": 1}
    router = np.zeros((12, 256), np.float32)
    router[3], router[8] = 1, -1
    plan, values = models.blueprint("qwen3moe", **sizes), {"blk.0.ffn_gate_inp.weight": router}
    local = models.write(tmp_path / "m.gguf", plan, values=values)
    url = server.put("m.gguf", local.read_bytes())
    answers = [ggufs("run", "-o", GREEDY, model, "a b c d e f").stdout for model in (local, url)]
    assert answers[0] == answers[1]

    stacks = [t for t in gguf.GGUFReader(local).tensors if "_exps" in t.name]
    assert len(stacks) == 3
    for stack in stacks:
        middles = [stack.data_offset + stack.n_bytes * (2 * i + 1) // 24 for i in range(12)]
        fetched = {i for i in range(12) if any(middles[i] in r.span for r in server.requests)}
        assert fetched and fetched <= {3, 8}


def test_diff_fetches_each_byte_once_and_only_if_it_must(hub, server, small, other, tmp_path):
    hub.push({"m.gguf": small})
    url, (a, b) = server.put("m.gguf", other), (tmp_path / name for name in "ab")
    a.write_bytes(small)
    b.write_bytes(other)
    errors = errors_in(diff_json("-o", "cache=none", MODEL, url))
    assert errors == pytest.approx(expected_errors(a, b), rel=1e-7)
    assert server.n_sent() == len(other) + 1  # the first byte also tells the size

    large = server.put("large.gguf", craft([ARCHITECTURE], [Tensor("w", bytes(20_000_000))]))
    options = f"cache=none,overlay={tmp_path}/edits"
    put(large, "metadata/general.name", "Edited", options)
    server.requests.clear()
    assert diff("-o", options, large, large).endswith("'Edited'\ntensors: 1 equal\n")
    assert server.n_sent() < 5_000_000


def test_loading_shows_progress(server, mount, tmp_path):
    local = models.tiny(tmp_path / "m.gguf", width=256, ffn=1024)
    url = server.put("m.gguf", local.read_bytes())
    server.latency = 0.05
    ours, theirs = pty.openpty()
    command = GGUFS, "run", "-o", f"{GREEDY},cache=none", url, "a"
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True, timeout=TIMEOUT)
    shown = os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert shown.startswith(b"\rreading [")
    assert shown.rpartition(b"\r\033[K")[2].startswith(b"ggufs: the answer was cut off")

    mounted = mount(url, "timeout=1000")
    n_before, server.always = len(server.requests), servers.stalling
    (mounted / "infer/prompt").write_text("a")
    server.await_request(n_before)
    assert "\nloading: " in (mounted / "info/summary").read_text()
    mounted.unmount()


def test_a_prompt_fails_without_the_network_and_works_with_it(server, mount, ggufs, tmp_path):
    local = models.tiny(tmp_path / "m.gguf")
    mounted = mount(server.put("m.gguf", local.read_bytes()), GREEDY, "retries=0")
    server.always = servers.status(503)
    (mounted / "infer/prompt").write_text("a b c")
    assert subprocess.run(["cat", mounted / "infer/response"], timeout=TIMEOUT).returncode != 0
    assert "(HTTP 503)" in mounted.errors()
    server.always = None
    (mounted / "infer/prompt").write_text("a b c")
    answer = (mounted / "infer/response").read_bytes()
    assert answer == ggufs("run", "-o", GREEDY, local, "a b c").stdout


def test_a_repository_of_safetensors_is_its_folder(hub, ggufs, whole, tmp_path):
    files = folders.sharded(folders.llama())
    local = folders.write(tmp_path / "repo", files)
    hub.push({path.name: path.read_bytes() for path in local.iterdir()} | {"onnx/x.bin": b"x"})
    ggufs("pull", MODEL, tmp_path / "m.gguf")
    assert whole(MODEL) == whole(local) == (tmp_path / "m.gguf").read_bytes()
    assert "has no GGUF, and so no tags" in refusal(ggufs, f"{MODEL}:Q8_0")

    hub.push({"config.json": (local / "config.json").read_bytes(), "pytorch_model.bin": b"x"})
    assert "'pytorch_model.bin' is a pickle" in refusal(ggufs, MODEL)


def test_an_export_fetches_scattered_experts_once_and_in_large_requests(hub, ggufs, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_local_experts": 24}
    files = folders.llama(architectures=["MixtralForCausalLM"], num_experts_per_tok=2, **sizes)
    local = folders.write(tmp_path / "repo", files)
    hub.push({path.name: path.read_bytes() for path in local.iterdir()})
    path = "export/quantized/Q8_0.gguf"
    assert ggufs("cat", "-o", "cache=none", MODEL, path).stdout == ggufs("cat", local, path).stdout
    assert hub.cdn.n_sent() < 1.25 * (local / "model.safetensors").stat().st_size
    assert len(hub.cdn.requests) < 160
