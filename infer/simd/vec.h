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

/* Whether vec_lookup ignores bits 4 to 6 of each byte. */
#ifndef LOOKUP_IS_LOOSE
#define LOOKUP_IS_LOOSE false
#endif

typedef float vfloat __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));
typedef uint32_t vuint __attribute__((vector_size(4 * LANES)));
typedef uint16_t vushort __attribute__((vector_size(4 * LANES)));
typedef uint8_t vbyte __attribute__((vector_size(4 * LANES)));
typedef int8_t vchar __attribute__((vector_size(4 * LANES)));
typedef uint16_t vhalf __attribute__((vector_size(2 * LANES))); /* 16 bits for each lane */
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

/* One value a lane, in host order and at any address. */
INLINE vuint vec_load_u8(const void *bytes);
INLINE vhalf vec_load_i8(const void *bytes);
INLINE vuint vec_load_u16(const void *bytes);
INLINE vfloat vec_load_f16(const void *bytes);
INLINE void vec_store_f16(void *bytes, vfloat x);
/* Lanes are from -128 to 127. */
INLINE void vec_store_group(int8_t *bytes, const vint x[INFER_GROUP / LANES]);

/* Replace each byte, from 0 to 15, by that entry of the table. */
INLINE vuint vec_lookup(sixteen_bytes table, vuint codes);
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
    vhalf halves = __builtin_convertvector(bits, vhalf);
    return vec_load_f16(&halves);
}

/* Four bytes a lane, the first in its low bits on any host. */
INLINE vuint vec_load_bytes(const void *bytes)
{
    vuint x = (vuint)vec_load(bytes);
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
