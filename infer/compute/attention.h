/* Attention over KV caches, for a batch that may hold several sequences.
 * A token's result has the same bits however its sequence was cut into batches. */
#ifndef INFER_COMPUTE_ATTENTION_H
#define INFER_COMPUTE_ATTENTION_H

#include "infer/compute/compute.h"
#include "infer/compute/kv.h"

/* Consecutive tokens of one sequence. They take the batch's rows in order. Their caches are all
 * different and of one shape, and hold the positions before theirs (see infer_kv_can_resume). */
struct infer_kv_segment {
    struct infer_kv *kv;
    size_t position; /* of the first token */
    size_t n_tokens;
    /* This many leading tokens are only stored, and their rows of `out` are left alone: in the
     * last layer, those whose logits nobody wants. */
    size_t n_silent;
};

/* Strides count the floats from one token to the next. */
struct infer_attention {
    const float *queries; /* [n_tokens][n_heads][d_key], after RoPE */
    size_t query_stride;
    /* Stored in the caches first. Both NULL for a layer that shares an earlier layer's cache. */
    const float *keys; /* [n_tokens][kv heads][d_key], after RoPE */
    size_t key_stride;
    const float *values; /* [n_tokens][kv heads][d_value] */
    size_t value_stride;
    float *out; /* [n_tokens][n_heads][d_value]; with one KV head it may be `queries` */
    size_t out_stride;

    size_t n_heads;     /* a multiple of the caches' heads */
    float scale;        /* of the scores */
    float cap;          /* scaled scores become cap * tanh(score / cap); 0 for none */
    const float *sinks; /* [n_heads] scores that join the softmax with no value; may be NULL */
    /* A token also sees the later ones of its segment, as far ahead as a window lets it look back.
     */
    bool looks_ahead;
};

void infer_attend(struct infer_compute *compute, const struct infer_attention *attention,
                  const struct infer_kv_segment *segments, size_t n_segments);

#endif
