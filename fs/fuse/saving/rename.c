/* What mv means. It depends on whether each of the two names is a scratch file's:
 *
 *   scratch to scratch   moves it
 *   scratch to a file    saves the text there, as sed -i and rsync do
 *   a file to scratch    copies it and hides it for a moment, as vim's backup needs
 *   a file to a file     renames the key or the tensor */
#include "fs/fuse/saving/rename.h"

#include "fs/fuse/saving/scratch.h"

struct move {
    struct fs_mount *mount;
    struct fs_inode *inode;
    struct fs_spot source, target;
    enum fs_name_class class; /* of the new name */
};

static int move_scratch(struct move *move, struct gguf_error *err)
{
    pthread_mutex_lock(&move->mount->lock);
    struct fs_scratch *scratch = move->inode->scratch;
    bool stays = scratch && (move->class == FS_NAME_TEMPORARY ||
                             (move->class == FS_NAME_DOUBTFUL && !scratch->type.text[0]));
    if (stays) {
        scratch->may_be_key = move->class == FS_NAME_DOUBTFUL;
        scratch->is_reported = false;
    }
    pthread_mutex_unlock(&move->mount->lock);
    int rc = stays ? 0 : fs_scratch_save(move->inode, &move->target, err);
    return rc == -EINVAL ? -EBADMSG : rc; /* on EINVAL mv speaks of subdirectories */
}

/* A doubtful name is a backup's if it is the old one with more, or if nothing else is possible. */
static bool makes_backup(const struct move *move)
{
    const struct fs_slot *old = move->source.slot, *new = move->target.slot;
    return move->class == FS_NAME_TEMPORARY ||
           (move->class == FS_NAME_DOUBTFUL &&
            (old->dir != new->dir || gguf_str_starts(gguf_str_of(new->name), old->name)));
}

static int set_aside(struct move *move, struct gguf_error *err)
{
    struct fs_mount *mount = move->mount;
    struct fs_buffer *buffer;
    int rc = fs_buffer_new(&mount->saving->buffers, &move->source.file, &buffer, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&mount->lock);
    rc = fs_scratch_check_room(mount, err);
    if (rc == 0)
        rc = fs_scratch_begin(mount, move->inode, buffer, false, err);
    if (rc == 0) {
        move->inode->scratch->type = fs_node_type(&move->source.file);
        move->inode->scratch->is_set_aside = true;
        fs_slot_hide(move->source.slot);
    }
    pthread_mutex_unlock(&mount->lock);
    fs_buffer_unref(buffer);
    return rc;
}

static int rename_file(struct move *move, struct gguf_error *err)
{
    struct fs_slot *old = move->source.slot, *new = move->target.slot;
    /* Not EXDEV, on which mv would copy the file and then remove it. */
    if (old->dir != new->dir)
        return gguf_fail(err, -EPERM, "files cannot move between directories here; use cp");
    int rc = fs_node_rename(&move->source.file, new->name, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&move->mount->lock);
    for (struct fs_writer *writer; (writer = LIST_FIRST(&old->writers));) {
        fs_writer_leave(writer);
        fs_writer_join(writer, new);
    }
    fs_slot_reappear(new, true);
    fs_slot_overtake(old, NULL);
    fs_slot_overtake(new, NULL);
    /* `mv KEY previous` may be the start of a save too. */
    if (move->class == FS_NAME_DOUBTFUL)
        fs_slot_remember(old, &move->source.file, false);
    pthread_mutex_unlock(&move->mount->lock);
    return 0;
}

static int carry_out(struct move *move, bool is_scratch, struct gguf_error *err)
{
    bool is_editable = is_scratch || fs_node_is_editable(&move->source.file);
    int rc = is_editable ? fs_spot_check_directory(&move->target, err) : 0;
    if (rc < 0)
        return rc;
    if (is_scratch)
        return move_scratch(move, err);
    if (!move->source.file.kind)
        return gguf_fail(err, -EBUSY, "a new key cannot be renamed until it is closed");
    return is_editable && makes_backup(move) ? set_aside(move, err) : rename_file(move, err);
}

static int rename_resolved(struct move *move, struct gguf_error *err)
{
    struct fs_mount *mount = move->mount;
    const struct fs_slot *old = move->source.slot, *new = move->target.slot;
    if (!move->target.file.kind)
        move->class = fs_name_classify(&move->target.dir, new->name, 0, 0);
    pthread_mutex_lock(&mount->lock);
    if (new->absence == FS_REMOVED)
        move->class = FS_NAME_PLAIN;
    move->inode = fs_inode_find(&mount->inodes, old->dir, old->name);
    if (move->inode)
        move->inode->n_refs++;
    bool is_scratch = move->inode && move->inode->scratch;
    pthread_mutex_unlock(&mount->lock);
    int rc = move->inode ? carry_out(move, is_scratch, err) : -ENOENT;

    pthread_mutex_lock(&mount->lock);
    if (rc == 0)
        fs_inode_move(&mount->inodes, move->inode, new->dir, new->name);
    fs_inode_unref(&mount->inodes, move->inode, 1);
    pthread_mutex_unlock(&mount->lock);
    return rc;
}

int fs_saving_rename(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                     struct fs_inode *new_dir, const char *new_name, struct gguf_error *err)
{
    struct move move = {.mount = mount, .class = FS_NAME_PLAIN};
    int rc = fs_spot_of_name(mount, dir, name, &move.source, err);
    if (rc == 0)
        rc = fs_spot_of_name(mount, new_dir, new_name, &move.target, err);
    if (rc == 0) {
        fs_await_emptying(mount, move.source.slot);
        fs_saving_lock(mount, move.target.slot->edits_model);
        rc = fs_spot_resolve(&move.source, err);
        if (rc == 0)
            rc = fs_spot_resolve(&move.target, err);
        if (rc == 0)
            rc = rename_resolved(&move, err);
        fs_saving_unlock(mount, move.target.slot->edits_model);
    }
    fs_spot_close(&move.source);
    fs_spot_close(&move.target);
    return rc;
}
