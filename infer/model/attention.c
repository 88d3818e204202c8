/* A layer of attention, from the residual to the joined heads. For each head, with n = norm(x):
 *
 *   q = rope(q_norm(W_q n)), k = rope(k_norm(W_k n)), v = W_v n
 *   out = sum over the visible positions j of softmax(score_scale * q . k_j) v_j
 *
 * k and v go into the layer's KV cache, and several query heads may share one KV head. This file
 * prepares q, k and v; infer/compute/attention.c does the sum. A layer that shares an earlier
 * layer's cache computes only q. */
#include <math.h>

#include "infer/model/step.h"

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
    for (size_t i = 0; i < n_heads; i++)
        infer_normalize(step->compute, &norm, heads + i * d_head, heads + i * d_head, d_head);
}

/* q = rope(q_norm(q)) * (1 + temperature_scale * ln(1 + floor(position / original_context)))
 * k = rope(k_norm(k))
 * v = norm(v), without weights, if the architecture says so. With no W_v, v starts as W_k n. */
static void prepare_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct heads *heads = context;
    const struct infer_hparams *hp = step->hp;
    const struct infer_layer_shape *shape = heads->shape;
    size_t d_head = shape->d_head, n_stored = heads->stores ? shape->n_kv_heads : 0;
    float *queries = step->hidden + row * heads->stride;
    float *keys = queries + heads->keys, *values = queries + heads->values;

    for (size_t i = 0; hp->arch->gates_attention && i < shape->n_heads; i++)
        memcpy(queries + i * d_head, queries + heads->gated + 2 * i * d_head,
               d_head * sizeof(float));
    if (!heads->weights->value.matrix)
        memcpy(values, keys, n_stored * d_head * sizeof(float));
    if (hp->arch->has_qk_norms) {
        normalize_heads(step, heads->weights->query_norm, queries, shape->n_heads, d_head);
        normalize_heads(step, heads->weights->key_norm, keys, n_stored, d_head);
    }
    if (hp->arch->normalizes_values)
        normalize_heads(step, (struct infer_norm_weights){0}, values, n_stored, d_head);
    if (!shape->rotates)
        return;

    const struct infer_rope_keys *rope = &hp->ropes[shape->attention_type];
    const float *angles =
        step->angles[shape->attention_type] + step->rows[row].origin * 2 * rope->n_pairs;
    struct infer_rotation rotation = {angles, angles + rope->n_pairs, rope->n_pairs,
                                      hp->arch->positions == INFER_ROPE_ADJACENT};
    infer_rotate(step->compute, &rotation, queries, shape->n_heads + n_stored, d_head);
    if (hp->temperature_scale > 0) {
        size_t n_contexts = step->rows[row].position / rope->original_context;
        infer_scale(step->compute, queries, 1 + hp->temperature_scale * logf((float)n_contexts + 1),
                    heads->keys);
    }
}

/* out *= sigmoid(g), where W_q n gave each head its q and then its g. */
static void gate_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct heads *heads = context;
    size_t d_head = heads->shape->d_head;
    const float *gates = step->hidden + row * heads->stride + heads->gated + d_head;
    for (size_t i = 0; i < heads->shape->n_heads; i++) {
        float *head = step->attn_out + row * heads->keys + i * d_head;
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
    infer_step_project(step, step->weights->layers[step->layer].norm, products, n_products);
}

static size_t list_kv_segments(const struct infer_step *step, const struct heads *heads)
{
    size_t n_segments = 0;
    size_t layer = step->is_whole ? heads->shape->spent_layer : heads->shape->kv_layer;
    for (size_t row = 0; row < step->n_rows; n_segments++) {
        const struct infer_segment *segment = step->rows[row].segment;
        size_t n_tokens = heads->stores || step->keeps_rows ? segment->n_tokens : segment->n_logits;
        step->kv_segments[n_segments] = (struct infer_kv_segment){
            .kv = segment->state->layers[layer].kv,
            .position = step->rows[row].position,
            .n_tokens = n_tokens,
            .n_silent = infer_step_drops_rows(step) ? n_tokens - segment->n_logits : 0,
        };
        row += n_tokens;
    }
    return n_segments;
}

/* attn_out = softmax(softcap(score_scale * q K)) V. A sink joins the softmax and has no value. */
void infer_run_attention(const struct infer_step *step)
{
    const struct infer_layer_shape *shape = &step->hp->layers[step->layer];
    bool is_gated = step->hp->arch->gates_attention;
    size_t d_heads = shape->n_heads * shape->d_head, d_kv = shape->n_kv_heads * shape->d_head;
    struct heads heads = {
        .shape = shape,
        .weights = &step->weights->layers[step->layer].attention,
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
        .out = step->attn_out,
        .out_stride = d_heads,
        .n_heads = shape->n_heads,
        .scale = shape->score_scale,
        .cap = step->hp->score_softcap,
        .sinks = heads.weights->sinks,
        .looks_ahead = step->hp->is_encoder,
    };
    infer_attend(step->compute, &attention, step->kv_segments, list_kv_segments(step, &heads));
    if (is_gated)
        infer_step_each_row(step, gate_row, &heads);
}
