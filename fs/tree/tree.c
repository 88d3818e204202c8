/* Opening a model as a tree, and the log behind `errors`. */
#include "fs/tree/tree.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "fs/signals.h"
#include "fs/tree/infer.h"
#include "fs/tree/names.h"
#include "fs/tree/origin.h"
#include "fs/tree/requests.h"
#include "gguf/remote/remote.h"
#include "gguf/source/imatrix.h"
#include "gguf/store/store.h"
#include "gguf/view/quantized.h"
#include "infer/infer.h"

enum {
    MAX_ERRORS = 64
};

struct fs_errors {
    pthread_mutex_t lock;
    size_t n_reported;
    struct gguf_error ring[MAX_ERRORS];
};

void fs_tree_report(struct fs_tree *tree, const char *format, ...)
{
    struct gguf_error raw, line;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw.message, sizeof raw.message, format, arguments);
    va_end(arguments);
    gguf_error_set(&line, "%s", raw.message);

    struct fs_errors *errors = tree->errors;
    pthread_mutex_lock(&errors->lock);
    /* The kernel and tools retry, which would push everything else out. */
    const struct gguf_error *last = &errors->ring[(errors->n_reported - 1) % MAX_ERRORS];
    bool is_new = strcmp(last->message, line.message) != 0;
    if (is_new)
        errors->ring[errors->n_reported++ % MAX_ERRORS] = line;
    pthread_mutex_unlock(&errors->lock);
    if (is_new && tree->prints_errors)
        fprintf(stderr, "ggufs: %s\n", line.message);
}

void fs_tree_put_errors(struct fs_tree *tree, struct gguf_buf *text)
{
    struct fs_errors *errors = tree->errors;
    pthread_mutex_lock(&errors->lock);
    size_t end = errors->n_reported;
    for (size_t i = end - GGUF_MIN(end, MAX_ERRORS); i < end; i++)
        gguf_buf_printf(text, "%s\n", errors->ring[i % MAX_ERRORS].message);
    pthread_mutex_unlock(&errors->lock);
}

void fs_tree_wake(struct fs_tree *tree)
{
    eventfd_write(tree->wake_fd, 1);
}

void fs_show_progress(uint64_t n_bytes_done, uint64_t n_bytes_total)
{
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r%.0f of %.0f MB", n_bytes_done / 1e6, n_bytes_total / 1e6);
}

void fs_show_bar(const char *label, uint64_t n_bytes_done, uint64_t n_bytes_total)
{
    static const char bar[] = "##############################";
    int width = (int)strlen(bar);
    if (isatty(STDERR_FILENO))
        fprintf(stderr, "\r%s [%-*.*s] %.0f of %.0f MB\033[K", label, width,
                (int)(1.0 * width * n_bytes_done / n_bytes_total), bar, n_bytes_done / 1e6,
                n_bytes_total / 1e6);
}

void fs_clear_progress(void)
{
    if (isatty(STDERR_FILENO))
        fputs("\r\033[K", stderr);
}

/* The line of a copy stays. Those of tensors, which may be hundreds, do not. */
static bool show_progress(void *context, const struct gguf_progress *progress)
{
    (void)context;
    if (progress->reason && progress->is_running && progress->n_bytes_done == 0 &&
        isatty(STDERR_FILENO))
        fprintf(stderr, "ggufs: copying the model, because %s\n", progress->reason);
    if (progress->is_running)
        fs_show_progress(progress->n_bytes_done, progress->n_bytes_total);
    else if (!progress->reason)
        fs_clear_progress();
    else if (isatty(STDERR_FILENO))
        fputc('\n', stderr);
    return !fs_signals_are_waiting();
}

static void wake_readers(void *tree)
{
    fs_tree_wake(tree);
}

static int load_companions(struct fs_tree *tree, struct gguf_error *err)
{
    const struct fs_options *options = tree->options;
    int rc = options->imatrix ? gguf_imatrix_load(options->imatrix, &tree->imatrix, err) : 0;
    for (size_t i = 0; rc == 0 && i < options->loras.count; i++) {
        tree->adapters[i].scale = options->loras.items[i].scale;
        rc = gguf_adapter_load(options->loras.items[i].path, &tree->adapters[i].snapshot, err);
    }
    return rc;
}

static int check_imatrix(struct fs_tree *tree, struct gguf_error *err)
{
    struct gguf_snapshot *snapshot = gguf_store_snapshot(tree->store);
    int rc = gguf_quantized_check_imatrix(snapshot, tree->imatrix, err);
    gguf_snapshot_unref(snapshot);
    return rc;
}

static char *name_model(const char *path)
{
    size_t end = strlen(path);
    while (end > 1 && path[end - 1] == '/')
        end--;
    const char *slash = memrchr(path, '/', end), *start = slash ? slash + 1 : path;
    struct gguf_buf name = {0};
    gguf_buf_grow(&name, 0);
    gguf_buf_put_escaped(&name, (struct gguf_str){start, (size_t)(path + end - start)});
    return name.bytes;
}

static int open_parts(struct fs_tree *tree, const char *model_path, struct gguf_error *err)
{
    tree->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (tree->wake_fd < 0)
        return gguf_fail_errno(err, "cannot make an event descriptor");
    tree->names = fs_names_new();
    tree->errors = calloc(1, sizeof *tree->errors);
    tree->requests = fs_requests_new();
    tree->model_name = name_model(model_path);
    if (!tree->names || !tree->errors || !tree->requests || !tree->model_name)
        return gguf_fail_memory(err);
    pthread_mutex_init(&tree->errors->lock, NULL);

    const struct fs_options *options = tree->options;
    struct gguf_store_options store_options = {
        .read_only = options->read_only,
        .in_place = options->in_place,
        .salvage = options->salvage,
        .no_history = options->no_history,
        .spare = options->spare_bytes,
        .overlay = options->overlay,
        .adapters = tree->adapters,
        .n_adapters = options->loras.count,
        .on_progress = show_progress,
    };
    int rc = load_companions(tree, err);
    if (rc == 0)
        rc = fs_origin_open(tree, model_path, &store_options.source, err);
    if (rc == 0)
        rc = gguf_store_open(tree->remote ? gguf_remote_address(tree->remote) : model_path,
                             &store_options, &tree->store, err);
    gguf_source_unref(store_options.source);
    if (rc == 0 && tree->imatrix)
        rc = check_imatrix(tree, err);
    if (rc == 0)
        rc = infer_engine_new(wake_readers, tree, &tree->engine, err);
    if (rc == 0 && options->draft_model)
        rc = fs_origin_open_draft(tree, err);
    return rc < 0 ? rc : fs_infer_open(tree, err);
}

int fs_tree_open(const char *model_path, const struct fs_options *options, struct fs_tree **out,
                 struct gguf_error *err)
{
    struct fs_tree *tree = calloc(1, sizeof *tree);
    if (!tree)
        return gguf_fail_memory(err);
    tree->options = options;
    int rc = open_parts(tree, model_path, err);
    if (rc < 0)
        fs_tree_close(tree);
    else
        *out = tree;
    return rc;
}

void fs_tree_close(struct fs_tree *tree)
{
    if (!tree)
        return;
    gguf_remote_stop(tree->remote);
    gguf_remote_stop(tree->draft_remote);
    fs_requests_free(tree->requests);
    fs_infer_close(tree);
    infer_engine_free(tree->engine);
    gguf_store_close(tree->store);
    gguf_remote_close(tree->remote);
    gguf_snapshot_unref(tree->draft);
    gguf_remote_close(tree->draft_remote);
    gguf_snapshot_unref(tree->imatrix);
    for (size_t i = 0; i < FS_MAX_ADAPTERS; i++)
        gguf_snapshot_unref(tree->adapters[i].snapshot);
    fs_names_free(tree->names);
    free(tree->errors);
    free(tree->model_name);
    if (tree->wake_fd >= 0)
        close(tree->wake_fd);
    free(tree);
}
