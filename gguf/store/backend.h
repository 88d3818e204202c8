/* Where a store keeps its edits.
 *
 * The file backend writes each new header into the model, and keeps the way back in a history. The
 * overlay backend never writes the model: it keeps the way forward in a file of its own. Both
 * records are ledgers, so undo, redo and revert are written once, above this table. */
#ifndef GGUF_STORE_BACKEND_H
#define GGUF_STORE_BACKEND_H

#include "gguf/store/commit.h"
#include "gguf/store/state.h"

struct gguf_opening {
    struct gguf_store *store;
    struct gguf_shard *shards; /* as they were loaded */
    size_t n_shards;
    int64_t time; /* of the model: that of its newest file, unless the backend knows better */
};

/* One shard on its way to its next state. */
struct gguf_advance {
    struct gguf_store *store;
    const struct gguf_target *target;
    struct gguf_commit commit; /* begun on the backend's file */
    struct gguf_padded_header old, new;
    struct gguf_snapshot *snapshot;
    struct gguf_ledger ledger; /* empty unless the store keeps steps */
};

struct gguf_backend {
    const char *ledger_magic;
    bool can_change_data; /* an edit may do more to tensors than rename them */

    /* Set the store's snapshot, original and ledger, and say why if it cannot be written. Returns
     * 1 if the model's files were repaired, and must be loaded again. */
    int (*open)(struct gguf_opening *opening, struct gguf_error *err);
    /* The local file that a commit of the shard writes. */
    struct gguf_source *(*file)(const struct gguf_store *store, size_t shard);
    /* Go on from a message such as "is damaged" about the ledger. */
    int (*fail_ledger)(const struct gguf_store *store, int code, struct gguf_error *err);
    /* What revert restores, for a shard that has this base. */
    int (*original_header)(const struct gguf_store *store, const struct gguf_entry *base,
                           struct gguf_padded_header *out, struct gguf_error *err);

    /* The steps of a commit, in order. */
    int (*read_old)(struct gguf_advance *advance, struct gguf_error *err);
    /* Make `new` from the target's fields. */
    int (*encode_new)(struct gguf_advance *advance, struct gguf_error *err);
    /* The delta that leads from the header that is then in the model's file to the other. */
    int (*make_base)(const struct gguf_padded_header *original,
                     const struct gguf_padded_header *new, struct gguf_buf *out,
                     struct gguf_error *err);
    /* After a crash at any point, the next open finds the old state or the new one. */
    int (*write)(struct gguf_advance *advance, struct gguf_error *err);
};

#endif
