/* Where arithmetic runs: a pool of threads, one kernel set, and their scratch memory.
 *
 * A forward pass is plain sequential code on one thread. Each large operation (infer_multiply,
 * infer_attend, infer_parallel) spreads itself over the pool and returns when it is done, so every
 * call ends in a barrier. One thread at a time may call them, and never from within a task.
 *
 * Matrices and caches belong to no compute: another thread count or kernel set needs no packing.
 * Results do not depend on the thread count. */
#ifndef INFER_COMPUTE_COMPUTE_H
#define INFER_COMPUTE_COMPUTE_H

#include <stdatomic.h>

#include "gguf/base/error.h"

#define INFER_MAX_THREADS 256

struct infer_compute;

/* The kernel sets that this CPU runs, best first; NULL past the last. */
const char *infer_isa_name(size_t index);
/* The static name of a kernel set, matched without regard to case; NULL if this CPU lacks it.
 * "" and "auto" mean the best. */
const char *infer_isa_find(struct gguf_str name);
/* The CPUs that this process may use, at most INFER_MAX_THREADS. A quota of CPU time counts as it
 * was at the first call. */
size_t infer_default_threads(void);

/* n_threads counts the caller; 0 is the default. `isa` is as for infer_isa_find, and NULL is
 * the best. One that this CPU lacks is -EINVAL, with a message that lists the choices. */
int infer_compute_new(size_t n_threads, const char *isa, struct infer_compute **out,
                      struct gguf_error *err);
void infer_compute_free(struct infer_compute *compute);

const char *infer_compute_isa(const struct infer_compute *compute);
size_t infer_compute_threads(const struct infer_compute *compute);

/* Operations return nothing. One that runs out of memory or cannot read its weights leaves its
 * output undefined (perhaps NaN) and makes later products and attention do nothing. This returns
 * the first such failure and clears it: call it before trusting any result. */
int infer_compute_check(struct infer_compute *compute, struct gguf_error *err);

/* While *stop is true, packing, products and attention fail at once with -ECANCELED. Any thread
 * may set it. It must outlive the compute; NULL watches nothing. */
void infer_compute_watch(struct infer_compute *compute, const atomic_bool *stop);

/* From now on every integer product is done twice, the second time with what rounding the
 * activations left over. Results are then nearly those of the decoded weights. */
void infer_compute_make_precise(struct infer_compute *compute);

/* `thread` is below infer_compute_threads, and no two running tasks share it. */
typedef void infer_task(void *context, size_t index, size_t thread);

/* Run task for each index below n_tasks, in any order. A single task runs on the caller at no
 * cost; otherwise a call costs about a microsecond. */
void infer_parallel(struct infer_compute *compute, size_t n_tasks, infer_task *task, void *context);

#endif
