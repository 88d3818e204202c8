/* The convention of llama-gguf-split: the keys and the names that tie shards into a set. */
#ifndef GGUF_SPLIT_H
#define GGUF_SPLIT_H

#include "gguf/header.h"

#define GGUF_SPLIT_PREFIX "split."
#define GGUF_KEY_SPLIT_NO "split.no"
#define GGUF_KEY_SPLIT_COUNT "split.count"
#define GGUF_KEY_SPLIT_TENSORS "split.tensors.count"
#define GGUF_MAX_SHARDS 65535

#define GGUF_SPLIT_UNSTATED UINT64_MAX

/* What a header says of its set. Any of these may be GGUF_SPLIT_UNSTATED. */
struct gguf_split {
    uint64_t index; /* from 0 */
    uint64_t n_shards;
    uint64_t n_tensors;
};

/* Returns whether the header is that of a shard. As in llama.cpp, a set of one is a plain file. */
bool gguf_split_read(const struct gguf_header *header, struct gguf_split *out);

/* Copy the keys other than split.*, and return their number. `out` may be `keys`. */
size_t gguf_split_strip(const struct gguf_key *keys, size_t n_keys, struct gguf_key *out);

/* A path whose last component holds "-00002-of-00003", with any number of digits. */
struct gguf_shard_name {
    struct gguf_str before, after; /* the path on either side of the first number */
    int n_digits;
    uint64_t index; /* from 0 */
    uint64_t n_shards;
};
bool gguf_shard_name_parse(const char *path, struct gguf_shard_name *out);
/* The same, but only if it agrees with the file's header, and so leads to the rest of its set. */
bool gguf_shard_name_fits(const char *path, const struct gguf_split *own,
                          struct gguf_shard_name *out);
/* Replace the content of `path` with that of another shard of the set. */
void gguf_shard_name_format(const struct gguf_shard_name *name, uint64_t index,
                            struct gguf_buf *path);

#endif
