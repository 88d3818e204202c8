/* The IQ types that store indices into a codebook. A block has 32 runs of eight elements; a run is
 * one point (two in the 3-bit types), with a sign for each element or one shift for all. */
#include "gguf/blocks/codebooks.h"
#include "gguf/blocks/dequant.h"

#define N_RUNS 32

const int8_t gguf_iq2_levels[4] = {8, 25, 43};
const int8_t gguf_iq3_xxs_levels[8] = {4, 12, 20, 28, 36, 44, 52, 62};
const int8_t gguf_iq3_s_levels[8] = {1, 3, 5, 7, 9, 11, 13, 15};

static inline void put_signed_run(float *restrict out, float scale, const int8_t *levels,
                                  int n_bits, uint32_t fields, uint32_t signs)
{
    for (int e = 0; e < 8; e++)
        out[e] =
            scale * (levels[gguf_field(fields, n_bits, e)] * (1 - 2 * gguf_field(signs, 1, e)));
}

static inline void put_shifted_run(float *restrict out, float scale, uint32_t point, bool down)
{
    float shift = down ? -0.125f : 0.125f;
    for (int e = 0; e < 8; e++)
        out[e] = scale * (gguf_field(point, 2, e) - 1 + shift);
}

/* The eighth sign makes the number of negative elements even. */
static inline uint32_t with_parity(uint32_t seven_signs)
{
    return seven_signs | (uint32_t)__builtin_parity(seven_signs) << 7;
}

static inline float iq2_scale(const uint8_t *block, int level)
{
    return gguf_f16_at(block) * (0.5f + level) * 0.25f;
}

static void decode_iq2_xxs(const uint8_t *block, float *restrict out)
{
    for (int run = 0; run < N_RUNS; run++, out += 8) {
        const uint8_t *group = block + 2 + 8 * (run / 4);
        uint32_t word = gguf_u32_at(group + 4);
        put_signed_run(out, iq2_scale(block, gguf_field(word, 4, 7)), gguf_iq2_levels, 2,
                       gguf_iq2_xxs_points[group[run % 4]],
                       with_parity(gguf_field(word, 7, run % 4)));
    }
}

static void decode_iq2_xs(const uint8_t *block, float *restrict out)
{
    for (int run = 0; run < N_RUNS; run++, out += 8) {
        uint32_t word = gguf_u16_at(block + 2 + 2 * run);
        put_signed_run(out, iq2_scale(block, gguf_field(block[66 + run / 4], 4, run / 2 % 2)),
                       gguf_iq2_levels, 2, gguf_iq2_xs_points[word % 512], with_parity(word / 512));
    }
}

static void decode_iq2_s(const uint8_t *block, float *restrict out)
{
    for (int run = 0; run < N_RUNS; run++, out += 8) {
        int index = block[2 + run] + 256 * gguf_field(block[66 + run / 4], 2, run % 4);
        put_signed_run(out, iq2_scale(block, gguf_field(block[74 + run / 4], 4, run / 2 % 2)),
                       gguf_iq2_levels, 2, gguf_iq2_s_points[index], block[34 + run]);
    }
}

static void decode_iq3_xxs(const uint8_t *block, float *restrict out)
{
    for (int run = 0; run < N_RUNS; run++, out += 8) {
        const uint8_t *indices = block + 2 + 2 * run;
        uint32_t word = gguf_u32_at(block + 66 + 4 * (run / 4));
        put_signed_run(out, 2 * iq2_scale(block, gguf_field(word, 4, 7)), gguf_iq3_xxs_levels, 3,
                       gguf_iq3_xxs_points[indices[0]] | gguf_iq3_xxs_points[indices[1]] << 12,
                       with_parity(gguf_field(word, 7, run % 4)));
    }
}

static inline uint32_t iq3_s_point(const uint8_t *block, int position)
{
    int ninth_bit = gguf_field(block[66 + position / 8], 1, position % 8);
    return gguf_iq3_s_points[block[2 + position] + 256 * ninth_bit];
}

static void decode_iq3_s(const uint8_t *block, float *restrict out)
{
    for (int run = 0; run < N_RUNS; run++, out += 8) {
        int level = gguf_field(block[106 + run / 8], 4, run / 4 % 2);
        put_signed_run(out, gguf_f16_at(block) * (2 * level + 1), gguf_iq3_s_levels, 3,
                       iq3_s_point(block, 2 * run) | iq3_s_point(block, 2 * run + 1) << 12,
                       block[74 + run]);
    }
}

static void decode_iq1_s(const uint8_t *block, float *restrict out)
{
    for (int run = 0; run < N_RUNS; run++, out += 8) {
        uint32_t word = gguf_u16_at(block + 34 + 2 * (run / 4));
        put_shifted_run(out, gguf_f16_at(block) * (2 * gguf_field(word, 3, 4) + 1),
                        gguf_iq1_points[block[2 + run] + 256 * gguf_field(word, 3, run % 4)],
                        word >> 15);
    }
}

static void decode_iq1_m(const uint8_t *block, float *restrict out)
{
    /* The block's f16 scale is spread over the top nibbles of the four words of levels. */
    uint16_t scale_bits = 0;
    for (int i = 0; i < 4; i++)
        scale_bits |= gguf_field(gguf_u16_at(block + 48 + 2 * i), 4, 3) << (4 * i);
    for (int run = 0; run < N_RUNS; run++, out += 8) {
        int level = gguf_field(gguf_u16_at(block + 48 + 2 * (run / 8)), 3, run / 2 % 4);
        int extra = gguf_field(block[32 + run / 2], 4, run % 2);
        put_shifted_run(out, gguf_float_of_f16(scale_bits) * (2 * level + 1),
                        gguf_iq1_points[block[run] + 256 * (extra % 8)], extra / 8);
    }
}

GGUF_DEFINE_DECODER(iq1_s, GGUF_IQ1_S)
GGUF_DEFINE_DECODER(iq1_m, GGUF_IQ1_M)
GGUF_DEFINE_DECODER(iq2_xxs, GGUF_IQ2_XXS)
GGUF_DEFINE_DECODER(iq2_xs, GGUF_IQ2_XS)
GGUF_DEFINE_DECODER(iq2_s, GGUF_IQ2_S)
GGUF_DEFINE_DECODER(iq3_xxs, GGUF_IQ3_XXS)
GGUF_DEFINE_DECODER(iq3_s, GGUF_IQ3_S)
