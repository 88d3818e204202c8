/* Taking one shard to its next state: make the padded header, check the model that results, record
 * the way back, write, and only then let readers see it. */
#include <stdlib.h>
#include <time.h>

#include "gguf/diff.h"
#include "gguf/source/backing.h"
#include "gguf/store/commit.h"
#include "gguf/store/delta.h"
#include "gguf/store/overlay.h"
#include "gguf/store/record.h"
#include "gguf/store/state.h"

struct advance {
    struct gguf_store *store;
    const struct gguf_target *target;
    struct gguf_commit commit;
    struct gguf_padded_header old, new, original;
    struct gguf_snapshot *snapshot;
    struct gguf_ledger ledger;
};

static int padded_of(const struct gguf_shard *shard, struct gguf_padded_header *out,
                     struct gguf_error *err)
{
    *out = (struct gguf_padded_header){.header = gguf_header_ref(shard->header)};
    return shard->odd_padding.bytes ? gguf_padded_set_padding(out, shard->odd_padding, err) : 0;
}

int gguf_store_original_header(const struct gguf_store *store, const struct gguf_entry *base,
                               struct gguf_padded_header *out, struct gguf_error *err)
{
    if (store->overlay)
        return padded_of(&store->original->shards[base->shard], out, err);
    int rc = gguf_delta_apply(base->delta, store->snapshot->shards[base->shard].header, out, err);
    return rc < 0 ? gguf_store_fail_ledger(store, rc, err) : 0;
}

static int make_headers(struct advance *advance, struct gguf_error *err)
{
    const struct gguf_store *store = advance->store;
    const struct gguf_target *target = advance->target;
    const struct gguf_shard *shard = &store->snapshot->shards[target->shard];
    int rc = store->overlay
                 ? padded_of(shard, &advance->old, err)
                 : gguf_commit_read_header(&advance->commit, shard->header, &advance->old, err);
    if (rc < 0)
        return rc;
    if (target->padded)
        return gguf_padded_copy(target->padded, &advance->new, err);
    if (store->overlay)
        return gguf_padded_encode(target->fields, &advance->new, err);
    return gguf_commit_fit(&advance->commit, target->fields, store->options.spare, &advance->new,
                           err);
}

static int make_snapshot(struct advance *advance, struct gguf_error *err)
{
    const struct gguf_snapshot *old = advance->store->snapshot;
    const struct gguf_target *target = advance->target;
    if (advance->new.header->alignment != advance->old.header->alignment)
        return gguf_fail(err, -EPERM, "the edit would change " GGUF_KEY_ALIGNMENT "; leave it be");
    /* Only a file without data may lack padding. */
    if (gguf_padded_size(&advance->new) != advance->new.header->data_offset &&
        gguf_file_data_size(old->shards[target->shard].file) > 0)
        return gguf_store_fail_ledger(advance->store, gguf_fail_damaged(err), err);
    struct gguf_shard *shards = calloc(old->n_shards, sizeof *shards);
    if (!shards)
        return gguf_fail_memory(err);
    memcpy(shards, old->shards, old->n_shards * sizeof *shards);
    shards[target->shard] = gguf_padded_shard(&advance->new, shards[target->shard]);
    int rc = gguf_snapshot_new(shards, old->n_shards,
                               advance->store->options.salvage || target->is_partial,
                               &advance->snapshot, err);
    free(shards);
    return rc;
}

static int make_base(struct advance *advance, struct gguf_buf *out, struct gguf_error *err)
{
    const struct gguf_store *store = advance->store;
    const struct gguf_entry *base = gguf_entries_find(store->ledger.bases, advance->target->shard);
    int rc = base ? gguf_store_original_header(store, base, &advance->original, err)
                  : gguf_padded_copy(&advance->old, &advance->original, err);
    if (rc < 0 || gguf_padded_equal(&advance->new, &advance->original))
        return rc;
    return store->overlay ? gguf_delta_make(advance->original.header, &advance->new, out, err)
                          : gguf_delta_make(advance->new.header, &advance->original, out, err);
}

/* The step of a save leads back to before its group, and there is none if that is where it ends. */
static int make_step(const struct advance *advance, struct gguf_buf *delta,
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

static int make_ledger(struct advance *advance, struct gguf_error *err)
{
    const struct gguf_store *store = advance->store;
    const struct gguf_target *target = advance->target;
    const struct gguf_shard *shards = advance->snapshot->shards;
    size_t n_shards = advance->snapshot->n_shards;
    struct gguf_buf base = {0}, delta = {0}, summary = {0};
    struct gguf_ledger_change change = {
        .model = {gguf_hash_headers(shards, n_shards), store->ledger.model.data},
        .path =
            gguf_str_of(store->overlay ? "" : gguf_backing_path(gguf_file_backing(shards[0].file))),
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
        rc = gguf_ledger_next(&store->ledger,
                              store->overlay ? GGUF_OVERLAY_MAGIC : GGUF_HISTORY_MAGIC, &change,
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

static int write_model(struct advance *advance, struct gguf_error *err)
{
    struct gguf_store *store = advance->store;
    const struct gguf_target *target = advance->target;
    const struct gguf_ledger *old = &store->ledger, *new = &advance->ledger;
    bool has_history = !store->options.no_history;
    advance->commit.on_progress = gguf_store_show_progress;
    advance->commit.progress_context = store;
    int rc = has_history ? make_ledger(advance, err) : 0;
    if (rc >= 0 && has_history)
        rc = gguf_history_write(&store->history, new, err);
    if (rc >= 0 && target->before_write)
        rc = target->before_write(target->context, advance->snapshot, err);
    if (rc >= 0 && !gguf_padded_equal(&advance->old, &advance->new))
        rc = gguf_commit_write(&advance->commit, &advance->new, err);
    /* One that came from another path stays: the model there may only be unplugged. */
    if (rc >= 0 && gguf_str_equal(old->path, new->path))
        gguf_history_drop(&store->history, old, new);
    if (rc >= 0 && gguf_ledger_is_empty(new))
        gguf_history_drop(&store->history, new, NULL);
    /* After an error of the disk, either state may be the one that lasts. */
    if (rc < 0 && rc != -EIO && !advance->commit.is_uncertain)
        gguf_history_drop(&store->history, new, old);
    return rc;
}

static int write_overlay(struct advance *advance, struct gguf_error *err)
{
    advance->commit.progress.way = GGUF_WAY_OVERLAY;
    int rc = make_ledger(advance, err);
    return rc < 0 ? rc : gguf_overlay_write(advance->store->overlay, &advance->ledger, err);
}

/* What the store had is left in `advance`, to be released. */
static void publish(struct advance *advance)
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

/* After a failed sync the page cache no longer tells what is on disk. */
static void stop_writing(struct advance *advance, struct gguf_error *err)
{
    struct gguf_store_status *status = &advance->store->status;
    pthread_mutex_lock(&advance->store->lock);
    gguf_error_set(&status->read_only_reason,
                   "an edit of %s failed at the disk, so no more are made; mount it again",
                   advance->commit.path);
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
    struct advance advance = {.store = store, .target = target};
    struct gguf_file *file =
        store->overlay ? store->overlay : store->snapshot->shards[target->shard].file;
    int rc = gguf_commit_begin(&advance.commit, file, err);
    if (rc >= 0)
        rc = make_headers(&advance, err);
    if (rc >= 0)
        rc = make_snapshot(&advance, err);
    if (rc >= 0)
        rc = store->overlay ? write_overlay(&advance, err) : write_model(&advance, err);
    if (rc >= 0)
        publish(&advance);
    else if (rc == -EIO || advance.commit.is_uncertain)
        stop_writing(&advance, err);
    gguf_commit_end(&advance.commit);
    gguf_padded_clear(&advance.old);
    gguf_padded_clear(&advance.new);
    gguf_padded_clear(&advance.original);
    gguf_snapshot_unref(advance.snapshot);
    gguf_ledger_clear(&advance.ledger);
    return rc;
}
