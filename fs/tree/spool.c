/* The bytes that were written lie at their own offsets of a sparse file without a name. */
#include "fs/tree/spool.h"

#include <stdlib.h>
#include <unistd.h>

#include "gguf/base/io.h"
#include "gguf/view/view.h"

static int read_spool(struct gguf_source *source, uint64_t offset, void *bytes, size_t n_bytes,
                      struct gguf_error *err)
{
    const struct fs_spool *spool = (struct fs_spool *)source;
    int rc = 0;
    for (size_t n_done = 0; rc >= 0 && n_done < n_bytes;) {
        uint64_t at = offset + n_done, end = offset + n_bytes;
        struct gguf_run run = gguf_runs_at(&spool->written, at,
                                           at < spool->n_kept ? GGUF_MIN(end, spool->n_kept) : end);
        char *part = (char *)bytes + n_done;
        if (run.position != GGUF_GAP && gguf_io_read(spool->fd, at, part, run.n_bytes) < 0)
            rc = gguf_fail_errno(err, "cannot read back what was written");
        else if (run.position == GGUF_GAP && at < spool->n_kept)
            rc = gguf_view_read(spool->view, at, part, run.n_bytes, err);
        else if (run.position == GGUF_GAP)
            memset(part, 0, run.n_bytes);
        n_done += run.n_bytes;
    }
    return rc;
}

static void free_spool(struct gguf_source *source)
{
    struct fs_spool *spool = (struct fs_spool *)source;
    close(spool->fd);
    gguf_view_free(spool->view);
    gguf_runs_free(&spool->written);
    gguf_runs_free(&spool->unsaved);
    free(spool);
}

int fs_spool_new(struct gguf_store *store, struct gguf_view *view, struct fs_spool **out,
                 struct gguf_error *err)
{
    static const struct gguf_source_kind kind = {.free = free_spool, .read = read_spool};
    struct fs_spool *spool = malloc(sizeof *spool);
    int fd = spool ? gguf_store_open_spool(store, err) : gguf_fail_memory(err);
    if (fd < 0) {
        gguf_view_free(view);
        free(spool);
        return fd;
    }
    uint64_t n_bytes = view ? gguf_view_size(view) : 0;
    *spool = (struct fs_spool){.n_bytes = n_bytes, .fd = fd, .view = view, .n_kept = n_bytes};
    gguf_source_init_computed(&spool->source, &kind, "the file", UINT64_MAX);
    *out = spool;
    return 0;
}

int fs_spool_write(struct fs_spool *spool, uint64_t offset, struct gguf_str bytes,
                   struct gguf_error *err)
{
    if (gguf_io_write(spool->fd, offset, bytes) < 0)
        return gguf_fail(err, gguf_errno_code(),
                         "cannot keep what is written beside the overlay (%s), so nothing was "
                         "saved; its disk needs room for twice that",
                         strerror(errno));
    struct gguf_run run = {offset, bytes.n_bytes, offset};
    spool->n_bytes = GGUF_MAX(spool->n_bytes, offset + bytes.n_bytes);
    int rc = gguf_runs_put(&spool->written, run, err);
    return rc < 0 ? rc : gguf_runs_put(&spool->unsaved, run, err);
}

int fs_spool_resize(struct fs_spool *spool, uint64_t n_bytes, struct gguf_error *err)
{
    spool->n_bytes = n_bytes;
    spool->n_kept = GGUF_MIN(spool->n_kept, n_bytes);
    return gguf_runs_put(&spool->written,
                         (struct gguf_run){n_bytes, UINT64_MAX - n_bytes, GGUF_GAP}, err);
}
