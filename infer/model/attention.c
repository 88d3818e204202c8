/* A layer of attention, from the residual to the joined heads. For each head, with n = norm(x):
 *
 *   q = rope(q_norm(W_q n)), k = rope(k_norm(W_k n)), v = W_v n
 *   out = sum over the visible positions j of softmax(score_scale * q . k_j) v_j
 *
 * k and v go into the layer's KV cache, and several query heads may share one KV head. This file
 * prepares q, k and v; infer/compute/attention.c does the sum. A layer that shares an earlier
 * layer's cache computes only q. */
#include <math.h>

#include "infer/model/parts.h"

static bool is_windowed(struct infer_fields *fields, const struct infer_hparams *hp, size_t layer)
{
    const char *field = "attention.sliding_window_pattern";
    struct gguf_array flags;
    if (hp->window == 0 || hp->arch->default_window_period == 0)
        return hp->window > 0;
    if (gguf_value_array(infer_field(fields, field), &flags))
        return infer_field_of_layer(fields, field, layer, 0, INFER_FLAG);
    size_t period =
        infer_field_count(fields, field, hp->arch->default_window_period, INFER_LENGTH_OR_NONE);
    return period == 0 || (layer + 1) % period != 0;
}

static float score_scale(struct infer_fields *fields, const struct infer_hparams *hp,
                         const struct infer_layer_shape *layer)
{
    if (hp->arch->has_unscaled_scores)
        return 1;
    size_t size = hp->n_layers == hp->arch->width_scaled_n_layers ? hp->d_model / layer->n_heads
                                                                  : layer->kv.d_key;
    float scale = 1 / sqrtf((float)size);
    return hp->arch->has_multipliers ? infer_field_factor(fields, "attention.scale", scale) : scale;
}

static bool have_like_caches(const struct infer_layer_shape *a, const struct infer_layer_shape *b)
{
    return memcmp(&a->kv, &b->kv, sizeof a->kv) == 0;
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

static void read_heads(struct infer_fields *fields, const struct infer_hparams *hp, size_t index,
                       struct infer_layer_shape *layer)
{
    layer->n_heads = infer_field_of_layer(fields, "attention.head_count", index, INFER_REQUIRED,
                                          INFER_HEAD_COUNT);
    size_t n_kv_heads = infer_field_of_layer(fields, "attention.head_count_kv", index,
                                             layer->n_heads, INFER_HEAD_COUNT);
    if (layer->n_heads % n_kv_heads != 0)
        infer_field_refuse(fields, "attention.head_count_kv",
                           "does not divide attention.head_count");

    bool is_local = layer->attention_type == INFER_LOCAL;
    bool is_apart = hp->arch->has_local_head_size && is_local;
    const char *value_length = is_apart ? "attention.value_length_swa" : "attention.value_length";
    size_t d_head =
        infer_field_count(fields, is_apart ? "attention.key_length_swa" : "attention.key_length",
                          hp->d_model / layer->n_heads, INFER_HEAD_SIZE);
    if (infer_field_count(fields, value_length, d_head, INFER_HEAD_SIZE) != d_head)
        infer_field_refuse(fields, value_length, "differs from the length of the keys");
    layer->kv = (struct infer_kv_shape){n_kv_heads, d_head, d_head, is_local ? hp->window : 0};
}

static void read_attention(struct infer_fields *fields, struct infer_hparams *hp, size_t index)
{
    const struct infer_arch *arch = hp->arch;
    struct infer_layer_shape *layer = &hp->layers[index];
    layer->attention_type = is_windowed(fields, hp, index) ? INFER_LOCAL : INFER_GLOBAL;
    read_heads(fields, hp, index, layer);
    size_t d_head = layer->kv.d_key, d_heads = layer->n_heads * d_head;
    infer_hparams_need(
        hp, (arch->gates_attention ? 3 : 1) * d_heads + 2 * layer->kv.n_heads * d_head, d_heads);
    layer->score_scale = score_scale(fields, hp, layer);
    layer->kv_layer = index;
    if (index >= hp->n_stateful_layers && index < hp->n_layers)
        share_cache(fields, hp, layer);
    layer->spent_layer = find_spent_layer(hp, index);

    layer->rotates = arch->positions <= INFER_ROPE_ADJACENT &&
                     (arch->no_rope_period == 0 || (index + 1) % arch->no_rope_period != 0) &&
                     (!arch->has_rope_switch ||
                      infer_field_count(fields, "rope.scaling.finetuned", 1, INFER_FLAG));
    /* Layers of one attention type have one rotation, which must fit each of them. */
    struct infer_rope_keys *rope = &hp->ropes[layer->attention_type];
    if (layer->rotates && (rope->n_pairs == 0 || 2 * rope->n_pairs > d_head))
        infer_rope_read(fields, arch, layer->attention_type == INFER_LOCAL, d_head, rope);
}

static void bind_attention(struct infer_binder *binder, const struct infer_hparams *hp,
                           struct infer_layer_weights *layer)
{
    const struct infer_arch *arch = hp->arch;
    const struct infer_layer_shape *shape = &hp->layers[binder->layer];
    struct infer_attention_weights *attention = &layer->attention;
    size_t d_head = shape->kv.d_key;
    size_t d_heads = shape->n_heads * d_head, d_kv = shape->kv.n_heads * d_head;
    size_t d_query = arch->gates_attention ? 2 * d_heads : d_heads;
    bool stores = shape->kv_layer == binder->layer;
    if (infer_binder_has(binder, "attn_qkv")) {
        struct infer_stack fused = infer_bind_stack(
            binder, "attn_qkv", (struct infer_dims){hp->d_model, d_query + 2 * d_kv, 0});
        attention->query = infer_stack_next(&fused, d_query);
        attention->key = infer_stack_next(&fused, d_kv);
        attention->value = infer_stack_next(&fused, d_kv);
    } else {
        attention->query = infer_bind_linear(binder, "attn_q", hp->d_model, d_query);
        if (stores || infer_binder_has(binder, "attn_k"))
            attention->key = infer_bind_linear(binder, "attn_k", hp->d_model, d_kv);
        if (!arch->may_use_keys_as_values || infer_binder_has(binder, "attn_v"))
            attention->value = infer_bind_linear(binder, "attn_v", hp->d_model, d_kv);
    }
    bool is_across = arch->qk_norms == INFER_QK_NORMS_ACROSS_HEADS;
    bool needs_norms = is_across || arch->qk_norms == INFER_QK_NORMS;
    if (needs_norms || (arch->qk_norms && infer_binder_has(binder, "attn_q_norm")))
        attention->query_norm =
            infer_bind_norm(binder, "attn_q_norm", is_across ? d_heads : d_head);
    if ((needs_norms && stores) || (arch->qk_norms && infer_binder_has(binder, "attn_k_norm")))
        attention->key_norm = infer_bind_norm(binder, "attn_k_norm", is_across ? d_kv : d_head);
    if (arch->has_sinks)
        attention->sinks = infer_bind_vector(binder, "attn_sinks", ".weight", shape->n_heads);
    layer->output = infer_bind_linear(binder, "attn_output", d_heads, hp->d_model);
}

/* A row of `hidden`: queries, keys, values and, where attention is gated, each head's query and
 * gate as they were projected. */
struct heads {
    const struct infer_layer_shape *shape;
    const struct infer_attention_weights *weights;
    bool stores;                        /* the layer has a KV cache of its own */
    size_t keys, values, gated, stride; /* offsets in a row, and its length */
};

static void normalize_heads(const struct infer_step *step, struct infer_norm_weights weights,
                            float *heads, size_t n_heads, size_t d_head)
{
    struct infer_norm norm = infer_step_norm(step, weights);
    size_t n_values = n_heads * d_head;
    size_t width = step->hp->arch->qk_norms == INFER_QK_NORMS_ACROSS_HEADS ? n_values : d_head;
    for (size_t at = 0; at < n_values; at += width)
        infer_normalize(step->compute, &norm, heads + at, heads + at, width);
}

/* q = rope(q_norm(q)), k = rope(k_norm(k))
 * v = norm(v), without weights, if the architecture says so. With no W_v, v starts as W_k n. */
static void prepare_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct heads *heads = context;
    const struct infer_attention_weights *weights = heads->weights;
    const struct infer_layer_shape *shape = heads->shape;
    size_t d_head = shape->kv.d_key, n_stored = heads->stores ? shape->kv.n_heads : 0;
    size_t n_queries = step->only_stores ? 0 : shape->n_heads;
    float *queries = step->hidden + row * heads->stride;
    float *keys = queries + heads->keys, *values = queries + heads->values;

    for (size_t i = 0; step->hp->arch->gates_attention && i < n_queries; i++)
        memcpy(queries + i * d_head, queries + heads->gated + 2 * i * d_head,
               d_head * sizeof(float));
    if (!weights->value.matrix)
        memcpy(values, keys, n_stored * d_head * sizeof(float));
    if (weights->query_norm.weight)
        normalize_heads(step, weights->query_norm, queries, n_queries, d_head);
    if (weights->key_norm.weight)
        normalize_heads(step, weights->key_norm, keys, n_stored, d_head);
    if (step->hp->arch->normalizes_values)
        normalize_heads(step, (struct infer_norm_weights){0}, values, n_stored, d_head);
    if (!shape->rotates)
        return;
    infer_rotate_heads(step, row, keys - n_queries * d_head, n_queries + n_stored, d_head);
    infer_warm_queries(step, row, queries, n_queries * d_head);
}

/* out *= sigmoid(g), where W_q n gave each head its q and then its g. */
static void gate_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct heads *heads = context;
    size_t d_head = heads->shape->kv.d_key;
    const float *gates = step->hidden + row * heads->stride + heads->gated + d_head;
    for (size_t i = 0; i < heads->shape->n_heads; i++) {
        float *head = step->mixed + row * heads->keys + i * d_head;
        infer_activate(step->compute, INFER_SIGMOID, gates + 2 * i * d_head, head, head, d_head);
    }
}

/* q = W_q n, k = W_k n, v = W_v n, n = norm(x) */
static void project(const struct infer_step *step, const struct heads *heads)
{
    const struct infer_attention_weights *weights = heads->weights;
    float *queries = step->hidden + (step->hp->arch->gates_attention ? heads->gated : 0);
    struct infer_product products[] = {
        infer_product_of(weights->query, queries, heads->stride),
        infer_product_of(weights->key, step->hidden + heads->keys, heads->stride),
        infer_product_of(weights->value, step->hidden + heads->values, heads->stride),
    };
    size_t n_products = !heads->stores ? 1 : weights->value.matrix ? 3 : 2;
    size_t first = step->only_stores;
    infer_step_project(step, infer_step_layer(step)->norm, products + first, n_products - first);
}

static void run_attention(const struct infer_step *step)
{
    const struct infer_layer_shape *shape = &step->hp->layers[step->layer];
    bool is_gated = step->hp->arch->gates_attention;
    size_t d_heads = shape->n_heads * shape->kv.d_key, d_kv = shape->kv.n_heads * shape->kv.d_key;
    struct heads heads = {
        .shape = shape,
        .weights = &infer_step_layer(step)->attention,
        .stores = shape->kv_layer == step->layer,
        .keys = d_heads,
        .values = d_heads + d_kv,
        .gated = d_heads + 2 * d_kv,
        .stride = (is_gated ? 3 : 1) * d_heads + 2 * d_kv,
    };
    project(step, &heads);
    infer_step_each_row(step, prepare_row, &heads);
    struct infer_attention attention = {
        .queries = step->hidden,
        .query_stride = heads.stride,
        .keys = heads.stores ? step->hidden + heads.keys : NULL,
        .key_stride = heads.stride,
        .values = heads.stores ? step->hidden + heads.values : NULL,
        .value_stride = heads.stride,
        .out = step->mixed,
        .out_stride = d_heads,
        .sinks = heads.weights->sinks,
    };
    infer_step_attend(step, attention);
    if (is_gated && !step->only_stores)
        infer_step_each_row(step, gate_row, &heads);
}

const struct infer_part infer_plain_attention = {read_attention, bind_attention, run_attention};
