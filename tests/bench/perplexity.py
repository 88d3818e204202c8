"""What rounding the activations costs: the real model's perplexity beside llama-perplexity's."""

import tempfile
from pathlib import Path

from bench.real import real_model
from tools.llama import Llama
from tools.perplexity import both_perplexities

TEXT = Path("/usr/share/common-licenses/GPL-3")
CHUNK_TOKENS, N_CHUNKS, N_THREADS = 512, 14, 2


def main():
    llama = Llama()
    print(f"{TEXT.name}, {N_CHUNKS} chunks of {CHUNK_TOKENS} tokens")
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "model.gguf"
        for weights in "Q8_0", "Q4_0", "Q4_K_M":
            llama.run("quantize", real_model("F16"), model, weights)
            (ours, _), (theirs, _) = both_perplexities(
                llama, model, TEXT, CHUNK_TOKENS, N_CHUNKS, N_THREADS
            )
            difference = f"{ours / theirs - 1:+.2%} (target: within 0.5%)"
            print(f"{weights:<8}{ours:.4f}, llama.cpp {theirs:.4f}: {difference}", flush=True)
