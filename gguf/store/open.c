/* Opening and closing a store.
 *
 * Which file carries the lock is known only after loading, so the model is loaded first and loaded
 * again if it turns out to have changed meanwhile. */
#include <stdlib.h>

#include "gguf/base/record.h"
#include "gguf/source/backing.h"
#include "gguf/source/load.h"
#include "gguf/store/backend.h"
#include "gguf/store/file.h"
#include "gguf/store/journal.h"
#include "gguf/store/overlay.h"
#include "gguf/store/revision.h"

#define MAX_ATTEMPTS 100

static int load_header(void *context, struct gguf_source *file, struct gguf_header **out,
                       struct gguf_error *err)
{
    struct gguf_store *store = context;
    int rc = gguf_load_header(file, out, err);
    if (rc != -EMEDIUMTYPE || file->why_unwritable)
        return rc;
    struct gguf_recovery recovery;
    int found = gguf_recovery_read(file, &recovery, err);
    if (found > 0) {
        *out = gguf_header_ref(recovery.header);
        gguf_error_set(&store->status.interruption,
                       "%s holds an interrupted edit, so other programs refuse it; mount it once "
                       "without -o ro or overlay, as a user who may write it",
                       file->address);
    }
    gguf_recovery_clear(&recovery);
    return found == 0 ? rc : GGUF_MIN(found, 0);
}

/* Returns 1 if it is to be done again. */
static int attempt(struct gguf_store *store, const char *path, struct gguf_error *err)
{
    struct gguf_opening opening = {.store = store};
    struct gguf_load_options load = {store->options.source, store->options.salvage, load_header,
                                     store};
    store->status.only_by_option = store->options.read_only;
    if (store->options.read_only)
        gguf_error_set(&store->status.read_only_reason,
                       "the model was opened read-only; leave out -o ro to edit it");
    int rc = gguf_load_shards(path, &load, &opening.shards, &opening.n_shards, err);
    for (size_t i = 0; i < opening.n_shards; i++)
        opening.time = GGUF_MAX(opening.time, opening.shards[i].source->time);
    if (rc >= 0)
        rc = store->backend->open(&opening, err);
    gguf_shards_free(opening.shards, opening.n_shards);
    if (rc > 0)
        return gguf_fail(err, 1, "%s keeps changing; try again when nothing writes it", path);
    if (rc >= 0)
        gguf_snapshot_date(store->snapshot, NULL, opening.time);
    return rc;
}

static int amend(const void *context, struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    const struct gguf_store *store = context;
    const struct gguf_store_options *options = &store->options;
    int rc = gguf_revisions_load(&store->data, store->snapshot, snapshot, err);
    return rc < 0 || options->n_adapters == 0
               ? rc
               : gguf_adapters_merge(options->adapters, options->n_adapters, snapshot, err);
}

static struct gguf_store *store_new(const struct gguf_store_options *options)
{
    struct gguf_store *store = calloc(1, sizeof *store);
    if (!store)
        return NULL;
    store->options = *options;
    store->backend = options->overlay ? &gguf_overlay_backend : &gguf_file_backend;
    store->history.folder = -1;
    store->amendment = (struct gguf_amendment){amend, store};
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
    bool reopens = !options->source;
    for (int i = 0; i < MAX_ATTEMPTS && (rc > 0 || rc == -ESTALE || (rc == -EIO && reopens)); i++) {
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
    options.n_adapters = 0;
    options.on_progress = gguf_store_show_progress;
    options.progress_context = store;
    struct gguf_store *model = store_new(&options);
    if (!model)
        return gguf_fail_memory(err);
    model->snapshot = gguf_snapshot_ref(store->original);
    int rc = gguf_file_claim(model, GGUF_COPY_INSTEAD, err);
    if (rc >= 0)
        rc = gguf_store_check_writable(model, err);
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
    if (store->locked)
        gguf_backing_unlock(store->locked);
    gguf_snapshot_unref(store->snapshot);
    gguf_snapshot_unref(store->original);
    gguf_datafile_close(&store->data);
    gguf_source_unref(store->overlay);
    gguf_history_close(&store->history);
    gguf_ledger_clear(&store->ledger);
    pthread_mutex_destroy(&store->commit_lock);
    pthread_mutex_destroy(&store->lock);
    free(store);
}
