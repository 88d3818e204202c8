/* Operations on rows, as the model describes them and the kernels carry them out. */
#ifndef INFER_SIMD_OPERATIONS_H
#define INFER_SIMD_OPERATIONS_H

#include <stdbool.h>
#include <stddef.h>

/* x / sqrt(mean(x * x) + epsilon) * weight + bias */
struct infer_norm {
    const float *weight; /* may be NULL */
    const float *bias;   /* may be NULL */
    float epsilon;
    bool subtracts_mean; /* first: LayerNorm rather than RMS */
};

enum infer_activation {
    INFER_IDENTITY,
    INFER_SILU,
    INFER_GELU, /* the tanh form */
    INFER_SIGMOID,
    INFER_SQUARED_RELU,
    /* gpt-oss: with g = min(gate, 7), g * sigmoid(1.702 g) * (clamp(up, -7, 7) + 1) */
    INFER_CLAMPED_SWIGLU,
};

/* RoPE at one position: pair i, (a, b), becomes (a cos - b sin, a sin + b cos). */
struct infer_rotation {
    const float *cosines; /* [n_pairs] */
    const float *sines;   /* [n_pairs] */
    size_t n_pairs;
    bool is_adjacent; /* pairs are (2i, 2i + 1) rather than (i, i + n_pairs) */
};

/* One token of one head of linear attention:
 * state = decay state + key (beta value)'; out = query' state. */
struct infer_recurrent_step {
    float *state;       /* [d_key][d_value] */
    const float *query; /* [d_key], already normalised and scaled */
    const float *key;   /* [d_key], already normalised */
    const float *value; /* [d_value] */
    float *out;         /* [d_value] */
    float decay;        /* the factor itself, not its logarithm */
    float beta;
    size_t d_key;
    size_t d_value;
    bool is_delta_rule; /* from the value, first take what the decayed state gives for the key */
};

#endif
