/* What stat and statfs say, and what chmod and truncate do. */
#include "fs/fuse/status.h"

#include <limits.h>
#include <unistd.h>

#include "fs/fuse/handles.h"
#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/flush.h"
#include "fs/fuse/saving/transfer.h"
#include "gguf/store/store.h"

/* How long the kernel may cache what never changes: the name of a fixed directory, and some
 * attributes. A text changes without its knowledge. */
#define LONG_SECONDS 3600.0

/* The caller holds the lock, which is let go meanwhile. */
static void measure(struct fs_mount *mount, struct fs_inode *inode, const struct fs_node *node)
{
    uint64_t n_bytes = inode->attr.n_bytes, hash = inode->attr.hash;
    if (!fs_attr_is_current(&inode->attr, node)) {
        pthread_mutex_unlock(&mount->lock);
        n_bytes = fs_attr_measure(node, &hash);
        pthread_mutex_lock(&mount->lock);
    }
    if (!inode->scratch)
        fs_attr_update(&inode->attr, node, n_bytes, hash);
}

/* Other users, under allow_other, read and prompt if they may read the model, and edit if they may
 * write it. */
static mode_t mode_of(const struct fs_mount *mount, const struct fs_attr *attr)
{
    mode_t readers = S_IRUSR | (mount->model.st_mode & (S_IRGRP | S_IROTH));
    mode_t writers = mount->allows_other ? readers >> 1 : S_IWUSR;
    if (attr->edits_model)
        writers =
            mount->is_read_only && !attr->can_pull ? 0 : writers & (S_IWUSR | mount->model.st_mode);
    if (attr->type == S_IFDIR)
        return S_IFDIR | S_IWUSR | readers | writers | readers >> 2;
    if (attr->type == S_IFLNK)
        return S_IFLNK | ACCESSPERMS;
    /* Attaching needs to read a FIFO. After that, anyone else who did would steal messages. */
    if (attr->type != S_IFREG)
        return S_IFIFO | writers | (attr->type == S_IFIFO ? 0 : S_IRUSR);
    return S_IFREG | readers | (attr->takes_writes ? writers : 0);
}

static void set_size(struct stat *status, uint64_t n_bytes)
{
    status->st_size = (off_t)n_bytes;
    /* With fewer blocks, tar and cp would take the file for sparse. */
    status->st_blocks = (blkcnt_t)((n_bytes + 511) / 512);
}

struct fuse_entry_param fs_inode_stat(struct fs_mount *mount, struct fs_inode *inode,
                                      const struct fs_node *node)
{
    /* Programs such as cat size their reads by st_blksize. */
    blksize_t block_bytes = inode->form == FS_BYTES ? FS_MAX_READ_BYTES : 1 << 16;
    bool is_fixed = inode->form == FS_BYTES || inode->form == FS_DIRECTORY;
    struct fuse_entry_param entry = {
        .ino = (uintptr_t)inode,
        .generation = inode->number,
        .attr_timeout = is_fixed ? LONG_SECONDS : 0,
        .entry_timeout = inode->form == FS_DIRECTORY && node && !node->object ? LONG_SECONDS : 0,
        .attr = {.st_ino = inode->number,
                 .st_uid = geteuid() == 0 ? mount->model.st_uid : geteuid(),
                 .st_gid = mount->model.st_gid,
                 .st_blksize = block_bytes},
    };
    pthread_mutex_lock(&mount->lock);
    if (node && !inode->scratch)
        measure(mount, inode, node);
    entry.attr.st_mode = mode_of(mount, &inode->attr);
    entry.attr.st_nlink = 1; /* for a directory, "unknown" */
    entry.attr.st_atim = entry.attr.st_mtim = entry.attr.st_ctim =
        (struct timespec){inode->attr.time / GGUF_NANOSECONDS, inode->attr.time % GGUF_NANOSECONDS};
    set_size(&entry.attr, inode->attr.n_bytes);
    pthread_mutex_unlock(&mount->lock);
    return entry;
}

static struct fs_draft *draft_of(const struct fuse_file_info *file)
{
    return file ? fs_handle_of(file)->draft : NULL;
}

void fs_op_getattr(fuse_req_t req, fuse_ino_t id, struct fuse_file_info *file)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *inode = fs_inode_of(req, id);
    struct fs_node node = {0};
    /* Bytes were measured when they were found, and their name may since stand for others. */
    if (inode->form != FS_BYTES)
        fs_inode_resolve(mount, inode, NULL, &node, NULL);
    struct fuse_entry_param entry = fs_inode_stat(mount, inode, node.kind ? &node : NULL);
    fs_node_release(&node);
    if (inode->form == FS_TEXT && draft_of(file))
        set_size(&entry.attr, fs_draft_size(draft_of(file)));
    fuse_reply_attr(req, &entry.attr, entry.attr_timeout);
}

static int truncate_file(struct fs_mount *mount, struct fs_inode *inode, struct fs_draft *draft,
                         uint64_t n_bytes, struct gguf_error *err)
{
    if (inode->form == FS_CONTROL)
        return 0;
    if (inode->form == FS_BYTES && inode->attr.takes_writes)
        return gguf_fail(err, -EACCES,
                         "a tensor's size follows from its type and shape; to change those, save "
                         "an array in npy/");
    if (inode->form != FS_TEXT)
        return gguf_fail(err, -EACCES, "this file can only be read; the keys are in metadata/");
    if (draft)
        return fs_draft_resize(draft, n_bytes, err);
    int rc = fs_draft_open(mount, inode, O_WRONLY, &draft, err);
    if (rc < 0)
        return rc;
    rc = fs_draft_resize(draft, n_bytes, err);
    if (rc == 0)
        rc = fs_draft_flush(draft, true, err);
    fs_draft_free(draft);
    return rc;
}

/* Modes, owners and times are accepted and ignored, since editors and cp -p set them. */
void fs_op_setattr(fuse_req_t req, fuse_ino_t id, struct stat *wanted, int fields,
                   struct fuse_file_info *file)
{
    struct fs_inode *inode = fs_inode_of(req, id);
    struct gguf_error err = {""};
    int rc = 0;
    struct fs_transfer *transfer = file ? fs_handle_of(file)->transfer : NULL;
    if (fields & FUSE_SET_ATTR_SIZE)
        rc = transfer
                 ? fs_transfer_resize(transfer, wanted->st_size, &err)
                 : truncate_file(fs_mount_of(req), inode, draft_of(file), wanted->st_size, &err);
    if (rc < 0)
        fs_reply_outcome(req, inode, NULL, rc, &err);
    else
        fs_op_getattr(req, id, file);
}

/* The model is what is used, and the room on its disk is what is free. */
void fs_op_statfs(fuse_req_t req, fuse_ino_t id)
{
    enum {
        BLOCK_BYTES = 4096
    };
    (void)id;
    struct fs_mount *mount = fs_mount_of(req);
    struct statvfs disk = {0};
    fstatvfs(mount->disk_fd, &disk);
    struct gguf_snapshot *snapshot = gguf_store_snapshot(mount->tree->store);
    uint64_t n_free = (uint64_t)disk.f_bavail * disk.f_frsize / BLOCK_BYTES;
    struct statvfs status = {
        .f_bsize = BLOCK_BYTES,
        .f_frsize = BLOCK_BYTES,
        .f_blocks = (snapshot->whole.n_bytes + BLOCK_BYTES - 1) / BLOCK_BYTES + n_free,
        .f_bfree = n_free,
        .f_bavail = n_free,
        .f_namemax = NAME_MAX,
    };
    gguf_snapshot_unref(snapshot);
    fuse_reply_statfs(req, &status);
}
