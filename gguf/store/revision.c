/* The records of revisions, and the source that reads a tensor by one. */
#include "gguf/store/revision.h"

#include <stdlib.h>

#include "gguf/base/record.h"
#include "gguf/layout.h"

#define MAGIC "ggufs-rv"
#define VERSION 1
#define LENGTH_BYTES 8

struct revised {
    struct gguf_source source;
    struct gguf_source *data, *model;
    struct gguf_runs runs; /* without gaps, up to the tensor's size */
};

static int read_revised(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                        struct gguf_error *err)
{
    const struct revised *revised = (struct revised *)source;
    int rc = 0;
    for (size_t n_done = 0; rc >= 0 && n_done < n_bytes;) {
        struct gguf_run run = gguf_runs_at(&revised->runs, offset + n_done, offset + n_bytes);
        rc = gguf_source_read(run.position & GGUF_IN_MODEL ? revised->model : revised->data,
                              run.position & ~GGUF_IN_MODEL, (char *)bytes + n_done, run.n_bytes,
                              err);
        n_done += run.n_bytes;
    }
    return rc;
}

static void expect_revised(struct gguf_source *source, uint64_t offset, uint64_t n_bytes)
{
    const struct revised *revised = (struct revised *)source;
    for (uint64_t end = offset + n_bytes; offset < end;) {
        struct gguf_run run = gguf_runs_at(&revised->runs, offset, end);
        if (run.position & GGUF_IN_MODEL)
            gguf_source_expect(revised->model, run.position & ~GGUF_IN_MODEL, run.n_bytes);
        offset += run.n_bytes;
    }
}

static void free_revised(struct gguf_source *source)
{
    struct revised *revised = (struct revised *)source;
    gguf_source_unref(revised->data);
    gguf_source_unref(revised->model);
    gguf_runs_free(&revised->runs);
    free(revised);
}

static const struct gguf_source_kind revised_kind = {
    .free = free_revised, .read = read_revised, .expect = expect_revised};

/* ---- Reading ---- */

struct record {
    struct gguf_buf bytes;
    uint64_t parent; /* its position, or 0 */
    uint64_t lost_percent;
    struct gguf_record_reader runs;
};

/* The caller frees out->bytes in any case. */
static int read_record(const struct gguf_datafile *file, uint64_t position, struct record *out,
                       struct gguf_error *err)
{
    char length[LENGTH_BYTES];
    *out = (struct record){0};
    if (!file->source || position + sizeof length > file->end.n_bytes)
        return gguf_datafile_fail_damaged(file, err);
    int rc = gguf_source_read(file->source, position, length, sizeof length, err);
    if (rc < 0)
        return rc;
    uint64_t n_bytes = gguf_load_uint(length, sizeof length, GGUF_LITTLE);
    if (n_bytes > GGUF_MIN(file->end.n_bytes - position - sizeof length, GGUF_RECORD_MAX_BYTES))
        return gguf_datafile_fail_damaged(file, err);
    void *bytes = gguf_buf_grow(&out->bytes, n_bytes);
    rc = out->bytes.failed
             ? gguf_fail_memory(err)
             : gguf_source_read(file->source, position + sizeof length, bytes, n_bytes, err);
    if (rc < 0)
        return rc;
    if (gguf_record_open(gguf_buf_str(&out->bytes), MAGIC, VERSION, &out->runs, NULL) < 0)
        return gguf_datafile_fail_damaged(file, err);
    gguf_record_get_number(&out->runs); /* the nonce */
    out->parent = gguf_record_get_number(&out->runs);
    out->lost_percent = gguf_record_get_number(&out->runs);
    return out->runs.failed || out->parent >= position || out->lost_percent > 100
               ? gguf_datafile_fail_damaged(file, err)
               : 0;
}

/* Fill the gaps that later records have left. */
static int add_runs(const struct gguf_datafile *file, struct gguf_record_reader *reader,
                    struct revised *revised, struct gguf_error *err)
{
    int rc = 0;
    for (uint64_t last_end = 0; rc >= 0 && reader->rest.n_bytes > 0;) {
        uint64_t offset = gguf_record_get_number(reader), n_bytes = gguf_record_get_number(reader);
        uint64_t position = gguf_record_get_number(reader), start = position & ~GGUF_IN_MODEL;
        uint64_t limit = position & GGUF_IN_MODEL ? revised->model->data_bytes : file->end.n_bytes;
        if (reader->failed || offset < last_end || offset > GGUF_MAX_EXTENT || start > limit ||
            n_bytes > limit - start)
            return gguf_datafile_fail_damaged(file, err);
        last_end = offset + n_bytes;
        for (uint64_t at = offset; rc >= 0 && at < last_end;) {
            struct gguf_run run = gguf_runs_at(&revised->runs, at, last_end);
            if (run.position == GGUF_GAP)
                rc = gguf_runs_put(&revised->runs,
                                   (struct gguf_run){at, run.n_bytes, position + at - offset}, err);
            at += run.n_bytes;
        }
    }
    return rc;
}

static int load(const struct gguf_datafile *file, struct gguf_tensor *tensor,
                struct gguf_error *err)
{
    struct revised *revised = calloc(1, sizeof *revised);
    if (!revised)
        return gguf_fail_memory(err);
    gguf_source_init_computed(&revised->source, &revised_kind, tensor->source->address,
                              tensor->n_bytes);
    revised->model = tensor->source;
    revised->data = gguf_source_ref(file->source);
    tensor->source = &revised->source;

    uint64_t newest = tensor->info.offset - GGUF_REVISED, position = newest;
    int rc;
    do {
        struct record record;
        rc = read_record(file, position, &record, err);
        if (rc >= 0)
            rc = add_runs(file, &record.runs, revised, err);
        if (position == newest)
            tensor->lost_percent = record.lost_percent;
        position = record.parent;
        gguf_buf_free(&record.bytes);
    } while (rc >= 0 && position > 0);
    for (uint64_t at = 0; rc >= 0 && at < tensor->n_bytes;) {
        struct gguf_run run = gguf_runs_at(&revised->runs, at, tensor->n_bytes);
        rc = run.position == GGUF_GAP ? gguf_datafile_fail_damaged(file, err) : 0;
        at += run.n_bytes;
    }
    return rc;
}

int gguf_revisions_load(const struct gguf_datafile *file, const struct gguf_snapshot *earlier,
                        struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    int rc = 0;
    for (size_t i = 0; rc >= 0 && file->source && i < snapshot->n_tensors; i++) {
        struct gguf_tensor *tensor = &snapshot->tensors[i];
        if (!gguf_layout_is_revised(&tensor->info) || !tensor->type)
            continue;
        const struct gguf_tensor *was =
            earlier ? gguf_snapshot_tensor(earlier, tensor->info.name) : NULL;
        if (was && was->adapted)
            was = &was->adapted->plain;
        if (was && was->content_id == tensor->content_id && was->source->kind == &revised_kind) {
            gguf_source_unref(tensor->source);
            tensor->source = gguf_source_ref(was->source);
            tensor->lost_percent = was->lost_percent;
        } else {
            rc = load(file, tensor, err);
        }
        tensor->offset = 0;
        tensor->is_cut = false;
    }
    return rc;
}

/* ---- Writing ---- */

static int append_record(struct gguf_datafile *file, uint64_t parent, unsigned lost_percent,
                         const struct gguf_runs *runs, uint64_t *offset, struct gguf_error *err)
{
    struct gguf_buf record = {0}, framed = {0};
    gguf_record_start(&record, MAGIC, VERSION);
    gguf_record_put_number(&record, gguf_random());
    gguf_record_put_number(&record, parent);
    gguf_record_put_number(&record, lost_percent);
    for (size_t i = 0; i < runs->count; i++) {
        struct gguf_run run = gguf_runs_item(runs, i);
        gguf_record_put_number(&record, run.offset);
        gguf_record_put_number(&record, run.n_bytes);
        gguf_record_put_number(&record, run.position);
    }
    int rc = gguf_record_seal(&record, err);
    gguf_record_put_string(&framed, gguf_buf_str(&record));
    if (rc >= 0)
        rc = gguf_buf_check(&framed, err);
    if (rc >= 0)
        rc = gguf_datafile_append(file, gguf_buf_str(&framed), offset, err);
    if (rc >= 0)
        *offset += GGUF_REVISED;
    gguf_buf_free(&record);
    gguf_buf_free(&framed);
    return rc;
}

static int put_all(struct gguf_runs *runs, const struct gguf_runs *others, struct gguf_error *err)
{
    int rc = 0;
    for (size_t i = 0; rc >= 0 && i < others->count; i++)
        rc = gguf_runs_put(runs, gguf_runs_item(others, i), err);
    return rc;
}

int gguf_revision_write(struct gguf_datafile *file, const struct gguf_tensor *tensor,
                        const struct gguf_runs *changes, uint64_t n_bytes, unsigned lost_percent,
                        uint64_t *offset, struct gguf_error *err)
{
    if (tensor && changes->count == 0 && lost_percent == 0) {
        *offset = tensor->info.offset;
        return 0;
    }
    bool has_parent = tensor && tensor->source->kind == &revised_kind;
    struct gguf_runs all = {0};
    int rc =
        has_parent ? put_all(&all, &((struct revised *)tensor->source)->runs, err)
        : tensor
            ? gguf_runs_put(
                  &all, (struct gguf_run){0, tensor->n_bytes, GGUF_IN_MODEL + tensor->offset}, err)
            : 0;
    if (rc >= 0)
        rc = put_all(&all, changes, err);
    if (rc >= 0)
        rc =
            gguf_runs_put(&all, (struct gguf_run){n_bytes, GGUF_IN_MODEL - n_bytes, GGUF_GAP}, err);
    /* A short list is repeated, so that few records need be read. */
    has_parent &= all.count > 2 * changes->count + 16;
    if (rc >= 0 && all.count == 1 && lost_percent == 0 &&
        gguf_runs_item(&all, 0).position & GGUF_IN_MODEL)
        *offset = gguf_runs_item(&all, 0).position - GGUF_IN_MODEL;
    else if (rc >= 0)
        rc = append_record(file, has_parent ? tensor->info.offset - GGUF_REVISED : 0, lost_percent,
                           has_parent ? changes : &all, offset, err);
    gguf_runs_free(&all);
    return rc;
}
