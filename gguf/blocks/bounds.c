/* How large the values of blocks can be, from their scales alone.
 *
 * Without its sign, a float's bits are ordered as its magnitude is, with NaN last. So the largest
 * scale is found among integers, by the top bits of each, and only that one is converted. */
#include <math.h>

#include "gguf/blocks/dequant.h"

#define LANES 8
#define N_VECTORS 4 /* at once, since each maximum waits for the last */

/* One field of each block. */
struct field {
    const uint8_t *blocks;
    size_t offset, stride, n_bytes;
};

/* Compilers turn the loop into two instructions. */
static inline void raise_lanes(int16_t lanes[LANES], const uint8_t *bytes, int16_t mask)
{
    int16_t words[LANES];
    memcpy(words, bytes, sizeof words);
    for (int i = 0; i < LANES; i++)
        lanes[i] = GGUF_MAX(lanes[i], (int16_t)(words[i] & mask));
}

/* Of n_words adjacent 16-bit words in each block, with only the bits of `mask`. A vector takes in
 * several blocks of a plain type, or else one, whose other lanes are dropped at the end. */
static uint16_t largest_word(struct field field, size_t n_words, int16_t mask)
{
    int16_t lanes[N_VECTORS][LANES] = {0};
    size_t at = field.offset, step = GGUF_MAX(field.stride, sizeof *lanes);
    for (; at + N_VECTORS * step <= field.n_bytes; at += N_VECTORS * step)
#pragma GCC unroll 4
        for (size_t i = 0; i < N_VECTORS; i++)
            raise_lanes(lanes[i], field.blocks + at + i * step, mask);
    int largest = 0;
    for (size_t word = 0; word < n_words; word++) {
        for (size_t i = 0; i < N_VECTORS; i++)
            for (size_t lane = word; lane < LANES; lane += field.stride / 2)
                largest = GGUF_MAX(largest, lanes[i][lane]);
        for (size_t rest = at + 2 * word; rest + 2 <= field.n_bytes; rest += field.stride)
            largest = GGUF_MAX(largest, (int)gguf_u16_at(field.blocks + rest) & mask);
    }
    return (uint16_t)largest;
}

static float largest_f16(struct field field)
{
    return gguf_float_of_f16(largest_word(field, 1, INT16_MAX));
}

/* A scale and then a minimum. */
static float largest_f16_pair(struct field field)
{
    return gguf_float_of_f16(largest_word(field, 2, INT16_MAX));
}

static float largest_bf16(struct field field)
{
    return gguf_float_of_bf16(largest_word(field, 1, INT16_MAX));
}

/* This and the next drop the lower bits, for which `reach` makes up. */
static float largest_f32(struct field field)
{
    field.offset += GGUF_HOST_ORDER == GGUF_LITTLE ? 2 : 0;
    return largest_bf16(field);
}

static float largest_f64(struct field field)
{
    field.offset += GGUF_HOST_ORDER == GGUF_LITTLE ? 6 : 0;
    uint64_t bits = (uint64_t)largest_word(field, 1, INT16_MAX) << 48;
    double largest;
    memcpy(&largest, &bits, sizeof largest);
    return (float)largest;
}

static float largest_e4m3(struct field field)
{
    uint8_t lanes[2 * LANES] = {0}, largest = 0;
    size_t at = 0;
#pragma GCC unroll 4
    for (; at + sizeof lanes <= field.n_bytes; at += sizeof lanes)
        for (size_t i = 0; i < sizeof lanes; i++)
            lanes[i] = GGUF_MAX(lanes[i], (uint8_t)(field.blocks[at + i] & 0x7f));
    for (size_t i = 0; i < sizeof lanes; i++)
        largest = GGUF_MAX(largest, lanes[i]);
    for (; at < field.n_bytes; at++)
        largest = GGUF_MAX(largest, field.blocks[at] & 0x7f);
    return gguf_float_of_e4m3(largest);
}

/* A block's first byte is an exponent. A big-endian word has it as its low byte if it starts in the
 * block before. */
static float largest_e8m0(struct field field)
{
    field.offset = GGUF_HOST_ORDER == GGUF_LITTLE ? 0 : field.stride - 1;
    uint32_t largest = largest_word(field, 1, 0xff);
    return gguf_float_of_bits(GGUF_MAX(largest, field.blocks[0]) << 23);
}

/* An F16 that is spread over the top nibbles of four words. */
static float largest_spread_f16(struct field field)
{
    uint32_t largest = 0;
    for (size_t at = field.offset; at < field.n_bytes; at += field.stride) {
        const uint8_t *words = field.blocks + at;
        uint32_t bits = gguf_u16_at(words) >> 12 | (gguf_u16_at(words + 2) >> 8 & 0xf0) |
                        (gguf_u16_at(words + 4) >> 4 & 0xf00) | (gguf_u16_at(words + 6) & 0x7000);
        largest = GGUF_MAX(largest, bits);
    }
    return gguf_float_of_f16((uint16_t)largest);
}

static float always_sound(struct field field)
{
    (void)field;
    return 1;
}

/* How a block's scale is stored, where, and the largest multiple of it that a value can be. */
static const struct {
    float (*largest)(struct field field);
    size_t offset;
    float reach;
} scales[GGUF_N_TYPE_IDS] = {
    [GGUF_F32] = {largest_f32, 0, 1.01f},
    [GGUF_F16] = {largest_f16, 0, 1},
    [GGUF_BF16] = {largest_bf16, 0, 1},
    [GGUF_F64] = {largest_f64, 0, 1.07f},
    [GGUF_F8_E4M3] = {largest_e4m3, 0, 1},
    [GGUF_Q1_0] = {largest_f16, 0, 1},
    [GGUF_Q2_0] = {largest_f16, 0, 2},
    [GGUF_Q4_0] = {largest_f16, 0, 8},
    [GGUF_Q4_1] = {largest_f16_pair, 0, 15 + 1},
    [GGUF_Q5_0] = {largest_f16, 0, 16},
    [GGUF_Q5_1] = {largest_f16_pair, 0, 31 + 1},
    [GGUF_Q8_0] = {largest_f16, 0, 128},
    [GGUF_Q8_1] = {largest_f16, 0, 128},
    [GGUF_Q2_K] = {largest_f16_pair, 80, 15 * (3 + 1)},
    [GGUF_Q3_K] = {largest_f16, 108, 32 * 4},
    [GGUF_Q4_K] = {largest_f16_pair, 0, 63 * (15 + 1)},
    [GGUF_Q5_K] = {largest_f16_pair, 0, 63 * (31 + 1)},
    [GGUF_Q6_K] = {largest_f16, 208, 128 * 32},
    [GGUF_Q8_K] = {largest_f32, 0, 128 * 1.01f},
    [GGUF_IQ1_S] = {largest_f16, 0, 15 * 1.125f},
    [GGUF_IQ1_M] = {largest_spread_f16, 48, 15 * 1.125f},
    [GGUF_IQ2_XXS] = {largest_f16, 0, 3.875f * 43},
    [GGUF_IQ2_XS] = {largest_f16, 0, 3.875f * 43},
    [GGUF_IQ2_S] = {largest_f16, 0, 3.875f * 43},
    [GGUF_IQ3_XXS] = {largest_f16, 0, 7.75f * 62},
    [GGUF_IQ3_S] = {largest_f16, 0, 31 * 15},
    [GGUF_IQ4_NL] = {largest_f16, 0, 127},
    [GGUF_IQ4_XS] = {largest_f16, 0, 32 * 127},
    [GGUF_TQ1_0] = {largest_f16, 52, 1},
    [GGUF_TQ2_0] = {largest_f16, 64, 2},
    [GGUF_MXFP4] = {largest_e8m0, 0, 6},
    /* Its scales use their whole range, and another tensor holds the size. */
    [GGUF_NVFP4] = {always_sound, 0, 1},
    [GGUF_I8] = {always_sound, 0, 1},
    [GGUF_I16] = {always_sound, 0, 1},
    [GGUF_I32] = {always_sound, 0, 1},
    [GGUF_I64] = {always_sound, 0, 1},
};

float gguf_type_bound(uint32_t id, const void *blocks, size_t n_blocks)
{
    if (!scales[id].largest)
        return INFINITY;
    size_t stride = gguf_type_find(id)->block_bytes;
    struct field field = {blocks, scales[id].offset, stride, n_blocks * stride};
    return n_blocks == 0 ? 0 : scales[id].reach * scales[id].largest(field);
}
