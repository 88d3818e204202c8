/* The table of llama.cpp's demands. */
#include "gguf/check/demands.h"

#include "gguf/keys.h"

#define RMS "attention.layer_norm_rms_epsilon "
#define WINDOW "attention.sliding_window attention.sliding_window_pattern rope.freq_base_swa "
#define SSM "ssm.conv_kernel ssm.inner_size ssm.state_size ssm.time_step_rank ssm.group_count "
#define SECTIONS "rope.dimension_sections "
#define MULTIPLIERS                                                                                \
    "residual_scale embedding_scale attention.scale expert_shared_feed_forward_length "
#define EXPERT_WIDTH "expert_feed_forward_length "
#define EXPERT_WIDTHS EXPERT_WIDTH "expert_shared_feed_forward_length "
#define ROUTER "leading_dense_block_count expert_weights_* expert_gating_func nextn_predict_layers "

#define TIED "token_embd.weight output_norm.weight .attn_norm.weight .attn_output.weight "
#define QKV ".attn_qkv.weight .attn_q.weight .attn_k.weight .attn_v.weight "
#define QKV_BIASES ".attn_qkv.bias .attn_q.bias .attn_k.bias .attn_v.bias "
#define DECODER TIED "output.weight " QKV QKV_BIASES
#define QK_NORMS ".attn_q_norm.weight .attn_k_norm.weight "
#define FFN_NORM ".ffn_norm.weight "
#define POST_NORMS ".post_attention_norm.weight .post_ffw_norm.weight "
#define FFN ".ffn_gate.weight .ffn_up.weight .ffn_down.weight "
#define EXPERTS                                                                                    \
    ".ffn_gate_inp.weight .ffn_gate_exps.weight .ffn_up_exps.weight .ffn_down_exps.weight "
#define SHARED_EXPERT ".ffn_gate_shexp.weight .ffn_up_shexp.weight .ffn_down_shexp.weight "
#define LONG_ROPE "rope_factors_long.weight rope_factors_short.weight "
#define LLAMA                                                                                      \
    DECODER FFN_NORM FFN EXPERTS LONG_ROPE                                                         \
        "rope_freqs.weight .attn_output.bias .ffn_gate.bias .ffn_up.bias .ffn_down.bias "
#define PREDICTOR ".nextn.*.weight "
#define SSM_TENSORS ".ssm_conv1d.weight .ssm_dt.bias .ssm_a .ssm_norm.weight .ssm_out.weight "
#define DELTA_NET DECODER QK_NORMS SSM_TENSORS ".post_attention_norm.weight .attn_gate.weight "
#define QWEN35 DELTA_NET PREDICTOR ".ssm_beta.weight .ssm_alpha.weight "
#define MAMBA2 SSM_TENSORS ".ssm_in.weight .ssm_conv1d.bias .ssm_d "
#define GATED_SHARED_EXPERT SHARED_EXPERT ".ffn_gate_inp_shexp.weight "
#define CHOICE_BIAS ".exp_probs_b.bias "
#define LFM2                                                                                       \
    QKV QKV_BIASES QK_NORMS FFN_NORM FFN                                                           \
        "token_embd.weight token_embd_norm.weight output.weight dense_2.* .attn_norm.weight "      \
        ".attn_output.weight .shortconv.conv.weight .shortconv.in_proj.weight "                    \
        ".shortconv.out_proj.weight "
#define NEMOTRON_H                                                                                 \
    DECODER MAMBA2 CHOICE_BIAS                                                                     \
        ".attn_output.bias .ffn_up.* .ffn_down.* .ffn_gate_inp.weight .ffn_up_exps.weight "        \
        ".ffn_down_exps.weight .ffn_up_shexp.weight .ffn_down_shexp.weight .ffn_latent_*.weight "
#define NEMOTRON_H_FIELDS RMS EXPERT_WIDTHS "expert_shared_count expert_weights_* moe_latent_size"
#define GPT2_BIASES                                                                                \
    "output_norm.bias .attn_norm.bias .attn_qkv.bias .attn_output.bias .ffn_norm.bias "            \
    ".ffn_up.bias .ffn_down.bias "
#define GPT_OSS_BIASES                                                                             \
    ".attn_output.bias .ffn_gate_inp.bias .ffn_gate_exps.bias .ffn_up_exps.bias "                  \
    ".ffn_down_exps.bias "
#define BERT_BIASES "token_embd_norm.bias .attn_output_norm.bias .layer_output_norm.bias "
#define BERT                                                                                       \
    QKV QKV_BIASES BERT_BIASES "token_embd.weight token_types.weight token_embd_norm.weight "      \
                               ".attn_output.weight .attn_output.bias "                            \
                               ".attn_output_norm.weight .layer_output_norm.weight "               \
                               ".ffn_up.weight .ffn_up.bias .ffn_down.weight .ffn_down.bias "
#define ENCODER (GGUF_HEADS_FILL_WIDTH | GGUF_COUNTS_TOKEN_TYPES)

static const struct gguf_demands table[] = {
    {"llama", GGUF_ROTATES_WHOLE_HEADS, RMS, "vocab_size", LLAMA, "", ""},
    {"mistral3", GGUF_ROTATES_WHOLE_HEADS, RMS,
     "attention.temperature_scale rope.scaling.yarn_beta_* rope.scaling.yarn_log_multiplier", LLAMA,
     "", ".ffn_norm_ada_*"},
    {"granite", GGUF_ROTATES_WHOLE_HEADS, RMS "logit_scale", MULTIPLIERS, LLAMA SHARED_EXPERT, "",
     ""},
    {"granitemoe", GGUF_ROTATES_WHOLE_HEADS, RMS "logit_scale", MULTIPLIERS, LLAMA SHARED_EXPERT,
     "", ""},
    {"granitehybrid", GGUF_MAMBA_DOUBLES_WIDTH, RMS SSM, MULTIPLIERS "logit_scale",
     LLAMA SHARED_EXPERT MAMBA2, "", ""},
    {"nemotron_h", GGUF_NO_ROPE | GGUF_TWO_EPSILONS, SSM, NEMOTRON_H_FIELDS, NEMOTRON_H, "", ""},
    {"nemotron_h_moe", GGUF_NO_ROPE | GGUF_TWO_EPSILONS, SSM, NEMOTRON_H_FIELDS, NEMOTRON_H, "",
     PREDICTOR ".post_attention_norm.weight"},
    {"lfm2", GGUF_HEADS_FILL_WIDTH, RMS "shortconv.l_cache", "attention.sliding_window", LFM2, "",
     ""},
    {"lfm2moe", GGUF_HEADS_FILL_WIDTH, RMS EXPERT_WIDTH "shortconv.l_cache expert_gating_func",
     "leading_dense_block_count", LFM2 EXPERTS CHOICE_BIAS, CHOICE_BIAS, ""},
    {"deepseek2", 0, RMS EXPERT_WIDTH "attention.kv_lora_rank expert_shared_count",
     ROUTER "vocab_size attention.q_lora_rank attention.*_length_mla attention.temperature_* "
            "rope.scaling.yarn_log_multiplier",
     TIED FFN_NORM FFN EXPERTS SHARED_EXPERT CHOICE_BIAS PREDICTOR
     "output.weight .attn_q.weight .attn_q_a.weight .attn_q_a_norm.weight .attn_q_b.weight "
     ".attn_kv_a_mqa.weight .attn_kv_a_norm.weight .attn_k_b.weight .attn_v_b.weight "
     ".attn_kv_b.weight .ffn_gate_up_exps.weight",
     "", ""},
    {"glm4", 0, RMS, SECTIONS "nextn_predict_layers",
     DECODER FFN_NORM POST_NORMS PREDICTOR ".ffn_up.weight .ffn_down.weight", "", ""},
    {"glm4moe", GGUF_EXPERTS_SHARE_FFN, RMS EXPERT_WIDTH "expert_count expert_shared_count",
     SECTIONS ROUTER,
     DECODER QK_NORMS FFN EXPERTS SHARED_EXPERT CHOICE_BIAS PREDICTOR ".post_attention_norm.weight",
     CHOICE_BIAS, ""},
    {"minimax-m2", GGUF_EXPERTS_AS_FFN, RMS EXPERT_WIDTH "expert_count expert_gating_func", "",
     DECODER QK_NORMS FFN_NORM EXPERTS CHOICE_BIAS, CHOICE_BIAS "output.weight", ""},
    {"olmo2", GGUF_ROTATES_WHOLE_HEADS | GGUF_HEADS_FILL_WIDTH, RMS, WINDOW,
     QKV QKV_BIASES QK_NORMS POST_NORMS FFN
     "token_embd.weight output_norm.weight output.weight .attn_output.weight",
     "output.weight", ""},
    {"smollm3", GGUF_ROTATES_WHOLE_HEADS, RMS, "", DECODER FFN_NORM FFN, "", ""},
    {"qwen2", GGUF_ROTATES_WHOLE_HEADS | GGUF_HEADS_FILL_WIDTH, RMS, "",
     DECODER FFN_NORM FFN "output.bias", "", ""},
    {"qwen2vl", GGUF_ROTATES_WHOLE_HEADS | GGUF_HEADS_FILL_WIDTH, SECTIONS, RMS,
     DECODER FFN_NORM FFN "output.bias", "", ""},
    {"qwen2moe", GGUF_ROTATES_WHOLE_HEADS | GGUF_HEADS_FILL_WIDTH | GGUF_EXPERTS_SHARE_FFN,
     RMS "expert_count", EXPERT_WIDTHS, DECODER FFN_NORM EXPERTS GATED_SHARED_EXPERT,
     "output.weight", ""},
    {"qwen3vl", GGUF_ROTATES_WHOLE_HEADS, RMS SECTIONS, "n_deepstack_layers",
     DECODER QK_NORMS FFN_NORM FFN "cls.output.weight", "", ""},
    {"qwen3vlmoe", GGUF_ROTATES_WHOLE_HEADS | GGUF_EXPERTS_SHARE_FFN, RMS SECTIONS "expert_count",
     EXPERT_WIDTH "n_deepstack_layers", DECODER QK_NORMS FFN_NORM EXPERTS, "", ""},
    {"qwen3next", GGUF_EXPERTS_SHARE_FFN, RMS SSM "expert_count",
     EXPERT_WIDTHS "full_attention_interval",
     DELTA_NET EXPERTS GATED_SHARED_EXPERT ".ssm_in.weight .ssm_ba.weight .ffn_gate_up_exps.weight",
     "", PREDICTOR},
    {"qwen3", GGUF_ROTATES_WHOLE_HEADS, RMS, "", DECODER QK_NORMS FFN_NORM FFN "cls.output.weight",
     "", "dense_2.*"},
    {"qwen3moe", GGUF_ROTATES_WHOLE_HEADS | GGUF_EXPERTS_SHARE_FFN, RMS "expert_count",
     "expert_feed_forward_length", DECODER QK_NORMS FFN_NORM EXPERTS, "", ""},
    {"qwen35", 0, RMS SSM SECTIONS, "full_attention_interval nextn_predict_layers",
     QWEN35 FFN ".attn_qkv_gate.weight .ssm_beta_alpha.weight", "", "cls.output.*"},
    {"qwen35moe", GGUF_EXPERTS_SHARE_FFN, RMS SSM SECTIONS,
     EXPERT_WIDTHS "full_attention_interval nextn_predict_layers",
     QWEN35 EXPERTS GATED_SHARED_EXPERT ".ffn_gate_up_exps.weight", "", ""},
    {"gemma", 0, RMS, "", TIED QKV QKV_BIASES FFN_NORM FFN, "", ""},
    {"gemma2", 0, RMS, WINDOW "*_logit_softcapping", TIED QKV QKV_BIASES FFN_NORM POST_NORMS FFN,
     "", ""},
    {"gemma3", 0, RMS, WINDOW "final_logit_softcapping",
     DECODER QK_NORMS FFN_NORM POST_NORMS FFN "dense_2.weight dense_3.weight", "", ""},
    {"gemma4", 0,
     RMS "attention.sliding_window attention.sliding_window_pattern attention.key_length_swa "
         "attention.value_length_swa embedding_length_per_layer_input",
     WINDOW "attention.shared_kv_layers expert_feed_forward_length final_logit_softcapping",
     TIED
     "output.weight rope_freqs.weight per_layer_token_embd.weight per_layer_model_proj.weight "
     "per_layer_proj_norm.weight .attn_q.weight .attn_k.weight .attn_v.weight " QK_NORMS FFN_NORM
         POST_NORMS FFN EXPERTS
     ".ffn_gate_up_exps.weight .ffn_gate_inp.scale .pre_ffw_norm_2.weight .post_ffw_norm_1.weight "
     ".post_ffw_norm_2.weight .layer_output_scale.weight .inp_gate.weight .proj.weight "
     ".post_norm.weight",
     "rope_freqs.weight", ".attn_qkv.weight"},
    {"phi3", GGUF_HEADS_FILL_WIDTH, RMS, "attention.sliding_window",
     DECODER FFN_NORM LONG_ROPE ".ffn_up.weight .ffn_down.weight", "", ""},
    {"gpt2", GGUF_NO_ROPE | GGUF_HEADS_FILL_WIDTH, "attention.layer_norm_epsilon", "",
     TIED FFN_NORM GPT2_BIASES
     "output.weight position_embd.weight .attn_qkv.weight .ffn_up.weight .ffn_down.weight",
     GPT2_BIASES, "output.bias"},
    {"gpt-oss", GGUF_ROTATES_WHOLE_HEADS, RMS "expert_feed_forward_length attention.sliding_window",
     WINDOW, DECODER EXPERTS GPT_OSS_BIASES ".post_attention_norm.weight .attn_sinks.weight",
     GPT_OSS_BIASES "output.weight", ""},
    {"bert", ENCODER | GGUF_NO_ROPE, "attention.layer_norm_epsilon", "",
     BERT "position_embd.weight cls.weight cls.bias cls.output.weight cls.output.bias", BERT_BIASES,
     ""},
    {"nomic-bert", ENCODER, "attention.layer_norm_epsilon", "", BERT ".ffn_gate.weight",
     BERT_BIASES, ""},
    {"gemma-embedding", 0, RMS "attention.sliding_window", WINDOW "dense_*",
     DECODER QK_NORMS FFN_NORM POST_NORMS FFN "dense_2.weight dense_3.weight", "", ""},
};

const struct gguf_demands *gguf_demands_find(struct gguf_str architecture)
{
    for (size_t i = 0; i < GGUF_COUNT(table); i++)
        if (gguf_str_is(architecture, table[i].architecture))
            return &table[i];
    return NULL;
}

bool gguf_demands_read(const struct gguf_demands *demands, struct gguf_str field)
{
    return demands && (gguf_patterns_match(demands->required_fields, field) ||
                       gguf_patterns_match(demands->optional_fields, field));
}
