"""Hugging Face: addresses, tags, revisions, the token, and its client's cache."""

import json
import os
import sys

import pytest

from tools.craft import Tensor, craft
from tools.running import run
from tools.servers import status
from tools.specimens import ARCHITECTURE, craft_shards, numbered_tensors, refusal

TOKEN = "hf_topsecret"
PATHS = [
    "m-BF16.gguf",
    "m-F16.gguf",
    "m-Q4_K.gguf",
    "m-Q4_K_M.gguf",
    "m-UD-Q2_K_XL.gguf",
    "m.Q8_0.gguf",
    "a-mmproj-Q5_0.gguf",
    "a-imatrix-Q4_K_M.gguf",
    "sub dir/m#1%-Q3_K.gguf",
]


def named(name):
    return craft([ARCHITECTURE, ("general.name", "string", name)], [Tensor("t", bytes(32))])


@pytest.fixture
def name_of(ggufs):
    return lambda model: ggufs("cat", model, "metadata/general.name").stdout.decode().rstrip("\n")


@pytest.fixture
def quants(hub):
    hub.page_size = 3
    hub.push({"README.md": b"Hello"} | {path: named(path) for path in PATHS})


def test_the_forms_of_an_address(hub, quants, name_of):
    old = hub.push({"old.gguf": named("old")}, "a/branch")
    hub.push({"pr.gguf": named("pr")}, "refs/pr/1")
    expected = {
        "hf:owner/repo": "m-Q4_K_M.gguf",
        "hf:owner/repo:Q4_K": "m-Q4_K.gguf",
        "hf:owner/repo:f16": "m-F16.gguf",
        "hf:owner/repo:UD-Q2_K_XL": "m-UD-Q2_K_XL.gguf",
        "hf:owner/repo:m.Q8_0.gguf": "m.Q8_0.gguf",
        "HF:owner/repo@main:Q8_0 ": "m.Q8_0.gguf",
        "hf:owner/repo/a-mmproj-Q5_0.gguf": "a-mmproj-Q5_0.gguf",
        "hf:owner/repo/sub dir/": PATHS[-1],
        f"hf:owner/repo@main/{PATHS[-1]}": PATHS[-1],
        f"hf:owner/repo@{old}": "old",
        "hf:owner/repo@a%2Fbranch/old.gguf": "old",
        "hf:owner/repo@refs/pr/1/pr.gguf": "pr",
        "hf://owner/repo/m-F16.gguf": "m-F16.gguf",
        "hf.co/owner/repo:BF16": "m-BF16.gguf",
        "hf.co/owner/repo:latest": "m-Q4_K_M.gguf",
        "https://huggingface.co/owner/repo": "m-Q4_K_M.gguf",
        "https://huggingface.co/owner/repo/blob/main/m-F16.gguf": "m-F16.gguf",
        "https://huggingface.co/owner/repo/tree/main/sub%20dir": PATHS[-1],
        f"{hub.url}/owner/repo/resolve/main/sub%20dir/m%231%25-Q3_K.gguf?download=true": PATHS[-1],
    }
    assert {address: name_of(address) for address in expected} == expected


def test_without_a_tag_the_usual_types_come_first(hub, name_of):
    for paths in ["a-F16.gguf", "b-Q8_0.gguf"], ["mmproj.gguf", "z.gguf"]:
        hub.push({path: named(path) for path in paths})
        assert name_of("hf:owner/repo") == paths[1]


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("hf:owner/repo:Q5_0", "choose one of: BF16 F16 Q4_K Q4_K_M Q2_K_XL Q8_0 Q3_K\n"),
        ("hf:owner/repo/m-f16.gguf", "names no file of the repository"),
        ("hf:owner/repo/README.md", "not a GGUF model"),
        ("hf:owner/repo@nope", "has no such revision"),
        ("hf:owner/other", "no such repository, or it is private"),
        ("hf:gpt2", "write hf:OWNER/REPO"),
        ("hf:../repo", "write hf:OWNER/REPO"),
        ("hf:owner/repo@..%2F..%2Fx", "write hf:OWNER/REPO"),
    ],
)
def test_a_wrong_address(quants, ggufs, address, words):
    assert words in refusal(ggufs, address)


@pytest.mark.parametrize(
    ("listing", "words"),
    [
        ("<html>", "no JSON array"),
        ([{"path": "m.gguf"}], "has no size"),
        ([{"path": "m.gguf", "size": -1}], "has no size"),
        ([{"path": "../../m.gguf", "size": 1}], "no plain path"),
        ([{"path": "/m.gguf", "size": 1}], "no plain path"),
        ([{"path": "m" * 1025, "size": 1}], "at most 1,024 bytes"),
        ([{"path": "m", "size": 1}] * 100_001, "limit of 100,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_listing(hub, quants, ggufs, listing, words):
    hub.faults = [hub.answer, lambda it: it.reply(200, body=json.dumps(listing).encode())]
    assert words in refusal(ggufs, "hf:owner/repo")


def test_pages_without_end(hub, quants, ggufs):
    hub.faults, hub.always = (
        [hub.answer],
        lambda it: it.reply(200, {"Link": '<?a>; rel="next"'}, b"[]"),
    )
    assert "limit of 2000 pages" in refusal(ggufs, "hf:owner/repo")


def test_a_servers_names_are_no_paths(hub, small, other, whole, ggufs, tmp_path):
    blobs = tmp_path / "cache/huggingface/hub/models--owner--repo/blobs"
    blobs.mkdir(parents=True)
    (blobs.parent / ("x" * 61)).write_bytes(other)
    hub.push({"m.gguf": small}, digests={"m.gguf": "../" + "x" * 61})
    hub.always = lambda it: it.send_file(small) if "resolve" in it.path else hub.answer(it)
    assert whole("hf:owner/repo") == small
    hub.always = lambda it: it.reply(200, body=b'{"sha": "../../x"}')
    assert "names no commit" in refusal(ggufs, "hf:owner/repo")


def test_shards_in_a_folder(hub, whole, ggufs):
    tensors = numbered_tensors(3)
    shards = craft_shards([[tensor] for tensor in tensors])
    files = {f"Q6_K/m-Q6_K-0000{i + 1}-of-00003.gguf": shard for i, shard in enumerate(shards)}
    hub.push(files)
    assert whole("hf:owner/repo:Q6_K") == craft([ARCHITECTURE], tensors)
    assert "choose one of: Q6_K\n" in refusal(ggufs, "hf:owner/repo:F16")
    hub.push(dict(list(files.items())[:2]))
    assert "shard 3 of 3 is missing" in refusal(ggufs, "hf:owner/repo")


def test_a_push_does_not_reach_a_mount(hub, small, other, mount, whole):
    commit = hub.push({"m.gguf": small})
    mounted = mount("hf:owner/repo")
    hub.push({"m.gguf": other})
    hub.cdn.signature += 1
    assert (mounted / "model.gguf").read_bytes() == small
    assert f"source: hf:owner/repo\nrevision: {commit}\n" in (mounted / "info/summary").read_text()
    assert whole("hf:owner/repo") == other


def test_other_content_under_the_same_commit_is_refused(hub, small, other, mount):
    commit = hub.push({"m.gguf": small})
    mounted = mount("hf:owner/repo")
    hub.digests[commit, "m.gguf"] = hub.digests[hub.push({"m.gguf": other}), "m.gguf"]
    hub.cdn.signature += 1
    with pytest.raises(OSError):
        (mounted / "tensors/t2").read_bytes()
    assert "has changed on the server" in mounted.errors()


def test_a_signature_is_reused_and_renewed(hub, large, mount, ggufs):
    def n_signed():
        return sum("/resolve/" in request.path for request in hub.requests)

    hub.push({"m.gguf": large})
    mounted = mount("hf:owner/repo", "retries=0")
    assert (mounted / "tensors/t0").read_bytes() in large
    assert n_signed() == 1 and len(hub.cdn.requests) > 10
    hub.cdn.signature += 1
    assert (mounted / "model.gguf").read_bytes() == large
    assert n_signed() > 1
    hub.cdn.always = status(403)
    sentence = refusal(ggufs, "hf:owner/repo", "cache=none")
    assert "(HTTP 403)" in sentence and "secret" not in sentence


@pytest.mark.parametrize(
    "place", ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HOME", None]
)
def test_the_token_goes_to_the_hub_alone(hub, small, whole, ranges, tmp_path, monkeypatch, place):
    hub.push({"m.gguf": small})
    hub.token = TOKEN
    folder = tmp_path / ("home" if place else "cache/huggingface")
    folder.mkdir(parents=True)
    (folder / "token").write_text(f"\ufeff{TOKEN} \r\n")
    if place:
        values = {"HF_TOKEN_PATH": folder / "token", "HF_HOME": folder}
        monkeypatch.setenv(place, str(values.get(place, f" {TOKEN}\n")))
    assert whole("hf:owner/repo") == small
    assert hub.cdn.requests and not any("Authorization" in r.headers for r in hub.cdn.requests)
    assert not any(TOKEN.encode() in path.read_bytes() for path in ranges.iterdir())


def test_the_token_is_in_no_message_and_no_other_request(hub, server, quants, ggufs, monkeypatch):
    hub.token = "another"
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert "gated; accept its terms" in refusal(ggufs, "hf:owner/repo")
    hub.faults = [status(401, X_Error_Message=f"Bad token {TOKEN}")]
    assert TOKEN not in refusal(ggufs, "hf:owner/repo")

    hub.requests.clear()
    server.always = status(302, Location=f"{hub.url}/owner/repo/resolve/main/m-F16.gguf")
    refusal(ggufs, f"{server.url}/m.gguf")
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes")
    refusal(ggufs, "hf:owner/repo")
    assert not any("Authorization" in r.headers for r in hub.requests + server.requests)

    monkeypatch.delenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\r\nX-Other: 1")
    sentence = refusal(ggufs, "hf:owner/repo")
    assert "HF_TOKEN holds more than a token" in sentence and TOKEN not in sentence


def test_what_its_own_client_downloaded_is_used(hub, small, whole, ggufs, ranges, monkeypatch):
    hub.push({"m-Q8_0.gguf": small, "m-F16.gguf": named("absent")})
    script = "import huggingface_hub as h; h.hf_hub_download('owner/repo', 'm-Q8_0.gguf')"
    run(sys.executable, "-c", script, env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"})
    hub.requests.clear()
    hub.cdn.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "True")
    assert whole("hf:owner/repo") == small
    assert "the cached part of hf:owner/repo has no tag" in refusal(ggufs, "hf:owner/repo:F16")
    assert not hub.requests
    monkeypatch.delenv("HF_HUB_OFFLINE")
    assert whole("hf:owner/repo") == small
    assert b"fetched: 100.0%" in ggufs("cat", "hf:owner/repo", "info/summary").stdout
    assert not hub.cdn.requests and not list(ranges.glob("*.0"))
    edit = ggufs("put", "-o", "in_place", "hf:owner/repo", "metadata/x", "1", check=False)
    assert b"is on the hub, and so is never written" in edit.stderr


def test_offline_mode_asks_nothing(hub, small, whole, ggufs, monkeypatch):
    hub.push({"m.gguf": small})
    ggufs("ls", "hf:owner/repo")
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert ggufs("ls", "hf:owner/repo", "tensors").stdout == b"t0\nt1\nt2\n"
    lacking = ggufs("cat", "hf:owner/repo", "tensors/t2", check=False)
    assert lacking.returncode == 1 and b"HF_HUB_OFFLINE is set" in lacking.stderr
    assert "is in no cache, and HF_HUB_OFFLINE is set" in refusal(ggufs, "hf:owner/other")
    assert not hub.requests
