/* AVX2 kernels. */
#ifdef __AVX2__
#define KERNELS infer_kernels_avx2
#define KERNELS_NAME "avx2"
#include "infer/simd/vec_avx2.h"

#include "infer/simd/kernels.inc"
#endif
