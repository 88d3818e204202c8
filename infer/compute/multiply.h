/* Matrix products, fused with the norm before them and the gate or residual add after them.
 *
 * A token's result has the same bits whatever else is in the batch, unless OpenBLAS does the work.
 * It does from INFER_BLAS_TOKENS tokens on, where we have no kernel that is known to beat it. */
#ifndef INFER_COMPUTE_MULTIPLY_H
#define INFER_COMPUTE_MULTIPLY_H

#include "infer/compute/matrix.h"
#include "infer/compute/vector.h"

#define INFER_BLAS_TOKENS 128

/* Strides count floats. In these structures a zero or NULL field means "not used". */
struct infer_input {
    const float *values; /* [n_tokens][stride], each as wide as the matrices; never changed */
    size_t stride;
    size_t n_tokens;
    const uint32_t *row_ids;       /* [n_tokens]: token t is row row_ids[t] of `values` */
    const struct infer_norm *norm; /* applied to each token first */
};

/* With y = matrix x + bias, the result is activation(y), or with a gate of the same shape,
 * activation(gate x + gate_bias) * y. */
struct infer_product {
    struct infer_matrix *matrix;
    const float *bias; /* [rows] */
    struct infer_matrix *gate;
    const float *gate_bias; /* [rows] */
    enum infer_activation activation;
    size_t first_column; /* of the input, if each head has a matrix for its part; not with a norm */
    /* For the small float matrices of quantised models, whose answers must not follow the batch. */
    bool avoids_blas;
    /* For the output head, where rounding costs most. Weights that unpack to 8 bits, which leave
     * time for it while they stream by, are also multiplied by what rounding the activations has
     * left over. The first product decides for all. */
    bool corrects_rounding;

    float *out; /* [n_tokens][stride]; overlaps neither the input nor another product's values */
    size_t stride;
    /* [n_tokens], all different: token t goes to row row_ids[t] of `out`. */
    const uint32_t *row_ids;
    /* If either is set, out += result * add_scale * add_weights[t] rather than out = result:
     * add_scale = 1 is a residual add, and add_weights are an expert's. */
    float add_scale;
    const float *add_weights; /* [n_tokens] */
};

/* Normalise and quantise the input once, and run all the products (say q, k and v) under one
 * barrier. Their matrices have one width and any types. Any number of tokens works, 0 too; large
 * batches run best at about 512. */
void infer_multiply(struct infer_compute *compute, const struct infer_input *input,
                    const struct infer_product *products, size_t n_products);

#endif
