#include "gguf/import/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "gguf/blocks/types.h"
#include "gguf/header.h"
#include "gguf/text/json_lookup.h"

#define LENGTH_BYTES 8
#define fail_damaged(err, file, code, format, ...)                                                 \
    gguf_fail(err, code, "%s is damaged: " format "; download it again", (file)->address,          \
              __VA_ARGS__)

int gguf_check_no_pointer(const struct gguf_source *file, struct gguf_str start,
                          struct gguf_error *err)
{
    if (!gguf_str_starts(start, "version "))
        return 0;
    return gguf_fail(err, -EMEDIUMTYPE,
                     "%s is a Git LFS pointer; run `git lfs pull` in its repository",
                     file->address);
}

static int read_header(struct gguf_source *file, struct gguf_safetensors_totals *totals,
                       struct gguf_buf *header, struct gguf_error *err)
{
    char start[LENGTH_BYTES] = {0};
    int rc = gguf_source_read_absolute(file, 0, start, GGUF_MIN(file->n_bytes, sizeof start), err);
    if (rc < 0 || (rc = gguf_check_no_pointer(file, (struct gguf_str){start, sizeof start}, err)))
        return rc;
    uint64_t n_bytes = gguf_load_uint(start, sizeof start, GGUF_LITTLE);
    if (file->n_bytes < sizeof start || n_bytes == 0 || n_bytes > file->n_bytes - sizeof start)
        return gguf_fail(err, -EMEDIUMTYPE,
                         "%s does not start with a whole safetensors header; download it again",
                         file->address);
    if (atomic_fetch_add(&totals->header_bytes, n_bytes) + n_bytes >
        GGUF_MAX_SAFETENSORS_HEADER_BYTES)
        return fail_damaged(err, file, -EFBIG, "the headers pass the limit of %d bytes",
                            GGUF_MAX_SAFETENSORS_HEADER_BYTES);
    void *bytes = gguf_buf_grow(header, n_bytes);
    if (!bytes)
        return gguf_fail_memory(err);
    gguf_source_expect_absolute(file, sizeof start, n_bytes);
    return gguf_source_read_absolute(file, sizeof start, bytes, n_bytes, err);
}

/* How many there are, or -1. */
static int read_counts(struct gguf_str json, uint64_t *counts, int most)
{
    int n_counts = 0;
    for (struct gguf_str rest = gguf_json_elements(json), item; gguf_json_next(&rest, &item);)
        if (n_counts == most || !gguf_json_count(item, GGUF_MAX_EXTENT, &counts[n_counts++]))
            return -1;
    return gguf_json_starts(json, '[') ? n_counts : -1;
}

/* Returns what is wrong with it, or NULL. */
static const char *parse_entry(struct gguf_str entry, struct gguf_stored *tensor)
{
    static const uint32_t float_types[] = {GGUF_F32, GGUF_F16, GGUF_BF16};
    struct gguf_str shape, offsets;
    gguf_json_pick(
        entry, (struct gguf_json_pick[]){
                   {"dtype", &tensor->dtype}, {"shape", &shape}, {"data_offsets", &offsets}, {0}});
    uint64_t range[2];
    if (read_counts(offsets, range, 2) != 2 || range[0] > range[1])
        return "has no valid data_offsets";
    tensor->offset = range[0];
    tensor->n_bytes = range[1] - range[0];
    int n_dims = read_counts(shape, tensor->shape, GGUF_MAX_STORED_DIMS);
    if (n_dims < 0)
        return "has no valid shape of at most 8 dimensions";
    tensor->n_dims = n_dims;
    tensor->type_id = GGUF_N_TYPE_IDS;
    for (size_t i = 0; i < GGUF_COUNT(float_types); i++)
        if (gguf_json_says(tensor->dtype, gguf_type_find(float_types[i])->name))
            tensor->type_id = float_types[i];
    if (tensor->type_id == GGUF_N_TYPE_IDS)
        return NULL;
    uint64_t n_bytes = gguf_type_find(tensor->type_id)->block_bytes;
    bool wraps = false;
    for (int i = 0; i < n_dims; i++)
        wraps |= __builtin_mul_overflow(n_bytes, tensor->shape[i], &n_bytes);
    return wraps || n_bytes != tensor->n_bytes ? "has a size that does not fit its shape" : NULL;
}

static int parse(const struct gguf_source *file, struct gguf_safetensors_totals *totals,
                 struct gguf_safetensors *out, struct gguf_error *err)
{
    struct gguf_error cause;
    struct gguf_str rest = gguf_buf_str(&out->header), name, entry;
    int rc = gguf_json_validate(&rest, false, &cause);
    if (rc == -ENOMEM)
        return gguf_fail_memory(err);
    if (rc < 0 || !gguf_json_starts(rest, '{'))
        return fail_damaged(err, file, -EBADMSG, "%s", "its header is no JSON object");
    while (gguf_json_next_member(&rest, &name, &entry)) {
        if (gguf_json_says(name, "__metadata__"))
            continue;
        if (atomic_fetch_add(&totals->n_tensors, 1) >= GGUF_MAX_STORED_TENSORS)
            return fail_damaged(err, file, -EFBIG, "the tensors pass the limit of %d",
                                GGUF_MAX_STORED_TENSORS);
        struct gguf_stored tensor = {0};
        const char *fault = parse_entry(entry, &tensor);
        if (fault)
            return fail_damaged(err, file, -EBADMSG, "tensor %s %s", gguf_json_quote(name).text,
                                fault);
        size_t n_before = out->names.n_bytes;
        gguf_json_unquote(name, &out->names);
        tensor.name.n_bytes = out->names.n_bytes - n_before;
        tensor.offset += LENGTH_BYTES + out->header.n_bytes;
        gguf_buf_append(&out->storage, &tensor, sizeof tensor);
    }
    if (out->names.failed || out->storage.failed)
        return gguf_fail_memory(err);
    out->tensors = (struct gguf_stored *)out->storage.bytes;
    out->n_tensors = out->storage.n_bytes / sizeof *out->tensors;
    const char *names = gguf_buf_str(&out->names).bytes;
    for (size_t i = 0; i < out->n_tensors; names += out->tensors[i++].name.n_bytes)
        out->tensors[i].name.bytes = names;
    return 0;
}

static int compare_places(const void *left, const void *right)
{
    const struct gguf_stored *a = left, *b = right;
    return a->offset != b->offset ? (a->offset > b->offset) - (a->offset < b->offset)
                                  : (a->n_bytes > b->n_bytes) - (a->n_bytes < b->n_bytes);
}

static int check_places(const struct gguf_source *file, struct gguf_safetensors *parsed,
                        struct gguf_error *err)
{
    if (parsed->n_tensors > 0)
        qsort(parsed->tensors, parsed->n_tensors, sizeof *parsed->tensors, compare_places);
    uint64_t end = LENGTH_BYTES + parsed->header.n_bytes;
    for (size_t i = 0; i < parsed->n_tensors; end += parsed->tensors[i++].n_bytes)
        if (parsed->tensors[i].offset != end)
            return fail_damaged(err, file, -EBADMSG,
                                "tensor %s does not start where the one before it ends",
                                gguf_quote(parsed->tensors[i].name).text);
    if (end > file->n_bytes)
        return gguf_fail(err, -ENODATA,
                         "%s is cut short, with %" PRIu64 " of %" PRIu64
                         " bytes; resume or repeat its download",
                         file->address, file->n_bytes, end);
    if (end < file->n_bytes)
        return fail_damaged(err, file, -EBADMSG, "%" PRIu64 " bytes follow its last tensor",
                            file->n_bytes - end);
    return 0;
}

int gguf_safetensors_read(struct gguf_source *file, struct gguf_safetensors_totals *totals,
                          struct gguf_safetensors *out, struct gguf_error *err)
{
    int rc = read_header(file, totals, &out->header, err);
    if (rc >= 0)
        rc = parse(file, totals, out, err);
    return rc < 0 ? rc : check_places(file, out, err);
}

void gguf_safetensors_free(struct gguf_safetensors *safetensors)
{
    gguf_buf_free(&safetensors->header);
    gguf_buf_free(&safetensors->names);
    gguf_buf_free(&safetensors->storage);
}
