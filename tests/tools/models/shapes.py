"""The sizes of generated models: a tiny one for each architecture, and those of real ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    architecture: str
    n_layers: int = 2
    width: int = 64
    ffn: int = 96
    n_heads: int = 4
    n_kv_heads: int = 2
    head_size: int = 16
    n_vocab: int = 400
    context: int = 1024
    rope_base: float = 10000.0
    is_tied: bool = False
    window: int = 0
    n_experts: int = 0
    n_chosen: int = 2
    expert_ffn: int = 32
    delta: tuple = (2, 4, 16)  # key heads, value heads and head size of a gated DeltaNet
    n_shared_kv: int = 0  # last layers that use an earlier layer's cache
    layer_input: int = 0  # width of the embeddings for each layer


TINY = {
    shape.architecture: shape
    for shape in [
        Shape("llama"),
        Shape("mistral3"),
        Shape("qwen2"),
        Shape("qwen3", head_size=32, is_tied=True),
        Shape("qwen3moe", n_experts=6),
        Shape("qwen35", n_layers=4, head_size=32, is_tied=True),
        Shape("qwen35moe", n_layers=4, head_size=32, n_experts=6),
        Shape("gemma2", window=24, is_tied=True),
        Shape("gemma3", n_layers=6, window=24, is_tied=True, rope_base=1e6),
        Shape("gemma4", n_layers=6, window=24, is_tied=True, n_shared_kv=3, layer_input=32),
        Shape("phi3"),
        Shape("granite"),
        Shape("smollm3", n_layers=4, is_tied=True),
        Shape("gpt2", n_kv_heads=4, is_tied=True),
        Shape("gpt-oss", window=24, n_experts=6),
        Shape("bert", n_kv_heads=4, is_tied=True),
        Shape("nomic-bert", n_kv_heads=4, is_tied=True, rope_base=1000.0),
        Shape("gemma-embedding", n_layers=6, window=24, is_tied=True, rope_base=1e6),
    ]
}

REAL = {
    "SmolLM2-135M": Shape("llama", 30, 576, 1536, 9, 3, 64, 49152, 16384, 1e5, True),
    "Llama-3.2-1B": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256, 131072, 5e5, True),
    "Llama-3.1-8B": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, 131072, 5e5),
    "Qwen3-0.6B": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960, 1e6, True),
    "Gemma-3-270M": Shape("gemma3", 18, 640, 2048, 4, 1, 256, 262144, 32768, 1e6, True, 512),
    "Gemma-3-1B": Shape("gemma3", 26, 1152, 6912, 4, 1, 256, 262144, 32768, 1e6, True, 512),
    "Qwen3.5-0.8B": Shape(
        "qwen35", 24, 1024, 3584, 8, 2, 256, 248320, 262144, 1e7, True, delta=(16, 16, 128)
    ),
    # The sizes of Granite 3.1 1B-A400M, in the most common architecture with experts.
    "MoE-1B-A400M": Shape(
        "qwen3moe", 24, 1024, 512, 16, 8, 64, 49152, 32768, 1e6, False, 0, 32, 8, 512
    ),
}
