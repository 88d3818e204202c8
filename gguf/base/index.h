/* A hash table from borrowed strings to positions in the caller's array. */
#ifndef GGUF_BASE_INDEX_H
#define GGUF_BASE_INDEX_H

#include "gguf/base/error.h"

struct gguf_index_slot;

/* {0} is an empty index that can be searched and freed. */
struct gguf_index {
    struct gguf_index_slot *slots;
    size_t mask;
    uint64_t seed; /* random, so that no file can be built to collide */
};

/* Make room for at most n_names; the table does not grow. */
int gguf_index_init(struct gguf_index *index, size_t n_names, struct gguf_error *err);
void gguf_index_free(struct gguf_index *index);

/* Add `name` unless it is there. Returns the position that it has afterwards: the first wins. */
uint32_t gguf_index_add(struct gguf_index *index, struct gguf_str name, uint32_t position);
/* The position, or -1. */
int64_t gguf_index_find(const struct gguf_index *index, struct gguf_str name);

#endif
