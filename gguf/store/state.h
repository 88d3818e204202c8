/* The inside of a store. */
#ifndef GGUF_STORE_STATE_H
#define GGUF_STORE_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "gguf/store/head.h"
#include "gguf/store/history.h"
#include "gguf/store/store.h"

struct gguf_store {
    /* Fixed once it is open. */
    struct gguf_store_options options;
    struct gguf_snapshot *original;
    struct gguf_file *overlay; /* or NULL */
    struct gguf_history history;
    int history_code; /* why the history cannot be kept, or 0 */
    struct gguf_error history_error;

    atomic_uint_fast64_t last_group;

    /* Held throughout a commit. */
    pthread_mutex_t commit_lock;
    struct gguf_ledger ledger;

    /* Held only for moments. The committer, who alone writes these, may read them without it. */
    pthread_mutex_t lock;
    struct gguf_snapshot *snapshot;
    struct gguf_store_status status;
};

/* Go on from a message such as "is damaged" about the store's history or overlay. */
int gguf_store_fail_ledger(const struct gguf_store *store, int code, struct gguf_error *err);

/* One shard's next state: an outline, for which a head is made to fit, or else an exact head. */
struct gguf_target {
    size_t shard;
    const struct gguf_outline *outline;
    const struct gguf_head *head;
    uint64_t group;  /* 0 for an undo */
    bool is_partial; /* one of several, and the whole was checked */
};
/* With commit_lock held: record it, write it and publish it. */
int gguf_store_advance(struct gguf_store *store, const struct gguf_target *target,
                       struct gguf_error *err);
/* With commit_lock held: the head that revert restores. Only for a shard that has a base. */
int gguf_store_original_head(const struct gguf_store *store, const struct gguf_entry *base,
                             struct gguf_head *out, struct gguf_error *err);

#endif
