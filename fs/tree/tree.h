/* One opened model with all that its nodes share. */
#ifndef FS_TREE_TREE_H
#define FS_TREE_TREE_H

#include <stdatomic.h>

#include "fs/options.h"
#include "fs/tree/node.h"
#include "gguf/remote/options.h"
#include "gguf/source/adapter.h"

struct fs_errors;
struct fs_infer;
struct fs_names;
struct fs_requests;
struct gguf_remote;
struct gguf_store;
struct infer_engine;

struct fs_tree {
    const struct fs_options *options;
    struct gguf_store *store;
    struct gguf_remote *remote; /* NULL if a path names the model */
    struct gguf_remote_options remote_options;
    struct gguf_snapshot *imatrix; /* or NULL */
    struct gguf_snapshot *draft;   /* likewise */
    struct gguf_remote *draft_remote;
    struct gguf_adapter adapters[FS_MAX_ADAPTERS];
    struct infer_engine *engine;
    struct fs_infer *infer; /* the state behind infer/ */
    struct fs_requests *requests;
    char *model_name; /* in answers: the last part of its path or address, escaped */
    struct fs_errors *errors;
    struct fs_names *names;
    int wake_fd;                /* an eventfd */
    bool prints_errors;         /* on standard error too */
    atomic_bool hides_fetching; /* since the terminal's last line is in other use */
};

/* `options` must outlive the tree. The daemon forks before this, so threads may start at once. */
int fs_tree_open(const char *model_path, const struct fs_options *options, struct fs_tree **out,
                 struct gguf_error *err);
/* Every node must have been released. */
void fs_tree_close(struct fs_tree *tree);

/* Add a line to `errors`, for a failure that no function of a node returns. */
void fs_tree_report(struct fs_tree *tree, const char *format, ...) GGUF_PRINTF(2);
/* Append the latest of those lines, the oldest first. */
void fs_tree_put_errors(struct fs_tree *tree, struct gguf_buf *text);
/* A stream has grown or ended. This never waits, so it may be called under any lock. */
void fs_tree_wake(struct fs_tree *tree);

/* A line on standard error, if that is a terminal. */
void fs_show_progress(uint64_t n_bytes_done, uint64_t n_bytes_total);
void fs_show_bar(const char *label, uint64_t n_bytes_done, uint64_t n_bytes_total);
void fs_clear_progress(void);

#endif
