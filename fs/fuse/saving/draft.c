/* A draft works on one of two texts. Usually it has its own, made at the open, so that nobody sees
 * half a save. A draft of a scratch file has none and works on that file's, which all who open it
 * share, as on a disk. If the scratch file is renamed onto a key meanwhile, the draft goes on as a
 * clean one of the key, so that its close does not save a second time.
 *
 * A shell ignores a failed close, so the text is checked at each write, from `n_checked` on. A
 * refusal sticks, or the close would save a text that lacks a part. */
#include "fs/fuse/saving/draft.h"

#include <stdlib.h>

#include "fs/fuse/resolve.h"
#include "fs/fuse/saving/scratch.h"
#include "fs/tree/root.h"
#include "gguf/store/store.h"

static struct gguf_str text_of(const struct fs_draft *draft)
{
    return fs_buffer_text(draft->buffer);
}

struct fs_writer fs_draft_writer(const struct fs_draft *draft)
{
    pthread_mutex_lock(&draft->mount->lock);
    struct fs_writer writer = draft->writer;
    pthread_mutex_unlock(&draft->mount->lock);
    return writer;
}

static void set_state(struct fs_draft *draft, int state)
{
    pthread_mutex_lock(&draft->mount->lock);
    fs_writer_set_state(&draft->writer, state);
    pthread_mutex_unlock(&draft->mount->lock);
}

/* ---- Loading ---- */

/* Rule 1: put what is not yet saved behind the text that the file has now. */
static int catch_up(struct fs_draft *draft, const struct fs_spot *spot, struct gguf_error *err)
{
    struct fs_slot *slot = spot->slot;
    struct fs_buffers *all = &draft->mount->saving->buffers;
    struct fs_buffer *buffer = NULL;
    struct gguf_buf guessed = {0};
    pthread_mutex_lock(&draft->mount->lock);
    if (gguf_str_ends(gguf_buf_str(&slot->guessed_text), "\n"))
        gguf_buf_put(&guessed, gguf_buf_str(&slot->guessed_text));
    bool is_as_rendered = !slot->is_emptied && guessed.n_bytes == 0;
    if (slot->is_emptied && slot->undo_step)
        draft->undo_step = slot->undo_step;
    pthread_mutex_unlock(&draft->mount->lock);

    int rc = fs_buffer_new(all, is_as_rendered ? &spot->file : &(struct fs_node){0}, &buffer, err);
    if (rc == 0)
        rc = fs_buffer_write(&buffer, 0, gguf_buf_str(&guessed), err);
    size_t n_saved = rc == 0 ? fs_buffer_text(buffer).n_bytes : 0;
    if (rc == 0 && draft->buffer) {
        struct gguf_str old = text_of(draft);
        struct gguf_str unsaved = {old.bytes + draft->n_saved, old.n_bytes - draft->n_saved};
        rc = fs_buffer_write(&buffer, n_saved, unsaved, err);
    }
    if (rc == 0) {
        GGUF_SWAP(draft->buffer, buffer);
        draft->n_checked = draft->n_saved = n_saved;
    }
    fs_buffer_unref(buffer);
    gguf_buf_free(&guessed);
    return rc;
}

static int load_to_read(struct fs_draft *draft, struct gguf_error *err)
{
    struct fs_mount *mount = draft->mount;
    /* Asked first: a new key is in the tree before it stops being an extra. */
    pthread_mutex_lock(&mount->lock);
    bool is_new = draft->inode->is_extra;
    pthread_mutex_unlock(&mount->lock);
    struct fs_node node;
    int rc = fs_inode_resolve(mount, draft->inode, NULL, &node, err);
    if (node.kind == &fs_errors_kind)
        fs_scratch_report(mount);
    if (rc == 0 || (rc == -ENOENT && is_new))
        rc = fs_buffer_new(&mount->saving->buffers, &node, &draft->buffer, err);
    fs_node_release(&node);
    return rc;
}

/* The draft has joined the spot's slot. */
static int load_to_write(struct fs_draft *draft, const struct fs_spot *spot, int flags,
                         struct gguf_error *err)
{
    struct fs_mount *mount = draft->mount;
    int rc = spot->file.kind ? fs_tree_check_writable(mount->tree, spot->file.kind, err) : 0;
    if (rc < 0)
        return rc;
    draft->edits_model = spot->slot->edits_model;
    draft->only_appends = !(flags & O_TRUNC);
    if (draft->only_appends && (flags & O_APPEND))
        return catch_up(draft, spot, err);
    const struct fs_node *source = draft->only_appends ? &spot->file : &(struct fs_node){0};
    rc = fs_buffer_new(&mount->saving->buffers, source, &draft->buffer, err);
    if (rc == 0)
        draft->n_checked = draft->n_saved = text_of(draft).n_bytes;
    return rc;
}

static int open_to_write(struct fs_draft *draft, int flags, struct gguf_error *err)
{
    struct fs_mount *mount = draft->mount;
    struct fs_writer *writer = &draft->writer;
    struct fs_spot spot;
    int rc = fs_spot_of_inode(mount, draft->inode, &spot, err);
    if (rc < 0)
        return rc;
    struct fs_slot *slot = spot.slot;
    if ((flags & (O_APPEND | O_TRUNC)) == O_APPEND)
        fs_await_emptying(mount, slot);

    /* It joins before it looks, so that it misses no save. */
    pthread_mutex_lock(&mount->lock);
    fs_writer_join(writer, slot);
    writer->state = flags & O_TRUNC ? FS_TRUNCATED : FS_CLEAN;
    writer->is_new = (draft->inode->is_extra && !draft->inode->scratch) ||
                     (slot->is_guessed && slot->is_emptied);
    if (writer->is_new)
        writer->type = slot->type;
    bool is_new = writer->is_new;
    pthread_mutex_unlock(&mount->lock);

    rc = fs_spot_resolve(&spot, err);
    if (rc == 0)
        rc = spot.file.kind || is_new ? load_to_write(draft, &spot, flags, err) : -ENOENT;
    if (rc < 0) {
        pthread_mutex_lock(&mount->lock);
        fs_writer_leave(writer);
        writer->state = FS_CLEAN;
        pthread_mutex_unlock(&mount->lock);
    }
    fs_spot_close(&spot);
    return rc;
}

static int load(struct fs_draft *draft, int flags, struct gguf_error *err)
{
    return draft->writes ? open_to_write(draft, flags, err) : load_to_read(draft, err);
}

/* ---- Opening and closing ---- */

static struct fs_draft *draft_new(struct fs_mount *mount, struct fs_inode *inode, bool writes)
{
    struct fs_draft *draft = malloc(sizeof *draft);
    if (!draft)
        return NULL;
    *draft = (struct fs_draft){.mount = mount,
                               .inode = inode,
                               .writes = writes,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .undo_step = gguf_store_new_group(mount->tree->store)};
    pthread_mutex_lock(&mount->lock);
    inode->n_refs++;
    inode->n_drafts++;
    pthread_mutex_unlock(&mount->lock);
    return draft;
}

static int hand_over(struct fs_draft *draft, int rc, struct fs_draft **out)
{
    if (rc < 0)
        fs_draft_free(draft);
    else
        *out = draft;
    return rc == -ENOENT ? -ESTALE : rc;
}

int fs_draft_open(struct fs_mount *mount, struct fs_inode *inode, int flags, struct fs_draft **out,
                  struct gguf_error *err)
{
    struct fs_draft *draft =
        draft_new(mount, inode, (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC));
    if (!draft)
        return gguf_fail_memory(err);
    pthread_mutex_lock(&mount->lock);
    bool is_scratch = inode->scratch != NULL;
    /* The caller found it under the key's name, and must not save into the key's backup. */
    bool is_stale = is_scratch && inode->scratch->is_set_aside && draft->writes;
    pthread_mutex_unlock(&mount->lock);
    if (is_stale)
        return hand_over(draft, -ESTALE, out);
    int rc = !is_scratch       ? load(draft, flags, err)
             : flags & O_TRUNC ? fs_draft_resize(draft, 0, err)
                               : 0;
    return hand_over(draft, rc, out);
}

int fs_draft_create(struct fs_spot *spot, struct fs_inode *inode, int flags, struct fs_draft **out,
                    struct gguf_error *err)
{
    struct fs_slot *slot = spot->slot;
    struct fs_draft *draft = draft_new(slot->mount, inode, true);
    if (!draft)
        return gguf_fail_memory(err);
    pthread_mutex_lock(&slot->mount->lock);
    draft->writer = (struct fs_writer){.state = FS_TRUNCATED,
                                       .is_new = !spot->file.kind,
                                       .is_provisional = slot->former.kind != NULL,
                                       .type = slot->type};
    fs_writer_join(&draft->writer, slot);
    if (slot->former.kind)
        draft->undo_step = slot->undo_step;
    GGUF_SWAP(draft->original, slot->former);
    pthread_mutex_unlock(&slot->mount->lock);
    return hand_over(draft, load_to_write(draft, spot, flags & O_APPEND ? O_APPEND : O_TRUNC, err),
                     out);
}

void fs_draft_free(struct fs_draft *draft)
{
    if (!draft)
        return;
    struct fs_mount *mount = draft->mount;
    pthread_mutex_lock(&mount->lock);
    if (draft->writer.slot)
        fs_writer_leave(&draft->writer);
    draft->inode->n_drafts--;
    fs_inode_unref(&mount->inodes, draft->inode, 1);
    pthread_mutex_unlock(&mount->lock);
    fs_node_release(&draft->original);
    fs_buffer_unref(draft->buffer);
    free(draft);
}

/* ---- Reading and writing ---- */

/* Lock and give the text to work on: the scratch file's, or the draft's own. Call leave anyway. */
static int enter(struct fs_draft *draft, struct fs_buffer ***buffer, struct gguf_error *err)
{
    pthread_mutex_lock(&draft->lock);
    *buffer = &draft->buffer;
    if (draft->buffer)
        return 0;
    pthread_mutex_lock(&draft->mount->lock);
    if (draft->inode->scratch) {
        *buffer = &draft->inode->scratch->buffer;
        return 0;
    }
    pthread_mutex_unlock(&draft->mount->lock);
    /* It was opened as a scratch file, which has since been saved. */
    return load(draft, 0, err);
}

static void leave(struct fs_draft *draft, struct fs_buffer **buffer, bool has_written)
{
    if (buffer != &draft->buffer) {
        draft->inode->attr.n_bytes = fs_buffer_text(*buffer).n_bytes;
        if (has_written)
            fs_attr_touch(&draft->inode->attr);
        pthread_mutex_unlock(&draft->mount->lock);
    }
    pthread_mutex_unlock(&draft->lock);
}

uint64_t fs_draft_size(struct fs_draft *draft)
{
    struct fs_buffer **buffer;
    struct gguf_error ignored;
    uint64_t n_bytes = enter(draft, &buffer, &ignored) == 0 ? fs_buffer_text(*buffer).n_bytes : 0;
    leave(draft, buffer, false);
    return n_bytes;
}

int fs_draft_read(struct fs_draft *draft, uint64_t offset, size_t max_bytes, struct gguf_buf *part,
                  struct gguf_error *err)
{
    struct fs_buffer **buffer;
    int rc = enter(draft, &buffer, err);
    struct gguf_str text = rc == 0 ? fs_buffer_text(*buffer) : (struct gguf_str){0};
    if (offset < text.n_bytes)
        gguf_buf_append(part, text.bytes + offset, GGUF_MIN(max_bytes, text.n_bytes - offset));
    leave(draft, buffer, false);
    return rc < 0 ? rc : gguf_buf_check(part, err);
}

struct fs_save fs_draft_as_save(const struct fs_draft *draft)
{
    struct fs_writer writer = fs_draft_writer(draft);
    return (struct fs_save){.text = text_of(draft),
                            .type = writer.type,
                            .undo_step = draft->undo_step,
                            .is_new = writer.is_new,
                            .former = writer.is_provisional ? &draft->original : NULL,
                            .writer = &draft->writer};
}

int fs_draft_resolve(struct fs_draft *draft, bool is_saving, struct fs_spot *spot,
                     struct gguf_error *err)
{
    pthread_mutex_lock(&draft->mount->lock);
    bool is_overtaken = draft->writer.is_overtaken;
    draft->writer.is_overtaken = false;
    pthread_mutex_unlock(&draft->mount->lock);
    *spot = fs_spot_of_writer(draft->mount, &draft->writer);
    int rc = fs_spot_resolve(spot, err);
    if (rc < 0 || !draft->only_appends)
        return rc;
    /* The file may also have been emptied, or changed by the engine. But a last line that the
     * draft has not finished would be split by reading it back. */
    bool has_open_line = draft->n_saved > 0 && text_of(draft).bytes[draft->n_saved - 1] != '\n';
    return is_overtaken || (is_saving && !has_open_line) ? catch_up(draft, spot, err) : 0;
}

static int write_own(struct fs_draft *draft, uint64_t offset, struct gguf_str bytes,
                     struct gguf_error *err)
{
    set_state(draft, FS_WRITTEN);
    draft->only_appends &= offset == FS_DRAFT_END;
    struct fs_spot spot;
    int rc = fs_draft_resolve(draft, false, &spot, err);
    size_t n_before = text_of(draft).n_bytes;
    offset = offset == FS_DRAFT_END ? n_before : offset;
    if (offset < draft->n_checked)
        draft->n_checked = 0;
    if (rc == 0)
        rc = fs_buffer_write(&draft->buffer, offset, bytes, err);
    /* Text that is patched in the middle, or has a gap, may pass through states that are wrong. */
    if (rc == 0 && offset <= n_before && offset + bytes.n_bytes >= n_before) {
        struct fs_save save = fs_draft_as_save(draft);
        rc = fs_spot_check(&spot, &save, draft->n_checked, err);
        draft->n_checked = save.text.n_bytes;
    }
    fs_spot_close(&spot);
    return rc;
}

int fs_draft_write(struct fs_draft *draft, uint64_t offset, struct gguf_str bytes,
                   struct gguf_error *err)
{
    struct fs_buffer **buffer;
    int rc = enter(draft, &buffer, err);
    if (rc == 0 && buffer != &draft->buffer)
        rc = fs_buffer_write(buffer, offset == FS_DRAFT_END ? draft->inode->attr.n_bytes : offset,
                             bytes, err);
    else if (rc == 0 && (rc = draft->refusal) == 0)
        rc = draft->refusal = write_own(draft, offset, bytes, err);
    leave(draft, buffer, true);
    return rc;
}

int fs_draft_resize(struct fs_draft *draft, uint64_t n_bytes, struct gguf_error *err)
{
    struct fs_buffer **buffer;
    int rc = enter(draft, &buffer, err);
    if (rc == 0)
        rc = fs_buffer_resize(buffer, n_bytes, err);
    if (rc == 0 && buffer == &draft->buffer) {
        set_state(draft, FS_WRITTEN);
        draft->only_appends = false;
        draft->n_checked = 0;
        draft->refusal = n_bytes == 0 ? 0 : draft->refusal;
    }
    leave(draft, buffer, true);
    return rc;
}
