/* The known keys, grouped by type and by how strict llama.cpp is about it. */
#include "gguf/keys.h"

#define ONE(type)                                                                                  \
    {                                                                                              \
        GGUF_VALUE_##type, 0                                                                       \
    }
#define LIST(type)                                                                                 \
    {                                                                                              \
        GGUF_VALUE_##type, 1                                                                       \
    }

/* The first match wins. */
static const struct gguf_known_key known_keys[] = {
    {"general.architecture general.name tokenizer.ggml.model tokenizer.ggml.pre "
     "A.rope.scaling.type",
     ONE(STRING), .demand = GGUF_DEMAND_REFUSES},
    {"general.alignment general.file_type tokenizer.ggml.token_type_count "
     "tokenizer.ggml.bos_token_id tokenizer.ggml.eos_token_id tokenizer.ggml.eot_token_id "
     "tokenizer.ggml.eom_token_id tokenizer.ggml.unknown_token_id "
     "tokenizer.ggml.seperator_token_id tokenizer.ggml.padding_token_id "
     "tokenizer.ggml.mask_token_id tokenizer.ggml.fim_*_token_id tokenizer.ggml.prefix_token_id "
     "tokenizer.ggml.suffix_token_id tokenizer.ggml.middle_token_id "
     "A.context_length A.embedding_length A.embedding_length_out A.block_count A.expert_count "
     "A.expert_used_count A.expert_group_count A.expert_group_used_count A.pooling_type "
     "A.attention.key_length A.attention.value_length A.attention.key_length_swa "
     "A.attention.value_length_swa A.rope.dimension_count A.rope.dimension_count_swa "
     "A.rope.scaling.original_context_length",
     ONE(U32), .demand = GGUF_DEMAND_REFUSES},
    {"A.feed_forward_length A.attention.head_count A.attention.head_count_kv", ONE(U32),
     GGUF_DEMAND_REFUSES, LIST(I32)},
    {"A.rope.freq_base A.rope.scaling.factor A.rope.scaling.attn_factor A.rope.scaling.alpha "
     "A.attention.layer_norm_rms_epsilon",
     ONE(F32), .demand = GGUF_DEMAND_REFUSES},
    {"tokenizer.ggml.add_bos_token tokenizer.ggml.add_eos_token tokenizer.ggml.add_sep_token "
     "tokenizer.ggml.add_space_prefix tokenizer.ggml.remove_extra_whitespaces "
     "A.attention.causal A.rope.scaling.finetuned",
     ONE(BOOL), .demand = GGUF_DEMAND_REFUSES},
    {"tokenizer.ggml.tokens", LIST(STRING), .demand = GGUF_DEMAND_REFUSES},
    {"split.count", ONE(U16), .demand = GGUF_DEMAND_REFUSES},
    {"split.no", ONE(U16), .demand = GGUF_DEMAND_IF_USED},
    {"split.tensors.count", ONE(I32), .demand = GGUF_DEMAND_IF_USED},

    {"tokenizer.ggml.scores", LIST(F32), .demand = GGUF_DEMAND_MISREADS},
    {"tokenizer.ggml.token_type", LIST(I32), .demand = GGUF_DEMAND_MISREADS},
    {"tokenizer.chat_template tokenizer.chat_template.*", ONE(STRING),
     .demand = GGUF_DEMAND_MISREADS},

    {"tokenizer.ggml.merges A.classifier.output_labels", LIST(STRING),
     .demand = GGUF_DEMAND_IF_USED},
    {"tokenizer.ggml.precompiled_charsmap", LIST(U8), .demand = GGUF_DEMAND_IF_USED},
    {"general.type adapter.type", ONE(STRING), .demand = GGUF_DEMAND_IF_USED},
    {"A.vocab_size A.features_length A.leading_dense_block_count A.decoder_block_count "
     "A.decoder_start_token_id A.full_attention_interval A.embedding_length_per_layer_input "
     "A.expert_shared_count A.expert_feed_forward_length A.expert_shared_feed_forward_length "
     "A.expert_chunk_feed_forward_length A.expert_gating_func A.experts_per_group "
     "A.moe_every_n_layers A.moe_latent_size A.interleave_moe_layer_step A.nextn_predict_layers "
     "A.n_deepstack_layers A.rescale_every_n_layers A.time_mix_extra_dim A.time_decay_extra_dim "
     "A.token_shift_count A.wkv.head_size A.kda.head_dim A.shortconv.l_cache A.altup.active_idx "
     "A.altup.num_inputs A.attention.sliding_window A.attention.*_lora_rank "
     "A.attention.key_length_mla A.attention.value_length_mla A.attention.shared_kv_layers "
     "A.attention.indexer.head_count A.attention.indexer.key_length A.attention.indexer.top_k "
     "A.attention.group_norm_groups A.attention.relative_buckets_count "
     "A.attention.temperature_length A.ssm.conv_kernel A.ssm.inner_size A.ssm.state_size "
     "A.ssm.time_step_rank A.ssm.group_count",
     ONE(U32), .demand = GGUF_DEMAND_IF_USED},
    {"A.attention.sliding_window_pattern", ONE(U32), GGUF_DEMAND_IF_USED, LIST(BOOL)},
    {"adapter.lora.alpha A.logit_scale A.embedding_scale A.residual_scale A.*_logit_softcapping "
     "A.expert_weights_scale A.expert_group_scale A.attention.layer_norm_epsilon "
     "A.attention.group_norm_epsilon A.attention.scale A.attention.output_scale "
     "A.attention.temperature_scale A.attention.max_alibi_bias A.attention.clamp_kqv "
     "A.rope.freq_base_swa A.rope.scale_linear A.rope.scaling.yarn_*",
     ONE(F32), .demand = GGUF_DEMAND_IF_USED},
    {"A.swiglu_clamp_exp A.swiglu_clamp_shexp", ONE(F32), GGUF_DEMAND_IF_USED, LIST(F32)},
    {"A.use_parallel_residual A.expert_weights_norm A.swin_norm A.ssm.dt_b_c_rms", ONE(BOOL),
     .demand = GGUF_DEMAND_IF_USED},
    {"A.rope.dimension_sections", LIST(I32), .demand = GGUF_DEMAND_IF_USED},

    {"general.quantization_version general.base_model.count general.dataset.count "
     "tokenizer.ggml.cls_token_id",
     ONE(U32), .demand = GGUF_DEMAND_NONE},
    {"general.sampling.top_k general.sampling.penalty_last_n general.sampling.mirostat "
     "quantize.imatrix.entries_count quantize.imatrix.chunks_count",
     ONE(I32), .demand = GGUF_DEMAND_NONE},
    {"general.sampling.temp general.sampling.top_p general.sampling.min_p general.sampling.xtc_* "
     "general.sampling.penalty_repeat general.sampling.mirostat_*",
     ONE(F32), .demand = GGUF_DEMAND_NONE},
    {"general.tags general.languages general.datasets tokenizer.chat_templates "
     "tokenizer.ggml.added_tokens",
     LIST(STRING), .demand = GGUF_DEMAND_NONE},
    {"general.author general.version general.organization general.basename general.finetune "
     "general.description general.quantized_by general.size_label general.license "
     "general.license.* general.url general.doi general.uuid general.repo_url general.source.* "
     "general.base_model.* general.dataset.* general.sampling.sequence "
     "tokenizer.huggingface.json tokenizer.rwkv.world quantize.imatrix.file "
     "quantize.imatrix.dataset A.tensor_data_layout",
     ONE(STRING), .demand = GGUF_DEMAND_NONE},
};

static bool glob_matches(struct gguf_str pattern, struct gguf_str name)
{
    const char *star = memchr(pattern.bytes, '*', pattern.n_bytes);
    if (!star)
        return gguf_str_equal(pattern, name);
    size_t n_head = star - pattern.bytes, n_tail = pattern.n_bytes - n_head - 1;
    return name.n_bytes > n_head + n_tail && memcmp(name.bytes, pattern.bytes, n_head) == 0 &&
           memcmp(name.bytes + name.n_bytes - n_tail, star + 1, n_tail) == 0;
}

/* `field` is what follows an architecture's name, from the dot on. */
static bool row_matches(const char *patterns, struct gguf_str name, struct gguf_str field)
{
    while (*patterns) {
        size_t n_bytes = strcspn(patterns, " ");
        bool is_field = patterns[0] == 'A';
        if (glob_matches((struct gguf_str){patterns + is_field, n_bytes - is_field},
                         is_field ? field : name))
            return true;
        patterns += n_bytes + (patterns[n_bytes] == ' ');
    }
    return false;
}

struct gguf_str gguf_key_architecture(struct gguf_str name)
{
    static const char *const shared[] = {"general", "tokenizer", "split", "adapter", "quantize"};
    const char *dot = memchr(name.bytes, '.', name.n_bytes);
    struct gguf_str first = {name.bytes, dot ? (size_t)(dot - name.bytes) : 0};
    for (size_t i = 0; i < GGUF_COUNT(shared); i++)
        if (gguf_str_is(first, shared[i]))
            first.n_bytes = 0;
    return first;
}

const struct gguf_known_key *gguf_key_find(struct gguf_str name)
{
    size_t n_prefix = gguf_key_architecture(name).n_bytes;
    struct gguf_str field = {name.bytes + n_prefix, n_prefix ? name.n_bytes - n_prefix : 0};
    for (size_t i = 0; i < GGUF_COUNT(known_keys); i++)
        if (row_matches(known_keys[i].patterns, name, field))
            return &known_keys[i];
    return NULL;
}

/* llama.cpp copies the elements of these arrays without minding their sign. */
static bool is_int32_list(struct gguf_form form)
{
    return form.depth == 1 && (form.leaf == GGUF_VALUE_I32 || form.leaf == GGUF_VALUE_U32);
}

static bool reads_as(struct gguf_form form, struct gguf_form wanted)
{
    return gguf_form_equal(form, wanted) || (is_int32_list(form) && is_int32_list(wanted));
}

bool gguf_key_accepts(const struct gguf_known_key *known, const struct gguf_value *value)
{
    struct gguf_form form = gguf_form_of(value);
    return known->demand == GGUF_DEMAND_NONE || reads_as(form, known->form) ||
           (known->per_layer.depth > 0 &&
            (reads_as(form, known->per_layer) || is_int32_list(form)));
}
