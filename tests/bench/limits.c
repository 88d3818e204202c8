/* Prints the limits of this machine for some threads: `limits [THREADS [ISA]]`.
 *
 *   bandwidth_bytes_per_second: reading memory that no cache holds, in the best of several ways
 *   int8_operations_per_second: multiplications and additions, on registers alone; 0 if this
 *                               program has no loop for the CPU
 *
 * Each is the best of several short trials, as a limit should be. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "infer/compute/compute.h"

#define MEMORY_BYTES ((size_t)1 << 29)
#define LINE_BYTES 64
#define MAX_AHEAD_BYTES 2048
#define N_TRIALS 3
#define N_ROUNDS 4000000

struct reading {
    const volatile char *memory;
    size_t thread_bytes;
    size_t n_streams;
    size_t ahead; /* bytes, for prefetching */
};

static void fill_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct reading *reading = context;
    memset((char *)reading->memory + index * reading->thread_bytes, 1, reading->thread_bytes);
}

/* One byte brings in its whole line, so this needs no particular instruction set. */
static void read_task(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct reading *reading = context;
    /* An odd number of lines, so that the streams fall into different cache sets. */
    size_t stream_bytes =
        ((reading->thread_bytes / reading->n_streams / LINE_BYTES - 18) | 1) * LINE_BYTES;
    const volatile char *first = reading->memory + index * reading->thread_bytes;
    const volatile char *end = first + reading->n_streams * stream_bytes;
    size_t ahead = reading->ahead;
    for (size_t at = 0; at < stream_bytes; at += LINE_BYTES) {
        for (const volatile char *line = first + at; line < end; line += stream_bytes) {
            __builtin_prefetch((const char *)line + ahead);
            (void)*line;
        }
    }
}

/* N_ROUNDS of 12 independent steps; \n is the number of a register. */
#define DEFINE_LOOP(name, step, ending, ...)                                                       \
    static void name(void *context, size_t index, size_t thread)                                   \
    {                                                                                              \
        (void)context, (void)index, (void)thread;                                                  \
        for (int i = 0; i < N_ROUNDS; i++)                                                         \
            __asm__ volatile(".irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" step "\n.endr" ::: __VA_ARGS__); \
        __asm__ volatile(ending ::: __VA_ARGS__);                                                  \
    }

#if defined(__x86_64__)
#define REGISTERS                                                                                  \
    "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",       \
        "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"
DEFINE_LOOP(loop_avx512vnni, "vpdpbusd %%zmm14, %%zmm15, %%zmm\\n", "vzeroupper", REGISTERS)
DEFINE_LOOP(loop_avxvnni, "%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\n", "vzeroupper", REGISTERS)
/* Without VNNI this is as if 16-bit sums never had to be widened. */
DEFINE_LOOP(loop_avx512, "vpmaddubsw %%zmm14, %%zmm15, %%zmm13; vpaddw %%zmm13, %%zmm\\n, %%zmm\\n",
            "vzeroupper", REGISTERS)
DEFINE_LOOP(loop_avx2, "vpmaddubsw %%ymm14, %%ymm15, %%ymm13; vpaddw %%ymm13, %%ymm\\n, %%ymm\\n",
            "vzeroupper", REGISTERS)
#elif defined(__aarch64__)
DEFINE_LOOP(loop_neon, ".arch armv8.2-a+dotprod\nsdot v\\n\\().4s, v14.16b, v15.16b", "", "v0",
            "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11")
#endif

static const struct {
    const char *isa;
    infer_task *loop;
    int vector_bytes;
} loops[] = {
#if defined(__x86_64__)
    {"avx512vnni", loop_avx512vnni, 64},
    {"avx512", loop_avx512, 64},
    {"avxvnni", loop_avxvnni, 32},
    {"avx2", loop_avx2, 32},
#elif defined(__aarch64__)
    {"neon", loop_neon, 16},
#endif
    {"portable", NULL, 0},
};

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* How often in a second all the threads can do the task once each. */
static double best_rate(struct infer_compute *compute, infer_task *task, void *context)
{
    double best = 0;
    for (int trial = 0; trial < N_TRIALS; trial++) {
        double start = seconds();
        infer_parallel(compute, infer_compute_threads(compute), task, context);
        double rate = 1 / (seconds() - start);
        best = GGUF_MAX(best, rate);
    }
    return best;
}

int main(int argc, char **argv)
{
    struct infer_compute *compute;
    struct gguf_error err;
    if (infer_compute_new(argc > 1 ? strtoul(argv[1], NULL, 10) : 0, argc > 2 ? argv[2] : NULL,
                          &compute, &err) < 0) {
        fprintf(stderr, "limits: %s\n", err.message);
        return 1;
    }
    size_t n_threads = infer_compute_threads(compute);
    void *memory = mmap(NULL, MEMORY_BYTES + MAX_AHEAD_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        perror("limits: cannot map memory");
        infer_compute_free(compute);
        return 1;
    }
    (void)madvise(memory, MEMORY_BYTES, MADV_HUGEPAGE);
    struct reading reading = {memory, MEMORY_BYTES / n_threads, 0, 0};
    infer_parallel(compute, n_threads, fill_task, &reading);
    double bandwidth = 0, peak = 0;
    for (reading.n_streams = 4; reading.n_streams <= 8; reading.n_streams *= 2) {
        for (reading.ahead = 512; reading.ahead <= MAX_AHEAD_BYTES; reading.ahead *= 4) {
            double rate = best_rate(compute, read_task, &reading) * MEMORY_BYTES;
            bandwidth = GGUF_MAX(bandwidth, rate);
        }
    }
    for (size_t i = 0; i < GGUF_COUNT(loops); i++)
        if (loops[i].loop && strcmp(loops[i].isa, infer_compute_isa(compute)) == 0)
            peak = best_rate(compute, loops[i].loop, NULL) * (double)n_threads * N_ROUNDS * 12 * 2 *
                   loops[i].vector_bytes;
    printf("isa %s\nthreads %zu\n", infer_compute_isa(compute), n_threads);
    printf("bandwidth_bytes_per_second %.0f\nint8_operations_per_second %.0f\n", bandwidth, peak);
    infer_compute_free(compute);
    return 0;
}
