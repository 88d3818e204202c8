/* The vector primitives in AVX2. A target with VNNI names its instruction in VEC_DPBUSD. */
#include <immintrin.h>

#define LANES 8
#define N_REGISTERS 16
#define BEATS_BLAS true
#define LOOKUP_IS_LOOSE true
#include "infer/simd/vec.h"

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vfloat vec_max(vfloat limit, vfloat x)
{
    return _mm256_max_ps(limit, x);
}

INLINE vfloat vec_min(vfloat limit, vfloat x)
{
    return _mm256_min_ps(limit, x);
}

INLINE float vec_highest(vfloat x)
{
    __m128 high = _mm_max_ps(_mm256_castps256_ps128(x), _mm256_extractf128_ps(x, 1));
    high = _mm_max_ps(high, _mm_movehl_ps(high, high));
    return _mm_cvtss_f32(_mm_max_ss(high, _mm_movehdup_ps(high)));
}

INLINE uint32_t vec_total(vuint x)
{
    __m128i sum =
        _mm_add_epi32(_mm256_castsi256_si128((__m256i)x), _mm256_extracti128_si256((__m256i)x, 1));
    sum = _mm_add_epi32(sum, _mm_unpackhi_epi64(sum, sum));
    return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_srli_epi64(sum, 32)));
}

INLINE vfloat vec_sum_quads(vfloat x)
{
    return x + _mm256_permute2f128_ps(x, x, 1);
}

INLINE vuint vec_load_u8(const void *bytes)
{
    return (vuint)_mm256_cvtepu8_epi32(_mm_loadl_epi64(bytes));
}

INLINE vhalf vec_load_i8(const void *bytes)
{
    return (vhalf)_mm_cvtepi8_epi16(_mm_loadl_epi64(bytes));
}

INLINE vuint vec_load_u16(const void *bytes)
{
    return (vuint)_mm256_cvtepu16_epi32(_mm_loadu_si128(bytes));
}

INLINE vfloat vec_load_f16(const void *bytes)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(bytes));
}

INLINE void vec_store_f16(void *bytes, vfloat x)
{
    _mm_storeu_si128(bytes, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

INLINE void vec_store_group(int8_t *bytes, const vint x[INFER_GROUP / LANES])
{
    __m256i mixed = _mm256_packs_epi16(_mm256_packs_epi32((__m256i)x[0], (__m256i)x[1]),
                                       _mm256_packs_epi32((__m256i)x[2], (__m256i)x[3]));
    vint order = {0, 4, 1, 5, 2, 6, 3, 7};
    _mm256_storeu_si256((void *)bytes, _mm256_permutevar8x32_epi32(mixed, (__m256i)order));
}

INLINE vuint vec_lookup(sixteen_bytes table, vuint codes)
{
    __m256i entries = _mm256_broadcastsi128_si256((__m128i)table);
    return (vuint)_mm256_shuffle_epi8(entries, (__m256i)codes);
}

INLINE vuint vec_dot_pairs(vuint a, vuint b)
{
    return (vuint)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

#define DOT_IS_SIGNED false
#ifdef VEC_DPBUSD
#define DOT_IS_NARROW false
INLINE vuint vec_dot(vuint sum, vuint weights, vuint codes)
{
    return (vuint)VEC_DPBUSD((__m256i)sum, (__m256i)weights, (__m256i)codes);
}
#else
#define DOT_IS_NARROW true
INLINE vuint vec_dot(vuint sum, vuint weights, vuint codes)
{
    return (vuint)((vushort)sum + (vushort)_mm256_maddubs_epi16((__m256i)weights, (__m256i)codes));
}
#endif
