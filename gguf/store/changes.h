/* What an edit holds, for the commit. */
#ifndef GGUF_STORE_CHANGES_H
#define GGUF_STORE_CHANGES_H

#include "gguf/store/edit.h"

struct gguf_edit {
    struct gguf_snapshot *base;
    struct gguf_key *keys; /* as snapshot->keys will be */
    size_t n_keys;
    bool changes_keys;
    size_t shard;                     /* the one that it writes */
    struct gguf_tensor_info *tensors; /* all of that shard's, or NULL if none changes */
    size_t n_tensors;
};

/* The shard's header with the changes, its hidden keys (__SPARE, split.*) kept among the others.
 * *keys is the outline's array, with room for one more; the caller frees it. */
int gguf_edit_outline(const struct gguf_edit *edit, struct gguf_outline *outline,
                      struct gguf_key **keys, struct gguf_error *err);

#endif
