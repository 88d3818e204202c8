/* What stat and statfs say, and what chmod and truncate do. */
#include "fs/fuse/status.h"

#include <limits.h>
#include <unistd.h>
#include <xxhash.h>

#include "fs/fuse/handles.h"
#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/draft.h"
#include "gguf/store/store.h"
#include "gguf/view/view.h"

/* For what never changes under one inode. */
#define LONG_SECONDS 3600.0

/* A file that cannot be made shows as empty; opening it says why. */
static uint64_t size_of(const struct fs_node *node, uint64_t *hash)
{
    const struct fs_kind *kind = node->kind;
    struct gguf_error ignored;
    struct gguf_buf text = {0};
    struct gguf_view *view;
    uint64_t n_bytes = 0;
    if (kind->form == FS_STREAM) {
        n_bytes = *hash = kind->stream.size(node);
    } else if (kind->form == FS_TEXT && kind->text.render(node, &text, &ignored) == 0) {
        n_bytes = text.n_bytes;
        *hash = XXH3_64bits(text.bytes, text.n_bytes);
    } else if (kind->form == FS_BYTES && kind->bytes.size) {
        n_bytes = kind->bytes.size(node);
    } else if (kind->form == FS_BYTES && kind->bytes.open(node, &view, &ignored) == 0) {
        n_bytes = gguf_view_size(view);
        gguf_view_free(view);
    }
    gguf_buf_free(&text);
    return n_bytes;
}

static bool is_current(const struct fs_inode *inode, const struct fs_node *node)
{
    if (!inode->is_measured || inode->form == FS_STREAM)
        return false;
    return inode->form != FS_TEXT ||
           (node->kind->text.follows_snapshot && inode->generation == node->snapshot->generation);
}

/* A file's time moves only when its own text does, or an editor would warn whenever any other key
 * was saved. */
static void date(struct fs_inode *inode, const struct fs_node *node, bool has_changed)
{
    const struct fs_kind *kind = node->kind;
    bool follows_snapshot =
        kind->form == FS_TEXT ? kind->text.follows_snapshot : kind->form != FS_STREAM;
    if (kind->time)
        inode->time = kind->time(node);
    else if (follows_snapshot ? has_changed || kind->form == FS_DIRECTORY
                              : !inode->is_measured && !inode->is_touched)
        inode->time = node->snapshot->time;
    else if (has_changed && !inode->is_touched) /* a log or an answer, which nobody saves */
        fs_inode_touch(inode);
    inode->is_touched = false;
}

/* The caller holds the lock, which is let go meanwhile. */
static void measure(struct fs_mount *mount, struct fs_inode *inode, const struct fs_node *node)
{
    if (is_current(inode, node)) {
        date(inode, node, false);
        return;
    }
    uint64_t hash = 0;
    pthread_mutex_unlock(&mount->lock);
    uint64_t n_bytes = size_of(node, &hash);
    pthread_mutex_lock(&mount->lock);
    if (inode->scratch)
        return;
    date(inode, node, !inode->is_measured || hash != inode->hash);
    inode->is_measured = true;
    inode->generation = node->snapshot->generation;
    inode->n_bytes = n_bytes;
    inode->hash = hash;
}

/* Other users, under allow_other, read and prompt if they may read the model, and edit if they may
 * write it. */
static mode_t mode_of(const struct fs_mount *mount, const struct fs_inode *inode)
{
    mode_t readers = S_IRUSR | (mount->model.st_mode & (S_IRGRP | S_IROTH));
    mode_t writers = mount->is_shared ? readers >> 1 : S_IWUSR;
    if (inode->edits_model)
        writers = mount->is_read_only ? 0 : writers & (S_IWUSR | mount->model.st_mode);
    if (inode->form == FS_DIRECTORY)
        return S_IFDIR | S_IWUSR | readers | writers | readers >> 2;
    if (inode->is_link)
        return S_IFLNK | ACCESSPERMS;
    /* Once the daemon reads a FIFO, anyone else who did would steal messages. */
    if (inode->form == FS_FIFO)
        return S_IFIFO | writers | (inode->is_attached ? 0 : S_IRUSR);
    return S_IFREG | readers | (inode->takes_writes ? writers : 0);
}

static void set_size(struct stat *status, uint64_t n_bytes)
{
    status->st_size = (off_t)n_bytes;
    /* With fewer blocks, tar and cp would take the file for sparse. */
    status->st_blocks = (blkcnt_t)((n_bytes + 511) / 512);
}

struct fuse_entry_param fs_inode_describe(struct fs_mount *mount, struct fs_inode *inode,
                                          const struct fs_node *node)
{
    bool is_fixed = inode->form == FS_BYTES || inode->form == FS_DIRECTORY;
    struct fuse_entry_param entry = {
        .ino = (uintptr_t)inode,
        .generation = inode->number,
        .attr_timeout = is_fixed ? LONG_SECONDS : 0,
        .attr = {.st_ino = inode->number,
                 .st_uid = geteuid() == 0 ? mount->model.st_uid : geteuid(),
                 .st_gid = mount->model.st_gid,
                 .st_blksize = inode->form == FS_BYTES ? FS_MAX_READ_BYTES : 1 << 16},
    };
    pthread_mutex_lock(&mount->lock);
    if (node && !inode->scratch)
        measure(mount, inode, node);
    entry.attr.st_mode = mode_of(mount, inode);
    entry.attr.st_nlink = 1; /* for a directory, "unknown" */
    entry.attr.st_atim = entry.attr.st_mtim = entry.attr.st_ctim =
        (struct timespec){inode->time / GGUF_NANOSECONDS, inode->time % GGUF_NANOSECONDS};
    set_size(&entry.attr, inode->n_bytes);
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
    struct fuse_entry_param entry = fs_inode_describe(mount, inode, node.kind ? &node : NULL);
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
    if (inode->form != FS_TEXT)
        return gguf_fail(err, -EACCES, "this file can only be read; the keys are in metadata/");
    if (draft)
        return fs_draft_resize(draft, n_bytes, err);
    int rc = fs_draft_open(mount, inode, O_WRONLY, &draft, err);
    if (rc < 0)
        return rc;
    rc = fs_draft_resize(draft, n_bytes, err);
    if (rc == 0)
        rc = fs_draft_save(draft, true, err);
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
    if (fields & FUSE_SET_ATTR_SIZE)
        rc = truncate_file(fs_mount_of(req), inode, draft_of(file), wanted->st_size, &err);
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
