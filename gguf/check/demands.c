/* The table of llama.cpp's demands. */
#include "gguf/check/demands.h"

#include "gguf/keys.h"

#define RMS "attention.layer_norm_rms_epsilon "
#define WINDOW "attention.sliding_window attention.sliding_window_pattern rope.freq_base_swa "
#define DELTA_NET_FIELDS                                                                           \
    RMS "rope.dimension_sections ssm.conv_kernel ssm.inner_size ssm.state_size "                   \
        "ssm.time_step_rank ssm.group_count "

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
#define QWEN35                                                                                     \
    DECODER QK_NORMS                                                                               \
        ".post_attention_norm.weight .attn_gate.weight .ssm_conv1d.weight .ssm_dt.bias .ssm_a "    \
        ".ssm_beta.weight .ssm_alpha.weight .ssm_norm.weight .ssm_out.weight "                     \
        ".nextn.*.weight "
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
    {"granite", GGUF_ROTATES_WHOLE_HEADS, RMS "logit_scale",
     "residual_scale embedding_scale attention.scale expert_shared_feed_forward_length",
     LLAMA SHARED_EXPERT, "", ""},
    {"smollm3", GGUF_ROTATES_WHOLE_HEADS, RMS, "", DECODER FFN_NORM FFN, "", ""},
    {"qwen2", GGUF_ROTATES_WHOLE_HEADS | GGUF_HEADS_FILL_WIDTH, RMS, "",
     DECODER FFN_NORM FFN "output.bias", "", ""},
    {"qwen3", GGUF_ROTATES_WHOLE_HEADS, RMS, "", DECODER QK_NORMS FFN_NORM FFN "cls.output.weight",
     "", "dense_2.*"},
    {"qwen3moe", GGUF_ROTATES_WHOLE_HEADS | GGUF_EXPERTS_SHARE_FFN, RMS "expert_count",
     "expert_feed_forward_length", DECODER QK_NORMS FFN_NORM EXPERTS, "", ""},
    {"qwen35", 0, DELTA_NET_FIELDS, "full_attention_interval nextn_predict_layers",
     QWEN35 FFN ".attn_qkv_gate.weight .ssm_beta_alpha.weight", "", "cls.output.*"},
    {"qwen35moe", GGUF_EXPERTS_SHARE_FFN, DELTA_NET_FIELDS,
     "full_attention_interval nextn_predict_layers expert_*feed_forward_length "
     "expert_feed_forward_length",
     QWEN35 EXPERTS SHARED_EXPERT ".ffn_gate_up_exps.weight .ffn_gate_inp_shexp.weight", "", ""},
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
