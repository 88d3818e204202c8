/* Version 1.0 of the NPY format: a magic, a 16-bit length, a Python dictionary, and the array. */
#include "gguf/view/npy.h"

#include <inttypes.h>

#define NPY_MAGIC "\x93NUMPY\x01\x00"
#define NPY_MAGIC_BYTES 8
#define NPY_LENGTH_BYTES 2
#define NPY_ALIGNMENT 64

void gguf_npy_put_header(struct gguf_buf *header, const char *code, const uint64_t *dims,
                         size_t n_dims)
{
    gguf_buf_append(header, NPY_MAGIC, NPY_MAGIC_BYTES);
    gguf_buf_grow(header, NPY_LENGTH_BYTES);
    gguf_buf_printf(header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                    GGUF_HOST_ORDER == GGUF_BIG ? '>' : '<', code ? code : "f4");
    for (size_t i = n_dims; i-- > 0;)
        gguf_buf_printf(header, "%" PRIu64 ", ", dims[i]);
    gguf_buf_puts(header, ")}");
    size_t n_bytes = gguf_round_up(header->n_bytes + 1, NPY_ALIGNMENT);
    gguf_buf_printf(header, "%*s", (int)(n_bytes - header->n_bytes), "\n");
    if (!header->failed)
        gguf_store_uint(header->bytes + NPY_MAGIC_BYTES,
                        n_bytes - NPY_MAGIC_BYTES - NPY_LENGTH_BYTES, NPY_LENGTH_BYTES,
                        GGUF_LITTLE);
}

int gguf_npy_export(struct gguf_snapshot *snapshot, const struct gguf_tensor *tensor,
                    struct gguf_view **out, struct gguf_error *err)
{
    int rc = gguf_tensor_check_decodable(tensor, err);
    if (rc < 0)
        return rc;
    struct gguf_buf header = {0};
    gguf_npy_put_header(&header, tensor->type->numpy_code, tensor->info.dims, tensor->info.n_dims);
    struct gguf_view *view = gguf_view_new(snapshot);
    gguf_view_add_memory(view, &header);
    if (tensor->type->numpy_code)
        gguf_view_add_tensor(view, tensor, GGUF_HOST_ORDER);
    else
        gguf_view_add_transformed(view, tensor, gguf_transform_decode(tensor->type, tensor->order));
    return gguf_view_finish(view, 0, out, err);
}
