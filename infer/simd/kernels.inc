/* One kernel set, named KERNELS.
 *
 * The kernels are written once, over the vector primitives that vec.h declares. A target file such
 * as avx2.c defines those primitives and includes this, so each instruction set gets its own
 * compiled copy. Nearly every function is inlined with constant arguments, which serves as a
 * template would: the branches on them vanish. */
#include <float.h>
#include <math.h>

#include "gguf/blocks/codebooks.h"
#include "gguf/blocks/dequant.h"
#include "infer/simd/codebooks.h"

#include "infer/simd/math.inc"

#include "infer/simd/rows.inc"

#include "infer/simd/prefetch.inc"

#include "infer/simd/quantize.inc"

#include "infer/simd/unpack.inc"

#include "infer/simd/points.inc"

#include "infer/simd/patch.inc"

#include "infer/simd/scaling.inc"

#include "infer/simd/integer.inc"

#include "infer/simd/outer.inc"

#include "infer/simd/float.inc"

#include "infer/simd/attend.inc"

#define FLOATS(name)                                                                               \
    {                                                                                              \
        .multiply = tile_##name, .decode = decode_##name                                           \
    }
#define INTEGERS(name)                                                                             \
    {                                                                                              \
        .multiply = tile_##name, .format = &format_##name                                          \
    }

const struct infer_kernels KERNELS = {
    .name = KERNELS_NAME,
    .types =
        {
            [GGUF_F32] = FLOATS(f32),           [GGUF_F16] = FLOATS(f16),
            [GGUF_BF16] = FLOATS(bf16),         [GGUF_F8_E4M3] = FLOATS(f8_e4m3),
            [GGUF_Q4_0] = INTEGERS(q4_0),       [GGUF_Q4_1] = INTEGERS(q4_1),
            [GGUF_Q5_0] = INTEGERS(q5_0),       [GGUF_Q5_1] = INTEGERS(q5_1),
            [GGUF_Q8_0] = INTEGERS(q8_0),       [GGUF_IQ4_NL] = INTEGERS(iq4_nl),
            [GGUF_IQ4_XS] = INTEGERS(iq4_xs),   [GGUF_MXFP4] = INTEGERS(mxfp4),
            [GGUF_NVFP4] = INTEGERS(nvfp4),     [GGUF_Q1_0] = INTEGERS(q1_0),
            [GGUF_Q2_0] = INTEGERS(q2_0),       [GGUF_TQ1_0] = INTEGERS(tq1_0),
            [GGUF_TQ2_0] = INTEGERS(tq2_0),     [GGUF_Q2_K] = INTEGERS(q2_k),
            [GGUF_Q3_K] = INTEGERS(q3_k),       [GGUF_Q4_K] = INTEGERS(q4_k),
            [GGUF_Q5_K] = INTEGERS(q5_k),       [GGUF_Q6_K] = INTEGERS(q6_k),
            [GGUF_IQ1_S] = INTEGERS(iq1_s),     [GGUF_IQ1_M] = INTEGERS(iq1_m),
            [GGUF_IQ2_XXS] = INTEGERS(iq2_xxs), [GGUF_IQ2_XS] = INTEGERS(iq2_xs),
            [GGUF_IQ2_S] = INTEGERS(iq2_s),     [GGUF_IQ3_XXS] = INTEGERS(iq3_xxs),
            [GGUF_IQ3_S] = INTEGERS(iq3_s),
        },
    .beats_blas = BEATS_BLAS,
    .quantize = quantize,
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
    .recur = recur,
    .hadamard = hadamard,
};
