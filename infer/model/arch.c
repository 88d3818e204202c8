/* The architectures that we run. */
#include "infer/model/arch.h"

#include "infer/model/parts.h"

#define SILU .activation = INFER_SILU
#define LLAMA SILU, .positions = INFER_ROPE_ADJACENT
#define GRANITE LLAMA, .has_multipliers = true, .shared_expert = INFER_SHARED_BY_WIDTH
#define QWEN3 SILU, .qk_norms = INFER_QK_NORMS
#define QWEN_HYBRID                                                                                \
    QWEN3, .ffn_norm = "post_attention_norm", .gates_attention = true,                             \
           .recurrence = &infer_delta_net, .has_predictor = true
#define GEMMA .activation = INFER_GELU, .scales_embedding = true
#define GEMMA2                                                                                     \
    GEMMA, .norms = INFER_NORM_AROUND, .has_logit_softcap = true, .has_sliding_window = true
#define GEMMA3                                                                                     \
    GEMMA2, .qk_norms = INFER_QK_NORMS, .local_rope = INFER_LOCAL_PLAIN, .default_window_period = 6
#define DEEPSEEK_EXPERTS                                                                           \
    .has_dense_lead = true, .shared_expert = INFER_SHARED_BY_COUNT,                                \
    .expert_weights = INFER_WEIGHTS_BY_KEYS, .has_predictor = true
#define LFM2                                                                                       \
    QWEN3, .recurrence = &infer_short_conv, .schedule = INFER_ATTENDS_WITH_KV_HEADS,               \
           .output_norm = "token_embd_norm"
#define NEMOTRON_H                                                                                 \
    .recurrence = &infer_mamba2, .schedule = INFER_ONE_PART_EACH, .ffn_norm = "attn_norm",         \
    .has_plain_epsilon = true, .positions = INFER_NO_POSITIONS, .activation = INFER_SQUARED_RELU,  \
    .gating = INFER_UNGATED, .shared_expert = INFER_SHARED_BY_WIDTH, .has_latent_experts = true,   \
    .scoring = INFER_SCORE_SIGMOID, .expert_weights = INFER_WEIGHTS_BY_KEYS
#define BERT                                                                                       \
    .is_encoder = true, .has_token_types = true, .norms = INFER_NORM_SUMS,                         \
    .uses_layer_norm = true, .forbids_experts = true

static const struct infer_arch architectures[] = {
    {"llama", LLAMA, .forbids_partial_rope = true},
    {"mistral3", LLAMA, .temperature_length = "rope.scaling.original_context_length",
     .has_yarn_keys = true},
    {"smollm3", LLAMA, .no_rope_period = 4},
    {"granite", GRANITE, .has_deepstack = true, .has_rope_switch = true},
    {"granitemoe", GRANITE},
    {"granitehybrid", GRANITE, .recurrence = &infer_mamba2, .schedule = INFER_ATTENDS_WITH_KV_HEADS,
     .may_lack_logit_scale = true, .has_rope_switch = true},
    {"qwen2", SILU},
    {"qwen2vl", SILU, .has_rope_sections = true},
    {"qwen2moe", SILU, .shared_expert = INFER_SHARED_GATED, .expert_weights = INFER_WEIGHTS_RAW},
    {"qwen3", QWEN3},
    {"qwen3moe", QWEN3},
    {"qwen3vl", QWEN3, .has_rope_sections = true},
    {"qwen3vlmoe", QWEN3, .has_rope_sections = true},
    {"qwen3next", QWEN_HYBRID, .groups_heads = true, .shared_expert = INFER_SHARED_GATED},
    {"qwen35", QWEN_HYBRID, .has_rope_sections = true},
    {"qwen35moe", QWEN_HYBRID, .has_rope_sections = true, .shared_expert = INFER_SHARED_GATED},
    {"gemma", GEMMA, .forbids_experts = true},
    {"gemma2", GEMMA2, .forbids_experts = true, .default_window_period = 2, .default_window = 4096,
     .width_scaled_n_layers = 46, .has_score_softcap = true, .default_score_softcap = 50,
     .default_logit_softcap = 30},
    {"gemma3", GEMMA3, .forbids_experts = true, .width_scaled_n_layers = 62},
    {"gemma4", GEMMA3, .experts = &infer_experts_beside_ffn, .has_layer_scales = true,
     .normalizes_values = true, .may_use_keys_as_values = true, .has_unscaled_scores = true,
     .shares_kv_caches = true, .has_local_head_size = true, .has_per_layer_inputs = true,
     .scales_router_logits = true},
    {"deepseek2", LLAMA, DEEPSEEK_EXPERTS, .attention = &infer_latent_attention,
     .temperature_length = "attention.temperature_length", .scoring = INFER_SCORE_SOFTMAX,
     .sigmoid_n_vocab = 154880},
    {"glm4", LLAMA, .norms = INFER_NORM_AROUND, .gating = INFER_GATE_FUSED,
     .has_rope_sections = true, .forbids_experts = true},
    {"glm4moe", SILU, DEEPSEEK_EXPERTS, .ffn_norm = "post_attention_norm",
     .qk_norms = INFER_QK_NORMS_IF_THERE, .has_rope_sections = true,
     .scoring = INFER_SCORE_SIGMOID},
    {"lfm2", LFM2, .has_sliding_window = true, .forbids_experts = true},
    {"lfm2moe", LFM2, .has_dense_lead = true, .scoring = INFER_SCORE_SIGMOID},
    {"nemotron_h", NEMOTRON_H},
    {"nemotron_h_moe", NEMOTRON_H},
    {"minimax-m2", SILU, .qk_norms = INFER_QK_NORMS_ACROSS_HEADS, .scoring = INFER_SCORE_SIGMOID},
    {"olmo2", SILU, .norms = INFER_NORM_AFTER, .qk_norms = INFER_QK_NORMS_ACROSS_HEADS,
     .has_sliding_window = true, .default_window_period = 4, .local_rope = INFER_LOCAL_UNSCALED,
     .forbids_experts = true},
    {"phi3", SILU, .gating = INFER_GATE_FUSED},
    {"gpt2", .positions = INFER_LEARNED_POSITIONS, .activation = INFER_GELU,
     .gating = INFER_UNGATED, .uses_layer_norm = true},
    {"gpt-oss", .activation = INFER_CLAMPED_SWIGLU, .ffn_norm = "post_attention_norm",
     .has_sliding_window = true, .default_window_period = 2, .has_sinks = true},
    {"bert", BERT, .positions = INFER_LEARNED_POSITIONS, .activation = INFER_GELU,
     .gating = INFER_UNGATED},
    {"nomic-bert", BERT, SILU},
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
