/* Looking up codebook points in registers, 64 at a time, with AVX-512 VBMI. */
#include "infer/simd/codebooks.h"

#ifdef __AVX512VBMI__
#include <immintrin.h>

#include "infer/simd/unroll.h"

#define PAGE_POINTS 128 /* what two permutations choose from */
#define MAX_PAGES 16

/* 64 indices: their low bytes, and which of them have bit 6, 7 and so on. */
struct indices {
    __m512i low;
    __mmask64 has_bit[5];
};

INLINE __m512i look_up_plane(const uint8_t *plane, size_t n_pages, struct indices indices)
{
    __m512i pages[MAX_PAGES];
    UNROLL
    for (size_t page = 0; page < n_pages; page++, plane += PAGE_POINTS) {
        __m512i lower = _mm512_permutexvar_epi8(indices.low, _mm512_load_si512(plane));
        pages[page] = _mm512_mask_permutexvar_epi8(lower, indices.has_bit[0], indices.low,
                                                   _mm512_load_si512(plane + 64));
    }
    UNROLL
    for (size_t k = 1; k < 5; k++) {
        UNROLL
        for (size_t page = 0; page < n_pages >> k; page++)
            pages[page] =
                _mm512_mask_blend_epi8(indices.has_bit[k], pages[2 * page], pages[2 * page + 1]);
    }
    return pages[0];
}

INLINE struct indices indices_of(__m512i low, __m512i high)
{
    struct indices indices = {
        low, {_mm512_movepi8_mask(_mm512_add_epi8(low, low)), _mm512_movepi8_mask(low)}};
    UNROLL
    for (int bit = 0; bit < 3; bit++)
        indices.has_bit[2 + bit] = _mm512_movepi8_mask(_mm512_slli_epi16(high, 7 - bit));
    return indices;
}

/* The bits of `a` that are under the mask, which is repeated in every 16, and the others of `b`. */
INLINE __m512i mix(short mask, __m512i a, __m512i b)
{
    return _mm512_ternarylogic_epi32(_mm512_set1_epi16(mask), a, b, 0xca);
}

/* The low halves of each field of 2 * n_bits go to x[0], and the high halves to x[1]. Doing it
 * again undoes it. */
INLINE void transpose(__m512i x[2], int n_bits)
{
    short mask = n_bits == 8 ? 0x00ff : 0x0f0f;
    __m512i lows = mix(mask, x[0], _mm512_slli_epi16(x[1], n_bits));
    x[1] = mix(mask, _mm512_srli_epi16(x[0], n_bits), x[1]);
    x[0] = lows;
}

/* From the low and high bytes of indices to those of their points. */
INLINE void look_up_iq1(__m512i x[2])
{
    const struct infer_stretches *tables = &infer_iq1_stretches;
    __m512i number = mix(0x0f0f, _mm512_srli_epi16(x[0], 4), _mm512_slli_epi16(x[1], 4));
    struct indices stretch = indices_of(number, number);
    __mmask64 is_after = _mm512_cmpge_epu8_mask(_mm512_and_si512(x[0], _mm512_set1_epi8(15)),
                                                look_up_plane(tables->n_before, 1, stretch));
    x[0] = look_up_plane(tables->low_nibbles, MAX_PAGES, indices_of(x[0], x[1]));
    x[1] = _mm512_mask_blend_epi8(is_after, look_up_plane(tables->high_nibbles[0], 1, stretch),
                                  look_up_plane(tables->high_nibbles[1], 1, stretch));
    transpose(x, 4);
}

INLINE void permute(const struct infer_codebook *restrict codebook, size_t n_pages,
                    __m512i *restrict vectors, size_t n_vectors)
{
    for (size_t i = 0; i < n_vectors; i += 2) {
        __m512i x[2] = {vectors[i], vectors[i + 1]};
        transpose(x, 8);
        if (n_pages == MAX_PAGES) {
            look_up_iq1(x);
        } else {
            struct indices indices = indices_of(x[0], x[1]);
            x[0] = look_up_plane(codebook->planes[0], n_pages, indices);
            x[1] = look_up_plane(codebook->planes[1], n_pages, indices);
        }
        transpose(x, 8);
        vectors[i] = x[0];
        vectors[i + 1] = x[1];
    }
}

void infer_codebook_permute(const struct infer_codebook *codebook, void *indices, size_t n_indices)
{
    size_t n_pages = codebook->n_points / PAGE_POINTS;
    if (n_pages == 2)
        permute(codebook, 2, indices, n_indices / 32);
    else if (n_pages == 4)
        permute(codebook, 4, indices, n_indices / 32);
    else if (n_pages == 8)
        permute(codebook, 8, indices, n_indices / 32);
    else
        permute(codebook, MAX_PAGES, indices, n_indices / 32);
}
#endif
