/* A change that a view makes to a tensor's blocks as they are read.
 *
 * Each block of in_bytes gives out_bytes, and depends on no other. So a view knows its size without
 * reading anything, and can serve any range by reading only the blocks behind it. */
#ifndef GGUF_VIEW_TRANSFORM_H
#define GGUF_VIEW_TRANSFORM_H

#include "gguf/blocks/types.h"

struct gguf_transform {
    /* Any thread may call it, and it may spoil `in`. `out` is aligned as by malloc, unless the
     * transform works in place. NULL leaves the blocks as they are. */
    void (*apply)(const struct gguf_transform *transform, void *in, void *out, size_t n_blocks);
    size_t in_bytes, out_bytes;
    bool is_in_place; /* `in` is `out`, which saves a copy */
    const struct gguf_type *type;
};

/* Blocks in another byte order. `type` may be NULL if the orders are the same. */
struct gguf_transform gguf_transform_order(const struct gguf_type *type, enum gguf_order stored,
                                           enum gguf_order wanted);
/* Blocks as floats in host order. */
struct gguf_transform gguf_transform_decode(const struct gguf_type *type, enum gguf_order stored);

#endif
