/* An .npy file is refused with a message, or is a tensor whose values can all be read. */
#include <assert.h>
#include <stdlib.h>

#include "gguf/source/npy_file.h"
#include "tests/fuzz/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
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
    struct memory_file *file = memory_file_new((struct gguf_str){(const char *)bytes, npy.n_bytes});
    struct gguf_tensor tensor;
    float *values = calloc(npy.n_elements + 1, sizeof *values);
    rc = gguf_npy_tensor(&npy, &file->source, &tensor, &err);
    assert(rc == 0 && gguf_tensor_n_elements(&tensor.info) == npy.n_elements);
    rc = gguf_tensor_read_values(&tensor, 0, npy.n_elements, values, &err);
    assert(rc == 0);
    gguf_source_unref(tensor.source);
    gguf_source_unref(&file->source);
    free(values);
    return 0;
}
