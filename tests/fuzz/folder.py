import re
from pathlib import Path

from tools.folders import BYTE_LEVEL, encoded, llama, sentencepiece, sharded, tokenizer, weights

TARGET = Path(__file__).with_suffix(".c").read_text()
NAMES = re.findall(r'"(.*?)"', re.search(r"names\[\] = \{(.*?)\}", TARGET, re.S)[1])
BOS = {"SpecialToken": {"id": "a"}}
TEXT = {"Sequence": {"id": "A"}}
TEMPLATE = {"type": "TemplateProcessing", "single": [BOS, TEXT], "pair": [BOS, TEXT, BOS, TEXT]}


def small(dtype="float16", **settings):
    steps = [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL]
    return llama(dtype, vocab_size=8, **settings) | {
        "tokenizer.json": tokenizer(["a", "b", "ab"])
        | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}
        | {"post_processor": {"type": "Sequence", "processors": [BYTE_LEVEL, TEMPLATE]}}
    }


def with_byte_fallback():
    files = small("uint16", rope_scaling={"type": "yarn", "factor": 2.0, "beta_fast": 8})
    found = files["tokenizer.json"] = tokenizer(["▁", "a", "▁a", "<0x0A>"], ["▁ a"])
    found["model"]["byte_fallback"] = True
    found["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "split": False}
    return files


def with_pieces():
    templates = [{"name": name, "template": "a"} for name in ("default", "tool use")]
    config = {"added_tokens_decoder": {"6": {"content": "▁b"}}, "chat_template": templates}
    files = small("float32", rope_parameters={"rope_type": "llama3", "rope_theta": 10})
    del files["tokenizer.json"], files["chat_template.jinja"]
    files |= {"tokenizer.model": sentencepiece(), "tokenizer_config.json": config}
    return files | {"added_tokens.json": {"<|x|>": 7}, "generation_config.json": {"top_k": 3}}


def gpt2():
    config = {"n_embd": 4, "n_head": 1, "n_layer": 1, "n_positions": 2, "vocab_size": 8}
    shapes = {"wte": [8, 4], "wpe": [2, 4], "ln_f": [4], "h.0.ln_1": [4], "h.0.ln_2": [4]}
    shapes |= {"h.0.attn.c_attn": [4, 12], "h.0.attn.c_proj": [4, 4]}
    shapes |= {"h.0.mlp.c_fc": [4, 16], "h.0.mlp.c_proj": [16, 4]}
    return small() | {
        "config.json": config | {"architectures": ["GPT2LMHeadModel"]},
        "model.safetensors": weights({f"{name}.weight": shape for name, shape in shapes.items()}),
    }


def sound_folders():
    yield from (small(), with_byte_fallback(), with_pieces(), gpt2())
    yield sharded(small(architectures=["MixtralForCausalLM"], num_local_experts=2))


def seeds():
    """The other classes get as far as their tensors."""
    long_rope = {"type": "su", "long_factor": [1, 2], "short_factor": [1, 1]}
    others = [
        small(architectures=["Phi3ForCausalLM"], rope_scaling=long_rope),
        small(architectures=["SmolLM3ForCausalLM"], no_rope_layers=[1]),
        small(architectures=["Gemma3ForCausalLM"], layer_types=["full_attention"]),
    ]
    for files in *sound_folders(), *others:
        yield b"\n--\n".join(encoded(name, files.get(name, b"")) for name in NAMES)
