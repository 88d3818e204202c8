/* What users of a store ask for: its state, and commits. */
#include <stdlib.h>

#include "gguf/source/local.h"
#include "gguf/store/backend.h"
#include "gguf/store/weights.h"

const char *gguf_way_name(enum gguf_way way)
{
    static const char *const names[] = {
        [GGUF_WAY_NONE] = "none",       [GGUF_WAY_IN_PLACE] = "in place",
        [GGUF_WAY_CLONE] = "clone",     [GGUF_WAY_SHIFT] = "shift",
        [GGUF_WAY_REWRITE] = "rewrite", [GGUF_WAY_OVERLAY] = "overlay",
    };
    return names[way];
}

struct gguf_snapshot *gguf_store_snapshot(struct gguf_store *store)
{
    pthread_mutex_lock(&store->lock);
    struct gguf_snapshot *snapshot = gguf_snapshot_ref(store->snapshot);
    pthread_mutex_unlock(&store->lock);
    return snapshot;
}

int gguf_store_original(struct gguf_store *store, struct gguf_snapshot **out,
                        struct gguf_error *err)
{
    if (store->ledger_code == -EBADMSG)
        return gguf_fail(err, store->ledger_code, "%s", store->ledger_error.message);
    pthread_mutex_lock(&store->lock);
    *out = gguf_snapshot_ref(store->original);
    pthread_mutex_unlock(&store->lock);
    return 0;
}

bool gguf_store_is_edited(struct gguf_store *store)
{
    pthread_mutex_lock(&store->lock);
    bool is_edited = store->ledger.bases.count > 0;
    pthread_mutex_unlock(&store->lock);
    return is_edited;
}

void gguf_store_status(struct gguf_store *store, struct gguf_store_status *out)
{
    pthread_mutex_lock(&store->lock);
    const struct gguf_header *header = store->snapshot->shards[0].header;
    *out = store->status;
    out->spare_bytes = header->data_offset - gguf_padded_bare_size(&header->fields);
    if (header->fields.version == 1)
        out->spare_bytes = 0;
    pthread_mutex_unlock(&store->lock);
}

int gguf_store_check_writable(struct gguf_store *store, struct gguf_error *err)
{
    pthread_mutex_lock(&store->lock);
    const char *reason = store->status.read_only_reason.message;
    int rc = reason[0] ? gguf_fail(err, -EROFS, "%s", reason) : 0;
    struct gguf_source *file = store->backend->file(store, 0);
    pthread_mutex_unlock(&store->lock);
    if (rc >= 0 && store->ledger_code < 0)
        rc = gguf_fail(err, -EROFS, "%s", store->ledger_error.message);
    if (rc >= 0)
        rc = gguf_backing_check_name(gguf_local_backing(file), err);
    return rc < 0 ? rc : gguf_commit_check_space(gguf_local_backing(file), 1, err);
}

int gguf_store_check_tensors_writable(struct gguf_store *store, struct gguf_error *err)
{
    if (store->backend->can_change_data)
        return gguf_store_check_writable(store, err);
    return gguf_fail(err, -EACCES,
                     "the tensor data in the model's file is never overwritten; mount with "
                     "-o overlay=FILE, save it there, and write apply to ctl");
}

int gguf_store_open_spool(struct gguf_store *store, struct gguf_error *err)
{
    return gguf_datafile_open_spool(&store->data, err);
}

uint64_t gguf_store_new_group(struct gguf_store *store)
{
    return atomic_fetch_add(&store->last_group, 1) + 1;
}

static int commit_shard(struct gguf_store *store, const struct gguf_edit *edit,
                        struct gguf_target target, struct gguf_error *err)
{
    struct gguf_header_fields fields;
    struct gguf_key *keys = NULL;
    target.fields = &fields;
    int rc = gguf_edit_fields(edit, target.shard, &fields, &keys, err);
    if (rc >= 0)
        rc = gguf_store_advance(store, &target, err);
    free(keys);
    return rc;
}

/* Before the ledger that names them. */
static int write_tensors(struct gguf_store *store, const struct gguf_edit *edit,
                         struct gguf_error *err)
{
    for (size_t i = 0; i < edit->n_puts; i++) {
        const struct gguf_put *put = &edit->puts[i];
        uint64_t offset;
        int rc = gguf_weights_write(store, put, &offset, err);
        if (rc < 0)
            return rc;
        gguf_edit_set_offset(edit, put, offset);
    }
    return gguf_datafile_sync(&store->data, err);
}

static int commit_locked(struct gguf_store *store, const struct gguf_edit *edit, uint64_t group,
                         struct gguf_error *err)
{
    int rc = edit->n_puts > 0 ? gguf_store_check_tensors_writable(store, err)
                              : gguf_store_check_writable(store, err);
    if (rc < 0)
        return rc;
    if (edit->base != store->snapshot)
        return gguf_fail(err, -EAGAIN, "another edit came in between; save again");
    if (!store->backend->can_change_data && gguf_edit_changes_data(edit))
        return gguf_fail(err, -EPERM,
                         "removing a tensor would destroy data in the model's file; mount with "
                         "-o overlay=FILE, remove it there, and write apply to ctl");
    rc = write_tensors(store, edit, err);
    if (rc == -EIO)
        gguf_store_stop_writing(store, store->status.overlay);
    size_t n_left = 0;
    for (size_t i = 0; i < edit->base->n_shards; i++)
        n_left += gguf_edit_changes(edit, i);
    struct gguf_target target = {.group = group ? group : gguf_store_new_group(store)};
    for (; rc >= 0 && n_left > 0; target.shard++) {
        if (!gguf_edit_changes(edit, target.shard))
            continue;
        target.is_partial = --n_left > 0;
        rc = commit_shard(store, edit, target, err);
    }
    return rc;
}

int gguf_store_commit(struct gguf_store *store, const struct gguf_edit *edit, uint64_t group,
                      struct gguf_error *err)
{
    pthread_mutex_lock(&store->commit_lock);
    int rc = commit_locked(store, edit, group, err);
    /* After an error of the disk, either ledger may be the one that lasts. */
    gguf_datafile_settle(&store->data, rc == -EIO ? store->data.end : store->ledger.data_end);
    pthread_mutex_unlock(&store->commit_lock);
    return rc;
}
