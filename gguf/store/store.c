/* What users of a store ask for: its state, commits, undo, revert and compact. */
#include <stdlib.h>

#include "gguf/backing.h"
#include "gguf/store/changes.h"
#include "gguf/store/commit.h"
#include "gguf/store/delta.h"
#include "gguf/store/state.h"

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
    if (store->history_code == -EBADMSG)
        return gguf_fail(err, store->history_code, "%s", store->history_error.message);
    *out = gguf_snapshot_ref(store->original);
    return 0;
}

void gguf_store_status(struct gguf_store *store, struct gguf_store_status *out)
{
    pthread_mutex_lock(&store->lock);
    const struct gguf_header *header = store->snapshot->shards[0].header;
    *out = store->status;
    out->spare_bytes = header->data_offset - gguf_head_bare_size(&header->outline);
    if (header->outline.version == 1)
        out->spare_bytes = 0;
    pthread_mutex_unlock(&store->lock);
}

int gguf_store_check_writable(struct gguf_store *store, struct gguf_error *err)
{
    pthread_mutex_lock(&store->lock);
    const char *reason = store->status.read_only_reason.message;
    int rc = reason[0] ? gguf_fail(err, -EROFS, "%s", reason) : 0;
    pthread_mutex_unlock(&store->lock);
    if (rc >= 0 && store->history_code < 0)
        rc = gguf_fail(err, -EROFS, "%s", store->history_error.message);
    struct gguf_file *file = store->overlay ? store->overlay : store->original->shards[0].file;
    if (rc >= 0)
        rc = gguf_backing_check_name(gguf_file_backing(file), err);
    return rc < 0 ? rc : gguf_commit_check_space(gguf_file_backing(file), 1, err);
}

uint64_t gguf_store_new_group(struct gguf_store *store)
{
    return atomic_fetch_add(&store->last_group, 1) + 1;
}

static bool changes_anything(const struct gguf_edit *edit)
{
    const struct gguf_snapshot *base = edit->base;
    const struct gguf_outline *old = &base->shards[edit->shard].header->outline;
    if (edit->n_keys != base->n_keys || (edit->tensors && edit->n_tensors != old->n_tensors))
        return true;
    for (size_t i = 0; i < edit->n_keys; i++)
        if (!gguf_str_equal(edit->keys[i].name, base->keys[i].name) ||
            !gguf_value_equal(&edit->keys[i].value, &base->keys[i].value))
            return true;
    for (size_t i = 0; edit->tensors && i < edit->n_tensors; i++)
        if (!gguf_str_equal(edit->tensors[i].name, old->tensors[i].name))
            return true;
    return false;
}

static int commit_locked(struct gguf_store *store, const struct gguf_edit *edit, uint64_t group,
                         struct gguf_error *err)
{
    int rc = gguf_store_check_writable(store, err);
    if (rc < 0)
        return rc;
    if (edit->base != store->snapshot)
        return gguf_fail(err, -EAGAIN, "another edit came in between; save again");
    if (!changes_anything(edit))
        return 0;
    if (!store->overlay && edit->tensors &&
        edit->n_tensors != edit->base->shards[edit->shard].header->outline.n_tensors)
        return gguf_fail(err, -EPERM,
                         "removing a tensor would destroy data in the model's file; mount with "
                         "-o overlay=FILE, remove it there and copy model.gguf");
    struct gguf_outline outline;
    struct gguf_key *keys = NULL;
    struct gguf_target target = {.shard = edit->shard,
                                 .outline = &outline,
                                 .group = group ? group : gguf_store_new_group(store)};
    rc = gguf_edit_outline(edit, &outline, &keys, err);
    if (rc >= 0)
        rc = gguf_store_advance(store, &target, err);
    free(keys);
    return rc;
}

int gguf_store_commit(struct gguf_store *store, const struct gguf_edit *edit, uint64_t group,
                      struct gguf_error *err)
{
    pthread_mutex_lock(&store->commit_lock);
    int rc = commit_locked(store, edit, group, err);
    pthread_mutex_unlock(&store->commit_lock);
    return rc;
}

/* Fill in heads[n_shards] for the shards that are to change. */
typedef int plan_fn(const struct gguf_store *store, struct gguf_head *heads,
                    struct gguf_error *err);

static int check_history(const struct gguf_store *store, struct gguf_error *err)
{
    if (store->options.no_history && !store->overlay)
        return gguf_fail(err, -ENOENT,
                         "with -o no_history nothing is kept to go back to; mount without it");
    return 0;
}

static int plan_undo(const struct gguf_store *store, struct gguf_head *heads,
                     struct gguf_error *err)
{
    const struct gguf_ledger *ledger = &store->ledger;
    size_t first = gguf_ledger_last_group(ledger);
    int rc = check_history(store, err);
    if (rc >= 0 && ledger->n_steps == 0)
        return gguf_fail(err, -ENOENT, "there is nothing to undo%s",
                         ledger->n_bases > 0 ? ", but revert still restores the original" : "");
    for (size_t i = ledger->n_steps; rc >= 0 && i-- > first;) {
        const struct gguf_entry *step = &ledger->steps[i];
        struct gguf_head later = heads[step->shard];
        const struct gguf_header *from =
            later.header ? later.header : store->snapshot->shards[step->shard].header;
        rc = gguf_delta_apply(step->delta, from, &heads[step->shard], err);
        gguf_head_clear(&later);
        if (rc < 0)
            rc = gguf_store_fail_ledger(store, rc, err);
    }
    return rc;
}

static int plan_revert(const struct gguf_store *store, struct gguf_head *heads,
                       struct gguf_error *err)
{
    int rc = check_history(store, err);
    for (size_t i = 0; rc >= 0 && i < store->ledger.n_bases; i++) {
        const struct gguf_entry *base = &store->ledger.bases[i];
        rc = gguf_store_original_head(store, base, &heads[base->shard], err);
    }
    return rc;
}

static int plan_compact(const struct gguf_store *store, struct gguf_head *heads,
                        struct gguf_error *err)
{
    int rc = 0;
    for (size_t i = 0; rc >= 0 && i < store->snapshot->n_shards; i++) {
        const struct gguf_outline *outline = &store->snapshot->shards[i].header->outline;
        if (gguf_head_has_spare(outline))
            rc = gguf_head_encode_spare(outline, 0, &heads[i], err);
    }
    return rc;
}

/* Shards change one by one, and in between two of them may name the same tensor. */
static int check_result(const struct gguf_store *store, const struct gguf_head *heads,
                        struct gguf_error *err)
{
    const struct gguf_snapshot *old = store->snapshot;
    struct gguf_snapshot *result = NULL;
    struct gguf_shard *shards = calloc(old->n_shards, sizeof *shards);
    if (!shards)
        return gguf_fail_memory(err);
    for (size_t i = 0; i < old->n_shards; i++)
        shards[i] = heads[i].header ? gguf_head_shard(&heads[i], old->shards[i]) : old->shards[i];
    int rc = gguf_snapshot_new(shards, old->n_shards, store->options.salvage, &result, err);
    if (rc == -EBADMSG && err)
        gguf_error_set(err, "going back needs -o salvage, since then %s", err->message);
    gguf_snapshot_unref(result);
    free(shards);
    return rc;
}

static int restore(struct gguf_store *store, plan_fn *plan, uint64_t group, struct gguf_error *err)
{
    size_t n_shards = store->original->n_shards;
    struct gguf_head *heads = calloc(n_shards, sizeof *heads);
    if (!heads)
        return gguf_fail_memory(err);
    pthread_mutex_lock(&store->commit_lock);
    int rc = gguf_store_check_writable(store, err);
    if (rc >= 0)
        rc = plan(store, heads, err);
    if (rc >= 0)
        rc = check_result(store, heads, err);
    for (size_t i = 0; i < n_shards; i++) {
        struct gguf_target target = {i, .head = &heads[i], .group = group, .is_partial = true};
        if (rc >= 0 && heads[i].header)
            rc = gguf_store_advance(store, &target, err);
        gguf_head_clear(&heads[i]);
    }
    pthread_mutex_unlock(&store->commit_lock);
    free(heads);
    return rc;
}

int gguf_store_undo(struct gguf_store *store, struct gguf_error *err)
{
    return restore(store, plan_undo, 0, err);
}

int gguf_store_revert(struct gguf_store *store, struct gguf_error *err)
{
    return restore(store, plan_revert, gguf_store_new_group(store), err);
}

int gguf_store_compact(struct gguf_store *store, struct gguf_error *err)
{
    return restore(store, plan_compact, gguf_store_new_group(store), err);
}
