/* From an address to a model: one file, any shard of a set, any byte-cut piece, or shards that were
 * joined by cat. Only headers are read. Messages name the file at fault. */
#ifndef GGUF_SOURCE_LOAD_H
#define GGUF_SOURCE_LOAD_H

#include "gguf/snapshot.h"

/* Given a source that was just opened, produce its header and set its data offset. */
typedef int gguf_load_fn(void *context, struct gguf_source *source, struct gguf_header **out,
                         struct gguf_error *err);

struct gguf_load_options {
    struct gguf_source *given; /* the file that the path names; NULL to open it on this machine */
    /* Allow repeated names, cut tensors, and missing shards other than the first. */
    bool salvage;
    /* Optional. Called once for each file, in no set order, in place of gguf_load_header, so that
     * an interrupted edit can be finished first. */
    gguf_load_fn *load_header;
    void *context;
};

/* The usual way to do that. It says what a file that is not GGUF is. */
int gguf_load_header(struct gguf_source *source, struct gguf_header **out, struct gguf_error *err);

/* The model's files, in order, checked to belong together but not yet for what
 * gguf_snapshot_new refuses, which an overlay may mend. */
int gguf_load_shards(const char *path, const struct gguf_load_options *options,
                     struct gguf_shard **shards, size_t *n_shards, struct gguf_error *err);
void gguf_shards_free(struct gguf_shard *shards, size_t n_shards);

/* Both steps. `options` may be NULL. */
int gguf_load(const char *path, const struct gguf_load_options *options, struct gguf_snapshot **out,
              struct gguf_error *err);

#endif
