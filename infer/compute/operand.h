/* The input of a product in the form that a matrix wants: normalised, and quantised or laid out. */
#ifndef INFER_COMPUTE_OPERAND_H
#define INFER_COMPUTE_OPERAND_H

#include "infer/compute/matrix.h"
#include "infer/simd/kernels.h"

struct infer_operand {
    enum {
        INFER_ROWS,   /* float [n_tokens][infer_operand_stride] */
        INFER_STRIPS, /* for each chunk of tokens, what a float kernel takes */
        INFER_SPANS,  /* for each chunk of tokens, what an integer kernel takes */
    } kind;
    struct infer_q8_format format;
    /* That each token is quantised into: a second is what rounding the first left over. A chunk has
     * all its first terms, then the second. */
    size_t n_terms;
    size_t first_column; /* of the input */
    struct infer_folding folding;
    size_t width;
    size_t n_tokens;
    size_t chunk_tokens;
    uint8_t *bytes;
};

/* Whether one can stand for the other, given that they hold the same tokens. */
bool infer_operand_is_like(const struct infer_operand *a, const struct infer_operand *b);
/* Floats from one token of INFER_ROWS to the next. */
size_t infer_operand_stride(const struct infer_operand *operand);
/* Bytes up to a token that starts a chunk, or with n_tokens, in all. */
size_t infer_operand_offset(const struct infer_operand *operand, size_t token);

void infer_operand_store(const struct infer_operand *operand, const struct infer_kernels *kernels,
                         size_t token, const float *values);

#endif
