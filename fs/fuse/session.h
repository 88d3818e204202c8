/* Serving a tree through FUSE. */
#ifndef FS_FUSE_SESSION_H
#define FS_FUSE_SESSION_H

#include "fs/tree/tree.h"

struct fs_session_plan {
    const char *model_path;
    const char *folder;
    const struct fs_options *options;
    bool prints_errors;
    /* Called before mounting, which a failure prevents. */
    int (*on_open)(void *context, struct fs_tree *tree, struct gguf_error *err);
    /* Called once, on another thread, when the mount starts to answer. */
    void (*on_ready)(void *context);
    /* Called in any case, before the tree is closed. */
    void (*on_close)(void *context);
    void *context;
};

/* Mount the model and serve it until it is unmounted or a signal ends it. Returns 0, a negative
 * errno, or FS_SESSION_BAD_OPTION. */
enum {
    FS_SESSION_BAD_OPTION = 1
};
int fs_session_run(const struct fs_session_plan *plan, struct gguf_error *err);

#endif
