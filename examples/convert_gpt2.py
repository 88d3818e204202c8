#!/usr/bin/env python3
"""Download GPT-2 from Hugging Face and write it as a GGUF in F32."""

import argparse
import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.numpy import load_file

REPOSITORY = "openai-community/gpt2"
FILES = ["config.json", "vocab.json", "merges.txt", "model.safetensors"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    try:
        folder = Path(snapshot_download(REPOSITORY, allow_patterns=FILES))
    except Exception as error:  # the client's errors have no common base
        sys.exit(f"cannot download {REPOSITORY}: {error}")
    output.parent.mkdir(parents=True, exist_ok=True)
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output.with_suffix(".partial"), "gpt2")
    writer.add_name("GPT-2")
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_block_count(config["n_layer"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])

    ids = json.loads((folder / "vocab.json").read_bytes())
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(ids, key=ids.get))
    writer.add_token_types([gguf.TokenType.NORMAL] * (len(ids) - 1) + [gguf.TokenType.CONTROL])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for source_name, values in load_file(folder / "model.safetensors").items():
        if not source_name.endswith(".attn.bias"):  # the causal mask
            name = names.get_name(source_name, try_suffixes=[".weight", ".bias"])
            assert name is not None, source_name
            # The layers' matrices are stored as [in][out].
            writer.add_tensor(name, np.ascontiguousarray(values.T if "blk" in name else values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    output.with_suffix(".partial").replace(output)


if __name__ == "__main__":
    main()
