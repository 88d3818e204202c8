/* One immutable, counted generation of a model: its shards seen as a whole.
 *
 * It holds the headers, and for the tensors only where their bytes are. An edit makes a new
 * snapshot over the same sources, and whoever has the old one goes on with it. So readers need no
 * lock, and never see half of an edit. Any thread may read it. */
#ifndef GGUF_SNAPSHOT_H
#define GGUF_SNAPSHOT_H

#include "gguf/blocks/types.h"
#include "gguf/header.h"
#include "gguf/source.h"

#define GGUF_TOKEN_EMBEDDING "token_embd.weight"

struct gguf_shard {
    struct gguf_header *header; /* with edits applied: under an overlay, not the one on disk */
    struct gguf_source *source;
    /* Under an overlay, the header on disk, which still has the removed tensors. Else NULL. */
    struct gguf_header *stored;
    /* What the file has between header and data, if that is not the usual zeros: a file without
     * tensors may have nothing. Else {0}, which is what a commit should leave. */
    struct gguf_str odd_padding;
};

struct gguf_tensor {
    struct gguf_tensor_info info;
    const struct gguf_type *type; /* NULL if unknown, or if rows are not whole blocks */
    uint64_t n_elements;
    uint64_t n_bytes; /* unpadded; with no type, the distance to the next tensor or the end */
    size_t shard;     /* whose header lists it */
    /* Where its bytes are. Only those who lay out a file look at info.offset. */
    struct gguf_source *source;
    uint64_t offset; /* within the source's data */
    enum gguf_order order;
    const struct gguf_adapted *adapted; /* NULL unless the bytes are merged with adapters */
    unsigned lost_percent;              /* of its last save's change, which rounding took away */
    /* Tensors with equal ids have the same type, shape and bytes, in any snapshots of this process.
     * Whatever keeps something of a tensor, such as packed weights, keeps it under this. */
    uint64_t content_id;
    uint64_t whole_offset; /* from the start of the model as one file */
    bool is_cut;           /* the file ends before the tensor does; only under salvage */
};

/* What one LoRA adapter adds to a weight [slices][rows][width]: scale * B A for each slice. */
struct gguf_term {
    struct gguf_snapshot *adapter;
    const struct gguf_tensor *a; /* [slices][rank][width] */
    const struct gguf_tensor *b; /* [slices][rows][rank] */
    float scale;
    bool is_turned; /* an embedding's: a is [rows][rank], and b is [width][rank] */
};

struct gguf_adapted {
    struct gguf_tensor plain;
    size_t n_terms;
    const struct gguf_term *terms;
};

/* The model as one file, in either byte order. */
struct gguf_whole {
    uint64_t alignment;
    uint64_t data_offset;
    uint64_t n_bytes;
    bool is_repacked; /* tensors get new offsets, since shards merge or the data was edited */
};

struct gguf_snapshot {
    uint64_t generation;   /* different for every snapshot of this process */
    enum gguf_order order; /* of the stored tensors */
    bool is_split;         /* a shard set */
    size_t n_shards;
    struct gguf_shard *shards;
    size_t n_missing_shards; /* only under salvage */
    struct gguf_whole whole;
    /* The first shard's keys, in order, without __SPARE and without a shard set's split.* keys.
     * Names repeat, here and among tensors, only under salvage. */
    size_t n_keys;
    struct gguf_key *keys;
    size_t n_tensors;
    struct gguf_tensor *tensors; /* in shard order */
    /* When it was saved, when its tensors last changed, and when each key did, in nanoseconds since
     * 1970. What happened before the model was opened has the time that its files had then. */
    int64_t time, tensors_time;
    int64_t *key_times; /* [n_keys] */
};

/* Called on a snapshot in the making. It may give a tensor other bytes, by passing its reference to
 * the tensor's source on to another. */
struct gguf_amendment {
    int (*amend)(const void *context, struct gguf_snapshot *snapshot, struct gguf_error *err);
    const void *context;
};

/* Takes references and copies of its own. Without `salvage` it refuses repeated names and cut
 * tensors. `amendment` may be NULL. */
int gguf_snapshot_new(const struct gguf_shard *shards, size_t n_shards, bool salvage,
                      const struct gguf_amendment *amendment, struct gguf_snapshot **out,
                      struct gguf_error *err);
/* Set the times, before it is shared. What is unchanged from `earlier`, which may be NULL, keeps
 * its own. */
void gguf_snapshot_date(struct gguf_snapshot *snapshot, const struct gguf_snapshot *earlier,
                        int64_t time);
struct gguf_snapshot *gguf_snapshot_ref(struct gguf_snapshot *snapshot);
void gguf_snapshot_unref(struct gguf_snapshot *snapshot);

/* The first of that name, or NULL, in constant time. */
const struct gguf_key *gguf_snapshot_key(const struct gguf_snapshot *snapshot,
                                         struct gguf_str name);
const struct gguf_tensor *gguf_snapshot_tensor(const struct gguf_snapshot *snapshot,
                                               struct gguf_str name);
/* The same for any of the tensors with one name: 0 is the first. */
const struct gguf_tensor *gguf_snapshot_namesake(const struct gguf_snapshot *snapshot,
                                                 struct gguf_str name, size_t nth);
/* The tensor named `stem` and then `suffix`, or NULL. It fails only without memory. */
int gguf_snapshot_find_suffixed(const struct gguf_snapshot *snapshot, struct gguf_str stem,
                                const char *suffix, const struct gguf_tensor **out,
                                struct gguf_error *err);
const struct gguf_value *gguf_snapshot_value(const struct gguf_snapshot *snapshot,
                                             const char *name);

/* Whether both have the same names for the same contents, in the same order. */
bool gguf_snapshot_same_tensors(const struct gguf_snapshot *a, const struct gguf_snapshot *b);

/* Read stored bytes, in the file's order, from `offset` within a tensor. All or an error. */
int gguf_tensor_read(const struct gguf_tensor *tensor, uint64_t offset, void *bytes, size_t n_bytes,
                     struct gguf_error *err);
/* Fails with -ENOTSUP unless its type is known. */
int gguf_tensor_check_decodable(const struct gguf_tensor *tensor, struct gguf_error *err);
/* The same unless values can be stored in `type`. */
int gguf_tensor_check_encodable(const struct gguf_tensor_info *tensor, const struct gguf_type *type,
                                struct gguf_error *err);
/* Fails with -EPERM if it is merged with adapters, and so cannot be written. */
int gguf_tensor_check_unadapted(const struct gguf_tensor *tensor, struct gguf_error *err);
/* Of a tensor whose type is known: whole blocks in host order, and the values of whole blocks. */
int gguf_tensor_read_blocks(const struct gguf_tensor *tensor, uint64_t first, size_t n_blocks,
                            void *blocks, struct gguf_error *err);
int gguf_tensor_read_values(const struct gguf_tensor *tensor, uint64_t first, size_t n_values,
                            float *values, struct gguf_error *err);
/* Announce that read, or that of the values' blocks. */
void gguf_tensor_expect_values(const struct gguf_tensor *tensor, uint64_t first, uint64_t n_values);

#endif
