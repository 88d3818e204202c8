/* Vectors of LANES 32-bit lanes, with C's operators. A target's header sets LANES and N_REGISTERS,
 * includes this, and defines the primitives declared here. */
#ifndef INFER_SIMD_VEC_H
#define INFER_SIMD_VEC_H

#include "infer/simd/kernels.h"
#include "infer/simd/unroll.h"

/* Finish computing x here. Compilers otherwise regroup long sums, and run out of registers. */
#if defined(__AVX2__) && !defined(INFER_NO_UNROLL)
#define PIN(x) __asm__ volatile("" : "+v"(x))
#else
#define PIN(x) (void)(x)
#endif

/* Load again whatever is needed after this, which costs less than keeping it in a register. */
#define FORGET_LOADS() __asm__ volatile("" ::: "memory")

/* If not, kernels have one loop where they would have several, and compile in far less time. */
#ifndef FAVOURS_SPEED
#define FAVOURS_SPEED true
#endif

/* Whether the float kernels have been timed, and found no slower than OpenBLAS on long prompts. */
#ifndef BEATS_BLAS
#define BEATS_BLAS false
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint32_t vuint __attribute__((vector_size(4 * LANES)));
typedef uint16_t vushort __attribute__((vector_size(4 * LANES)));
typedef uint8_t vbyte __attribute__((vector_size(4 * LANES)));
typedef int16_t vshort __attribute__((vector_size(4 * LANES)));
typedef uint8_t sixteen_bytes __attribute__((vector_size(16)));
typedef uint64_t vulong __attribute__((vector_size(4 * LANES)));

/* a * b + c */
INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c);
/* If x is NaN, so is the result. */
INLINE vfloat vec_max(vfloat limit, vfloat x);
INLINE vfloat vec_min(vfloat limit, vfloat x);
/* Across the lanes. */
INLINE float vec_highest(vfloat x);
INLINE uint32_t vec_total(vuint x);
/* Add the two halves of the vector, and so on, until every four lanes hold the same sums. */
INLINE vfloat vec_sum_quads(vfloat x);

/* One value a lane, in host order and at any address. Lanes from the eighth on, which are rows of
 * the next panel, start `gap` bytes after the first. */
INLINE vuint vec_load_u8(const void *bytes, size_t gap);
INLINE vuint vec_load_u16(const void *bytes, size_t gap);
INLINE vuint vec_load_u32(const void *bytes, size_t gap);
INLINE vfloat vec_load_f16(const void *bytes, size_t gap);
INLINE void vec_store_f16(void *bytes, vfloat x);
/* Lanes are from -128 to 127. */
INLINE void vec_store_group(int8_t *bytes, const vint x[INFER_GROUP / LANES]);

/* Replace each byte, from 0 to 15, by that entry of the table. */
INLINE vuint vec_lookup(sixteen_bytes table, vuint codes);
/* Replace each 16-bit number by that entry of a table, whose length is a power of two from 256. */
INLINE vuint vec_lookup_shorts(const uint16_t *table, size_t n_entries, vuint indices);
/* In each lane, the dot product of two pairs of signed 16-bit numbers. */
INLINE vuint vec_dot_pairs(vuint a, vuint b);
/* Add the products of each lane's four unsigned weights and four signed codes to `sum`. With
 * DOT_IS_NARROW a lane holds two 16-bit sums, of two products each. With DOT_IS_SIGNED the weights
 * are signed too. */
INLINE vuint vec_dot(vuint sum, vuint weights, vuint codes);

INLINE vfloat vec_splat(float x)
{
    return x - (vfloat){0};
}

INLINE vuint vec_splat_bits(uint32_t x)
{
    return x + (vuint){0};
}

INLINE vfloat vec_float(vuint x)
{
    return __builtin_convertvector((vint)x, vfloat);
}

/* `mask` is the result of a comparison. */
INLINE vfloat vec_select(vint mask, vfloat yes, vfloat no)
{
    return (vfloat)((mask & (vint)yes) | (~mask & (vint)no));
}

INLINE vfloat vec_load(const void *values)
{
    vfloat x;
    memcpy(&x, values, sizeof x);
    return x;
}

INLINE void vec_store(float *values, vfloat x)
{
    memcpy(values, &x, sizeof x);
}

/* Each lane has the bits of an F16. */
INLINE vfloat vec_of_f16(vuint bits)
{
    typedef uint16_t narrowed __attribute__((vector_size(2 * LANES)));
    narrowed halves = __builtin_convertvector(bits, narrowed);
    return vec_load_f16(&halves, INFER_PANEL_ROWS * sizeof halves[0]);
}

/* vec_lookup_shorts, one entry after another. Gathering instructions are no faster, and on many
 * CPUs several times slower. */
INLINE vuint vec_fetch_shorts(const uint16_t *table, vuint indices)
{
    typedef uint16_t eight_shorts __attribute__((vector_size(16)));
    union {
        vuint whole;
        eight_shorts parts[LANES / 4];
    } entries;
    volatile union { /* since loads are cheaper than extracting from a register */
        vuint whole;
        uint16_t parts[LANES / 4][8];
    } stored = {indices};
    UNROLL
    for (size_t part = 0; part < LANES / 4; part++) {
        eight_shorts eight = {0};
        UNROLL
        for (size_t k = 0; k < 8; k++) {
            eight[k] = table[stored.parts[part][k]];
            PIN(eight);
        }
        entries.parts[part] = eight;
    }
    return entries.whole;
}

/* Four bytes a lane, the first in its low bits on any host. */
INLINE vuint vec_load_bytes(const void *bytes, size_t gap)
{
    vuint x = vec_load_u32(bytes, gap);
    if (GGUF_HOST_ORDER == GGUF_BIG)
        x = x << 24 | (x << 8 & 0xff0000) | (x >> 8 & 0xff00) | x >> 24;
    return x;
}

INLINE vuint vec_splat_bytes(const void *bytes)
{
    return vec_splat_bits((uint32_t)gguf_load_uint(bytes, 4, GGUF_LITTLE));
}

/* Exchange lanes 2i and 2i + 1. */
INLINE vfloat vec_swap_pairs(vfloat x)
{
    return (vfloat)((vulong)x << 32 | (vulong)x >> 32);
}

INLINE vint vec_lane_numbers(void)
{
    vint numbers = {0};
    UNROLL
    for (int i = 0; i < LANES; i++)
        numbers[i] = i;
    return numbers;
}

#endif
