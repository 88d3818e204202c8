/* What both kinds of attention do with their heads. */
#include <math.h>

#include "infer/model/step.h"

void infer_rotate_heads(const struct infer_step *step, size_t row, float *heads, size_t n_heads,
                        size_t stride)
{
    enum infer_attention_type type = step->hp->layers[step->layer].attention_type;
    const struct infer_rope_keys *rope = &step->hp->ropes[type];
    const float *angles = step->angles[type] + step->rows[row].origin * 2 * rope->n_pairs;
    struct infer_rotation rotation = {angles, angles + rope->n_pairs, rope->n_pairs,
                                      rope->is_adjacent};
    infer_rotate(step->compute, &rotation, heads, n_heads, stride);
}

/* q *= 1 + temperature_scale * ln(1 + floor(position / temperature_length)) */
void infer_warm_queries(const struct infer_step *step, size_t row, float *queries, size_t n)
{
    const struct infer_hparams *hp = step->hp;
    if (hp->temperature_scale == 0)
        return;
    size_t n_lengths = step->rows[row].position / hp->temperature_length;
    infer_scale(step->compute, queries, 1 + hp->temperature_scale * logf((float)n_lengths + 1), n);
}

static size_t list_kv_segments(const struct infer_step *step, const struct infer_layer_shape *shape)
{
    size_t n_segments = 0;
    size_t layer = step->is_whole ? shape->spent_layer : shape->kv_layer;
    bool has_all_rows = shape->kv_layer == step->layer || step->keeps_rows;
    for (size_t row = 0; row < step->n_rows; n_segments++) {
        const struct infer_segment *segment = step->rows[row].segment;
        size_t n_tokens = has_all_rows ? segment->n_tokens : segment->n_logits;
        size_t n_wanted = infer_step_drops_rows(step) ? segment->n_logits : n_tokens;
        step->kv_segments[n_segments] = (struct infer_kv_segment){
            .kv = segment->state->layers[layer].kv,
            .position = step->rows[row].position,
            .n_tokens = n_tokens,
            .n_silent = step->only_stores ? n_tokens : n_tokens - n_wanted,
        };
        row += n_tokens;
    }
    return n_segments;
}

/* out = softmax(softcap(score_scale * q K)) V. A sink joins the softmax and has no value. */
void infer_step_attend(const struct infer_step *step, struct infer_attention attention)
{
    const struct infer_layer_shape *shape = &step->hp->layers[step->layer];
    attention.n_heads = shape->n_heads;
    attention.scale = shape->score_scale;
    attention.cap = step->hp->score_softcap;
    attention.looks_ahead = step->hp->is_encoder;
    infer_attend(step->compute, &attention, step->kv_segments, list_kv_segments(step, shape));
}
