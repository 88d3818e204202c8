from tools import models
from tools.models.writing import header

SIZES = {"width": 32, "ffn": 32, "n_vocab": 340, "context": 8, "n_layers": 1}
LAYERED = {
    "gemma4": {"n_layers": 4, "n_shared_kv": 1, "n_experts": 2, "window": 2},
    "qwen35": {"n_layers": 2, "keys": {"pooling_type": 3}},
    "qwen3next": {"n_layers": 4, "has_predictor": True, "n_experts": 2},
    "deepseek2": {"n_layers": 2, "has_predictor": True, "latent": (32, 32, 8)},
    "glm4moe": {"n_layers": 2, "has_predictor": True, "n_experts": 4},
    "lfm2moe": {"n_layers": 3, "n_experts": 2},
    "granitehybrid": {"n_layers": 2},
    "nemotron_h_moe": {"n_layers": 3, "n_experts": 2},
    "gemma-embedding": {"window": 2},
}
FOLDED = {
    "version": ("u32", 1),
    "block_size": ("u32", 16),
    "transform": ("string", "normalized-sylvester-walsh-hadamard"),
    "axis": ("string", "input-last-dimension"),
    "sign_mode": ("string", "explicit"),
    "sign_widths": ("i32[]", [32, 64]),
    "sign_values": ("i32[]", [1, -1] * 48),
    "weight_names": ("string[]", ["blk.0.ssm_out.weight", "blk.0.ffn_up.weight"]),
    "inverse_weight_names": ("string[]", ["token_embd.weight"]),
    "gdn_v_grouped": ("bool", True),
}


def seeds():
    for architecture in models.ARCHITECTURES | models.ENCODERS:
        plan = models.blueprint(architecture, **SIZES | LAYERED.get(architecture, {}))
        plan.keys = {name: key for name, key in plan.keys.items() if "tokenizer" not in name}
        yield header(plan, "Q4_0")
    yield header(models.blueprint(template=models.CHATML, **SIZES), "Q4_0")
    plan = models.blueprint("qwen35", **SIZES)
    plan.keys = {name: key for name, key in plan.keys.items() if "tokenizer" not in name}
    plan.keys |= {f"prism.hadamard.{name}": key for name, key in FOLDED.items()}
    plan.add(0, ".scale", ffn_up=[1])
    yield header(plan, "Q4_0")
