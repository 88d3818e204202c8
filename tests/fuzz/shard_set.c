/* Any files that open as a model must give views that agree with each other, and a diagnosis.
 * The input is a byte of choices, then the files with SEPARATOR between them. */
#include <assert.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "gguf/check/check.h"
#include "gguf/source/load.h"
#include "gguf/text/lines.h"
#include "gguf/view/export.h"
#include "gguf/view/npy.h"

#define SEPARATOR "\n--\n"
#define MAX_FILES 4
#define MAX_VIEW_BYTES (1 << 18)
#define MAX_TENSORS 16
#define SHARD_BYTES 64

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes);

static char folder[PATH_MAX / 2];

static void remove_folder(void)
{
    rmdir(folder);
}

static void name_file(char *path, unsigned naming, size_t index, size_t n_files)
{
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/ggufs-fuzz-XXXXXX", parent ? parent : P_tmpdir);
        if (!mkdtemp(folder) || atexit(remove_folder) != 0)
            abort();
    }
    if (naming == 0)
        snprintf(path, PATH_MAX, "%s/m.gguf.part%zuof%zu", folder, index + 1, n_files);
    else if (naming == 1)
        snprintf(path, PATH_MAX, "%s/m.gguf.%c", folder, (char)('a' + index));
    else
        snprintf(path, PATH_MAX, "%s/m-%05zu-of-%05zu.gguf", folder, index + 1, n_files);
}

static size_t split_input(struct gguf_str rest, struct gguf_str *files)
{
    size_t n_files = 0;
    for (; n_files + 1 < MAX_FILES; n_files++) {
        const char *end = memmem(rest.bytes, rest.n_bytes, SEPARATOR, strlen(SEPARATOR));
        if (!end)
            break;
        files[n_files] = (struct gguf_str){rest.bytes, end - rest.bytes};
        rest.bytes = end + strlen(SEPARATOR);
        rest.n_bytes -= files[n_files].n_bytes + strlen(SEPARATOR);
    }
    files[n_files] = rest;
    return n_files + 1;
}

/* Frees the view. The result is empty unless all could be read, and a part then matches it. */
static struct gguf_buf drain(struct gguf_view *view)
{
    struct gguf_buf all = {0}, part = {0};
    uint64_t n_bytes = view ? gguf_view_size(view) : 0;
    if (n_bytes > 0 && n_bytes <= MAX_VIEW_BYTES) {
        size_t start = n_bytes / 3, n_part = n_bytes / 2;
        if (gguf_view_read(view, 0, gguf_buf_grow(&all, n_bytes), n_bytes, NULL) < 0) {
            gguf_buf_free(&all);
        } else {
            int rc = gguf_view_read(view, start, gguf_buf_grow(&part, n_part + 1), n_part, NULL);
            assert(rc == 0 && memcmp(part.bytes, all.bytes + start, n_part) == 0);
        }
    }
    gguf_buf_free(&part);
    gguf_view_free(view);
    return all;
}

static void check_is_gguf(struct gguf_view *view)
{
    struct gguf_buf content = drain(view);
    struct gguf_header *header = NULL;
    int rc = content.bytes ? gguf_header_parse(gguf_buf_str(&content), &header, NULL) : 0;
    assert(rc == 0);
    assert(!header || header->data_offset <= content.n_bytes);
    gguf_header_unref(header);
    gguf_buf_free(&content);
}

static void check_tensor(struct gguf_snapshot *snapshot, size_t index, enum gguf_order order,
                         const struct gguf_header *header, struct gguf_str whole)
{
    const struct gguf_tensor *tensor = &snapshot->tensors[index];
    struct gguf_view *view = NULL;
    gguf_export_tensor(snapshot, tensor, order, &view, NULL);
    struct gguf_buf content = drain(view);
    assert(header->data_offset + header->fields.tensors[index].offset == tensor->whole_offset);
    if (content.bytes) {
        assert(tensor->whole_offset + content.n_bytes <= whole.n_bytes);
        assert(memcmp(whole.bytes + tensor->whole_offset, content.bytes, content.n_bytes) == 0);
    }
    gguf_buf_free(&content);
}

static void check_whole(struct gguf_snapshot *snapshot, enum gguf_order order)
{
    struct gguf_view *view;
    if (gguf_export_model(snapshot, order, &view, NULL) < 0)
        return;
    assert(gguf_view_size(view) == snapshot->whole.n_bytes);
    struct gguf_buf whole = drain(view);
    if (!whole.bytes)
        return;
    struct gguf_header *header;
    int rc = gguf_header_parse(gguf_buf_str(&whole), &header, NULL);
    assert(rc == 0 && header->data_offset == snapshot->whole.data_offset);
    assert(header->fields.n_tensors == snapshot->n_tensors);
    for (size_t i = 0; i < GGUF_MIN(snapshot->n_tensors, MAX_TENSORS); i++)
        check_tensor(snapshot, i, order, header, gguf_buf_str(&whole));
    gguf_header_unref(header);
    gguf_buf_free(&whole);
}

static void check_views(struct gguf_snapshot *snapshot, enum gguf_order order)
{
    struct gguf_view *view;
    check_whole(snapshot, order);
    if (gguf_export_vocabulary(snapshot, order, &view, NULL) == 0)
        check_is_gguf(view);
    for (size_t i = 0; i < GGUF_MIN(gguf_export_n_shards(snapshot, SHARD_BYTES), MAX_TENSORS); i++)
        if (gguf_export_shard(snapshot, SHARD_BYTES, i, order, &view, NULL) == 0)
            check_is_gguf(view);
    for (size_t i = 0; i < GGUF_MIN(snapshot->n_tensors, MAX_TENSORS); i++)
        if (gguf_npy_export(snapshot, &snapshot->tensors[i], &view, NULL) == 0) {
            struct gguf_buf content = drain(view);
            gguf_buf_free(&content);
        }
}

static void check_diagnosis(const struct gguf_snapshot *snapshot)
{
    struct gguf_findings findings = {0};
    struct gguf_buf text = {0};
    int rc = gguf_check(snapshot, &findings, NULL);
    if (rc == 0)
        rc = gguf_findings_render(&findings, &text, NULL);
    assert(rc == 0 && gguf_is_utf8(gguf_buf_str(&text)));
    gguf_buf_free(&text);
    gguf_findings_free(&findings);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t n_bytes)
{
    if (n_bytes == 0)
        return 0;
    unsigned choices = bytes[0];
    struct gguf_str files[MAX_FILES];
    char paths[MAX_FILES][PATH_MAX];
    size_t n_files = split_input((struct gguf_str){(const char *)bytes + 1, n_bytes - 1}, files);
    for (size_t i = 0; i < n_files; i++) {
        name_file(paths[i], choices & 3, i, n_files);
        FILE *file = fopen(paths[i], "wb");
        if (!file || fwrite(files[i].bytes, 1, files[i].n_bytes, file) != files[i].n_bytes ||
            fclose(file) != 0)
            abort();
    }

    struct gguf_load_options options = {.salvage = choices & 4};
    struct gguf_snapshot *snapshot;
    struct gguf_error err = {0};
    if (gguf_load(paths[(choices >> 4) % n_files], &options, &snapshot, &err) == 0) {
        check_views(snapshot, choices & 8 ? GGUF_BIG : GGUF_LITTLE);
        check_diagnosis(snapshot);
        gguf_snapshot_unref(snapshot);
    } else {
        assert(err.message[0]);
    }
    for (size_t i = 0; i < n_files; i++)
        unlink(paths[i]);
    return 0;
}
