/* The codes and scales of the types that store indices into a codebook, as in unpack.inc.
 *
 * A group is four runs of eight weights, and a run is one point, or two in the 3-bit types. A lane
 * looks up two points at once. Their elements are spread over its bytes, a nibble for each weight
 * of a run, the signs are added, and a nibble then selects a level. infer/compute/recode.c has put
 * the sign of weight j + 4h of run r at bit 8j + 4h + r of a word. */

/* Their largest levels. */
#define IQ2_OFFSET 43
#define IQ3_XXS_OFFSET 62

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

/* Pair k of the indices of a group. In the 3-bit types that is run k; else runs k and k + 2. */
typedef vuint indices_fn(struct source source, size_t g, unsigned k);

#define DEFINE_INDICES(name, expression)                                                           \
    INLINE vuint indices_##name(struct source s, size_t g, unsigned k)                             \
    {                                                                                              \
        return expression;                                                                         \
    }

DEFINE_INDICES(iq1_s,
               low_bits(s, 2 + 4 * g, k) | high_bits(u16_at(s, 34 + 2 * g) >> 3 * k, 3, 0, 6))
DEFINE_INDICES(iq1_m, low_bits(s, 4 * g, k) | high_bits(bits_at(s, 32, 16, g) >> 4 * k, 3, 0, 8))
DEFINE_INDICES(iq2_xxs, low_bits(s, 2 + 8 * g, k))
DEFINE_INDICES(iq2_xs,
               low_bits(s, 2 + 8 * g, k) | high_bits(bytes_at(s, 6 + 8 * g) >> 28, 1, k, k + 2))
DEFINE_INDICES(iq2_s,
               low_bits(s, 2 + 4 * g, k) | high_bits(bits_at(s, 66, 8, g), 2, 2 * k, 2 * k + 4))
DEFINE_INDICES(iq3_xxs, low_bits(s, 2 + 8 * g + k / 2 * 4, k % 2))
DEFINE_INDICES(iq3_s,
               indices_iq3_xxs(s, g, k) | high_bits(bits_at(s, 66, 8, g), 1, 2 * k, 2 * k + 1))

typedef uint16_t eight_shorts __attribute__((vector_size(16)));

/* Loads are the limit, so one brings four indices. */
INLINE void look_up_eight(const uint16_t *table, uint8_t *bytes)
{
    eight_shorts points = {0};
    uint64_t indices = 0;
    UNROLL
    for (size_t k = 0; k < 8; k++) {
        indices = k % 4 ? indices >> 16 : gguf_load_uint(bytes + 2 * k, 8, GGUF_HOST_ORDER);
        __asm__("" : "+r"(indices)); /* or each would be shifted out of a copy */
        points[GGUF_HOST_ORDER == GGUF_BIG ? k ^ 3 : k] =
            table[k % 4 < 3 ? indices & 0xffff : indices];
        PIN(points);
    }
    memcpy(bytes, &points, sizeof points);
}

/* Replace each 16-bit index by its point. Without VBMI they are fetched one by one: gathering
 * instructions take about twice as long. */
static __attribute__((noinline)) void look_up_points(const struct infer_codebook *codebook,
                                                     vuint *pairs, size_t n_vectors)
{
#ifdef __AVX512BW__
    if (__builtin_cpu_supports("avx512vbmi")) {
        infer_codebook_permute(codebook, pairs, n_vectors * 2 * LANES);
        return;
    }
#endif
    for (size_t v = 0; v < n_vectors; v += 4) {
        UNROLL
        for (size_t at = 0; at < 4 * sizeof *pairs; at += sizeof(eight_shorts))
            look_up_eight(codebook->points, (uint8_t *)(pairs + v) + at);
    }
}

INLINE vuint move_bits(vuint word, unsigned from, unsigned to)
{
    return from < to ? word << (to - from) : word >> (from - to);
}

/* The signs of step i are at `sign_bit` of each nibble. Beside an element of 2 bits a sign leaves
 * the top bit clear, which may spare a mask. */
INLINE vuint codes_of_points(struct source source, size_t g, unsigned i,
                             const struct infer_codebook *codebook, unsigned n_bits, uint8_t offset,
                             vuint signs, unsigned sign_bit)
{
    unsigned run = i / 2;
    vuint points =
        n_bits == 2
            ? interleave_points(source.points[2 * g + run % 2], 2) >> run / 2 * 2 & 0x33333333
            : interleave_points(source.points[4 * g + run], 4);
    vuint nibbles = points | (move_bits(signs, sign_bit, n_bits) & 0x11111111u << n_bits);
    vuint codes = nibbles >> 4 * (i % 2);
    return look_up_levels(codebook->levels, offset,
                          LOOKUP_IS_LOOSE && n_bits == 2 ? codes : codes & INFER_BYTES(15));
}

#define DEFINE_POINTS(name, book, ...)                                                             \
    DEFINE_CODES(name, codes_of_points(s, g, i, &infer_codebook_##book, __VA_ARGS__))

/* One bit of a word, in all its places. */
INLINE vuint spread_bit(vuint word, unsigned index)
{
    return (vuint)((vint)(word << (31 - index)) >> 31);
}

DEFINE_POINTS(iq1_s, iq1, 2, 16, spread_bit(u16_at(s, 34 + 2 * g), 15), 2)
DEFINE_POINTS(iq1_m, iq1, 2, 16,
              spread_bit(bytes_at(s, 32 + g / 2 * 4), g % 2 * 16 + i / 2 * 4 + 3), 2)
DEFINE_POINTS(iq2_xxs, iq2_xxs, 2, IQ2_OFFSET, with_parity(bytes_at(s, 6 + 8 * g)), i / 2)
DEFINE_POINTS(iq2_xs, iq2_xs, 2, IQ2_OFFSET, with_parity(bytes_at(s, 6 + 8 * g)), i / 2)
DEFINE_POINTS(iq2_s, iq2_s, 2, IQ2_OFFSET, bytes_at(s, 34 + 4 * g), i / 2)
DEFINE_POINTS(iq3_xxs, iq3_xxs, 3, IQ3_XXS_OFFSET, with_parity(bytes_at(s, 66 + 4 * g)), i / 2)
DEFINE_POINTS(iq3_s, iq3_s, 3, 16, bytes_at(s, 74 + 4 * g), i / 2)

INLINE vuint odd_factor(vuint level)
{
    return level + level + 1;
}

DEFINE_SCALE(iq1_s, f16_at(s, 0) / 8, .factor = odd_factor(u16_at(s, 34 + 2 * part) >> 12 & 7))
DEFINE_SCALE(iq2_xxs, f16_at(s, 0) / 8, .factor = odd_factor(bytes_at(s, 6 + 8 * part) >> 28))
DEFINE_SCALE(iq2_xs, f16_at(s, 0) / 8, .factor = odd_factor(bits_at(s, 66, 4, part)))
DEFINE_SCALE(iq2_s, f16_at(s, 0) / 8, .factor = odd_factor(bits_at(s, 74, 4, part)))
DEFINE_SCALE(iq3_xxs, f16_at(s, 0) / 4, .factor = odd_factor(bytes_at(s, 66 + 4 * part) >> 28))
DEFINE_SCALE(iq3_s, f16_at(s, 0), .factor = odd_factor(bits_at(s, 106, 4, part)))

/* The block's scale is spread over the top nibbles of the four words of levels. */
INLINE struct scale scale_iq1_m(struct source source, size_t half)
{
    vuint bits = {0};
    UNROLL
    for (unsigned word = 0; word < 4; word++)
        bits |= u16_at(source, 48 + 2 * word) >> 12 << 4 * word;
    vuint level = u16_at(source, 48 + half / 4 * 2) >> (unsigned)(half % 4 * 3) & 7;
    return (struct scale){.scale = vec_of_f16(bits) / 8, .factor = odd_factor(level)};
}
