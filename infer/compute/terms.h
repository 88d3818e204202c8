/* What LoRA adapters add to the sums of products. */
#ifndef INFER_COMPUTE_TERMS_H
#define INFER_COMPUTE_TERMS_H

#include "infer/compute/multiply.h"

/* The floats that a matrix has among the result: [n_tokens][64 * n_tiles], or none without terms.
 * `matrix` may be NULL. */
size_t infer_terms_size(const struct infer_matrix *matrix, size_t n_tokens);
/* Those of each product's matrix and then of its gate, in scratch. NULL if there are none, and on
 * failure. It calls infer_multiply, so it must come before anything else is put in scratch. */
const float *infer_terms_sum(struct infer_compute *compute, const struct infer_input *input,
                             const struct infer_product *products, size_t n_products);

#endif
