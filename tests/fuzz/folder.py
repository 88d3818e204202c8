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
    files = small("uint16", rope_scaling={"type": "yarn", "factor": 2.0, "beta_fast": 32})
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


def with_transposed_experts():
    settings = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 2}
    files = small(
        architectures=["Qwen3VLMoeForConditionalGeneration"], mrope_section=[1, 1], **settings
    )
    shapes = {"mlp.experts.gate_up_proj": [2, 8, 4], "mlp.experts.down_proj": [2, 2, 8]}
    shapes |= {
        "mlp.gate.weight": [2, 8],
        "self_attn.q_norm.weight": [4],
        "self_attn.k_norm.weight": [4],
    }
    kept = {name: array for name, array in files["model.safetensors"].items() if "mlp" not in name}
    added = weights({f"layers.0.{name}": shape for name, shape in shapes.items()})
    return files | {"model.safetensors": kept | added}


def bert(**tokenizer_json):
    config = {"hidden_size": 4, "intermediate_size": 4, "num_attention_heads": 1, "vocab_size": 8}
    config |= {"num_hidden_layers": 1, "max_position_embeddings": 4}
    shapes = {"word": [8, 4], "position": [4, 4], "token_type": [2, 4]}
    shapes = {f"embeddings.{name}_embeddings": shape for name, shape in shapes.items()}
    layer = dict.fromkeys(["attention.output.LayerNorm", "output.LayerNorm"], [4])
    for name in "self.query", "self.key", "self.value", "output.dense":
        layer[f"attention.{name}"] = [4, 4]
    layer |= {"intermediate.dense": [4, 4], "output.dense": [4, 4]}
    shapes |= {f"encoder.layer.0.{name}": shape for name, shape in layer.items()}
    shapes["embeddings.LayerNorm"] = [4]
    name = "XLMRobertaModel" if "unk_id" in tokenizer_json["model"] else "BertModel"
    marks = {"type": "BertProcessing", "cls": ["a", 0], "sep": ["##b", 1]}
    return {
        "config.json": config | {"architectures": [name]},
        "model.safetensors": weights({f"{name}.weight": shape for name, shape in shapes.items()}),
        "tokenizer.json": tokenizer_json | {"post_processor": marks},
        "modules.json": [{"path": "1_Pooling", "type": "models.Pooling"}],
        "1_Pooling/config.json": {"pooling_mode": "mean"},
        "sentence_bert_config.json": {"max_seq_length": 1},
    }


def encoders():
    wordpiece = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    yield bert(
        model=wordpiece | {"vocab": {"a": 0, "##b": 1}, "unk_token": "a"},
        normalizer={"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True},
        pre_tokenizer={"type": "BertPreTokenizer"},
    )
    yield bert(
        model={"vocab": [["a", 0.0], ["##b", -1.5]], "unk_id": 0},
        normalizer={"type": "Precompiled", "precompiled_charsmap": "BAAAAAAAAABhAA=="},
        pre_tokenizer={"type": "Metaspace", "replacement": "▁", "add_prefix_space": True},
    )


def sound_folders():
    yield from (small(), with_byte_fallback(), with_pieces(), gpt2(), with_transposed_experts())
    yield sharded(small(architectures=["MixtralForCausalLM"], num_local_experts=2))


def seeds():
    """The other classes get as far as their tensors."""
    long_rope = {"type": "su", "long_factor": [1, 2], "short_factor": [1, 1]}
    others = [
        small(architectures=["Phi3ForCausalLM"], rope_scaling=long_rope),
        small(architectures=["SmolLM3ForCausalLM"], no_rope_layers=[1]),
        small(architectures=["Gemma3ForCausalLM"], layer_types=["full_attention"]),
    ]
    for files in *sound_folders(), *encoders(), *others:
        yield b"\n--\n".join(encoded(name, files.get(name, b"")) for name in NAMES)
