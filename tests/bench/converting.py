"""From safetensors to Q4_K_M, beside llama.cpp's converter and a native llama-quantize."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from bench.quantizing import find_peer, ours, theirs, timed
from tools import folders, models, saved
from tools.paths import CACHE
from tools.running import locked
from tools.weights import tensors_of

N_ROUNDS = int(os.environ.get("ROUNDS", "3"))
SHAPE = os.environ.get("SHAPE", "Llama-3.2-1B")
TARGET = 8


def random_folder(name):
    """BF16 weights in a real model's shape. The converter takes any SentencePiece vocabulary, and
    pads it to the embedding."""
    path, shape = CACHE / f"random-{name}-safetensors", models.REAL[name]
    with locked(CACHE / "random.lock"):
        if not path.exists():
            files = folders.llama(
                "uint16",
                model_type="llama",
                hidden_size=shape.width,
                intermediate_size=shape.ffn,
                num_hidden_layers=shape.n_layers,
                num_attention_heads=shape.n_heads,
                num_key_value_heads=shape.n_kv_heads,
                vocab_size=shape.n_vocab,
            )
            pieces = saved.small("llama").folder / "tokenizer.model"
            files |= {"tokenizer.json": None, "tokenizer.model": pieces.read_bytes()}
            with tempfile.TemporaryDirectory(dir=CACHE) as partial:
                folders.write(Path(partial) / "model", files).rename(path)
    return path


def main():
    if not (peer := find_peer()):
        return
    if not saved.is_installed():
        print("This section needs llama.cpp's converter; run .ci/deps ci.", file=sys.stderr)
        return
    model, rounds = random_folder(SHAPE), []
    converter = saved.PYTHON, saved.CONVERTER / "convert_hf_to_gguf.py", model, "--outfile"
    with tempfile.TemporaryDirectory() as folder:
        between, their_file, our_file = (Path(folder) / f"{name}.gguf" for name in "abc")
        for _ in range(N_ROUNDS):
            converting = timed(os.devnull, *converter, between)
            quantizing = theirs(peer, between, "Q4_K_M", their_file)
            seconds = ours(model, "Q4_K_M", our_file)
            rounds.append([seconds, converting, quantizing, (converting + quantizing) / seconds])
        types = [
            {name: tensor.tensor_type for name, tensor in tensors_of(path).items()}
            for path in (our_file, their_file)
        ]
        assert types[0] == types[1]
        n_megabytes = between.stat().st_size / 1e6
    *times, ratio = map(statistics.median, zip(*rounds, strict=True))
    print("| Shape | ggufs cat | Converter | llama-quantize | Ratio |\n|---|--:|--:|--:|--:|")
    print(f"| {SHAPE} | {' | '.join(f'{each:.1f} s' for each in times)} | {ratio:.1f} |")
    print(f"\nThe target is {TARGET}. The peer also writes a file of {n_megabytes:.0f} MB between.")
