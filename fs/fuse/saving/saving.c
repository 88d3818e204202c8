/* The start and end of saving; creating and removing names, setting types, and ctl. */
#include "fs/fuse/saving/saving.h"

#include <stdlib.h>

#include "fs/fuse/saving/flush.h"
#include "fs/fuse/saving/scratch.h"
#include "fs/fuse/saving/transfer.h"
#include "fs/tree/origin.h"
#include "fs/tree/root.h"
#include "gguf/form.h"
#include "gguf/store/store.h"

int fs_saving_open(struct fs_mount *mount, struct gguf_error *err)
{
    struct fs_saving *saving = mount->saving = malloc(sizeof *saving);
    if (!saving)
        return gguf_fail_memory(err);
    *saving = (struct fs_saving){.model_lock = PTHREAD_MUTEX_INITIALIZER,
                                 .infer_lock = PTHREAD_MUTEX_INITIALIZER,
                                 .buffers.lock = PTHREAD_MUTEX_INITIALIZER,
                                 .progress = PTHREAD_COND_INITIALIZER};
    TAILQ_INIT(&saving->slots);
    mount->inodes.free_scratch = fs_scratch_free;
    mount->inodes.free_transfer = fs_transfer_free;
    return 0;
}

void fs_saving_end(struct fs_mount *mount, bool is_unmounted)
{
    /* An unmount proves that every file was closed, and drops the kernel's queue. */
    if (is_unmounted)
        fs_drafts_finish_closed(mount);
    fs_scratch_end(mount);
}

void fs_saving_close(struct fs_mount *mount)
{
    if (!mount->saving)
        return;
    fs_slots_close(mount->saving);
    for (struct fs_inode *inode = LIST_FIRST(&mount->inodes.all); inode;
         inode = LIST_NEXT(inode, among_all)) {
        fs_scratch_free(inode->scratch);
        inode->scratch = NULL;
    }
    free(mount->saving);
}

/* ---- Creating ---- */

enum creation {
    OF_DRAFT, /* of a new key, or of a hidden file that shows again */
    OF_SCRATCH,
    OF_NOTHING, /* the file has come since the kernel looked */
};

/* Returns what was created. The caller holds the lock. */
static int add_inode(const struct fs_spot *spot, enum fs_name_class class, int flags,
                     struct fs_buffer *empty, struct fs_inode **out, struct gguf_error *err)
{
    struct fs_slot *slot = spot->slot;
    struct fs_mount *mount = slot->mount;
    const struct fs_node *file = spot->file.kind ? &spot->file : NULL;
    bool was_hidden = file && slot->absence == FS_HIDDEN;
    if (file && !was_hidden && ((flags & O_EXCL) || !fs_node_is_editable(file)))
        return -EEXIST;
    int rc = file ? 0 : fs_scratch_check_room(mount, err);
    if (rc < 0)
        return rc;
    if (!(*out = fs_inode_new(&mount->inodes, slot->dir, slot->name, file)))
        return gguf_fail_memory(err);
    fs_attr_touch(&(*out)->attr);
    if (!fs_slot_reappear(slot, file) && !file && class != FS_NAME_PLAIN) {
        rc = fs_scratch_begin(mount, *out, empty, class == FS_NAME_DOUBTFUL, err);
        return rc < 0 ? rc : OF_SCRATCH;
    }
    fs_inode_set_extra(&mount->inodes, *out, !file);
    if (was_hidden) {
        slot->replaces_hidden = true;
        slot->is_emptied = flags & O_APPEND;
        slot->undo_step = 0;
    }
    return file && !was_hidden ? OF_NOTHING : OF_DRAFT;
}

static int create_at(struct fs_spot *spot, int flags, mode_t mode, struct fs_inode **inode,
                     struct fs_draft **draft, struct gguf_error *err)
{
    struct fs_mount *mount = spot->slot->mount;
    enum fs_name_class class = fs_name_classify(&spot->dir, spot->slot->name, flags, mode);
    /* A misspelt option, or a file that was moved here, must not vanish in silence. */
    if (!spot->file.kind && class == FS_NAME_PLAIN && !spot->dir.kind->directory.make_file)
        return gguf_fail(err, -EPERM,
                         "there is no such file, and none can be kept here; ls shows the names, "
                         "and new keys go in metadata/");
    const struct fs_directory *directory = &spot->dir.kind->directory;
    struct fs_buffer *empty = NULL;
    int rc = class == FS_NAME_PLAIN && directory->check_name
                 ? directory->check_name(spot->slot->name, err)
                 : 0;
    if (rc == 0)
        rc = fs_buffer_new(&mount->saving->buffers, &(struct fs_node){0}, &empty, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&mount->lock);
    rc = add_inode(spot, class, flags, empty, inode, err);
    pthread_mutex_unlock(&mount->lock);
    fs_buffer_unref(empty);
    if (rc < 0)
        return rc;
    return rc == OF_DRAFT ? fs_draft_create(spot, *inode, flags, draft, err)
                          : fs_draft_open(mount, *inode, flags, draft, err);
}

int fs_saving_create(struct fs_mount *mount, struct fs_inode *dir, const char *name, int flags,
                     mode_t mode, struct fs_inode **inode, struct fs_draft **draft,
                     struct gguf_error *err)
{
    struct fs_spot spot;
    *inode = NULL;
    int rc = fs_spot_of_name(mount, dir, name, &spot, err);
    if (rc == 0)
        rc = fs_spot_resolve(&spot, err);
    if (rc == 0)
        rc = fs_spot_check_directory(&spot, err);
    if (rc == 0)
        rc = create_at(&spot, flags, mode, inode, draft, err);
    fs_spot_close(&spot);
    return rc;
}

/* ---- Removing ---- */

/* A key goes at once, because unmounting does not wait for the daemon. But install, and mv from
 * another disk, unlink a file in order to write it anew, so it is remembered; and a file that
 * cannot go, such as metadata.json, hides for that moment. */
static int unlink_at(struct fs_spot *spot, struct gguf_error *err)
{
    struct fs_slot *slot = spot->slot;
    struct fs_mount *mount = slot->mount;
    struct fs_node *file = &spot->file;
    bool is_fixed = file->kind && !file->kind->remove;
    if (is_fixed && !fs_node_is_editable(file))
        return fs_node_remove(file, err); /* it stays, and a FIFO stays attached */
    pthread_mutex_lock(&mount->lock);
    const struct fs_inode *inode = fs_inode_find(&mount->inodes, slot->dir, slot->name);
    bool is_extra = inode && inode->is_extra;
    /* After a refused save vim unlinks the file, and renames its backup into place. */
    bool only_hides = fs_node_is_editable(file) && (slot->replaces_hidden || is_fixed);
    pthread_mutex_unlock(&mount->lock);

    file->undo_step = gguf_store_new_group(mount->tree->store);
    int rc = only_hides   ? fs_tree_check_writable(mount->tree, file->kind, err)
             : file->kind ? fs_node_remove(file, err)
             : is_extra   ? 0
                          : -ENOENT;
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&mount->lock);
    for (struct fs_writer *writer = LIST_FIRST(&slot->writers); writer;
         writer = LIST_NEXT(writer, among_writers)) {
        writer->is_new = false;
        if (writer->state == FS_TRUNCATED)
            fs_writer_set_state(writer, FS_CLEAN);
    }
    if (only_hides) {
        slot->replaces_hidden = false;
        fs_slot_hide(slot);
    } else if (file->kind) {
        fs_slot_overtake(slot, NULL);
        fs_slot_remember(slot, file, true);
    }
    fs_inode_unname(&mount->inodes, fs_inode_find(&mount->inodes, slot->dir, slot->name));
    pthread_mutex_unlock(&mount->lock);
    return 0;
}

int fs_saving_unlink(struct fs_mount *mount, struct fs_inode *dir, const char *name,
                     struct gguf_error *err)
{
    struct fs_spot spot;
    int rc = fs_spot_of_name(mount, dir, name, &spot, err);
    if (rc < 0)
        return rc;
    fs_saving_lock(mount, spot.slot->edits_model);
    rc = fs_spot_resolve(&spot, err);
    if (rc == 0)
        rc = unlink_at(&spot, err);
    fs_saving_unlock(mount, spot.slot->edits_model);
    fs_spot_close(&spot);
    return rc;
}

/* ---- Types ---- */

/* Returns whether anything took it. The caller holds the lock. */
static bool give_type(const struct fs_slot *slot, struct fs_inode *inode, struct gguf_form form)
{
    bool is_taken = inode->scratch != NULL;
    if (inode->scratch)
        inode->scratch->type = gguf_form_name(form);
    for (struct fs_writer *writer = LIST_FIRST(&slot->writers); writer && !inode->scratch;
         writer = LIST_NEXT(writer, among_writers)) {
        if (writer->state == FS_CLEAN)
            continue;
        is_taken = true;
        writer->type = gguf_form_name(form);
        /* No text at all is a whole array, so there is no need to wait for the last close. */
        if (form.depth > 0)
            fs_writer_set_state(writer, FS_WRITTEN);
    }
    return is_taken;
}

static int convert_key(struct fs_spot *spot, struct gguf_form form, struct gguf_error *err)
{
    struct fs_slot *slot = spot->slot;
    struct gguf_buf guessed = {0};
    pthread_mutex_lock(&slot->mount->lock);
    gguf_buf_put(&guessed, gguf_buf_str(&slot->guessed_text));
    pthread_mutex_unlock(&slot->mount->lock);
    /* Programs such as Python's copy2 set the type only after closing the file. */
    struct fs_save save = {.text = gguf_buf_str(&guessed), .type = gguf_form_name(form)};
    struct gguf_error ignored;
    bool is_done = guessed.n_bytes > 0 && fs_spot_save(spot, &save, &ignored) == 0;
    gguf_buf_free(&guessed);
    if (is_done)
        return 0;
    const struct fs_attribute *attribute = fs_node_attribute(&spot->file, FS_TYPE_ATTRIBUTE);
    int rc = attribute ? attribute->set(&spot->file, gguf_str_of(save.type.text), err) : -ENOENT;
    pthread_mutex_lock(&slot->mount->lock);
    if (rc == 0)
        fs_slot_overtake(slot, NULL);
    pthread_mutex_unlock(&slot->mount->lock);
    return rc;
}

static int set_type_at(struct fs_spot *spot, struct fs_inode *inode, struct gguf_str type,
                       struct gguf_error *err)
{
    struct fs_mount *mount = spot->slot->mount;
    /* No message: tools that copy attributes try this on every file, and carry on. */
    if (!fs_directory_takes_keys(&spot->dir.kind->directory))
        return -ENOTSUP;
    struct gguf_form form;
    int rc = gguf_store_check_writable(mount->tree->store, err);
    if (rc >= 0)
        rc = gguf_form_parse(type, &form, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&mount->lock);
    bool is_taken = give_type(spot->slot, inode, form);
    pthread_mutex_unlock(&mount->lock);
    return is_taken ? 0 : convert_key(spot, form, err);
}

int fs_saving_set_type(struct fs_mount *mount, struct fs_inode *inode, struct gguf_str type,
                       struct gguf_error *err)
{
    struct fs_spot spot;
    int rc = fs_spot_of_inode(mount, inode, &spot, err);
    if (rc < 0)
        return rc;
    fs_await_emptying(mount, spot.slot);
    fs_saving_lock(mount, spot.slot->edits_model);
    rc = fs_spot_resolve(&spot, err);
    if (rc == 0)
        rc = set_type_at(&spot, inode, type, err);
    fs_saving_unlock(mount, spot.slot->edits_model);
    fs_spot_close(&spot);
    pthread_mutex_lock(&mount->lock);
    bool is_closed = inode->n_drafts == 0;
    pthread_mutex_unlock(&mount->lock);
    return rc == 0 && is_closed ? fs_scratch_settle(mount, inode, true, err) : rc;
}

struct gguf_quoted fs_saving_waiting_type(struct fs_mount *mount, const struct fs_inode *inode)
{
    struct gguf_quoted type = {""};
    pthread_mutex_lock(&mount->lock);
    const struct fs_slot *slot =
        inode->form == FS_TEXT ? fs_slot_find(mount, inode->parent, inode->name) : NULL;
    for (const struct fs_writer *writer = slot ? LIST_FIRST(&slot->writers) : NULL;
         writer && !type.text[0]; writer = LIST_NEXT(writer, among_writers))
        type = writer->type;
    if (inode->scratch)
        type = inode->scratch->type;
    pthread_mutex_unlock(&mount->lock);
    return type;
}

/* ---- ctl ---- */

int fs_saving_control(struct fs_mount *mount, struct fs_inode *inode, struct gguf_str lines,
                      struct gguf_error *err)
{
    /* It may take hours, for which edits must not wait. */
    if (inode->parent == mount->inodes.root && fs_is_pull(lines))
        return fs_origin_pull(mount->tree, err);
    struct fs_spot spot;
    int rc = fs_spot_of_inode(mount, inode, &spot, err);
    if (rc < 0)
        return rc;
    if (spot.slot->edits_model)
        fs_await_emptying(mount, NULL);
    fs_saving_lock(mount, spot.slot->edits_model);
    rc = fs_spot_resolve(&spot, err);
    if (rc == 0)
        rc = spot.file.kind ? fs_node_control(&spot.file, lines, err) : -ENOENT;
    /* Also after a failure, since earlier lines may have run. */
    pthread_mutex_lock(&mount->lock);
    fs_slot_overtake(spot.slot, NULL);
    pthread_mutex_unlock(&mount->lock);
    fs_saving_unlock(mount, spot.slot->edits_model);
    fs_spot_close(&spot);
    return rc;
}
