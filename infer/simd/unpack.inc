/* How each integer type yields its codes and scales for LANES rows. Offsets are those of the
 * file's block; infer/compute/layout.c says how its fields are interleaved.
 *
 * codes_TYPE gives step `i` of group `g` of a span: four unsigned bytes a lane.
 * scales_TYPE gives what turns a span's codes into weights. */

/* LANES rows of one panel, from the start of a span. */
struct source {
    const uint8_t *span;
    size_t row; /* the first, within the panel */
};

/* In a fine type, a weight is scales[g] * (code - offset) or scales[g] * code + minimums[g].
 * In a coarse one it is scales[0] * factor * code + minimums[0] * bias, where a factor and a bias
 * are small integers that belong to a group or half a group. With no minimum, scales[0] is both. */
struct scales {
    vfloat scales[INFER_SPAN_GROUPS];
    vfloat minimums[INFER_SPAN_GROUPS];
    vuint factors[2 * INFER_SPAN_GROUPS]; /* with DOT_IS_NARROW, in both halves of a lane */
    vuint biases[INFER_SPAN_GROUPS];      /* paired as the sums of struct infer_span are */
};

typedef vuint codes_fn(struct source source, size_t g, unsigned i);
typedef void scales_fn(struct source source, size_t n_groups, struct scales *out);

#define BYTES(byte) ((byte)*0x01010101u)

INLINE const uint8_t *field_at(struct source source, size_t offset, size_t width)
{
    return source.span + INFER_PANEL_ROWS * offset + source.row * width;
}

INLINE vuint bytes_at(struct source source, size_t offset)
{
    return vec_load_bytes(field_at(source, offset, 4));
}

INLINE vfloat f16_at(struct source source, size_t offset)
{
    return vec_load_f16(field_at(source, offset, 2));
}

/* Step i of a group's plane of n_bits, moved up to bit `to`. */
INLINE vuint plane_at(struct source source, size_t offset, unsigned n_bits, unsigned i, unsigned to)
{
    vuint word = bytes_at(source, offset + 4 * (i % n_bits));
    unsigned from = n_bits * (i / n_bits);
    return (from > to ? word >> (from - to) : word << (to - from)) &
           BYTES(((1u << n_bits) - 1) << to);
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

DEFINE_CODES(q4_0, plane_at(s, 18 * g + 2, 4, i, 0))
DEFINE_CODES(q4_1, plane_at(s, 20 * g + 4, 4, i, 0))
DEFINE_CODES(q5_0, plane_at(s, 22 * g + 6, 4, i, 0) | plane_at(s, 22 * g + 2, 1, i, 4))
DEFINE_CODES(q5_1, plane_at(s, 24 * g + 8, 4, i, 0) | plane_at(s, 24 * g + 4, 1, i, 4))
DEFINE_CODES(q8_0, plane_at(s, 34 * g + 2, 8, i, 0) ^ BYTES(BYTE_OFFSET))
DEFINE_CODES(iq4_nl, look_up_levels(gguf_iq4_levels, BYTE_OFFSET, codes_q4_0(s, g, i)))
DEFINE_CODES(iq4_xs, look_up_levels(gguf_iq4_levels, BYTE_OFFSET, plane_at(s, 8 + 16 * g, 4, i, 0)))
DEFINE_CODES(mxfp4, look_up_levels(gguf_fp4_levels, 16, plane_at(s, 17 * g + 1, 4, i, 0)))
DEFINE_CODES(q2_k, plane_at(s, 16 + 8 * g, 2, i, 0))
DEFINE_CODES(q3_k, plane_at(s, 32 + 8 * g, 2, i, 0) | plane_at(s, 4 * g, 1, i, 2))
DEFINE_CODES(q4_k, plane_at(s, 16 + 16 * g, 4, i, 0))
DEFINE_CODES(q5_k, plane_at(s, 48 + 16 * g, 4, i, 0) | plane_at(s, 16 + 4 * g, 1, i, 4))
/* Its nibbles come in the order of groups 0, 2, 1, 3. */
DEFINE_CODES(q6_k, plane_at(s, 16 * (0x75643120 >> 4 * g & 7), 4, i, 0) |
                       plane_at(s, 128 + 8 * g, 2, i, 4))

#define DEFINE_HALF_SCALES(name, block_bytes, has_minimum)                                         \
    INLINE void scales_##name(struct source source, size_t n_groups, struct scales *out)           \
    {                                                                                              \
        for (size_t g = 0; g < n_groups; g++) {                                                    \
            out->scales[g] = f16_at(source, (block_bytes)*g);                                      \
            if (has_minimum)                                                                       \
                out->minimums[g] = f16_at(source, (block_bytes)*g + 2);                            \
        }                                                                                          \
    }

DEFINE_HALF_SCALES(q4_0, 18, false)
DEFINE_HALF_SCALES(q4_1, 20, true)
DEFINE_HALF_SCALES(q5_0, 22, false)
DEFINE_HALF_SCALES(q5_1, 24, true)
DEFINE_HALF_SCALES(q8_0, 34, false)
DEFINE_HALF_SCALES(iq4_nl, 18, false)

INLINE void scales_iq4_xs(struct source source, size_t n_groups, struct scales *out)
{
    (void)n_groups;
    vuint low = bytes_at(source, 4), high = vec_load_u16(field_at(source, 2, 2)) << 4;
    vfloat scale = f16_at(source, 0);
    for (size_t g = 0; g < INFER_SPAN_GROUPS; g++, low >>= 4, high >>= 2)
        out->scales[g] = scale * vec_float(((low & 15) | (high & 48)) - 32);
}

INLINE void scales_mxfp4(struct source source, size_t n_groups, struct scales *out)
{
    for (size_t g = 0; g < n_groups; g++) {
        /* 2^(exponent - 128), which is subnormal for the two lowest. */
        vuint exponent = vec_load_u8(field_at(source, 17 * g, 1));
        out->scales[g] = vec_select((vint)exponent < 2, (vfloat)((exponent + 1) << 21),
                                    (vfloat)((exponent - 1) << 23));
    }
}

/* Take four signed bytes as factors 4 * word and on, and four more, shifted up, as their biases. */
INLINE void set_factors(struct scales *out, size_t word, vuint factors, vuint biases, unsigned shift)
{
    UNROLL
    for (unsigned k = 0; k < 4; k++)
        out->factors[4 * word + k] = DOT_IS_NARROW
                                         ? (vuint)((vshort)vec_repeat_byte(factors, k) >> 8)
                                         : (vuint)((vint)(factors << (24 - 8 * k)) >> 24);
    out->biases[2 * word] = (vuint)((vshort)((vushort)biases << 8) >> (8 - shift));
    out->biases[2 * word + 1] = (vuint)((vshort)(biases & 0xff00ff00) >> (8 - shift));
}

INLINE void scales_q2_k(struct source source, size_t n_groups, struct scales *out)
{
    (void)n_groups;
    out->scales[0] = f16_at(source, 80);
    out->minimums[0] = -f16_at(source, 82);
    for (size_t word = 0; word < 4; word++) {
        vuint bytes = bytes_at(source, 4 * word);
        set_factors(out, word, bytes & BYTES(15), bytes >> 4 & BYTES(15), 0);
    }
}

INLINE void scales_q3_k(struct source source, size_t n_groups, struct scales *out)
{
    (void)n_groups;
    out->scales[0] = f16_at(source, 108);
    UNROLL
    for (unsigned word = 0; word < 4; word++) {
        vuint low = bytes_at(source, 96 + 4 * (word % 2)) >> 4 * (word / 2) & BYTES(15);
        vuint bytes = low | plane_at(source, 104, 2, 2 * word, 4);
        bytes = (bytes + BYTES(128 - 32)) ^ BYTES(128); /* less 32, with no borrow between bytes */
        set_factors(out, word, bytes, bytes, 2);
    }
}

INLINE void scales_q4_k(struct source source, size_t n_groups, struct scales *out)
{
    (void)n_groups;
    out->scales[0] = f16_at(source, 0);
    out->minimums[0] = -f16_at(source, 2);
    vuint factors = bytes_at(source, 4), biases = bytes_at(source, 8), rest = bytes_at(source, 12);
    set_factors(out, 0, factors & BYTES(63), biases & BYTES(63), 0);
    set_factors(out, 1, (rest & BYTES(15)) | (factors >> 2 & BYTES(48)),
                (rest >> 4 & BYTES(15)) | (biases >> 2 & BYTES(48)), 0);
}

INLINE void scales_q5_k(struct source source, size_t n_groups, struct scales *out)
{
    scales_q4_k(source, n_groups, out);
}

INLINE void scales_q6_k(struct source source, size_t n_groups, struct scales *out)
{
    (void)n_groups;
    out->scales[0] = f16_at(source, 208);
    for (size_t word = 0; word < 4; word++) {
        vuint bytes = bytes_at(source, 192 + 4 * word);
        set_factors(out, word, bytes, bytes, 5);
    }
}
