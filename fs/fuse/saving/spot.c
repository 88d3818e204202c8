/* Where a name's slot meets the tree: checking and saving a text under that name. */
#include "fs/fuse/saving/spot.h"

#include "fs/fuse/resolve.h"
#include "gguf/store/store.h"

/* Longer than any number. A longer text is guessed to be a string, which loses nothing. */
#define MAX_GUESSED_BYTES 4096

int fs_spot_of_name(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                    struct fs_spot *out, struct gguf_error *err)
{
    pthread_mutex_lock(&mount->lock);
    *out = (struct fs_spot){.slot = fs_slot_hold(mount, dir, name)};
    pthread_mutex_unlock(&mount->lock);
    return out->slot ? 0 : gguf_fail_memory(err);
}

int fs_spot_of_inode(struct fs_mount *mount, const struct fs_inode *inode, struct fs_spot *out,
                     struct gguf_error *err)
{
    pthread_mutex_lock(&mount->lock);
    *out = (struct fs_spot){.slot = fs_slot_hold(mount, inode->parent, inode->name)};
    pthread_mutex_unlock(&mount->lock);
    return out->slot ? 0 : gguf_fail_memory(err);
}

struct fs_spot fs_spot_of_writer(struct fs_mount *mount, const struct fs_writer *writer)
{
    pthread_mutex_lock(&mount->lock);
    struct fs_spot spot = {.slot = writer->slot};
    spot.slot->n_holders++;
    pthread_mutex_unlock(&mount->lock);
    return spot;
}

int fs_spot_resolve(struct fs_spot *spot, struct gguf_error *err)
{
    int rc = fs_inode_resolve(spot->slot->mount, spot->slot->dir, NULL, &spot->dir, err);
    if (rc < 0)
        return rc;
    spot->file = fs_node_copy(&spot->dir);
    rc = fs_node_descend(&spot->file, spot->slot->name, err);
    if (rc < 0)
        fs_node_release(&spot->file);
    return rc == -ENOENT ? 0 : rc;
}

void fs_spot_close(struct fs_spot *spot)
{
    fs_node_release(&spot->dir);
    fs_node_release(&spot->file);
    if (!spot->slot)
        return;
    struct fs_mount *mount = spot->slot->mount;
    pthread_mutex_lock(&mount->lock);
    fs_slot_release(spot->slot);
    pthread_mutex_unlock(&mount->lock);
}

int fs_spot_check_directory(const struct fs_spot *spot, struct gguf_error *err)
{
    if (!spot->dir.kind->directory.allows_scratch)
        return gguf_fail(
            err, -EPERM,
            "no file can be made here; new keys go in metadata/, and new tensors in npy/");
    return spot->slot->edits_model ? gguf_store_check_writable(spot->dir.tree->store, err) : 0;
}

/* Pass the save's wishes on to the nodes. Returns 1 if it makes the key, as `file` says. */
static int prepare(struct fs_spot *spot, const struct fs_save *save, struct fs_new_file *file,
                   struct gguf_error *err)
{
    struct fs_slot *slot = spot->slot;
    spot->dir.undo_step = spot->file.undo_step = save->undo_step;
    spot->dir.type = spot->file.type = save->type.text[0] ? save->type.text : NULL;
    pthread_mutex_lock(&slot->mount->lock);
    *file = (struct fs_new_file){.place = slot->place, .replaces = slot->is_guessed};
    pthread_mutex_unlock(&slot->mount->lock);
    if (!spot->file.kind && save->former && save->former->kind)
        file->former = save->former;
    if (!spot->file.kind && !save->is_new)
        return gguf_fail(err, -ENOENT, "it was removed while this file was open; save it again");
    if (spot->file.kind && !fs_node_is_editable(&spot->file))
        return gguf_fail(err, -EPERM, "this is a fixed part of the tree and cannot be replaced");
    /* A guess from the first part of a text must not refuse the rest. */
    return !spot->file.kind || (save->is_new && file->replaces);
}

int fs_spot_check(struct fs_spot *spot, const struct fs_save *save, size_t n_checked,
                  struct gguf_error *err)
{
    struct fs_new_file file;
    int rc = prepare(spot, save, &file, err);
    if (rc > 0)
        return fs_node_check_file(&spot->dir, spot->slot->name, file, save->text, n_checked, err);
    if (rc < 0 || !spot->file.kind->text.check)
        return rc;
    return spot->file.kind->text.check(&spot->file, save->text, n_checked, err);
}

int fs_spot_save(struct fs_spot *spot, const struct fs_save *save, struct gguf_error *err)
{
    struct fs_slot *slot = spot->slot;
    struct fs_new_file file;
    int rc = prepare(spot, save, &file, err);
    bool guesses = rc > 0 && slot->edits_model && !spot->dir.type && !file.former;
    if (rc > 0)
        rc = fs_node_make_file(&spot->dir, slot->name, file, save->text, err);
    else if (rc == 0)
        rc = spot->file.kind->text.save(&spot->file, save->text, err);
    if (rc < 0)
        return rc;

    pthread_mutex_lock(&slot->mount->lock);
    struct fs_inode *inode = fs_inode_find(&slot->mount->inodes, slot->dir, slot->name);
    if (inode && !slot->edits_model) /* the model keeps its own times */
        fs_attr_touch(&inode->attr);
    fs_slot_overtake(slot, save->writer);
    slot->is_guessed = guesses;
    if (guesses && save->text.n_bytes <= MAX_GUESSED_BYTES)
        gguf_buf_put(&slot->guessed_text, save->text);
    pthread_mutex_unlock(&slot->mount->lock);
    return 0;
}
