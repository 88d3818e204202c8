"""Folders of safetensors that need no PyTorch, as dictionaries from file names to contents."""

import json
import struct

import numpy as np

from tools.vocabularies import ALPHABET

DTYPES = {"float32": "F32", "float16": "F16", "uint16": "BF16", "int8": "I8"}
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 64,
    "vocab_size": 260,
    "tie_word_embeddings": True,
}
TOKENS = *ALPHABET.values(), "ab"
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False}


def tokenizer(tokens=TOKENS, merges=(("a", "b"),)):
    return {
        "added_tokens": [{"id": len(tokens), "content": "<|énd|>", "special": True}],
        "pre_tokenizer": BYTE_LEVEL,
        "model": {
            "type": "BPE",
            "vocab": {token: i for i, token in enumerate(tokens)},
            "merges": merges,
        },
    }


def field(number, value):
    """Of Protocol Buffers: a float, a small number, or a few bytes."""
    tag = number << 3 | {float: 5, int: 0, bytes: 2}[type(value)]
    start = bytes([tag] if tag < 128 else [tag & 127 | 128, tag >> 7])
    if isinstance(value, float):
        return start + struct.pack("<f", value)
    return start + (bytes([value]) if isinstance(value, int) else bytes([len(value)]) + value)


def sentencepiece(trainer=b"", normalizer=b""):
    pieces = [("<unk>", 2), ("<s>", 3), ("</s>", 3), ("<0x0A>", 6), ("▁", 1), ("a", 1), ("▁a", 4)]
    return b"".join(
        [
            field(1, field(1, text.encode()) + field(2, -float(i)) + field(3, kind))
            for i, (text, kind) in enumerate(pieces)
        ]
        + [field(2, field(3, 2) + trainer), field(3, field(4, 0) + normalizer)]
    )


def with_header(header, data=b""):
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text + data


def safetensors(tensors):
    """uint16 stands for BF16."""
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, array in tensors.items():
        places = [end, end := end + array.nbytes]
        dtype = DTYPES[array.dtype.name]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": places}
    return b"".join([with_header(header), *tensors.values()])


def llama_shapes(config):
    width, ffn = config["hidden_size"], config["intermediate_size"]
    kv = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer = {"input_layernorm": [width], "post_attention_layernorm": [width]}
    for name, n_rows in zip("qkvo", (width, kv, kv, width), strict=True):
        layer[f"self_attn.{name}_proj"] = [n_rows, width]
    shapes = [ffn, width], [width, ffn], [ffn, width]
    if n_experts := config.get("num_local_experts"):
        layer["block_sparse_moe.gate"] = [n_experts, width]
        for expert in range(n_experts):
            layer |= {f"block_sparse_moe.experts.{expert}.w{i + 1}": shapes[i] for i in range(3)}
    else:
        layer |= zip(("mlp.gate_proj", "mlp.down_proj", "mlp.up_proj"), shapes, strict=True)
    found = {"embed_tokens": [config["vocab_size"], width], "norm": [width]}
    for i in range(config["num_hidden_layers"]):
        found |= {f"layers.{i}.{name}": shape for name, shape in layer.items()}
    return {f"model.{name}.weight": shape for name, shape in found.items()}


def weights(shapes, dtype="float16"):
    generator, found = np.random.default_rng(1), {}
    for name, shape in shapes.items():
        values = generator.standard_normal(shape, np.float32) * np.float32(0.02)
        values = values.view(np.uint32) >> 16 if dtype == "uint16" else values
        found[name] = values.astype(dtype)
    return found


def llama(dtype="float16", **settings):
    config = CONFIG | settings
    return {
        "config.json": config,
        "model.safetensors": weights(llama_shapes(config), dtype),
        "tokenizer.json": tokenizer(),
        "tokenizer_config.json": {"eos_token": "<|énd|>", "model_max_length": int(1e30)},
        "chat_template.jinja": b"{% for m in messages %}\n{{ m.content }}\n{% endfor %}",
    }


def sharded(files):
    """The same, with every other tensor in a second file."""
    files = dict(files)
    tensors = [*files.pop("model.safetensors").items()]
    shards = {f"model-0000{i + 1}-of-00002.safetensors": dict(tensors[i::2]) for i in range(2)}
    places = {name: file for file, shard in shards.items() for name in shard}
    return files | shards | {"model.safetensors.index.json": {"weight_map": places}}


def encoded(name, content):
    if isinstance(content, bytes):
        return content
    return json.dumps(content).encode() if name.endswith(".json") else safetensors(content)


def write(folder, files):
    """A content of None leaves the file out."""
    folder.mkdir(parents=True)
    for name, content in files.items():
        if content is not None:
            (folder / name).write_bytes(encoded(name, content))
    return folder
