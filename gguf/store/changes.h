/* What an edit holds, for the commit. */
#ifndef GGUF_STORE_CHANGES_H
#define GGUF_STORE_CHANGES_H

#include "gguf/store/edit.h"

struct gguf_shard_edit {
    struct gguf_tensor_info *tensors; /* all of the shard's, or NULL if none changes */
    size_t n_tensors;
};

struct gguf_edit {
    struct gguf_snapshot *base;
    struct gguf_key *keys; /* as snapshot->keys will be */
    size_t n_keys;
    struct gguf_shard_edit *shards; /* [base->n_shards] */
    struct gguf_new_name *new_names;
};

/* Whether the shard would be any different. */
bool gguf_edit_changes(const struct gguf_edit *edit, size_t shard);
/* Whether the tensors would differ in more than their names. */
bool gguf_edit_changes_data(const struct gguf_edit *edit);

/* The shard's header with the changes, its hidden keys (__SPARE, split.*) kept among the others.
 * *keys is the array of fields->keys, with room for one more; the caller frees it. */
int gguf_edit_fields(const struct gguf_edit *edit, size_t shard, struct gguf_header_fields *fields,
                     struct gguf_key **keys, struct gguf_error *err);

#endif
