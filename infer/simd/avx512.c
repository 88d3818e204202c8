/* AVX-512 kernels for CPUs without VNNI. */
#ifdef __AVX512BW__
#define KERNELS infer_kernels_avx512
#define KERNELS_NAME "avx512"
#include "infer/simd/vec_avx512.h"

#include "infer/simd/kernels.inc"
#endif
