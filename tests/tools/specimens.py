"""Small models for the tests of opening and serving, and tools to look into them."""

import errno
import os
from pathlib import Path

import gguf
import numpy as np
import pytest

from tools.craft import Tensor, craft

ARCHITECTURE = ("general.architecture", "string", "llama")
A = Tensor("a", range(1, 9))
B = Tensor("b", range(11, 19))


def floats(path):
    return np.fromfile(path, np.float32).tolist()


def names(folder):
    return sorted(os.listdir(folder))


def numbered_tensors(n_tensors):
    """Their sizes vary, so that most need padding."""
    return [Tensor(f"t{i}", np.arange(1 + i % 11) + 100 * i) for i in range(n_tensors)]


def split_keys(index, n_shards, n_tensors):
    return [
        ("split.no", "u16", index),
        ("split.tensors.count", "i32", n_tensors),
        ("split.count", "u16", n_shards),
    ]


def craft_shards(groups, keys=(ARCHITECTURE,), **options):
    """The bytes of one shard for each group of tensors."""
    n_tensors = sum(map(len, groups))
    return [
        craft([*(() if i else keys), *split_keys(i, len(groups), n_tensors)], group, **options)
        for i, group in enumerate(groups)
    ]


def write_shards(folder, groups, keys=(ARCHITECTURE,), **options):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"m-{i + 1:05}-of-{len(groups):05}.gguf" for i in range(len(groups))]
    for path, content in zip(paths, craft_shards(groups, keys, **options), strict=True):
        path.write_bytes(content)
    return paths


def write_small_llama(path, n_layers=2, width=64):
    """A model that llama.cpp runs, written by gguf-py, with random F32 weights."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_name("Small")
    writer.add_context_length(256)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(n_layers)
    writer.add_head_count(width // 64)
    writer.add_layer_norm_rms_eps(1e-5)
    words = ["▁", "▁the", "▁t", "he", *"abcdefghijklmnopqrstuvwxyz"]
    tokens = ["<unk>", "<s>", "</s>", *words, *(f"<0x{byte:02X}>" for byte in range(256))]
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([-float(i) for i in range(len(tokens))])
    writer.add_token_types([2, 3, 3] + [1] * len(words) + [6] * 256)

    shapes = {"token_embd": (len(tokens), width), "output_norm": (width,)}
    for layer in range(n_layers):
        shapes |= {f"blk.{layer}.{name}_norm": (width,) for name in ("attn", "ffn")}
        matrices = "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"
        shapes |= {f"blk.{layer}.{name}": (width, width) for name in matrices}
    random = np.random.default_rng(1)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.standard_normal(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def count_in_io(mounted, name):
    """One of the daemon's counters, such as syscr, which counts its requests too."""
    words = Path(f"/proc/{mounted.pid}/io").read_text().split()
    return int(words[words.index(f"{name}:") + 1])


def bytes_read_by(mounted):
    return count_in_io(mounted, "rchar")


def refusal(ggufs, model, *options):
    """The one sentence with which a model is refused."""
    flags = ["-o", ",".join(options)] if options else []
    done = ggufs("ls", *flags, model, "tensors", check=False)
    assert done.returncode == 1
    assert done.stderr.count(b"\n") == 1
    return done.stderr.decode()


def assert_unreadable(path, code=errno.ENOTSUP):
    with pytest.raises(OSError) as failure:
        path.read_bytes()
    assert failure.value.errno == code
