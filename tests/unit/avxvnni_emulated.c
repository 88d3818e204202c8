/* The avxvnni kernels on emulated intrinsics. */
#include "tests/unit/avxvnni_emulated.h"

#ifdef __AVX2__
#include "tests/unit/intrinsics.inc"

#define KERNELS emulated_avxvnni
#define KERNELS_NAME "emulated avxvnni"
#define VEC_DPBUSD _mm256_dpbusd_epi32
#include "infer/simd/vec_avx2.h"

#include "infer/simd/kernels.inc"
#endif
