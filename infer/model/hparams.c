/* From a model's keys to its hyperparameters, with llama.cpp's defaults.
 *
 * The architecture's row says which keys count. What varies by layer (window, heads, RoPE, whose KV
 * cache) is worked out here into one shape for each, so the forward pass reads no key. Every value
 * is held to a range, since buffers are sized by them. */
#include "infer/model/hparams.h"

#include <math.h>
#include <stdlib.h>

#include "gguf/check/check.h"
#include "gguf/keys.h"
#include "infer/compute/kv.h"

static const struct infer_range flag = {0, 1};
static const struct infer_range width = {1, INFER_MAX_WIDTH};
static const struct infer_range width_or_none = {0, INFER_MAX_WIDTH};
static const struct infer_range head_count = {1, INFER_MAX_HEADS};
static const struct infer_range head_size = {1, INFER_MAX_HEAD_SIZE};
static const struct infer_range length = {1, UINT32_MAX};
static const struct infer_range length_or_none = {0, UINT32_MAX};

static void read_scales(struct infer_fields *fields, struct infer_hparams *hp)
{
    const struct infer_arch *arch = hp->arch;
    hp->epsilon = infer_field_float(fields,
                                    arch->uses_layer_norm ? "attention.layer_norm_epsilon"
                                                          : "attention.layer_norm_rms_epsilon",
                                    NAN);
    hp->embedding_scale = arch->scales_embedding ? sqrtf((float)hp->d_model) : 1;
    hp->residual_scale = hp->logit_scale = 1;
    if (arch->has_multipliers) {
        hp->embedding_scale = infer_field_factor(fields, "embedding_scale", 1);
        hp->residual_scale = infer_field_factor(fields, "residual_scale", 1);
        hp->logit_scale = 1 / infer_field_factor(fields, "logit_scale", NAN);
    }
    if (arch->has_score_softcap)
        hp->score_softcap =
            infer_field_float(fields, "attn_logit_softcapping", arch->default_score_softcap);
    if (arch->has_logit_softcap)
        hp->logit_softcap =
            infer_field_float(fields, "final_logit_softcapping", arch->default_logit_softcap);
    if (arch->has_attn_temperature)
        hp->temperature_scale = infer_field_float(fields, "attention.temperature_scale", 0);
}

static void read_experts(struct infer_fields *fields, struct infer_hparams *hp)
{
    struct infer_range count = {0, hp->arch->forbids_experts ? 0 : INFER_MAX_EXPERTS};
    hp->n_experts = infer_field_count(fields, "expert_count", 0, count);
    if (hp->n_experts == 0)
        return;
    struct infer_range chosen = {1, GGUF_MIN(hp->n_experts, INFER_MAX_EXPERTS_USED)};
    hp->n_experts_used =
        infer_field_of_all(fields, "expert_used_count", hp->n_layers, INFER_REQUIRED, chosen);
    hp->d_expert =
        infer_field_of_all(fields, "expert_feed_forward_length", hp->n_layers, 0, width_or_none);
    if (infer_field_count(fields, "expert_group_count", 0, length_or_none) > 1)
        infer_field_decline(fields, "expert_group_count", "experts that are chosen by groups");
    if (hp->arch->has_shared_expert)
        hp->d_shared_expert =
            infer_field_count(fields, "expert_shared_feed_forward_length", 0, width_or_none);
    if (hp->arch->has_shared_expert && hp->d_shared_expert == 0)
        hp->d_shared_expert =
            infer_field_of_all(fields, "feed_forward_length", hp->n_layers, INFER_REQUIRED, width);
}

static void read_delta_net(struct infer_fields *fields, struct infer_delta_shape *delta)
{
    delta->n_key_heads = infer_field_count(fields, "ssm.group_count", INFER_REQUIRED, head_count);
    delta->n_heads = infer_field_count(fields, "ssm.time_step_rank", INFER_REQUIRED, head_count);
    delta->d_head = infer_field_count(fields, "ssm.state_size", INFER_REQUIRED, head_size);
    delta->d_conv = infer_field_count(fields, "ssm.conv_kernel", INFER_REQUIRED,
                                      (struct infer_range){1, INFER_MAX_CONV});
    delta->n_channels = (2 * delta->n_key_heads + delta->n_heads) * delta->d_head;
    delta->d_input = delta->n_channels + 2 * delta->n_heads;
    if (delta->n_heads % delta->n_key_heads != 0)
        infer_field_refuse(fields, "ssm.group_count", "does not divide ssm.time_step_rank");
}

static bool is_windowed(struct infer_fields *fields, const struct infer_hparams *hp, size_t layer)
{
    const char *field = "attention.sliding_window_pattern";
    struct gguf_array flags;
    if (hp->window == 0)
        return false;
    if (gguf_value_array(infer_field(fields, field), &flags))
        return infer_field_of_layer(fields, field, layer, 0, flag);
    size_t period =
        infer_field_count(fields, field, hp->arch->default_window_period, length_or_none);
    return period == 0 || (layer + 1) % period != 0;
}

static bool is_recurrent(struct infer_fields *fields, size_t layer)
{
    size_t period = infer_field_count(fields, "full_attention_interval", 4, length);
    return infer_field_of_layer(fields, "attention.recurrent_layers", layer,
                                (layer + 1) % period != 0, flag);
}

static float score_scale(struct infer_fields *fields, const struct infer_hparams *hp,
                         const struct infer_layer_shape *layer)
{
    if (hp->arch->has_unscaled_scores)
        return 1;
    size_t size = hp->n_layers == hp->arch->width_scaled_n_layers ? hp->d_model / layer->n_heads
                                                                  : layer->d_head;
    float scale = 1 / sqrtf((float)size);
    return hp->arch->has_multipliers ? infer_field_factor(fields, "attention.scale", scale) : scale;
}

static bool have_like_caches(const struct infer_layer_shape *a, const struct infer_layer_shape *b)
{
    return a->attention_type == b->attention_type && a->n_kv_heads == b->n_kv_heads &&
           a->d_head == b->d_head;
}

/* A layer without a cache uses the last one of its own attention type. */
static void share_cache(struct infer_fields *fields, struct infer_hparams *hp,
                        struct infer_layer_shape *layer)
{
    for (size_t i = hp->n_stateful_layers; i-- > 0;) {
        if (have_like_caches(&hp->layers[i], layer)) {
            layer->kv_layer = i;
            return;
        }
    }
    infer_field_refuse(fields, "attention.shared_kv_layers", "leaves a layer no cache to share");
}

static size_t find_spent_layer(const struct infer_hparams *hp, size_t index)
{
    for (size_t i = 0; i < index && hp->n_stateful_layers == hp->n_layers; i++)
        if (have_like_caches(&hp->layers[i], &hp->layers[index]))
            return i;
    return hp->layers[index].kv_layer;
}

static void read_attention(struct infer_fields *fields, struct infer_hparams *hp, size_t index)
{
    const struct infer_arch *arch = hp->arch;
    struct infer_layer_shape *layer = &hp->layers[index];
    layer->attention_type = is_windowed(fields, hp, index) ? INFER_LOCAL : INFER_GLOBAL;
    layer->n_heads =
        infer_field_of_layer(fields, "attention.head_count", index, INFER_REQUIRED, head_count);
    layer->n_kv_heads =
        infer_field_of_layer(fields, "attention.head_count_kv", index, layer->n_heads, head_count);
    if (layer->n_heads % layer->n_kv_heads != 0)
        infer_field_refuse(fields, "attention.head_count_kv",
                           "does not divide attention.head_count");

    bool is_apart = arch->has_local_head_size && layer->attention_type == INFER_LOCAL;
    size_t usual = hp->d_model / layer->n_heads;
    const char *value_length = is_apart ? "attention.value_length_swa" : "attention.value_length";
    layer->d_head = infer_field_count(
        fields, is_apart ? "attention.key_length_swa" : "attention.key_length", usual, head_size);
    if (infer_field_count(fields, value_length, layer->d_head, head_size) != layer->d_head)
        infer_field_refuse(fields, value_length, "differs from the length of the keys");
    layer->score_scale = score_scale(fields, hp, layer);
    layer->kv_layer = index;
    if (index >= hp->n_stateful_layers)
        share_cache(fields, hp, layer);
    layer->spent_layer = find_spent_layer(hp, index);

    layer->rotates =
        arch->positions != INFER_LEARNED_POSITIONS &&
        (arch->no_rope_period == 0 || (index + 1) % arch->no_rope_period != 0) &&
        (!arch->has_rope_switch || infer_field_count(fields, "rope.scaling.finetuned", 1, flag));
    /* Layers of one attention type have one rotation, which must fit each of them. */
    struct infer_rope_keys *rope = &hp->ropes[layer->attention_type];
    if (layer->rotates && (rope->n_pairs == 0 || 2 * rope->n_pairs > layer->d_head))
        infer_rope_read(fields, arch, layer->attention_type == INFER_LOCAL, layer->d_head, rope);
}

/* A layer's number picks a part of the input to add again. Text fills only part 0. */
static void check_deepstack(struct infer_fields *fields)
{
    struct gguf_array parts = {0};
    struct gguf_value element;
    int64_t part;
    gguf_value_array(infer_field(fields, "deepstack_mapping"), &parts);
    for (size_t layer = 0; gguf_array_next(&parts, &element); layer++)
        if (layer > 0 && gguf_value_int(&element, &part) && part == 0)
            infer_field_decline(fields, "deepstack_mapping", "embeddings added to later layers");
}

static void read_direction(struct infer_fields *fields, struct infer_hparams *hp)
{
    const struct infer_arch *arch = hp->arch;
    const char *field = "attention.causal";
    hp->is_encoder = arch->is_encoder || !infer_field_count(fields, field, 1, flag);
    if (!arch->is_encoder && hp->is_encoder && (hp->window > 0 || arch->has_delta_net))
        infer_field_decline(fields, field, "windows or recurrent layers that look ahead");
    if (hp->is_encoder && hp->window > 0)
        hp->window = hp->window / 2 + 1;
}

/* A language model does without the pooling, so one that we do not know counts as none. */
static void read_pooling(struct infer_fields *fields, struct infer_hparams *hp)
{
    uint64_t pooling = INFER_POOL_NONE;
    gguf_value_uint(infer_field(fields, "pooling_type"), &pooling);
    hp->pooling = pooling < INFER_POOL_RANK ? pooling : INFER_POOL_NONE;
    if (hp->is_encoder && pooling == INFER_POOL_RANK)
        infer_field_decline(fields, "pooling_type", "a reranker's scores");
    if (hp->arch->has_dense_maps)
        hp->d_dense = infer_field_count(fields, "dense_2_feat_out", 0, width_or_none);
    hp->max_input = hp->pooling == INFER_POOL_NONE
                        ? length.most
                        : infer_field_count(fields, GGUF_FIELD_MAX_INPUT, length.most, length);
}

static void read_model(struct infer_fields *fields, struct infer_hparams *hp)
{
    const struct infer_arch *arch = hp->arch;
    struct infer_range fewer = {0, hp->n_blocks - 1};
    hp->n_context = infer_field_count(fields, "context_length", INFER_REQUIRED, length);
    hp->d_model = infer_field_count(fields, "embedding_length", INFER_REQUIRED, width);
    hp->n_layers = hp->n_stateful_layers =
        hp->n_blocks - infer_field_count(fields, "nextn_predict_layers", 0, fewer);
    if (arch->shares_kv_caches)
        hp->n_stateful_layers -= infer_field_count(fields, "attention.shared_kv_layers", 0,
                                                   (struct infer_range){0, hp->n_layers - 1});
    if (arch->has_sliding_window)
        hp->window = infer_field_count(fields, "attention.sliding_window", arch->default_window,
                                       length_or_none);
    if (arch->has_per_layer_inputs)
        hp->d_layer_input =
            infer_field_count(fields, "embedding_length_per_layer_input", 0, width_or_none);
    if (arch->has_delta_net)
        read_delta_net(fields, &hp->delta);
    read_direction(fields, hp);
    read_pooling(fields, hp);
    read_scales(fields, hp);
    read_experts(fields, hp);
    for (size_t i = 0; i < hp->n_layers && fields->rc == 0; i++) {
        bool needs_ffn = hp->d_expert == 0 || arch->has_experts_beside_ffn;
        hp->layers[i].d_ffn = needs_ffn ? infer_field_of_layer(fields, "feed_forward_length", i,
                                                               INFER_REQUIRED, width)
                                        : 0;
        hp->layers[i].is_recurrent = arch->has_delta_net && is_recurrent(fields, i);
        if (!hp->layers[i].is_recurrent)
            read_attention(fields, hp, i);
    }
    if (arch->has_deepstack)
        check_deepstack(fields);
}

/* Such weights have a rotation folded in, and give noise unless their inputs get it too. */
static int check_unrotated(const struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    for (size_t i = 0; i < snapshot->n_keys; i++)
        if (gguf_str_starts(snapshot->keys[i].name, "prism.hadamard."))
            return gguf_fail(err, -ENOTSUP,
                             "key %s asks for Hadamard-rotated weights, which ggufs cannot "
                             "run; " INFER_USE_ANOTHER,
                             gguf_quote(snapshot->keys[i].name).text);
    return 0;
}

static size_t size_of(size_t n_blocks)
{
    return sizeof(struct infer_hparams) + n_blocks * sizeof(struct infer_layer_shape);
}

int infer_hparams_read(const struct gguf_snapshot *snapshot, struct infer_hparams **out,
                       struct gguf_error *err)
{
    struct gguf_str name;
    if (gguf_check_stands_alone(snapshot, err) < 0)
        return -ENOTSUP;
    if (!gguf_value_string(gguf_snapshot_value(snapshot, GGUF_KEY_ARCHITECTURE), &name))
        return gguf_fail(err, -ENOTSUP,
                         "the file names no architecture, so it cannot be run; if it is a language "
                         "model, set " GGUF_KEY_ARCHITECTURE);
    const struct infer_arch *arch = infer_arch_find(name);
    if (!arch)
        return gguf_fail(err, -ENOTSUP, "ggufs cannot run the architecture %s; " INFER_USE_ANOTHER,
                         gguf_quote(name).text);
    if (snapshot->n_tensors == 0)
        return gguf_fail(err, -ENOTSUP,
                         "the file has no tensors, so it cannot be run; open the full model");

    struct infer_fields fields = {snapshot, arch->name, err, check_unrotated(snapshot, err)};
    size_t n_blocks = infer_field_count(&fields, "block_count", INFER_REQUIRED,
                                        (struct infer_range){1, INFER_MAX_LAYERS});
    struct infer_hparams *hp = calloc(1, size_of(n_blocks));
    if (!hp)
        return gguf_fail_memory(err);
    hp->arch = arch;
    hp->n_blocks = n_blocks;
    read_model(&fields, hp);
    if (fields.rc < 0)
        free(hp);
    else
        *out = hp;
    return fields.rc;
}

/* They are zeroed and then set field by field, so their padding is equal too. */
bool infer_hparams_equal(const struct infer_hparams *a, const struct infer_hparams *b)
{
    return a->n_blocks == b->n_blocks && memcmp(a, b, size_of(a->n_blocks)) == 0;
}
