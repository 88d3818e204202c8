/* Arranging the format's codebooks as codebooks.h describes. */
#include "infer/simd/codebooks.h"

#include "gguf/blocks/codebooks.h"
#include "gguf/blocks/dequant.h"

struct infer_codebook infer_codebook_iq1 = {.levels = {-7, 1, 9, 0, -9, -1, 7, 0}};
struct infer_codebook infer_codebook_iq2_xxs, infer_codebook_iq2_xs, infer_codebook_iq2_s,
    infer_codebook_iq3_xxs, infer_codebook_iq3_s;

struct infer_stretches infer_iq1_stretches;

static void arrange(struct infer_codebook *out, const uint16_t *points, size_t n_points, int n_bits,
                    const int8_t *levels)
{
    int n_elements = n_bits == 2 ? 8 : 4;
    out->n_points = n_points;
    for (size_t i = 0; i < n_points; i++) {
        for (int e = 0; e < n_elements; e++)
            out->points[i] |= gguf_field(points[i], n_bits, e)
                              << (e % 2 * 8 + e / 2 * (16 / n_elements));
        for (int k = 0; k < 2 && i < sizeof out->planes[k]; k++)
            out->planes[k][i] = gguf_field(out->points[i], 8, k);
    }
    for (int i = 0; levels && i < 1 << n_bits; i++) {
        out->levels[i] = levels[i];
        out->levels[(1 << n_bits) + i] = (int8_t)-levels[i];
    }
}

static void find_stretches(const uint16_t *points, struct infer_stretches *out)
{
    for (size_t i = 0; i < sizeof out->low_nibbles; i++) {
        uint8_t high = (points[i] >> 4 & 15) | (points[i] >> 8 & 0xf0);
        out->low_nibbles[i] = (points[i] & 15) | (points[i] >> 4 & 0xf0);
        if (i % 16 == 0)
            out->high_nibbles[0][i / 16] = high;
        out->high_nibbles[1][i / 16] = high;
        out->n_before[i / 16] += high == out->high_nibbles[0][i / 16];
    }
}

#define ARRANGE(name, n_bits, levels)                                                              \
    arrange(&infer_codebook_##name, gguf_##name##_points, GGUF_COUNT(gguf_##name##_points),        \
            n_bits, levels)

__attribute__((constructor)) static void arrange_all(void)
{
    ARRANGE(iq1, 2, NULL);
    find_stretches(infer_codebook_iq1.points, &infer_iq1_stretches);
    ARRANGE(iq2_xxs, 2, gguf_iq2_levels);
    ARRANGE(iq2_xs, 2, gguf_iq2_levels);
    ARRANGE(iq2_s, 2, gguf_iq2_levels);
    ARRANGE(iq3_xxs, 3, gguf_iq3_xxs_levels);
    ARRANGE(iq3_s, 3, gguf_iq3_s_levels);
}
