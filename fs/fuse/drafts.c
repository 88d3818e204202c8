/* Drafts of text files, and when they are saved. */
#include "fs/fuse/drafts.h"

#include <stdlib.h>

#include "fs/fuse/inodes.h"
#include "fs/fuse/scratch.h"
#include "fs/tree/root.h"
#include "gguf/store/store.h"

struct fs_draft {
    struct fs_mount *mount;
    struct fs_inode *inode;
    pthread_mutex_t lock;
    struct fs_node original; /* what a refusal leaves; {0} for a new key */
    uint64_t undo_step;
    struct gguf_buf text;
    size_t n_checked;
    size_t n_saved;    /* while it only appends: the length of what the file has already */
    bool only_appends; /* then it adds to whatever others have saved meanwhile */
    bool is_loaded;
    bool is_dirty;
    bool may_create;
    bool has_replaced; /* the tree does not have the original at present */
    int refusal;       /* of a write */
    int outcome;       /* of the latest save */
};

/* ---- Opening and closing ---- */

static int load(struct fs_draft *draft, bool writes, bool empties, struct gguf_error *err)
{
    struct fs_mount *mount = draft->mount;
    struct fs_node node;
    int rc = fs_inode_resolve(mount, draft->inode, NULL, &node, err);
    if (rc == -ENOENT && draft->may_create) {
        draft->is_loaded = true;
        return 0;
    }
    if (rc < 0)
        return rc;
    fs_node_release(&draft->original);
    draft->original = node;
    if (writes)
        rc = fs_tree_check_writable(mount->tree, node.kind, err);
    if (node.kind == &fs_errors_kind)
        fs_scratch_report(mount);
    if (rc == 0 && !empties)
        rc = fs_text_render(mount, &node, &draft->text, err);
    draft->n_checked = draft->n_saved = draft->text.n_bytes;
    draft->only_appends = !empties;
    draft->is_loaded = rc == 0;
    return rc;
}

static uint64_t newest_generation(struct fs_mount *mount)
{
    struct gguf_snapshot *snapshot = gguf_store_snapshot(mount->tree->store);
    uint64_t generation = snapshot->generation;
    gguf_snapshot_unref(snapshot);
    return generation;
}

/* The release of `: > KEY` may arrive before or after the next open. The caller holds the lock. */
static uint64_t step_of_emptying(const struct fs_inode *inode, uint64_t generation)
{
    if (inode->emptier)
        return inode->emptier->undo_step;
    return inode->emptied_generation >= generation ? inode->emptied_step : 0;
}

int fs_draft_open(struct fs_mount *mount, struct fs_inode *inode, int flags,
                  const struct fs_node *former, struct fs_draft **out, struct gguf_error *err)
{
    struct fs_draft *draft = malloc(sizeof *draft);
    if (!draft)
        return gguf_fail_memory(err);
    *draft = (struct fs_draft){.mount = mount, .inode = inode, .lock = PTHREAD_MUTEX_INITIALIZER};
    draft->undo_step = former ? former->undo_step : gguf_store_new_group(mount->tree->store);
    if (former)
        draft->original = fs_node_copy(former);
    draft->has_replaced = former != NULL;
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & O_TRUNC);
    uint64_t generation = newest_generation(mount);

    pthread_mutex_lock(&mount->lock);
    inode->n_refs++;
    inode->n_drafts++;
    draft->may_create = inode->is_extra && !inode->is_scratch;
    uint64_t emptied_step = writes && (flags & O_APPEND) ? step_of_emptying(inode, generation) : 0;
    if (emptied_step && !former)
        draft->undo_step = emptied_step;
    bool empties = (flags & O_TRUNC) || emptied_step;
    bool was_scratch = inode->is_scratch;
    if (empties && was_scratch) {
        fs_text_free(mount, &inode->scratch);
        fs_scratch_touch(inode);
    } else if (empties) {
        inode->emptier = draft;
    }
    pthread_mutex_unlock(&mount->lock);

    int rc = was_scratch ? 0 : load(draft, writes, empties, err);
    if (rc < 0)
        fs_draft_free(draft);
    else
        *out = draft;
    return rc;
}

void fs_draft_free(struct fs_draft *draft)
{
    if (!draft)
        return;
    struct fs_mount *mount = draft->mount;
    struct fs_inode *inode = draft->inode;
    pthread_mutex_lock(&mount->lock);
    if (inode->emptier == draft)
        inode->emptier = NULL;
    if (--inode->n_drafts == 0 && !inode->is_scratch)
        fs_inode_set_extra(mount, inode, false);
    fs_inode_unref_locked(mount, inode, 1);
    pthread_mutex_unlock(&mount->lock);
    fs_node_release(&draft->original);
    fs_text_free(mount, &draft->text);
    free(draft);
}

/* ---- Reading and writing ---- */

/* Lock and give the text to work on: the scratch file's, or the draft's own. Call leave anyway. */
static int enter(struct fs_draft *draft, bool writes, struct gguf_buf **text,
                 struct gguf_error *err)
{
    pthread_mutex_lock(&draft->lock);
    pthread_mutex_lock(&draft->mount->lock);
    *text = draft->inode->is_scratch ? &draft->inode->scratch : &draft->text;
    if (draft->inode->is_scratch)
        return 0;
    if (writes && draft->inode->emptier == draft)
        draft->inode->emptier = NULL;
    pthread_mutex_unlock(&draft->mount->lock);
    /* It was opened as a scratch file, which has since been renamed onto a key. */
    return draft->is_loaded ? 0 : load(draft, writes, false, err);
}

static void leave(struct fs_draft *draft, bool has_written, const struct gguf_buf *text)
{
    if (text != &draft->text) {
        if (has_written)
            fs_scratch_touch(draft->inode);
        pthread_mutex_unlock(&draft->mount->lock);
    }
    pthread_mutex_unlock(&draft->lock);
}

uint64_t fs_draft_size(struct fs_draft *draft)
{
    struct gguf_buf *text;
    struct gguf_error ignored;
    enter(draft, false, &text, &ignored);
    uint64_t n_bytes = text->n_bytes;
    leave(draft, false, text);
    return n_bytes;
}

int fs_draft_read(struct fs_draft *draft, uint64_t offset, size_t max_bytes, struct gguf_buf *part,
                  struct gguf_error *err)
{
    struct gguf_buf *text;
    int rc = enter(draft, false, &text, err);
    if (rc == 0 && offset < text->n_bytes)
        gguf_buf_append(part, text->bytes + offset, GGUF_MIN(max_bytes, text->n_bytes - offset));
    leave(draft, false, text);
    return rc < 0 ? rc : gguf_buf_check(part, err);
}

/* The directory and the name that the file has now. The caller releases both, in any case. */
static int locate(const struct fs_draft *draft, struct fs_node *dir, struct gguf_buf *name,
                  struct gguf_error *err)
{
    struct fs_mount *mount = draft->mount;
    pthread_mutex_lock(&mount->lock);
    struct fs_inode *parent = draft->inode->parent;
    parent->n_refs++;
    gguf_buf_puts(name, draft->inode->name);
    pthread_mutex_unlock(&mount->lock);
    int rc = fs_inode_resolve(mount, parent, NULL, dir, err);
    fs_inode_unref(mount, parent, 1);
    dir->undo_step = draft->undo_step;
    return rc < 0 ? rc : gguf_buf_check(name, err);
}

static int check_new(const struct fs_draft *draft, struct gguf_error *err)
{
    struct fs_node dir;
    struct gguf_buf file_name = {0}, name = {0};
    int rc = locate(draft, &dir, &file_name, err);
    if (rc == 0) {
        fs_name_unescape(file_name.bytes, &name);
        struct fs_new_file file = {.name = gguf_buf_str(&name)};
        rc = dir.kind->directory.check_file(&file, gguf_buf_str(&draft->text), draft->n_checked,
                                            err);
    }
    gguf_buf_free(&name);
    gguf_buf_free(&file_name);
    fs_node_release(&dir);
    return rc;
}

static int check(struct fs_draft *draft, struct gguf_error *err)
{
    const struct fs_node *node = &draft->original;
    int rc = 0;
    if (!node->kind)
        rc = check_new(draft, err);
    else if (node->kind->text.check)
        rc = node->kind->text.check(node, gguf_buf_str(&draft->text), draft->n_checked, err);
    draft->n_checked = draft->text.n_bytes;
    return rc;
}

static int write_own(struct fs_draft *draft, uint64_t offset, struct gguf_str bytes,
                     struct gguf_error *err)
{
    size_t n_before = draft->text.n_bytes;
    draft->is_dirty = true;
    if (offset < draft->n_checked)
        draft->n_checked = 0;
    int rc = fs_text_write(draft->mount, &draft->text, offset, bytes, err);
    /* Text that is patched in the middle, or has a gap, may pass through states that are wrong. */
    bool is_at_end = offset <= n_before && offset + bytes.n_bytes >= n_before;
    return rc == 0 && is_at_end ? check(draft, err) : rc;
}

int fs_draft_write(struct fs_draft *draft, uint64_t offset, struct gguf_str bytes,
                   struct gguf_error *err)
{
    struct gguf_buf *text;
    int rc = enter(draft, true, &text, err);
    draft->only_appends &= offset == FS_DRAFT_END;
    if (offset == FS_DRAFT_END)
        offset = text->n_bytes;
    if (rc == 0 && text != &draft->text)
        rc = fs_text_write(draft->mount, text, offset, bytes, err);
    else if (rc == 0 && (rc = draft->refusal) == 0)
        rc = draft->refusal = write_own(draft, offset, bytes, err);
    leave(draft, true, text);
    return rc;
}

int fs_draft_resize(struct fs_draft *draft, uint64_t n_bytes, struct gguf_error *err)
{
    struct gguf_buf *text;
    int rc = enter(draft, true, &text, err);
    if (rc == 0)
        rc = fs_text_resize(draft->mount, text, n_bytes, err);
    if (rc == 0 && text == &draft->text) {
        draft->is_dirty = true;
        draft->only_appends = false;
        draft->n_checked = 0;
        draft->refusal = n_bytes == 0 ? 0 : draft->refusal;
    }
    leave(draft, true, text);
    return rc;
}

/* ---- Saving. The static functions run between fs_edit_begin and fs_edit_end. ---- */

static int append_to(const struct fs_node *node, struct gguf_str more, struct gguf_error *err)
{
    struct gguf_buf text = {0};
    int rc = node->kind->text.render(node, &text, err);
    gguf_buf_put(&text, more);
    if (rc == 0)
        rc = gguf_buf_check(&text, err);
    if (rc == 0)
        rc = node->kind->text.save(node, gguf_buf_str(&text), err);
    gguf_buf_free(&text);
    return rc;
}

/* Give the file this text, or add it; NULL removes the file. */
static int store(const struct fs_draft *draft, const struct gguf_str *text, bool appends,
                 struct gguf_error *err)
{
    struct fs_node node;
    struct gguf_buf name = {0};
    int rc = locate(draft, &node, &name, err);
    if (rc < 0)
        goto out;
    const struct fs_node *former = draft->original.kind ? &draft->original : NULL;
    rc = fs_node_descend(&node, name.bytes, err);
    if (rc == -ENOENT && text && draft->may_create)
        rc = fs_node_make_file(&node, name.bytes, former, *text, err);
    else if (rc == -ENOENT)
        rc = gguf_fail(err, rc, "the key was removed while this file was open; save it again");
    else if (rc == 0 && !text)
        rc = fs_node_remove(&node, err);
    else if (rc == 0)
        rc = appends ? append_to(&node, *text, err) : node.kind->text.save(&node, *text, err);
out:
    gguf_buf_free(&name);
    fs_node_release(&node);
    return rc;
}

static void restore(struct fs_draft *draft)
{
    const struct fs_node *original = &draft->original;
    struct gguf_error err = {""};
    struct gguf_buf buf = {0};
    int rc = original->kind ? original->kind->text.render(original, &buf, &err) : 0;
    struct gguf_str text = gguf_buf_str(&buf);
    if (rc == 0)
        rc = store(draft, original->kind ? &text : NULL, false, &err);
    if (rc < 0)
        fs_inode_report(draft->mount, draft->inode, NULL, &err);
    draft->has_replaced = rc < 0;
    gguf_buf_free(&buf);
}

static int commit(struct fs_draft *draft, struct gguf_error *err)
{
    struct fs_mount *mount = draft->mount;
    pthread_mutex_lock(&mount->lock);
    bool is_wanted = draft->inode->is_named && !draft->inode->is_scratch;
    pthread_mutex_unlock(&mount->lock);
    draft->is_dirty = false;
    /* As on a disk, what is written to a file that was unlinked goes nowhere. */
    if (!is_wanted)
        return draft->refusal;

    size_t start = draft->only_appends ? draft->n_saved : 0;
    struct gguf_str text = {gguf_buf_str(&draft->text).bytes + start, draft->text.n_bytes - start};
    int rc = draft->refusal < 0 ? draft->refusal : store(draft, &text, draft->only_appends, err);
    if (rc < 0) {
        if (draft->has_replaced)
            restore(draft);
        return rc;
    }
    /* What was appended stays, since others may have appended after it. A last line that is not
     * finished would be split by rendering it, so from then on the whole text is saved. */
    draft->has_replaced |= !draft->only_appends;
    draft->only_appends &= gguf_str_ends(text, "\n");
    draft->n_saved = draft->text.n_bytes;
    pthread_mutex_lock(&mount->lock);
    draft->inode->replaces_hidden = false;
    draft->inode->emptied_step = 0;
    fs_inode_set_extra(mount, draft->inode, false);
    pthread_mutex_unlock(&mount->lock);
    return 0;
}

int fs_draft_save(struct fs_draft *draft, bool is_final, struct gguf_error *err)
{
    pthread_mutex_lock(&draft->lock);
    if (draft->is_dirty) {
        bool is_locked = fs_edit_begin(draft->mount, draft->inode);
        draft->outcome = commit(draft, err);
        struct fs_node saved;
        if (is_final && draft->outcome == 0 &&
            fs_inode_resolve(draft->mount, draft->inode, NULL, &saved, NULL) == 0) {
            fs_node_release(&draft->original);
            draft->original = saved;
            draft->has_replaced = false;
        }
        fs_edit_end(draft->mount, is_locked);
    }
    int rc = draft->outcome;
    pthread_mutex_unlock(&draft->lock);
    return rc;
}

static bool is_emptier(const struct fs_draft *draft)
{
    pthread_mutex_lock(&draft->mount->lock);
    bool result = draft->inode->emptier == draft;
    pthread_mutex_unlock(&draft->mount->lock);
    return result;
}

static void save_unwatched(struct fs_draft *draft)
{
    struct fs_mount *mount = draft->mount;
    struct fs_inode *inode = draft->inode;
    struct gguf_error err = {""};
    if (commit(draft, &err) < 0)
        fs_inode_report(mount, inode, NULL, &err);
    uint64_t generation = newest_generation(mount);
    pthread_mutex_lock(&mount->lock);
    if (inode->emptier == draft) {
        inode->emptier = NULL;
        inode->emptied_step = draft->undo_step;
        inode->emptied_generation = generation;
    }
    pthread_mutex_unlock(&mount->lock);
}

/* A shell flushes between opening and writing, so only now is it known that no text will come. */
void fs_draft_finish(struct fs_draft *draft)
{
    pthread_mutex_lock(&draft->lock);
    if (draft->is_dirty || is_emptier(draft)) {
        bool is_locked = fs_edit_begin(draft->mount, draft->inode);
        /* A later open may have taken over meanwhile. */
        if (draft->is_dirty || is_emptier(draft))
            save_unwatched(draft);
        fs_edit_end(draft->mount, is_locked);
    }
    pthread_mutex_unlock(&draft->lock);
}
