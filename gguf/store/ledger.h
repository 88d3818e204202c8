/* What a history or an overlay records: which model it belongs to, one base for each shard that
 * was edited, and the steps that can be undone. Immutable; each commit makes the next one.
 *
 * In a history a base leads from the present header to the original. In an overlay it leads from
 * the header on disk to the present one. A step leads from a header to the one before. */
#ifndef GGUF_STORE_LEDGER_H
#define GGUF_STORE_LEDGER_H

#include "gguf/snapshot.h"

#define GGUF_HISTORY_MAGIC "ggufs-hi"
#define GGUF_OVERLAY_MAGIC "ggufs-ov"
/* Older saves are dropped, but never the newest. */
#define GGUF_MAX_UNDO_STEPS 1000
#define GGUF_MAX_UNDO_BYTES ((size_t)1 << 24)

struct gguf_entry {
    uint64_t shard;
    uint64_t group; /* 0 for a base */
    struct gguf_str delta;
};

struct gguf_model_id {
    uint64_t headers; /* a hash of those on disk */
    uint64_t data;    /* a hash of samples, since two fine-tunes can share a header */
};
uint64_t gguf_hash_headers(const struct gguf_shard *shards, size_t n_shards);
int gguf_hash_data(const struct gguf_shard *shards, size_t n_shards, uint64_t *out,
                   struct gguf_error *err);

/* {0} is empty. */
struct gguf_ledger {
    struct gguf_buf record; /* as on disk; the fields point into it */
    struct gguf_model_id model;
    struct gguf_str path; /* of the model; empty in an overlay */
    size_t n_bases, n_steps;
    struct gguf_entry *bases;
    struct gguf_entry *steps; /* oldest first, in the same allocation */
};

/* Fill in the fields from ledger->record. Messages go on from the file's name. */
int gguf_ledger_parse(struct gguf_ledger *ledger, const char *magic, struct gguf_error *err);
void gguf_ledger_clear(struct gguf_ledger *ledger);

struct gguf_ledger_change {
    struct gguf_model_id model;
    struct gguf_str path;
    uint64_t shard;
    struct gguf_str base; /* empty if the shard is the original again */
    /* A step to add to `group`. If it is empty, the shard's steps in the last group are dropped. */
    struct gguf_str step;
    uint64_t group;
};
/* The caller clears `out` in any case. */
int gguf_ledger_next(const struct gguf_ledger *ledger, const char *magic,
                     const struct gguf_ledger_change *change, struct gguf_ledger *out,
                     struct gguf_error *err);

/* The first step of the last group, which is one save. */
size_t gguf_ledger_last_group(const struct gguf_ledger *ledger);

#endif
