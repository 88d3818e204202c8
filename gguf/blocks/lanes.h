/* Vectors as wide as the file's target has them. Every operation works on each lane alone and
 * rounds as its scalar does, so no result depends on the width. */
#ifndef GGUF_BLOCKS_LANES_H
#define GGUF_BLOCKS_LANES_H

#include "gguf/base/bytes.h"

#ifdef __AVX2__
#define LANES 8
#else
#define LANES 4
#endif

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

#define LANEWISE static inline __attribute__((always_inline))

LANEWISE floats all(float value)
{
    return value - (floats){0};
}

LANEWISE floats load(const float *values)
{
    floats loaded;
    memcpy(&loaded, values, sizeof loaded);
    return loaded;
}

LANEWISE void store(float *values, floats vector)
{
    memcpy(values, &vector, sizeof vector);
}

/* `mask` is the result of a comparison. */
LANEWISE ints choose_ints(ints mask, ints if_true, ints if_false)
{
    return (mask & if_true) | (~mask & if_false);
}

LANEWISE floats choose(ints mask, floats if_true, floats if_false)
{
    return (floats)choose_ints(mask, (ints)if_true, (ints)if_false);
}

/* These two give `b` where either is NaN. Compilers turn each loop into one instruction. */
LANEWISE floats smaller(floats a, floats b)
{
    floats result;
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = a[lane] < b[lane] ? a[lane] : b[lane];
    return result;
}

LANEWISE floats larger(floats a, floats b)
{
    floats result;
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = a[lane] > b[lane] ? a[lane] : b[lane];
    return result;
}

LANEWISE floats magnitude(floats values)
{
    return (floats)((ints)values & INT32_MAX);
}

/* NaN becomes `least`. */
LANEWISE floats clamp(floats values, floats least, floats most)
{
    return smaller(larger(values, least), most);
}

/* The nearest integer, ties to even, of values below 2^22: next to the constant, floats are 1
 * apart. */
LANEWISE floats nearest(floats values)
{
    return values + 0x1.8p23f - 0x1.8p23f;
}

/* 0 where the divisor is. */
LANEWISE floats quotient(floats dividend, floats divisor)
{
    return (floats)((divisor != 0) & (ints)(dividend / divisor));
}

#endif
