/* The codes and scales of the types that store indices into a codebook, as in unpack.inc.
 *
 * A group is four runs of eight weights, and a run is one point, or two in the 3-bit types. A lane
 * looks up two points at once. Their elements are spread over its bytes, a nibble for each weight
 * of a run, the signs are added, and a nibble then selects a level. infer/compute/recode.c has
 * put the sign of weight j + 4h of run r at bit 8j + 4h + r of a word. */

/* Bytes k and k + 2 of a word, as the low bits of two indices. */
INLINE vuint low_bits(struct source source, size_t offset, unsigned k)
{
    return bytes_at(source, offset) >> 8 * k & 0x00ff00ff;
}

/* Their n_bits high bits, which start at bits `first` and `second` (up to 8) of a 16-bit number. */
INLINE vuint high_bits(vuint number, unsigned n_bits, unsigned first, unsigned second)
{
    vushort shifts = (vushort)vec_splat_bits(1u << (8 - first) | 1u << (24 - second));
    return (vuint)((vushort)(number | number << 16) * shifts) & ((1u << n_bits) - 1) * 0x01000100;
}

/* Seven signs of each run are stored as running parities, from which the eighth follows. */
INLINE vuint with_parity(vuint word)
{
    return (word & 0x0fffffff) ^ word << 4;
}

/* Interleave the elements, of n_bits, of the two points in each lane. */
INLINE vuint interleave_points(vuint points, unsigned n_bits)
{
    unsigned distance = 16 - n_bits;
    vuint differences = (points ^ points >> distance) & (n_bits == 2 ? 0xcccc : 0xf0f0);
    return points ^ differences ^ differences << distance;
}

/* `indices` are those of the run of step i: with 2 bits an element, of runs r % 2 and r % 2 + 2. */
INLINE vuint codes_of_points(const struct infer_codebook *codebook, size_t n_points, unsigned n_bits,
                             uint8_t offset, vuint indices, vuint signs, unsigned i)
{
    unsigned run = i / 2;
    vuint points = interleave_points(vec_lookup_shorts(codebook->points, n_points, indices), n_bits);
    if (n_bits == 2)
        points >>= run / 2 * 2;
    vuint nibbles = (points & 0x77777777) | (signs << (3 - run) & 0x88888888);
    return look_up_levels(codebook->levels, offset, nibbles >> 4 * (i % 2) & INFER_BYTES(15));
}

#define CODES_OF_POINTS(name, ...)                                                                 \
    codes_of_points(&infer_codebook_##name, GGUF_COUNT(gguf_##name##_points), __VA_ARGS__)

INLINE vuint codes_iq1_s(struct source source, size_t g, unsigned i)
{
    unsigned k = i / 2 % 2;
    vuint word = u16_at(source, 34 + 2 * g);
    vuint indices = low_bits(source, 2 + 4 * g, k) | high_bits(word >> 3 * k, 3, 0, 6);
    return CODES_OF_POINTS(iq1, 2, 16, indices, (vuint)((vint)(word << 16) >> 31), i);
}

INLINE vuint codes_iq1_m(struct source source, size_t g, unsigned i)
{
    unsigned run = i / 2, k = run % 2;
    vuint nibbles = bits_at(source, 32, 16, g);
    vuint indices = low_bits(source, 4 * g, k) | high_bits(nibbles >> 4 * k, 3, 0, 8);
    return CODES_OF_POINTS(iq1, 2, 16, indices, (vuint)((vint)(nibbles << (28 - 4 * run)) >> 31), i);
}

INLINE vuint codes_iq2_xxs(struct source source, size_t g, unsigned i)
{
    return CODES_OF_POINTS(iq2_xxs, 2, INFER_BYTE_OFFSET, low_bits(source, 2 + 8 * g, i / 2 % 2),
                           with_parity(bytes_at(source, 6 + 8 * g)), i);
}

INLINE vuint codes_iq2_xs(struct source source, size_t g, unsigned i)
{
    unsigned k = i / 2 % 2;
    vuint word = bytes_at(source, 6 + 8 * g);
    vuint indices = low_bits(source, 2 + 8 * g, k) | high_bits(word >> 28, 1, k, k + 2);
    return CODES_OF_POINTS(iq2_xs, 2, INFER_BYTE_OFFSET, indices, with_parity(word), i);
}

INLINE vuint codes_iq2_s(struct source source, size_t g, unsigned i)
{
    unsigned k = i / 2 % 2;
    vuint indices = low_bits(source, 2 + 4 * g, k) | high_bits(bits_at(source, 66, 8, g), 2, 2 * k, 2 * k + 4);
    return CODES_OF_POINTS(iq2_s, 2, INFER_BYTE_OFFSET, indices, bytes_at(source, 34 + 4 * g), i);
}

INLINE vuint codes_iq3_xxs(struct source source, size_t g, unsigned i)
{
    return CODES_OF_POINTS(iq3_xxs, 4, INFER_BYTE_OFFSET, low_bits(source, 2 + 8 * g + i / 4 * 4, i / 2 % 2),
                           with_parity(bytes_at(source, 66 + 4 * g)), i);
}

INLINE vuint codes_iq3_s(struct source source, size_t g, unsigned i)
{
    vuint indices = low_bits(source, 2 + 8 * g + i / 4 * 4, i / 2 % 2) |
                    high_bits(bits_at(source, 66, 8, g), 1, i / 2 * 2, i / 2 * 2 + 1);
    return CODES_OF_POINTS(iq3_s, 4, 16, indices, bytes_at(source, 74 + 4 * g), i);
}

/* scale * (2 * level + 1), which is exact. */
INLINE vfloat odd_multiple(vfloat scale, vuint level)
{
    return vec_fma(vec_float(level), scale + scale, scale);
}

DEFINE_SCALE(iq1_s, odd_multiple(f16_at(s, 0) / 8, u16_at(s, 34 + 2 * part) >> 12 & 7))
DEFINE_SCALE(iq2_xxs, odd_multiple(f16_at(s, 0) / 8, bytes_at(s, 6 + 8 * part) >> 28))
DEFINE_SCALE(iq2_xs, odd_multiple(f16_at(s, 0) / 8, bits_at(s, 66, 4, part)))
DEFINE_SCALE(iq2_s, odd_multiple(f16_at(s, 0) / 8, bits_at(s, 74, 4, part)))
DEFINE_SCALE(iq3_xxs, odd_multiple(f16_at(s, 0) / 4, bytes_at(s, 66 + 4 * part) >> 28))
DEFINE_SCALE(iq3_s, odd_multiple(f16_at(s, 0), bits_at(s, 106, 4, part)))

/* The block's scale is spread over the top nibbles of the four words of levels. */
INLINE struct scale scale_iq1_m(struct source source, size_t half)
{
    vuint bits = {0};
    UNROLL
    for (unsigned word = 0; word < 4; word++)
        bits |= u16_at(source, 48 + 2 * word) >> 12 << 4 * word;
    vuint level = u16_at(source, 48 + half / 4 * 2) >> (unsigned)(half % 4 * 3) & 7;
    return (struct scale){.scale = odd_multiple(vec_of_f16(bits) / 8, level)};
}
