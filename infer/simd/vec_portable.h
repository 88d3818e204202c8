/* The vector primitives in C, for the compiler to map onto whatever the CPU has. */
#include "gguf/base/half.h"

#define LANES 4
#define N_REGISTERS 16
#define FAVOURS_SPEED false
#include "infer/simd/vec.h"

/* Fused where the CPU can, which gives the same bits as the other sets; emulating it is slow. */
INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
#if defined(__FP_FAST_FMAF) || defined(__aarch64__) || defined(__s390x__)
    UNROLL
    for (int i = 0; i < LANES; i++)
        c[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return c;
#else
    return a * b + c;
#endif
}

INLINE vfloat vec_max(vfloat limit, vfloat x)
{
    return vec_select(limit > x, limit, x);
}

INLINE vfloat vec_min(vfloat limit, vfloat x)
{
    return vec_select(limit < x, limit, x);
}

INLINE float vec_highest(vfloat x)
{
    x = vec_max(x, vec_swap_pairs(x));
    return GGUF_MAX(x[0], x[2]);
}

INLINE uint32_t vec_total(vuint x)
{
    return x[0] + x[1] + x[2] + x[3];
}

INLINE vfloat vec_sum_quads(vfloat x)
{
    return x;
}

INLINE vuint vec_load_u8(const void *bytes)
{
    const uint8_t *x = bytes;
    return (vuint){x[0], x[1], x[2], x[3]};
}

INLINE vhalf vec_load_i8(const void *bytes)
{
    const int8_t *x = bytes;
    return (vhalf){x[0], x[1], x[2], x[3]};
}

INLINE vuint vec_load_u16(const void *bytes)
{
    uint16_t x[LANES];
    memcpy(x, bytes, sizeof x);
    return (vuint){x[0], x[1], x[2], x[3]};
}

/* gguf_float_of_f16, without branches. */
INLINE vfloat vec_load_f16(const void *bytes)
{
    vuint bits = vec_load_u16(bytes), magnitude = bits & 0x7fff;
    vuint normal = (magnitude << 13) + ((127 - 15) << 23);
    normal |= (vuint)((vint)magnitude >= 0x7c00) & 0x7f800000;
    vfloat x =
        vec_select((vint)magnitude < 0x0400, vec_float(magnitude) * 0x1p-24f, (vfloat)normal);
    return (vfloat)((vuint)x | (bits & 0x8000) << 16);
}

INLINE void vec_store_f16(void *bytes, vfloat x)
{
    uint16_t halves[LANES];
    for (int i = 0; i < LANES; i++)
        halves[i] = gguf_f16_of_float(x[i]);
    memcpy(bytes, halves, sizeof halves);
}

INLINE void vec_store_group(int8_t *bytes, const vint x[INFER_GROUP / LANES])
{
    for (int i = 0; i < INFER_GROUP; i++)
        bytes[i] = (int8_t)x[i / LANES][i % LANES];
}

static vuint look_up_bytes(sixteen_bytes table, vuint codes)
{
    uint8_t bytes[sizeof codes];
    memcpy(bytes, &codes, sizeof bytes);
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = table[bytes[i]];
    return (vuint)vec_load(bytes);
}

INLINE vuint vec_lookup(sixteen_bytes table, vuint codes)
{
    return look_up_bytes(table, codes);
}

INLINE vuint vec_dot_pairs(vuint a, vuint b)
{
    return (vuint)((vint)(a << 16) >> 16) * (vuint)((vint)(b << 16) >> 16) +
           (vuint)((vint)a >> 16) * (vuint)((vint)b >> 16);
}

#define DOT_IS_SIGNED false
#define DOT_IS_NARROW true
INLINE vuint vec_dot(vuint sum, vuint weights, vuint codes)
{
    vushort even = (vushort)((vshort)((vushort)codes << 8) >> 8);
    vushort odd = (vushort)((vshort)codes >> 8);
    return (vuint)((vushort)sum + ((vushort)weights & 0xff) * even + ((vushort)weights >> 8) * odd);
}
