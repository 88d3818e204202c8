/* Types that store each element as one number. */
#include "gguf/blocks/dequant.h"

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
DEFINE_CONVERTER(f16, uint16_t, gguf_float_of_f16)
DEFINE_CONVERTER(bf16, uint16_t, gguf_float_of_bf16)
DEFINE_CONVERTER(f8_e4m3, uint8_t, gguf_float_of_e4m3)
DEFINE_CONVERTER(f64, double, (float))
DEFINE_CONVERTER(i8, int8_t, (float))
DEFINE_CONVERTER(i16, int16_t, (float))
DEFINE_CONVERTER(i32, int32_t, (float))
DEFINE_CONVERTER(i64, int64_t, (float))
