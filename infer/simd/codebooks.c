/* Arranging the format's codebooks as codebooks.h describes. */
#include "infer/simd/codebooks.h"

#include "gguf/blocks/codebooks.h"
#include "gguf/blocks/dequant.h"

struct infer_codebook infer_codebook_iq1 = {
    .levels = {-7, 1, 9, 0, -7, 1, 9, 0, -9, -1, 7, 0, -9, -1, 7, 0}};
struct infer_codebook infer_codebook_iq2_xxs, infer_codebook_iq2_xs, infer_codebook_iq2_s,
    infer_codebook_iq3_xxs, infer_codebook_iq3_s;

static void arrange(struct infer_codebook *out, const uint16_t *points, size_t n_points, int n_bits,
                    const int8_t *levels)
{
    int n_elements = n_bits == 2 ? 8 : 4;
    out->n_points = n_points;
    for (size_t i = 0; i < n_points; i++) {
        for (int e = 0; e < n_elements; e++)
            out->points[i] |= gguf_field(points[i], n_bits, e)
                              << (e % 2 * 8 + e / 2 * (16 / n_elements));
        out->planes[0][i] = out->points[i] & 255;
        out->planes[1][i] = out->points[i] >> 8;
    }
    for (int i = 0; levels && i < 8; i++) {
        out->levels[i] = levels[gguf_field(i, n_bits, 0)];
        out->levels[8 + i] = (int8_t)-out->levels[i];
    }
}

#define ARRANGE(name, n_bits, levels)                                                              \
    arrange(&infer_codebook_##name, gguf_##name##_points, GGUF_COUNT(gguf_##name##_points),        \
            n_bits, levels)

__attribute__((constructor)) static void arrange_all(void)
{
    ARRANGE(iq1, 2, NULL);
    ARRANGE(iq2_xxs, 2, gguf_iq2_levels);
    ARRANGE(iq2_xs, 2, gguf_iq2_levels);
    ARRANGE(iq2_s, 2, gguf_iq2_levels);
    ARRANGE(iq3_xxs, 3, gguf_iq3_xxs_levels);
    ARRANGE(iq3_s, 3, gguf_iq3_s_levels);
}
