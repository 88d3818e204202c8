/* How each integer type yields its codes and scales for LANES rows. Offsets are those of a
 * block as infer/compute/layout.c orders it.
 *
 * codes_TYPE gives step `i` of group `g` of a span: four unsigned bytes a lane. scale_TYPE gives
 * what turns them into weights for a part of the span: a group, or half of one if the type has a
 * scale for each 16. */

/* LANES rows, from the start of a span. */
struct source {
    const uint8_t *span;
    size_t row;          /* the first, within the panel */
    const vuint *points; /* for a codebook type, those of the span; see points.inc */
};

/* A weight is scale * (code - offset), or scale * code + minimum. In a type with factors, the scale
 * is that of the span, and is yet to be multiplied. */
struct scale {
    vfloat scale;
    vfloat minimum;
    vuint factor;
};

typedef vuint codes_fn(struct source source, size_t g, unsigned i);
typedef struct scale scale_fn(struct source source, size_t part);

INLINE const uint8_t *field_at(struct source source, size_t offset, size_t width)
{
    return source.span + INFER_PANEL_ROWS * offset + source.row * width;
}

INLINE vuint bytes_at(struct source source, size_t offset)
{
    return vec_load_bytes(field_at(source, offset, 4));
}

INLINE vuint u16_at(struct source source, size_t offset)
{
    return vec_load_u16(field_at(source, offset, 2));
}

INLINE vfloat f16_at(struct source source, size_t offset)
{
    return vec_load_f16(field_at(source, offset, 2));
}

/* Field `index` of some words that are cut into fields of n_bits from the low end. */
INLINE vuint bits_at(struct source source, size_t offset, unsigned n_bits, size_t index)
{
    size_t first = n_bits * index;
    return bytes_at(source, offset + first / 32 * 4) >> (unsigned)(first % 32) &
           ((1u << n_bits) - 1);
}

INLINE vuint byte_of(vuint bytes, size_t index)
{
    return bytes >> (unsigned)(8 * index) & 255;
}

INLINE vuint signed_byte_of(vuint bytes, size_t index)
{
    return (vuint)((vint)(bytes << (unsigned)(24 - 8 * index)) >> 24);
}

/* Step i of the group whose words start at `offset`. */
INLINE vuint codes_at(struct source source, size_t offset, unsigned n_bits, unsigned i)
{
    vuint codes = {0};
    UNROLL
    for (unsigned word = 0; word < n_bits; word++) {
        struct infer_bits bits = infer_code_bits(n_bits, i, word);
        if (bits.mask)
            codes |= bytes_at(source, offset + 4 * word) >> (bits.in_word - bits.in_code) &
                     INFER_BYTES(bits.mask << bits.in_code); /* bits only ever move down */
    }
    return codes;
}

INLINE vuint look_up_levels(const int8_t levels[16], uint8_t offset, vuint codes)
{
    sixteen_bytes table;
    memcpy(&table, levels, sizeof table);
    uint8_t applied = (uint8_t)applied_offset((struct infer_q8_format){.offset = offset});
    return vec_lookup(table + applied, codes);
}

/* Twice each bit, as the weights are -1 and 1. */
INLINE vuint codes_q1_0(struct source source, size_t g, unsigned i)
{
    vuint bits = bytes_at(source, 18 * (g / 4) + 2 + 4 * (g % 4));
    return (i == 0 ? bits << 1 : bits >> (4 * (i % 2) + i / 2 - 1)) & INFER_BYTES(2);
}

INLINE vuint codes_nvfp4(struct source source, size_t g, unsigned i)
{
    vuint nibbles = bytes_at(source, 36 * (g / 2) + 4 + 16 * (g % 2) + 8 * (i / 4) + 4 * (i % 2));
    return look_up_levels(gguf_fp4_levels, 16, nibbles >> 4 * (i / 2 % 2) & INFER_BYTES(15));
}

/* A byte is a fraction of 256, and its digits in base 3 are codes. Those of eight words fill five
 * groups, those of the next four two and a half, and those of the last word the rest. */
INLINE vuint codes_tq1_0(struct source source, size_t g, unsigned i)
{
    size_t step = 8 * g + i;
    size_t word = step < 40 ? i : step < 60 ? 8 + i % 4 : 12;
    size_t digit = step < 40 ? g : step < 60 ? (step - 40) / 4 : step - 60;
    /* Less 128, which tripling keeps, since x86 compares only signed bytes. */
    vbyte fraction = (vbyte)bytes_at(source, 2 + 4 * word) ^ 128;
    UNROLL
    for (size_t k = 0; k < digit; k++)
        fraction += fraction + fraction;
    return (vuint)(1 + (vbyte)((vchar)fraction < 86 - 128) - (vbyte)((vchar)fraction > 170 - 128));
}

#define DEFINE_CODES(name, expression)                                                             \
    INLINE vuint codes_##name(struct source s, size_t g, unsigned i)                               \
    {                                                                                              \
        return expression;                                                                         \
    }

DEFINE_CODES(q4_0, codes_at(s, 18 * g + 2, 4, i))
DEFINE_CODES(q4_1, codes_at(s, 20 * g + 4, 4, i))
DEFINE_CODES(q5_0, codes_at(s, 22 * g + 2, 5, i))
DEFINE_CODES(q5_1, codes_at(s, 24 * g + 4, 5, i))
DEFINE_CODES(q8_0,
             codes_at(s, 34 * g + 2, 8, i) ^ INFER_BYTES(DOT_IS_SIGNED ? 0 : INFER_BYTE_OFFSET))
DEFINE_CODES(iq4_nl, look_up_levels(gguf_iq4_levels, INFER_BYTE_OFFSET, codes_q4_0(s, g, i)))
DEFINE_CODES(iq4_xs,
             look_up_levels(gguf_iq4_levels, INFER_BYTE_OFFSET, codes_at(s, 8 + 16 * g, 4, i)))
DEFINE_CODES(mxfp4, look_up_levels(gguf_fp4_levels, 16, codes_at(s, 17 * g + 1, 4, i)))
DEFINE_CODES(q2_0, bytes_at(s, 18 * (g / 2) + 2 + 8 * (g % 2) + i / 4 * 4) >> 2 * (i % 4) &
                       INFER_BYTES(3))
DEFINE_CODES(tq2_0, codes_at(s, 2 + 8 * g, 2, i))
DEFINE_CODES(q2_k, codes_at(s, 20 + 8 * g, 2, i))
DEFINE_CODES(q3_k, codes_at(s, 14 + 12 * g, 3, i))
DEFINE_CODES(q4_k, codes_at(s, 16 + 16 * g, 4, i))
DEFINE_CODES(q5_k, codes_at(s, 16 + 20 * g, 5, i))
DEFINE_CODES(q6_k, codes_at(s, 18 + 24 * g, 6, i))

#define DEFINE_SCALE(name, ...)                                                                    \
    INLINE struct scale scale_##name(struct source s, size_t part)                                 \
    {                                                                                              \
        (void)part;                                                                                \
        return (struct scale){.scale = __VA_ARGS__};                                               \
    }

DEFINE_SCALE(q4_0, f16_at(s, 18 * part))
DEFINE_SCALE(q4_1, f16_at(s, 20 * part), f16_at(s, 20 * part + 2))
DEFINE_SCALE(q5_0, f16_at(s, 22 * part))
DEFINE_SCALE(q5_1, f16_at(s, 24 * part), f16_at(s, 24 * part + 2))
DEFINE_SCALE(q8_0, f16_at(s, 34 * part))
DEFINE_SCALE(iq4_nl, f16_at(s, 18 * part))
DEFINE_SCALE(q1_0, f16_at(s, 18 * (part / 4)))
DEFINE_SCALE(q2_0, f16_at(s, 18 * (part / 2)))
DEFINE_SCALE(tq1_0, f16_at(s, 0))
DEFINE_SCALE(tq2_0, f16_at(s, 0))
DEFINE_SCALE(q2_k, f16_at(s, 0), -f16_at(s, 2) * vec_float(bits_at(s, 4, 4, 2 * part + 1)),
             bits_at(s, 4, 4, 2 * part))
DEFINE_SCALE(q6_k, f16_at(s, 0), .factor = signed_byte_of(bytes_at(s, 2 + part / 4 * 4), part % 4))

INLINE struct scale scale_iq4_xs(struct source source, size_t g)
{
    vuint low = bits_at(source, 4, 4, g), high = u16_at(source, 2) >> (unsigned)(2 * g) & 3;
    return (struct scale){.scale = f16_at(source, 0), .factor = (low | high << 4) - 32};
}

/* 2^(exponent - 128), which is subnormal for the two lowest. */
INLINE struct scale scale_mxfp4(struct source source, size_t g)
{
    vuint exponent = vec_load_u8(field_at(source, 17 * g, 1));
    return (struct scale){.scale = vec_select((vint)exponent < 2, (vfloat)((exponent + 1) << 21),
                                              (vfloat)((exponent - 1) << 23))};
}

/* Half of an FP8 without its sign, in which the code 127 stands for zero. */
INLINE struct scale scale_nvfp4(struct source source, size_t half)
{
    vuint bits = bits_at(source, 36 * (half / 4), 8, half % 4);
    vfloat scale = vec_of_f16((bits & 127) << 7) * 128.f;
    return (struct scale){.scale = vec_select(bits == 127, vec_splat(0), scale)};
}

INLINE struct scale scale_q3_k(struct source source, size_t half)
{
    unsigned word = (unsigned)half / 4;
    vuint low = bytes_at(source, 2 + 4 * (word % 2)) >> 4 * (word / 2) & INFER_BYTES(15);
    vuint factors = low | (bytes_at(source, 10) >> 2 * word & INFER_BYTES(3)) << 4;
    /* Less 32, with no borrow between bytes. */
    factors = (factors + INFER_BYTES(128 - 32)) ^ INFER_BYTES(128);
    return (struct scale){.scale = f16_at(source, 0), .factor = signed_byte_of(factors, half % 4)};
}

/* The first four factors of 6 bits have a byte each. Its top bits and a nibble make up the rest. */
INLINE vuint six_bits(vuint firsts, vuint nibbles, size_t g)
{
    vuint factors = g < 4 ? firsts & INFER_BYTES(63)
                          : (nibbles & INFER_BYTES(15)) | (firsts >> 2 & INFER_BYTES(48));
    return byte_of(factors, g % 4);
}

DEFINE_SCALE(q4_k, f16_at(s, 0),
             -f16_at(s, 2) * vec_float(six_bits(bytes_at(s, 8), bytes_at(s, 12) >> 4, part)),
             six_bits(bytes_at(s, 4), bytes_at(s, 12), part))

INLINE struct scale scale_q5_k(struct source source, size_t g)
{
    return scale_q4_k(source, g);
}
