/* A stream, such as `response`, is a regular file that grows. A read at its end, while more is to
 * come, is PARKED: the worker returns without a reply, and the session's watcher tries the read
 * again each time that the tree wakes it.
 *
 * A FIFO would seem to fit better, but it would hand a new reader what is left of an old answer.
 * The file is seekable and has its true size because head and tail -f need that, and it ends at
 * once when no job runs, or cp -r and grep -r would hang on it. */
#include "fs/fuse/streams.h"

#include <stdlib.h>

/* The kernel keeps the file open, and so its reader, until the read is answered. */
struct fs_parked {
    LIST_ENTRY(fs_parked) among_all;
    fuse_req_t req;
    const struct fs_stream *stream;
    void *reader;
    uint64_t offset;
    size_t max_bytes;
    char bytes[];
};

/* The caller holds parked_lock. */
static void attempt(struct fs_parked *read, bool is_ending)
{
    struct gguf_error err = {""};
    ssize_t n_bytes =
        read->stream->read(read->reader, read->offset, read->bytes, read->max_bytes, &err);
    if (n_bytes == -EAGAIN && is_ending)
        n_bytes = -ENOTCONN;
    else if (n_bytes == -EAGAIN && fuse_req_interrupted(read->req))
        n_bytes = -EINTR;
    if (n_bytes == -EAGAIN)
        return;
    /* A job that failed has said why in `errors` already. */
    if (n_bytes < 0)
        fuse_reply_err(read->req, (int)-n_bytes);
    else
        fuse_reply_buf(read->req, read->bytes, n_bytes);
    LIST_REMOVE(read, among_all);
    free(read);
}

/* Even SIGKILL does not end a reader until its read is answered. libfuse holds the request's lock
 * here, so that is left to the next retry. */
static void on_interrupt(fuse_req_t req, void *tree)
{
    (void)req;
    fs_tree_wake(tree);
}

void fs_stream_read(fuse_req_t req, const struct fs_stream *stream, void *reader, uint64_t offset,
                    size_t max_bytes)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_parked *read = malloc(sizeof *read + max_bytes);
    if (!read) {
        fuse_reply_err(req, ENOMEM);
        return;
    }
    *read = (struct fs_parked){
        .req = req, .stream = stream, .reader = reader, .offset = offset, .max_bytes = max_bytes};
    fuse_req_interrupt_func(req, on_interrupt, mount->tree);
    pthread_mutex_lock(&mount->parked_lock);
    LIST_INSERT_HEAD(&mount->parked, read, among_all);
    attempt(read, false);
    pthread_mutex_unlock(&mount->parked_lock);
}

void fs_streams_retry(struct fs_mount *mount, bool is_ending)
{
    pthread_mutex_lock(&mount->parked_lock);
    for (struct fs_parked *read = LIST_FIRST(&mount->parked), *next; read; read = next) {
        next = LIST_NEXT(read, among_all);
        attempt(read, is_ending);
    }
    pthread_mutex_unlock(&mount->parked_lock);
}
