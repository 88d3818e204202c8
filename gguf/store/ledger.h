/* What a history or an overlay records: which model it belongs to, one base for each shard that
 * was edited, the steps that can be undone and those that can be redone. Immutable; each commit
 * makes the next one.
 *
 * In a history a base leads from the present header to the original. In an overlay it leads from
 * the header on disk to the present one. A step leads from a header to the one before, and a redo
 * to the one after. Steps and redos are two stacks, and neighbours of one group are one save. */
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
    /* When the save was made and what it did; 0 and empty for a base, and in version 1. */
    uint64_t seconds;
    struct gguf_str summary;
};

struct gguf_entries {
    size_t count;
    struct gguf_entry *items; /* of a stack, the top comes last */
};
/* The topmost group of a stack, which is one save. */
struct gguf_entries gguf_entries_top(struct gguf_entries stack);
size_t gguf_entries_n_groups(struct gguf_entries stack);
/* The last entry of that shard, or NULL. */
const struct gguf_entry *gguf_entries_find(struct gguf_entries entries, uint64_t shard);

struct gguf_model_id {
    uint64_t headers; /* a hash of those on disk */
    uint64_t data;    /* a hash of samples, since two fine-tunes can share a header */
};
uint64_t gguf_hash_headers(const struct gguf_shard *shards, size_t n_shards);
int gguf_hash_data(const struct gguf_shard *shards, size_t n_shards, uint64_t *out,
                   struct gguf_error *err);

/* How much of its data file an overlay needs, and the last 8 bytes of that, which no other data
 * file has there. {0} if it needs none. */
struct gguf_data_end {
    uint64_t n_bytes, mark;
};

/* {0} is empty. */
struct gguf_ledger {
    struct gguf_buf record; /* as on disk; the fields point into it */
    struct gguf_model_id model;
    struct gguf_str path;                    /* of the model; empty in an overlay */
    struct gguf_entries bases, steps, redos; /* in one allocation */
    /* In an overlay that was just applied, its record before that; else empty. */
    struct gguf_str applied;
    struct gguf_data_end data_end;
};

/* Fill in the fields from ledger->record. Messages go on from the file's name. */
int gguf_ledger_parse(struct gguf_ledger *ledger, const char *magic, struct gguf_error *err);
void gguf_ledger_clear(struct gguf_ledger *ledger);

static inline bool gguf_ledger_is_empty(const struct gguf_ledger *ledger)
{
    return ledger->bases.count + ledger->steps.count + ledger->redos.count == 0;
}

enum gguf_move {
    GGUF_SAVE, /* pushes a step, in place of the shard's earlier one of that group; ends redos */
    GGUF_UNDO, /* pops the shard's steps of the top group, and pushes a redo */
    GGUF_REDO, /* the other way round */
};

struct gguf_ledger_change {
    struct gguf_model_id model;
    struct gguf_str path;
    struct gguf_str applied;
    struct gguf_data_end data_end;
    enum gguf_move move;
    struct gguf_entry entry; /* what is pushed, unless its delta is empty */
    struct gguf_str base;    /* of the entry's shard; empty if that is the original again */
};
/* The caller clears `out` in any case. */
int gguf_ledger_next(const struct gguf_ledger *ledger, const char *magic,
                     const struct gguf_ledger_change *change, struct gguf_ledger *out,
                     struct gguf_error *err);

#endif
