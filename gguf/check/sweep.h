/* Going through tensors' bytes on all threads, in bounded memory.
 *
 * Tensors are divided into portions. Any thread looks at a portion and leaves a result; the calling
 * thread then merges the results in order, so nothing depends on the threads. */
#ifndef GGUF_CHECK_SWEEP_H
#define GGUF_CHECK_SWEEP_H

#include "gguf/snapshot.h"

/* It is still in the CPU's cache after its read. */
#define GGUF_PORTION_BYTES ((size_t)256 << 10)

/* Whole blocks, if the type is known. */
struct gguf_portion {
    const struct gguf_tensor *tensor;
    uint64_t offset;
    size_t n_bytes;
};

/* Called on the sweep's calling thread, at the start and every tick. Returns whether to go on. */
struct gguf_watcher {
    bool (*on_progress)(const void *context, uint64_t n_bytes_done, uint64_t n_bytes_total);
    const void *context;
};

struct gguf_sweep {
    size_t result_bytes;
    int (*look)(const void *context, struct gguf_portion portion, void *result,
                struct gguf_error *err);
    /* Returns whether to go on. */
    bool (*merge)(void *context, struct gguf_portion portion, const void *result);
    void *context;
    struct gguf_watcher watcher; /* may be {0} */
};

/* Passes over tensors that are cut. Fails with -EINTR if the watcher or gguf_caller gives up. */
int gguf_sweep_run(const struct gguf_sweep *sweep, const struct gguf_tensor *tensors,
                   size_t n_tensors, struct gguf_error *err);

/* Decode blocks in host order, and pass on their values a few at a time. */
void gguf_visit_values(const struct gguf_type *type, const void *blocks, size_t n_blocks,
                       void (*visit)(void *context, const float *values, size_t n_values),
                       void *context);

#endif
