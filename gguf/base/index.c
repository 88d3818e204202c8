/* Open addressing with linear probing, at most half full. */
#include "gguf/base/index.h"

#include <stdlib.h>
#include <sys/random.h>
#include <xxhash.h>

struct gguf_index_slot {
    const char *bytes; /* NULL in a free slot */
    uint32_t n_bytes;
    uint32_t position;
};

int gguf_index_init(struct gguf_index *index, size_t n_names, struct gguf_error *err)
{
    size_t n_slots = 2;
    while (n_slots / 2 < n_names)
        n_slots *= 2;
    *index = (struct gguf_index){.mask = n_slots - 1};
    if (getentropy(&index->seed, sizeof index->seed) < 0)
        return gguf_fail_errno(err, "cannot get random bytes");
    index->slots = calloc(n_slots, sizeof *index->slots);
    return index->slots ? 0 : gguf_fail_memory(err);
}

void gguf_index_free(struct gguf_index *index)
{
    free(index->slots);
    *index = (struct gguf_index){0};
}

/* The slot that holds `name`, or the free one where it belongs. */
static struct gguf_index_slot *probe(const struct gguf_index *index, struct gguf_str name)
{
    for (size_t at = XXH3_64bits_withSeed(name.bytes, name.n_bytes, index->seed);; at++) {
        struct gguf_index_slot *slot = &index->slots[at & index->mask];
        if (!slot->bytes || gguf_str_equal((struct gguf_str){slot->bytes, slot->n_bytes}, name))
            return slot;
    }
}

uint32_t gguf_index_add(struct gguf_index *index, struct gguf_str name, uint32_t position)
{
    struct gguf_index_slot *slot = probe(index, name);
    if (!slot->bytes)
        *slot = (struct gguf_index_slot){name.bytes ? name.bytes : "", name.n_bytes, position};
    return slot->position;
}

int64_t gguf_index_find(const struct gguf_index *index, struct gguf_str name)
{
    const struct gguf_index_slot *slot = index->slots ? probe(index, name) : NULL;
    return slot && slot->bytes ? (int64_t)slot->position : -1;
}
