/* Making and removing names. */
#include "fs/fuse/entries.h"

#include "fs/fuse/fifos.h"
#include "fs/fuse/handles.h"
#include "fs/fuse/inodes.h"
#include "fs/fuse/ops.h"
#include "fs/fuse/scratch.h"
#include "gguf/store/store.h"

int fs_entries_check(const struct fs_inode *dir, const struct fs_node *node, struct gguf_error *err)
{
    if (!node->kind->directory.allows_scratch)
        return gguf_fail(err, -EPERM, "no file can be made here; new keys go in metadata/");
    return dir->edits_model ? gguf_store_check_writable(node->tree->store, err) : 0;
}

bool fs_node_is_editable(const struct fs_node *node)
{
    return node->kind && node->kind->form == FS_TEXT && node->kind->text.save;
}

/* Gives a reference to a hidden file that shows again, a new key or a scratch file. */
static int add_file(struct fs_mount *mount, struct fs_inode *dir, const struct fs_node *dir_node,
                    const char *name, int flags, struct fs_inode **out, struct fs_node *former,
                    struct gguf_error *err)
{
    struct fs_node node = fs_node_copy(dir_node);
    bool exists = fs_node_descend(&node, name, NULL) == 0;
    bool is_key = !fs_name_is_scratch(dir_node, name, flags);
    /* A misspelt option, or a file that was moved here, must not vanish in silence. */
    if (!exists && is_key && !dir_node->kind->directory.make_file) {
        fs_node_release(&node);
        return gguf_fail(err, -EPERM,
                         "there is no such file, and none can be kept here; ls shows the names, "
                         "and new keys go in metadata/");
    }

    pthread_mutex_lock(&mount->lock);
    int rc = exists ? 0 : fs_scratch_check_room(mount, err);
    bool was_hidden = fs_absence_hides(mount, dir, name);
    if (exists && !was_hidden && ((flags & O_EXCL) || !fs_node_is_editable(&node)))
        rc = -EEXIST;
    struct fs_inode *inode = rc < 0 ? NULL : fs_inode_new(mount, dir, name, exists ? &node : NULL);
    if (inode) {
        *former = fs_absence_take(mount, dir, name);
        if (exists)
            fs_node_release(former);
        inode->replaces_hidden = was_hidden;
        inode->is_scratch = !exists && !is_key && !former->kind;
        fs_inode_set_extra(mount, inode, !exists);
        fs_scratch_touch(inode);
    } else if (rc == 0) {
        rc = gguf_fail_memory(err);
    }
    pthread_mutex_unlock(&mount->lock);
    fs_node_release(&node);
    *out = inode;
    return rc;
}

void fs_op_create(fuse_req_t req, fuse_ino_t dir_id, const char *name, mode_t mode,
                  struct fuse_file_info *file)
{
    (void)mode;
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *dir = fs_inode_of(req, dir_id), *inode = NULL;
    struct gguf_error err = {""};
    struct fs_node node, former = {0};
    int rc = fs_inode_resolve(mount, dir, NULL, &node, &err);
    if (rc == 0)
        rc = fs_entries_check(dir, &node, &err);
    if (rc == 0)
        rc = add_file(mount, dir, &node, name, file->flags, &inode, &former, &err);
    file->flags |= O_TRUNC;
    if (rc == 0)
        rc = fs_handle_open(mount, inode, former.kind ? &former : NULL, file, &err);
    fs_node_release(&former);
    fs_node_release(&node);
    if (rc < 0) {
        fs_reply_outcome(req, dir, name, rc, &err);
    } else {
        struct fuse_entry_param entry = fs_inode_describe(mount, inode, NULL);
        if (fuse_reply_create(req, &entry, file) == 0)
            return;
        fs_handle_unref(mount, fs_handle_of(file));
    }
    fs_inode_unref(mount, inode, 1);
}

/* A key goes at once, because unmounting does not wait for the daemon. But install, and mv from
 * another disk, unlink a file in order to write it anew, so its absence is remembered; and a file
 * that cannot go, such as metadata.json, hides for that moment. */
static int remove_file(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                       struct gguf_error *err)
{
    struct fs_node node;
    int rc = fs_inode_resolve(mount, dir, name, &node, err);
    pthread_mutex_lock(&mount->lock);
    const struct fs_inode *inode = fs_inode_find(mount, dir, name);
    bool is_extra = inode && inode->is_extra;
    /* After a refused save vim unlinks the file, and renames its backup into place. */
    bool only_hides = inode && inode->replaces_hidden;
    pthread_mutex_unlock(&mount->lock);

    bool is_editable = fs_node_is_editable(&node);
    only_hides = is_editable && (only_hides || !node.kind->remove);
    node.undo_step = gguf_store_new_group(mount->tree->store);
    if (rc == 0)
        rc = only_hides ? fs_tree_check_writable(mount->tree, node.kind, err)
                        : fs_node_remove(&node, err);
    else if (is_extra)
        rc = 0;

    pthread_mutex_lock(&mount->lock);
    if (rc == 0 && is_editable)
        fs_absence_add(mount, dir, name, only_hides ? NULL : &node);
    if (rc == 0)
        fs_inode_unname(mount, fs_inode_find(mount, dir, name));
    pthread_mutex_unlock(&mount->lock);
    fs_node_release(&node);
    return rc;
}

void fs_op_unlink(fuse_req_t req, fuse_ino_t dir_id, const char *name)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *dir = fs_inode_of(req, dir_id);
    struct gguf_error err = {""};
    bool is_locked = fs_edit_begin(mount, dir);
    int rc = remove_file(mount, dir, name, &err);
    fs_edit_end(mount, is_locked);
    fs_reply_outcome(req, dir, name, rc, &err);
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
        fs_inode_unname(mount, fs_inode_find(mount, dir, name));
        fs_scratch_prune(mount);
        pthread_mutex_unlock(&mount->lock);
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
