/* Making, renaming and removing names. */
#include "fs/fuse/entries.h"

#include <linux/fs.h>

#include "fs/fuse/fifos.h"
#include "fs/fuse/handles.h"
#include "fs/fuse/lookup.h"
#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/rename.h"
#include "fs/fuse/saving/saving.h"
#include "fs/fuse/saving/transfer.h"
#include "fs/fuse/status.h"

void fs_op_create(fuse_req_t req, fuse_ino_t dir_id, const char *name, mode_t mode,
                  struct fuse_file_info *file)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *dir = fs_inode_of(req, dir_id), *inode = NULL;
    struct fs_handle created = {0};
    struct gguf_error err = {""};
    int rc = fs_transfer_create(mount, dir, name, file->flags, mode, fuse_req_ctx(req)->pid, &inode,
                                &created.transfer, &err);
    if (rc > 0)
        rc = fs_saving_create(mount, dir, name, file->flags, mode, &inode, &created.draft, &err);
    if (rc == 0)
        rc = fs_handle_open(req, inode, &created, file, &err);
    if (rc < 0) {
        fs_reply_outcome(req, dir, name, rc, &err);
    } else {
        struct fuse_entry_param entry = fs_inode_stat(mount, inode, NULL);
        if (fuse_reply_create(req, &entry, file) == 0)
            return;
        fs_handle_unref(mount, fs_handle_of(file));
    }
    fs_mount_unref_inode(mount, inode, 1);
}

void fs_op_unlink(fuse_req_t req, fuse_ino_t dir_id, const char *name)
{
    struct fs_inode *dir = fs_inode_of(req, dir_id);
    struct gguf_error err = {""};
    fs_reply_outcome(req, dir, name, fs_saving_unlink(fs_mount_of(req), dir, name, &err), &err);
}

void fs_op_rename(fuse_req_t req, fuse_ino_t dir_id, const char *name, fuse_ino_t new_dir_id,
                  const char *new_name, unsigned flags)
{
    struct fs_inode *dir = fs_inode_of(req, dir_id), *new_dir = fs_inode_of(req, new_dir_id);
    struct gguf_error err = {""};
    /* The kernel has seen to RENAME_NOREPLACE. */
    int rc = flags & ~RENAME_NOREPLACE
                 ? -EINVAL
                 : fs_transfer_rename(fs_mount_of(req), dir, name, new_dir, new_name, &err);
    if (rc > 0)
        rc = fs_saving_rename(fs_mount_of(req), dir, name, new_dir, new_name, &err);
    fs_reply_outcome(req, new_dir, new_name, rc, &err);
}

void fs_op_mkdir(fuse_req_t req, fuse_ino_t dir_id, const char *name, mode_t mode)
{
    (void)mode;
    struct fs_inode *dir = fs_inode_of(req, dir_id);
    struct gguf_error err = {""};
    struct fs_node node;
    int rc = fs_inode_resolve(fs_mount_of(req), dir, NULL, &node, &err);
    if (rc == 0 && !node.kind->directory.make_directory)
        rc = gguf_fail(&err, -EPERM, "directories can only be made in infer/conversations/");
    if (rc == 0)
        rc = node.kind->directory.make_directory(&node, name, &err);
    fs_node_release(&node);
    if (rc < 0)
        fs_reply_outcome(req, dir, name, rc, &err);
    else
        fs_op_lookup(req, dir_id, name);
}

void fs_op_rmdir(fuse_req_t req, fuse_ino_t dir_id, const char *name)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *dir = fs_inode_of(req, dir_id);
    struct gguf_error err = {""};
    struct fs_node node;
    int rc = fs_inode_resolve(mount, dir, name, &node, &err);
    if (rc == 0)
        rc = fs_node_remove(&node, &err);
    if (rc == 0) {
        pthread_mutex_lock(&mount->lock);
        fs_inode_unname(&mount->inodes, fs_inode_find(&mount->inodes, dir, name));
        fs_inodes_prune(&mount->inodes);
        pthread_mutex_unlock(&mount->lock);
        if (node.kind->remove)
            fs_fifos_detach(mount, node.object);
    }
    fs_node_release(&node);
    fs_reply_outcome(req, dir, name, rc, &err);
}

/* These give no message: editors try a link as a lock or a backup, and do without. */
void fs_op_mknod(fuse_req_t req, fuse_ino_t dir_id, const char *name, mode_t mode, dev_t device)
{
    (void)dir_id, (void)name, (void)mode, (void)device;
    fuse_reply_err(req, EPERM);
}

void fs_op_symlink(fuse_req_t req, const char *target, fuse_ino_t dir_id, const char *name)
{
    (void)target, (void)dir_id, (void)name;
    fuse_reply_err(req, EPERM);
}

void fs_op_link(fuse_req_t req, fuse_ino_t id, fuse_ino_t dir_id, const char *name)
{
    (void)id, (void)dir_id, (void)name;
    fuse_reply_err(req, EPERM);
}
