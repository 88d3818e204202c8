/* Inodes cannot carry a save that takes several calls: `rm K; cp new K` ends one inode and makes
 * another. A slot goes by the directory and the name instead. It is made when a request needs it,
 * and stays while it is held or has something to remember, as a removed key's tombstone has its
 * type and place.
 *
 * No timer ends a grace period. The times are compared with the clock when a slot is taken or a
 * save begins, which is also when idle slots are freed. */
#include "fs/fuse/saving/slot.h"

#include <stdlib.h>

enum {
    MAX_IDLE_SLOTS = 4096,
    MAX_FORMER_KEYS = 16 /* each pins a header */
};

static void destroy(struct fs_slot *slot)
{
    TAILQ_REMOVE(&slot->mount->saving->slots, slot, among_all);
    fs_inode_unref(&slot->mount->inodes, slot->dir, 1);
    fs_node_release(&slot->former);
    gguf_buf_free(&slot->guessed_text);
    free(slot->name);
    free(slot);
}

void fs_slots_close(struct fs_saving *saving)
{
    for (struct fs_slot *slot = TAILQ_FIRST(&saving->slots), *next; slot; slot = next) {
        next = TAILQ_NEXT(slot, among_all);
        destroy(slot);
    }
}

/* ---- Finding and forgetting ---- */

static void forget_absence(struct fs_slot *slot)
{
    slot->absence = FS_AS_IN_TREE;
    slot->type.text[0] = '\0';
    slot->place = SIZE_MAX;
    fs_node_release(&slot->former);
}

/* Removals are remembered while edits follow each other, however long `rm *; cp * .` takes. */
static void expire(struct fs_saving *saving)
{
    int64_t past = gguf_now_ns() - FS_GRACE_NS;
    bool is_quiet = saving->n_editing == 0 && saving->last_edit_ns <= past;
    size_t n_idle = 0, n_former = 0;
    for (struct fs_slot *slot = TAILQ_FIRST(&saving->slots), *next; slot; slot = next) {
        next = TAILQ_NEXT(slot, among_all);
        bool is_old = slot->absent_since_ns <= past;
        if (slot->former.kind && (is_old || ++n_former > MAX_FORMER_KEYS))
            fs_node_release(&slot->former);
        if ((slot->absence == FS_HIDDEN && is_old) || (slot->absence == FS_REMOVED && is_quiet))
            forget_absence(slot);
        bool is_worth_keeping = slot->absence != FS_AS_IN_TREE || slot->replaces_hidden ||
                                slot->is_emptied || slot->is_guessed || slot->former.kind;
        if (slot->n_holders == 0 && (!is_worth_keeping || ++n_idle > MAX_IDLE_SLOTS))
            destroy(slot);
    }
}

struct fs_slot *fs_slot_find(struct fs_mount *mount, const struct fs_inode *dir, const char *name)
{
    struct fs_slot *slot = TAILQ_FIRST(&mount->saving->slots);
    while (slot && (slot->dir != dir || strcmp(slot->name, name) != 0))
        slot = TAILQ_NEXT(slot, among_all);
    return slot;
}

struct fs_slot *fs_slot_hold(struct fs_mount *mount, struct fs_inode *dir, const char *name)
{
    expire(mount->saving);
    struct fs_slot *slot = fs_slot_find(mount, dir, name);
    if (slot) {
        TAILQ_REMOVE(&mount->saving->slots, slot, among_all);
    } else {
        char *copy = strdup(name);
        if (!copy || !(slot = malloc(sizeof *slot))) {
            free(copy);
            return NULL;
        }
        *slot = (struct fs_slot){mount, dir, copy, dir->attr.edits_model, .place = SIZE_MAX};
        dir->n_refs++;
    }
    TAILQ_INSERT_HEAD(&mount->saving->slots, slot, among_all);
    slot->n_holders++;
    return slot;
}

/* The name stops being new: the tree has it now, or nobody is left to make it. */
static void end_newness(const struct fs_slot *slot)
{
    struct fs_inode *inode = fs_inode_find(&slot->mount->inodes, slot->dir, slot->name);
    if (inode && !inode->scratch && !inode->transfer)
        fs_inode_set_extra(&slot->mount->inodes, inode, false);
}

void fs_slot_release(struct fs_slot *slot)
{
    if (--slot->n_holders > 0)
        return;
    end_newness(slot);
    if (slot->absence == FS_AS_IN_TREE &&
        (!slot->former.kind || fs_node_is_editable(&slot->former)))
        forget_absence(slot);
}

/* ---- Absences ---- */

void fs_slot_hide(struct fs_slot *slot)
{
    forget_absence(slot);
    slot->absence = FS_HIDDEN;
    slot->absent_since_ns = slot->mount->saving->last_hiding_ns = gguf_now_ns();
}

bool fs_slot_is_hidden(struct fs_mount *mount, const struct fs_inode *dir, const char *name)
{
    int64_t past = gguf_now_ns() - FS_GRACE_NS;
    if (mount->saving->last_hiding_ns <= past)
        return false;
    const struct fs_slot *slot = fs_slot_find(mount, dir, name);
    return slot && slot->absence == FS_HIDDEN && slot->absent_since_ns > past;
}

static size_t n_removed_before(const struct fs_saving *saving, size_t place)
{
    size_t count = 0;
    for (const struct fs_slot *slot = TAILQ_FIRST(&saving->slots); slot;
         slot = TAILQ_NEXT(slot, among_all))
        count += slot->absence == FS_REMOVED && slot->place < place;
    return count;
}

void fs_slot_remember(struct fs_slot *slot, const struct fs_node *key, bool may_return)
{
    forget_absence(slot);
    slot->absent_since_ns = gguf_now_ns();
    if (may_return)
        slot->former = fs_node_copy(key);
    if (!fs_node_is_editable(key))
        return;
    slot->type = fs_node_type(key);
    size_t place = key->index;
    for (size_t last = SIZE_MAX; place != last;) {
        last = place;
        place = key->index + n_removed_before(slot->mount->saving, place + 1);
    }
    slot->place = place;
    slot->absence = FS_REMOVED;
    slot->undo_step = key->undo_step;
}

bool fs_slot_reappear(struct fs_slot *slot, bool is_in_tree)
{
    if (slot->absence == FS_AS_IN_TREE)
        return false;
    if (slot->absence == FS_HIDDEN || is_in_tree) {
        forget_absence(slot);
        return false;
    }
    slot->absence = FS_AS_IN_TREE;
    slot->place -= GGUF_MIN(slot->place, n_removed_before(slot->mount->saving, slot->place));
    return true;
}

/* ---- Writers ---- */

void fs_writer_join(struct fs_writer *writer, struct fs_slot *slot)
{
    writer->slot = slot;
    slot->n_holders++;
    LIST_INSERT_HEAD(&slot->writers, writer, among_writers);
}

void fs_writer_leave(struct fs_writer *writer)
{
    LIST_REMOVE(writer, among_writers);
    pthread_cond_broadcast(&writer->slot->mount->saving->progress);
    fs_slot_release(writer->slot);
    writer->slot = NULL;
}

void fs_writer_set_state(struct fs_writer *writer, int state)
{
    if (writer->state == FS_TRUNCATED)
        pthread_cond_broadcast(&writer->slot->mount->saving->progress);
    writer->state = state;
}

/* metadata.json and ctl. */
static bool stands_for_all_keys(const struct fs_slot *slot)
{
    return slot->dir == slot->mount->inodes.root;
}

static void overtake_one(struct fs_slot *slot, const struct fs_writer *winner)
{
    for (struct fs_writer *writer = LIST_FIRST(&slot->writers); writer;
         writer = LIST_NEXT(writer, among_writers)) {
        if (writer == winner)
            continue;
        writer->is_provisional = false;
        writer->is_overtaken = true;
        if (writer->state == FS_TRUNCATED && !writer->is_new)
            fs_writer_set_state(writer, FS_CLEAN);
    }
    slot->replaces_hidden = slot->is_emptied = slot->is_guessed = false;
    gguf_buf_free(&slot->guessed_text);
    fs_node_release(&slot->former);
}

void fs_slot_overtake(struct fs_slot *slot, const struct fs_writer *writer)
{
    for (struct fs_slot *other = TAILQ_FIRST(&slot->mount->saving->slots); other;
         other = TAILQ_NEXT(other, among_all))
        if (other == slot || (slot->edits_model && other->edits_model &&
                              (stands_for_all_keys(slot) || stands_for_all_keys(other))))
            overtake_one(other, writer);
    end_newness(slot);
}

/* Until when the last close of a truncated draft is expected. */
static int64_t find_deadline(const struct fs_saving *saving, const struct fs_slot *only)
{
    int64_t deadline = 0;
    for (const struct fs_slot *slot = TAILQ_FIRST(&saving->slots); slot;
         slot = TAILQ_NEXT(slot, among_all))
        for (const struct fs_writer *writer = LIST_FIRST(&slot->writers); writer;
             writer = LIST_NEXT(writer, among_writers))
            if (writer->state == FS_TRUNCATED && (only ? slot == only : slot->edits_model))
                deadline = GGUF_MAX(deadline, writer->awaited_until_ns);
    return deadline;
}

static void await_progress(struct fs_mount *mount, int64_t deadline)
{
    gguf_wait_until(&mount->saving->progress, &mount->lock, deadline);
}

void fs_await_emptying(struct fs_mount *mount, const struct fs_slot *slot)
{
    pthread_mutex_lock(&mount->lock);
    /* A draft that keeps being flushed must not hold others up for ever. */
    int64_t limit = gguf_now_ns() + FS_GRACE_NS;
    for (;;) {
        int64_t deadline = find_deadline(mount->saving, slot);
        deadline = deadline == INT64_MAX ? gguf_now_ns() + FS_GRACE_NS : GGUF_MIN(deadline, limit);
        if (deadline <= gguf_now_ns())
            break;
        await_progress(mount, deadline);
    }
    pthread_mutex_unlock(&mount->lock);
}

/* ---- Locks and loans ---- */

bool fs_saving_begin_loans(struct fs_mount *mount)
{
    pthread_mutex_lock(&mount->lock);
    bool may_lend = mount->saving->n_editing == 0;
    mount->saving->n_lenders += may_lend;
    pthread_mutex_unlock(&mount->lock);
    return may_lend;
}

void fs_saving_end_loans(struct fs_mount *mount, bool has_lent)
{
    pthread_mutex_lock(&mount->lock);
    mount->saving->n_lenders--;
    /* Twice, since the kernel starts counting when the reader wakes, and counts in ticks. */
    if (has_lent)
        mount->saving->lent_until_ns = gguf_now_ns() + 2 * FS_LOAN_NS;
    pthread_cond_broadcast(&mount->saving->progress);
    pthread_mutex_unlock(&mount->lock);
}

void fs_saving_lock(struct fs_mount *mount, bool edits_model)
{
    struct fs_saving *saving = mount->saving;
    pthread_mutex_lock(&mount->lock);
    expire(saving);
    saving->n_editing += edits_model;
    while (edits_model && saving->n_lenders > 0)
        pthread_cond_wait(&saving->progress, &mount->lock);
    while (edits_model && saving->lent_until_ns > gguf_now_ns())
        await_progress(mount, saving->lent_until_ns);
    pthread_mutex_unlock(&mount->lock);
    pthread_mutex_lock(edits_model ? &saving->model_lock : &saving->infer_lock);
}

void fs_saving_unlock(struct fs_mount *mount, bool edits_model)
{
    struct fs_saving *saving = mount->saving;
    pthread_mutex_lock(&mount->lock);
    saving->n_editing -= edits_model;
    if (edits_model)
        saving->last_edit_ns = gguf_now_ns();
    pthread_mutex_unlock(&mount->lock);
    pthread_mutex_unlock(edits_model ? &saving->model_lock : &saving->infer_lock);
}
