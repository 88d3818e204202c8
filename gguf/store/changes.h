/* What an edit holds, for the commit. */
#ifndef GGUF_STORE_CHANGES_H
#define GGUF_STORE_CHANGES_H

#include "gguf/store/edit.h"

struct gguf_shard_edit {
    struct gguf_tensor_info *tensors; /* all of the shard's, or NULL if none changes */
    size_t n_tensors;
};

/* A tensor whose data is yet to be written, and whose offset is therefore not known. */
struct gguf_put {
    struct gguf_content content;
    const struct gguf_tensor *replaced; /* in the base, or NULL */
    size_t shard, nth;
};

struct gguf_edit {
    struct gguf_snapshot *base;
    struct gguf_key *keys; /* as snapshot->keys will be */
    size_t n_keys;
    struct gguf_shard_edit *shards; /* [base->n_shards] */
    struct gguf_new_name *new_names;
    struct gguf_put *puts;
    size_t n_puts;
};

/* Make *name a copy that lives as long as the edit. */
int gguf_edit_keep_name(struct gguf_edit *edit, struct gguf_str *name, struct gguf_error *err);
/* The shard's fields with its tensors as edited, and its old keys. */
struct gguf_header_fields gguf_edit_tensors(const struct gguf_edit *edit, size_t shard);
void gguf_edit_set_offset(const struct gguf_edit *edit, const struct gguf_put *put,
                          uint64_t offset);

/* Whether the shard would be any different. */
bool gguf_edit_changes(const struct gguf_edit *edit, size_t shard);
/* Whether the tensors would differ in more than their names. */
bool gguf_edit_changes_data(const struct gguf_edit *edit);

/* The shard's header with the changes, its hidden keys (__SPARE, split.*) kept among the others.
 * *keys is the array of fields->keys, with room for one more; the caller frees it. */
int gguf_edit_fields(const struct gguf_edit *edit, size_t shard, struct gguf_header_fields *fields,
                     struct gguf_key **keys, struct gguf_error *err);

#endif
