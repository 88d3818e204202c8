/* Choosing the source for MODEL, and passing on what a remote one has to say. */
#include "fs/tree/origin.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "fs/signals.h"
#include "gguf/import/import.h"
#include "gguf/remote/remote.h"
#include "gguf/source/load.h"
#include "gguf/store/store.h"
#include "infer/infer.h"

static bool is_stopping(void *context)
{
    (void)context;
    return fs_signals_are_waiting();
}

static void tell(void *context, const char *message)
{
    struct fs_tree *tree = context;
    fs_tree_report(tree, "%s", message);
    if (!tree->prints_errors)
        fprintf(stderr, "ggufs: %s\n", message);
}

static void show_fetching(void *context, uint64_t n_bytes_done, uint64_t n_bytes_total)
{
    const struct fs_tree *tree = context;
    if (tree->hides_fetching || n_bytes_total < 1000000)
        return;
    if (n_bytes_done < n_bytes_total)
        fs_show_bar("reading", n_bytes_done, n_bytes_total);
    else
        fs_clear_progress();
}

static int open_source(struct fs_tree *tree, const char *model_path, struct gguf_remote **remote,
                       struct gguf_source **source, struct gguf_error *err)
{
    struct stat status;
    if (stat(model_path, &status) == 0)
        return S_ISDIR(status.st_mode) ? gguf_import_directory(model_path, source, err) : 0;
    if (!gguf_is_remote_address(model_path))
        return 0;
    const struct fs_fetching *fetching = &tree->options->fetching;
    bool has_cache = !fetching->cache || strcasecmp(fetching->cache, "none") != 0;
    tree->remote_options = (struct gguf_remote_options){
        .cache_folder = fetching->cache,
        .cache_bytes = has_cache ? fetching->cache_bytes : 0,
        .n_retries = fetching->n_retries,
        .timeout_seconds = fetching->timeout_seconds,
        .is_stopping = is_stopping,
        .on_notice = tell,
        .on_progress = show_fetching,
        .context = tree,
    };
    return gguf_remote_open(model_path, &tree->remote_options, remote, source, err);
}

int fs_origin_open(struct fs_tree *tree, const char *model_path, struct gguf_source **source,
                   struct gguf_error *err)
{
    return open_source(tree, model_path, &tree->remote, source, err);
}

int fs_origin_open_draft(struct fs_tree *tree, struct gguf_error *err)
{
    const char *path = tree->options->draft_model;
    struct gguf_load_options options = {0};
    int rc = open_source(tree, path, &tree->draft_remote, &options.given, err);
    if (rc == 0)
        rc = gguf_load(path, &options, &tree->draft, err);
    gguf_source_unref(options.given);
    if (rc < 0)
        return rc;
    struct gguf_snapshot *snapshot = gguf_store_snapshot(tree->store);
    rc = infer_engine_set_draft(tree->engine, tree->draft, snapshot, err);
    gguf_snapshot_unref(snapshot);
    if (rc > 0)
        tell(tree, err->message);
    return GGUF_MIN(rc, 0);
}

void fs_origin_describe(const struct fs_tree *tree, struct gguf_buf *text)
{
    if (!tree->remote)
        return;
    struct gguf_remote_status status;
    gguf_remote_status(tree->remote, &status);
    gguf_buf_puts(text, "source: ");
    gguf_buf_put_escaped(text, gguf_str_of(gguf_remote_address(tree->remote)));
    if (status.revision[0])
        gguf_buf_printf(text, "\nrevision: %s", status.revision);
    /* Rounded down, so that 100% means all. */
    gguf_buf_printf(text, "\nfetched: %.1f%%, %" PRIu64 " of %" PRIu64 " bytes\n",
                    floor(1000.0 * status.n_fetched / status.n_bytes) / 10, status.n_fetched,
                    status.n_bytes);
    if (status.n_to_load > 0)
        gguf_buf_printf(text, "loading: %" PRIu64 " of %" PRIu64 " bytes\n", status.n_loaded,
                        status.n_to_load);
}

int fs_origin_pull(struct fs_tree *tree, struct gguf_error *err)
{
    if (tree->remote)
        return gguf_remote_pull(tree->remote, err);
    tell(tree, "pull fetched nothing, since the model is on this machine");
    return 0;
}
