/* When a draft is saved or taken back. The static functions that save hold a save lock. */
#include "fs/fuse/saving/flush.h"

#include "fs/fuse/saving/scratch.h"

static int restore(const struct fs_node *original, const struct fs_spot *spot,
                   struct gguf_error *err)
{
    if (!original->kind)
        return spot->file.kind ? fs_node_remove(&spot->file, err) : 0;
    if (original->kind->text.copy)
        return original->kind->text.copy(original, &spot->dir, err);
    struct gguf_buf text = {0};
    int rc = original->kind->text.render(original, &text, err);
    if (rc == 0 && spot->file.kind)
        rc = spot->file.kind->text.save(&spot->file, gguf_buf_str(&text), err);
    gguf_buf_free(&text);
    return rc;
}

/* Rule 2. */
static void take_back(struct fs_draft *draft, struct fs_spot *spot)
{
    struct gguf_error err = {""};
    spot->dir.undo_step = spot->file.undo_step = draft->undo_step;
    spot->dir.type = spot->file.type = NULL;
    if (restore(&draft->original, spot, &err) < 0) {
        fs_inode_report(draft->mount, draft->inode, NULL, &err);
        return;
    }
    pthread_mutex_lock(&draft->mount->lock);
    draft->writer.is_provisional = false;
    fs_slot_overtake(spot->slot, &draft->writer);
    pthread_mutex_unlock(&draft->mount->lock);
}

static int save_at(struct fs_draft *draft, struct fs_spot *spot, bool is_final,
                   struct gguf_error *err)
{
    struct fs_save save = fs_draft_as_save(draft);
    int rc = fs_spot_save(spot, &save, err);
    if (rc < 0)
        return rc;
    /* What was appended stays, since others may have appended after it. */
    bool is_provisional = !is_final && !draft->only_appends;
    if (!save.former || !is_provisional) {
        fs_node_release(&draft->original);
        if (is_provisional)
            draft->original = fs_node_copy(&spot->file);
        draft->original.type = NULL;
    }
    draft->n_saved = save.text.n_bytes;
    pthread_mutex_lock(&draft->mount->lock);
    draft->writer.is_provisional = is_provisional;
    draft->writer.type.text[0] = '\0';
    pthread_mutex_unlock(&draft->mount->lock);
    return 0;
}

static int save_or_take_back(struct fs_draft *draft, bool is_final, struct gguf_error *err)
{
    struct fs_spot spot;
    int rc = fs_draft_resolve(draft, true, &spot, err);
    struct fs_writer writer = fs_draft_writer(draft);
    /* Creating a file is no reason to empty what another has saved there since. */
    bool is_moot = writer.state == FS_TRUNCATED && writer.is_new && spot.file.kind;
    if (draft->refusal < 0)
        rc = draft->refusal;
    else if (rc == 0 && !is_moot)
        rc = save_at(draft, &spot, is_final, err);
    if (rc < 0 && spot.dir.kind && writer.is_provisional)
        take_back(draft, &spot);

    pthread_mutex_lock(&draft->mount->lock);
    if (writer.state == FS_TRUNCATED && !is_moot) {
        spot.slot->is_emptied = true;
        spot.slot->undo_step = draft->undo_step;
    }
    fs_writer_set_state(&draft->writer, FS_CLEAN);
    pthread_mutex_unlock(&draft->mount->lock);
    fs_spot_close(&spot);
    return rc;
}

/* Returns the state that it had. */
static int await_close_until(struct fs_draft *draft, int64_t deadline_ns)
{
    pthread_mutex_lock(&draft->mount->lock);
    draft->writer.awaited_until_ns = deadline_ns;
    int state = draft->writer.state;
    pthread_mutex_unlock(&draft->mount->lock);
    return state;
}

int fs_draft_flush(struct fs_draft *draft, bool is_final, struct gguf_error *err)
{
    struct fs_mount *mount = draft->mount;
    pthread_mutex_lock(&draft->lock);
    if (!draft->buffer) {
        draft->outcome = fs_scratch_settle(mount, draft->inode, false, err);
    } else if (await_close_until(draft, gguf_now_ns() + FS_GRACE_NS) == FS_WRITTEN) {
        fs_saving_lock(mount, draft->edits_model);
        draft->outcome = save_or_take_back(draft, is_final, err);
        fs_saving_unlock(mount, draft->edits_model);
    } else if (is_final && draft->outcome == 0 && fs_draft_writer(draft).state == FS_CLEAN) {
        pthread_mutex_lock(&mount->lock);
        draft->writer.is_provisional = false;
        pthread_mutex_unlock(&mount->lock);
    }
    int rc = draft->outcome;
    pthread_mutex_unlock(&draft->lock);
    return rc;
}

void fs_draft_finish(struct fs_draft *draft)
{
    struct fs_mount *mount = draft->mount;
    struct gguf_error err = {""};
    int rc = 0;
    pthread_mutex_lock(&draft->lock);
    if (!draft->buffer) {
        rc = draft->writes ? fs_scratch_settle(mount, draft->inode, true, &err) : 0;
    } else if (await_close_until(draft, INT64_MAX) != FS_CLEAN) {
        fs_saving_lock(mount, draft->edits_model);
        /* It may have been overtaken meanwhile. */
        if (fs_draft_writer(draft).state != FS_CLEAN)
            rc = save_or_take_back(draft, true, &err);
        fs_saving_unlock(mount, draft->edits_model);
    }
    pthread_mutex_unlock(&draft->lock);
    if (rc < 0)
        fs_inode_report(mount, draft->inode, NULL, &err);
}

/* One that was flushed and not written, so that only the news of its last close is missing. */
static struct fs_draft *find_closed(const struct fs_saving *saving)
{
    for (struct fs_slot *slot = TAILQ_FIRST(&saving->slots); slot;
         slot = TAILQ_NEXT(slot, among_all))
        for (struct fs_writer *writer = LIST_FIRST(&slot->writers); writer;
             writer = LIST_NEXT(writer, among_writers))
            if (writer->state == FS_TRUNCATED && writer->awaited_until_ns > 0)
                return (struct fs_draft *)writer;
    return NULL;
}

void fs_drafts_finish_closed(struct fs_mount *mount)
{
    for (struct fs_draft *draft; (draft = find_closed(mount->saving));)
        fs_draft_finish(draft);
}
