import json

from tools import models

MESSAGES = [{"role": "system", "content": "a"}, {"role": "user", "content": "é"}]
FORMAT = {"type": "json_schema", "json_schema": {"schema": {"enum": [1, "a"]}}}
BODIES = [
    {"messages": MESSAGES, "n": 2, "logprobs": True, "top_logprobs": 2, "stop": ["b"]},
    {"messages": MESSAGES, "stream": True, "stream_options": {"include_usage": True}},
    {"messages": [*MESSAGES, {"role": "assistant", "content": "b"}], "seed": -5},
    {"messages": MESSAGES, "response_format": FORMAT, "max_completion_tokens": 9},
    {"prompt": ["a b", [1, 7, 9]], "logprobs": 1, "logit_bias": {"7": -100}, "stream": True},
    {"prompt": "a", "outputs": ["logits", "hidden"], "presence_penalty": 1.5, "best_of": 1},
    {"prompt": [3, 4], "schema": "json", "temperature": 0, "context": 8, "isa": "auto"},
    {"input": ["a", [5]], "dimensions": 3, "encoding_format": "base64", "truncate": True},
]


def set_up(folder):
    sizes = {"width": 32, "ffn": 32, "n_layers": 1}
    keys = {"llama.pooling_type": 3}
    models.tiny(folder / "model.gguf", template=models.CHATML, keys=keys, **sizes)


def seeds():
    return [json.dumps(body, separators=(",", ":")).encode() for body in BODIES]
