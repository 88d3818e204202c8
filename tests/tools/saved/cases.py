"""The small models that transformers saves: between them, every class and kind of tokenizer."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Case:
    model_class: str
    # A name for tokenizer.ggml.pre; or llama or gemma, with the files that it is saved as.
    tokenizer: str
    settings: dict = field(default_factory=dict)
    dtype: str = "bfloat16"
    saving: dict = field(default_factory=dict)
    is_old: bool = False  # config.json is written as before transformers 5


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 5e4, **settings}}


SHARDED = {"max_shard_size": "40KB"}
STACKED = {"save_original_format": False}
ORIGINAL = {"original_max_position_embeddings": 64}
LLAMA3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **ORIGINAL)
YARN = rope("yarn", factor=4.0, **ORIGINAL)
LONG_ROPE = ORIGINAL | rope(
    "longrope",
    partial_rotary_factor=0.5,
    short_factor=[1.0, 1.5, 2.0, 2.5],
    long_factor=[1.0, 1.5, 2.0, 2.75],
)
MINISTRAL = {"head_dim": 32} | rope(
    "yarn",
    factor=16.0,
    original_max_position_embeddings=16,
    beta_fast=8.0,
    beta_slow=1.0,
    mscale=1.0,
    mscale_all_dim=1.0,
    llama_4_scaling_beta=0.1,
)
EXPERTS = {"num_local_experts": 12, "num_experts_per_tok": 2}
QWEN_EXPERTS = EXPERTS | {"moe_intermediate_size": 32, "norm_topk_prob": True, "head_dim": 32}
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8, "num_hidden_layers": 6}
GEMMA3 = GEMMA | {
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 2e4},
    }
}
NO_WINDOW = {"layer_types": ["full_attention"] * 6}
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 12.0,
    "residual_multiplier": 0.22,
    "logits_scaling": 8.0,
}
SHARED_EXPERT = {
    "num_experts": 12,
    "moe_intermediate_size": 32,
    "shared_expert_intermediate_size": 160,
}
QWEN2_VL = rope("default", mrope_section=[2, 3, 3])
QWEN3_VL = {"head_dim": 32} | rope("default", mrope_section=[6, 5, 5], mrope_interleaved=True)
# No matrix is square, so that its shape tells whether it is transposed.
QWEN3_VL_EXPERTS = QWEN3_VL | EXPERTS | {"moe_intermediate_size": 96}
USUAL_YARN = {"attention_factor": 1.138629, "beta_fast": 32.0, "beta_slow": 1.0}
OLMO3 = {
    "num_hidden_layers": 5,
    "sliding_window": 8,
    "rope_parameters": {
        "full_attention": YARN["rope_parameters"] | USUAL_YARN | {"rope_theta": 5e5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 5e5},
    },
}
MINIMAX = EXPERTS | {"head_dim": 32, "rotary_dim": 16, "scoring_func": "sigmoid"}
BIASES = {"attention_bias": True, "mlp_bias": True}

CASES = {
    "llama": Case("LlamaForCausalLM", "llama model json", BIASES, is_old=True),
    # For this kind the converter writes no tokens for the embedding's spare rows.
    "llama, json": Case("LlamaForCausalLM", "llama json", {"vocab_size": 704}, "float32"),
    "llama 3": Case(
        "LlamaForCausalLM", "llama-bpe", LLAMA3 | {"tie_word_embeddings": True}, saving=SHARDED
    ),
    "llama 3, old": Case("LlamaForCausalLM", "dbrx", LLAMA3, is_old=True),
    "mistral": Case("MistralForCausalLM", "tekken", {"head_dim": 32}, "float16"),
    "mixtral": Case("MixtralForCausalLM", "llama model json", EXPERTS, saving=SHARDED),
    "ministral 3": Case("Ministral3ForCausalLM", "tekken", MINISTRAL),
    "mistral 3 with vision": Case("Mistral3ForConditionalGeneration", "tekken", MINISTRAL),
    "granite": Case("GraniteForCausalLM", "smollm", GRANITE),
    "granitemoe": Case("GraniteMoeForCausalLM", "smollm", GRANITE | EXPERTS),
    "smollm3": Case("SmolLM3ForCausalLM", "llama-bpe", {"num_hidden_layers": 5}),
    "qwen2": Case("Qwen2ForCausalLM", "qwen2", YARN, "float32", is_old=True),
    "qwen2moe": Case("Qwen2MoeForCausalLM", "qwen2", SHARED_EXPERT),
    "qwen2vl": Case("Qwen2VLForConditionalGeneration", "qwen2", QWEN2_VL, is_old=True),
    "qwen2.5vl": Case("Qwen2_5_VLForConditionalGeneration", "qwen2", QWEN2_VL),
    "qwen3": Case("Qwen3ForCausalLM", "qwen2", {"head_dim": 32}),
    "qwen3moe": Case("Qwen3MoeForCausalLM", "qwen2", QWEN_EXPERTS, saving=SHARDED),
    "qwen3moe, stacked": Case("Qwen3MoeForCausalLM", "qwen35", QWEN_EXPERTS, saving=STACKED),
    "qwen3vl": Case("Qwen3VLForConditionalGeneration", "qwen2", QWEN3_VL),
    "qwen3vlmoe": Case("Qwen3VLMoeForConditionalGeneration", "qwen2", QWEN3_VL_EXPERTS),
    "gemma": Case("GemmaForCausalLM", "gemma model json", {"head_dim": 32}),
    "gemma2": Case("Gemma2ForCausalLM", "gemma model json", GEMMA),
    "gemma3": Case("Gemma3ForCausalLM", "gemma model json", GEMMA3, is_old=True),
    "gemma3, no window": Case("Gemma3ForCausalLM", "gemma model json", GEMMA3 | NO_WINDOW),
    "gemma3 with vision": Case("Gemma3ForConditionalGeneration", "gemma model json", GEMMA3),
    "phi3": Case("Phi3ForCausalLM", "llama model json", {"sliding_window": 200}),
    "phi3, long": Case("Phi3ForCausalLM", "gpt-4o", LONG_ROPE, is_old=True),
    "olmo2": Case("Olmo2ForCausalLM", "dbrx"),
    "olmo3": Case("Olmo3ForCausalLM", "dbrx", OLMO3, is_old=True),
    "glm4": Case("Glm4ForCausalLM", "glm4", {"head_dim": 32}, is_old=True),
    "minimax-m2": Case("MiniMaxM2ForCausalLM", "gpt-4o", MINIMAX, is_old=True),
    "gpt2": Case("GPT2LMHeadModel", "gpt-2", dtype="float32"),
    "gpt2, bfloat16": Case("GPT2LMHeadModel", "gpt-2"),
}

# The class, the tokenizer and the pooling.
ENCODERS = {
    "bert": ("BertModel", "uncased", "mean_tokens"),
    "bert, cased": ("BertForMaskedLM", "cased", "cls_token"),
    "xlm-r": ("XLMRobertaModel", "unigram", "cls_token"),
    "xlm-r, last": ("XLMRobertaModel", "unigram", "lasttoken"),
}
