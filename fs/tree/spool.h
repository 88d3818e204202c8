/* A file that is being written, of any size: what was written lies on the overlay's disk, and the
 * rest is read from the view that it began as. One thread may change it, or many read it. */
#ifndef FS_TREE_SPOOL_H
#define FS_TREE_SPOOL_H

#include "gguf/base/runs.h"
#include "gguf/store/store.h"

struct fs_spool {
    struct gguf_source source; /* reads it; unref that to free it */
    uint64_t n_bytes;
    struct gguf_runs written;
    struct gguf_runs unsaved; /* the same, but its user may empty it */

    int fd;
    struct gguf_view *view;
    uint64_t n_kept; /* how much of the view was never cut off */
};

/* Takes over `view`, which may be NULL. */
int fs_spool_new(struct gguf_store *store, struct gguf_view *view, struct fs_spool **out,
                 struct gguf_error *err);
int fs_spool_write(struct fs_spool *spool, uint64_t offset, struct gguf_str bytes,
                   struct gguf_error *err);
int fs_spool_resize(struct fs_spool *spool, uint64_t n_bytes, struct gguf_error *err);

#endif
