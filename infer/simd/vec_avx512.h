/* The vector primitives in AVX-512. A target with VNNI names its instruction in VEC_DPBUSD. */
#include <immintrin.h>

#define LANES 16
#define N_REGISTERS 32
#define BEATS_BLAS true
#include "infer/simd/vec.h"

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vfloat vec_max(vfloat limit, vfloat x)
{
    return _mm512_max_ps(limit, x);
}

INLINE vfloat vec_min(vfloat limit, vfloat x)
{
    return _mm512_min_ps(limit, x);
}

INLINE float vec_highest(vfloat x)
{
    return _mm512_reduce_max_ps(x);
}

INLINE uint32_t vec_total(vuint x)
{
    __m256i half = _mm256_add_epi32(_mm512_castsi512_si256((__m512i)x),
                                    _mm512_extracti64x4_epi64((__m512i)x, 1));
    __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(half), _mm256_extracti128_si256(half, 1));
    sum = _mm_add_epi32(sum, _mm_unpackhi_epi64(sum, sum));
    return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_srli_epi64(sum, 32)));
}

INLINE vfloat vec_sum_quads(vfloat x)
{
    x += _mm512_shuffle_f32x4(x, x, 0x4e);
    return x + _mm512_shuffle_f32x4(x, x, 0xb1);
}

INLINE vuint vec_load_u8(const void *bytes, size_t gap)
{
    const void *rest = (const uint8_t *)bytes + gap;
    return (vuint)_mm512_cvtepu8_epi32(
        _mm_unpacklo_epi64(_mm_loadl_epi64(bytes), _mm_loadl_epi64(rest)));
}

INLINE __m256i load_shorts(const void *bytes, size_t gap)
{
    if (__builtin_constant_p(gap) && gap == sizeof(__m128i))
        return _mm256_loadu_si256(bytes);
    const void *rest = (const uint8_t *)bytes + gap;
    return _mm256_set_m128i(_mm_loadu_si128(rest), _mm_loadu_si128(bytes));
}

INLINE vuint vec_load_u16(const void *bytes, size_t gap)
{
    return (vuint)_mm512_cvtepu16_epi32(load_shorts(bytes, gap));
}

INLINE vfloat vec_load_f16(const void *bytes, size_t gap)
{
    return _mm512_cvtph_ps(load_shorts(bytes, gap));
}

INLINE vuint vec_load_u32(const void *bytes, size_t gap)
{
    const void *rest = (const uint8_t *)bytes + gap;
    return (vuint)_mm512_inserti64x4(_mm512_castsi256_si512(_mm256_loadu_si256(bytes)),
                                     _mm256_loadu_si256(rest), 1);
}

INLINE void vec_store_f16(void *bytes, vfloat x)
{
    _mm256_storeu_si256(bytes, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void vec_store_group(int8_t *bytes, const vint x[INFER_GROUP / LANES])
{
    _mm_storeu_si128((void *)bytes, _mm512_cvtsepi32_epi8((__m512i)x[0]));
    _mm_storeu_si128((void *)(bytes + LANES), _mm512_cvtsepi32_epi8((__m512i)x[1]));
}

INLINE vuint vec_lookup(sixteen_bytes table, vuint codes)
{
    __m512i entries = _mm512_broadcast_i32x4((__m128i)table);
    return (vuint)_mm512_shuffle_epi8(entries, (__m512i)codes);
}

/* One permutation looks in a page of 64 entries, and the higher bits choose among the pages. */
INLINE vuint vec_lookup_shorts(const uint16_t *table, size_t n_entries, vuint indices)
{
    if (n_entries > 1024)
        return vec_fetch_shorts(table, indices);
    __m512i pages[16];
    UNROLL
    for (size_t page = 0; page < n_entries / 64; page++)
        pages[page] = _mm512_permutex2var_epi16((__m512i)vec_load(table + 64 * page), (__m512i)indices,
                                                (__m512i)vec_load(table + 64 * page + 32));
    UNROLL
    for (unsigned bit = 6; bit < 10; bit++) {
        __mmask32 is_odd = _mm512_test_epi16_mask((__m512i)indices, _mm512_set1_epi16((short)(1 << bit)));
        UNROLL
        for (size_t page = 0; page < n_entries >> (bit + 1); page++)
            pages[page] = _mm512_mask_blend_epi16(is_odd, pages[2 * page], pages[2 * page + 1]);
    }
    return (vuint)pages[0];
}

INLINE vuint vec_dot_pairs(vuint a, vuint b)
{
    return (vuint)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}

#define DOT_IS_SIGNED false
#ifdef VEC_DPBUSD
#define DOT_IS_NARROW false
INLINE vuint vec_dot(vuint sum, vuint weights, vuint codes)
{
    return (vuint)VEC_DPBUSD((__m512i)sum, (__m512i)weights, (__m512i)codes);
}
#else
#define DOT_IS_NARROW true
INLINE vuint vec_dot(vuint sum, vuint weights, vuint codes)
{
    return (vuint)((vushort)sum + (vushort)_mm512_maddubs_epi16((__m512i)weights, (__m512i)codes));
}
#endif
