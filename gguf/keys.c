/* The known keys, grouped by type and by how strict llama.cpp is about it. */
#include "gguf/keys.h"

#include <strings.h>

#define ONE(type)                                                                                  \
    {                                                                                              \
        GGUF_VALUE_##type, 0                                                                       \
    }
#define LIST(type)                                                                                 \
    {                                                                                              \
        GGUF_VALUE_##type, 1                                                                       \
    }

const struct gguf_known_key gguf_known_keys[] = {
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
     "A.expert_group_count A.expert_group_used_count A.pooling_type "
     "A.attention.key_length A.attention.value_length A.attention.key_length_swa "
     "A.attention.value_length_swa A.rope.dimension_count A.rope.dimension_count_swa "
     "A.rope.scaling.original_context_length",
     ONE(U32), .demand = GGUF_DEMAND_REFUSES},
    {"A.feed_forward_length A.attention.head_count A.attention.head_count_kv A.expert_used_count",
     ONE(U32), GGUF_DEMAND_REFUSES, .per_layer = LIST(I32)},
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

    {"tokenizer.ggml.scores", LIST(F32), .demand = GGUF_DEMAND_EXACT, .other = LIST(I32)},
    {"tokenizer.ggml.token_type tokenizer.ggml.suppress_tokens", LIST(I32),
     .demand = GGUF_DEMAND_EXACT},
    {"tokenizer.chat_template tokenizer.chat_template.*", ONE(STRING),
     .demand = GGUF_DEMAND_MISREADS},

    {"tokenizer.ggml.merges general.tensor_extra.name tokenizer.tts_dicts tokenizer.tts_dict.* "
     "A.classifier.output_labels A.decision.labels prism.hadamard.*_names imatrix.datasets "
     "imatrix.stats_schema",
     LIST(STRING), .demand = GGUF_DEMAND_IF_USED},
    {"tokenizer.ggml.precompiled_charsmap", LIST(U8), .demand = GGUF_DEMAND_IF_USED},
    {"general.type adapter.type tokenizer.ggml.metaspace.prepend_scheme A.hidden_activation "
     "A.classifier.activation A.rope.section_order prism.hadamard.transform prism.hadamard.axis "
     "prism.hadamard.sign_mode",
     ONE(STRING), .demand = GGUF_DEMAND_IF_USED},
    {"A.vocab_size A.vocab_size_unpadded A.features_length A.leading_dense_block_count "
     "A.decoder_block_count A.decoder_start_token_id A.full_attention_interval "
     "A.embedding_length_per_layer_input A.expert_shared_count "
     "A.expert_shared_feed_forward_length A.expert_chunk_feed_forward_length "
     "A.expert_latent_length A.expert_gating_func A.experts_per_group A.router_hidden_size "
     "A.moe_every_n_layers A.moe_latent_size A.interleave_moe_layer_step A.nextn_predict_layers "
     "A.n_deepstack_layers A.rescale_every_n_layers A.time_mix_extra_dim A.time_decay_extra_dim "
     "A.token_shift_count A.num_loops A.hash_layer_count A.dense_*_feat_in A.dense_*_feat_out "
     "A.target_hidden_size A.block_size A.conv_kernel_size A.conv_group_size A.selector_rank "
     "A.selector_top_k A.realtime_delay_tokens",
     ONE(U32), .demand = GGUF_DEMAND_IF_USED},
    {"A.attention.sliding_window A.attention.*_lora_rank A.attention.kv_lora_rank_swa "
     "A.attention.*_length_mla A.attention.*_length_mla_swa A.attention.shared_kv_layers "
     "A.attention.group_norm_groups A.attention.relative_buckets_count "
     "A.attention.relative_length A.attention.relative_extent A.attention.temperature_length "
     "A.attention.output_group_count A.attention.value_expert_count "
     "A.attention.value_expert_used_count A.attention.log_scale_floor "
     "A.attention.indexer.head_count A.attention.indexer.key_length A.attention.indexer.top_k "
     "A.attention.indexer.*_blocks A.attention.indexer.block_size "
     "A.attention.indexer.candidate_block_size A.attention.indexer.kpool",
     ONE(U32), .demand = GGUF_DEMAND_IF_USED},
    {"A.ssm.conv_kernel A.ssm.inner_size A.ssm.state_size A.ssm.time_step_rank A.ssm.group_count "
     "A.wkv.head_size A.kda.head_dim A.shortconv.l_cache A.altup.active_idx A.altup.num_inputs "
     "A.adapters.count A.adapters.lora_rank A.attn_res.block_size A.classifier.pooling_type "
     "A.convnext.embedding_length A.convnext.block_count A.posnet.embedding_length "
     "A.posnet.block_count A.decision.*_count A.engram.pad_token_id A.hrm.layers_per_stack "
     "A.hrm.*_cycles A.hyper_connection.count A.hyper_connection.sinkhorn_iterations "
     "A.hyper_connection.low_rank A.loop.start A.loop.end A.loop.count A.loop.gate_rank "
     "A.metis.pass_count A.metis.*_length A.mudd.feed_forward_length A.mudd.tap_count "
     "A.ple.ngram_size A.ple.heads_per_ngram A.ple.conv_kernel A.ple.*_token_id "
     "lilicorr.hidden_size lilicorr.mlp_hidden_size lilicorr.candidate_topk lilicorr.num_heads "
     "lilicorr.num_layers lilicorr.factor_dim prism.hadamard.version prism.hadamard.block_size "
     "imatrix.chunk_count imatrix.chunk_size imatrix.n_layer_nextn",
     ONE(U32), .demand = GGUF_DEMAND_IF_USED},
    {"A.attention.indexer.candidate_source_layer", ONE(I32), .demand = GGUF_DEMAND_IF_USED},
    {"A.expert_feed_forward_length", ONE(U32), GGUF_DEMAND_IF_USED, .per_layer = LIST(I32)},
    {"A.attention.sliding_window_pattern", ONE(U32), GGUF_DEMAND_IF_USED, .per_layer = LIST(BOOL)},
    {"tokenizer.ggml.clean_spaces tokenizer.ggml.dna_auto_tags tokenizer.ggml.normalizer.* "
     "A.use_parallel_residual A.expert_weights_norm A.swin_norm A.skip_loop_final_norm "
     "A.norm_before_residual A.norm_before_fc A.classifier_free_guidance "
     "A.rope.scaling.yarn_truncate A.attention.indexer.kpool_select_tail A.ssm.dt_b_c_rms "
     "A.hyper_connection.single_pass A.hrm.prefix_lm A.loop.varying A.kda.safe_gate "
     "prism.hadamard.tied_output prism.hadamard.gdn_v_grouped",
     ONE(BOOL), .demand = GGUF_DEMAND_IF_USED},
    {"adapter.lora.alpha A.logit_scale A.embedding_scale A.residual_scale "
     "A.attn_logit_softcapping A.final_logit_softcapping A.*_logit_softcapping "
     "A.attention.layer_norm_epsilon "
     "A.expert_weights_scale A.expert_group_scale A.post_norm_epsilon A.attention.*_epsilon "
     "A.attention.scale A.attention.output_scale A.attention.value_scale "
     "A.attention.temperature_scale A.attention.max_alibi_bias A.attention.clamp_kqv "
     "A.attention.qk_clip A.attention.relative_clip A.attention.log_scale_alpha "
     "A.attention.compress_rope_freq_base A.rope.freq_base_swa A.rope.freq_base_spatial "
     "A.rope.scale_linear A.rope.scaling.yarn_* A.activation.situ_* A.adapters.router_gain "
     "A.hyper_connection.epsilon A.hyper_connection.magnitude A.kda.gate_lower_bound "
     "A.metis.continuation_logit_limit A.ssm.norm_epsilon lilicorr.vector_eps",
     ONE(F32), .demand = GGUF_DEMAND_IF_USED},
    {"A.swiglu_clamp A.swiglu_clamp_exp A.swiglu_clamp_shexp xielu.alpha_n xielu.alpha_p "
     "xielu.beta xielu.eps",
     ONE(F32), GGUF_DEMAND_IF_USED, .per_layer = LIST(F32)},
    {"A.activation_sparsity_scale A.final_logit_sigmoid_capping", LIST(F32),
     .demand = GGUF_DEMAND_IF_USED},
    {"A.rope.dimension_sections", LIST(I32), .demand = GGUF_DEMAND_IF_USED, .other = ONE(I32)},
    {"A.deepstack_mapping A.target_layers A.attention.compress_ratios "
     "A.attention.kv_source_map A.adapters.token_ids_* A.engram.token_map A.mudd.tap_indices "
     "A.ple.layers prism.hadamard.sign_widths prism.hadamard.sign_values",
     LIST(I32), .demand = GGUF_DEMAND_IF_USED},
    {"adapter.alora.invocation_tokens A.attention.kv_source_layers "
     "A.attention.indexer.source_layers",
     LIST(U32), .demand = GGUF_DEMAND_IF_USED},
    {"A.ple.layer_multipliers A.ple.head_offsets A.ple.head_vocab_sizes", LIST(U64),
     .demand = GGUF_DEMAND_IF_USED},
    {"general.tensor_extra.prec_a4 A.attention.recurrent_layers A.attention.rope_pattern "
     "A.attention.indexer.types",
     LIST(BOOL), .demand = GGUF_DEMAND_IF_USED, .other = LIST(I32)},

    /* Projectors for images and sound. */
    {"clip.*.projector_type clip.projector_type clip.vision.image_resize_algo "
     "clip.vision.mm_patch_merge_type clip.gen.audio.model_variant clip.gen.audio.default_voice",
     ONE(STRING), .demand = GGUF_DEMAND_IF_USED},
    {"clip.has_*_encoder clip.has_llava_projector clip.use_gelu clip.use_silu", ONE(BOOL),
     .demand = GGUF_DEMAND_IF_USED},
    {"clip.*.embedding_length clip.*.feed_forward_length clip.*.projection_dim "
     "clip.*.block_count clip.*.window_size clip.*.head_count clip.*.head_count_kv "
     "clip.*.head_dim clip.vision.image_size clip.vision.image_*_pixels "
     "clip.vision.preproc_*_tiles clip.vision.preproc_*_size clip.vision.patch_size "
     "clip.vision.max_slice_nums clip.vision.spatial_merge_size clip.vision.expert_used_count "
     "clip.vision.n_wa_pattern clip.vision.projector.scale_factor clip.vision.projector.*_side "
     "clip.audio.num_mel_bins clip.audio.subsampling_factor clip.audio.chunk_size "
     "clip.audio.conv_kernel_size clip.audio.max_pos_emb clip.audio.rope_dims "
     "clip.audio.local_block_count clip.audio.local_group_size clip.audio.rvq.num_quantizers "
     "clip.audio.projector.stack_factor clip.audio.projector.downsample_rate "
     "clip.minicpmv_query_num",
     ONE(U32), .demand = GGUF_DEMAND_IF_USED},
    {"clip.minicpmv_version clip.gen.audio.sampling.top_k clip.gen.audio.sampling.penalty_last_n",
     ONE(I32), .demand = GGUF_DEMAND_IF_USED},
    {"clip.*.layer_norm_epsilon clip.vision.preproc_max_pixels_tolerance "
     "clip.vision.swiglu_clamp clip.gen.audio.sampling.temp "
     "clip.gen.audio.sampling.penalty_repeat",
     ONE(F32), .demand = GGUF_DEMAND_IF_USED},
    {"clip.vision.image_mean clip.vision.image_std", LIST(F32), .demand = GGUF_DEMAND_IF_USED},
    {"clip.*.feature_layer clip.*.wa_pattern_mode clip.vision.wa_layer_indexes "
     "clip.vision.expert_count_per_layer clip.vision.image_grid_pinpoints "
     "clip.vision.projector.spatial_offsets clip.audio.hidden_sizes clip.audio.patch_sizes "
     "clip.audio.depths clip.audio.rvq.codebook_size",
     LIST(I32), .demand = GGUF_DEMAND_IF_USED},
    {"clip.vision.is_deepstack_layers", LIST(BOOL), .demand = GGUF_DEMAND_IF_USED},

    {"general.quantization_version general.base_model.count general.dataset.count "
     "tokenizer.ggml.cls_token_id A.decision.max_head_tokens vision.pos_emb_*",
     ONE(U32), .demand = GGUF_DEMAND_NONE},
    {"general.sampling.top_k general.sampling.penalty_last_n general.sampling.mirostat "
     "quantize.imatrix.entries_count quantize.imatrix.chunks_count controlvector.layer_count",
     ONE(I32), .demand = GGUF_DEMAND_NONE},
    {"general.sampling.temp general.sampling.top_p general.sampling.min_p general.sampling.xtc_* "
     "general.sampling.penalty_repeat general.sampling.mirostat_* A.decision.temperature.* "
     "A.decision.score_bias.*",
     ONE(F32), .demand = GGUF_DEMAND_NONE},
    {"A.sample_from_anchor A.has_confidence_head diffusion.shift_logits", ONE(BOOL),
     .demand = GGUF_DEMAND_NONE},
    {"general.tags general.languages general.datasets tokenizer.chat_templates "
     "tokenizer.ggml.added_tokens",
     LIST(STRING), .demand = GGUF_DEMAND_NONE},
    {"general.author general.version general.organization general.basename general.finetune "
     "general.description general.quantized_by general.size_label general.license "
     "general.license.* general.url general.doi general.uuid general.repo_url general.source.* "
     "general.base_model.* general.dataset.* general.sampling.sequence "
     "tokenizer.huggingface.json tokenizer.rwkv.world quantize.imatrix.file "
     "quantize.imatrix.dataset adapter.lora.task_name adapter.lora.prompt_prefix "
     "controlvector.model_hint A.decision.type A.tensor_data_layout",
     ONE(STRING), .demand = GGUF_DEMAND_NONE},
    {0},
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

bool gguf_patterns_next(const char **patterns, struct gguf_str *pattern)
{
    *patterns += strspn(*patterns, " ");
    *pattern = (struct gguf_str){*patterns, strcspn(*patterns, " ")};
    *patterns += pattern->n_bytes;
    return pattern->n_bytes > 0;
}

bool gguf_patterns_match(const char *patterns, struct gguf_str name)
{
    for (struct gguf_str pattern; gguf_patterns_next(&patterns, &pattern);)
        if (glob_matches(pattern, name))
            return true;
    return false;
}

/* `field` is what follows an architecture's name, from the dot on. */
static bool row_matches(const char *patterns, struct gguf_str name, struct gguf_str field)
{
    for (struct gguf_str pattern; gguf_patterns_next(&patterns, &pattern);) {
        bool is_field = pattern.bytes[0] == 'A';
        if (glob_matches((struct gguf_str){pattern.bytes + is_field, pattern.n_bytes - is_field},
                         is_field ? field : name))
            return true;
    }
    return false;
}

struct gguf_str gguf_key_architecture(struct gguf_str name)
{
    static const char *const shared[] = {"general",  "tokenizer", "split", "adapter",
                                         "quantize", "prism",     "xielu"};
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
    for (const struct gguf_known_key *known = gguf_known_keys; known->patterns; known++)
        if (row_matches(known->patterns, name, field))
            return known;
    return NULL;
}

/* llama.cpp copies the elements of these arrays without minding their sign, and takes booleans
 * for numbers. */
static bool is_int32_list(struct gguf_form form)
{
    return form.depth == 1 && (form.leaf == GGUF_VALUE_I32 || form.leaf == GGUF_VALUE_U32);
}

static bool reads_as(struct gguf_form form, struct gguf_form wanted)
{
    return gguf_form_equal(form, wanted) ||
           ((is_int32_list(form) || gguf_form_equal(form, (struct gguf_form)LIST(BOOL))) &&
            is_int32_list(wanted));
}

bool gguf_key_accepts(const struct gguf_known_key *known, const struct gguf_value *value)
{
    struct gguf_form form = gguf_form_of(value);
    bool (*is_same)(struct gguf_form, struct gguf_form) =
        known->demand == GGUF_DEMAND_EXACT ? gguf_form_equal : reads_as;
    return known->demand == GGUF_DEMAND_NONE || is_same(form, known->form) ||
           (known->other.leaf != GGUF_VALUE_U8 && is_same(form, known->other)) ||
           (known->per_layer.depth > 0 &&
            (reads_as(form, known->per_layer) || is_int32_list(form)));
}

bool gguf_name_is_phi3(struct gguf_str name)
{
    for (; name.n_bytes > 0; name.bytes++, name.n_bytes--)
        if ((name.n_bytes >= 4 && strncasecmp(name.bytes, "phi3", 4) == 0) ||
            (name.n_bytes >= 5 && strncasecmp(name.bytes, "phi-3", 5) == 0))
            return true;
    return false;
}
