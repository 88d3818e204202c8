/* The inside of a compute, for the operations in this folder. */
#ifndef INFER_COMPUTE_STATE_H
#define INFER_COMPUTE_STATE_H

#include "infer/compute/pool.h"
#include "infer/simd/kernels.h"

/* Each thread has one growing buffer for each of these. */
enum infer_scratch {
    /* Thread 0's are shared with the tasks, for the length of one operation. */
    INFER_SCRATCH_TOKENS,
    INFER_SCRATCH_OPERANDS,
    INFER_SCRATCH_PLAN,
    INFER_SCRATCH_TERMS,
    /* These last for one task. */
    INFER_SCRATCH_SUMS,
    INFER_SCRATCH_STORED,
    INFER_SCRATCH_PACKED,
    INFER_SCRATCH_FLOATS,
    INFER_N_SCRATCHES,
};

struct infer_buffer {
    void *bytes;
    size_t n_bytes;
};

struct infer_compute {
    const struct infer_kernels *kernels;
    struct infer_pool *pool;
    size_t n_threads;
    const atomic_bool *stop;
    bool is_precise;
    atomic_int failure;                               /* 0 or a negative errno */
    struct gguf_error error;                          /* written by the thread that set `failure` */
    struct infer_buffer scratch[][INFER_N_SCRATCHES]; /* [n_threads] */
};

/* At least n_bytes, aligned to 64, with undefined content. NULL, and a failure, if out of memory.
 */
void *infer_scratch(struct infer_compute *compute, size_t thread, enum infer_scratch kind,
                    size_t n_bytes);

/* Tasks may call these. Only the first failure is kept. */
void infer_compute_fail(struct infer_compute *compute, int code, const struct gguf_error *error);
void infer_compute_fail_memory(struct infer_compute *compute);
/* Whether something has failed, or the watched flag is set. */
bool infer_compute_is_halted(struct infer_compute *compute);

static inline size_t infer_count_parts(size_t n, size_t part)
{
    return (n + part - 1) / part;
}

#endif
