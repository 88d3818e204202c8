/* The bounds on jobs that have not ended. */
#ifndef INFER_ENGINE_QUEUE_H
#define INFER_ENGINE_QUEUE_H

#include "infer/engine/state.h"

/* Fail with -EBUSY unless the job, which is in no queue yet, fits. Needs the engine's lock. */
int infer_queue_check_room(const struct infer_job *job, struct gguf_error *err);

#endif
