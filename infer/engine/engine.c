/* The engine's thread. It picks one chore at a time under the lock and does it without.
 * Everything large (weights, caches, the pool) belongs to this thread alone. */
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>

#include "infer/engine/batch.h"
#include "infer/engine/state.h"

/* What the thread keeps for a seat. */
struct desk {
    struct infer_cache cache;
    struct infer_job *job; /* a reference; NULL unless one runs */
    struct infer_generation generation;
};

struct worker {
    struct infer_engine *engine;
    struct infer_runtime runtime;
    struct infer_lexicon *lexicon;
    size_t n_running;
    struct desk desks[INFER_MAX_CONVERSATIONS];
};

/* The chores are called with the lock held, and let go of it while they work. */

static void retire(struct worker *worker, struct desk *desk)
{
    pthread_mutex_unlock(&worker->engine->lock);
    infer_generation_free(&desk->generation);
    infer_request_drop(&desk->job->request);
    infer_job_unref(desk->job);
    desk->job = NULL;
    worker->n_running--;
    pthread_mutex_lock(&worker->engine->lock);
}

static void forget(struct worker *worker, size_t seat)
{
    worker->engine->seats[seat].must_forget = false;
    pthread_mutex_unlock(&worker->engine->lock);
    infer_cache_free(&worker->desks[seat].cache);
    malloc_trim(0);
    pthread_mutex_lock(&worker->engine->lock);
}

static void unload(struct worker *worker)
{
    struct infer_engine *engine = worker->engine;
    pthread_mutex_unlock(&engine->lock);
    for (size_t seat = 0; seat < INFER_MAX_CONVERSATIONS; seat++)
        infer_cache_free(&worker->desks[seat].cache);
    infer_lexicon_unref(worker->lexicon);
    worker->lexicon = NULL;
    infer_runtime_free(&worker->runtime);
    malloc_trim(0);
    pthread_mutex_lock(&engine->lock);
    engine->must_unload = false;
    engine->is_loaded = false;
    pthread_cond_broadcast(&engine->has_progressed);
}

/* Pass on to the job what its generation has done. */
static void publish(struct desk *desk)
{
    struct infer_generation *generation = &desk->generation;
    struct infer_job *job = desk->job;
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

static void start(struct worker *worker, struct infer_job *job)
{
    struct desk *desk = &worker->desks[job->conversation->seat];
    bool is_chat = job->request.kind == INFER_CHAT;
    json_t *earlier = is_chat ? json_incref(job->conversation->transcript) : NULL;
    job->outcome = INFER_RUNNING;
    desk->job = infer_job_ref(job);
    worker->n_running++;
    pthread_mutex_unlock(&worker->engine->lock);
    infer_generation_start(&desk->generation, &worker->runtime, &worker->lexicon, &desk->cache,
                           &job->request, earlier);
    json_decref(earlier);
    pthread_mutex_lock(&worker->engine->lock);
    worker->engine->is_loaded = worker->runtime.model != NULL;
    publish(desk);
}

static void step(struct worker *worker)
{
    struct infer_generation *running[INFER_MAX_CONVERSATIONS];
    size_t n_running = 0;
    for (size_t seat = 0; seat < INFER_MAX_CONVERSATIONS; seat++)
        if (worker->desks[seat].job)
            running[n_running++] = &worker->desks[seat].generation;
    pthread_mutex_unlock(&worker->engine->lock);
    infer_batch_step(&worker->runtime, running, n_running);
    pthread_mutex_lock(&worker->engine->lock);
    for (size_t seat = 0; seat < INFER_MAX_CONVERSATIONS; seat++)
        if (worker->desks[seat].job)
            publish(&worker->desks[seat]);
}

/* The oldest job whose conversation runs none, or NULL. */
static struct infer_job *next_job(const struct worker *worker)
{
    struct infer_job *oldest = NULL;
    for (size_t seat = 0; seat < INFER_MAX_CONVERSATIONS; seat++) {
        const struct infer_conversation *conversation = worker->engine->seats[seat].conversation;
        struct infer_job *job = conversation ? conversation->first : NULL;
        if (job && !worker->desks[seat].job && (!oldest || job->arrival < oldest->arrival))
            oldest = job;
    }
    return oldest;
}

/* Returns false if there was nothing to do. */
static bool do_chore(struct worker *worker)
{
    struct infer_engine *engine = worker->engine;
    for (size_t seat = 0; seat < INFER_MAX_CONVERSATIONS; seat++) {
        struct desk *desk = &worker->desks[seat];
        if (desk->job && infer_job_has_ended(desk->job))
            retire(worker, desk);
        else if (!desk->job && engine->seats[seat].must_forget)
            forget(worker, seat);
        else
            continue;
        return true;
    }
    struct infer_job *job = next_job(worker);
    bool is_idle = worker->n_running == 0;
    if (is_idle && engine->must_unload && (!job || job->arrival >= engine->unload_arrival))
        unload(worker);
    /* A job that cannot join waits for the others to end, and no later one overtakes it. */
    else if (job && (is_idle || infer_generation_can_join(&worker->runtime, &job->request)))
        start(worker, job);
    else if (!is_idle)
        step(worker);
    else
        return false;
    return true;
}

static void *serve(void *argument)
{
    struct worker *worker = argument;
    struct infer_engine *engine = worker->engine;
    pthread_mutex_lock(&engine->lock);
    while (!engine->is_stopping || worker->n_running > 0)
        if (!do_chore(worker))
            pthread_cond_wait(&engine->has_work, &engine->lock);
    unload(worker);
    pthread_mutex_unlock(&engine->lock);
    free(worker);
    return NULL;
}

int infer_engine_rouse(struct infer_engine *engine, struct gguf_error *err)
{
    if (engine->has_thread) {
        pthread_cond_signal(&engine->has_work);
        return 0;
    }
    struct worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return gguf_fail_memory(err);
    worker->engine = engine;
    worker->runtime.stop = &engine->is_stopping;
    /* Signals are for the program's own threads. The pool inherits this mask. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(&engine->thread, NULL, serve, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (code != 0) {
        free(worker);
        return gguf_fail(err, -code,
                         "cannot start the engine's thread: %s; raise the limit on memory or on "
                         "processes",
                         strerror(code));
    }
    engine->has_thread = true;
    return 0;
}

int infer_engine_new(const struct infer_listener *listener, struct infer_engine **out,
                     struct gguf_error *err)
{
    struct infer_engine *engine = malloc(sizeof *engine);
    if (!engine)
        return gguf_fail_memory(err);
    *engine = (struct infer_engine){
        .listener = *listener,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER,
        .has_progressed = PTHREAD_COND_INITIALIZER,
    };
    *out = engine;
    return 0;
}

void infer_engine_free(struct infer_engine *engine)
{
    if (!engine)
        return;
    for (size_t seat = 0; seat < INFER_MAX_CONVERSATIONS; seat++)
        if (engine->seats[seat].conversation)
            infer_conversation_close(engine->seats[seat].conversation);
    pthread_mutex_lock(&engine->lock);
    engine->is_stopping = true;
    pthread_cond_signal(&engine->has_work);
    pthread_mutex_unlock(&engine->lock);
    if (engine->has_thread)
        pthread_join(engine->thread, NULL);
    free(engine);
}

void infer_engine_unload(struct infer_engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    engine->must_unload = engine->has_thread;
    engine->unload_arrival = engine->n_arrivals;
    pthread_cond_signal(&engine->has_work);
    while (engine->must_unload && engine->n_queued_jobs == 0)
        pthread_cond_wait(&engine->has_progressed, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
}
