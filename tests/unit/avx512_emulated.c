/* The avx512 kernels on emulated intrinsics. */
#include "tests/unit/avx512_emulated.h"

#ifdef __AVX2__
#include "tests/unit/intrinsics.inc"

#define KERNELS emulated_avx512
#define KERNELS_NAME "emulated avx512"
#include "infer/simd/vec_avx512.h"

#include "infer/simd/kernels.inc"
#endif
