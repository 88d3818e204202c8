/* What mv means. It depends on whether each of the two names is a scratch file's:
 *
 *   scratch to scratch   moves it
 *   scratch to a file    saves the text there, as sed -i and rsync do
 *   a file to scratch    copies it and hides it for a moment, as vim's backup needs
 *   a file to a file     renames the key or the tensor */
#include <linux/fs.h>

#include "fs/fuse/entries.h"
#include "fs/fuse/inodes.h"
#include "fs/fuse/ops.h"
#include "fs/fuse/scratch.h"

struct move {
    struct fs_mount *mount;
    struct fs_inode *inode;
    struct fs_node source; /* {0} for an extra */
    struct fs_inode *dir;  /* from here on, of the target */
    const char *name;
    struct fs_node dir_node;
    struct fs_node target; /* {0} if the tree has none */
    struct fs_node former; /* {0} unless it was removed a moment ago */
};

static bool leads_to_scratch(const struct move *move)
{
    return !move->target.kind && !move->former.kind &&
           fs_name_is_scratch(&move->dir_node, move->name, 0);
}

static int save_scratch(struct move *move, struct gguf_error *err)
{
    struct fs_mount *mount = move->mount;
    struct gguf_buf copy = {0};
    pthread_mutex_lock(&mount->lock);
    gguf_buf_put(&copy, gguf_buf_str(&move->inode->scratch));
    pthread_mutex_unlock(&mount->lock);

    struct gguf_str text = gguf_buf_str(&copy);
    const struct fs_node *former = move->former.kind ? &move->former : NULL;
    move->dir_node.undo_step = move->former.undo_step;
    int rc = gguf_buf_check(&copy, err);
    if (rc == 0 && !move->target.kind)
        rc = fs_node_make_file(&move->dir_node, move->name, former, text, err);
    else if (rc == 0 && !fs_node_is_editable(&move->target))
        rc = gguf_fail(err, -EPERM, "this is a fixed part of the tree and cannot be replaced");
    else if (rc == 0)
        rc = move->target.kind->text.save(&move->target, text, err);
    gguf_buf_free(&copy);
    if (rc < 0) /* On EINVAL mv speaks of subdirectories. */
        return rc == -EINVAL ? -EBADMSG : rc;

    pthread_mutex_lock(&mount->lock);
    move->inode->is_scratch = false;
    move->inode->edits_model = move->dir->edits_model;
    fs_text_free(mount, &move->inode->scratch);
    fs_inode_set_extra(mount, move->inode, false);
    pthread_mutex_unlock(&mount->lock);
    return 0;
}

static int set_aside(struct move *move, struct gguf_error *err)
{
    struct fs_mount *mount = move->mount;
    struct fs_inode *inode = move->inode;
    struct gguf_buf text = {0};
    int rc = fs_text_render(mount, &move->source, &text, err);
    pthread_mutex_lock(&mount->lock);
    if (rc == 0)
        rc = fs_scratch_check_room(mount, err);
    if (rc == 0) {
        fs_absence_add(mount, inode->parent, inode->name, NULL);
        inode->scratch = text;
        inode->is_scratch = true;
        inode->is_measured = inode->replaces_hidden = false;
        inode->emptier = NULL;
        fs_inode_set_extra(mount, inode, true);
    }
    pthread_mutex_unlock(&mount->lock);
    if (rc < 0)
        fs_text_free(mount, &text);
    return rc;
}

static int carry_out(struct move *move, bool is_scratch, bool is_within, struct gguf_error *err)
{
    bool is_editable = is_scratch || fs_node_is_editable(&move->source);
    int rc = is_editable ? fs_entries_check(move->dir, &move->dir_node, err) : 0;
    if (rc < 0)
        return rc;
    if (is_editable && leads_to_scratch(move))
        return is_scratch ? 0 : set_aside(move, err);
    if (is_scratch)
        return save_scratch(move, err);
    if (!move->source.kind)
        return gguf_fail(err, -EBUSY, "a new key cannot be renamed until it is closed");
    /* Not EXDEV, on which mv would copy the file and then remove it. */
    if (!is_within)
        return gguf_fail(err, -EPERM, "files cannot move between directories here; use cp");
    return fs_node_rename(&move->source, move->name, err);
}

static int rename_entry(struct move *move, struct fs_inode *dir, const char *name,
                        struct gguf_error *err)
{
    struct fs_mount *mount = move->mount;
    int rc = fs_inode_resolve(mount, move->dir, NULL, &move->dir_node, err);
    if (rc < 0)
        return rc;
    fs_inode_resolve(mount, dir, name, &move->source, NULL);
    fs_inode_resolve(mount, move->dir, move->name, &move->target, NULL);

    pthread_mutex_lock(&mount->lock);
    move->inode = fs_inode_find(mount, dir, name);
    if (move->inode) {
        move->inode->n_refs++;
        move->former = fs_absence_take(mount, move->dir, move->name);
    }
    bool is_scratch = move->inode && move->inode->is_scratch;
    pthread_mutex_unlock(&mount->lock);
    rc = move->inode ? carry_out(move, is_scratch, dir == move->dir, err) : -ENOENT;

    pthread_mutex_lock(&mount->lock);
    if (rc == 0)
        fs_inode_move(mount, move->inode, move->dir, move->name);
    fs_inode_unref_locked(mount, move->inode, 1);
    pthread_mutex_unlock(&mount->lock);
    return rc;
}

void fs_op_rename(fuse_req_t req, fuse_ino_t dir_id, const char *name, fuse_ino_t new_dir_id,
                  const char *new_name, unsigned flags)
{
    struct fs_mount *mount = fs_mount_of(req);
    struct fs_inode *dir = fs_inode_of(req, dir_id);
    struct move move = {.mount = mount, .dir = fs_inode_of(req, new_dir_id), .name = new_name};
    struct gguf_error err = {""};
    bool is_locked = fs_edit_begin(mount, move.dir);
    /* The kernel has seen to RENAME_NOREPLACE. */
    int rc = flags & ~RENAME_NOREPLACE ? -EINVAL : rename_entry(&move, dir, name, &err);
    fs_edit_end(mount, is_locked);
    fs_node_release(&move.source);
    fs_node_release(&move.dir_node);
    fs_node_release(&move.target);
    fs_node_release(&move.former);
    fs_reply_outcome(req, move.dir, new_name, rc, &err);
}
