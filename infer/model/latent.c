/* Multi-head latent attention (MLA). The keys and values of all heads are maps of one short vector,
 * the latent c, and all heads share the part of the key that is rotated. With n = norm(x):
 *
 *   c, r = W_down n; c = norm(c), r = rope(r)
 *   q, s = W_q norm(W_query_down n), or W_q n; s = rope(s)
 *   out = sum over j of softmax(score_scale * (q . W_k c_j + s . r_j)) W_v c_j
 *
 * W_k and W_v differ by head. As q . W_k c = W_k' q . c, and W_v can wait until after the sum, the
 * cache needs only c and r: it is one KV head. Older files lack W_k', so for them each head's keys
 * and values are worked out and cached. */
#include <math.h>

#include "infer/model/parts.h"

/* Offsets in a row of `hidden`, which starts with [n_heads] times q and s, and its length. */
struct places {
    size_t latent, query_latent;
    size_t heads;  /* [n_heads] times W_k' q and s, or else W_k c and r */
    size_t values; /* [n_heads] times W_v c, only in the latter case */
    size_t stride;
};

static struct places places_of(const struct infer_hparams *hp, size_t layer)
{
    const struct infer_latent_shape *latent = &hp->latent;
    const struct infer_layer_shape *shape = &hp->layers[layer];
    struct places at = {.latent = shape->n_heads * (latent->d_plain + latent->d_rotated)};
    at.query_latent = at.latent + latent->d_latent + latent->d_rotated;
    at.heads = at.query_latent + latent->d_query_latent;
    at.values = at.heads + shape->n_heads * shape->kv.d_key;
    at.stride = at.values + (latent->is_cached ? 0 : shape->n_heads * latent->d_value);
    return at;
}

/* YaRN's growth goes into the scale of all scores, and not only into their rotated part. */
static float read_growth(struct infer_fields *fields, struct infer_rope_keys *rope)
{
    float weight = 10 * infer_field_float(fields, "rope.scaling.yarn_log_multiplier", 0);
    float usual = infer_yarn_mscale(rope->factor, 1);
    if (rope->is_yarn && weight != 0)
        rope->attn_factor /= usual;
    return rope->attn_factor * (rope->is_yarn ? 1 : usual) *
           infer_yarn_mscale(rope->factor, weight);
}

static void read_latent(struct infer_fields *fields, struct infer_hparams *hp, size_t index)
{
    struct infer_latent_shape *latent = &hp->latent;
    struct infer_layer_shape *layer = &hp->layers[index];
    size_t n_heads = layer->n_heads = infer_field_of_layer(fields, "attention.head_count", index,
                                                           INFER_REQUIRED, INFER_HEAD_COUNT);
    latent->d_latent =
        infer_field_count(fields, "attention.kv_lora_rank", INFER_REQUIRED, INFER_HEAD_SIZE);
    latent->d_query_latent =
        infer_field_count(fields, "attention.q_lora_rank", 0, INFER_WIDTH_OR_NONE);
    latent->is_cached =
        infer_field_count(fields, "attention.key_length_mla", 0, INFER_LENGTH_OR_NONE) > 0;
    size_t d_key = infer_field_count(
        fields, latent->is_cached ? "attention.key_length_mla" : "attention.key_length",
        INFER_REQUIRED, INFER_HEAD_SIZE);
    latent->d_value = infer_field_count(
        fields, latent->is_cached ? "attention.value_length_mla" : "attention.value_length",
        INFER_REQUIRED, INFER_HEAD_SIZE);
    latent->d_rotated = infer_field_count(fields, "rope.dimension_count", INFER_REQUIRED,
                                          (struct infer_range){0, d_key - 1});
    latent->d_plain = d_key - latent->d_rotated;
    infer_rope_read(fields, hp->arch, false, d_key, &hp->ropes[INFER_GLOBAL]);
    float growth = read_growth(fields, &hp->ropes[INFER_GLOBAL]);
    layer->score_scale = growth * growth / sqrtf((float)d_key);
    layer->kv = latent->is_cached ? (struct infer_kv_shape){1, latent->d_latent + latent->d_rotated,
                                                            latent->d_latent, 0}
                                  : (struct infer_kv_shape){n_heads, d_key, latent->d_value, 0};
    layer->kv_layer = layer->spent_layer = index;
    infer_hparams_need(hp, places_of(hp, index).stride, n_heads * latent->d_value);
    hp->n_products = GGUF_MAX(hp->n_products, n_heads);
}

static void bind_heads(struct infer_binder *binder, const struct infer_latent_shape *latent,
                       size_t n_heads, struct infer_latent_weights *weights)
{
    weights->keys = infer_binder_allocate(binder, n_heads, sizeof *weights->keys);
    weights->values = infer_binder_allocate(binder, n_heads, sizeof *weights->values);
    struct infer_stack keys, values;
    if (latent->is_cached) {
        keys = infer_bind_stack(binder, "attn_k_b",
                                (struct infer_dims){latent->d_plain, latent->d_latent, n_heads});
        values = infer_bind_stack(binder, "attn_v_b",
                                  (struct infer_dims){latent->d_latent, latent->d_value, n_heads});
    } else {
        size_t n_rows = n_heads * (latent->d_plain + latent->d_value);
        keys =
            infer_bind_stack(binder, "attn_kv_b", (struct infer_dims){latent->d_latent, n_rows, 0});
    }
    for (size_t i = 0; i < n_heads && binder->rc == 0; i++) {
        weights->keys[i] =
            infer_stack_next(&keys, latent->is_cached ? latent->d_latent : latent->d_plain);
        weights->values[i] = infer_stack_next(latent->is_cached ? &values : &keys, latent->d_value);
    }
}

static void bind_latent(struct infer_binder *binder, const struct infer_hparams *hp,
                        struct infer_layer_weights *layer)
{
    const struct infer_latent_shape *latent = &hp->latent;
    struct infer_latent_weights *weights = &layer->latent;
    size_t n_heads = hp->layers[binder->layer].n_heads, d_query = latent->d_query_latent;
    size_t d_queries = n_heads * (latent->d_plain + latent->d_rotated);
    if (d_query > 0 && !infer_binder_has(binder, "attn_q")) {
        weights->query_down = infer_bind_linear(binder, "attn_q_a", hp->d_model, d_query);
        weights->query_norm = infer_bind_norm(binder, "attn_q_a_norm", d_query);
        weights->query = infer_bind_linear(binder, "attn_q_b", d_query, d_queries);
    } else {
        weights->query = infer_bind_linear(binder, "attn_q", hp->d_model, d_queries);
    }
    weights->down = infer_bind_linear(binder, "attn_kv_a_mqa", hp->d_model,
                                      latent->d_latent + latent->d_rotated);
    weights->norm = infer_bind_norm(binder, "attn_kv_a_norm", latent->d_latent);
    bind_heads(binder, latent, n_heads, weights);
    layer->output =
        infer_bind_linear(binder, "attn_output", n_heads * latent->d_value, hp->d_model);
}

static void project(const struct infer_step *step, struct places at)
{
    const struct infer_layer_weights *layer = infer_step_layer(step);
    const struct infer_latent_weights *weights = &layer->latent;
    struct infer_product query = infer_product_of(weights->query, step->hidden, at.stride);
    struct infer_product products[] = {
        infer_product_of(weights->down, step->hidden + at.latent, at.stride),
        weights->query_down.matrix
            ? infer_product_of(weights->query_down, step->hidden + at.query_latent, at.stride)
            : query,
    };
    infer_step_project(step, layer->norm, products, step->only_stores ? 1 : 2);
    if (!weights->query_down.matrix || step->only_stores)
        return;
    struct infer_norm norm = infer_step_norm(step, weights->query_norm);
    struct infer_input input = {step->hidden + at.query_latent, at.stride, step->n_rows,
                                .norm = &norm};
    infer_multiply(step->compute, &input, &query, 1);
}

/* Normalise c, rotate r and s, and put the rotated part behind each of `heads`. */
static void prepare_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct places *at = context;
    const struct infer_latent_shape *latent = &step->hp->latent;
    const struct infer_layer_shape *shape = &step->hp->layers[step->layer];
    size_t d_query = latent->d_plain + latent->d_rotated;
    size_t n_queries = step->only_stores ? 0 : shape->n_heads;
    float *queries = step->hidden + row * at->stride, *values = queries + at->latent;
    struct infer_norm norm = infer_step_norm(step, infer_step_layer(step)->latent.norm);
    infer_normalize(step->compute, &norm, values, values, latent->d_latent);
    infer_rotate_heads(step, row, values + latent->d_latent, 1, 0);
    infer_rotate_heads(step, row, queries + latent->d_plain, n_queries, d_query);
    infer_warm_queries(step, row, queries, n_queries * d_query);
    for (size_t i = 0; i < (latent->is_cached ? n_queries : shape->n_heads); i++)
        memcpy(queries + at->heads + (i + 1) * shape->kv.d_key - latent->d_rotated,
               latent->is_cached ? queries + i * d_query + latent->d_plain
                                 : values + latent->d_latent,
               latent->d_rotated * sizeof(float));
}

/* Columns of the rows, which have a part for each head. */
struct columns {
    float *first;
    size_t step; /* from one head to the next; 0 if they all have the same */
    size_t stride;
};

static void map_heads(const struct infer_step *step, const struct infer_linear *maps,
                      struct columns from, struct columns to)
{
    size_t n_heads = step->hp->layers[step->layer].n_heads;
    for (size_t i = 0; i < n_heads; i++) {
        step->products[i] = infer_product_of(maps[i], to.first + i * to.step, to.stride);
        step->products[i].first_column = i * from.step;
        step->products[i].avoids_blas = true;
    }
    struct infer_input input = {from.first, from.stride, .n_tokens = step->n_rows};
    infer_multiply(step->compute, &input, step->products, n_heads);
}

static void run_latent(const struct infer_step *step)
{
    const struct infer_latent_shape *latent = &step->hp->latent;
    const struct infer_layer_shape *shape = &step->hp->layers[step->layer];
    const struct infer_latent_weights *weights = &infer_step_layer(step)->latent;
    struct places at = places_of(step->hp, step->layer);
    project(step, at);
    infer_step_each_row(step, prepare_row, &at);
    struct columns queries = {step->hidden, latent->d_plain + latent->d_rotated, at.stride},
                   latents = {step->hidden + at.latent, 0, at.stride},
                   heads = {step->hidden + at.heads, shape->kv.d_key, at.stride},
                   values = {step->hidden + at.values, latent->d_value, at.stride},
                   mixed = {step->mixed, latent->d_value, shape->n_heads * latent->d_value};
    if (!latent->is_cached) {
        map_heads(step, weights->keys, latents, heads);
        map_heads(step, weights->values, latents, values);
        infer_step_attend(step, (struct infer_attention){queries.first, at.stride, heads.first,
                                                         at.stride, values.first, at.stride,
                                                         .out = mixed.first, mixed.stride});
        return;
    }
    if (!step->only_stores)
        map_heads(step, weights->keys, queries, heads);
    infer_step_attend(step, (struct infer_attention){heads.first, at.stride, latents.first,
                                                     at.stride, latents.first, at.stride,
                                                     .out = heads.first, at.stride});
    heads.step = latent->d_latent;
    if (!step->only_stores)
        map_heads(step, weights->values, heads, mixed);
}

const struct infer_part infer_latent_attention = {read_latent, bind_latent, run_latent};
