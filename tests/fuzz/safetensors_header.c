/* A safetensors file is refused with a message, or its tensors fill it exactly. */
#include <assert.h>

#include "gguf/blocks/types.h"
#include "gguf/import/safetensors.h"
#include "tests/fuzz/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    struct memory_file *file = memory_file_new((struct gguf_str){(const char *)bytes, n_bytes});
    struct gguf_safetensors_totals totals = {0};
    struct gguf_safetensors parsed = {0};
    struct gguf_error err = {""};
    if (gguf_safetensors_read(&file->source, &totals, &parsed, &err) < 0) {
        assert(err.message[0]);
    } else {
        uint64_t end = 8 + gguf_load_uint(bytes, 8, GGUF_LITTLE);
        for (size_t i = 0; i < parsed.n_tensors; i++) {
            const struct gguf_stored *tensor = &parsed.tensors[i];
            const struct gguf_type *type = gguf_type_find(tensor->type_id);
            double n_elems = 1;
            for (size_t k = 0; k < tensor->n_dims; k++)
                n_elems *= (double)tensor->shape[k];
            assert(!type || n_elems * type->block_bytes == (double)tensor->n_bytes);
            assert(tensor->offset == end);
            end += tensor->n_bytes;
        }
        assert(end == n_bytes);
    }
    gguf_safetensors_free(&parsed);
    gguf_source_unref(&file->source);
    return 0;
}
