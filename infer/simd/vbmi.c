/* Looking up codebook points in registers, 64 at a time, with AVX-512 VBMI. */
#include "infer/simd/codebooks.h"

#ifdef __AVX512VBMI__
#include <immintrin.h>

#include "infer/simd/unroll.h"

#define PAGE_POINTS 128 /* what two permutations choose from */
#define MAX_PAGES 16

/* One byte of each point. has_bit[k] marks the indices that have bit 7 + k. */
INLINE __m512i look_up_plane(const uint8_t *plane, size_t n_pages, __m512i low, __mmask64 is_upper,
                             const __mmask64 has_bit[4])
{
    __m512i pages[MAX_PAGES];
    UNROLL
    for (size_t page = 0; page < n_pages; page++, plane += PAGE_POINTS)
        pages[page] =
            _mm512_mask_permutexvar_epi8(_mm512_permutexvar_epi8(low, _mm512_load_si512(plane)),
                                         is_upper, low, _mm512_load_si512(plane + 64));
    UNROLL
    for (size_t k = 0; k < 4; k++) {
        UNROLL
        for (size_t page = 0; page < n_pages >> (k + 1); page++)
            pages[page] = _mm512_mask_blend_epi8(has_bit[k], pages[2 * page], pages[2 * page + 1]);
    }
    return pages[0];
}

/* The even bytes of one vector and the odd bytes of the other. */
INLINE __m512i mix(__m512i even, __m512i odd)
{
    return _mm512_mask_blend_epi8(0xaaaaaaaaaaaaaaaa, even, odd);
}

INLINE void permute(const struct infer_codebook *restrict codebook, size_t n_pages,
                    __m512i *restrict vectors, size_t n_vectors)
{
    for (size_t i = 0; i < n_vectors; i += 2) {
        __m512i low = mix(vectors[i], _mm512_slli_epi16(vectors[i + 1], 8));
        __m512i high = mix(_mm512_srli_epi16(vectors[i], 8), vectors[i + 1]);
        __mmask64 is_upper = _mm512_movepi8_mask(_mm512_add_epi8(low, low));
        __mmask64 has_bit[4] = {_mm512_movepi8_mask(low)};
        UNROLL
        for (int k = 1; k < 4; k++)
            has_bit[k] = _mm512_movepi8_mask(_mm512_slli_epi16(high, 8 - k));
        __m512i first = look_up_plane(codebook->planes[0], n_pages, low, is_upper, has_bit);
        __m512i second = look_up_plane(codebook->planes[1], n_pages, low, is_upper, has_bit);
        vectors[i] = mix(first, _mm512_slli_epi16(second, 8));
        vectors[i + 1] = mix(_mm512_srli_epi16(first, 8), second);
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
