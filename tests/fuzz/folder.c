/* A folder is refused with a message, or is a sound GGUF. For each matrix it then announces to its
 * files just what it reads of them, and passes their failures on. */
#include <assert.h>
#include <stdlib.h>

#include "gguf/import/import.h"
#include "gguf/layout.h"
#include "gguf/source/load.h"
#include "tests/fuzz/memory.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

#define SEPARATOR "\n--\n"

/* The input has their contents in this order. An empty one is absent. */
static const char *const names[] = {
    "1_Pooling/config.json",
    "added_tokens.json",
    "chat_template.jinja",
    "config.json",
    "generation_config.json",
    "model-00001-of-00002.safetensors",
    "model-00002-of-00002.safetensors",
    "model.safetensors",
    "model.safetensors.index.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
};
static struct memory_file *files[GGUF_COUNT(names)];
static size_t n_files;

static int open_file(const struct gguf_folder *folder, size_t index, struct gguf_source **out,
                     struct gguf_error *err)
{
    (void)err;
    assert(index < folder->n_files);
    *out = gguf_source_ref(&files[index]->source);
    return 0;
}

static void reset_files(int failure)
{
    for (size_t i = 0; i < n_files; i++) {
        memset(files[i]->marks, 0, files[i]->source.n_bytes);
        files[i]->failure = failure;
    }
}

static void check_matrix(struct gguf_source *source, uint64_t offset, size_t n_bytes)
{
    struct gguf_error err;
    char *whole = malloc(2 * n_bytes), *pieces = whole + n_bytes;
    reset_files(-ETIMEDOUT);
    int rc = gguf_source_read(source, offset, whole, n_bytes, &err);
    assert(rc == -ETIMEDOUT || rc == 0 || rc == -ERANGE);
    bool is_in_memory = rc == 0;
    reset_files(0);
    gguf_source_expect(source, offset, n_bytes);
    rc = gguf_source_read(source, offset, whole, n_bytes, &err);
    assert(rc == 0 || rc == -ERANGE);
    for (size_t i = 0; rc == 0 && i < n_files; i++)
        for (size_t at = 0; at < files[i]->source.n_bytes; at++)
            assert(files[i]->marks[at] == 0 ||
                   files[i]->marks[at] == (MEMORY_EXPECTED | (is_in_memory ? 0 : MEMORY_READ)));
    for (size_t at = 0; rc == 0 && at < n_bytes; at += 37)
        rc = gguf_source_read(source, offset + at, pieces + at, GGUF_MIN(37, n_bytes - at), &err);
    assert(rc < 0 || memcmp(whole, pieces, n_bytes) == 0);
    free(whole);
}

static void check_model(struct gguf_source *source)
{
    struct gguf_snapshot *snapshot = NULL;
    struct gguf_error err;
    int rc = gguf_load("the folder", &(struct gguf_load_options){.given = source}, &snapshot, &err);
    /* Loading reads a little past the header, where a weight may not fit its type. */
    assert(rc == 0 || rc == -ERANGE);
    for (size_t i = 0; rc == 0 && i < snapshot->n_tensors; i++) {
        const struct gguf_tensor *tensor = &snapshot->tensors[i];
        uint64_t n_bytes = tensor->n_bytes / gguf_layout_dim(&tensor->info, 2);
        for (uint64_t at = 0; at < tensor->n_bytes; at += n_bytes)
            check_matrix(source, tensor->offset + at, n_bytes);
    }
    gguf_snapshot_unref(snapshot);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    const char *present[GGUF_COUNT(names)], *at = (const char *)bytes, *end = at + n_bytes;
    n_files = 0;
    for (size_t i = 0; i < GGUF_COUNT(names) && at < end; i++) {
        const char *stop = memmem(at, end - at, SEPARATOR, strlen(SEPARATOR));
        if (stop != at) {
            present[n_files] = names[i];
            files[n_files++] = memory_file_new((struct gguf_str){at, (stop ? stop : end) - at});
        }
        at = stop ? stop + strlen(SEPARATOR) : end;
    }
    struct gguf_folder folder = {"the folder", "/folder", "folder", n_files, present, open_file};
    struct gguf_source *source = NULL;
    struct gguf_error err = {""};
    if (gguf_import(&folder, &source, &err) < 0)
        assert(err.message[0]);
    else
        check_model(source);
    gguf_source_unref(source);
    for (size_t i = 0; i < n_files; i++)
        gguf_source_unref(&files[i]->source);
    return 0;
}
