"""Folders that transformers saved, beside llama.cpp's converter and transformers itself."""

import json
import os
import random
import shutil
import subprocess

import gguf
import numpy as np
import pytest

from tools import saved
from tools.paths import GGUFS
from tools.running import TIMEOUT
from tools.saved.cases import CASES
from tools.stepping import Stepper, distance

# The converter guesses these from the folder's name and its model card.
DESCRIPTIVE = {"general.basename", "general.finetune", "general.size_label", "general.version"}
CLOSE = 0.02

pytestmark = pytest.mark.usefixtures("converter")


@pytest.fixture
def export(tmp_path):
    def write(folder, path="model.gguf"):
        target = tmp_path / f"{len([*tmp_path.iterdir()])}.gguf"
        with target.open("wb") as file:
            subprocess.run([GGUFS, "cat", folder, path], stdout=file, check=True, timeout=TIMEOUT)
        return target

    return write


def contents(path):
    reader = gguf.GGUFReader(path)
    keys = {name: (field.types, field.contents()) for name, field in reader.fields.items()}
    del keys["GGUF.kv_count"]
    return keys, {tensor.name: tensor for tensor in reader.tensors}


def assert_ids(ggufs, folder, case):
    keys = json.loads(ggufs("cat", folder, "metadata.json").stdout)
    adds_bos = keys["tokenizer.ggml.add_bos_token"]["value"]
    start = [keys["tokenizer.ggml.bos_token_id"]["value"]] * adds_bos
    for text, ids in case.ids().items():
        assert start + [*map(int, ggufs("tokenize", folder, input=text).stdout.split())] == ids


def assert_logits(model, case):
    with Stepper(model, build="build") as stepper:
        ids = next(iter(case.ids().values()))
        ours = stepper.all_logits(ids)
        hidden, last = stepper.hidden_and_logits(ids, state=1)
    centred = [logits - logits.mean(axis=-1, keepdims=True) for logits in (ours, case.logits())]
    assert distance(*centred).max() < CLOSE
    assert distance(hidden[:-1], case.hidden()[:-1]).max() < CLOSE
    assert np.array_equal(last, ours[-1])


@pytest.mark.parametrize("name", CASES)
def test_same_keys_and_tensors_as_the_converter(mount, tmp_path, name):
    case = saved.small(name)
    keys, tensors = contents(shutil.copy(mount(case.folder) / "model.gguf", tmp_path))
    their_keys, their_tensors = contents(case.converted)
    their_keys = {key: value for key, value in their_keys.items() if key not in DESCRIPTIVE}
    if name == "llama, json":
        # It loses the order of the merges and some types, which it finds with tokenizer.model.
        types = "tokenizer.ggml.token_type"
        form, with_model = contents(saved.small("llama").converted)[0][types]
        their_keys[types] = form, [3, *with_model[1:704]]
        assert set(their_keys.pop("tokenizer.ggml.scores")[1]) == {-1000}
        del keys["tokenizer.ggml.scores"]
    if name == "gemma3, no window":
        # It overlooks layer_types, and so gives other logits than transformers.
        their_keys["gemma3.attention.sliding_window"] = [gguf.GGUFValueType.UINT32], 0
    if name == "gemma":
        # It gives the id of the published <end_of_turn>, which this vocabulary lacks.
        del their_keys["tokenizer.ggml.eot_token_id"]
    if name == "glm4":
        # The two names stand for the same rules.
        their_keys["tokenizer.ggml.pre"] = [gguf.GGUFValueType.STRING], "llama-bpe"
    assert keys == their_keys

    assert tensors.keys() == their_tensors.keys()
    for tensor in tensors.values():
        theirs = their_tensors[tensor.name]
        assert (tensor.tensor_type, [*tensor.shape]) == (theirs.tensor_type, [*theirs.shape])
        if tensor.name == "rope_freqs.weight":  # it computes them in F32
            np.testing.assert_allclose(tensor.data, theirs.data, rtol=1e-6)
        else:
            assert tensor.data.tobytes() == theirs.data.tobytes(), tensor.name


@pytest.mark.parametrize("name", CASES)
def test_same_ids_and_logits_as_transformers(ggufs, export, name):
    case = saved.small(name)
    assert_ids(ggufs, case.folder, case)
    assert_logits(export(case.folder), case)
    assert ggufs("check", case.folder).stdout == ggufs("check", case.converted).stdout


def test_a_gemma_without_tokenizer_model_gives_the_same_ids(ggufs, tmp_path):
    """transformers 5 saves it so, and the converter refuses it."""
    case = saved.small("gemma3")
    shutil.copytree(case.folder, tmp_path / "m", ignore=shutil.ignore_patterns("*.model"))
    assert_ids(ggufs, tmp_path / "m", case)


@pytest.mark.parametrize("name", ["llama", "llama, json"])
def test_added_tokens_need_only_be_in_tokenizer_json(ggufs, tmp_path, name):
    case = saved.small(name)
    shutil.copytree(case.folder, tmp_path / "m", ignore=shutil.ignore_patterns("*r_config.json"))
    assert_ids(ggufs, tmp_path / "m", case)


@pytest.mark.parametrize("case", ["mixtral", "qwen3vlmoe"])
def test_experts_stacked_as_in_memory_give_what_published_ones_do(export, case):
    """The converter refuses Mixtral's, and misreads Qwen3-VL's."""
    _, stacked = contents(export(saved.small(case).results / "stacked"))
    _, published = contents(saved.small(case).converted)
    assert stacked.keys() == published.keys()
    assert all(np.array_equal(stacked[name].data, published[name].data) for name in published)


@pytest.mark.parametrize(
    "name", ["llama", "llama, json", "mixtral", "qwen3vlmoe", "gemma3", "gpt2"]
)
def test_any_range_has_the_same_bytes(ggufs, mount, name):
    """Each change of the stored bytes, cut within its rows and its elements."""
    folder = saved.small(name).folder
    whole = ggufs("cat", folder, "model.gguf").stdout
    generator = random.Random(1)
    with (mount(folder, "direct_io") / "model.gguf").open("rb", buffering=0) as file:
        for _ in range(500):
            offset, n_bytes = generator.randrange(len(whole)), int(2 ** generator.uniform(0, 17))
            assert os.pread(file.fileno(), n_bytes, offset) == whole[offset : offset + n_bytes]


@pytest.mark.parametrize("name", ["llama 3", "qwen2", "gemma3", "phi3, long", "gpt2"])
def test_same_on_a_big_endian_cpu(ggufs, s390x, name):
    arguments = "cat", "-o", "byteorder=little", saved.small(name).folder, "model.gguf"
    assert s390x.run("ggufs", *arguments).stdout == ggufs(*arguments).stdout


def test_real_gpt2_gives_transformers_logits_and_llama_cpp_runs_it(
    ggufs, export, llama, gpt2_folder, tmp_path, monkeypatch
):
    """ggufs fetches it from the hub itself."""
    case, model = saved.published(gpt2_folder), "hf:openai-community/gpt2"
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "none"))
    assert_ids(ggufs, model, case)
    assert_logits(export(model), case)
    prompt, ids = next(iter(case.ids().items()))
    quantized = export(model, "export/quantized/Q8_0.gguf")
    ggufs("pull", model)
    assert llama.tokenize(quantized, prompt) == ids
    [likeliest] = llama.tokenize(quantized, llama.complete(quantized, prompt, 1))
    assert likeliest == case.logits()[-1].argmax()
