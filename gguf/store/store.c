/* Opening a model. Commits follow in the next change. */
#include "gguf/store/store.h"

#include <stdlib.h>

#include "gguf/load.h"

struct gguf_store {
    struct gguf_snapshot *snapshot;
};

const char *gguf_way_name(enum gguf_way way)
{
    return (const char *[]){"none", "in place", "clone", "shift", "rewrite", "overlay"}[way];
}

int gguf_store_open(const char *path, const struct gguf_store_options *options,
                    struct gguf_store **out, struct gguf_error *err)
{
    struct gguf_store *store = calloc(1, sizeof *store);
    if (!store)
        return gguf_fail_memory(err);
    int rc = gguf_load(path, &(struct gguf_load_options){.salvage = options->salvage},
                       &store->snapshot, err);
    if (rc < 0)
        free(store);
    else
        *out = store;
    return rc;
}

void gguf_store_close(struct gguf_store *store)
{
    if (store)
        gguf_snapshot_unref(store->snapshot);
    free(store);
}

struct gguf_snapshot *gguf_store_snapshot(struct gguf_store *store)
{
    return gguf_snapshot_ref(store->snapshot);
}

int gguf_store_original(struct gguf_store *store, struct gguf_snapshot **out, struct gguf_error *err)
{
    (void)err;
    *out = gguf_store_snapshot(store);
    return 0;
}

void gguf_store_status(struct gguf_store *store, struct gguf_store_status *out)
{
    *out = (struct gguf_store_status){0};
    gguf_store_check_writable(store, &out->read_only_reason);
}

int gguf_store_check_writable(struct gguf_store *store, struct gguf_error *err)
{
    (void)store;
    return gguf_fail(err, -EROFS, "this build cannot commit edits");
}

uint64_t gguf_store_new_group(struct gguf_store *store)
{
    return store->snapshot->generation;
}

int gguf_store_commit(struct gguf_store *store, const struct gguf_edit *edit, uint64_t group,
                      struct gguf_error *err)
{
    (void)edit, (void)group;
    return gguf_store_check_writable(store, err);
}

int gguf_store_undo(struct gguf_store *store, struct gguf_error *err)
{
    return gguf_store_check_writable(store, err);
}

int gguf_store_revert(struct gguf_store *store, struct gguf_error *err)
{
    return gguf_store_check_writable(store, err);
}

int gguf_store_compact(struct gguf_store *store, struct gguf_error *err)
{
    return gguf_store_check_writable(store, err);
}
