/* AVX-512 kernels with the dot product of VNNI. */
#ifdef __AVX512VNNI__
#define KERNELS infer_kernels_avx512vnni
#define KERNELS_NAME "avx512vnni"
#define VEC_DPBUSD _mm512_dpbusd_epi32
#include "infer/simd/vec_avx512.h"

#include "infer/simd/kernels.inc"
#endif
