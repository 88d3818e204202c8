/* Open files and directories. */
#ifndef FS_FUSE_HANDLES_H
#define FS_FUSE_HANDLES_H

#include <stdatomic.h>

#include "fs/fuse/mount.h"

/* Only the fields of the inode's form are set. */
struct fs_handle {
    LIST_ENTRY(fs_handle) among_all;
    atomic_uint n_refs; /* a read holds one, since the release may follow its reply at once */
    struct gguf_buf entries;
    struct fs_draft *draft;
    struct fs_transfer *transfer;
    struct gguf_view *view;
    const struct fs_stream *stream;
    void *reader;
};

static inline struct fs_handle *fs_handle_of(const struct fuse_file_info *file)
{
    return (struct fs_handle *)(uintptr_t)file->fh;
}

/* Fill in `file`. It takes over the draft or the transfer of `created`, which is NULL unless the
 * file was just created. */
int fs_handle_open(fuse_req_t req, struct fs_inode *inode, const struct fs_handle *created,
                   struct fuse_file_info *file, struct gguf_error *err);
/* The last closes it, and saves nothing. */
void fs_handle_unref(struct fs_mount *mount, struct fs_handle *handle);
/* After an unmount, which drops the releases that were on their way: do their saves of tensors. */
void fs_handles_finish(struct fs_mount *mount);
/* Close those that the kernel never released, once no request is served. */
void fs_handles_close(struct fs_mount *mount);

/* Directories are opened and released as files are. */
void fs_op_open(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void fs_op_read(fuse_req_t req, fuse_ino_t id, size_t n_bytes, off_t offset,
                struct fuse_file_info *file);
void fs_op_write(fuse_req_t req, fuse_ino_t id, const char *bytes, size_t n_bytes, off_t offset,
                 struct fuse_file_info *file);
void fs_op_flush(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);
void fs_op_fsync(fuse_req_t req, fuse_ino_t id, int only_data, struct fuse_file_info *file);
void fs_op_release(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file);

#endif
