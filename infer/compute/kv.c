/* The blocks of a KV cache.
 *
 * `blocks` lists consecutive blocks of 64 positions, from first_block on. A growing cache appends
 * one, so nothing is ever copied. Under a sliding window, the oldest block moves to the end of the
 * list once no position of the new batch can see it. */
#include <assert.h>
#include <stdlib.h>

#include "infer/compute/blocks.h"

struct infer_kv *infer_kv_new(const struct infer_kv_shape *shape)
{
    assert(shape->d_key <= INFER_MAX_HEAD_SIZE && shape->d_value <= INFER_MAX_HEAD_SIZE);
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
        free(kv->blocks[i]);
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

static bool add_block(struct infer_kv *kv)
{
    if (kv->n_blocks == kv->capacity) {
        size_t capacity = 2 * kv->capacity + 8;
        uint16_t **blocks = reallocarray(kv->blocks, capacity, sizeof *blocks);
        if (!blocks)
            return false;
        kv->blocks = blocks;
        kv->capacity = capacity;
    }
    size_t n_bytes = block_bytes_of(kv);
    uint16_t *block = aligned_alloc(64, n_bytes);
    if (block)
        kv->blocks[kv->n_blocks++] = memset(block, 0, n_bytes);
    return block != NULL;
}

struct infer_kv *infer_kv_copy(const struct infer_kv *kv, size_t position)
{
    assert(infer_kv_can_resume(kv, position));
    struct infer_kv *copy = infer_kv_new(&kv->shape);
    if (!copy)
        return NULL;
    copy->first_block = infer_kv_window_start(kv, position) / INFER_KV_BLOCK;
    for (size_t at = copy->first_block * INFER_KV_BLOCK; at < position; at += INFER_KV_BLOCK) {
        if (!add_block(copy)) {
            infer_kv_free(copy);
            return NULL;
        }
        memcpy(infer_kv_block(copy, 0, at), infer_kv_block(kv, 0, at), block_bytes_of(kv));
    }
    return copy;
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
        } else if (!add_block(kv)) {
            return false;
        }
    }
    return true;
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
    uint16_t *block = infer_kv_block(kv, head, position), halves[INFER_MAX_HEAD_SIZE];
    size_t slot = position % INFER_KV_BLOCK, d_key = kv->shape.d_key;
    kernels->to_f16(key, halves, d_key);
    for (size_t i = 0; i < d_key; i++)
        block[i * INFER_KV_BLOCK + slot] = halves[i];
    kernels->to_f16(value, block + d_key * INFER_KV_BLOCK + slot * kv->d_padded, kv->shape.d_value);
}
