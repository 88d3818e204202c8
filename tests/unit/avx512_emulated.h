/* The avx512 kernels, for x86-64 CPUs that have only avx2. */
#ifndef TESTS_UNIT_AVX512_EMULATED_H
#define TESTS_UNIT_AVX512_EMULATED_H

#include "infer/simd/kernels.h"

extern const struct infer_kernels emulated_avx512;

#endif
