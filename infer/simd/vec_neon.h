/* The vector primitives in little-endian NEON with the dot product extension. */
#include <arm_neon.h>

#define LANES 4
#define N_REGISTERS 32
#include "infer/simd/vec.h"

INLINE vfloat vec_fma(vfloat a, vfloat b, vfloat c)
{
    return vfmaq_f32(c, a, b);
}

INLINE vfloat vec_max(vfloat limit, vfloat x)
{
    return vmaxq_f32(limit, x);
}

INLINE vfloat vec_min(vfloat limit, vfloat x)
{
    return vminq_f32(limit, x);
}

INLINE float vec_highest(vfloat x)
{
    return vmaxvq_f32(x);
}

INLINE uint32_t vec_total(vuint x)
{
    return vaddvq_u32(x);
}

INLINE vfloat vec_sum_quads(vfloat x)
{
    return x;
}

INLINE vuint vec_load_u8(const void *bytes)
{
    return vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(gguf_load_uint(bytes, 4, GGUF_LITTLE)))));
}

INLINE vhalf vec_load_i8(const void *bytes)
{
    return (vhalf)vget_low_s16(vmovl_s8(vcreate_s8(gguf_load_uint(bytes, 4, GGUF_LITTLE))));
}

INLINE vuint vec_load_u16(const void *bytes)
{
    return vmovl_u16(vreinterpret_u16_u8(vld1_u8(bytes)));
}

INLINE vfloat vec_load_f16(const void *bytes)
{
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(bytes)));
}

INLINE void vec_store_f16(void *bytes, vfloat x)
{
    vst1_u8(bytes, vreinterpret_u8_f16(vcvt_f16_f32(x)));
}

INLINE void vec_store_group(int8_t *bytes, const vint x[INFER_GROUP / LANES])
{
    UNROLL
    for (size_t v = 0; v < INFER_GROUP / LANES; v += 2)
        vst1_s8(bytes + v * LANES, vmovn_s16(vmovn_high_s32(vmovn_s32(x[v]), x[v + 1])));
}

INLINE vuint vec_lookup(sixteen_bytes table, vuint codes)
{
    return (vuint)vqtbl1q_s8((int8x16_t)table, (uint8x16_t)codes);
}

INLINE vuint vec_dot_pairs(vuint a, vuint b)
{
    int16x8_t left = (int16x8_t)a, right = (int16x8_t)b;
    return (vuint)vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)),
                             vmull_high_s16(left, right));
}

#define DOT_IS_SIGNED true
#define DOT_IS_NARROW false
INLINE vuint vec_dot(vuint sum, vuint weights, vuint codes)
{
    return (vuint)vdotq_s32((int32x4_t)sum, (int8x16_t)weights, (int8x16_t)codes);
}
