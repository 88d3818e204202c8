/* Jobs that embed. Each is answered in one pass and leaves no cache, so it needs no sequence. */
#include <math.h>
#include <stdlib.h>

#include "infer/engine/batch.h"
#include "infer/engine/queue.h"
#include "infer/engine/records.h"
#include "infer/sample/logprobs.h"

struct group {
    size_t n_jobs;
    struct infer_job *jobs[INFER_MAX_SEQUENCES]; /* borrowed */
    struct infer_passage passages[INFER_MAX_SEQUENCES];
    struct gguf_buf texts[INFER_MAX_SEQUENCES];
    struct gguf_buf vectors;
    bool has_packed;
};

static bool goes_with(const struct infer_job *job, const struct infer_job *first)
{
    const struct infer_settings *a = &job->prepared.settings, *b = &first->prepared.settings;
    return job->is_prepared && job->prepared.embeds &&
           job->request.snapshot == first->request.snapshot && a->threads == b->threads &&
           strcmp(a->isa, b->isa) == 0;
}

static void gather(struct infer_engine *engine, struct group *group)
{
    struct infer_job *first = TAILQ_FIRST(&engine->queue), *job = first;
    size_t n_tokens = 0;
    do {
        const struct infer_tokens *tokens = &job->prepared.prompt;
        infer_queue_take(job);
        infer_job_borrow(job);
        job->outcome = INFER_RUNNING;
        group->passages[group->n_jobs] = (struct infer_passage){
            tokens->ids, tokens->n_ids, .hidden = job->outputs[INFER_HIDDEN].values};
        group->jobs[group->n_jobs++] = job;
        n_tokens += tokens->n_ids;
        job = TAILQ_FIRST(&engine->queue);
    } while (job && n_tokens < INFER_STEP_TOKENS && group->n_jobs < INFER_MAX_SEQUENCES &&
             goes_with(job, first));
}

/* Models that are trained for it put what matters most first, so a vector's start can serve. */
static void shorten(float *vector, size_t n_dimensions)
{
    double square = 0;
    for (size_t i = 0; i < n_dimensions; i++)
        square += (double)vector[i] * vector[i];
    for (size_t i = 0; square > 0 && i < n_dimensions; i++)
        vector[i] = (float)(vector[i] / sqrt(square));
}

static void put_vector(const struct infer_task *task, float *vector, size_t n_dimensions,
                       struct gguf_buf *text)
{
    if (task->n_dimensions > 0)
        shorten(vector, n_dimensions = task->n_dimensions);
    if (task->has_records)
        infer_record_put(text, INFER_VECTOR,
                         (struct gguf_str){(char *)vector, n_dimensions * sizeof *vector});
    for (size_t i = 0; !task->has_records && i < n_dimensions; i++)
        gguf_buf_printf(text, i > 0 ? " " INFER_FLOAT_FORMAT : INFER_FLOAT_FORMAT, vector[i]);
}

static int embed(struct group *group, struct infer_runtime *runtime, struct gguf_error *err)
{
    const struct infer_job *first = group->jobs[0];
    size_t width = first->prepared.lexicon->facts.d_embedding;
    float *vectors = gguf_buf_grow(&group->vectors, group->n_jobs * width * sizeof *vectors);
    if (!vectors)
        return gguf_fail_memory(err);
    for (size_t i = 0; i < group->n_jobs; i++)
        group->passages[i].vector = vectors + i * width;
    int rc = infer_runtime_bind(runtime, first->request.snapshot, &first->prepared.settings,
                                &group->has_packed, err);
    if (rc == 0)
        rc = infer_model_embed(runtime->model, runtime->compute, group->passages, group->n_jobs,
                               err);
    for (size_t i = 0; rc == 0 && i < group->n_jobs * width; i++)
        if (!isfinite(vectors[i]))
            rc = infer_runtime_fail_not_finite(runtime, err);
    for (size_t i = 0; rc == 0 && i < group->n_jobs; i++) {
        put_vector(&group->jobs[i]->task, group->passages[i].vector, width, &group->texts[i]);
        rc = gguf_buf_check(&group->texts[i], err);
    }
    return rc;
}

void infer_embed_next(struct infer_engine *engine, struct infer_runtime *runtime)
{
    struct group group = {0};
    gather(engine, &group);
    pthread_mutex_unlock(&engine->lock);
    struct gguf_error err;
    double start = infer_now();
    int rc = embed(&group, runtime, &err);
    double seconds = infer_now() - start;
    pthread_mutex_lock(&engine->lock);
    engine->is_loaded = runtime->model != NULL;
    for (size_t i = 0; i < group.n_jobs; i++) {
        struct infer_job *job = group.jobs[i];
        if (rc < 0) {
            infer_job_fail(job, rc, &err);
        } else if (!infer_job_has_ended(job)) {
            job->stats.n_evaluated = job->stats.n_prompt;
            job->stats.prompt_seconds = seconds;
            job->stats.has_packed = group.has_packed;
            job->stats.largest_batch = group.n_jobs;
            job->stats.n_threads = infer_compute_threads(runtime->compute);
            job->stats.kernels = job->prepared.settings.isa;
            GGUF_SWAP(job->text, group.texts[i]);
            infer_job_end(job, INFER_EMBEDDED);
        }
        gguf_buf_free(&group.texts[i]);
        infer_job_give_back(job);
    }
    gguf_buf_free(&group.vectors);
}
