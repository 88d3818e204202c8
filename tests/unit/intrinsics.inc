/* The AVX-512 and VNNI intrinsics, for CPUs that have only AVX2. SIMDe has all but a few. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <immintrin.h>
#include <math.h>
#include <simde/x86/avx512.h>

#undef INFER_NO_UNROLL
#define INFER_NO_UNROLL

/* NOLINTBEGIN(bugprone-reserved-identifier): these are the intrinsics' names */
/* SIMDe 0.7 gives this alias the wrong parameters. */
#undef _mm512_madd_epi16
#define _mm512_madd_epi16 simde_mm512_madd_epi16

union halves {
    simde__m512 floats;
    simde__m512i integers;
    __m256 eight_floats[2];
    __m256i eight_integers[2];
    __m128 quads[4];
};

#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32 widen_bytes
static inline simde__m512i widen_bytes(__m128i x)
{
    union halves out = {.eight_integers = {_mm256_cvtepu8_epi32(x),
                                           _mm256_cvtepu8_epi32(_mm_unpackhi_epi64(x, x))}};
    return out.integers;
}

#undef _mm512_cvtepu16_epi32
#define _mm512_cvtepu16_epi32 widen_shorts
static inline simde__m512i widen_shorts(__m256i x)
{
    union halves out = {.eight_integers = {_mm256_cvtepu16_epi32(_mm256_castsi256_si128(x)),
                                           _mm256_cvtepu16_epi32(_mm256_extracti128_si256(x, 1))}};
    return out.integers;
}

#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps widen_f16
static inline simde__m512 widen_f16(__m256i x)
{
    union halves out = {.eight_floats = {_mm256_cvtph_ps(_mm256_castsi256_si128(x)),
                                         _mm256_cvtph_ps(_mm256_extracti128_si256(x, 1))}};
    return out.floats;
}

#undef _mm512_cvtps_ph
#define _mm512_cvtps_ph(x, rounding)                                                               \
    _mm256_set_m128i(_mm256_cvtps_ph((union halves){x}.eight_floats[1], rounding),                 \
                     _mm256_cvtps_ph((union halves){x}.eight_floats[0], rounding))

#undef _mm512_reduce_max_ps
#define _mm512_reduce_max_ps highest_lane
static inline float highest_lane(simde__m512 x)
{
    float highest = x[0];
    for (int i = 1; i < 16; i++)
        highest = fmaxf(highest, x[i]);
    return highest;
}

#undef _mm512_shuffle_f32x4
#define _mm512_shuffle_f32x4 shuffle_quads
static inline simde__m512 shuffle_quads(simde__m512 a, simde__m512 b, int picks)
{
    union halves from[] = {{a}, {b}}, out;
    for (int i = 0; i < 4; i++)
        out.quads[i] = from[i / 2].quads[picks >> 2 * i & 3];
    return out.floats;
}
/* NOLINTEND(bugprone-reserved-identifier) */
