/* Which kernel sets this CPU runs. */
#include "infer/simd/kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>

static bool has_avx2(void)
{
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

static bool has_avxvnni(void)
{
    unsigned a, b, c, d;
    return has_avx2() && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & bit_AVXVNNI);
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw");
}

static bool has_avx512vnni(void)
{
    return has_avx512() && __builtin_cpu_supports("avx512vnni");
}
#elif defined(__AARCH64EL__)
#include <sys/auxv.h>

static bool has_neon_dot(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

static const struct {
    const struct infer_kernels *kernels;
    bool (*is_supported)(void); /* NULL if every CPU runs it */
} sets[] = {
#if defined(__x86_64__)
    {&infer_kernels_avx512vnni, has_avx512vnni},
    {&infer_kernels_avx512, has_avx512},
    {&infer_kernels_avxvnni, has_avxvnni},
    {&infer_kernels_avx2, has_avx2},
#elif defined(__AARCH64EL__)
    {&infer_kernels_neon, has_neon_dot},
#endif
    {&infer_kernels_portable, NULL},
};

const struct infer_kernels *infer_kernels_at(size_t index)
{
    for (size_t i = 0; i < GGUF_COUNT(sets); i++)
        if ((!sets[i].is_supported || sets[i].is_supported()) && index-- == 0)
            return sets[i].kernels;
    return NULL;
}

void infer_relax(void)
{
#if defined(__x86_64__)
    _mm_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
