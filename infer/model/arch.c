/* The architectures that we run. */
#include "infer/model/arch.h"

#define LLAMA .positions = INFER_ROPE_ADJACENT, .activation = INFER_SILU
#define QWEN3 .activation = INFER_SILU, .has_qk_norms = true
#define QWEN35                                                                                     \
    QWEN3, .ffn_norm = "post_attention_norm", .gates_attention = true, .has_delta_net = true,      \
           .has_rope_sections = true
#define GEMMA                                                                                      \
    .activation = INFER_GELU, .scales_embedding = true, .has_post_norms = true,                    \
    .has_logit_softcap = true, .has_sliding_window = true
#define GEMMA3 GEMMA, .has_qk_norms = true, .has_plain_local_rope = true, .default_window_period = 6
#define BERT                                                                                       \
    .is_encoder = true, .has_token_types = true, .normalizes_sums = true, .uses_layer_norm = true

static const struct infer_arch architectures[] = {
    {"llama", LLAMA, .forbids_partial_rope = true},
    {"mistral3", LLAMA, .has_attn_temperature = true, .has_yarn_keys = true},
    {"granite", LLAMA, .has_multipliers = true, .has_deepstack = true, .has_rope_switch = true},
    {"smollm3", LLAMA, .no_rope_period = 4},
    {"qwen2", .activation = INFER_SILU},
    {"qwen3", QWEN3},
    {"qwen3moe", QWEN3},
    {"qwen35", QWEN35},
    {"qwen35moe", QWEN35, .has_shared_expert = true},
    {"gemma2", GEMMA, .forbids_experts = true, .default_window_period = 2, .default_window = 4096,
     .width_scaled_n_layers = 46, .has_score_softcap = true, .default_score_softcap = 50,
     .default_logit_softcap = 30},
    {"gemma3", GEMMA3, .forbids_experts = true, .width_scaled_n_layers = 62},
    {"gemma4", GEMMA3, .has_layer_scales = true, .normalizes_values = true,
     .may_use_keys_as_values = true, .has_unscaled_scores = true, .shares_kv_caches = true,
     .has_local_head_size = true, .has_per_layer_inputs = true, .has_experts_beside_ffn = true,
     .scales_router_logits = true, .has_expert_scales = true},
    {"phi3", .activation = INFER_SILU, .gating = INFER_GATE_FUSED},
    {"gpt2", .positions = INFER_LEARNED_POSITIONS, .activation = INFER_GELU,
     .gating = INFER_UNGATED, .uses_layer_norm = true},
    {"gpt-oss", .activation = INFER_CLAMPED_SWIGLU, .ffn_norm = "post_attention_norm",
     .has_sliding_window = true, .default_window_period = 2, .has_sinks = true},
    {"bert", BERT, .positions = INFER_LEARNED_POSITIONS, .activation = INFER_GELU,
     .gating = INFER_UNGATED, .forbids_experts = true},
    {"nomic-bert", BERT, .activation = INFER_SILU, .forbids_experts = true},
    {"gemma-embedding", GEMMA3, .is_encoder = true, .has_dense_maps = true,
     .forbids_experts = true},
};

const struct infer_arch *infer_arch_find(struct gguf_str name)
{
    for (size_t i = 0; i < GGUF_COUNT(architectures); i++)
        if (gguf_str_is(name, architectures[i].name))
            return &architectures[i];
    return NULL;
}
