"""A folder of safetensors as a model: what can be done with it, and what is refused."""

import errno
import json
import os
import struct

import numpy as np
import pytest

from fuzz.folder import sound_folders
from tools import folders
from tools.folders import BYTE_LEVEL, field, llama, sentencepiece, sharded, with_header

NORM, QUERY = "model.norm.weight", "model.layers.0.self_attn.q_proj.weight"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
SECOND = "model-00002-of-00002.safetensors"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


@pytest.fixture
def folder(tmp_path):
    return folders.write(tmp_path / "my-model", llama())


def listing(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_it_is_only_read_and_edits_go_to_an_overlay(mount, ggufs, folder, tmp_path):
    before = listing(folder)
    mounted = mount(folder)
    assert "overlay" in mounted.stderr
    assert (mounted / "metadata/general.name").read_text() == "My Model\n"
    with pytest.raises(OSError) as failure:
        (mounted / "metadata/general.name").write_text("new")
    assert failure.value.errno == errno.EROFS

    overlay = f"overlay={tmp_path / 'edits'}"
    with mount(folder, overlay) as edited:
        (edited / "metadata/general.name").write_text("new")
        np.save(edited / "npy/output_norm.weight.npy", np.arange(8, dtype=np.float32))
    refused = ggufs("ctl", "-o", overlay, folder, "apply", check=False)
    assert refused.returncode == 1 and b"is safetensors" in refused.stderr
    again = mount(folder, overlay)
    assert (again / "metadata/general.name").read_text() == "new\n"
    assert np.load(again / "npy/output_norm.weight.npy").tolist() == [*range(8)]
    assert listing(folder) == before


def test_it_answers_as_its_export_does_and_a_mount_may_cover_it(mount, ggufs, folder, tmp_path):
    (tmp_path / "m.gguf").write_bytes(ggufs("cat", folder, "model.gguf").stdout)
    options = "temperature=0,max_tokens=8,ignore_eos=true"
    answer = ggufs("run", "-o", options, tmp_path / "m.gguf", "ab").stdout
    assert ggufs("run", "-o", options, f"{folder}/", "ab").stdout == answer
    mounted = mount(folder, options, path=folder)
    assert (mounted / "model.gguf").read_bytes() == (tmp_path / "m.gguf").read_bytes()


def test_a_file_that_changes_gives_an_error(mount, folder):
    mounted = mount(folder)
    os.truncate(folder / WEIGHTS, 100)
    with pytest.raises(OSError) as failure:
        (mounted / "tensors/token_embd.weight").read_bytes()
    assert failure.value.errno == errno.EIO and WEIGHTS in mounted.errors()


def test_in_hugging_faces_cache_it_is_named_after_its_repository(ggufs, tmp_path):
    folder = folders.write(tmp_path / "models--me--tiny-v2-1b/snapshots/0123abcd", llama())
    assert ggufs("cat", folder, "metadata/general.name").stdout == b"Tiny v2 1b\n"


def test_files_may_be_saved_as_windows_and_python_do(ggufs, folder):
    expected = ggufs("cat", folder, "model.gguf").stdout
    for path in [*folder.glob("*.json"), folder / "chat_template.jinja"]:
        text = path.read_text()
        if path.name == "config.json":
            odd = {"limits": [float("nan"), float("inf"), -float("inf")], "hidden_size": 8.0}
            text = json.dumps(json.loads(text) | odd)
        if path.suffix == ".json":
            text = json.dumps(json.loads(text), indent="\t", ensure_ascii=False, sort_keys=True)
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert ggufs("cat", folder, "model.gguf").stdout == expected


def test_of_a_list_of_end_tokens_the_first_is_the_key(ggufs, tmp_path):
    files = llama(eos_token_id=[257, 3]) | {"tokenizer_config.json": None}
    folder = folders.write(tmp_path / "m", files)
    assert ggufs("cat", folder, "metadata/tokenizer.ggml.eos_token_id").stdout == b"257\n"


def test_a_weight_that_f16_cannot_hold_is_no_infinity(ggufs, tmp_path):
    files = llama("float32")
    files[WEIGHTS][QUERY][3, 3] = 1e5
    done = ggufs("cat", folders.write(tmp_path / "m", files), "model.gguf", check=False)
    assert done.returncode == 1 and b"100000, which F16 cannot hold" in done.stderr


def configured(**settings):
    return llama() | {"config.json": folders.CONFIG | settings}


def of_class(name, **settings):
    return configured(architectures=[f"{name}ForCausalLM"], **settings)


def with_yarn(**settings):
    return configured(rope_scaling={"type": "yarn", "factor": 2} | settings)


def with_tensor(name, array):
    files = llama()
    files[WEIGHTS] = {k: v for k, v in (files[WEIGHTS] | {name: array}).items() if v is not None}
    return files


def with_file(name, content):
    return llama() | {name: content}


def with_entry(data=bytes(8), **members):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | members
    return with_file(WEIGHTS, with_header({"a\x1b": entry}, data))


def tokenizing(**members):
    return with_file("tokenizer.json", folders.tokenizer() | members)


def merging(**members):
    return tokenizing(model=folders.tokenizer()["model"] | members)


def with_pieces(content):
    return llama() | {"tokenizer.json": None, "tokenizer.model": content}


def with_index(places):
    files = sharded(llama())
    files[INDEX]["weight_map"] |= places
    return files


def after_split(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    return {"type": "Sequence", "pretokenizers": [split, BYTE_LEVEL | {"use_regex": False}]}


WHOLE = folders.safetensors(llama()[WEIGHTS])
TWO_STARTS = [{"SpecialToken": {"id": "a"}}, {"SpecialToken": {"id": "b"}}, {"Sequence": {}}]
REFUSED = {
    "a folder without config.json": {},
    "name a model in it, such as 'm.gguf'": {"m.gguf": b""},
    "an adapter": {"adapter_config.json": {}},
    "'pytorch_model.bin' is a pickle": with_file(WEIGHTS, None) | {"pytorch_model.bin": b""},
    "neither model.safetensors nor": with_file(WEIGHTS, None),
    "index.json, is missing": sharded(llama()) | {INDEX: None},
    "has no weight_map": sharded(llama()) | {INDEX: {}},
    f"the shard '{SECOND}' is missing": sharded(llama()) | {SECOND: None},
    "the shard '../m/config.json' is missing": with_index({NORM: "../m/config.json"}),
    "lacks tensor 'model.norm.bias'": with_index({"model.norm.bias": SECOND}),
    # config.json
    "bad JSON at line 2": with_file("config.json", b'{"a": 1,\n}'),
    "UTF-16": with_file("config.json", "{}".encode("utf-16")),
    "no JSON object": with_file("config.json", []),
    "limit of 1 MiB": configured(note="a" * 2**20),
    "names no class": configured(architectures=None),
    r"the class 'Bert\x1bModel'": configured(architectures=["Bert\x1bModel"]),
    "quantization_config ('awq')": configured(quantization_config={"quant_method": "awq"}),
    "lacks hidden_size": with_file("config.json", {"architectures": ["LlamaForCausalLM"]}),
    "the text '8' for hidden_size": configured(hidden_size="8"),
    "'NaN' for rope_theta": configured(rope_theta=float("nan")),
    "limit of 1024": configured(num_hidden_layers=1025),
    "limit of 4194304": configured(vocab_size=10**30),
    "'relu' for hidden_act": configured(hidden_act="relu"),
    "'ntk' for rope_type": configured(rope_scaling={"type": "ntk"}),
    "'longrope' for rope_type": configured(rope_scaling={"type": "longrope"}),
    "for mscale": with_yarn(mscale=0.7),
    "for attention_factor": with_yarn(attention_factor=1),
    "for beta_fast": with_yarn(beta_fast=8),
    "for truncate": with_yarn(truncate=False),
    "for partial_rotary_factor": configured(partial_rotary_factor=0.5),
    "3 values to rotate": configured(head_dim=3),
    "for use_sliding_window": of_class("Qwen2", use_sliding_window=True),
    "for norm_topk_prob": of_class("Qwen3Moe"),
    "'true' for norm_topk_prob": of_class("Qwen2Moe", norm_topk_prob=True),
    "for mlp_only_layers": of_class("Qwen2Moe", mlp_only_layers=[0]),
    "'[1]' for mrope_section": configured(rope_scaling={"mrope_section": [1]}),
    "'[16, 24, 24]' for mrope_section": configured(
        architectures=["Qwen2VLForConditionalGeneration"]
    ),
    "'mrope' for rope_type": configured(rope_scaling={"type": "mrope"}),
    "'silu' for hidden_act": of_class("Gemma", hidden_act="silu"),
    "for layer_types": of_class("Olmo3", layer_types=["full_attention"]),
    "'null' for sliding_window": of_class("Olmo3", sliding_window=None),
    "rope_theta of sliding_attention": of_class(
        "Olmo3", rope_parameters={"sliding_attention": {"rope_theta": 1e4}}
    ),
    "for scoring_func": of_class("MiniMaxM2", scoring_func="softmax"),
    "'130' for rotary_dim": of_class("MiniMaxM2", num_local_experts=8, rotary_dim=130),
    "the class 'Glm4MoeForCausalLM'": of_class("Glm4Moe"),
    "for query_pre_attn_scalar": of_class("Gemma3", query_pre_attn_scalar=144),
    "for sliding_window_pattern": of_class("Gemma3", sliding_window_pattern=4),
    "'null' for attn_logit_softcapping": of_class("Gemma2", attn_logit_softcapping=None),
    "for no_rope_layers": of_class("SmolLM3", no_rope_layers=[0]),
    "1 numbers in long_factor": of_class("Phi3", rope_scaling={"type": "su", "long_factor": [1]}),
    # Tensors
    "'norm.weight' is missing": with_tensor(NORM, None),
    "'lm_head.weight' is missing": configured(tie_word_embeddings=False),
    "'score.weight' has no place": with_tensor("score.weight", np.ones(2, np.float32)),
    "'norm.weight' is there twice": with_tensor("norm.weight", np.ones(8, np.float32)),
    "the type 'I8'": with_tensor(QUERY, np.ones((8, 8), np.int8)),
    "[4, 16], but config.json calls for [8, 8]": with_tensor(QUERY, np.ones((4, 16), np.float16)),
    # The format of safetensors
    "model.safetensors is a Git LFS pointer": with_file(WEIGHTS, POINTER),
    "a whole safetensors header": with_file(WEIGHTS, WHOLE[:100]),
    "is cut short": with_file(WEIGHTS, WHOLE[:-1]),
    "3 bytes follow": with_file(WEIGHTS, WHOLE + b"abc"),
    "its header is no JSON object": with_file(WEIGHTS, with_header([])),
    r"'a\x1b' has no valid data_offsets": with_entry(data_offsets=[8, 0]),
    "does not start where": with_entry(bytes(12), data_offsets=[4, 12]),
    "at most 8 dimensions": with_entry(shape=[1] * 9),
    "does not fit its shape": with_entry(b"", shape=[2**31, 2**31], data_offsets=[0, 0]),
    # Tokenizers
    "neither tokenizer.json nor": with_file("tokenizer.json", None),
    "tokenizer.json is a Git LFS pointer": with_file("tokenizer.json", POINTER),
    "the model 'WordPiece'": merging(type="WordPiece"),
    r"the pre-tokenizer '\\w+'": tokenizing(pre_tokenizer=after_split(r"\w+")),
    "the pre-tokenizer 'ByteLevel'": merging(ignore_merges=True),
    "the normalizer 'Lowercase'": tokenizing(normalizer={"type": "Lowercase"}),
    "'RobertaProcessing'": tokenizing(post_processor={"type": "RobertaProcessing"}),
    "other tokens than bos_token": tokenizing(
        post_processor={"type": "TemplateProcessing", "single": TWO_STARTS}
    ),
    "1 MiB for the steps": tokenizing(normalizer={"type": "NFC", "note": "a" * 2**20}),
    "the merge 'abc'": merging(merges=["abc"]),
    "tokens beyond the 260": merging(vocab={"a": 260}),
    "'a' an id that is no": merging(vocab={"a": "0"}),
    "'b' the id of another": merging(vocab={"a": 0, "b": 0}),
    "the added token 'x'": tokenizing(added_tokens=[{"content": "x"}]),
    "tokenizer.model is damaged": with_pieces(sentencepiece()[:-1]),
    "is not SentencePiece's": with_pieces(b"IQ== 0\nIg== 1\n"),
    "other than BPE": with_pieces(sentencepiece(trainer=field(3, 1))),
    "treat_whitespace_as_suffix": with_pieces(sentencepiece(trainer=field(24, 1))),
    "precompiled_charsmap": with_pieces(sentencepiece(normalizer=field(2, b"map"))),
    "remove_extra_whitespaces": with_pieces(sentencepiece(normalizer=field(4, 1))),
    "the text '0.6' for top_p": with_file("generation_config.json", {"top_p": "0.6"}),
    "different names": with_file(
        "tokenizer_config.json", {"chat_template": [{"name": n, "template": ""} for n in "é_"]}
    )
    | {"chat_template.jinja": None},
    "not UTF-8": with_file("chat_template.jinja", "é".encode("latin-1")),
}


def refusal(ggufs, model):
    done = ggufs("ls", model, check=False)
    [line] = done.stderr.decode().splitlines()
    assert done.returncode == 1 and str(model) in line and "; " in line
    return line


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_not_understood_is_refused_by_name(ggufs, tmp_path, words):
    assert words in refusal(ggufs, folders.write(tmp_path / "m", REFUSED[words]))


@pytest.mark.parametrize(
    ("name", "limit"),
    [(WEIGHTS, "100000000 bytes"), ("tokenizer.json", "128 MiB"), ("tokenizer.model", "64 MiB")],
)
def test_a_huge_file_is_refused_unread(ggufs, folder, name, limit):
    (folder / name).write_bytes(struct.pack("<Q", 2**39))
    os.truncate(folder / name, 2**40)
    assert f"limit of {limit}" in refusal(ggufs, folder)


def test_a_safetensors_file_leads_to_its_folder(ggufs, folder):
    assert "name its folder" in refusal(ggufs, folder / WEIGHTS)


def test_the_fuzzers_seeds_are_models(ggufs, tmp_path):
    """Only for those does its target check what is announced to the files and read of them."""
    for i, files in enumerate(sound_folders()):
        folder = folders.write(tmp_path / str(i), files)
        assert b"token_embd.weight" in ggufs("ls", folder, "tensors").stdout
