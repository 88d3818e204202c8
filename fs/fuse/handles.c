/* A handle is what one open() stands for: the kernel gives it back as `fh` with each request, sends
 * FLUSH at every close of a duplicate, and RELEASE some time after the last. What it holds is fixed
 * at the open, by the form of the file:
 *
 *   bytes       a view of one snapshot   see send_stored
 *     written   a transfer               see saving/transfer.h
 *   text        a draft                  see saving/saving.h
 *   stream      a reader                 see streams.c
 *   directory   its listing              see listing.c
 *   control     nothing                  each write runs its lines
 *
 * Only bytes go through the page cache, since only their writer changes them under one inode.
 * Mapping them needs that copy, so it is the model's file that stays out of the cache. The rest is
 * direct_io: two handles of one key have different texts, and each write must reach us while the
 * writer can still be told that it failed. */
#include "fs/fuse/handles.h"

#include <stdlib.h>

#include "fs/fuse/process.h"
#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/flush.h"
#include "fs/fuse/saving/saving.h"
#include "fs/fuse/saving/transfer.h"
#include "fs/fuse/streams.h"
#include "gguf/base/waiting.h"
#include "gguf/source/bypass.h"
#include "gguf/view/view.h"

static int open_node(const struct fs_inode *inode, const struct fs_node *node, int flags,
                     struct fs_handle *handle, struct gguf_error *err)
{
    const struct fs_kind *kind = node->kind;
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    int rc = writes ? fs_tree_check_writable(node->tree, kind, err) : 0;
    /* The name was given to other bytes since its lookup, which the kernel now repeats. */
    if (rc == 0 && fs_node_version(node) != inode->version)
        return -ESTALE;
    if (rc == 0 && kind->form == FS_BYTES)
        return kind->bytes.open(node, &handle->view, err);
    if (rc == 0 && kind->form == FS_STREAM &&
        (rc = kind->stream.open(node, &handle->reader, err)) == 0)
        handle->stream = &kind->stream;
    return rc;
}

static int open_inode(fuse_req_t req, struct fs_inode *inode, int flags, struct fs_handle *handle,
                      struct gguf_error *err)
{
    struct fs_mount *mount = fs_mount_of(req);
    if (inode->form == FS_TEXT)
        return fs_draft_open(mount, inode, flags, &handle->draft, err);
    int rc = inode->form == FS_BYTES ? fs_transfer_open(mount, inode, flags, fuse_req_ctx(req)->pid,
                                                        &handle->transfer, err)
                                     : 1;
    if (rc <= 0)
        return rc;
    struct fs_node node = fs_node_copy(&inode->held);
    if (node.kind || (rc = fs_inode_resolve(mount, inode, NULL, &node, err)) == 0)
        rc = open_node(inode, &node, flags, handle, err);
    fs_node_release(&node);
    return rc;
}

int fs_handle_open(fuse_req_t req, struct fs_inode *inode, const struct fs_handle *created,
                   struct fuse_file_info *file, struct gguf_error *err)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_handle *handle = malloc(sizeof *handle);
    struct fs_handle opened = {.n_refs = 1,
                               .draft = created ? created->draft : NULL,
                               .transfer = created ? created->transfer : NULL};
    int rc = !handle   ? gguf_fail_memory(err)
             : created ? 0
                       : open_inode(req, inode, file->flags, &opened, err);
    if (rc < 0) {
        fs_draft_free(opened.draft);
        fs_transfer_close(opened.transfer);
        free(handle);
        return rc;
    }
    *handle = opened;
    if (handle->view)
        gguf_view_set_bypass(handle->view, mount->bypass);
    file->fh = (uintptr_t)handle;
    /* Only what is opened to read and write can be mapped for writing. */
    file->keep_cache = handle->transfer
                           ? (file->flags & O_ACCMODE) != O_WRONLY
                           : inode->form == FS_BYTES && !mount->tree->options->direct_io;
    file->direct_io = inode->form != FS_DIRECTORY && !file->keep_cache;
    file->nonseekable = handle->stream && handle->stream->is_sequential &&
                        handle->stream->is_sequential(handle->reader);
    file->noflush = (file->flags & O_ACCMODE) == O_RDONLY;
    pthread_mutex_lock(&mount->lock);
    LIST_INSERT_HEAD(&mount->handles, handle, among_all);
    pthread_mutex_unlock(&mount->lock);
    return 0;
}

void fs_handle_unref(struct fs_mount *mount, struct fs_handle *handle)
{
    if (--handle->n_refs > 0)
        return;
    pthread_mutex_lock(&mount->lock);
    LIST_REMOVE(handle, among_all);
    pthread_mutex_unlock(&mount->lock);
    gguf_buf_free(&handle->entries);
    fs_draft_free(handle->draft);
    fs_transfer_close(handle->transfer);
    gguf_view_free(handle->view);
    if (handle->stream)
        handle->stream->close(handle->reader);
    free(handle);
}

void fs_handles_finish(struct fs_mount *mount)
{
    for (struct fs_handle *handle = LIST_FIRST(&mount->handles); handle;
         handle = LIST_NEXT(handle, among_all)) {
        fs_transfer_close(handle->transfer);
        handle->transfer = NULL;
    }
}

void fs_handles_close(struct fs_mount *mount)
{
    while (!LIST_EMPTY(&mount->handles))
        fs_handle_unref(mount, LIST_FIRST(&mount->handles));
}

void fs_op_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *inode = fs_inode_of(req, id);
    struct gguf_error err = {""};
    int rc = fs_handle_open(req, inode, NULL, file, &err);
    if (rc < 0)
        fs_reply_outcome(req, inode, NULL, rc, &err);
    else if (fuse_reply_open(req, file) != 0)
        fs_handle_unref(mount, fs_handle_of(file));
}

static void reply_parts(void *req, const struct iovec *parts, size_t n_parts)
{
    fuse_reply_iov(req, parts, (int)n_parts);
}

/* This and the next answer the request unless they fail. FUSE's passthrough would spare us the
 * request, but it needs root and maps only whole files. A splice from a file that was cut would
 * look like the end of the tensor, so pinning checks the file first. */
static int send_stored(fuse_req_t req, const struct gguf_view *view, uint64_t offset,
                       size_t n_bytes, struct gguf_error *err)
{
    uint64_t data_offset;
    struct gguf_pin span;
    struct gguf_source *file = gguf_view_locate(view, offset, n_bytes, &data_offset);
    if (file &&
        gguf_bypass_show(fs_mount_of(req)->bypass, file, data_offset, n_bytes, reply_parts, req))
        return 0;
    int rc = file ? gguf_source_pin(file, data_offset, n_bytes, &span, err) : -ENOTSUP;
    if (rc < 0)
        return rc;
    struct fuse_bufvec source = FUSE_BUFVEC_INIT(n_bytes);
    source.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_SEEK | FUSE_BUF_FD_RETRY;
    source.buf[0].fd = span.fd;
    source.buf[0].pos = (off_t)span.file_offset;
    fuse_reply_data(req, &source, 0);
    gguf_source_unpin(file, &span);
    return 0;
}

static int read_view(fuse_req_t req, const struct gguf_view *view, uint64_t offset, size_t n_bytes,
                     struct gguf_error *err)
{
    uint64_t size = gguf_view_size(view);
    if (offset >= size) {
        fuse_reply_buf(req, NULL, 0);
        return 0;
    }
    n_bytes = GGUF_MIN(n_bytes, size - offset);
    int rc = send_stored(req, view, offset, n_bytes, err);
    if (rc != -ENOTSUP)
        return rc;
    /* The kernel copies much faster from the start of a page. aligned_alloc would map new memory
     * for every request. */
    const size_t page_bytes = 4096;
    char *memory = malloc(n_bytes + page_bytes);
    if (!memory)
        return gguf_fail_memory(err);
    char *bytes = memory + -(uintptr_t)memory % page_bytes;
    rc = gguf_view_read(view, offset, bytes, n_bytes, err);
    if (rc == 0)
        fuse_reply_buf(req, bytes, n_bytes);
    free(memory);
    return rc;
}

static int read_unsaved(fuse_req_t req, const struct fs_handle *handle, uint64_t offset,
                        size_t n_bytes, struct gguf_error *err)
{
    struct gguf_buf part = {0};
    int rc = handle->draft ? fs_draft_read(handle->draft, offset, n_bytes, &part, err)
                           : fs_transfer_read(handle->transfer, offset, n_bytes, &part, err);
    if (rc == 0)
        fuse_reply_buf(req, part.bytes, part.n_bytes);
    gguf_buf_free(&part);
    return rc;
}

/* A short reply spares `head` the wait for what it will not use. But the page cache, as under
 * sendfile, takes one for the end, and so does tar. The first has no owner, and the second opens
 * files with O_NONBLOCK. */
static int read_computed(fuse_req_t req, const struct fuse_file_info *file, uint64_t offset,
                         size_t max_bytes, struct gguf_error *err)
{
    const struct fs_handle *handle = fs_handle_of(file);
    char *bytes = malloc(max_bytes);
    if (!bytes)
        return gguf_fail_memory(err);
    bool needs_all = !file->lock_owner || (file->flags & O_NONBLOCK);
    size_t n_bytes = 0;
    ssize_t n_read;
    do {
        n_read = handle->stream->read(handle->reader, offset + n_bytes, bytes + n_bytes,
                                      max_bytes - n_bytes, err);
        n_bytes += GGUF_MAX(n_read, 0);
    } while (n_read > 0 && n_bytes < max_bytes && needs_all);
    if (n_read >= 0)
        fuse_reply_buf(req, bytes, n_bytes);
    free(bytes);
    return (int)GGUF_MIN(n_read, 0);
}

static struct gguf_caller caller_of(fuse_req_t req)
{
    return (struct gguf_caller){fs_process_has_given_up, fuse_req_ctx(req)->pid};
}

void fs_op_read(fuse_req_t req, fuse_ino_t id, size_t n_bytes, off_t offset,
                struct fuse_file_info *file)
{
    struct fs_inode *inode = fs_inode_of(req, id);
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_handle *handle = fs_handle_of(file);
    struct gguf_error err = {""};
    int rc = 0;
    /* The file may be released as soon as the reply is out, while its data is still pinned. */
    handle->n_refs++;
    gguf_caller = caller_of(req);
    if (handle->view)
        rc = read_view(req, handle->view, offset, n_bytes, &err);
    else if (handle->draft || handle->transfer)
        rc = read_unsaved(req, handle, offset, n_bytes, &err);
    else if (handle->stream && handle->stream->progress)
        rc = read_computed(req, file, offset, n_bytes, &err);
    else if (handle->stream)
        fs_stream_read(req, handle->stream, handle->reader, offset, n_bytes);
    else
        fuse_reply_buf(req, NULL, 0);
    gguf_caller = (struct gguf_caller){0};
    if (rc == -EINTR)
        err.message[0] = '\0';
    if (rc < 0)
        fs_reply_outcome(req, inode, NULL, rc, &err);
    fs_handle_unref(mount, handle);
    gguf_bypass_read_ahead(mount->bypass);
}

void fs_op_write(fuse_req_t req, fuse_ino_t id, const char *bytes, size_t n_bytes, off_t offset,
                 struct fuse_file_info *file)
{
    struct fs_inode *inode = fs_inode_of(req, id);
    struct fs_draft *draft = fs_handle_of(file)->draft;
    struct fs_transfer *transfer = fs_handle_of(file)->transfer;
    struct gguf_str text = {bytes, n_bytes};
    struct gguf_error err = {""};
    uint64_t start = file->flags & O_APPEND ? FS_DRAFT_END : (uint64_t)offset;
    gguf_caller = caller_of(req);
    /* Commands run in the write, because shells ignore a failed close. */
    int rc = draft      ? fs_draft_write(draft, start, text, &err)
             : transfer ? fs_transfer_write(transfer, offset, text,
                                            file->writepage ? 0 : fuse_req_ctx(req)->pid, &err)
                        : fs_saving_control(fs_mount_of(req), inode, text, &err);
    gguf_caller = (struct gguf_caller){0};
    if (rc < 0)
        fs_reply_outcome(req, inode, NULL, rc, &err);
    else
        fuse_reply_write(req, n_bytes);
}

static void save(fuse_req_t req, fuse_ino_t id, const struct fuse_file_info *file, bool is_final)
{
    const struct fs_handle *handle = fs_handle_of(file);
    struct gguf_error err = {""};
    int rc = handle->draft      ? fs_draft_flush(handle->draft, is_final, &err)
             : handle->transfer ? fs_transfer_flush(handle->transfer, fuse_req_ctx(req)->pid, &err)
                                : 0;
    fs_reply_outcome(req, fs_inode_of(req, id), NULL, rc, &err);
}

void fs_op_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    save(req, id, file, false);
}

void fs_op_fsync(fuse_req_t req, fuse_ino_t id, int only_data, struct fuse_file_info *file)
{
    (void)only_data;
    save(req, id, file, true);
}

void fs_op_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    (void)id;
    struct fs_handle *handle = fs_handle_of(file);
    if (handle->draft)
        fs_draft_finish(handle->draft);
    /* A read that has replied may hold the handle for longer than the kernel does the inode. */
    fs_transfer_close(handle->transfer);
    handle->transfer = NULL;
    fs_handle_unref(fs_mount_of(req), handle);
    fuse_reply_err(req, 0);
}
