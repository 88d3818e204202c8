/* Kernels in portable C, for any CPU and either byte order. */
#define KERNELS infer_kernels_portable
#define KERNELS_NAME "portable"
#include "infer/simd/vec_portable.h"

#include "infer/simd/kernels.inc"
