/* Work that is long enough to pay for starting threads. */
#ifndef GGUF_BASE_PARALLEL_H
#define GGUF_BASE_PARALLEL_H

#include "gguf/base/error.h"

typedef int gguf_task_fn(void *context, size_t index, struct gguf_error *err);

/* Run the task for each index below n_tasks, on the CPUs that this process may use. Returns the
 * failure with the lowest index, so the outcome does not depend on the threads. */
int gguf_parallel(size_t n_tasks, gguf_task_fn *task, void *context, struct gguf_error *err);
/* The same for tasks that mostly wait, as for a server: their threads outnumber the CPUs. */
int gguf_parallel_waits(size_t n_tasks, gguf_task_fn *task, void *context, struct gguf_error *err);

#endif
