/* From a model's keys to its hyperparameters, with llama.cpp's defaults.
 *
 * The architecture's row says which keys count. Each layer gets its parts here, and they work out
 * its shape, so the forward pass reads no key. Every value is held to a range, since buffers are
 * sized by them. */
#include "infer/model/hparams.h"

#include <math.h>
#include <stdlib.h>

#include "gguf/check/check.h"
#include "gguf/keys.h"
#include "infer/model/parts.h"

static void read_scales(struct infer_fields *fields, struct infer_hparams *hp)
{
    const struct infer_arch *arch = hp->arch;
    const char *plain = "attention.layer_norm_epsilon", *rms = "attention.layer_norm_rms_epsilon";
    bool is_plain = arch->uses_layer_norm || (arch->has_plain_epsilon && !infer_field(fields, rms));
    hp->epsilon = infer_field_float(fields, is_plain ? plain : rms, NAN);
    hp->embedding_scale = arch->scales_embedding ? sqrtf((float)hp->d_model) : 1;
    hp->residual_scale = hp->logit_scale = 1;
    if (arch->has_multipliers) {
        hp->embedding_scale = infer_field_factor(fields, "embedding_scale", 1);
        hp->residual_scale = infer_field_factor(fields, "residual_scale", 1);
        hp->logit_scale =
            1 / infer_field_factor(fields, "logit_scale", arch->may_lack_logit_scale ? 1 : NAN);
    }
    if (arch->has_score_softcap)
        hp->score_softcap =
            infer_field_float(fields, "attn_logit_softcapping", arch->default_score_softcap);
    if (arch->has_logit_softcap)
        hp->logit_softcap =
            infer_field_float(fields, "final_logit_softcapping", arch->default_logit_softcap);
    if (arch->temperature_length)
        hp->temperature_scale = infer_field_float(fields, "attention.temperature_scale", 0);
    if (hp->temperature_scale > 0)
        hp->temperature_length =
            infer_field_count(fields, arch->temperature_length, 0, INFER_LENGTH_OR_NONE);
    if (hp->temperature_length == 0)
        hp->temperature_length = hp->n_context;
}

static bool is_recurrent(struct infer_fields *fields, const struct infer_arch *arch, size_t layer)
{
    if (arch->schedule != INFER_ATTENDS_BY_INTERVAL)
        return !infer_field_of_layer(fields, "attention.head_count_kv", layer, 1,
                                     INFER_LENGTH_OR_NONE);
    size_t period = infer_field_count(fields, "full_attention_interval", 4, INFER_LENGTH);
    return infer_field_of_layer(fields, "attention.recurrent_layers", layer,
                                (layer + 1) % period != 0, INFER_FLAG);
}

static const struct infer_part *feed_forward_of(struct infer_fields *fields,
                                                const struct infer_hparams *hp, size_t layer)
{
    const struct infer_arch *arch = hp->arch;
    if (arch->schedule == INFER_ONE_PART_EACH &&
        !infer_field_of_layer(fields, "feed_forward_length", layer, INFER_REQUIRED,
                              INFER_WIDTH_OR_NONE))
        return NULL;
    if (hp->experts.n_experts == 0 ||
        (arch->has_dense_lead &&
         layer < infer_field_count(fields, "leading_dense_block_count", 0, INFER_LENGTH_OR_NONE)))
        return &infer_dense_ffn;
    return arch->experts ? arch->experts : &infer_experts;
}

static void read_layer(struct infer_fields *fields, struct infer_hparams *hp, size_t index)
{
    const struct infer_arch *arch = hp->arch;
    struct infer_layer_shape *layer = &hp->layers[index];
    layer->feed_forward = feed_forward_of(fields, hp, index);
    if (layer->feed_forward)
        layer->feed_forward->read(fields, hp, index);
    if (layer->feed_forward && arch->schedule == INFER_ONE_PART_EACH)
        return;
    layer->is_recurrent =
        arch->recurrence && index < hp->n_layers && is_recurrent(fields, arch, index);
    layer->mixer = layer->is_recurrent ? arch->recurrence
                   : arch->attention   ? arch->attention
                                       : &infer_plain_attention;
    layer->mixer->read(fields, hp, index);
}

/* It only makes answers quicker, so a model runs without one whose keys are unsound. */
static void read_predictor(struct infer_fields fields, struct infer_hparams *hp)
{
    fields.err = NULL;
    read_layer(&fields, hp, hp->n_layers);
    infer_hparams_need(hp, 2 * hp->d_model, 0);
    hp->has_predictor = fields.rc == 0;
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
    hp->is_encoder = arch->is_encoder || !infer_field_count(fields, field, 1, INFER_FLAG);
    if (!arch->is_encoder && hp->is_encoder && (hp->window > 0 || arch->recurrence))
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
        hp->d_dense = infer_field_count(fields, "dense_2_feat_out", 0, INFER_WIDTH_OR_NONE);
    hp->max_input = hp->pooling == INFER_POOL_NONE
                        ? UINT32_MAX
                        : infer_field_count(fields, GGUF_FIELD_MAX_INPUT, UINT32_MAX, INFER_LENGTH);
}

static void read_model(struct infer_fields *fields, struct infer_hparams *hp)
{
    const struct infer_arch *arch = hp->arch;
    struct infer_range fewer = {0, hp->n_blocks - 1};
    hp->n_context = infer_field_count(fields, "context_length", INFER_REQUIRED, INFER_LENGTH);
    hp->d_model = infer_field_count(fields, "embedding_length", INFER_REQUIRED, INFER_WIDTH);
    hp->n_layers = hp->n_stateful_layers =
        hp->n_blocks - infer_field_count(fields, "nextn_predict_layers", 0, fewer);
    if (arch->shares_kv_caches)
        hp->n_stateful_layers -= infer_field_count(fields, "attention.shared_kv_layers", 0,
                                                   (struct infer_range){0, hp->n_layers - 1});
    if (arch->has_sliding_window)
        hp->window = infer_field_count(fields, "attention.sliding_window", arch->default_window,
                                       INFER_LENGTH_OR_NONE);
    if (arch->has_per_layer_inputs)
        hp->d_layer_input =
            infer_field_count(fields, "embedding_length_per_layer_input", 0, INFER_WIDTH_OR_NONE);
    struct infer_range n_experts = {0, arch->forbids_experts ? 0 : INFER_MAX_EXPERTS};
    hp->experts.n_experts = infer_field_count(fields, "expert_count", 0, n_experts);
    read_direction(fields, hp);
    read_pooling(fields, hp);
    read_scales(fields, hp);
    infer_hparams_need(hp, GGUF_MAX(hp->d_dense, hp->d_layer_input * hp->n_layers), 0);
    for (size_t i = 0; i < hp->n_layers && fields->rc == 0; i++)
        read_layer(fields, hp, i);
    while (hp->n_stateful_layers > 1 && !hp->layers[hp->n_stateful_layers - 1].mixer)
        hp->n_stateful_layers--;
    if (arch->has_deepstack)
        check_deepstack(fields);
    if (arch->has_predictor && hp->n_blocks > hp->n_layers && !hp->is_encoder && fields->rc == 0)
        read_predictor(*fields, hp);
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

    struct infer_fields fields = {snapshot, arch->name, err, 0};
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
