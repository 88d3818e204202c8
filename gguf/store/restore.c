/* Going to a state that is known already: undo, redo, revert and compact.
 *
 * Each plans the exact padded header of every shard, checks the model that they make together, and
 * then commits them as any save does. So going back is as safe as going on. */
#include <stdlib.h>

#include "gguf/base/record.h"
#include "gguf/store/backend.h"
#include "gguf/store/delta.h"

int gguf_store_fail_ledger(const struct gguf_store *store, int code, struct gguf_error *err)
{
    return code == -ENOMEM ? gguf_fail_memory(err) : store->backend->fail_ledger(store, code, err);
}

int gguf_store_apply_bases(const struct gguf_store *store, const struct gguf_ledger *ledger,
                           const struct gguf_shard *stored, size_t n_shards, bool salvage,
                           const struct gguf_amendment *amendment, struct gguf_snapshot **out,
                           struct gguf_error *err)
{
    struct gguf_padded_header *headers = calloc(n_shards, sizeof *headers);
    if (!headers)
        return gguf_fail_memory(err);
    int rc = 0;
    for (size_t i = 0; rc >= 0 && i < ledger->steps.count + ledger->redos.count; i++)
        if (ledger->steps.items[i].shard >= n_shards)
            rc = gguf_fail_damaged(err);
    for (size_t i = 0; rc >= 0 && i < ledger->bases.count; i++) {
        const struct gguf_entry *base = &ledger->bases.items[i];
        rc = base->shard < n_shards && !headers[base->shard].header
                 ? gguf_delta_apply(base->delta, stored[base->shard].header, &headers[base->shard],
                                    err)
                 : gguf_fail_damaged(err);
    }
    rc = rc < 0 ? gguf_store_fail_ledger(store, rc, err)
                : gguf_padded_snapshot(stored, n_shards, headers, 0, n_shards, salvage, amendment,
                                       out, err);
    for (size_t i = 0; i < n_shards; i++)
        gguf_padded_clear(&headers[i]);
    free(headers);
    return rc;
}

int gguf_store_follow(const struct gguf_store *store, struct gguf_entries group, size_t shard,
                      struct gguf_padded_header *out, struct gguf_error *err)
{
    int rc = 0;
    *out = (struct gguf_padded_header){0};
    /* Version 1 has an entry for each commit of a save. */
    for (size_t i = group.count; rc >= 0 && i-- > 0;) {
        if (group.items[i].shard != shard)
            continue;
        struct gguf_padded_header passed = *out;
        const struct gguf_header *from =
            passed.header ? passed.header : store->snapshot->shards[shard].header;
        rc = gguf_delta_apply(group.items[i].delta, from, out, err);
        gguf_padded_clear(&passed);
    }
    return rc < 0 ? gguf_store_fail_ledger(store, rc, err) : 0;
}

/* Give the shard's next padded header, or leave it empty if the shard stays. */
typedef int plan_fn(const struct gguf_store *store, size_t shard, struct gguf_padded_header *padded,
                    struct gguf_error *err);

static int plan_undo(const struct gguf_store *store, size_t shard,
                     struct gguf_padded_header *padded, struct gguf_error *err)
{
    return gguf_store_follow(store, gguf_entries_top(store->ledger.steps), shard, padded, err);
}

static int plan_redo(const struct gguf_store *store, size_t shard,
                     struct gguf_padded_header *padded, struct gguf_error *err)
{
    return gguf_store_follow(store, gguf_entries_top(store->ledger.redos), shard, padded, err);
}

static int plan_revert(const struct gguf_store *store, size_t shard,
                       struct gguf_padded_header *padded, struct gguf_error *err)
{
    const struct gguf_entry *base = gguf_entries_find(store->ledger.bases, shard);
    return base ? store->backend->original_header(store, base, padded, err) : 0;
}

static int plan_compact(const struct gguf_store *store, size_t shard,
                        struct gguf_padded_header *padded, struct gguf_error *err)
{
    const struct gguf_header_fields *fields = &store->snapshot->shards[shard].header->fields;
    return gguf_padded_has_spare(fields) ? gguf_padded_encode_spare(fields, 0, padded, err) : 0;
}

/* Shards change one by one, and in between two of them may name the same tensor. */
static int check_result(const struct gguf_store *store, const struct gguf_padded_header *headers,
                        struct gguf_error *err)
{
    const struct gguf_snapshot *old = store->snapshot;
    struct gguf_snapshot *result = NULL;
    int rc = gguf_padded_snapshot(old->shards, old->n_shards, headers, 0, old->n_shards,
                                  store->options.salvage, &store->amendment, &result, err);
    if (rc == -EBADMSG && err)
        gguf_error_set(err, "going back needs -o salvage, since then %s", err->message);
    gguf_snapshot_unref(result);
    return rc;
}

/* With commit_lock held. `target` says how it is recorded. */
static int restore(struct gguf_store *store, plan_fn *plan, struct gguf_target target,
                   struct gguf_error *err)
{
    size_t n_shards = store->snapshot->n_shards;
    struct gguf_padded_header *headers = calloc(n_shards, sizeof *headers);
    if (!headers)
        return gguf_fail_memory(err);
    int rc = 0;
    for (size_t i = 0; rc >= 0 && i < n_shards; i++)
        rc = plan(store, i, &headers[i], err);
    if (rc >= 0)
        rc = check_result(store, headers, err);
    target.is_partial = true;
    for (size_t i = 0; i < n_shards; i++) {
        target.shard = i;
        target.padded = &headers[i];
        if (rc >= 0 && headers[i].header)
            rc = gguf_store_advance(store, &target, err);
        gguf_padded_clear(&headers[i]);
    }
    free(headers);
    return rc;
}

static int check_history(struct gguf_store *store, struct gguf_error *err)
{
    int rc = gguf_store_check_writable(store, err);
    if (rc >= 0 && !store->keeps_steps)
        return gguf_fail(err, -ENOENT,
                         "with -o no_history nothing is kept to go back to; mount without it");
    return rc;
}

static bool undoes_apply(const struct gguf_ledger *ledger)
{
    return ledger->applied.n_bytes > 0;
}

static int check_count(const struct gguf_store *store, enum gguf_move move, uint64_t n_steps,
                       struct gguf_error *err)
{
    const struct gguf_ledger *ledger = &store->ledger;
    const char *verb = move == GGUF_UNDO ? "undo" : "redo";
    size_t n_kept = move == GGUF_UNDO ? gguf_entries_n_groups(ledger->steps) + undoes_apply(ledger)
                                      : gguf_entries_n_groups(ledger->redos);
    if (n_kept == 0)
        return gguf_fail(err, -ENOENT, "there is nothing to %s%s", verb,
                         move == GGUF_REDO         ? "; a new save ends what undo took back"
                         : ledger->bases.count > 0 ? ", but revert still restores the original"
                                                   : "");
    if (n_steps > n_kept)
        return gguf_fail(err, -ERANGE, "there are not so many steps to %s; the most is %s %zu",
                         verb, verb, n_kept);
    return 0;
}

static int travel(struct gguf_store *store, enum gguf_move move, uint64_t n_steps,
                  struct gguf_error *err)
{
    pthread_mutex_lock(&store->commit_lock);
    int rc = check_history(store, err);
    if (rc >= 0)
        rc = check_count(store, move, n_steps, err);
    for (size_t n_done = 0; rc >= 0 && n_done < n_steps; n_done++) {
        rc = undoes_apply(&store->ledger)
                 ? gguf_store_undo_apply(store, err)
                 : restore(store, move == GGUF_UNDO ? plan_undo : plan_redo,
                           (struct gguf_target){.move = move}, err);
        if (rc < 0 && n_done > 0 && err)
            gguf_error_set(err, "it stopped after %zu of the steps: %s", n_done, err->message);
    }
    pthread_mutex_unlock(&store->commit_lock);
    return rc;
}

int gguf_store_undo(struct gguf_store *store, uint64_t n_steps, struct gguf_error *err)
{
    return travel(store, GGUF_UNDO, n_steps, err);
}

int gguf_store_redo(struct gguf_store *store, uint64_t n_steps, struct gguf_error *err)
{
    return travel(store, GGUF_REDO, n_steps, err);
}

static int save_plan(struct gguf_store *store, plan_fn *plan, const char *command,
                     struct gguf_error *err)
{
    struct gguf_target target = {.group = gguf_store_new_group(store), .command = command};
    pthread_mutex_lock(&store->commit_lock);
    int rc = restore(store, plan, target, err);
    pthread_mutex_unlock(&store->commit_lock);
    return rc;
}

int gguf_store_revert(struct gguf_store *store, struct gguf_error *err)
{
    int rc = check_history(store, err);
    return rc < 0 ? rc : save_plan(store, plan_revert, "revert", err);
}

int gguf_store_compact(struct gguf_store *store, struct gguf_error *err)
{
    int rc = gguf_store_check_writable(store, err);
    return rc < 0 ? rc : save_plan(store, plan_compact, "compact", err);
}

int gguf_store_list_steps(struct gguf_store *store, gguf_step_fn *report, void *context,
                          struct gguf_error *err)
{
    if (store->ledger_code == -EBADMSG)
        return gguf_fail(err, store->ledger_code, "%s", store->ledger_error.message);
    struct gguf_buf summary = {0};
    size_t n_listed = 0;
    pthread_mutex_lock(&store->lock);
    if (undoes_apply(&store->ledger))
        report(context, &(struct gguf_step){++n_listed, store->snapshot->time / GGUF_NANOSECONDS,
                                            gguf_str_of("apply")});
    const struct gguf_entries *steps = &store->ledger.steps;
    for (size_t i = 0; i < steps->count; i++) {
        const struct gguf_entry *entry = &steps->items[i];
        gguf_buf_puts(&summary, summary.n_bytes > 0 ? "; " : "");
        gguf_buf_put(&summary, entry->summary);
        if (i + 1 < steps->count && entry[1].group == entry->group)
            continue;
        report(context, &(struct gguf_step){++n_listed, entry->seconds, gguf_buf_str(&summary)});
        gguf_buf_cut(&summary, 0);
    }
    pthread_mutex_unlock(&store->lock);
    int rc = gguf_buf_check(&summary, err);
    gguf_buf_free(&summary);
    return rc;
}
