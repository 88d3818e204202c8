/* Operations on single rows of floats, of any length and alignment. They run on the calling
 * thread, so tasks may use them: spread a batch over the pool with infer_parallel.
 * An output may be the very same array as an input. */
#ifndef INFER_COMPUTE_VECTOR_H
#define INFER_COMPUTE_VECTOR_H

#include "infer/compute/compute.h"
#include "infer/simd/operations.h"

void infer_normalize(const struct infer_compute *compute, const struct infer_norm *norm,
                     const float *in, float *out, size_t n);
/* out = activation(gate) * up; `up` may be NULL. */
void infer_activate(const struct infer_compute *compute, enum infer_activation activation,
                    const float *gate, const float *up, float *out, size_t n);
/* x = cap * tanh(x / cap) */
void infer_soft_cap(const struct infer_compute *compute, float *x, float cap, size_t n);
/* x *= factor */
void infer_scale(const struct infer_compute *compute, float *x, float factor, size_t n);
/* sum += x * factor */
void infer_add_scaled(const struct infer_compute *compute, float *sum, const float *x, float factor,
                      size_t n);
/* sum += a * b, element by element: one position of a depthwise convolution. */
void infer_add_product(const struct infer_compute *compute, float *sum, const float *a,
                       const float *b, size_t n);
/* The largest of n >= 1 values. */
float infer_maximum(const struct infer_compute *compute, const float *x, size_t n);

/* Rotate the first 2 * n_pairs values of each head of heads[n_heads][d_head]. */
void infer_rotate(const struct infer_compute *compute, const struct infer_rotation *rotation,
                  float *heads, size_t n_heads, size_t d_head);

/* Make each head a task that loops over the batch, so that its state stays in cache. */
void infer_recur(const struct infer_compute *compute, const struct infer_recurrent_step *step);

#endif
