/* An engine's life, and that of its threads. */
#include <signal.h>
#include <stdlib.h>

#include "infer/engine/batch.h"

int infer_engine_new(void (*progressed)(void *context), void *context, struct infer_engine **out,
                     struct gguf_error *err)
{
    struct infer_engine *engine = malloc(sizeof *engine);
    if (!engine)
        return gguf_fail_memory(err);
    *engine = (struct infer_engine){
        .progressed = progressed,
        .context = context,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .has_progressed = PTHREAD_COND_INITIALIZER,
        .pending = TAILQ_HEAD_INITIALIZER(engine->pending),
        .queue = TAILQ_HEAD_INITIALIZER(engine->queue),
    };
    *out = engine;
    return 0;
}

int infer_engine_start(struct infer_engine *engine, struct gguf_error *err)
{
    static void *(*const bodies[])(void *) = {infer_scheduler_run, infer_preparer_run};
    size_t n_needed = engine->n_pending > 0 ? 2 : 1;
    if (engine->n_threads >= n_needed)
        return 0;
    if (!engine->sequences &&
        !(engine->sequences = calloc(INFER_MAX_SEQUENCES, sizeof *engine->sequences)))
        return gguf_fail_memory(err);
    /* Signals are for the program's own threads. The pool inherits this mask. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = 0;
    for (size_t i = engine->n_threads; code == 0 && i < n_needed; i++) {
        code = pthread_create(&engine->threads[i], NULL, bodies[i], engine);
        engine->n_threads += code == 0;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code != 0)
        return gguf_fail(err, -code,
                         "cannot start the engine's thread: %s; raise the limit on memory or on "
                         "processes",
                         strerror(code));
    return 0;
}

void infer_engine_free(struct infer_engine *engine)
{
    if (!engine)
        return;
    pthread_mutex_lock(&engine->lock);
    while (!TAILQ_EMPTY(&engine->pending))
        infer_job_end(TAILQ_FIRST(&engine->pending), INFER_CANCELLED);
    engine->is_stopping = true;
    pthread_cond_broadcast(&engine->has_work);
    pthread_mutex_unlock(&engine->lock);
    for (size_t i = 0; i < engine->n_threads; i++)
        pthread_join(engine->threads[i], NULL);
    free(engine->sequences);
    free(engine);
}

void infer_engine_unload(struct infer_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->must_unload = engine->n_threads > 0;
    engine->unload_arrival = engine->n_arrivals;
    pthread_cond_broadcast(&engine->has_work);
    while (engine->must_unload && engine->n_pending == 0)
        pthread_cond_wait(&engine->has_progressed, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
}

void infer_engine_forget(struct infer_engine *engine, const void *cache_owner)
{
    for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++)
        if (engine->cache_owners[i] == cache_owner)
            engine->cache_owners[i] = NULL;
    pthread_cond_broadcast(&engine->has_work);
}
