/* Opening a store: loading, deciding whether it can be written, locking, and recovering.
 *
 * Which file carries the lock is known only after loading, so the model is loaded first and loaded
 * again if it turns out to have changed meanwhile. */
#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "gguf/layout.h"
#include "gguf/source/backing.h"
#include "gguf/source/load.h"
#include "gguf/store/commit.h"
#include "gguf/store/delta.h"
#include "gguf/store/journal.h"
#include "gguf/store/overlay.h"
#include "gguf/store/record.h"
#include "gguf/store/state.h"

#define MAX_ATTEMPTS 100
#define USE_OVERLAY "mount with -o overlay=FILE to keep edits in a file of their own"

struct opening {
    struct gguf_store *store;
    struct gguf_shard *shards;
    size_t n_shards;
    bool is_settled; /* an interrupted edit was finished on disk, so it is to be loaded again */
};

static int load_header(void *context, struct gguf_file *file, struct gguf_header **out,
                       struct gguf_error *err)
{
    struct gguf_store *store = context;
    int rc = gguf_load_header(file, out, err);
    if (rc != -EMEDIUMTYPE || gguf_file_n_pieces(file) > 1)
        return rc;
    struct gguf_recovery recovery;
    int found = gguf_recovery_read(file, &recovery, err);
    if (found > 0) {
        *out = gguf_header_ref(recovery.header);
        gguf_error_set(&store->status.interruption,
                       "%s holds an interrupted edit, so other programs refuse it; mount it once "
                       "without -o ro or overlay, as a user who may write it",
                       gguf_file_path(file));
    }
    gguf_recovery_clear(&recovery);
    return found == 0 ? rc : GGUF_MIN(found, 0);
}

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

static int check_access(struct gguf_file *file, const char *remedy, struct gguf_error *err)
{
    struct gguf_backing *backing = gguf_file_backing(file);
    int folder = gguf_backing_folder(backing);
    bool may_write = faccessat(folder, gguf_backing_name(backing), W_OK, AT_EACCESS) == 0;
    if (may_write && faccessat(folder, ".", W_OK, AT_EACCESS) == 0)
        return 0;
    return gguf_fail(err, -EROFS, "%s%s cannot be written (%s); %s",
                     may_write ? "the folder of " : "", gguf_backing_path(backing), strerror(errno),
                     remedy);
}

static int check_shard(const struct gguf_store *store, const struct gguf_shard *shard,
                       const char *remedy, struct gguf_error *err)
{
    struct gguf_file *file = shard->file;
    struct gguf_backing *backing = gguf_file_backing(file);
    const char *kind = NULL;
    if (gguf_file_n_pieces(file) > 1)
        kind = "is one of several byte-cut pieces";
    else if (gguf_file_is_slice(file))
        kind = "is shards joined by cat";
    else if (shard->header->fields.version == 1)
        kind = "is GGUF version 1";
    else if (gguf_layout_data_end(shard->header) > gguf_file_data_size(file))
        kind = "is cut short";
    if (kind)
        return gguf_fail(err, -EROFS, "%s %s, and so is never written; %s", gguf_file_path(file),
                         kind, remedy);
    if (!store->options.in_place && is_digest(gguf_backing_name(backing)))
        return gguf_fail(err, -EROFS,
                         "%s is a cache's blob, named by its content, which an edit would "
                         "falsify; %s, or add -o in_place to edit it all the same",
                         gguf_backing_path(backing), remedy);
    return check_access(file, remedy, err);
}

static bool is_writable(const struct gguf_store *store)
{
    return store->status.read_only_reason.message[0] == '\0';
}

/* A model that cannot be locked or recovered can still be read. */
static int claim_model(struct opening *opening, const char *remedy, struct gguf_error *err)
{
    struct gguf_store *store = opening->store;
    struct gguf_error *reason = &store->status.read_only_reason;
    for (size_t i = 0; i < opening->n_shards; i++)
        if (check_shard(store, &opening->shards[i], remedy, reason) < 0)
            return 0;
    struct gguf_error cause;
    bool is_interrupted = store->status.interruption.message[0];
    int rc = gguf_backing_lock(gguf_file_backing(opening->shards[0].file), &cause);
    for (size_t i = 0; rc >= 0 && i < opening->n_shards; i++) {
        struct gguf_file *file = opening->shards[i].file;
        rc = gguf_backing_check_name(gguf_file_backing(file), &cause);
        if (rc >= 0 && is_interrupted)
            rc = gguf_commit_recover(file, &cause);
        else if (rc >= 0)
            gguf_commit_sweep(file);
    }
    opening->is_settled = rc >= 0 && is_interrupted;
    if (rc == -EBUSY || rc == -ESTALE)
        return gguf_fail(err, rc, "%s", cause.message);
    if (rc < 0)
        *reason = cause;
    return 0;
}

int gguf_store_fail_ledger(const struct gguf_store *store, int code, struct gguf_error *err)
{
    if (code == -ENOMEM)
        return gguf_fail_memory(err);
    return store->overlay ? gguf_overlay_fail(store->overlay, code, err)
                          : gguf_history_fail(&store->history, &store->ledger, code, err);
}

int gguf_store_apply_bases(const struct gguf_store *store, const struct gguf_ledger *ledger,
                           const struct gguf_shard *stored, size_t n_shards, bool salvage,
                           struct gguf_snapshot **out, struct gguf_error *err)
{
    struct gguf_shard *shards = calloc(n_shards, sizeof *shards);
    struct gguf_padded_header *headers = calloc(ledger->bases.count + 1, sizeof *headers);
    int rc = shards && headers ? 0 : gguf_fail_memory(err);
    for (size_t i = 0; rc >= 0 && i < n_shards; i++) {
        shards[i] = stored[i];
        shards[i].stored = store->overlay ? stored[i].header : NULL;
    }
    for (size_t i = 0; rc >= 0 && i < ledger->steps.count + ledger->redos.count; i++)
        if (ledger->steps.items[i].shard >= n_shards)
            rc = gguf_store_fail_ledger(store, gguf_fail_damaged(err), err);
    for (size_t i = 0; rc >= 0 && i < ledger->bases.count; i++) {
        const struct gguf_entry *base = &ledger->bases.items[i];
        rc = base->shard < n_shards
                 ? gguf_delta_apply(base->delta, stored[base->shard].header, &headers[i], err)
                 : gguf_fail_damaged(err);
        if (rc < 0)
            rc = gguf_store_fail_ledger(store, rc, err);
        else
            shards[base->shard] = gguf_padded_shard(&headers[i], shards[base->shard]);
    }
    if (rc >= 0)
        rc = gguf_snapshot_new(shards, n_shards, salvage, out, err);
    for (size_t i = 0; headers && i < ledger->bases.count; i++)
        gguf_padded_clear(&headers[i]);
    free(headers);
    free(shards);
    return rc;
}

static int open_overlay(struct opening *opening, struct gguf_error *err)
{
    struct gguf_store *store = opening->store;
    const char *path = store->options.overlay;
    struct gguf_model_id model = {gguf_hash_headers(opening->shards, opening->n_shards), 0};
    if (is_writable(store) && gguf_file_open(&path, 1, &store->overlay, NULL) >= 0) {
        check_access(store->overlay, "edit a copy of that overlay",
                     &store->status.read_only_reason);
        gguf_file_unref(store->overlay);
        store->overlay = NULL;
    }
    int rc = gguf_hash_data(opening->shards, opening->n_shards, &model.data, err);
    if (rc >= 0)
        rc = gguf_snapshot_new(opening->shards, opening->n_shards, true, &store->original, err);
    if (rc >= 0)
        rc = gguf_overlay_open(path, is_writable(store), model, &store->overlay, &store->ledger,
                               err);
    if (rc < 0)
        return rc;
    store->status.overlay = gguf_file_path(store->overlay);
    return gguf_store_apply_bases(store, &store->ledger, opening->shards, opening->n_shards,
                                  store->options.salvage, &store->snapshot, err);
}

/* Trouble with the history stops only edits. */
static void open_history(struct gguf_store *store)
{
    const struct gguf_snapshot *snapshot = store->snapshot;
    const char *path = gguf_backing_path(gguf_file_backing(snapshot->shards[0].file));
    struct gguf_error *err = &store->history_error;
    int rc =
        store->options.no_history ? 0 : gguf_history_open(&store->history, is_writable(store), err);
    if (rc >= 0)
        rc = gguf_history_find(&store->history, snapshot, path, &store->ledger, err);
    if (rc >= 0 && store->ledger.record.n_bytes > 0)
        rc = gguf_store_apply_bases(store, &store->ledger, snapshot->shards, snapshot->n_shards,
                                    true, &store->original, err);
    store->history_code = rc;
    if (!store->original)
        store->original = gguf_snapshot_ref(store->snapshot);
}

static int open_model(struct opening *opening, struct gguf_error *err)
{
    struct gguf_store *store = opening->store;
    int rc = gguf_snapshot_new(opening->shards, opening->n_shards, store->options.salvage,
                               &store->snapshot, err);
    if (rc >= 0 && is_writable(store))
        rc = claim_model(opening, USE_OVERLAY, err);
    if (rc >= 0 && !opening->is_settled)
        open_history(store);
    return rc;
}

/* An overlay that was ever saved to decides, since the model's time says nothing of its edits. */
static void date_model(struct gguf_store *store)
{
    int64_t time = 0;
    for (size_t i = 0; i < store->snapshot->n_shards; i++) {
        int64_t written = gguf_backing_time(gguf_file_backing(store->snapshot->shards[i].file));
        time = GGUF_MAX(time, written);
    }
    if (store->overlay && !gguf_ledger_is_empty(&store->ledger))
        time = gguf_backing_time(gguf_file_backing(store->overlay));
    gguf_snapshot_date(store->snapshot, NULL, time);
}

/* Returns 1 if it is to be done again. */
static int attempt(struct gguf_store *store, const char *path, struct gguf_error *err)
{
    struct opening opening = {.store = store};
    struct gguf_load_options load = {store->options.salvage, load_header, store};
    if (store->options.read_only)
        gguf_error_set(&store->status.read_only_reason,
                       "the model was opened read-only; leave out -o ro to edit it");
    int rc = gguf_load_shards(path, &load, &opening.shards, &opening.n_shards, err);
    if (rc >= 0)
        rc = store->options.overlay ? open_overlay(&opening, err) : open_model(&opening, err);
    gguf_shards_free(opening.shards, opening.n_shards);
    if (rc >= 0 && opening.is_settled)
        return gguf_fail(err, 1, "%s keeps changing; try again when nothing writes it", path);
    if (rc >= 0)
        date_model(store);
    return rc;
}

static struct gguf_store *store_new(const struct gguf_store_options *options)
{
    struct gguf_store *store = calloc(1, sizeof *store);
    if (!store)
        return NULL;
    store->options = *options;
    store->history.folder = -1;
    /* Random, so that no group joins the last one of an earlier mount. */
    atomic_init(&store->last_group, gguf_random() >> 1);
    pthread_mutex_init(&store->commit_lock, NULL);
    pthread_mutex_init(&store->lock, NULL);
    return store;
}

int gguf_store_open(const char *path, const struct gguf_store_options *options,
                    struct gguf_store **out, struct gguf_error *err)
{
    int rc = 1;
    for (int i = 0; i < MAX_ATTEMPTS && (rc > 0 || rc == -ESTALE || rc == -EIO); i++) {
        struct gguf_store *store = store_new(options);
        if (!store)
            return gguf_fail_memory(err);
        rc = attempt(store, path, err);
        if (rc == 0)
            *out = store;
        else
            gguf_store_close(store);
    }
    return rc > 0 ? -ESTALE : rc;
}

int gguf_store_open_under(struct gguf_store *store, struct gguf_store **out, struct gguf_error *err)
{
    if (store->status.interruption.message[0])
        return gguf_fail(err, -EROFS, "%s", store->status.interruption.message);
    struct gguf_store_options options = store->options;
    options.overlay = NULL;
    options.on_progress = gguf_store_show_progress;
    options.progress_context = store;
    struct gguf_store *model = store_new(&options);
    if (!model)
        return gguf_fail_memory(err);
    model->snapshot = gguf_snapshot_ref(store->original);
    struct opening opening = {model, model->snapshot->shards,
                              .n_shards = model->snapshot->n_shards};
    int rc = claim_model(&opening, GGUF_COPY_INSTEAD, err);
    if (rc >= 0) {
        open_history(model);
        rc = gguf_store_check_writable(model, err);
    }
    if (rc < 0)
        gguf_store_close(model);
    else
        *out = model;
    return rc;
}

void gguf_store_close(struct gguf_store *store)
{
    if (!store)
        return;
    if (store->snapshot)
        gguf_backing_unlock(gguf_file_backing(store->snapshot->shards[0].file));
    gguf_snapshot_unref(store->snapshot);
    gguf_snapshot_unref(store->original);
    gguf_file_unref(store->overlay);
    gguf_history_close(&store->history);
    gguf_ledger_clear(&store->ledger);
    pthread_mutex_destroy(&store->commit_lock);
    pthread_mutex_destroy(&store->lock);
    free(store);
}
