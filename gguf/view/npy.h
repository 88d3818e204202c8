/* A tensor as a file for numpy.load, in host order and numpy's order of dimensions. Types that
 * numpy lacks are decoded to float32, block by block as they are read. */
#ifndef GGUF_VIEW_NPY_H
#define GGUF_VIEW_NPY_H

#include "gguf/view/view.h"

/* Fails with -ENOTSUP if the type is unknown. */
int gguf_npy_export(struct gguf_snapshot *snapshot, const struct gguf_tensor *tensor,
                    struct gguf_view **out, struct gguf_error *err);

#endif
