/* The scheduler: the thread that runs the model. Everything large (weights, caches, the pool)
 * belongs to it alone.
 *
 * It batches continuously. Between any two forward passes a job may join or leave, and each pass
 * serves all that run, so the weights are read once for them all. The thread picks one chore at a
 * time under the lock, and lets go of the lock while it works. */
#include <malloc.h>

#include "infer/engine/batch.h"
#include "infer/engine/placing.h"
#include "infer/engine/queue.h"
#include "infer/model/memory.h"

struct scheduler {
    struct infer_engine *engine;
    struct infer_sequence *sequences;
    struct infer_runtime runtime;
    size_t n_running;
    uint64_t n_retired;
    size_t cache_budget; /* in bytes */
    bool has_embedded;   /* since the last step, which is then due */
};

static void retire(struct scheduler *scheduler, struct infer_sequence *sequence)
{
    pthread_mutex_unlock(&scheduler->engine->lock);
    infer_generation_free(&sequence->generation);
    pthread_mutex_lock(&scheduler->engine->lock);
    infer_job_give_back(sequence->job);
    sequence->job = NULL;
    sequence->last_use = ++scheduler->n_retired;
    scheduler->n_running--;
    infer_evict_caches(scheduler->engine, scheduler->cache_budget);
}

static void forget(struct scheduler *scheduler, struct infer_sequence *sequence)
{
    pthread_mutex_unlock(&scheduler->engine->lock);
    infer_cache_free(&sequence->cache);
    malloc_trim(0);
    pthread_mutex_lock(&scheduler->engine->lock);
}

static void unload(struct scheduler *scheduler)
{
    struct infer_engine *engine = scheduler->engine;
    struct infer_lexicon *lexicon = engine->lexicon;
    engine->lexicon = NULL;
    pthread_mutex_unlock(&engine->lock);
    for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++)
        infer_cache_free(&scheduler->sequences[i].cache);
    infer_lexicon_unref(lexicon);
    infer_runtime_free(&scheduler->runtime);
    malloc_trim(0);
    pthread_mutex_lock(&engine->lock);
    engine->must_unload = false;
    engine->is_loaded = false;
    pthread_cond_broadcast(&engine->has_progressed);
}

/* Pass on to the job what its generation has done. */
static void publish(struct infer_sequence *sequence)
{
    struct infer_generation *generation = &sequence->generation;
    struct infer_job *job = sequence->job;
    if (infer_job_has_ended(job))
        return;
    job->stats = generation->stats;
    if (generation->text.n_bytes > 0) {
        gguf_buf_put(&job->text, gguf_buf_str(&generation->text));
        gguf_buf_cut(&generation->text, 0);
        infer_job_announce(job);
    }
    if (generation->outcome == INFER_FAILED)
        infer_job_fail(job, generation->code, &generation->error);
    else if (generation->outcome != INFER_RUNNING)
        infer_job_end(job, generation->outcome);
}

static void start(struct scheduler *scheduler, struct infer_job *job, struct infer_place place)
{
    struct infer_engine *engine = scheduler->engine;
    struct infer_sequence *sequence = &scheduler->sequences[place.index];
    engine->cache_owners[place.index] = job->cache_owner;
    infer_queue_take(job);
    infer_job_borrow(job);
    job->outcome = INFER_RUNNING;
    sequence->job = job;
    sequence->generation = (struct infer_generation){.stats = job->stats};
    scheduler->n_running++;
    pthread_mutex_unlock(&engine->lock);
    infer_generation_start(&sequence->generation, &scheduler->runtime, &sequence->cache,
                           place.donor, job);
    pthread_mutex_lock(&engine->lock);
    engine->is_loaded = scheduler->runtime.model != NULL;
    publish(sequence);
}

static void step(struct scheduler *scheduler)
{
    struct infer_sequence *sequences = scheduler->sequences;
    struct infer_generation *running[INFER_MAX_SEQUENCES];
    size_t n_running = 0;
    for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++)
        if (sequences[i].job)
            running[n_running++] = &sequences[i].generation;
    pthread_mutex_unlock(&scheduler->engine->lock);
    scheduler->has_embedded = false;
    infer_batch_step(&scheduler->runtime, running, n_running);
    pthread_mutex_lock(&scheduler->engine->lock);
    for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++)
        if (sequences[i].job)
            publish(&sequences[i]);
}

static bool tidy_one(struct scheduler *scheduler)
{
    for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++) {
        struct infer_sequence *sequence = &scheduler->sequences[i];
        if (sequence->job && infer_job_has_ended(sequence->job))
            retire(scheduler, sequence);
        else if (!sequence->job && sequence->cache.state && !scheduler->engine->cache_owners[i])
            forget(scheduler, sequence);
        else
            continue;
        return true;
    }
    return false;
}

/* A job that cannot start waits for the others, and no later one overtakes it. One that is alone
 * always can. */
static bool try_to_start(struct scheduler *scheduler, struct infer_job *job)
{
    struct infer_runtime *runtime = &scheduler->runtime;
    if (scheduler->n_running > 0 &&
        (!job->is_prepared || (job->prepared.embeds && scheduler->has_embedded) ||
         !infer_runtime_suits(runtime, job->request.snapshot, &job->prepared.settings)))
        return false;
    struct infer_place place;
    if (job->prepared.embeds) {
        infer_embed_next(scheduler->engine, runtime);
        scheduler->has_embedded = true;
    } else if (infer_place_job(scheduler->engine, runtime, job, scheduler->cache_budget, &place)) {
        start(scheduler, job, place);
    } else {
        return false;
    }
    return true;
}

/* Returns false if there was nothing to do. */
static bool do_chore(struct scheduler *scheduler)
{
    struct infer_engine *engine = scheduler->engine;
    if (tidy_one(scheduler))
        return true;
    struct infer_job *job = TAILQ_FIRST(&engine->queue);
    if (scheduler->n_running > 0) {
        if (!job || !try_to_start(scheduler, job))
            step(scheduler);
        return true;
    }
    /* With nobody to stall, jobs that wait together are prepared first, and so start together. */
    if (infer_prepare_next(engine))
        return true;
    if (engine->is_preparing)
        return false;
    if (!engine->must_unload || (job && job->arrival < engine->unload_arrival))
        return job && try_to_start(scheduler, job);
    unload(scheduler);
    return true;
}

void *infer_scheduler_run(void *argument)
{
    struct infer_engine *engine = argument;
    struct scheduler scheduler = {engine, engine->sequences, .runtime.stop = &engine->is_stopping};
    struct infer_drafter drafter = {.snapshot = engine->draft};
    scheduler.runtime.drafter = engine->draft ? &drafter : NULL;
    /* That is the quarter of memory which the weights leave. */
    scheduler.cache_budget = (size_t)GGUF_MAX(infer_room_for_weights(), 0) / 3;
    pthread_mutex_lock(&engine->lock);
    while (!engine->is_stopping || scheduler.n_running > 0 || engine->is_preparing)
        if (!do_chore(&scheduler))
            pthread_cond_wait(&engine->has_work, &engine->lock);
    unload(&scheduler);
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
