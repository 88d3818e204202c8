/* The inside of a KV cache, for attention. */
#ifndef INFER_COMPUTE_BLOCKS_H
#define INFER_COMPUTE_BLOCKS_H

#include "infer/compute/kv.h"
#include "infer/simd/kernels.h"

struct infer_kv {
    struct infer_kv_shape shape;
    size_t d_padded; /* d_value, rounded up to whole vectors */
    /* Each holds 64 positions: for every head, keys [d_key][64] and then values [64][d_padded].
     * Keys are transposed so that the lanes of a score are positions. */
    uint16_t **blocks; /* [capacity] */
    size_t capacity;
    size_t n_blocks;
    size_t first_block; /* the number, within the sequence, of blocks[0] */
};

/* The first position that `position` sees. */
static inline size_t infer_kv_window_start(const struct infer_kv *kv, size_t position)
{
    size_t window = kv->shape.window;
    return window > 0 && position >= window ? position + 1 - window : 0;
}

/* Make room to write positions from `first` up to `end`. False if out of memory. */
bool infer_kv_reserve(struct infer_kv *kv, size_t first, size_t end);

/* One head's part of the block that holds `position`. */
uint16_t *infer_kv_block(const struct infer_kv *kv, size_t head, size_t position);

void infer_kv_store(const struct infer_kv *kv, const struct infer_kernels *kernels, size_t head,
                    size_t position, const float *key, const float *value);

#endif
