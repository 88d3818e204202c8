/* The tensor type table. Nothing else knows a type's size, byte swaps or formula. */
#ifndef GGUF_BLOCKS_TYPES_H
#define GGUF_BLOCKS_TYPES_H

#include "gguf/base/bytes.h"

/* Of the blocks' layouts, for general.quantization_version. */
#define GGUF_QUANTIZATION_VERSION 2

/* The ids that files use. Other tables are indexed by them; no code compares them. */
enum gguf_type_id {
    GGUF_F32 = 0,
    GGUF_F16 = 1,
    GGUF_Q4_0 = 2,
    GGUF_Q4_1 = 3,
    GGUF_Q5_0 = 6,
    GGUF_Q5_1 = 7,
    GGUF_Q8_0 = 8,
    GGUF_Q8_1 = 9,
    GGUF_Q2_K = 10,
    GGUF_Q3_K = 11,
    GGUF_Q4_K = 12,
    GGUF_Q5_K = 13,
    GGUF_Q6_K = 14,
    GGUF_Q8_K = 15,
    GGUF_IQ2_XXS = 16,
    GGUF_IQ2_XS = 17,
    GGUF_IQ3_XXS = 18,
    GGUF_IQ1_S = 19,
    GGUF_IQ4_NL = 20,
    GGUF_IQ3_S = 21,
    GGUF_IQ2_S = 22,
    GGUF_IQ4_XS = 23,
    GGUF_I8 = 24,
    GGUF_I16 = 25,
    GGUF_I32 = 26,
    GGUF_I64 = 27,
    GGUF_F64 = 28,
    GGUF_IQ1_M = 29,
    GGUF_BF16 = 30,
    GGUF_TQ1_0 = 34,
    GGUF_TQ2_0 = 35,
    GGUF_MXFP4 = 39,
    GGUF_NVFP4 = 40,
    GGUF_Q1_0 = 41,
    GGUF_Q2_0 = 42,
    GGUF_F8_E4M3 = 43,
    GGUF_N_TYPE_IDS,
};

#define GGUF_MAX_BLOCK_ELEMS 256
#define GGUF_MAX_BLOCK_BYTES 292

/* `count` words of `width` bytes within a block, `stride` apart (0: adjacent). */
struct gguf_swap_run {
    uint16_t offset;
    uint8_t width;
    uint8_t count;
    uint8_t stride;
};

/* Encode blocks in host order, at any address. `importance` is NULL, or has a number from 0 to
 * GGUF_MAX_IMPORTANCE for each value, and the values are then one row. The bytes depend on nothing
 * else: not on the CPU, nor on how the blocks are divided among calls. */
typedef void gguf_encode_fn(const float *values, const float *importance, void *blocks,
                            size_t n_blocks);
#define GGUF_MAX_IMPORTANCE 1e15f

struct gguf_encoder {
    gguf_encode_fn *encode;
    float largest; /* a block with a larger magnitude, or with NaN, gets useless bytes */
};

struct gguf_type {
    const char *name;
    uint32_t block_elems;
    uint32_t block_bytes;
    struct gguf_swap_run swap[2];
    /* numpy's code without the order mark ("f4", "i2") where numpy reads the stored bytes as they
     * are; NULL for the types that npy/ decodes to float32. */
    const char *numpy_code;
    /* Decode blocks in host order, at any address. Every type has one. */
    void (*dequantize)(const void *blocks, float *out, size_t n_blocks);
    const struct gguf_encoder *encoder; /* or NULL */
};

#define GGUF_ENCODABLE "F32, F16, BF16, Q8_0, Q6_K, Q5_K, Q5_1, Q5_0, Q4_K, Q4_1 or Q4_0"

/* NULL for an id that we do not know. */
const struct gguf_type *gguf_type_find(uint32_t id);
/* The name of an id that ggml once had and now refuses, or NULL. */
const char *gguf_type_retired_name(uint32_t id);

/* The id of a name in any letter case, or GGUF_N_TYPE_IDS. */
uint32_t gguf_type_id_of(struct gguf_str name);

/* The position of the first value that is NaN or of a magnitude above `limit`; else n_values. */
size_t gguf_find_beyond(const float *values, size_t n_values, float limit);

/* A magnitude that no value of these blocks, in host order, exceeds. It looks only at their scales,
 * and so runs at the speed of memory. It is NaN or infinite if a value may be, and 0 only if all
 * are below FLT_MIN. Types in which any bytes are sound, such as integers, give 1 instead. */
float gguf_type_bound(uint32_t id, const void *blocks, size_t n_blocks);

/* Turn whole blocks to the other byte order, in place. */
void gguf_type_swap(const struct gguf_type *type, void *blocks, size_t n_blocks);

#endif
