"""`ggufs check` against llama.cpp: each fault is shown to do there what its finding says."""

import json
import re
import shutil

import pytest

from tools import models, mutations
from tools.craft import Tensor
from tools.faults import (
    HARMLESS,
    LOADED,
    PRE,
    REFUSED,
    RUN_WRONGLY,
    add_tensors,
    alter,
    assert_only,
    bpe,
    drop,
    drop_tensors,
    put,
    twins,
)
from tools.paths import GGUFS, ROOT
from tools.patient import SCORES, TOKENS, Patient
from tools.running import run
from tools.specimens import write_shards
from tools.vocabularies import random_text, vocabulary_for


@pytest.mark.parametrize("finding", REFUSED)
def test_what_llama_cpp_refuses_is_found(tmp_path, findings, behaviour, finding):
    _, spoiled = twins(tmp_path, REFUSED[finding])
    assert behaviour(spoiled) is None
    assert_only(findings(spoiled), finding)


def test_a_template_that_stops_llama_server_is_found(tmp_path, findings, llama):
    healthy, spoiled = twins(tmp_path, put("tokenizer.chat_template", "string", "{% if"))
    assert llama.ask_server(healthy, "/tokenize", content="a")
    assert llama.ask_server(spoiled, "/tokenize", content="a") is None
    assert_only(findings(spoiled), "error: the template .* does not parse")


@pytest.mark.parametrize("finding", RUN_WRONGLY)
def test_what_llama_cpp_runs_wrongly_is_found(tmp_path, findings, behaviour, finding):
    healthy, spoiled = twins(tmp_path, RUN_WRONGLY[finding])
    assert behaviour(spoiled) not in (None, behaviour(healthy))
    assert_only(findings(spoiled), finding)


@pytest.mark.parametrize("finding", LOADED)
def test_what_llama_cpp_loads_is_only_a_warning(tmp_path, findings, behaviour, finding):
    _, spoiled = twins(tmp_path, LOADED[finding])
    assert behaviour(spoiled)
    assert_only(findings(spoiled), finding)


@pytest.mark.parametrize("oddity", HARMLESS)
def test_what_llama_cpp_takes_is_no_finding(tmp_path, findings, behaviour, oddity):
    for model in twins(tmp_path, HARMLESS[oddity]):
        assert behaviour(model)
        assert findings(model) == []


def test_whole_numbers_as_scores_are_sound(tmp_path, findings, ggufs, llama):
    text = random_text(seed=1, n_fragments=500)
    floats = vocabulary_for(tmp_path / "floats.gguf", text, "llama")
    model = shutil.copy(floats, tmp_path / "m.gguf")
    keys = json.loads(ggufs("cat", model, "metadata.json").stdout)
    keys[SCORES] = {"type": "i32[]", "value": [int(score) for score in keys[SCORES]["value"]]}
    ggufs("put", model, "metadata.json", input=json.dumps(keys))
    assert_only(findings(model), "warning: .* misreads it in b9222, though the current one takes")
    ours = ggufs("tokenize", model, input=text).stdout
    assert (
        list(map(int, ours.split())) == llama.tokenize(floats, text) != llama.tokenize(model, text)
    )


def test_an_emptied_vocabulary_is_found_without_tensors(tmp_path, findings, ggufs):
    model = vocabulary_for(tmp_path / "m.gguf", "a b", "llama")
    ggufs("put", model, f"metadata/{TOKENS}", input="")
    assert_only(findings(model), "error: tokenizer.ggml.tokens is empty")


def strict_keys():
    """The names in the rows of our table that say that llama.cpp refuses any other type."""
    table = (ROOT / "gguf/keys.c").read_text()
    for row in re.findall(r'\{((?:"[^"]+"\s*)+),[^{}]*?GGUF_DEMAND_REFUSES', table):
        for pattern in row.replace('"', "").split():
            yield pattern.replace("A.", "llama.").replace("*", "pre")


def test_types_are_demanded_as_llama_cpp_demands_them(tmp_path, findings, behaviour):
    names = list(strict_keys())
    assert len(names) > 40
    misjudged = []
    for name in names:
        _, spoiled = twins(tmp_path, put(name, "u64", 1))
        is_found = f"error: key '{name}' is u64, but" in "".join(findings(spoiled))
        misjudged += [name] if behaviour(spoiled) or not is_found else []
    assert misjudged == []


def test_no_lost_key_or_tensor_goes_unnoticed(tmp_path, findings, behaviour):
    losses = {name: drop(name) for name in Patient().keys}
    losses |= {name: lambda p, name=name: p.tensors.pop(name) for name in Patient().tensors}
    losses["wrong shape"] = alter("blk.0.attn_k", dims=[16, 64])
    losses["too few layers"] = put("llama.block_count", "u32", 2)
    misjudged = []
    for loss, spoil in losses.items():
        _, spoiled = twins(tmp_path, spoil)
        is_error = any(line.startswith("error") for line in findings(spoiled))
        misjudged += [loss] if is_error != (behaviour(spoiled) is None) else []
    assert misjudged == []


def test_files_that_llama_cpp_cannot_join_are_found(tmp_path, findings, behaviour):
    patient = Patient()
    keys, tensors = (
        [(name, *entry) for name, entry in patient.keys.items()],
        patient.tensors.values(),
    )
    tensors = list(tensors)
    first, second = write_shards(tmp_path, [tensors[:3], tensors[3:]], keys)
    assert behaviour(first) and findings(second) == []
    whole = patient.encode()
    (tmp_path / "p.gguf.part2of2").write_bytes(whole[9000:])
    files = {
        "joined.gguf": (first.read_bytes() + second.read_bytes(), "2 shards joined by cat"),
        "cut.gguf": (whole[:-100], "100 bytes are missing"),
        "p.gguf.part1of2": (whole[:9000], "cut into 2 pieces"),
        "page.gguf": (b"<!DOCTYPE html>", "a saved web page"),
        second.name: (b"", "the file is empty"),
    }
    for name, (content, words) in files.items():
        (tmp_path / name).write_bytes(content)
        assert behaviour(tmp_path / name) is None
        assert_only(findings(tmp_path / name), f"error: .*{words}")
    second.unlink()
    assert behaviour(first) is None
    assert_only(findings(first), f"error: shard 2 of 2 '{second.name}' is missing")


@pytest.mark.parametrize("architecture", models.ARCHITECTURES | models.ENCODERS)
def test_every_architecture_is_healthy(tmp_path, findings, architecture):
    for vocabulary in "spm", "bpe":
        model = models.tiny(tmp_path / "m.gguf", architecture, vocabulary=vocabulary)
        assert findings(model) == []


def test_real_models_are_healthy(real_model, real_gemma, findings):
    assert findings(real_model) == findings(real_gemma) == []


def test_public_vocabularies_have_no_error(samples, findings):
    found = {path.name: findings(path) for path in (samples / "vocab").glob("*.gguf")}
    assert found and not any(found.values()), found


def test_what_is_only_newer_is_no_finding(tmp_path, findings):
    patient = Patient()
    patient.keys = {name.replace("llama.", "next9."): key for name, key in patient.keys.items()}
    patient.keys["general.architecture"] = ("string", "next9")
    patient.tensors["new"] = Tensor("blk.0.novelty.weight", [1])
    assert findings(patient.write(tmp_path / "m.gguf")) == []


def as_unknown(model):
    model.keys = {name.replace("smollm3.", "next9."): key for name, key in model.keys.items()}
    model.keys["general.architecture"] = ("string", "next9")


def pad_embedding(model):
    model.put("token_embd.weight", [1], [64, 448])


NEXTN = put("next9.nextn_predict_layers", "u32", 1)
IN_GENERAL = {
    "error: .* is 5 but only 4 layers": [put("next9.block_count", "u32", 5)],
    "error: .* is 3 but there are tensors up to blk.3": [put("next9.block_count", "u32", 3)],
    "error: layer 2 has no tensors": [drop_tensors("blk.2.")],
    "error: 2 tensors, .* bundled projector": [add_tensors("a.conv1d.1.weight", "mm.a.fc.weight")],
    "warning: .* counts 1 for prediction": [NEXTN, drop_tensors("blk.3.")],
    "warning: .* has 400 tokens but .* rows for 448": [pad_embedding],
    "error: .*sections' has 3 elements": [put("next9.rope.dimension_sections", "i32[]", [4, 2, 2])],
}
SOUND_IN_GENERAL = {
    "a draft head": [NEXTN, *(drop_tensors(f"blk.{layer}.") for layer in range(3))],
    "a pruned layer": [
        put("next9.feed_forward_length", "i32[]", [96, 0, 96, 96]),
        drop_tensors("blk.1."),
    ],
    "a padded embedding": [pad_embedding, put("next9.vocab_size_unpadded", "u32", 400)],
}


def unknown_model(path, spoils):
    model = mutations.healthy("smollm3").copy()
    for spoil in as_unknown, *spoils:
        spoil(model)
    return model.write(path)


@pytest.mark.parametrize("finding", IN_GENERAL)
def test_what_holds_for_any_architecture(tmp_path, findings, finding):
    assert_only(findings(unknown_model(tmp_path / "m.gguf", IN_GENERAL[finding])), finding)


@pytest.mark.parametrize("oddity", SOUND_IN_GENERAL)
def test_what_some_architectures_have_is_no_finding(tmp_path, findings, oddity):
    assert findings(unknown_model(tmp_path / "m.gguf", SOUND_IN_GENERAL[oddity])) == []


def test_pretokenizers_are_known_as_llama_cpp_knows_them(tmp_path, ggufs, llama):
    table = (ROOT / "gguf/check/vocabulary_names.c").read_text().split('"tokenizer.ggml.pre",')[1]
    older, newer = (
        "".join(re.findall('(?m)^ *"([^"]*)', part)).split() for part in table.split('",\n')[:2]
    )
    assert len(older) > 70 and len(newer) > 20
    paths = []
    for name in older + newer:
        patient = bpe(lambda _: None).make()
        patient.keys[PRE] = ("string", name)
        paths.append(patient.write(tmp_path / name))
    lines = ggufs("check", *paths).stdout.decode().splitlines()
    assert [line.split(": ")[0] for line in lines] == [str(tmp_path / name) for name in newer]
    assert all("b9222 refuses" in line and "misspelt" not in line for line in lines)
    assert all(llama.loads(tmp_path / name) == (name in older) for name in (older + newer)[::9])


SAMPLES = {
    "dropped-prediction-layer": "warning: .*b9222 refuses.*lower it to 2 and remove .*nextn",
    "three-rope-sections": "error: .*rope.dimension_sections.*append 0",
    "bundled-vision": "error: 10 tensors.* bundled projector",
    "half-precision-norms": "error: .*aborts on norms",
    "lora-with-stray-tensor": "error: tensor 'rope_freqs.weight' is neither lora_a nor lora_b",
    "turn-markers-typed-normal": "error: .*'<start_of_turn>'.*write type 3",
    "turn-end-is-no-end-token": r"error: .*'<\|fin\|>', which stops nothing",
    "template-drops-the-message": "error: the user's message is not in the output",
    "template-is-a-name": "warning: .*only the name chatml",
    "nan-weight": "error: .*'blk.1.ffn_down.weight'",
    "sound-qwen35-fused": "$",
    "sound-qwen35-apart": "$",
    "sound-integer-scores": "warning: .*b9222",
    "sound-cache-scales": "warning: .*b9222",
}


def test_the_samples_give_their_right_results(samples, findings):
    for name, pattern in SAMPLES.items():
        lines = findings(samples / f"diagnosis/{name}.gguf", "--data")
        assert re.match(pattern, "\n".join(lines)), (name, lines)


def test_only_the_header_is_read(tmp_path, ggufs):
    model = models.tiny(tmp_path / "m.gguf", template=models.CHATML, n_vocab=40000)
    calls = "read,pread64,preadv,preadv2,mmap,splice"
    traced = run("strace", "-f", "-qq", "-e", f"trace={calls}", "-P", model, GGUFS, "check", model)
    n_read = sum(map(int, re.findall(r"(?m)= (\d+)$", traced.stderr.decode())))
    n_header = int(ggufs("cat", model, "info/data_offset").stdout)
    assert n_header <= n_read < 2 * n_header < model.stat().st_size / 8
    assert b"mmap" not in traced.stderr
