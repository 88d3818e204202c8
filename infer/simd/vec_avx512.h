/* The vector primitives in AVX-512. A target with VNNI names its instruction in VEC_DPBUSD. */
#include <immintrin.h>

#define LANES 16
#define N_REGISTERS 32
#define BEATS_BLAS true
#define LOOKUP_IS_LOOSE true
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

INLINE vuint vec_load_u8(const void *bytes)
{
    return (vuint)_mm512_cvtepu8_epi32(_mm_loadu_si128(bytes));
}

INLINE vhalf vec_load_i8(const void *bytes)
{
    return (vhalf)_mm256_cvtepi8_epi16(_mm_loadu_si128(bytes));
}

INLINE vuint vec_load_u16(const void *bytes)
{
    return (vuint)_mm512_cvtepu16_epi32(_mm256_loadu_si256(bytes));
}

INLINE vfloat vec_load_f16(const void *bytes)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(bytes));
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
