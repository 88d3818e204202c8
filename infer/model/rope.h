/* Rotary positions: their keys, and the angles that follow from them. */
#ifndef INFER_MODEL_ROPE_H
#define INFER_MODEL_ROPE_H

#include "infer/compute/kv.h"
#include "infer/model/arch.h"
#include "infer/model/fields.h"

struct infer_rope_keys {
    size_t n_pairs; /* 0 if no layer uses it */
    bool is_adjacent;
    size_t original_context;
    float base;
    float factor;      /* by which the context is extended; 1 for none */
    float attn_factor; /* scales every cosine and sine */
    bool is_yarn;
    float beta_fast;
    float beta_slow;
};

struct infer_rope {
    size_t n_pairs;
    float attn_factor;
    double frequencies[INFER_MAX_HEAD_SIZE / 2];
};

void infer_rope_read(struct infer_fields *fields, const struct infer_arch *arch, bool is_local,
                     size_t d_head, struct infer_rope_keys *keys);
/* By how much YaRN would have queries and keys grow. */
float infer_yarn_mscale(float factor, float weight);
/* freq_factors[n_pairs], which may be NULL, divide the frequencies: Llama 3 and LongRoPE. */
void infer_rope_init(struct infer_rope *rope, const struct infer_rope_keys *keys,
                     const float *freq_factors);
/* Write the n_pairs cosines of a position, then its sines. */
void infer_rope_angles(const struct infer_rope *rope, size_t position, float *out);

#endif
