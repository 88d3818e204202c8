/* Types that store each element as one number. */
#include "gguf/blocks/dequant.h"
#include "gguf/blocks/lanes.h"

#define DEFINE_CONVERTER(name, stored_type, convert)                                               \
    void gguf_decode_##name(const void *blocks, float *out, size_t n_blocks)                       \
    {                                                                                              \
        for (size_t i = 0; i < n_blocks; i++) {                                                    \
            stored_type stored;                                                                    \
            memcpy(&stored, (const char *)blocks + i * sizeof stored, sizeof stored);              \
            out[i] = convert(stored);                                                              \
        }                                                                                          \
    }

DEFINE_CONVERTER(f32, float, (float))
DEFINE_CONVERTER(f8_e4m3, uint8_t, gguf_float_of_e4m3)
DEFINE_CONVERTER(f64, double, (float))
DEFINE_CONVERTER(i8, int8_t, (float))
DEFINE_CONVERTER(i16, int16_t, (float))
DEFINE_CONVERTER(i32, int32_t, (float))
DEFINE_CONVERTER(i64, int64_t, (float))

/* As gguf_float_of_f16, without its branches. */
LANEWISE floats widen_f16(words bits)
{
    ints size = (ints)(bits & 0x7fff);
    floats subnormal = __builtin_convertvector(size, floats) * 0x1p-24f;
    ints normal = (size << 13) + ((127 - 15) << 23) + ((size >= 0x7c00) & (127 - 15) << 23);
    return (floats)((bits & 0x8000) << 16 |
                    (words)choose_ints(size < 0x0400, (ints)subnormal, normal));
}

LANEWISE floats widen_bf16(words bits)
{
    return (floats)(bits << 16);
}

/* These two are what models are quantised from, so they go a vector at a time. */
#define DEFINE_WIDENING(name)                                                                      \
    void gguf_decode_##name(const void *blocks, float *out, size_t n_blocks)                       \
    {                                                                                              \
        size_t i = 0;                                                                              \
        for (halves bits; i + LANES <= n_blocks; i += LANES) {                                     \
            memcpy(&bits, (const char *)blocks + 2 * i, sizeof bits);                              \
            store(out + i, widen_##name(__builtin_convertvector(bits, words)));                    \
        }                                                                                          \
        for (; i < n_blocks; i++)                                                                  \
            out[i] = gguf_float_of_##name(gguf_u16_at((const uint8_t *)blocks + 2 * i));           \
    }
DEFINE_WIDENING(f16)
DEFINE_WIDENING(bf16)
