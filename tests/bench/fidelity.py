"""What each engine's arithmetic costs: its KL divergence from the same weights in F32."""

import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

from bench.contenders import ISA, N_THREADS, peers
from bench.real import real_model
from tools.models import real
from tools.running import ggufs, run
from tools.stepping import Stepper

TEXT = Path("/usr/share/common-licenses/GPL-3")
N_CHUNKS, CHUNK_WORDS = 4, 200
EXACT = "-fa", "off", "-ctk", "f32", "-ctv", "f32"


def models():
    """Names, sources and the types to make of them. GPT-2 alone has rows of whole super-blocks."""
    yield "SmolLM2-135M-Instruct", real_model("F16"), ["F16", "Q8_0", "Q4_0", "Q4_K_M"]
    if real.GEMMA3.exists():
        yield "Gemma 3 270M", real.GEMMA3, ["COPY", "Q8_0"]
    try:
        yield "GPT-2", real.hub_gpt2(), ["Q4_K_M", "IQ3_S"]
    except real.Refused as refusal:
        print(refusal)


def quantize(peer, source, target, weights):
    run(peer.beside("llama-quantize"), "--allow-requantize", source, target, weights, timeout=None)
    return target


def peer_logits(peer, model, text, folder, *flags):
    """The tokens of the text, and the logits after each."""
    results = folder / "results.gguf"
    flags = "-c", 1024, "-t", N_THREADS, "--fit", "off", *flags
    run(peer.beside("llama-results"), "-m", model, "-p", text, "-o", results, *flags, timeout=None)
    tensors = {tensor.name: tensor.data for tensor in gguf.GGUFReader(results).tensors}
    tokens = tensors["tokens"].ravel().tolist()
    return tokens, np.array(tensors["logits"]).reshape(len(tokens), -1)


def fitting(model, words):
    """llama-results aborts unless the count of all logits is a multiple of 4."""
    while len(ggufs("tokenize", model, input=" ".join(words)).stdout.split()) % 4:
        words = words[:-1]
    return " ".join(words)


def log_softmax(logits):
    logits = logits.astype(np.float64) - logits.max()
    return logits - np.log(np.exp(logits).sum())


def divergences(exact, *others):
    """[token][other], in nats."""
    for expected, *rows in zip(exact, *others, strict=True):
        expected = log_softmax(expected)
        yield [np.exp(expected) @ (expected - log_softmax(row)) for row in rows]


def compare(peer, model, folder):
    """Our divergence and the peer's, at each token."""
    decoded = quantize(peer, model, folder / "decoded.gguf", "F32")
    words, pairs = TEXT.read_text().split(), []
    with Stepper(model, threads=N_THREADS, isa=ISA, build="build") as stepper:
        for chunk in range(N_CHUNKS):
            text = fitting(model, words[5 * chunk * CHUNK_WORDS :][:CHUNK_WORDS])
            tokens, exact = peer_logits(peer, decoded, text, folder, *EXACT)
            ours = stepper.all_logits(tokens, state=chunk)
            pairs += divergences(exact, ours, peer_logits(peer, model, text, folder)[1])
    return np.array(pairs)


def main():
    peer = next((peer for peer in peers() if not peer.is_ik), None)
    if not peer:
        print("This section needs a llama.cpp in PEER.", file=sys.stderr)
        return
    print("| Model | ggufs | llama.cpp | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for label, source, types in models():
            for weights in types:
                model = quantize(peer, source, folder / "model.gguf", weights)
                ours, theirs = compare(peer, model, folder).mean(axis=0)
                row = f"{label} {'as published' if weights == 'COPY' else weights}"
                print(f"| {row} | {ours:.2e} | {theirs:.2e} | {ours / theirs:.2f} |", flush=True)
