/* A job as its readers see it, and how it ends. */
#include <stdlib.h>

#include "infer/engine/queue.h"

void *infer_job_new(struct infer_engine *engine, size_t n_bytes)
{
    struct infer_job *job = calloc(1, n_bytes);
    if (job)
        *job = (struct infer_job){.n_refs = 1, .engine = engine};
    return job;
}

struct infer_job *infer_job_ref(struct infer_job *job)
{
    atomic_fetch_add(&job->n_refs, 1);
    return job;
}

void infer_job_unref(struct infer_job *job)
{
    if (!job || atomic_fetch_sub(&job->n_refs, 1) > 1)
        return;
    for (size_t i = 0; i < INFER_N_OUTPUTS; i++)
        free(job->outputs[i].values);
    job->engine->n_held_bytes -= job->n_output_bytes;
    gguf_buf_free(&job->text);
    free(job);
}

/* A reader may keep a job for long, and must not keep an old snapshot with it. */
static void drop_request(struct infer_job *job)
{
    struct infer_prepared *prepared = &job->prepared;
    infer_constraint_free(prepared->constraint);
    infer_grammar_free(prepared->grammar);
    infer_bias_free(&prepared->bias);
    infer_tokens_free(&prepared->markers);
    infer_tokens_free(&prepared->prompt);
    infer_lexicon_unref(prepared->lexicon);
    json_decref(job->task.ids);
    json_decref(job->task.tool_use.tools);
    json_decref(job->request.transcript);
    infer_options_free(job->request.options);
    gguf_snapshot_unref(job->request.snapshot);
}

void infer_job_borrow(struct infer_job *job)
{
    infer_job_ref(job)->is_borrowed = true;
}

void infer_job_give_back(struct infer_job *job)
{
    job->is_borrowed = false;
    if (infer_job_has_ended(job)) {
        pthread_mutex_unlock(&job->engine->lock);
        drop_request(job);
        pthread_mutex_lock(&job->engine->lock);
    }
    infer_job_unref(job);
}

void infer_job_announce(struct infer_job *job)
{
    /* Waking a thread for nothing would take a core from the pool at every token. */
    if (!job->is_awaited)
        return;
    job->is_awaited = false;
    struct infer_engine *engine = job->engine;
    pthread_cond_broadcast(&engine->has_progressed);
    if (engine->progressed)
        engine->progressed(engine->context);
}

void infer_job_end(struct infer_job *job, enum infer_outcome outcome)
{
    if (infer_job_has_ended(job))
        return;
    if (job->code == 0) {
        gguf_buf_putc(&job->text, '\n');
        job->code = gguf_buf_check(&job->text, &job->error);
    }
    job->outcome = job->code < 0 ? INFER_FAILED : outcome;
    if (job->on_end)
        job->on_end(job);
    if (!job->is_borrowed)
        drop_request(job);
    infer_job_announce(job);
    infer_queue_remove(job);
}

void infer_job_fail(struct infer_job *job, int code, const struct gguf_error *error)
{
    if (infer_job_has_ended(job))
        return;
    job->code = code;
    job->error = *error;
    infer_job_end(job, INFER_FAILED);
}

void infer_job_cancel(struct infer_job *job)
{
    struct infer_engine *engine = job->engine;
    pthread_mutex_lock(&engine->lock);
    infer_job_end(job, INFER_CANCELLED);
    pthread_mutex_unlock(&engine->lock);
}

uint64_t infer_job_size(struct infer_job *job)
{
    pthread_mutex_lock(&job->engine->lock);
    uint64_t n_bytes = job->text.n_bytes;
    pthread_mutex_unlock(&job->engine->lock);
    return n_bytes;
}

ssize_t infer_job_read(struct infer_job *job, uint64_t offset, void *bytes, size_t n_bytes,
                       struct gguf_error *err)
{
    ssize_t result = 0;
    pthread_mutex_lock(&job->engine->lock);
    if (offset < job->text.n_bytes) {
        result = (ssize_t)GGUF_MIN(n_bytes, job->text.n_bytes - offset);
        memcpy(bytes, job->text.bytes + offset, (size_t)result);
    } else if (!infer_job_has_ended(job)) {
        job->is_awaited = true;
        result = -EAGAIN;
    } else if (job->code < 0) {
        /* Whatever the cause: some codes would make a reader try again. */
        result = gguf_fail(err, -EIO, "%s", job->error.message);
    }
    pthread_mutex_unlock(&job->engine->lock);
    return result;
}

static double rate(size_t n_tokens, double seconds)
{
    return seconds > 0 ? (double)n_tokens / seconds : 0;
}

int infer_job_describe(const struct infer_job *job, json_t *object)
{
    static const struct {
        const char *state;
        const char *stop_reason;
    } names[] = {
        [INFER_QUEUED] = {"queued", NULL},
        [INFER_RUNNING] = {"running", NULL},
        [INFER_AT_END_TOKEN] = {"done", "eos"},
        [INFER_AT_STOP_STRING] = {"done", "stop"},
        [INFER_AT_MAX_TOKENS] = {"done", "max_tokens"},
        [INFER_AT_FULL_CONTEXT] = {"done", "context"},
        [INFER_EMBEDDED] = {"done", "embedded"},
        [INFER_CANCELLED] = {"done", "cancelled"},
        [INFER_FAILED] = {"failed", "error"},
    };
    static const struct infer_job none;
    const char *state = job ? names[job->outcome].state : "idle";
    job = job ? job : &none;
    const struct infer_stats *stats = &job->stats;
    const struct {
        const char *name;
        json_t *value;
    } figures[] = {
        {"prompt_tokens", json_integer(stats->n_prompt)},
        {"reused_tokens", json_integer(stats->n_reused)},
        {"evaluated_tokens", json_integer(stats->n_evaluated)},
        {"generated_tokens", json_integer(stats->n_generated)},
        {"drafted_tokens", json_integer(stats->n_drafted)},
        {"accepted_tokens", json_integer(stats->n_accepted)},
        {"load_seconds", json_real(stats->load_seconds)},
        {"prompt_seconds", json_real(stats->prompt_seconds)},
        {"decode_seconds", json_real(stats->decode_seconds)},
        {"prompt_rate", json_real(rate(stats->n_evaluated, stats->prompt_seconds))},
        {"decode_rate", json_real(rate(stats->n_decoded, stats->decode_seconds))},
        {"packed_weights", json_boolean(stats->has_packed)},
        {"largest_batch", json_integer(stats->largest_batch)},
        {"seed", json_integer(stats->seed)},
        {"threads", json_integer(stats->n_threads)},
    };
    int rc = json_object_update_new(
        object, json_pack("{ss ss? ss? ss?}", "state", state, "stop_reason",
                          names[job->outcome].stop_reason, "error",
                          job->code < 0 ? job->error.message : NULL, "kernels", stats->kernels));
    for (size_t i = 0; i < GGUF_COUNT(figures); i++)
        rc |= json_object_set_new(object, figures[i].name, figures[i].value);
    return rc;
}
