/* The sizes, types and shapes of tensors. */
#include "gguf/layout.h"

#include <inttypes.h>
#include <xxhash.h>

const struct gguf_type *gguf_layout_measure(const struct gguf_tensor_info *tensor,
                                            uint64_t *n_bytes)
{
    const struct gguf_type *type = gguf_type_find(tensor->type_id);
    uint64_t row_elems = tensor->n_dims > 0 ? tensor->dims[0] : 1;
    *n_bytes = 0;
    if (!type || row_elems % type->block_elems != 0)
        return NULL;
    *n_bytes = gguf_tensor_n_elements(tensor) / type->block_elems * type->block_bytes;
    return type;
}

uint64_t gguf_layout_content_id(const struct gguf_tensor_info *tensor, uint64_t source_id)
{
    uint64_t place[] = {source_id, tensor->offset, tensor->type_id};
    uint64_t seed = XXH64(place, sizeof place, 0);
    return XXH64(tensor->dims, tensor->n_dims * sizeof *tensor->dims, seed);
}

bool gguf_layout_same_content(const struct gguf_tensor_info *a, const struct gguf_tensor_info *b)
{
    return a == b || gguf_layout_content_id(a, 0) == gguf_layout_content_id(b, 0);
}

bool gguf_layout_same_data(const struct gguf_header_fields *a, const struct gguf_header_fields *b)
{
    bool is_same = a->n_tensors == b->n_tensors;
    for (size_t i = 0; is_same && i < a->n_tensors; i++)
        is_same = gguf_layout_same_content(&a->tensors[i], &b->tensors[i]);
    return is_same;
}

uint64_t gguf_layout_data_end(const struct gguf_header *header)
{
    uint64_t end = 0;
    for (size_t i = 0; i < header->fields.n_tensors; i++) {
        const struct gguf_tensor_info *tensor = &header->fields.tensors[i];
        uint64_t n_bytes;
        gguf_layout_measure(tensor, &n_bytes);
        if (gguf_tensor_n_elements(tensor) > 0)
            end = GGUF_MAX(end, tensor->offset + GGUF_MAX(n_bytes, 1));
    }
    return end;
}

void gguf_layout_put_type(struct gguf_buf *out, const struct gguf_tensor_info *tensor)
{
    const struct gguf_type *type = gguf_type_find(tensor->type_id);
    if (type)
        gguf_buf_puts(out, type->name);
    else
        gguf_buf_printf(out, "%" PRIu32, tensor->type_id);
}

void gguf_layout_put_shape(struct gguf_buf *out, const struct gguf_tensor_info *tensor)
{
    for (uint32_t i = 0; i < tensor->n_dims; i++)
        gguf_buf_printf(out, "%s%" PRIu64, i > 0 ? "," : "", tensor->dims[i]);
}
