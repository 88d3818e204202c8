/* An open model and the only way to change it: one writer, readers on snapshots.
 *
 * When a commit, undo, redo, revert, compact or apply returns 0 the change is on disk and in the
 * next snapshot. They run one at a time and may take as long as copying the model. After a failure
 * the model is the old one. Every other call is for any thread and never waits for a commit. No
 * thread outlasts a call, and the store may be opened before a fork and used in the child. */
#ifndef GGUF_STORE_STORE_H
#define GGUF_STORE_STORE_H

#include "gguf/source/adapter.h"
#include "gguf/store/edit.h"

#define GGUF_DEFAULT_SPARE 1024
#define GGUF_MAX_SPARE ((uint64_t)1 << 28)

enum gguf_way {
    GGUF_WAY_NONE, /* nothing has been written yet */
    GGUF_WAY_IN_PLACE,
    GGUF_WAY_CLONE,
    GGUF_WAY_SHIFT,
    GGUF_WAY_REWRITE,
    GGUF_WAY_OVERLAY,
};
/* "in place", "clone" and so on. */
const char *gguf_way_name(enum gguf_way way);

/* The running or the latest commit. */
struct gguf_progress {
    enum gguf_way way;
    bool is_running;
    const char *reason;    /* only for a rewrite: why the data has to be copied (a static clause) */
    uint64_t n_bytes_done; /* of that, or of a tensor that is being saved */
    uint64_t n_bytes_total;
};
/* Called on the committing thread as such work starts and advances, and once as it ends. While it
 * advances, false gives it up with -EINTR. */
typedef bool gguf_progress_fn(void *context, const struct gguf_progress *progress);

struct gguf_store_options {
    struct gguf_source *source; /* the model's file; NULL to open the path on this machine */
    bool read_only; /* takes no lock and writes nothing: use it wherever nothing is edited */
    bool in_place;  /* allow edits to a content-addressed blob */
    bool salvage;
    bool no_history;     /* the option `no_history`: edits cannot be undone */
    uint64_t spare;      /* callers start from GGUF_DEFAULT_SPARE; 0 never adds __SPARE */
    const char *overlay; /* or NULL; created if it is missing, unless read_only */
    const struct gguf_adapter *adapters; /* merged into every snapshot; they outlive the store */
    size_t n_adapters;
    gguf_progress_fn *on_progress;
    void *progress_context;
};

struct gguf_store_status {
    /* One sentence with the remedy; empty while edits are possible. */
    struct gguf_error read_only_reason;
    bool only_by_option; /* `read_only` is that reason, and no other is known */
    /* One sentence if the file on disk holds an interrupted edit, which was finished only in
     * memory, so that other programs refuse the file; else empty. */
    struct gguf_error interruption;
    const char *overlay;  /* its path, or NULL; valid until the store is closed */
    uint64_t spare_bytes; /* how much the keys can grow without moving the data */
    struct gguf_progress progress;
};

struct gguf_store;

/* `path` is the model, or any shard or piece of it. A model that cannot be written opens
 * read-only, and the status says why. Fails with -EBUSY if another store is editing it. */
int gguf_store_open(const char *path, const struct gguf_store_options *options,
                    struct gguf_store **out, struct gguf_error *err);
/* Snapshots stay readable afterwards. */
void gguf_store_close(struct gguf_store *store);

/* The newest committed state; the caller unrefs it. */
struct gguf_snapshot *gguf_store_snapshot(struct gguf_store *store);
/* What revert restores: the model as ggufs first saw it, or under an overlay as it is on disk.
 * The caller unrefs it. */
int gguf_store_original(struct gguf_store *store, struct gguf_snapshot **out,
                        struct gguf_error *err);
/* Whether it differs from that. */
bool gguf_store_is_edited(struct gguf_store *store);
void gguf_store_status(struct gguf_store *store, struct gguf_store_status *out);

/* Say early, and cheaply, why a commit would fail: -EROFS, -ESTALE if the file changed behind the
 * store, -ENOSPC, or the reason why the history cannot be kept. */
int gguf_store_check_writable(struct gguf_store *store, struct gguf_error *err);

/* The same for a commit that changes tensor data: also -EACCES without an overlay. */
int gguf_store_check_tensors_writable(struct gguf_store *store, struct gguf_error *err);
/* Once that has passed: a descriptor of a new file without a name, beside the overlay. */
int gguf_store_open_spool(struct gguf_store *store, struct gguf_error *err);

/* A new value for the `group` of commits. */
uint64_t gguf_store_new_group(struct gguf_store *store);
/* Commit an edit of the newest snapshot (else -EAGAIN); one that changes nothing writes nothing.
 * Commits in a row with the same `group` are one undo step; 0 stands alone. Shards are written
 * one after another. */
int gguf_store_commit(struct gguf_store *store, const struct gguf_edit *edit, uint64_t group,
                      struct gguf_error *err);

/* Take back the last steps, or repeat those that were taken back since the last commit. Nothing is
 * done if there are none (-ENOENT) or too few (-ERANGE). */
int gguf_store_undo(struct gguf_store *store, uint64_t n_steps, struct gguf_error *err);
int gguf_store_redo(struct gguf_store *store, uint64_t n_steps, struct gguf_error *err);
/* Restore the original bytes. This and compact are steps that can be undone. */
int gguf_store_revert(struct gguf_store *store, struct gguf_error *err);
/* Remove __SPARE. */
int gguf_store_compact(struct gguf_store *store, struct gguf_error *err);
/* Write the overlay's edits into the model, and empty the overlay. If that moves tensors, the old
 * file stays as NAME~ and the store becomes read-only; otherwise it is a step that can be undone.
 */
int gguf_store_apply(struct gguf_store *store, struct gguf_error *err);

/* A save that undo would take back. Those of a version 1 history have no time and no summary. */
struct gguf_step {
    size_t number; /* from 1, the oldest */
    uint64_t seconds;
    struct gguf_str summary; /* with names as they are */
};
typedef void gguf_step_fn(void *context, const struct gguf_step *step);
/* `report` must not use the store. */
int gguf_store_list_steps(struct gguf_store *store, gguf_step_fn *report, void *context,
                          struct gguf_error *err);

#endif
