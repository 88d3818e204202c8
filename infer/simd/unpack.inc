/* How each integer type yields its codes and scales for LANES rows. Offsets are those of a
 * block as infer/compute/layout.c orders it.
 *
 * codes_TYPE gives step `i` of group `g` of a span: four unsigned bytes a lane.
 * What turns codes into weights comes from scale_TYPE for a group, or for a K-quant
 * from factors_TYPE for a span. */

/* LANES rows, from the start of a span. */
struct source {
    const uint8_t *span;
    size_t panel_gap;
    size_t row; /* the first, within the panel */
};

/* A weight is scale * (code - offset), or scale * code + minimum. */
struct scale {
    vfloat scale;
    vfloat minimum;
};

/* A weight is scale * factor * code + minimum * bias, where a factor and a bias are small integers
 * that belong to a group or half a group. With no minimum it is scale * (factor * code - bias). */
struct factors {
    vfloat scale;
    vfloat minimum;
    vuint factors[2 * INFER_SPAN_GROUPS]; /* with DOT_IS_NARROW, in both halves of a lane */
    vuint biases[INFER_SPAN_GROUPS];      /* paired as the sums of struct infer_span are */
};

typedef vuint codes_fn(struct source source, size_t g, unsigned i);
typedef struct scale scale_fn(struct source source, size_t g);
typedef void factors_fn(struct source source, struct factors *out);

INLINE const uint8_t *field_at(struct source source, size_t offset, size_t width)
{
    return source.span + INFER_PANEL_ROWS * offset + source.row * width;
}

INLINE vuint bytes_at(struct source source, size_t offset)
{
    return vec_load_bytes(field_at(source, offset, 4), source.panel_gap);
}

INLINE vfloat f16_at(struct source source, size_t offset)
{
    return vec_load_f16(field_at(source, offset, 2), source.panel_gap);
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

INLINE vuint look_up_levels(const int8_t levels[16], int offset, vuint codes)
{
    sixteen_bytes table;
    memcpy(&table, levels, sizeof table);
    return vec_lookup(table + (uint8_t)offset, codes);
}

/* What makes 8-bit weights suit this target's dot product. */
#define BYTE_OFFSET (DOT_IS_SIGNED ? 0 : 128)

#define DEFINE_CODES(name, expression)                                                             \
    INLINE vuint codes_##name(struct source s, size_t g, unsigned i)                               \
    {                                                                                              \
        return expression;                                                                         \
    }

DEFINE_CODES(q4_0, codes_at(s, 18 * g + 2, 4, i))
DEFINE_CODES(q4_1, codes_at(s, 20 * g + 4, 4, i))
DEFINE_CODES(q5_0, codes_at(s, 22 * g + 2, 5, i))
DEFINE_CODES(q5_1, codes_at(s, 24 * g + 4, 5, i))
DEFINE_CODES(q8_0, codes_at(s, 34 * g + 2, 8, i) ^ INFER_BYTES(BYTE_OFFSET))
DEFINE_CODES(iq4_nl, look_up_levels(gguf_iq4_levels, BYTE_OFFSET, codes_q4_0(s, g, i)))
DEFINE_CODES(iq4_xs, look_up_levels(gguf_iq4_levels, BYTE_OFFSET, codes_at(s, 8 + 16 * g, 4, i)))
DEFINE_CODES(mxfp4, look_up_levels(gguf_fp4_levels, 16, codes_at(s, 17 * g + 1, 4, i)))
DEFINE_CODES(q2_k, codes_at(s, 20 + 8 * g, 2, i))
DEFINE_CODES(q3_k, codes_at(s, 14 + 12 * g, 3, i))
DEFINE_CODES(q4_k, codes_at(s, 16 + 16 * g, 4, i))
DEFINE_CODES(q5_k, codes_at(s, 16 + 20 * g, 5, i))
DEFINE_CODES(q6_k, codes_at(s, 18 + 24 * g, 6, i))

#define DEFINE_SCALE(name, ...)                                                                    \
    INLINE struct scale scale_##name(struct source s, size_t g)                                    \
    {                                                                                              \
        return (struct scale){.scale = __VA_ARGS__};                                               \
    }

DEFINE_SCALE(q4_0, f16_at(s, 18 * g))
DEFINE_SCALE(q4_1, f16_at(s, 20 * g), f16_at(s, 20 * g + 2))
DEFINE_SCALE(q5_0, f16_at(s, 22 * g))
DEFINE_SCALE(q5_1, f16_at(s, 24 * g), f16_at(s, 24 * g + 2))
DEFINE_SCALE(q8_0, f16_at(s, 34 * g))
DEFINE_SCALE(iq4_nl, f16_at(s, 18 * g))

INLINE struct scale scale_iq4_xs(struct source source, size_t g)
{
    vuint low = bytes_at(source, 4) >> (unsigned)(4 * g) & 15;
    vuint high = vec_load_u16(field_at(source, 2, 2), source.panel_gap) >> (unsigned)(2 * g) & 3;
    return (struct scale){.scale = f16_at(source, 0) * vec_float((low | high << 4) - 32)};
}

/* 2^(exponent - 128), which is subnormal for the two lowest. */
INLINE struct scale scale_mxfp4(struct source source, size_t g)
{
    vuint exponent = vec_load_u8(field_at(source, 17 * g, 1), source.panel_gap);
    return (struct scale){.scale = vec_select((vint)exponent < 2, (vfloat)((exponent + 1) << 21),
                                              (vfloat)((exponent - 1) << 23))};
}

/* Take four signed bytes as factors 4 * word and on. */
INLINE void set_factors(struct factors *out, size_t word, vuint factors)
{
    UNROLL
    for (unsigned k = 0; k < 4; k++)
        out->factors[4 * word + k] = DOT_IS_NARROW
                                         ? (vuint)((vshort)vec_repeat_byte(factors, k) >> 8)
                                         : (vuint)((vint)(factors << (24 - 8 * k)) >> 24);
}

/* Likewise, shifted up, as their biases. */
INLINE void set_biases(struct factors *out, size_t word, vuint biases, unsigned shift)
{
    out->biases[2 * word] = (vuint)((vshort)((vushort)biases << 8) >> (8 - shift));
    out->biases[2 * word + 1] = (vuint)((vshort)(biases & 0xff00ff00) >> (8 - shift));
}

INLINE void factors_q2_k(struct source source, struct factors *out)
{
    out->scale = f16_at(source, 0);
    out->minimum = -f16_at(source, 2);
    UNROLL
    for (size_t word = 0; word < 4; word++) {
        vuint bytes = bytes_at(source, 4 + 4 * word);
        set_factors(out, word, bytes & INFER_BYTES(15));
        set_biases(out, word, bytes >> 4 & INFER_BYTES(15), 0);
    }
}

INLINE void factors_q3_k(struct source source, struct factors *out)
{
    out->scale = f16_at(source, 0);
    UNROLL
    for (unsigned word = 0; word < 4; word++) {
        vuint low = bytes_at(source, 2 + 4 * (word % 2)) >> 4 * (word / 2) & INFER_BYTES(15);
        vuint bytes = low | (bytes_at(source, 10) >> 2 * word & INFER_BYTES(3)) << 4;
        bytes = (bytes + INFER_BYTES(128 - 32)) ^
                INFER_BYTES(128); /* less 32, with no borrow between bytes */
        set_factors(out, word, bytes);
        set_biases(out, word, bytes, 2);
    }
}

INLINE void factors_q4_k(struct source source, struct factors *out)
{
    out->scale = f16_at(source, 0);
    out->minimum = -f16_at(source, 2);
    vuint factors = bytes_at(source, 4), biases = bytes_at(source, 8), rest = bytes_at(source, 12);
    set_factors(out, 0, factors & INFER_BYTES(63));
    set_biases(out, 0, biases & INFER_BYTES(63), 0);
    set_factors(out, 1, (rest & INFER_BYTES(15)) | (factors >> 2 & INFER_BYTES(48)));
    set_biases(out, 1, (rest >> 4 & INFER_BYTES(15)) | (biases >> 2 & INFER_BYTES(48)), 0);
}

INLINE void factors_q5_k(struct source source, struct factors *out)
{
    factors_q4_k(source, out);
}

INLINE void factors_q6_k(struct source source, struct factors *out)
{
    out->scale = f16_at(source, 0);
    UNROLL
    for (size_t word = 0; word < 4; word++)
        set_factors(out, word, bytes_at(source, 2 + 4 * word));
}
