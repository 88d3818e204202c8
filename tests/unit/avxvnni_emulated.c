/* The avxvnni kernels with vpdpbusd emulated. */
#include "tests/unit/avxvnni_emulated.h"

#ifdef __AVX2__
#define KERNELS emulated_avxvnni
#define KERNELS_NAME "emulated avxvnni"
#define VECTOR_BYTES 32
#include "tests/unit/dpbusd.inc"

#include "infer/simd/vec_avx2.h"

#include "infer/simd/kernels.inc"
#endif
