/* Taking one shard to its next state: make the padded header, check the model that results, record
 * the way back, write, and only then let readers see it. */
#include <stdlib.h>
#include <time.h>

#include "gguf/base/record.h"
#include "gguf/diff.h"
#include "gguf/source/backing.h"
#include "gguf/store/backend.h"
#include "gguf/store/delta.h"

static int make_snapshot(struct gguf_advance *advance, struct gguf_error *err)
{
    const struct gguf_snapshot *old = advance->store->snapshot;
    const struct gguf_target *target = advance->target;
    if (advance->new.header->alignment != advance->old.header->alignment)
        return gguf_fail(err, -EPERM, "the edit would change " GGUF_KEY_ALIGNMENT "; leave it be");
    /* Only a file without data may lack padding. */
    if (gguf_padded_size(&advance->new) != advance->new.header->data_offset &&
        old->shards[target->shard].source->data_bytes > 0)
        return gguf_store_fail_ledger(advance->store, gguf_fail_damaged(err), err);
    return gguf_padded_snapshot(old->shards, old->n_shards, &advance->new, target->shard, 1,
                                advance->store->options.salvage || target->is_partial,
                                &advance->store->amendment, &advance->snapshot, err);
}

static int make_base(const struct gguf_advance *advance, struct gguf_buf *out,
                     struct gguf_error *err)
{
    const struct gguf_store *store = advance->store;
    const struct gguf_entry *base = gguf_entries_find(store->ledger.bases, advance->target->shard);
    struct gguf_padded_header original = {0};
    int rc = base ? store->backend->original_header(store, base, &original, err)
                  : gguf_padded_copy(&advance->old, &original, err);
    if (rc >= 0 && !gguf_padded_equal(&advance->new, &original))
        rc = store->backend->make_base(&original, &advance->new, out, err);
    gguf_padded_clear(&original);
    return rc;
}

/* The step of a save leads back to before its group, and there is none if that is where it ends. */
static int make_step(const struct gguf_advance *advance, struct gguf_buf *delta,
                     struct gguf_buf *summary, struct gguf_error *err)
{
    const struct gguf_target *target = advance->target;
    struct gguf_entries top = gguf_entries_top(advance->store->ledger.steps);
    struct gguf_padded_header earlier = {0};
    int rc = 0;
    if (top.count > 0 && top.items[0].group == target->group)
        rc = gguf_store_follow(advance->store, top, target->shard, &earlier, err);
    const struct gguf_padded_header *before = earlier.header ? &earlier : &advance->old;
    if (target->command)
        gguf_buf_printf(summary, "%s: ", target->command);
    if (rc >= 0)
        rc = gguf_diff_summarize(before->header, advance->new.header, summary, err);
    if (rc >= 0 && !gguf_padded_equal(before, &advance->new))
        rc = gguf_delta_make(advance->new.header, before, delta, err);
    gguf_padded_clear(&earlier);
    return rc;
}

static int make_ledger(struct gguf_advance *advance, struct gguf_error *err)
{
    const struct gguf_store *store = advance->store;
    const struct gguf_target *target = advance->target;
    const struct gguf_shard *shards = advance->snapshot->shards;
    size_t n_shards = advance->snapshot->n_shards;
    struct gguf_buf base = {0}, delta = {0}, summary = {0};
    struct gguf_ledger_change change = {
        .model = {gguf_hash_headers(shards, n_shards), store->ledger.model.data},
        .path = gguf_str_of(store->ledger_path),
        .data_end = store->data.end,
        .move = target->move,
    };
    int rc;
    if (target->move == GGUF_SAVE) {
        rc = make_step(advance, &delta, &summary, err);
        change.entry = (struct gguf_entry){target->shard, target->group, .seconds = time(NULL),
                                           .summary = gguf_buf_str(&summary)};
    } else {
        rc = gguf_delta_make(advance->new.header, &advance->old, &delta, err);
        change.entry = *gguf_entries_find(
            target->move == GGUF_UNDO ? store->ledger.steps : store->ledger.redos, target->shard);
    }
    if (rc >= 0)
        rc = make_base(advance, &base, err);
    if (rc >= 0 && store->ledger.record.n_bytes == 0)
        rc = gguf_hash_data(shards, n_shards, &change.model.data, err);
    change.base = gguf_buf_str(&base);
    change.entry.delta = gguf_buf_str(&delta);
    if (rc >= 0)
        rc = gguf_ledger_next(&store->ledger, store->backend->ledger_magic, &change,
                              &advance->ledger, err);
    gguf_buf_free(&base);
    gguf_buf_free(&delta);
    gguf_buf_free(&summary);
    return rc;
}

bool gguf_store_show_progress(void *context, const struct gguf_progress *progress)
{
    struct gguf_store *store = context;
    pthread_mutex_lock(&store->lock);
    store->status.progress = *progress;
    pthread_mutex_unlock(&store->lock);
    return !store->options.on_progress ||
           store->options.on_progress(store->options.progress_context, progress);
}

/* What the store had is left in `advance`, to be released. */
static void publish(struct gguf_advance *advance)
{
    struct gguf_store *store = advance->store;
    gguf_snapshot_date(advance->snapshot, store->snapshot,
                       gguf_backing_time(advance->commit.backing));
    pthread_mutex_lock(&store->lock);
    GGUF_SWAP(store->snapshot, advance->snapshot);
    GGUF_SWAP(store->ledger, advance->ledger);
    if (advance->commit.progress.way != GGUF_WAY_NONE)
        store->status.progress = advance->commit.progress;
    pthread_mutex_unlock(&store->lock);
}

void gguf_store_stop_writing(struct gguf_store *store, const char *path)
{
    pthread_mutex_lock(&store->lock);
    gguf_error_set(&store->status.read_only_reason,
                   "an edit of %s failed at the disk, so no more are made; mount it again", path);
    pthread_mutex_unlock(&store->lock);
}

static void stop_writing(struct gguf_advance *advance, struct gguf_error *err)
{
    struct gguf_store_status *status = &advance->store->status;
    gguf_store_stop_writing(advance->store, advance->commit.path);
    pthread_mutex_lock(&advance->store->lock);
    if (advance->commit.is_uncertain)
        gguf_error_set(&status->interruption,
                       "%s may hold an interrupted edit, which other programs refuse; mount it "
                       "again to finish that or take it back",
                       advance->commit.path);
    pthread_mutex_unlock(&advance->store->lock);
    if (advance->commit.is_uncertain && err)
        gguf_error_set(err, "%s; the next mount finishes the edit or takes it back", err->message);
}

int gguf_store_advance(struct gguf_store *store, const struct gguf_target *target,
                       struct gguf_error *err)
{
    struct gguf_advance advance = {.store = store, .target = target};
    const struct gguf_backend *backend = store->backend;
    int rc = gguf_commit_begin(&advance.commit, backend->file(store, target->shard), err);
    if (rc >= 0)
        rc = backend->read_old(&advance, err);
    if (rc >= 0)
        rc = target->padded ? gguf_padded_copy(target->padded, &advance.new, err)
                            : backend->encode_new(&advance, err);
    if (rc >= 0)
        rc = make_snapshot(&advance, err);
    if (rc >= 0 && store->keeps_steps)
        rc = make_ledger(&advance, err);
    if (rc >= 0)
        rc = backend->write(&advance, err);
    if (rc >= 0)
        publish(&advance);
    else if (rc == -EIO || advance.commit.is_uncertain)
        stop_writing(&advance, err);
    gguf_commit_end(&advance.commit);
    gguf_padded_clear(&advance.old);
    gguf_padded_clear(&advance.new);
    gguf_snapshot_unref(advance.snapshot);
    gguf_ledger_clear(&advance.ledger);
    return rc;
}
