/* Reading an overlay, showing the model through it, and replacing it. */
#include "gguf/store/overlay.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/base/record.h"
#include "gguf/source/local.h"
#include "gguf/store/delta.h"

static int fail_ledger(const struct gguf_store *store, int code, struct gguf_error *err)
{
    return gguf_fail(err, code, "the overlay %s %s; name a new file to start afresh",
                     store->overlay->address, err ? err->message : "");
}

/* To a commit it is a file with a header and no data. */
int gguf_overlay_write(struct gguf_source *file, const struct gguf_ledger *ledger,
                       struct gguf_error *err)
{
    struct gguf_commit commit;
    int rc = gguf_commit_begin(&commit, file, err);
    if (rc >= 0)
        rc = gguf_commit_rewrite(&commit, gguf_buf_str(&ledger->record), err);
    gguf_commit_end(&commit);
    return commit.is_uncertain ? -EIO : rc;
}

int gguf_overlay_unpack(const struct gguf_ledger *emptied, struct gguf_ledger *out,
                        struct gguf_error *err)
{
    *out = (struct gguf_ledger){0};
    gguf_buf_put(&out->record, emptied->applied);
    return out->record.failed ? gguf_fail(err, -ENOMEM, "does not fit in memory")
                              : gguf_ledger_parse(out, GGUF_OVERLAY_MAGIC, err);
}

static int read_ledger(struct gguf_store *store, struct gguf_model_id model, struct gguf_error *err)
{
    struct gguf_source *file = store->overlay;
    struct gguf_ledger *ledger = &store->ledger;
    uint64_t n_bytes = file->n_bytes;
    char magic[GGUF_RECORD_MAGIC_BYTES] = {0};
    int rc = gguf_source_read_absolute(file, 0, magic, GGUF_MIN(n_bytes, sizeof magic), err);
    if (rc < 0)
        return rc;
    if (memcmp(magic, GGUF_OVERLAY_MAGIC, sizeof magic) != 0 || n_bytes > GGUF_RECORD_MAX_BYTES)
        return gguf_fail(err, -EMEDIUMTYPE,
                         "%s exists and is not an overlay; name an overlay or a new file",
                         file->address);
    void *bytes = gguf_buf_grow(&ledger->record, n_bytes);
    rc = bytes ? gguf_source_read_absolute(file, 0, bytes, n_bytes, err) : gguf_fail_memory(err);
    if (rc < 0)
        return rc;
    rc = gguf_ledger_parse(ledger, GGUF_OVERLAY_MAGIC, err);
    /* The apply was interrupted or undone, or this is a copy of the model that it did not touch. */
    if (rc >= 0 && ledger->model.headers != model.headers && ledger->applied.n_bytes > 0) {
        struct gguf_ledger emptied = *ledger;
        rc = gguf_overlay_unpack(&emptied, ledger, err);
        gguf_ledger_clear(&emptied);
    }
    if (rc >= 0 && ledger->model.data != model.data)
        rc = gguf_fail(err, -EINVAL, "was made for another model");
    if (rc >= 0 && ledger->model.headers != model.headers)
        rc = gguf_fail(err, -EINVAL, "was made for another model, or for this one with other keys");
    return rc < 0 ? fail_ledger(store, rc, err) : 0;
}

/* If the store may write, the file is locked, and one that is missing or empty becomes an overlay.
 */
static int open_file(struct gguf_store *store, struct gguf_model_id model, struct gguf_error *err)
{
    const char *path = store->options.overlay;
    bool is_new = faccessat(AT_FDCWD, path, F_OK, AT_SYMLINK_NOFOLLOW) < 0;
    if (is_new && gguf_store_is_writable(store)) {
        int fd = gguf_io.create(AT_FDCWD, path, DEFFILEMODE);
        if (fd < 0 && errno != EEXIST)
            return gguf_fail_errno(err, "cannot create the overlay %s", path);
        if (fd >= 0)
            close(fd);
    }
    int rc = gguf_local_open_file(path, &store->overlay, err);
    if (rc < 0)
        return rc;
    struct gguf_source *file = store->overlay;
    if (!is_new && gguf_store_is_writable(store))
        gguf_commit_check_access(file, "edit a copy of that overlay",
                                 &store->status.read_only_reason);
    bool is_empty = file->n_bytes == 0;
    gguf_source_set_data_offset(file, file->n_bytes);
    if (!is_empty)
        rc = read_ledger(store, model, err);
    if (rc < 0 || !gguf_store_is_writable(store))
        return rc;
    rc = gguf_backing_lock(gguf_local_backing(file), err);
    if (rc >= 0)
        rc = gguf_backing_check_name(gguf_local_backing(file), err);
    if (rc >= 0)
        gguf_commit_sweep(file);
    if (rc >= 0 && is_empty)
        rc = gguf_ledger_next(&(struct gguf_ledger){0}, GGUF_OVERLAY_MAGIC,
                              &(struct gguf_ledger_change){.model = model}, &store->ledger, err);
    return rc >= 0 && is_empty ? gguf_overlay_write(file, &store->ledger, err) : rc;
}

int gguf_overlay_snapshot(const struct gguf_store *store, const struct gguf_ledger *ledger,
                          const struct gguf_snapshot *original, bool salvage,
                          struct gguf_snapshot **out, struct gguf_error *err)
{
    struct gguf_shard *shards = calloc(original->n_shards, sizeof *shards);
    if (!shards)
        return gguf_fail_memory(err);
    for (size_t i = 0; i < original->n_shards; i++) {
        shards[i] = original->shards[i];
        shards[i].stored = shards[i].header;
    }
    int rc = gguf_store_apply_bases(store, ledger, shards, original->n_shards, salvage,
                                    &store->amendment, out, err);
    free(shards);
    return rc;
}

static int open_overlay(struct gguf_opening *opening, struct gguf_error *err)
{
    struct gguf_store *store = opening->store;
    struct gguf_model_id model = {gguf_hash_headers(opening->shards, opening->n_shards), 0};
    store->keeps_steps = true;
    store->ledger_path = "";
    int rc = gguf_hash_data(opening->shards, opening->n_shards, &model.data, err);
    if (rc >= 0)
        rc = gguf_snapshot_new(opening->shards, opening->n_shards, true, NULL, &store->original,
                               err);
    if (rc >= 0)
        rc = open_file(store, model, err);
    store->data.overlay = store->overlay;
    if (rc >= 0)
        rc = gguf_datafile_open(&store->data, store->ledger.data_end, err);
    if (rc < 0)
        return rc;
    store->status.overlay = store->overlay->address;
    /* The model's time says nothing of edits that were saved here. */
    if (!gguf_ledger_is_empty(&store->ledger))
        opening->time = store->overlay->time;
    return gguf_overlay_snapshot(store, &store->ledger, store->original, store->options.salvage,
                                 &store->snapshot, err);
}

static struct gguf_source *overlay_file(const struct gguf_store *store, size_t shard)
{
    (void)shard;
    return store->overlay;
}

static int original_header(const struct gguf_store *store, const struct gguf_entry *base,
                           struct gguf_padded_header *out, struct gguf_error *err)
{
    return gguf_padded_of(&store->original->shards[base->shard], out, err);
}

static int read_old(struct gguf_advance *advance, struct gguf_error *err)
{
    return gguf_padded_of(&advance->store->snapshot->shards[advance->target->shard], &advance->old,
                          err);
}

/* No data follows it in any file, so it needs no __SPARE. */
static int encode_new(struct gguf_advance *advance, struct gguf_error *err)
{
    return gguf_padded_encode(advance->target->fields, &advance->new, err);
}

static int make_base(const struct gguf_padded_header *original,
                     const struct gguf_padded_header *new, struct gguf_buf *out,
                     struct gguf_error *err)
{
    return gguf_delta_make(original->header, new, out, err);
}

static int write_overlay(struct gguf_advance *advance, struct gguf_error *err)
{
    advance->commit.progress.way = GGUF_WAY_OVERLAY;
    return gguf_overlay_write(advance->store->overlay, &advance->ledger, err);
}

const struct gguf_backend gguf_overlay_backend = {
    .ledger_magic = GGUF_OVERLAY_MAGIC,
    .can_change_data = true,
    .open = open_overlay,
    .file = overlay_file,
    .fail_ledger = fail_ledger,
    .original_header = original_header,
    .read_old = read_old,
    .encode_new = encode_new,
    .make_base = make_base,
    .write = write_overlay,
};
