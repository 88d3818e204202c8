/* Floats from their bits, and the 16-bit and 8-bit float formats, in portable C. */
#ifndef GGUF_BASE_HALF_H
#define GGUF_BASE_HALF_H

#include <stdint.h>
#include <string.h>

static inline float gguf_float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t gguf_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float gguf_float_of_bf16(uint16_t bits)
{
    return gguf_float_of_bits((uint32_t)bits << 16);
}

static inline float gguf_float_of_f16(uint16_t bits)
{
    uint32_t sign = (uint32_t)(bits & 0x8000) << 16;
    uint32_t magnitude = bits & 0x7fff;
    if (magnitude < 0x0400) /* subnormal: a count of 2^-24 */
        return gguf_float_of_bits(sign | gguf_bits_of_float((float)magnitude * 0x1p-24f));
    uint32_t exponent_shift = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    return gguf_float_of_bits(sign | ((magnitude << 13) + (exponent_shift << 23)));
}

/* FP8 with four bits of exponent. It has no infinity, and the largest magnitude is NaN. The others
 * are the top bits of an F16 that is 256 times smaller. */
static inline float gguf_float_of_e4m3(uint8_t bits)
{
    unsigned magnitude = (bits & 0x7f) == 0x7f ? 0x7e00 : (bits & 0x7f) << 7;
    return 256 * gguf_float_of_f16((uint16_t)((bits & 0x80) << 8 | magnitude));
}

/* Rounds to nearest, ties to even, as the conversion instructions do. */
static inline uint16_t gguf_f16_of_float(float value)
{
    uint32_t sign = gguf_bits_of_float(value) >> 16 & 0x8000;
    uint32_t magnitude = gguf_bits_of_float(value) & 0x7fffffff;
    if (magnitude >= gguf_bits_of_float(0x1p16f))
        return sign | (magnitude > 0x7f800000 ? 0x7e00 : 0x7c00);
    /* Next to 0.5 floats are 2^-24 apart, so the addition rounds to a subnormal's count. */
    if (magnitude < gguf_bits_of_float(0x1p-14f))
        return sign | (gguf_bits_of_float(gguf_float_of_bits(magnitude) + 0.5f) & 0x7ff);
    uint32_t rebased = magnitude - ((uint32_t)(127 - 15) << 23);
    return sign | (rebased + 0xfff + (rebased >> 13 & 1)) >> 13;
}

#endif
