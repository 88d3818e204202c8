/* The jobs that have not ended, and the bounds on them. These need the engine's lock. */
#ifndef INFER_ENGINE_QUEUE_H
#define INFER_ENGINE_QUEUE_H

#include "infer/engine/state.h"

/* What a new job would take of the queue's bytes. This one needs no lock. */
size_t infer_job_weigh(const struct infer_job *job, const struct infer_options *options);
/* Give a new job, which has its transcript, the rest of its request and its place in the order of
 * arrival. Fails with -EBUSY if the queue is full. */
int infer_queue_admit(struct infer_job *job, const struct infer_options *options,
                      struct gguf_snapshot *snapshot, struct gguf_error *err);
/* Let an admitted job start. Until then its client may replace its transcript. */
void infer_queue_release(struct infer_job *job);
/* The job starts. */
void infer_queue_take(struct infer_job *job);
/* The job has ended. This may free it. */
void infer_queue_remove(struct infer_job *job);

#endif
