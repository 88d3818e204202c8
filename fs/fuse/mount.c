/* What requests do with any inode under the mount's lock, and how they report a failure. */
#include "fs/fuse/mount.h"

struct fs_inode *fs_inode_of(fuse_req_t req, fuse_ino_t id)
{
    return id == FUSE_ROOT_ID ? fs_mount_of(req)->inodes.root : (struct fs_inode *)(uintptr_t)id;
}

void fs_mount_unref_inode(struct fs_mount *mount, struct fs_inode *inode, uint64_t n_refs)
{
    pthread_mutex_lock(&mount->lock);
    fs_inode_unref(&mount->inodes, inode, n_refs);
    pthread_mutex_unlock(&mount->lock);
}

bool fs_inode_get_path(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                       struct gguf_buf *path)
{
    bool is_there = true;
    pthread_mutex_lock(&mount->lock);
    fs_inode_put_path(inode, path);
    for (; inode; inode = inode->parent)
        is_there &= inode->is_named || inode->form != FS_DIRECTORY;
    pthread_mutex_unlock(&mount->lock);
    if (name)
        gguf_buf_printf(path, "%s%s", path->n_bytes ? "/" : "", name);
    return is_there;
}

void fs_inode_report(struct fs_mount *mount, const struct fs_inode *inode, const char *name,
                     const struct gguf_error *err)
{
    if (!err->message[0])
        return;
    struct gguf_buf path = {0};
    fs_inode_get_path(mount, inode, name, &path);
    fs_tree_report(mount->tree, "%s: %s", gguf_buf_str(&path).bytes, err->message);
    gguf_buf_free(&path);
}

void fs_reply_outcome(fuse_req_t req, const struct fs_inode *inode, const char *name, int rc,
                      const struct gguf_error *err)
{
    if (rc < 0)
        fs_inode_report(fs_mount_of(req), inode, name, err);
    /* The kernel would take ENOSYS to mean that it need never ask again. */
    fuse_reply_err(req, rc == -ENOSYS ? EIO : -rc);
}
