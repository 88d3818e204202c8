/* Writing an overlay's edits into its model.
 *
 * That changes two files, which no file system does at once. So the overlay is written first, as
 * the empty overlay of the model to come, with its old record inside. Whoever opens it takes the
 * part that fits the model. The model's own commit thus decides for both: after a crash, and when
 * the apply is undone.
 *
 * The model is written by a second store, which shares the first one's files and lasts only for
 * that commit. */
#include "gguf/base/record.h"
#include "gguf/layout.h"
#include "gguf/store/overlay.h"
#include "gguf/view/export.h"

/* How the model's history knows the step that applied this record. */
static uint64_t group_of(struct gguf_str record)
{
    return gguf_hash(record, 0) | 1;
}

/* Go on with the model as it now is, and with this ledger, for which the old one is left. */
static int rebase(struct gguf_store *store, const struct gguf_store *model,
                  struct gguf_ledger *ledger, struct gguf_error *err)
{
    struct gguf_snapshot *original = gguf_snapshot_ref(model->snapshot), *snapshot = NULL;
    int rc = gguf_overlay_snapshot(store, ledger, original, true, &snapshot, err);
    if (rc >= 0) {
        gguf_snapshot_date(snapshot, store->snapshot, original->time);
        pthread_mutex_lock(&store->lock);
        GGUF_SWAP(store->original, original);
        GGUF_SWAP(store->snapshot, snapshot);
        GGUF_SWAP(store->ledger, *ledger);
        store->status.progress = model->status.progress;
        pthread_mutex_unlock(&store->lock);
    }
    gguf_snapshot_unref(original);
    gguf_snapshot_unref(snapshot);
    return rc;
}

/* What stopped the model's store stops the overlay's. */
static void close_model(struct gguf_store *store, struct gguf_store *model)
{
    if (model && model->status.read_only_reason.message[0]) {
        pthread_mutex_lock(&store->lock);
        store->status.read_only_reason = model->status.read_only_reason;
        store->status.interruption = model->status.interruption;
        pthread_mutex_unlock(&store->lock);
    }
    gguf_store_close(model);
}

struct emptying {
    const struct gguf_store *store;
    struct gguf_ledger ledger;
};

static int empty_overlay(void *context, const struct gguf_snapshot *coming, struct gguf_error *err)
{
    struct emptying *emptying = context;
    const struct gguf_ledger *old = &emptying->store->ledger;
    struct gguf_ledger_change change = {
        .model = {gguf_hash_headers(coming->shards, coming->n_shards), old->model.data},
        .applied = gguf_buf_str(&old->record),
        .data_end = old->data_end,
    };
    int rc = gguf_ledger_next(&(struct gguf_ledger){0}, GGUF_OVERLAY_MAGIC, &change,
                              &emptying->ledger, err);
    return rc < 0 ? rc : gguf_overlay_write(emptying->store->overlay, &emptying->ledger, err);
}

static int apply_header(struct gguf_store *store, struct gguf_store *model, size_t shard,
                        struct gguf_error *err)
{
    struct gguf_padded_header edited = {.header = store->snapshot->shards[shard].header};
    const struct gguf_header_fields *fields = &edited.header->fields;
    bool was_compacted = !gguf_padded_has_spare(fields) &&
                         gguf_padded_has_spare(&store->original->shards[shard].header->fields);
    struct emptying emptying = {.store = store};
    struct gguf_target target = {
        .shard = shard,
        .fields = fields,
        .padded = was_compacted ? &edited : NULL,
        .group = group_of(gguf_buf_str(&store->ledger.record)),
        .command = "apply",
        .before_write = empty_overlay,
        .context = &emptying,
    };
    int rc = gguf_store_advance(model, &target, err);
    if (rc >= 0)
        rc = rebase(store, model, &emptying.ledger, err);
    gguf_ledger_clear(&emptying.ledger);
    return rc;
}

static int export_successor(struct gguf_snapshot *snapshot, size_t shard, struct gguf_view **view,
                            struct gguf_error *err)
{
    if (!snapshot->is_split)
        return gguf_export_model(snapshot, snapshot->order, view, err);
    const struct gguf_tensor *tensors = snapshot->tensors;
    for (size_t i = 0; i < shard; i++)
        tensors += snapshot->shards[i].header->fields.n_tensors;
    return gguf_export_packed(snapshot, snapshot->shards[shard].header->fields, tensors, view, err);
}

/* The tensors change or move, so it is another model. This store goes on reading the old file. */
static int apply_data(struct gguf_store *store, struct gguf_store *model, size_t shard,
                      struct gguf_error *err)
{
    struct gguf_snapshot *snapshot = store->snapshot;
    struct gguf_view *view = NULL;
    struct gguf_commit commit;
    int rc = gguf_commit_begin(&commit, snapshot->shards[shard].source, err);
    commit.on_progress = gguf_store_show_progress;
    commit.progress_context = store;
    if (rc >= 0)
        rc = export_successor(snapshot, shard, &view, err);
    if (rc >= 0)
        rc = gguf_commit_supersede(&commit, view, snapshot->shards[shard].header->data_offset, err);
    if (rc >= 0 || commit.is_uncertain)
        gguf_error_set(&model->status.read_only_reason,
                       "apply has replaced %s, and kept the old file with a ~ after its name; "
                       "mount it again to go on editing",
                       commit.path);
    /* An empty file is an overlay of any model. */
    if (rc >= 0)
        rc = gguf_overlay_write(store->overlay, &(struct gguf_ledger){0}, err);
    if (rc >= 0)
        gguf_datafile_remove(&store->data);
    gguf_view_free(view);
    gguf_commit_end(&commit);
    return rc;
}

static int apply_locked(struct gguf_store *store, struct gguf_error *err)
{
    if (store->backend != &gguf_overlay_backend)
        return gguf_fail(err, -ENOENT,
                         "there is no overlay to apply; name it with -o overlay=FILE, without "
                         "which every save goes straight into the model");
    struct gguf_entries bases = store->ledger.bases;
    int rc = gguf_store_check_writable(store, err);
    if (rc < 0 || bases.count == 0)
        return rc;
    size_t shard = bases.items[0].shard;
    const struct gguf_header_fields *old = &store->original->shards[shard].header->fields;
    const struct gguf_header_fields *new = &store->snapshot->shards[shard].header->fields;
    bool moves_data = !gguf_layout_same_data(old, new);
    /* Every shard has the count of all tensors. */
    if (bases.count > 1 || (store->snapshot->is_split && old->n_tensors != new->n_tensors))
        return gguf_fail(err, -EPERM,
                         "these edits change several shards, which cannot be written at "
                         "once; " GGUF_COPY_INSTEAD);
    if (moves_data && store->options.n_adapters > 0)
        return gguf_fail(err, -EPERM,
                         "apply would merge the adapter into the model too; leave out -o lora, "
                         "or " GGUF_COPY_INSTEAD);
    struct gguf_store *model = NULL;
    rc = gguf_store_open_under(store, &model, err);
    if (rc >= 0)
        rc = moves_data ? apply_data(store, model, shard, err)
                        : apply_header(store, model, shard, err);
    close_model(store, model);
    return rc;
}

int gguf_store_apply(struct gguf_store *store, struct gguf_error *err)
{
    pthread_mutex_lock(&store->commit_lock);
    int rc = apply_locked(store, err);
    pthread_mutex_unlock(&store->commit_lock);
    return rc;
}

static bool ends_with_apply(const struct gguf_store *model, struct gguf_str record)
{
    struct gguf_entries top = gguf_entries_top(model->ledger.steps);
    return top.count > 0 && top.items[0].group == group_of(record);
}

int gguf_store_undo_apply(struct gguf_store *store, struct gguf_error *err)
{
    struct gguf_store *model = NULL;
    struct gguf_ledger before = {0};
    int rc = gguf_store_open_under(store, &model, err);
    if (rc >= 0 && (rc = gguf_overlay_unpack(&store->ledger, &before, err)) < 0)
        rc = gguf_store_fail_ledger(store, rc, err);
    if (rc >= 0 && !ends_with_apply(model, store->ledger.applied))
        rc = gguf_fail(err, -ENOENT,
                       "the apply is not the last step in the model's own history; see "
                       "info/history without the overlay, and undo it there");
    if (rc >= 0)
        rc = gguf_store_undo(model, 1, err);
    if (rc >= 0)
        rc = rebase(store, model, &before, err);
    close_model(store, model);
    gguf_ledger_clear(&before);
    return rc;
}
