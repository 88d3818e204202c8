/* One kernel set, named KERNELS.
 *
 * The kernels are written once, over the vector primitives that vec.h declares. A target file such
 * as avx2.c defines those primitives and includes this, so each instruction set gets its own
 * compiled copy. Nearly every function is inlined with constant arguments, which serves as a
 * template would: the branches on them vanish. */
#include <float.h>
#include <math.h>

#include "gguf/blocks/dequant.h"

#include "infer/simd/math.inc"

#include "infer/simd/rows.inc"

#include "infer/simd/unpack.inc"

#include "infer/simd/quantize.inc"

#include "infer/simd/integer.inc"

#include "infer/simd/float.inc"

#include "infer/simd/attend.inc"

const struct infer_kernels KERNELS = {
    .name = KERNELS_NAME,
    .tiles =
        {
            [GGUF_F32] = tile_f32,
            [GGUF_F16] = tile_f16,
            [GGUF_BF16] = tile_bf16,
            [GGUF_Q4_0] = tile_q4_0,
            [GGUF_Q4_1] = tile_q4_1,
            [GGUF_Q5_0] = tile_q5_0,
            [GGUF_Q5_1] = tile_q5_1,
            [GGUF_Q8_0] = tile_q8_0,
            [GGUF_Q2_K] = tile_q2_k,
            [GGUF_Q3_K] = tile_q3_k,
            [GGUF_Q4_K] = tile_q4_k,
            [GGUF_Q5_K] = tile_q5_k,
            [GGUF_Q6_K] = tile_q6_k,
            [GGUF_IQ4_NL] = tile_iq4_nl,
            [GGUF_IQ4_XS] = tile_iq4_xs,
            [GGUF_MXFP4] = tile_mxfp4,
        },
    .quantize = quantize,
    .decode = {[GGUF_F32] = decode_f32, [GGUF_F16] = decode_f16, [GGUF_BF16] = decode_bf16},
    .finish = finish_rows,
    .attend = attend,
    .to_f16 = to_f16,
    .exp = exp_of,
    .dot = dot,
    .normalize = normalize,
    .soft_cap = soft_cap,
    .scale = scale_row,
    .add_scaled = add_scaled,
    .add_product = add_product,
    .maximum = maximum,
    .rotate = rotate,
    .delta_rule = delta_rule,
};
