/* Small blocks with one level of scales. Most keep elements 0 to 15 in the low nibbles of sixteen
 * bytes, and 16 to 31 in the high ones. */
#include <math.h>

#include "gguf/blocks/dequant.h"

const int8_t gguf_iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                    1,    13,   25,  38,  53,  69,  89,  113};
const int8_t gguf_fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

static inline int nibble(const uint8_t *codes, int element)
{
    return gguf_field(codes[element % 16], 4, element / 16);
}

static void decode_q1_0(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block);
    for (int e = 0; e < 128; e++)
        out[e] = scale * (2 * gguf_field(block[2 + e / 8], 1, e % 8) - 1);
}

static void decode_q2_0(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block);
    for (int e = 0; e < 64; e++)
        out[e] = scale * (gguf_field(block[2 + e / 4], 2, e % 4) - 1);
}

static void decode_q4_0(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block);
    for (int e = 0; e < 32; e++)
        out[e] = scale * (nibble(block + 2, e) - 8);
}

static void decode_q4_1(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block), minimum = gguf_f16_at(block + 2);
    for (int e = 0; e < 32; e++)
        out[e] = scale * nibble(block + 4, e) + minimum;
}

/* `codes` is a word of fifth bits, then the nibbles. */
static inline int five_bits(const uint8_t *codes, int element)
{
    return nibble(codes + 4, element) + 16 * gguf_field(gguf_u32_at(codes), 1, element);
}

static void decode_q5_0(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block);
    for (int e = 0; e < 32; e++)
        out[e] = scale * (five_bits(block + 2, e) - 16);
}

static void decode_q5_1(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block), minimum = gguf_f16_at(block + 2);
    for (int e = 0; e < 32; e++)
        out[e] = scale * five_bits(block + 4, e) + minimum;
}

static inline void scale_bytes(float scale, const uint8_t *codes, float *restrict out)
{
    for (int e = 0; e < 32; e++)
        out[e] = scale * (int8_t)codes[e];
}

static void decode_q8_0(const uint8_t *block, float *restrict out)
{
    scale_bytes(gguf_f16_at(block), block + 2, out);
}

/* The second f16 is a sum that only dot products use. */
static void decode_q8_1(const uint8_t *block, float *restrict out)
{
    scale_bytes(gguf_f16_at(block), block + 4, out);
}

static void decode_iq4_nl(const uint8_t *block, float *restrict out)
{
    float scale = gguf_f16_at(block);
    for (int e = 0; e < 32; e++)
        out[e] = scale * gguf_iq4_levels[nibble(block + 2, e)];
}

static void decode_mxfp4(const uint8_t *block, float *restrict out)
{
    float half_scale = ldexpf(0.5f, block[0] - 127);
    for (int e = 0; e < 32; e++)
        out[e] = half_scale * gguf_fp4_levels[nibble(block + 1, e)];
}

/* An FP8 (E4M3) scale. Its sign bit is unused, and its NaN counts as zero. */
static float fp8_scale(uint8_t bits)
{
    int exponent = gguf_field(bits >> 3, 4, 0), fraction = bits & 7;
    if (bits == 0x7f)
        return 0;
    return exponent == 0 ? ldexpf(fraction, -9) : ldexpf(8 + fraction, exponent - 10);
}

static void decode_nvfp4(const uint8_t *block, float *restrict out)
{
    for (int group = 0; group < 4; group++, out += 16) {
        float half_scale = 0.5f * fp8_scale(block[group]);
        for (int e = 0; e < 16; e++)
            out[e] =
                half_scale * gguf_fp4_levels[gguf_field(block[4 + 8 * group + e % 8], 4, e / 8)];
    }
}

GGUF_DEFINE_DECODER(q1_0, GGUF_Q1_0)
GGUF_DEFINE_DECODER(q2_0, GGUF_Q2_0)
GGUF_DEFINE_DECODER(q4_0, GGUF_Q4_0)
GGUF_DEFINE_DECODER(q4_1, GGUF_Q4_1)
GGUF_DEFINE_DECODER(q5_0, GGUF_Q5_0)
GGUF_DEFINE_DECODER(q5_1, GGUF_Q5_1)
GGUF_DEFINE_DECODER(q8_0, GGUF_Q8_0)
GGUF_DEFINE_DECODER(q8_1, GGUF_Q8_1)
GGUF_DEFINE_DECODER(iq4_nl, GGUF_IQ4_NL)
GGUF_DEFINE_DECODER(mxfp4, GGUF_MXFP4)
GGUF_DEFINE_DECODER(nvfp4, GGUF_NVFP4)
