/* Threads that share out the tasks of one parallel loop at a time, and sleep when there is none. */
#ifndef INFER_COMPUTE_POOL_H
#define INFER_COMPUTE_POOL_H

#include "infer/compute/compute.h"

struct infer_pool;

/* n_threads counts the caller of infer_pool_run, which is thread 0. */
int infer_pool_new(size_t n_threads, struct infer_pool **out, struct gguf_error *err);
void infer_pool_free(struct infer_pool *pool);

/* Each thread starts on its own run of consecutive tasks. n_tasks is below 2^32. */
void infer_pool_run(struct infer_pool *pool, size_t n_tasks, infer_task *task, void *context);

#endif
