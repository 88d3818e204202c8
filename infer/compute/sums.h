/* The raw sums of one task of a product: some rows of a matrix times some tokens. */
#ifndef INFER_COMPUTE_SUMS_H
#define INFER_COMPUTE_SUMS_H

#include "infer/compute/state.h"
#include "infer/compute/storage.h"

struct infer_product_task {
    struct infer_compute *compute;
    size_t thread;
    size_t first_tile;
    size_t n_tiles;
    size_t n_tokens;
    const void
        *tokens; /* as struct infer_tile has them, or rows of floats where there is no kernel */
    size_t value_stride; /* of those rows */
    bool uses_blas;      /* if not, there is one tile */
};

/* Fill sums[n_tokens][64 * n_tiles]. False on failure. */
bool infer_product_task_sum(const struct infer_product_task *task,
                            const struct infer_matrix *matrix, float *sums);

#endif
