/* An .npy file is refused with a message, or is a tensor whose values can all be read. */
#include <assert.h>
#include <stdlib.h>

#include "gguf/source/npy_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

struct memory {
    struct gguf_source source;
    const uint8_t *bytes;
};

static int read_memory(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                       struct gguf_error *err)
{
    (void)err;
    memcpy(bytes, ((struct memory *)source)->bytes + offset, n_bytes);
    return 0;
}

static void free_nothing(struct gguf_source *source)
{
    (void)source;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    static const struct gguf_source_kind kind = {.free = free_nothing, .read = read_memory};
    struct gguf_npy npy, part;
    struct gguf_error err = {""};
    if (gguf_npy_parse((struct gguf_str){(const char *)bytes, n_bytes}, &npy, &err) < 0) {
        assert(err.message[0]);
        return 0;
    }
    /* A writer's first part must not be refused for good. */
    int rc = gguf_npy_parse((struct gguf_str){(const char *)bytes, n_bytes % npy.header_bytes},
                            &part, &err);
    assert(rc == -ENODATA);
    if (npy.n_bytes > n_bytes)
        return 0;
    struct memory file = {.bytes = bytes};
    gguf_source_init_computed(&file.source, &kind, "the file", npy.n_bytes);
    struct gguf_tensor tensor;
    float *values = calloc(npy.n_elements + 1, sizeof *values);
    rc = gguf_npy_tensor(&npy, &file.source, &tensor, &err);
    assert(rc == 0 && gguf_tensor_n_elements(&tensor.info) == npy.n_elements);
    rc = gguf_tensor_read_values(&tensor, 0, npy.n_elements, values, &err);
    assert(rc == 0);
    gguf_source_unref(tensor.source);
    gguf_source_unref(&file.source);
    free(values);
    return 0;
}
