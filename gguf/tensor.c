/* Reading a tensor as bytes, blocks or values. */
#include <inttypes.h>
#include <stdlib.h>

#include "gguf/snapshot.h"

int gguf_tensor_read(const struct gguf_tensor *tensor, uint64_t offset, void *bytes, size_t n_bytes,
                     struct gguf_error *err)
{
    if (offset > tensor->n_bytes || n_bytes > tensor->n_bytes - offset)
        return gguf_fail(err, -ERANGE, "a read runs past the end of tensor %s",
                         gguf_quote(tensor->info.name).text);
    return gguf_source_read(tensor->source, tensor->offset + offset, bytes, n_bytes, err);
}

int gguf_tensor_check_decodable(const struct gguf_tensor *tensor, struct gguf_error *err)
{
    if (tensor->type)
        return 0;
    return gguf_fail(err, -ENOTSUP,
                     "tensor %s cannot be decoded, since its layout (type %" PRIu32
                     ") is unknown; its bytes are in tensors/",
                     gguf_quote(tensor->info.name).text, tensor->info.type_id);
}

int gguf_tensor_check_encodable(const struct gguf_tensor_info *tensor, const struct gguf_type *type,
                                struct gguf_error *err)
{
    if (type->encoder)
        return 0;
    return gguf_fail(err, -ENOTSUP,
                     "ggufs cannot encode %s; give tensor %s the type " GGUF_ENCODABLE
                     ", with setfattr -n user.gguf.type -v TYPE",
                     type->name, gguf_quote(tensor->name).text);
}

int gguf_tensor_check_unadapted(const struct gguf_tensor *tensor, struct gguf_error *err)
{
    if (!tensor->adapted)
        return 0;
    return gguf_fail(err, -EPERM,
                     "tensor %s shows with an adapter merged in, which a save would add a second "
                     "time; leave out -o lora, or edit a copy of model.gguf",
                     gguf_quote(tensor->info.name).text);
}

int gguf_tensor_read_blocks(const struct gguf_tensor *tensor, uint64_t first, size_t n_blocks,
                            void *blocks, struct gguf_error *err)
{
    size_t block_bytes = tensor->type->block_bytes;
    int rc = gguf_tensor_read(tensor, first * block_bytes, blocks, n_blocks * block_bytes, err);
    if (rc >= 0 && tensor->order != GGUF_HOST_ORDER)
        gguf_type_swap(tensor->type, blocks, n_blocks);
    return rc;
}

int gguf_tensor_read_values(const struct gguf_tensor *tensor, uint64_t first, size_t n_values,
                            float *values, struct gguf_error *err)
{
    const struct gguf_type *type = tensor->type;
    size_t n_blocks = n_values / type->block_elems;
    void *blocks = malloc(n_blocks * type->block_bytes + 1);
    if (!blocks)
        return gguf_fail_memory(err);
    int rc = gguf_tensor_read_blocks(tensor, first / type->block_elems, n_blocks, blocks, err);
    if (rc >= 0)
        type->dequantize(blocks, values, n_blocks);
    free(blocks);
    return rc;
}

void gguf_tensor_expect_values(const struct gguf_tensor *tensor, uint64_t first, uint64_t n_values)
{
    const struct gguf_type *type = tensor->type;
    gguf_source_expect(tensor->source,
                       tensor->offset + first / type->block_elems * type->block_bytes,
                       n_values / type->block_elems * type->block_bytes);
}
