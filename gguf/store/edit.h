/* A transaction: changes to a snapshot's keys and tensors, gathered in memory for
 * gguf_store_commit. For one thread. A call that fails leaves the edit as it was.
 *
 * Names and values are BORROWED, except the new name of a rename: keep them alive until the edit is
 * freed. `nth` picks among equal names under salvage: 0 is the first, 1 is NAME#2. Places count as
 * in snapshot->keys. */
#ifndef GGUF_STORE_EDIT_H
#define GGUF_STORE_EDIT_H

#include "gguf/base/runs.h"
#include "gguf/snapshot.h"

#define GGUF_PLACE_LAST SIZE_MAX

struct gguf_edit;

int gguf_edit_new(struct gguf_snapshot *base, struct gguf_edit **out, struct gguf_error *err);
void gguf_edit_free(struct gguf_edit *edit);

/* Fail with -EPERM and the reason if `name` describes the layout (general.alignment,
 * general.data_offset, split.*, __SPARE). The calls below refuse to change such keys, but accept
 * the value that they have, and an alignment of another type or value that leaves the layout as
 * it is. */
int gguf_edit_check_key(struct gguf_str name, struct gguf_error *err);

/* Give a key a value of any type. An existing key keeps its place; a new one goes to `place`. */
int gguf_edit_set(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                  const struct gguf_value *value, size_t place, struct gguf_error *err);
int gguf_edit_remove(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                     struct gguf_error *err);
/* The key keeps its place and value. Fails with -EEXIST if the new name is taken: remove that. */
int gguf_edit_rename(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                     struct gguf_str new_name, struct gguf_error *err);
/* Make these the keys, in this order. Layout keys stay the model's own whatever the list says, so
 * that it may come from another model. Only names that repeat already may repeat. */
int gguf_edit_replace_keys(struct gguf_edit *edit, const struct gguf_key *keys, size_t n_keys,
                           struct gguf_error *err);

/* Renaming onto an existing name fails with -EEXIST. */
int gguf_edit_rename_tensor(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                            struct gguf_str new_name, struct gguf_error *err);
/* The commit fails with -EPERM unless the store has an overlay. */
int gguf_edit_remove_tensor(struct gguf_edit *edit, struct gguf_str name, size_t nth,
                            struct gguf_error *err);

/* What a tensor is to be. */
struct gguf_content {
    struct gguf_tensor tensor; /* the name, the shape, and where the values are, in any type */
    uint32_t type_id; /* to store them in; if it is their own, the bytes stay as they are */
    /* Optional: the tensor as its writer saw it. If it has been removed, it gets its place back. */
    const struct gguf_tensor *seen;
    size_t seen_place; /* within its shard */
    /* Optional: the ranges of elements to take, if the tensor is of that type and size. */
    const struct gguf_runs *changed;
};
/* Say why values of that shape and type cannot be stored in type_id. */
int gguf_content_check(const struct gguf_content *content, struct gguf_error *err);
/* Replace or add a tensor that this edit has not touched. The commit needs an overlay too. It
 * reads the values, and fails with -ERANGE at one that is no number or that the type cannot hold.
 */
int gguf_edit_put_tensor(struct gguf_edit *edit, const struct gguf_content *content, size_t nth,
                         struct gguf_error *err);

#endif
