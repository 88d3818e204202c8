"""Embedding texts with all-MiniLM-L6-v2, beside llama.cpp and ONNX Runtime."""

import functools
import random
import statistics
import tempfile
import time
from pathlib import Path

import huggingface_hub
import numpy as np
import onnxruntime
from tokenizers import Tokenizer

from bench.contenders import ISA, N_THREADS, peers
from bench.serving import ratio
from tools import saved
from tools.running import ggufs, run

N_ROUNDS = 5
WORDS = Path("/usr/share/common-licenses/GPL-3").read_text().split()
# How many texts, of how many words; and the batches that may be llama.cpp's best.
INPUTS = {"short": (1200, 6, 20, [64, 128, 256, 512]), "long": (48, 330, 370, [512])}
ONNX_BATCH_TOKENS = 1024


def random_texts(n_texts, least, most):
    generator = random.Random(1)
    starts = [generator.randrange(len(WORDS) - most) for _ in range(n_texts)]
    return [" ".join(WORDS[start : start + generator.randint(least, most)]) for start in starts]


def ours(model, path):
    options = f"threads={N_THREADS},isa={ISA}"
    lines = ggufs("batch", "-o", options, model, input=path.read_bytes()).stdout.splitlines()
    return lambda: [line.split() for line in lines]


def llama_cpp(peer, flags, model, path):
    """It prints no vectors, since its log would take a call for each number."""
    arguments = f"-t {N_THREADS} {flags} --no-warmup --embd-output-format array --log-disable"
    run(peer.beside("llama-embedding"), "-m", model, "-f", path, *arguments.split())
    return list


def onnx(session, tokenizer, path):
    """Texts of like length go together, as sentence-transformers has them, to spare padding."""
    inputs = [encoding.ids for encoding in tokenizer.encode_batch(path.read_text().splitlines())]
    order = sorted(range(len(inputs)), key=lambda i: -len(inputs[i]))
    vectors = np.zeros((len(inputs), 384), np.float32)
    while order:
        width = len(inputs[order[0]])
        batch, order = order[: ONNX_BATCH_TOKENS // width], order[ONNX_BATCH_TOKENS // width :]
        ids = np.array([inputs[i] + [0] * (width - len(inputs[i])) for i in batch])
        mask = np.int64(ids > 0)
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        vectors[batch] = np.einsum("btw,bt->bw", session.run(None, feed)[0], np.float32(mask))
    return lambda: vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def timed(contender):
    """Seconds, and the vectors, which are parsed afterwards."""
    began = time.perf_counter()
    parse = contender()
    return time.perf_counter() - began, np.array(parse(), np.float32)


def best_of_peer(peer, batches, model, path):
    sizes = [f"-c {n} -b {n} -ub {n} -np {n // 4}" for n in batches]
    flag_sets = [f"-fa {fa} {size}" for fa in ("on", "off") for size in sizes]
    runs = {flags: functools.partial(llama_cpp, peer, flags, model, path) for flags in flag_sets}
    flags = min(runs, key=lambda flags: timed(runs[flags])[0])
    return f"llama.cpp {flags}", runs[flags]


def race(title, n_tokens, contenders):
    rates, vectors = {name: [] for name in contenders}, {}
    for _ in range(N_ROUNDS):
        for name, contender in contenders.items():
            seconds, vectors[name] = timed(contender)
            rates[name].append(n_tokens / seconds)
    print(f"{title}: {statistics.median(rates['ggufs']):,.0f} tokens/s")
    for name in [*contenders][1:]:
        if vectors[name].size:
            remark = f"lowest cosine {(vectors[name] * vectors['ggufs']).sum(axis=1).min():.5f}"
        else:
            remark = "target: at least 1.5x"
        print(f"  {name}: {statistics.median(rates[name]):,.0f}", end="; ")
        print(f"ours {ratio(rates['ggufs'], rates[name]):.2f}x ({remark})", flush=True)


def onnx_session(name):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = N_THREADS
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}")
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])


def main():
    folder = Path(saved.downloaded(saved.PUBLISHED_ENCODERS[0]))
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding(), tokenizer.no_truncation()
    llama_cpps = {peer.path: peer for peer in peers() if not peer.is_ik}.values()
    with tempfile.TemporaryDirectory() as scratch:
        model, path = Path(scratch) / "m.gguf", Path(scratch) / "texts"
        for weights, export, onnx_name in [
            ("F16", "model.gguf", "model.onnx"),
            ("Q8_0", "export/quantized/Q8_0.gguf", "model_quantized.onnx"),
        ]:
            model.write_bytes(ggufs("cat", folder, export).stdout)
            ggufs("put", "-o", "no_history", model, "metadata/bert.max_seq_length", input="512")
            session = onnx_session(onnx_name)
            for kind, (*sizes, batches) in INPUTS.items():
                texts = random_texts(*sizes)
                path.write_text("\n".join(texts))
                n_tokens = sum(map(len, tokenizer.encode_batch(texts)))
                contenders = {"ggufs": functools.partial(ours, model, path)}
                contenders |= (best_of_peer(peer, batches, model, path) for peer in llama_cpps)
                contenders[f"ONNX Runtime {onnx_name}"] = functools.partial(
                    onnx, session, tokenizer, path
                )
                race(
                    f"{weights}, {kind} texts of {n_tokens // len(texts)} tokens",
                    n_tokens,
                    contenders,
                )
