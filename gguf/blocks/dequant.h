/* The decoders that the type table lists, and the field readers that they share.
 * Each turns blocks, in host order and at any address, into floats. */
#ifndef GGUF_BLOCKS_DEQUANT_H
#define GGUF_BLOCKS_DEQUANT_H

#include "gguf/base/half.h"
#include "gguf/blocks/types.h"

typedef void gguf_decode_fn(const void *blocks, float *out, size_t n_blocks);

gguf_decode_fn gguf_decode_f32, gguf_decode_f16, gguf_decode_bf16, gguf_decode_f64,
    gguf_decode_f8_e4m3, gguf_decode_i8, gguf_decode_i16, gguf_decode_i32, gguf_decode_i64;
gguf_decode_fn gguf_decode_q1_0, gguf_decode_q2_0, gguf_decode_q4_0, gguf_decode_q4_1,
    gguf_decode_q5_0, gguf_decode_q5_1, gguf_decode_q8_0, gguf_decode_q8_1, gguf_decode_iq4_nl,
    gguf_decode_mxfp4, gguf_decode_nvfp4;
gguf_decode_fn gguf_decode_q2_k, gguf_decode_q3_k, gguf_decode_q4_k, gguf_decode_q5_k,
    gguf_decode_q6_k, gguf_decode_q8_k, gguf_decode_iq4_xs, gguf_decode_tq1_0, gguf_decode_tq2_0;
gguf_decode_fn gguf_decode_iq1_s, gguf_decode_iq1_m, gguf_decode_iq2_xxs, gguf_decode_iq2_xs,
    gguf_decode_iq2_s, gguf_decode_iq3_xxs, gguf_decode_iq3_s;

/* What the sixteen codes of IQ4_NL and IQ4_XS stand for. */
extern const int8_t gguf_iq4_levels[16];
/* Twice the FP4 (E2M1) values, which makes them integers; the scales are halved to match. */
extern const int8_t gguf_fp4_levels[16];

/* Define gguf_decode_NAME from decode_NAME, a static function for one block. */
#define GGUF_DEFINE_DECODER(name, id)                                                              \
    void gguf_decode_##name(const void *blocks, float *out, size_t n_blocks)                       \
    {                                                                                              \
        const struct gguf_type *type = gguf_type_find(id);                                         \
        for (size_t i = 0; i < n_blocks; i++)                                                      \
            decode_##name((const uint8_t *)blocks + i * type->block_bytes,                         \
                          out + i * type->block_elems);                                            \
    }

static inline uint32_t gguf_u16_at(const uint8_t *bytes)
{
    return gguf_load_uint(bytes, 2, GGUF_HOST_ORDER);
}

static inline uint32_t gguf_u32_at(const uint8_t *bytes)
{
    return gguf_load_uint(bytes, 4, GGUF_HOST_ORDER);
}

static inline float gguf_f16_at(const uint8_t *bytes)
{
    return gguf_float_of_f16(gguf_u16_at(bytes));
}

/* Field `index` of a word cut into fields of n_bits from the low end. */
static inline int gguf_field(uint32_t word, int n_bits, int index)
{
    return (int)(word >> (n_bits * index) & ((1u << n_bits) - 1));
}

#endif
