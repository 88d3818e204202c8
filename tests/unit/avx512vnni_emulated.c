/* The avx512vnni kernels with vpdpbusd emulated. */
#include "tests/unit/avx512vnni_emulated.h"

#ifdef __AVX512BW__
#define KERNELS emulated_avx512vnni
#define KERNELS_NAME "emulated avx512vnni"
#define VECTOR_BYTES 64
#include "tests/unit/dpbusd.inc"

#include "infer/simd/vec_avx512.h"

#include "infer/simd/kernels.inc"
#endif
