/* Which sequence a job gets, and which caches are kept. These need the engine's lock. */
#ifndef INFER_ENGINE_PLACING_H
#define INFER_ENGINE_PLACING_H

#include "infer/engine/batch.h"

struct infer_place {
    size_t index;                    /* of a sequence that runs no job */
    const struct infer_cache *donor; /* as infer_cache_take has it */
};

/* Returns false if the job, which is prepared, had better wait for those that run. `budget` is in
 * bytes, for the caches of all of them. */
bool infer_place_job(const struct infer_engine *engine, const struct infer_runtime *runtime,
                     const struct infer_job *job, size_t budget, struct infer_place *out);
/* Disown the oldest caches of requests that have ended, until they take a small share of it. */
void infer_evict_caches(struct infer_engine *engine, size_t budget);

#endif
