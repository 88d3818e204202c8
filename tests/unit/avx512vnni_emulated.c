/* The avx512vnni kernels on emulated intrinsics. */
#include "tests/unit/avx512vnni_emulated.h"

#ifdef __AVX2__
#include "tests/unit/intrinsics.inc"

#define KERNELS emulated_avx512vnni
#define KERNELS_NAME "emulated avx512vnni"
#define VEC_DPBUSD _mm512_dpbusd_epi32
#include "infer/simd/vec_avx512.h"

#include "infer/simd/kernels.inc"
#endif
