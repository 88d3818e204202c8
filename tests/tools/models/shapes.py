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
    mamba: tuple = (2, 8, 32)  # groups, heads and state size of Mamba-2, twice as wide as the model
    latent: tuple = (48, 32, 8)  # sizes of the queries' and the keys' latent, and the rotated part
    pattern: str = ""  # of a hybrid, repeated: * attends, M does not, and - only feeds forward
    n_dense: int = 0  # first layers without experts
    shared_ffn: int = 0  # the shared expert's width, or in DeepSeek and GLM their count
    has_predictor: bool = False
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
        Shape("qwen2vl"),
        Shape("qwen2moe", n_experts=6),
        Shape("qwen3vl", head_size=32),
        Shape("qwen3vlmoe", n_experts=6),
        Shape("qwen3next", n_layers=4, head_size=32, n_experts=6),
        Shape("gemma", head_size=32, is_tied=True),
        Shape("deepseek2", n_layers=3, head_size=32, n_experts=8, n_dense=1, shared_ffn=2),
        Shape("glm4"),
        Shape("glm4moe", n_layers=3, n_experts=8, n_dense=1, shared_ffn=1),
        Shape("lfm2", n_layers=4, is_tied=True, pattern="MM*"),
        Shape("lfm2moe", n_layers=4, is_tied=True, pattern="MM*", n_experts=6, n_dense=1),
        Shape("granitemoe", n_experts=6, ffn=32),
        Shape("granitehybrid", n_layers=3, pattern="M*", is_tied=True),
        Shape("nemotron_h", n_layers=5, pattern="M-*M-"),
        Shape("nemotron_h_moe", n_layers=5, pattern="M-*M-", n_experts=6, shared_ffn=64),
        Shape("minimax-m2", n_experts=6, ffn=32),
        Shape("olmo2", n_layers=4, window=24),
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
    # The layers of Qwen3-30B-A3B, but 16 of its 48.
    "MoE-10B-A1.2B": Shape(
        "qwen3moe", 16, 2048, 768, 32, 4, 128, 151936, 40960, 1e6, False, 0, 128, 8, 768
    ),
    # The layers of DeepSeek-V2-Lite, but 7 of its 27, with V3's router and compressed queries.
    "DeepSeek-4B-A0.8B": Shape(
        *("deepseek2", 7, 2048, 10944, 16, 1, 128, 102400, 163840, 1e4, False, 0, 64, 6, 1408),
        latent=(1536, 512, 64),
        n_dense=1,
        shared_ffn=2,
    ),
    "LFM2-1.2B": Shape(
        "lfm2", 16, 2048, 8192, 32, 8, 64, 65536, 128000, 1e6, True, pattern="MM*MM*MM*M*M*M*M"
    ),
    "Granite-4.0-H-1B": Shape(
        *("granitehybrid", 40, 1536, 4096, 12, 4, 128, 100352, 131072, 1e4, True),
        mamba=(1, 48, 128),
        pattern="MMMMM*MMMM",
    ),
}
