/* Deciding whether a model may be written, locking it, and writing it together with its history. */
#include "gguf/store/file.h"

#include <ctype.h>

#include "gguf/layout.h"
#include "gguf/source/local.h"
#include "gguf/store/delta.h"

#define USE_OVERLAY "mount with -o overlay=FILE to keep edits in a file of their own"

/* SHA-256 or SHA-1, as Hugging Face and Ollama name their blobs. */
static bool is_digest(const char *name)
{
    if (strncmp(name, "sha256", 6) == 0 && (name[6] == '-' || name[6] == ':'))
        name += 7;
    size_t n_digits = 0;
    while (isxdigit((unsigned char)name[n_digits]))
        n_digits++;
    return name[n_digits] == '\0' && (n_digits == 64 || n_digits == 40);
}

static int check_shard(const struct gguf_store *store, const struct gguf_shard *shard,
                       const char *remedy, struct gguf_error *err)
{
    struct gguf_source *source = shard->source;
    const char *why = source->why_unwritable;
    if (!why && shard->header->fields.version == 1)
        why = "is GGUF version 1";
    if (!why && gguf_layout_data_end(shard->header) > source->data_bytes)
        why = "is cut short";
    if (why)
        return gguf_fail(err, -EROFS, "%s %s, and so is never written; %s", source->address, why,
                         remedy);
    if (!store->options.in_place && is_digest(basename(source->canonical)))
        return gguf_fail(err, -EROFS,
                         "%s is a cache's blob, named by its content, which an edit would "
                         "falsify; %s, or add -o in_place to edit it all the same",
                         source->canonical, remedy);
    return gguf_commit_check_access(source, remedy, err);
}

/* It replaces the advice to leave out -o ro, which would not help. */
static bool find_obstacle(struct gguf_store *store, const char *remedy)
{
    const struct gguf_snapshot *snapshot = store->snapshot;
    for (size_t i = 0; i < snapshot->n_shards; i++) {
        if (check_shard(store, &snapshot->shards[i], remedy, &store->status.read_only_reason) < 0) {
            store->status.only_by_option = false;
            return true;
        }
    }
    return false;
}

/* A model that cannot be locked or recovered can still be read. */
static int lock_model(struct gguf_store *store, struct gguf_error *err)
{
    const struct gguf_snapshot *snapshot = store->snapshot;
    struct gguf_error *reason = &store->status.read_only_reason, cause;
    bool is_interrupted = store->status.interruption.message[0];
    store->locked = gguf_local_backing(snapshot->shards[0].source);
    int rc = gguf_backing_lock(store->locked, &cause);
    for (size_t i = 0; rc >= 0 && i < snapshot->n_shards; i++) {
        struct gguf_source *file = snapshot->shards[i].source;
        rc = gguf_backing_check_name(gguf_local_backing(file), &cause);
        if (rc >= 0 && is_interrupted)
            rc = gguf_commit_recover(file, &cause);
        else if (rc >= 0)
            gguf_commit_sweep(file);
    }
    if (rc == -EBUSY || rc == -ESTALE)
        return gguf_fail(err, rc, "%s", cause.message);
    if (rc < 0)
        *reason = cause;
    return rc >= 0 && is_interrupted;
}

/* Trouble with the history stops only edits. */
static void open_history(struct gguf_store *store)
{
    const struct gguf_snapshot *snapshot = store->snapshot;
    struct gguf_error *err = &store->ledger_error;
    store->keeps_steps = !store->options.no_history;
    store->ledger_path = snapshot->shards[0].source->canonical;
    int rc = store->keeps_steps
                 ? gguf_history_open(&store->history, gguf_store_is_writable(store), err)
                 : 0;
    if (rc >= 0)
        rc = gguf_history_find(&store->history, snapshot, store->ledger_path, &store->ledger, err);
    if (rc >= 0 && store->ledger.record.n_bytes > 0)
        rc = gguf_store_apply_bases(store, &store->ledger, snapshot->shards, snapshot->n_shards,
                                    true, NULL, &store->original, err);
    store->ledger_code = rc;
    if (!store->original)
        store->original = gguf_snapshot_ref(store->snapshot);
}

int gguf_file_claim(struct gguf_store *store, const char *remedy, struct gguf_error *err)
{
    bool may_write = !find_obstacle(store, remedy) && gguf_store_is_writable(store);
    int rc = may_write ? lock_model(store, err) : 0;
    if (rc == 0)
        open_history(store);
    return rc;
}

static int open_model(struct gguf_opening *opening, struct gguf_error *err)
{
    struct gguf_store *store = opening->store;
    int rc = gguf_snapshot_new(opening->shards, opening->n_shards, store->options.salvage,
                               &store->amendment, &store->snapshot, err);
    return rc < 0 ? rc : gguf_file_claim(store, USE_OVERLAY, err);
}

static struct gguf_source *shard_file(const struct gguf_store *store, size_t shard)
{
    return store->snapshot->shards[shard].source;
}

static int fail_ledger(const struct gguf_store *store, int code, struct gguf_error *err)
{
    return gguf_history_fail(&store->history, &store->ledger, code, err);
}

static int original_header(const struct gguf_store *store, const struct gguf_entry *base,
                           struct gguf_padded_header *out, struct gguf_error *err)
{
    int rc = gguf_delta_apply(base->delta, store->snapshot->shards[base->shard].header, out, err);
    return rc < 0 ? gguf_store_fail_ledger(store, rc, err) : 0;
}

static int read_old(struct gguf_advance *advance, struct gguf_error *err)
{
    struct gguf_header *header = advance->store->snapshot->shards[advance->target->shard].header;
    return gguf_commit_read_header(&advance->commit, header, &advance->old, err);
}

static int encode_new(struct gguf_advance *advance, struct gguf_error *err)
{
    return gguf_commit_fit(&advance->commit, advance->target->fields, advance->store->options.spare,
                           &advance->new, err);
}

static int make_base(const struct gguf_padded_header *original,
                     const struct gguf_padded_header *new, struct gguf_buf *out,
                     struct gguf_error *err)
{
    return gguf_delta_make(new->header, original, out, err);
}

static int write_model(struct gguf_advance *advance, struct gguf_error *err)
{
    struct gguf_store *store = advance->store;
    const struct gguf_target *target = advance->target;
    const struct gguf_ledger *old = &store->ledger, *new = &advance->ledger;
    advance->commit.on_progress = gguf_store_show_progress;
    advance->commit.progress_context = store;
    int rc = store->keeps_steps ? gguf_history_write(&store->history, new, err) : 0;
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

const struct gguf_backend gguf_file_backend = {
    .ledger_magic = GGUF_HISTORY_MAGIC,
    .open = open_model,
    .file = shard_file,
    .fail_ledger = fail_ledger,
    .original_header = original_header,
    .read_old = read_old,
    .encode_new = encode_new,
    .make_base = make_base,
    .write = write_model,
};
