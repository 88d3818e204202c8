/* Swapping and decoding. */
#include "gguf/view/transform.h"

static void swap(const struct gguf_transform *transform, void *in, void *out, size_t n_blocks)
{
    (void)out;
    gguf_type_swap(transform->type, in, n_blocks);
}

struct gguf_transform gguf_transform_order(const struct gguf_type *type, enum gguf_order stored,
                                           enum gguf_order wanted)
{
    if (stored == wanted || type->swap[0].count == 0)
        return (struct gguf_transform){0};
    return (struct gguf_transform){swap, type->block_bytes, type->block_bytes, .is_in_place = true,
                                   .type = type};
}

static void decode(const struct gguf_transform *transform, void *in, void *out, size_t n_blocks)
{
    transform->type->dequantize(in, out, n_blocks);
}

static void swap_and_decode(const struct gguf_transform *transform, void *in, void *out,
                            size_t n_blocks)
{
    swap(transform, in, in, n_blocks);
    decode(transform, in, out, n_blocks);
}

struct gguf_transform gguf_transform_decode(const struct gguf_type *type, enum gguf_order stored)
{
    return (struct gguf_transform){stored == GGUF_HOST_ORDER ? decode : swap_and_decode,
                                   type->block_bytes, type->block_elems * sizeof(float),
                                   .type = type};
}
