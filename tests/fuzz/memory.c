#include "tests/fuzz/memory.h"

#include <assert.h>
#include <stdlib.h>

static void mark(struct memory_file *file, uint64_t offset, uint64_t n_bytes, uint8_t how)
{
    assert(offset + n_bytes <= file->source.n_bytes);
    for (uint64_t i = 0; i < n_bytes; i++)
        file->marks[offset + i] |= how;
}

static int read_memory(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                       struct gguf_error *err)
{
    struct memory_file *file = (struct memory_file *)source;
    if (file->failure)
        return gguf_fail(err, file->failure, "the file is away");
    mark(file, offset, n_bytes, MEMORY_READ);
    memcpy(bytes, file->bytes + offset, n_bytes);
    return 0;
}

static void expect_memory(struct gguf_source *source, uint64_t offset, uint64_t n_bytes)
{
    mark((struct memory_file *)source, offset, n_bytes, MEMORY_EXPECTED);
}

static void free_memory(struct gguf_source *source)
{
    free(source);
}

struct memory_file *memory_file_new(struct gguf_str bytes)
{
    static const struct gguf_source_kind kind = {
        .free = free_memory, .read = read_memory, .expect = expect_memory};
    struct memory_file *file = calloc(1, sizeof *file + bytes.n_bytes);
    assert(file);
    gguf_source_init_computed(&file->source, &kind, "the file", bytes.n_bytes);
    file->bytes = bytes.bytes;
    return file;
}
