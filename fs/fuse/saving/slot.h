/* A slot is what the mount knows about one name beyond what the tree does: who is writing it, and
 * what has just happened to it. saving.h has the states. The mount's lock guards all of this. */
#ifndef FS_FUSE_SAVING_SLOT_H
#define FS_FUSE_SAVING_SLOT_H

#include "fs/fuse/mount.h"
#include "fs/fuse/saving/buffer.h"
#include "gguf/base/waiting.h"

/* How long a name stays hidden or removed, and how long a last close is waited for. */
#define FS_GRACE_NS GGUF_NANOSECONDS
/* How long the kernel may use an entry that a listing has lent it. */
#define FS_LOAN_NS (GGUF_NANOSECONDS / 20)

/* How many threads may be between their two opens of a tensor; see transfer.h. */
#define FS_MAX_AWAITED 256

struct fs_saving {
    /* The save locks, held from resolving a node to saving it. A commit can take long, so the
     * files of infer/ have their own. */
    pthread_mutex_t model_lock, infer_lock;
    struct fs_buffers buffers;

    pthread_cond_t progress;     /* a writer is no longer truncated, or a lender is done */
    TAILQ_HEAD(, fs_slot) slots; /* the one used last comes first */
    size_t n_editing;            /* who hold or wait for model_lock */
    int64_t last_edit_ns, last_hiding_ns;
    size_t n_lenders;
    int64_t lent_until_ns;
    pid_t awaited[FS_MAX_AWAITED]; /* a ring of those threads, each plus 1 */
    size_t n_awaited;
};

/* The part of a draft that others see. */
struct fs_writer {
    struct fs_slot *slot; /* held; it changes when the key is renamed */
    LIST_ENTRY(fs_writer) among_writers;
    enum {
        FS_CLEAN,
        FS_TRUNCATED,
        FS_WRITTEN
    } state;
    int64_t awaited_until_ns; /* while truncated: others wait for its last close */
    bool is_new;              /* it was opened before the key had a value, and may make it */
    bool is_provisional;      /* a refusal would restore what there was before */
    bool is_overtaken;        /* since it last read the file */
    struct gguf_quoted type;  /* for its next save; empty for the key's own */
};

struct fs_slot {
    /* These never change. */
    struct fs_mount *mount;
    struct fs_inode *dir; /* with a reference */
    char *name;
    bool edits_model;

    TAILQ_ENTRY(fs_slot) among_all;
    size_t n_holders;
    LIST_HEAD(, fs_writer) writers;

    enum {
        FS_AS_IN_TREE,
        FS_HIDDEN,
        FS_REMOVED
    } absence;
    int64_t absent_since_ns;
    /* Of a removed key, and then of the new one. While it is removed, its place counts the other
     * removed keys too, so that any order of writing them back gives the old one. */
    struct gguf_quoted type;
    size_t place;
    struct fs_node former; /* the key or tensor itself, for a second */

    /* These hold until the next save. */
    bool replaces_hidden; /* it was created while hidden */
    /* It was emptied. An empty string reads as a newline and a number stays, yet
     * `: > KEY; cat FILE >> KEY` must save just that file. */
    bool is_emptied;
    bool is_guessed; /* its type came from its text */
    /* That text, if it is short: `1.10` may yet be declared a string. */
    struct gguf_buf guessed_text;
    uint64_t undo_step; /* of the removal or the emptying, which the next save joins */
};

/* The caller of these holds the mount's lock. */
struct fs_slot *fs_slot_find(struct fs_mount *mount, const struct fs_inode *dir, const char *name);
/* NULL without memory. */
struct fs_slot *fs_slot_hold(struct fs_mount *mount, struct fs_inode *dir, const char *name);
void fs_slot_release(struct fs_slot *slot);
/* Rule 3. `writer`, which may be NULL, is who saved. */
void fs_slot_overtake(struct fs_slot *slot, const struct fs_writer *writer);
void fs_slot_hide(struct fs_slot *slot);
bool fs_slot_is_hidden(struct fs_mount *mount, const struct fs_inode *dir, const char *name);
/* `key` has just left the tree; with `may_return`, a refused save brings it back. */
void fs_slot_remember(struct fs_slot *slot, const struct fs_node *key, bool may_return);
/* End the absence, since the name is about to be written. Returns whether it was removed; its
 * type and place then stay for the new key. */
bool fs_slot_reappear(struct fs_slot *slot, bool is_in_tree);
void fs_writer_join(struct fs_writer *writer, struct fs_slot *slot);
void fs_writer_leave(struct fs_writer *writer);
void fs_writer_set_state(struct fs_writer *writer, int state);

/* Free them all, once no request is served. */
void fs_slots_close(struct fs_saving *saving);

/* The rest take the lock. */

/* Wait for the last close of truncated drafts: the slot's, or with NULL the whole model's. */
void fs_await_emptying(struct fs_mount *mount, const struct fs_slot *slot);
/* Take one of the two save locks. The model's comes only once all loans have run out. */
void fs_saving_lock(struct fs_mount *mount, bool edits_model);
void fs_saving_unlock(struct fs_mount *mount, bool edits_model);
/* Keep edits off while a listing lends entries. Returns false, and needs no end, if one is under
 * way. */
bool fs_saving_begin_loans(struct fs_mount *mount);
void fs_saving_end_loans(struct fs_mount *mount, bool has_lent);

#endif
