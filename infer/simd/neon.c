/* NEON kernels with the dot product extension. */
#ifdef __AARCH64EL__
#define KERNELS infer_kernels_neon
#define KERNELS_NAME "neon"
#include "infer/simd/vec_neon.h"

#include "infer/simd/kernels.inc"
#endif
