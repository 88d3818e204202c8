from tools import models
from tools.models.writing import header

SIZES = {"width": 32, "ffn": 32, "n_vocab": 340, "context": 8, "n_layers": 1}
LAYERED = {
    "gemma4": {"n_layers": 4, "n_shared_kv": 1, "n_experts": 2, "window": 2},
    "qwen35": {"n_layers": 2, "keys": {"pooling_type": 3}},
    "gemma-embedding": {"window": 2},
}


def seeds():
    for architecture in models.ARCHITECTURES | models.ENCODERS:
        plan = models.blueprint(architecture, **SIZES | LAYERED.get(architecture, {}))
        plan.keys = {name: key for name, key in plan.keys.items() if "tokenizer" not in name}
        yield header(plan, "Q4_0")
    yield header(models.blueprint(template=models.CHATML, **SIZES), "Q4_0")
