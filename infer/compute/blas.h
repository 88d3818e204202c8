/* OpenBLAS, loaded by the first product that needs it. It stays until the process ends. */
#ifndef INFER_COMPUTE_BLAS_H
#define INFER_COMPUTE_BLAS_H

#include "gguf/base/error.h"

/* Get ready for n_threads calls of infer_blas_multiply at once. Call it while none runs. */
int infer_blas_prepare(size_t n_threads, struct gguf_error *err);

/* Strides count floats. */
struct infer_blas_product {
    size_t n_tokens;
    size_t n_rows;
    size_t n_columns;
    const float *values; /* [n_tokens][value_stride] */
    size_t value_stride;
    const float *weights; /* [n_rows][n_columns], or [n_columns][n_rows] if is_by_columns */
    bool is_by_columns;
    float *sums; /* [n_tokens][n_rows] */
    bool adds;   /* to what `sums` holds */
};

/* Works on the calling thread alone. */
void infer_blas_multiply(const struct infer_blas_product *product);

#endif
