/* AVX2 kernels with the dot product of AVX-VNNI. */
#ifdef __AVXVNNI__
#define KERNELS infer_kernels_avxvnni
#define KERNELS_NAME "avxvnni"
#define VEC_DPBUSD _mm256_dpbusd_avx_epi32
#include "infer/simd/vec_avx2.h"

#include "infer/simd/kernels.inc"
#endif
