/* Blocks of 256 elements without a codebook: the K types, IQ4_XS and the ternary types.
 * Each loop takes one group of 16 or 32 elements that share a scale. */
#include "gguf/blocks/dequant.h"

/* Element e of a group of 16, from 64 bytes of 2-bit fields: each half of the block takes the four
 * fields of its 32 bytes in turn. */
static inline int two_bits(const uint8_t *codes, int group, int e)
{
    return gguf_field(codes[32 * (group / 8) + 16 * (group % 2) + e], 2, group / 2 % 4);
}

static void decode_q2_k(const uint8_t *block, float *restrict out)
{
    for (int group = 0; group < 16; group++, out += 16) {
        float scale = gguf_f16_at(block + 80) * gguf_field(block[group], 4, 0);
        float minimum = gguf_f16_at(block + 82) * gguf_field(block[group], 4, 1);
        for (int e = 0; e < 16; e++)
            out[e] = scale * two_bits(block + 16, group, e) - minimum;
    }
}

static void decode_q3_k(const uint8_t *block, float *restrict out)
{
    for (int group = 0; group < 16; group++, out += 16) {
        int level = gguf_field(block[96 + group % 8], 4, group / 8) +
                    16 * gguf_field(block[104 + group % 4], 2, group / 4);
        float scale = gguf_f16_at(block + 108) * (level - 32);
        for (int e = 0; e < 16; e++) {
            int third_bit = gguf_field(block[16 * (group % 2) + e], 1, group / 2);
            out[e] = scale * (two_bits(block + 32, group, e) + 4 * third_bit - 4);
        }
    }
}

/* Q4_K and Q5_K pack eight 6-bit scales (`which` 0) and minimums (1) into twelve bytes. */
static int six_bits(const uint8_t *packed, int group, int which)
{
    uint8_t byte = packed[4 * which + group % 4];
    if (group < 4)
        return byte & 63;
    return gguf_field(packed[4 + group], 4, which) + 16 * gguf_field(byte, 2, 3);
}

static inline void decode_with_minimums(const uint8_t *block, const uint8_t *nibbles,
                                        const uint8_t *fifth_bits, float *restrict out)
{
    for (int group = 0; group < 8; group++, out += 32) {
        float scale = gguf_f16_at(block) * six_bits(block + 4, group, 0);
        float minimum = gguf_f16_at(block + 2) * six_bits(block + 4, group, 1);
        for (int e = 0; e < 32; e++) {
            int code = gguf_field(nibbles[32 * (group / 2) + e], 4, group % 2);
            if (fifth_bits)
                code += 16 * gguf_field(fifth_bits[e], 1, group);
            out[e] = scale * code - minimum;
        }
    }
}

static void decode_q4_k(const uint8_t *block, float *restrict out)
{
    decode_with_minimums(block, block + 16, NULL, out);
}

static void decode_q5_k(const uint8_t *block, float *restrict out)
{
    decode_with_minimums(block, block + 48, block + 16, out);
}

static void decode_q6_k(const uint8_t *block, float *restrict out)
{
    for (int group = 0; group < 16; group++, out += 16) {
        float scale = gguf_f16_at(block + 208) * (int8_t)block[192 + group];
        const uint8_t *nibbles = block + 64 * (group / 8) + 16 * (group % 4);
        for (int e = 0; e < 16; e++)
            out[e] = scale * (gguf_field(nibbles[e], 4, group / 4 % 2) +
                              16 * two_bits(block + 128, group, e) - 32);
    }
}

static void decode_q8_k(const uint8_t *block, float *restrict out)
{
    float scale = gguf_float_of_bits(gguf_u32_at(block));
    for (int e = 0; e < 256; e++)
        out[e] = scale * (int8_t)block[4 + e];
}

static void decode_iq4_xs(const uint8_t *block, float *restrict out)
{
    for (int group = 0; group < 8; group++, out += 32) {
        int level = gguf_field(block[4 + group / 2], 4, group % 2) +
                    16 * gguf_field(gguf_u16_at(block + 2), 2, group);
        float scale = gguf_f16_at(block) * (level - 32);
        for (int e = 0; e < 32; e++)
            out[e] = scale * gguf_iq4_levels[gguf_field(block[8 + 16 * group + e % 16], 4, e / 16)];
    }
}

/* A byte is a fraction of 256 whose leading base-3 digits are the elements. The first digits of
 * a run of bytes come first, then its second digits. */
static float *decode_trits(const uint8_t *bytes, int n_bytes, int n_digits, float scale, float *out)
{
    for (int digit = 0, power = 1; digit < n_digits; digit++, power *= 3)
        for (int i = 0; i < n_bytes; i++)
            *out++ = scale * (((uint8_t)(bytes[i] * power) * 3 >> 8) - 1);
    return out;
}

static void decode_tq1_0(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block + 52);
    out = decode_trits(block, 32, 5, scale, out);
    out = decode_trits(block + 32, 16, 5, scale, out);
    decode_trits(block + 48, 4, 4, scale, out);
}

static void decode_tq2_0(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block + 64);
    for (int group = 0; group < 16; group++, out += 16)
        for (int e = 0; e < 16; e++)
            out[e] = scale * (two_bits(block, group, e) - 1);
}

GGUF_DEFINE_DECODER(q2_k, GGUF_Q2_K)
GGUF_DEFINE_DECODER(q3_k, GGUF_Q3_K)
GGUF_DEFINE_DECODER(q4_k, GGUF_Q4_K)
GGUF_DEFINE_DECODER(q5_k, GGUF_Q5_K)
GGUF_DEFINE_DECODER(q6_k, GGUF_Q6_K)
GGUF_DEFINE_DECODER(q8_k, GGUF_Q8_K)
GGUF_DEFINE_DECODER(iq4_xs, GGUF_IQ4_XS)
GGUF_DEFINE_DECODER(tq1_0, GGUF_TQ1_0)
GGUF_DEFINE_DECODER(tq2_0, GGUF_TQ2_0)
