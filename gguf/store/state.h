/* The inside of a store. */
#ifndef GGUF_STORE_STATE_H
#define GGUF_STORE_STATE_H

#include <pthread.h>
#include <stdatomic.h>

#include "gguf/store/datafile.h"
#include "gguf/store/history.h"
#include "gguf/store/padded.h"
#include "gguf/store/store.h"

#define GGUF_COPY_INSTEAD                                                                          \
    "write the edited model to a new file, never onto itself, with cp MOUNT/model.gguf NEW.gguf"

struct gguf_store {
    /* Fixed once it is open. */
    struct gguf_store_options options;
    const struct gguf_backend *backend;
    bool keeps_steps;        /* commits make a ledger */
    const char *ledger_path; /* the model's path as ledgers name it */
    int ledger_code;         /* why none can be kept, or 0 */
    struct gguf_error ledger_error;
    /* Each belongs to one backend. */
    struct gguf_history history;
    struct gguf_backing *locked;
    struct gguf_source *overlay;
    struct gguf_datafile data;
    struct gguf_amendment amendment; /* for its snapshots: revisions, and then adapters */

    atomic_uint_fast64_t last_group;

    /* Held throughout a commit. */
    pthread_mutex_t commit_lock;

    /* Held only for moments. The committer, who alone writes these, may read them without it. */
    pthread_mutex_t lock;
    struct gguf_snapshot *snapshot;
    struct gguf_snapshot *original;
    struct gguf_ledger ledger;
    struct gguf_store_status status;
};

/* For the thread that opens the store. Others ask gguf_store_check_writable. */
static inline bool gguf_store_is_writable(const struct gguf_store *store)
{
    return store->status.read_only_reason.message[0] == '\0';
}

/* Go on from a message such as "is damaged" about the store's history or overlay. */
int gguf_store_fail_ledger(const struct gguf_store *store, int code, struct gguf_error *err);

/* The model with the ledger's bases applied to these shards. */
int gguf_store_apply_bases(const struct gguf_store *store, const struct gguf_ledger *ledger,
                           const struct gguf_shard *stored, size_t n_shards, bool salvage,
                           const struct gguf_amendment *amendment, struct gguf_snapshot **out,
                           struct gguf_error *err);
/* A store that edits the model under this one's overlay, through the same files; or the reason why
 * that may not be written. */
int gguf_store_open_under(struct gguf_store *store, struct gguf_store **out,
                          struct gguf_error *err);
/* A gguf_progress_fn of the store, which puts it in the status and passes it on. */
bool gguf_store_show_progress(void *context, const struct gguf_progress *progress);

/* The rest needs commit_lock. */

/* One shard's next state: fields, for which a padded header is made to fit, or else an exact padded
 * header. */
struct gguf_target {
    size_t shard;
    const struct gguf_header_fields *fields;
    const struct gguf_padded_header *padded;
    enum gguf_move move;
    uint64_t group;      /* of a save */
    const char *command; /* of a save, if one such as revert made it */
    bool is_partial;     /* one of several, and the whole was checked */
    /* Optional: the last word before the model is written. */
    int (*before_write)(void *context, const struct gguf_snapshot *coming, struct gguf_error *err);
    void *context;
};
/* After a failed sync the page cache no longer tells what is on disk. */
void gguf_store_stop_writing(struct gguf_store *store, const char *path);
/* Record it, write it and publish it. */
int gguf_store_advance(struct gguf_store *store, const struct gguf_target *target,
                       struct gguf_error *err);
/* The padded header to which a group of steps or redos leads the shard; empty if none is the
 * shard's. */
int gguf_store_follow(const struct gguf_store *store, struct gguf_entries group, size_t shard,
                      struct gguf_padded_header *out, struct gguf_error *err);
int gguf_store_undo_apply(struct gguf_store *store, struct gguf_error *err);

#endif
