/* With signs D and the normalised Hadamard matrix H, a file holds W D H in place of W. Both are
 * their own inverses, so W x = (W D H) (H D x). */
#include "infer/compute/folding.h"

#include <math.h>

static void transform(const struct infer_kernels *kernels, size_t block, float *row, size_t width)
{
    for (size_t at = 0; at < width; at += block)
        kernels->hadamard(row + at, block);
    kernels->scale(row, 1 / sqrtf((float)block), width);
}

static void flip(const struct infer_kernels *kernels, const float *signs, float *row, size_t width)
{
    if (signs)
        kernels->finish(&(struct infer_finish){.n_rows = width}, row, signs, 1, row);
}

void infer_fold(const struct infer_kernels *kernels, const struct infer_folding *folding,
                const float *in, float *out, size_t width)
{
    size_t n_repeats = GGUF_MAX(folding->n_repeats, 1), n_groups = GGUF_MAX(folding->n_groups, 1);
    size_t n_parts = n_repeats * n_groups, part = width / n_parts;
    for (size_t i = 0; i < n_parts; i++)
        memcpy(out + (i % n_groups * n_repeats + i / n_groups) * part, in + i * part,
               part * sizeof *out);
    flip(kernels, folding->signs, out, width);
    transform(kernels, folding->block, out, width);
}

void infer_unfold(const struct infer_kernels *kernels, const struct infer_folding *folding,
                  float *row, size_t width)
{
    transform(kernels, folding->block, row, width);
    flip(kernels, folding->signs, row, width);
}
