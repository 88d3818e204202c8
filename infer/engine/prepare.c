/* Making a request's messages into tokens, one job at a time. No weights are read, so a prompt is
 * refused without waiting for them.
 *
 * A chat template is a program from the model's publisher, and a long text takes a while to
 * tokenize. Either would stall every answer that is being written, so the scheduler does this only
 * while no job runs. Once jobs overlap, a second thread is started for it. */
#include "infer/chat/prompt.h"
#include "infer/engine/runtime.h"
#include "infer/engine/state.h"

/* *latest is replaced if it is of another snapshot. */
static int prepare(const struct infer_request *request, struct infer_lexicon **latest,
                   struct infer_prepared *out, struct gguf_error *err)
{
    if (!*latest || (*latest)->generation != request->snapshot->generation) {
        infer_lexicon_unref(*latest);
        *latest = NULL;
        int rc = infer_lexicon_new(request->snapshot, latest, err);
        if (rc < 0)
            return rc;
    }
    out->lexicon = infer_lexicon_ref(*latest);
    infer_options_resolve(request->options, request->snapshot, &out->settings);
    out->context = GGUF_MIN((size_t)out->settings.context, out->lexicon->facts.max_positions);
    int rc = infer_prompt_build(request->snapshot, out->lexicon->vocab, &out->settings,
                                request->transcript, &out->prompt, &out->turn, err);
    if (rc == 0 && out->prompt.n_ids > out->context)
        return gguf_fail(err, -E2BIG,
                         "the prompt is %zu tokens but the context holds %zu; shorten it or raise "
                         "the option context",
                         out->prompt.n_ids, out->context);
    return rc < 0 ? rc : infer_lexicon_check(out->lexicon, &out->prompt, err);
}

/* No more are prepared than could start at once, since tokens take more memory than text. */
static struct infer_job *next_job(const struct infer_engine *engine)
{
    struct infer_job *job = TAILQ_FIRST(&engine->queue);
    for (size_t i = 0; job && i < INFER_MAX_SEQUENCES; i++, job = TAILQ_NEXT(job, in_queue))
        if (!job->is_prepared)
            return job;
    return NULL;
}

bool infer_prepare_next(struct infer_engine *engine)
{
    struct infer_job *job = engine->is_preparing ? NULL : next_job(engine);
    if (!job)
        return false;
    engine->is_preparing = true;
    infer_job_borrow(job);
    pthread_mutex_unlock(&engine->lock);
    struct gguf_error err;
    double start = infer_now();
    int rc = prepare(&job->request, &engine->lexicon, &job->prepared, &err);
    double seconds = infer_now() - start;
    pthread_mutex_lock(&engine->lock);
    if (!infer_job_has_ended(job)) {
        job->stats.n_prompt = job->prepared.prompt.n_ids;
        job->stats.load_seconds = seconds;
    }
    job->is_prepared = true;
    if (rc < 0)
        infer_job_fail(job, rc, &err);
    infer_job_give_back(job);
    engine->is_preparing = false;
    pthread_cond_broadcast(&engine->has_work);
    return true;
}

void *infer_preparer_run(void *argument)
{
    struct infer_engine *engine = argument;
    pthread_mutex_lock(&engine->lock);
    while (!engine->is_stopping)
        if (!infer_prepare_next(engine))
            pthread_cond_wait(&engine->has_work, &engine->lock);
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
