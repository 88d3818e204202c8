"""`ggufs check` against llama.cpp: each fault is shown to do there what its finding says."""

import json
import re
import resource
import shutil

import pytest

from tools import models
from tools.craft import Tensor
from tools.paths import ROOT
from tools.patient import MERGES, SCORES, TOKENS, TYPES, Patient, byte_pair_keys
from tools.running import run
from tools.specimens import write_shards
from tools.vocabularies import random_text, vocabulary_for

EOS = "tokenizer.ggml.eos_token_id"
PRE = "tokenizer.ggml.pre"
SUPPRESSED = "tokenizer.ggml.suppress_tokens"
PROMPT = "a abc 's 12345,,"


@pytest.fixture
def findings(ggufs):
    def check(model):
        done = ggufs("check", model, check=False)
        lines = done.stdout.decode().splitlines()
        assert all(re.fullmatch("(error|warning): .+; .+", line) for line in lines), lines
        assert done.returncode == any(line.startswith("error") for line in lines)
        assert done.stderr == b""
        return lines

    return check


@pytest.fixture
def behaviour(llama):
    """What llama.cpp makes of a model: its tokens and its answer, or None if it fails."""

    def no_core():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def observe(model):
        done = llama.continued(model, PROMPT, 8, check=False, preexec_fn=no_core)
        return (llama.tokenize(model, PROMPT), done.stdout) if done.returncode == 0 else None

    return observe


def put(name, type_name, value):
    return lambda patient: patient.keys.update({name: (type_name, value)})


def drop(name):
    return lambda patient: patient.keys.pop(name)


def edit(name, change, type_name=None):
    return lambda p: put(name, type_name or p.keys[name][0], change(p[name]))(p)


def replace(name, old, new):
    return edit(name, lambda elements: [new if e == old else e for e in elements])


def add(tensor):
    return lambda patient: patient.tensors.update(extra=tensor)


def alter(name, **fields):
    return lambda patient: vars(patient.tensors[name]).update(fields)


def store(**options):
    return lambda patient: patient.options.update(options)


def bpe(spoil):
    spoil.tokenizer = byte_pair_keys
    return spoil


def append_token(patient):
    for name, element in (TOKENS, "new"), (SCORES, 0), (TYPES, 1):
        patient[name].append(element)


REFUSED = {
    "error: the file is GGUF version 1": store(version=1),
    "warning: the file is GGUF version 4": store(version=4),
    "error: the file starts with 'FUGG'": store(order=">", magic=b"FUGG"),
    "warning: the file is big-endian": store(order=">"),
    "error: general.alignment is 24": put("general.alignment", "u32", 24),
    "error: general.alignment is 0": put("general.alignment", "u32", 0),
    "error: key 'general.name' is there twice": lambda p: p.more_keys.append(
        ("general.name", "string", "x")
    ),
    "error: key 'general.alignment' is u64": put("general.alignment", "u64", 64),
    "error: a key has an empty name": put("", "u32", 1),
    "error: key 'x' is an array of arrays": put("x", "array[]", [("u8[]", [1])]),
    "error: general.architecture is missing": drop("general.architecture"),
    "error: general.architecture is 'qwen2' but": put("general.architecture", "string", "qwen2"),
    "error: general.architecture is 'llama ' but": put("general.architecture", "string", "llama "),
    "error: key 'llama.context_length' is missing": drop("llama.context_length"),
    "error: key 'llama.embedding_length' is 0": put("llama.embedding_length", "u32", 0),
    "error: key 'llama.block_count' is missing": drop("llama.block_count"),
    "error: .* has 2 elements for 1 layers": put("llama.attention.head_count", "i32[]", [2, 2]),
    "error: .* asks for 2 of 0 experts": put("llama.expert_used_count", "u32", 2),
    "error: .* is 'dynamic', on which": put("llama.rope.scaling.type", "string", "dynamic"),
    "error: .*rms_epsilon' is -1": put("llama.attention.layer_norm_rms_epsilon", "f32", -1),
    "error: .* is 8 but .* heads of 16": put("llama.rope.dimension_count", "u32", 8),
    "warning: .*tensor 'extra.weight'": add(Tensor("extra.weight", [1])),
    "warning: key 'llama.vocab_size' is u64": put("llama.vocab_size", "u64", 262),
    "error: tensor 'output_norm.weight' is there twice": add(Tensor("output_norm.weight", [1])),
    "error: tensor 'n+' has too long a name": add(Tensor("n" * 64, [1])),
    "error: .* more than the 4 dimensions": alter("output_norm", dims=[32, 1, 1, 1, 1]),
    "error: .* has type Q4_0_4_4, which llama.cpp has dropped": alter("output_norm", type_id=31),
    "warning: .* has type 153, which is newer": alter("output_norm", type_id=153),
    "error: .* has type Q4_K, but its rows": alter("output_norm", type_id=12),
    "error: .* does not start where": alter("blk.0.ffn_down", offset=1 << 16),
    "error: tokenizer.ggml.model is missing": drop("tokenizer.ggml.model"),
    "error: tokenizer.ggml.model is 'Llama'": put("tokenizer.ggml.model", "string", "Llama"),
    "warning: tokenizer.ggml.model is 'spm'": put("tokenizer.ggml.model", "string", "spm"),
    "error: tokenizer.ggml.tokens is missing": drop(TOKENS),
    "error: tokenizer.ggml.tokens is empty": put(TOKENS, "string[]", []),
    "error: token 261 is a duplicate of token 260": replace(TOKENS, "▁a", "a"),
    "error: tokenizer.ggml.scores has 261 elements": edit(SCORES, lambda scores: scores[1:]),
    "error: tokenizer.ggml.token_type has 261": edit(TYPES, lambda types: types[:-1]),
    "error: .* has 263 tokens but token_embd.weight has rows for 262": append_token,
    "error: general.name is 'My Phi-3'": put("general.name", "string", "My Phi-3"),
    "warning: the byte token <0x62> is missing": replace(TOKENS, "<0x62>", "<0x62 >"),
    "error: tokenizer.ggml.merges is missing": bpe(drop(MERGES)),
    "error: tokenizer.ggml.pre is '\"gpt-2\"'": bpe(put(PRE, "string", '"gpt-2"')),
    "warning: .*'gpt-9'": bpe(put(PRE, "string", "gpt-9")),
}
RUN_WRONGLY = {
    "error: key 'llama.rope.freq_base' is 0": put("llama.rope.freq_base", "f32", 0),
    "error: key 'llama.rope.freq_base' is nan": put("llama.rope.freq_base", "f32", float("nan")),
    r"error: .*token_type' is f32\[\].*misreads": edit(TYPES, list, "f32[]"),
    "warning: tokenizer.ggml.token_type is missing": drop(TYPES),
    r"warning: token 3 \(and 255 more\) has a type": replace(TYPES, 6, 9),
    "error: tokenizer.ggml.merges is empty": bpe(put(MERGES, "string[]", [])),
    "warning: line 1 of tokenizer.ggml.merges, 'Ġa'": bpe(replace(MERGES, "Ġ a", "Ġa")),
}
# The harm is to other readers, or shows only on other text.
LOADED = {
    "warning: .*bos_token_id' is 262, outside": put("tokenizer.ggml.bos_token_id", "u32", 262),
    "warning: general.data_offset is stale": put("general.data_offset", "u64", 32),
    "warning: key .* not UTF-8": put(b"caf\xe9", "u32", 1),
    "warning: key 'general.sampling.temp' is 'hot'": put("general.sampling.temp", "string", "hot"),
    "warning: tokenizer.ggml.scores has 263": edit(SCORES, lambda scores: [*scores, 0]),
    "warning: tokenizer.ggml.scores is missing": drop(SCORES),
    "warning: .*eos_token_id is 260, the ordinary text 'a'": put(EOS, "u32", 260),
    "warning: tokenizer.ggml.eos_token_id is missing": bpe(drop(EOS)),
    "warning: tokenizer.ggml.pre is missing": bpe(drop(PRE)),
}
HARMLESS = {
    "version 2": store(version=2),
    "alignment": put("general.alignment", "u32", 4096),
    "no name": drop("general.name"),
    "odd key": put("Any Key/é", "f64[]", [1]),
    "descriptive key": put("general.author", "u8", 1),
    "another architecture's key": put("gemma.context_length", "string", "x"),
    "sampling as text": put("general.sampling.top_k", "string", "40"),
    "heads for each layer": put("llama.attention.head_count", "u32[]", [2]),
    "no padding token": put("tokenizer.ggml.padding_token_id", "u32", 2**32 - 1),
    "merged by llama-gguf-split": put("split.count", "u16", 0),
    "default pre-tokenizer": bpe(put(PRE, "string", "default")),
}


def twins(folder, spoil):
    """A healthy model, and the same spoiled."""
    patient = Patient(spoil.tokenizer) if hasattr(spoil, "tokenizer") else Patient()
    healthy = patient.write(folder / "healthy.gguf")
    spoil(patient)
    return healthy, patient.write(folder / "spoiled.gguf")


def assert_only(lines, pattern):
    """One fault is one finding."""
    assert len(lines) == 1 and re.match(pattern, lines[0]), lines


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


# The oracle takes these, and the llama.cpp in llama-cpp-python 0.3.38 refuses them.
NOW_REFUSED = {
    r"error: .*token_type' is u32\[\].*refuses": edit(TYPES, list, "u32[]"),
    r"error: .*scores' is u32\[\].*refuses": put(SCORES, "u32[]", range(262)),
    r"error: .*suppress_tokens' is u32\[\].*refuses": put(SUPPRESSED, "u32[]", [3]),
}


@pytest.mark.parametrize("finding", NOW_REFUSED)
def test_what_the_current_llama_cpp_refuses_is_found(tmp_path, findings, finding):
    assert_only(findings(twins(tmp_path, NOW_REFUSED[finding])[1]), finding)


def test_whole_numbers_as_scores_are_sound(tmp_path, findings, ggufs, llama):
    text = random_text(seed=1, n_fragments=500)
    floats = vocabulary_for(tmp_path / "floats.gguf", text, "llama")
    model = shutil.copy(floats, tmp_path / "m.gguf")
    keys = json.loads(ggufs("cat", model, "metadata.json").stdout)
    keys[SCORES] = {"type": "i32[]", "value": [int(score) for score in keys[SCORES]["value"]]}
    ggufs("put", model, "metadata.json", input=json.dumps(keys))
    assert findings(model) == []
    ours = ggufs("tokenize", model, input=text).stdout
    assert list(map(int, ours.split())) == llama.tokenize(floats, text)


def test_an_emptied_vocabulary_is_found_without_tensors(tmp_path, findings, ggufs):
    model = vocabulary_for(tmp_path / "m.gguf", "a b", "llama")
    ggufs("put", model, f"metadata/{TOKENS}", input="")
    assert_only(findings(model), "error: tokenizer.ggml.tokens is empty")


# The remedy that a finding gives, as a shell command in the mount that names the mended file.
REMEDIES = {
    "error: the file is GGUF version 1": "echo model.gguf",
    "error: the file starts with 'FUGG'": "echo export/little-endian.gguf",
    "error: general.alignment is 0": "echo 32 > metadata/general.alignment",
    "error: key 'general.alignment' is u64": (
        "setfattr -n user.gguf.type -v u32 metadata/general.alignment"
    ),
    "error: key 'general.name' is there twice": "rm metadata/general.name#2",
    "error: a key has an empty name": """sed -i 's/^  "":/  "named":/' metadata.json""",
    "error: key 'x' is an array of arrays": "rm metadata/x",
    "error: general.architecture is missing": "echo llama > metadata/general.architecture",
    "error: .* does not start where": "echo export/shards/*",
    "error: token 261 is a duplicate of token 260": f"sed -i 262s/.*/▁a/ metadata/{TOKENS}",
    "warning: general.data_offset is stale": "echo new > metadata/general.name",
}


@pytest.mark.parametrize("finding", REMEDIES)
def test_remedy_works(tmp_path, mount, findings, behaviour, finding):
    healthy, spoiled = twins(tmp_path, (REFUSED | LOADED)[finding])
    mounted = mount(spoiled, "salvage", "shard_size=1G")
    view = run("sh", "-ec", REMEDIES[finding], cwd=mounted).stdout.decode().strip()
    mended = mounted / view if view else spoiled
    assert behaviour(mended) == behaviour(healthy)
    assert findings(mended) == []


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


@pytest.mark.parametrize("architecture", models.ARCHITECTURES)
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


def test_adapters_and_projectors_need_no_vocabulary(tmp_path, findings):
    for keys in (
        {"general.type": ("string", "adapter")},
        {"general.architecture": ("string", "clip")},
    ):
        patient = Patient()
        patient.keys = {"general.architecture": ("string", "llama")} | keys
        patient.tensors = {"a": Tensor("blk.0.attn_q.weight.lora_a", [1])}
        assert findings(patient.write(tmp_path / "m.gguf")) == []
