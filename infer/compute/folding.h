/* The rotation of struct infer_folding, on one row. */
#ifndef INFER_COMPUTE_FOLDING_H
#define INFER_COMPUTE_FOLDING_H

#include "infer/compute/matrix.h"
#include "infer/simd/kernels.h"

/* `out` is not `in`. */
void infer_fold(const struct infer_kernels *kernels, const struct infer_folding *folding,
                const float *in, float *out, size_t width);
/* Its inverse, for a folding that exchanges no axes. */
void infer_unfold(const struct infer_kernels *kernels, const struct infer_folding *folding,
                  float *row, size_t width);

#endif
