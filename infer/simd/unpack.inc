/* How each integer type yields a group of 32 weights for LANES rows. Offsets are those of the
 * file's block; infer/compute/layout.c says how its fields are interleaved. */

/* LANES rows of one packed block. */
struct source {
    const uint8_t *block;
    size_t row; /* the first, within the panel */
};

/* A weight is scale * (code - offset), where the type's form names the offset.
 * With a minimum, it is scale * code - minimum.
 * With halves, it is scale * half_scales[h] * code + minimum * half_biases[h]. */
struct weights {
    vuint codes[8]; /* four unsigned bytes a lane */
    vfloat scale;
    vfloat minimum;
    vuint half_scales[2]; /* signed */
    vuint half_biases;    /* two signed 16-bit numbers */
};

#define BYTES(byte) ((byte)*0x01010101u)

INLINE const uint8_t *field_at(struct source source, size_t offset, size_t width)
{
    return source.block + INFER_PANEL_ROWS * offset + source.row * width;
}

INLINE vuint bytes_at(struct source source, size_t offset)
{
    return vec_load_bytes(field_at(source, offset, 4));
}

INLINE vfloat f16_at(struct source source, size_t offset)
{
    return vec_load_f16(field_at(source, offset, 2));
}

/* Byte `index` of a run of four-byte fields, under the bits of those that follow it. */
INLINE vuint byte_at(struct source source, size_t offset, unsigned index)
{
    return vec_shift_down(bytes_at(source, offset + (index & ~3u)), 8 * (index % 4));
}

/* Sixteen bytes whose low nibbles are the first half of the group. */
INLINE void unpack_nibbles(struct source source, size_t offset, struct weights *out)
{
    UNROLL
    for (size_t i = 0; i < 4; i++) {
        vuint bytes = bytes_at(source, offset + 4 * i);
        out->codes[i] = bytes & BYTES(15);
        out->codes[i + 4] = bytes >> 4 & BYTES(15);
    }
}

/* Add one field of n_bits from each of 32 bytes to the codes, moved from bit `from` to bit `to`. */
INLINE void add_fields(struct source source, size_t offset, unsigned n_bits, unsigned from,
                       unsigned to, struct weights *out)
{
    UNROLL
    for (size_t i = 0; i < 8; i++) {
        vuint moved = vec_shift_down(bytes_at(source, offset + 4 * i), from) << to;
        out->codes[i] |= moved & BYTES(((1u << n_bits) - 1) << to);
    }
}

/* Packing has put the bit of weight 4i + j at bit i of byte j. */
INLINE void add_fifth_bits(struct source source, size_t offset, struct weights *out)
{
    vuint bits = bytes_at(source, offset);
    UNROLL
    for (unsigned i = 0; i < 8; i++)
        out->codes[i] |= (i < 4 ? bits << (4 - i) : bits >> (i - 4)) & BYTES(16);
}

INLINE void look_up_levels(const int8_t levels[16], int offset, struct weights *out)
{
    typedef uint8_t sixteen __attribute__((vector_size(16)));
    sixteen table;
    memcpy(&table, levels, sizeof table);
    table += (uint8_t)offset;
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->codes[i] = vec_lookup((const int8_t *)&table, out->codes[i]);
}

INLINE vuint join_halves(vuint low, vuint high)
{
    return (low & 0xffff) | high << 16;
}

INLINE void unpack_q4_0(struct source source, unsigned group, struct weights *out)
{
    (void)group;
    out->scale = f16_at(source, 0);
    unpack_nibbles(source, 2, out);
}

INLINE void unpack_q4_1(struct source source, unsigned group, struct weights *out)
{
    (void)group;
    out->scale = f16_at(source, 0);
    out->minimum = -f16_at(source, 2);
    unpack_nibbles(source, 4, out);
}

INLINE void unpack_q5_0(struct source source, unsigned group, struct weights *out)
{
    (void)group;
    out->scale = f16_at(source, 0);
    unpack_nibbles(source, 6, out);
    add_fifth_bits(source, 2, out);
}

INLINE void unpack_q5_1(struct source source, unsigned group, struct weights *out)
{
    (void)group;
    out->scale = f16_at(source, 0);
    out->minimum = -f16_at(source, 2);
    unpack_nibbles(source, 8, out);
    add_fifth_bits(source, 4, out);
}

INLINE void unpack_q8_0(struct source source, unsigned group, struct weights *out)
{
    (void)group;
    out->scale = f16_at(source, 0);
    UNROLL
    for (size_t i = 0; i < 8; i++)
        out->codes[i] = bytes_at(source, 2 + 4 * i) ^ BYTES(128);
}

INLINE void unpack_iq4_nl(struct source source, unsigned group, struct weights *out)
{
    unpack_q4_0(source, group, out);
    look_up_levels(gguf_iq4_levels, 128, out);
}

INLINE void unpack_iq4_xs(struct source source, unsigned group, struct weights *out)
{
    vuint low = bytes_at(source, 4) >> (4 * group) & 15;
    vuint high = vec_load_u16(field_at(source, 2, 2)) >> (2 * group) & 3;
    out->scale = f16_at(source, 0) * vec_float((low | high << 4) - 32);
    unpack_nibbles(source, 8 + 16 * group, out);
    look_up_levels(gguf_iq4_levels, 128, out);
}

INLINE void unpack_mxfp4(struct source source, unsigned group, struct weights *out)
{
    (void)group;
    /* 2^(exponent - 128), which is subnormal for the two lowest. */
    vuint exponent = vec_load_u8(field_at(source, 0, 1));
    out->scale = vec_select((vint)exponent < 2, (vfloat)((exponent + 1) << 21),
                            (vfloat)((exponent - 1) << 23));
    unpack_nibbles(source, 1, out);
    look_up_levels(gguf_fp4_levels, 16, out);
}

INLINE void unpack_q2_k(struct source source, unsigned group, struct weights *out)
{
    vuint scales = byte_at(source, 0, 2 * group);
    out->scale = f16_at(source, 80);
    out->minimum = -f16_at(source, 82);
    out->half_scales[0] = scales & 15;
    out->half_scales[1] = scales >> 8 & 15;
    out->half_biases = (scales >> 4 & 15) | (scales << 4 & 15 << 16);
    add_fields(source, 16 + 32 * (group / 4), 2, 2 * (group % 4), 0, out);
}

/* For the types whose halves have signed scales, and whose codes are 2^offset_bits too high. */
INLINE void bias_halves(unsigned offset_bits, struct weights *out)
{
    vuint scales = join_halves(out->half_scales[0], out->half_scales[1]);
    out->half_biases = (vuint)(-(vushort)scales << offset_bits);
}

INLINE void unpack_q3_k(struct source source, unsigned group, struct weights *out)
{
    vuint low = byte_at(source, 96, 2 * group % 8) >> (4 * (group / 4)) & BYTES(15);
    vuint high = byte_at(source, 104, 2 * group % 4) >> (2 * (group / 2)) & BYTES(3);
    vuint scales = low | high << 4;
    out->scale = f16_at(source, 108);
    out->half_scales[0] = (scales & 63) - 32;
    out->half_scales[1] = (scales >> 8 & 63) - 32;
    bias_halves(2, out);
    add_fields(source, 32 + 32 * (group / 4), 2, 2 * (group % 4), 0, out);
    add_fields(source, 0, 1, group, 2, out);
}

/* The 6-bit scales and minimums of Q4_K and Q5_K. */
INLINE void unpack_k_scales(struct source source, unsigned group, struct weights *out)
{
    vuint scale = byte_at(source, 4, group % 4), minimum = byte_at(source, 8, group % 4);
    if (group >= 4) {
        vuint nibbles = byte_at(source, 12, group % 4);
        scale = (nibbles & 15) | (scale >> 2 & 48);
        minimum = (nibbles >> 4 & 15) | (minimum >> 2 & 48);
    }
    out->scale = f16_at(source, 0) * vec_float(scale & 63);
    out->minimum = f16_at(source, 2) * vec_float(minimum & 63);
}

INLINE void unpack_q4_k(struct source source, unsigned group, struct weights *out)
{
    unpack_k_scales(source, group, out);
    add_fields(source, 16 + 32 * (group / 2), 4, 4 * (group % 2), 0, out);
}

INLINE void unpack_q5_k(struct source source, unsigned group, struct weights *out)
{
    unpack_k_scales(source, group, out);
    add_fields(source, 48 + 32 * (group / 2), 4, 4 * (group % 2), 0, out);
    add_fields(source, 16, 1, group, 4, out);
}

INLINE void unpack_q6_k(struct source source, unsigned group, struct weights *out)
{
    vuint scales = byte_at(source, 192, 2 * group);
    out->scale = f16_at(source, 208);
    out->half_scales[0] = (vuint)((vint)(scales << 24) >> 24);
    out->half_scales[1] = (vuint)((vint)(scales << 16) >> 24);
    bias_halves(5, out);
    add_fields(source, 64 * (group / 4) + 32 * (group % 2), 4, 4 * (group / 2 % 2), 0, out);
    add_fields(source, 128 + 32 * (group / 4), 2, 2 * (group % 4), 4, out);
}
