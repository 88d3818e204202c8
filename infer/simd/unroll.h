/* Forced inlining and unrolling, for the kernels and for packing. */
#ifndef INFER_SIMD_UNROLL_H
#define INFER_SIMD_UNROLL_H

/* Loops over arrays of vectors must unroll, or the arrays stay in memory. Sanitizers and
 * emulators keep them there anyway, and would take minutes to compile the unrolled code. */
#if defined(INFER_NO_UNROLL)
#define INLINE static inline
#define UNROLL
#elif defined(__clang__)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 32")
#endif

#endif
