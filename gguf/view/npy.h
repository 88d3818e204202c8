/* A tensor as a file for numpy.load, in host order and numpy's order of dimensions. Types that
 * numpy lacks are decoded to float32, block by block as they are read. */
#ifndef GGUF_VIEW_NPY_H
#define GGUF_VIEW_NPY_H

#include "gguf/view/view.h"

/* Fill the empty buffer. `code` is numpy's for the type, or NULL for float32. The dimensions are in
 * a tensor's order. */
void gguf_npy_put_header(struct gguf_buf *header, const char *code, const uint64_t *dims,
                         size_t n_dims);
/* Fails with -ENOTSUP if the type is unknown. */
int gguf_npy_export(struct gguf_snapshot *snapshot, const struct gguf_tensor *tensor,
                    struct gguf_view **out, struct gguf_error *err);

#endif
