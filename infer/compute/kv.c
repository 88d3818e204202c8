/* The blocks of a KV cache.
 *
 * `blocks` lists consecutive blocks of 64 positions, from first_block on. A growing cache appends
 * one, so nothing is ever copied. Under a sliding window, the oldest block moves to the end of the
 * list once no position of the new batch can see it.
 *
 * Copies of a cache share their blocks until one of them writes there. So many sequences that begin
 * alike hold that beginning once, and attention finds it in the CPU's caches. */
#include <assert.h>
#include <stdlib.h>

#include "infer/compute/blocks.h"

/* The count of a block's holders lies this far before it, which keeps it aligned. */
#define BLOCK_ALIGNMENT 64

static size_t *holders_of(uint16_t *block)
{
    return (size_t *)((char *)block - BLOCK_ALIGNMENT);
}

static void let_go(uint16_t *block)
{
    if (--*holders_of(block) == 0)
        free(holders_of(block));
}

struct infer_kv *infer_kv_new(const struct infer_kv_shape *shape)
{
    assert(shape->d_key <= INFER_MAX_KEY_SIZE && shape->d_value <= INFER_MAX_HEAD_SIZE);
    struct infer_kv *kv = calloc(1, sizeof *kv);
    if (kv) {
        kv->shape = *shape;
        kv->d_padded = gguf_round_up(shape->d_value, INFER_MAX_LANES);
    }
    return kv;
}

void infer_kv_free(struct infer_kv *kv)
{
    if (!kv)
        return;
    for (size_t i = 0; i < kv->n_blocks; i++)
        let_go(kv->blocks[i]);
    free(kv->blocks);
    free(kv);
}

bool infer_kv_can_resume(const struct infer_kv *kv, size_t position)
{
    return position == 0 || infer_kv_window_start(kv, position) / INFER_KV_BLOCK >= kv->first_block;
}

static size_t head_values_of(const struct infer_kv *kv)
{
    return INFER_KV_BLOCK * (kv->shape.d_key + kv->d_padded);
}

static size_t block_bytes_of(const struct infer_kv *kv)
{
    return kv->shape.n_heads * head_values_of(kv) * sizeof(uint16_t);
}

size_t infer_kv_bytes(const struct infer_kv *kv, size_t n_positions)
{
    size_t n_seen = n_positions - infer_kv_window_start(kv, n_positions);
    return (n_seen / INFER_KV_BLOCK + 1) * block_bytes_of(kv);
}

/* With the values of `original`, or with zeros if that is NULL. */
static uint16_t *new_block(const struct infer_kv *kv, const uint16_t *original)
{
    size_t n_bytes = block_bytes_of(kv);
    char *memory = aligned_alloc(BLOCK_ALIGNMENT, BLOCK_ALIGNMENT + n_bytes);
    if (!memory)
        return NULL;
    uint16_t *block = (uint16_t *)(memory + BLOCK_ALIGNMENT);
    *holders_of(block) = 1;
    return original ? memcpy(block, original, n_bytes) : memset(block, 0, n_bytes);
}

/* A share of that block, or a new one if it is NULL. */
static bool add_block(struct infer_kv *kv, uint16_t *shared)
{
    if (kv->n_blocks == kv->capacity) {
        size_t capacity = 2 * kv->capacity + 8;
        uint16_t **blocks = reallocarray(kv->blocks, capacity, sizeof *blocks);
        if (!blocks)
            return false;
        kv->blocks = blocks;
        kv->capacity = capacity;
    }
    if (shared)
        ++*holders_of(shared);
    uint16_t *block = shared ? shared : new_block(kv, NULL);
    if (block)
        kv->blocks[kv->n_blocks++] = block;
    return block != NULL;
}

struct infer_kv *infer_kv_copy(const struct infer_kv *kv, size_t position)
{
    assert(infer_kv_can_resume(kv, position));
    struct infer_kv *copy = infer_kv_new(&kv->shape);
    if (!copy)
        return NULL;
    copy->first_block = infer_kv_window_start(kv, position) / INFER_KV_BLOCK;
    /* A predictor's cache may lag behind its sequence. */
    size_t end = GGUF_MIN(position, (kv->first_block + kv->n_blocks) * INFER_KV_BLOCK);
    for (size_t at = copy->first_block * INFER_KV_BLOCK; at < end; at += INFER_KV_BLOCK) {
        if (!add_block(copy, infer_kv_block(kv, 0, at))) {
            infer_kv_free(copy);
            return NULL;
        }
    }
    return copy;
}

/* Stop sharing the blocks of these positions. */
static bool own_blocks(struct infer_kv *kv, size_t first, size_t end)
{
    for (size_t number = first / INFER_KV_BLOCK; number * INFER_KV_BLOCK < end; number++) {
        uint16_t **block = &kv->blocks[number - kv->first_block];
        if (*holders_of(*block) == 1)
            continue;
        uint16_t *own = new_block(kv, *block);
        if (!own)
            return false;
        let_go(*block);
        *block = own;
    }
    return true;
}

bool infer_kv_reserve(struct infer_kv *kv, size_t first, size_t end)
{
    assert(infer_kv_can_resume(kv, first));
    if (first == 0)
        kv->first_block = 0;
    size_t oldest_needed = infer_kv_window_start(kv, first) / INFER_KV_BLOCK;
    while ((kv->first_block + kv->n_blocks) * INFER_KV_BLOCK < end) {
        if (kv->n_blocks > 0 && kv->first_block < oldest_needed) {
            uint16_t *oldest = kv->blocks[0];
            memmove(kv->blocks, kv->blocks + 1, (kv->n_blocks - 1) * sizeof oldest);
            kv->blocks[kv->n_blocks - 1] = oldest;
            kv->first_block++;
        } else if (!add_block(kv, NULL)) {
            return false;
        }
    }
    return own_blocks(kv, first, end);
}

uint16_t *infer_kv_block(const struct infer_kv *kv, size_t head, size_t position)
{
    size_t index = position / INFER_KV_BLOCK - kv->first_block;
    assert(index < kv->n_blocks);
    return kv->blocks[index] + head * head_values_of(kv);
}

void infer_kv_store(const struct infer_kv *kv, const struct infer_kernels *kernels, size_t head,
                    size_t position, const float *key, const float *value)
{
    uint16_t *block = infer_kv_block(kv, head, position), halves[INFER_MAX_KEY_SIZE];
    size_t slot = position % INFER_KV_BLOCK, d_key = kv->shape.d_key;
    kernels->to_f16(key, halves, d_key);
    for (size_t i = 0; i < d_key; i++)
        block[i * INFER_KV_BLOCK + slot] = halves[i];
    kernels->to_f16(value, block + d_key * INFER_KV_BLOCK + slot * kv->d_padded, kv->shape.d_value);
}
