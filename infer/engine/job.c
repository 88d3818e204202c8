/* A job as its readers see it, and how it ends. */
#include <stdlib.h>

#include "infer/chat/transcript.h"
#include "infer/engine/state.h"

struct infer_job *infer_job_ref(struct infer_job *job)
{
    atomic_fetch_add(&job->n_refs, 1);
    return job;
}

void infer_request_drop(struct infer_request *request)
{
    gguf_buf_free(&request->message);
    infer_options_free(request->options);
    gguf_snapshot_unref(request->snapshot);
    request->options = NULL;
    request->snapshot = NULL;
}

void infer_job_unref(struct infer_job *job)
{
    if (!job || atomic_fetch_sub(&job->n_refs, 1) > 1)
        return;
    infer_request_drop(&job->request);
    gguf_buf_free(&job->text);
    free(job);
}

void infer_job_announce(struct infer_job *job)
{
    /* Waking a thread for nothing would take a core from the pool at every token. */
    if (!job->is_awaited)
        return;
    job->is_awaited = false;
    struct infer_engine *engine = job->engine;
    pthread_cond_broadcast(&engine->has_progressed);
    if (engine->listener.progressed)
        engine->listener.progressed(engine->listener.context);
}

static int record_turn(const struct infer_job *job, struct gguf_error *err)
{
    struct infer_conversation *conversation = job->conversation;
    struct gguf_str message = gguf_buf_str(&job->request.message);
    json_t *asked = infer_transcript_append(conversation->transcript, "user", message);
    json_t *answered =
        asked ? infer_transcript_append_answer(asked, gguf_buf_str(&job->text)) : NULL;
    json_decref(asked);
    if (!answered)
        return gguf_fail_memory(err);
    json_decref(conversation->transcript);
    conversation->transcript = answered;
    conversation->transcript_bytes += message.n_bytes + job->text.n_bytes;
    return 0;
}

/* Returns whether it was in the queue, whose reference is then the caller's. */
static bool leave_queue(struct infer_job *job)
{
    struct infer_conversation *conversation = job->conversation;
    if (conversation->first != job)
        return false;
    conversation->first = job->next;
    if (!job->next)
        conversation->last = NULL;
    job->engine->n_queued_jobs--;
    job->engine->n_queued_bytes -= job->n_queued_bytes;
    return true;
}

void infer_job_end(struct infer_job *job, enum infer_outcome outcome)
{
    const struct infer_listener *listener = &job->engine->listener;
    bool has_answer = outcome != INFER_CANCELLED || job->text.n_bytes > 0;
    if (outcome != INFER_FAILED && has_answer && job->request.kind == INFER_CHAT)
        job->code = record_turn(job, &job->error);
    if (job->code == 0) {
        gguf_buf_putc(&job->text, '\n');
        job->code = gguf_buf_check(&job->text, &job->error);
    }
    if (job->code < 0 && listener->failed)
        listener->failed(listener->context, job->conversation->name, job->error.message);
    /* The engine's thread drops the request of a job that it runs. */
    if (job->outcome == INFER_QUEUED)
        infer_request_drop(&job->request);
    job->outcome = job->code < 0 ? INFER_FAILED : outcome;
    bool was_queued = leave_queue(job);
    job->conversation = NULL;
    infer_job_announce(job);
    if (was_queued)
        infer_job_unref(job);
}

void infer_job_fail(struct infer_job *job, int code, const struct gguf_error *error)
{
    job->code = code;
    job->error = *error;
    infer_job_end(job, INFER_FAILED);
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

void infer_job_wait(struct infer_job *job, uint64_t offset)
{
    pthread_mutex_lock(&job->engine->lock);
    while (offset >= job->text.n_bytes && !infer_job_has_ended(job)) {
        job->is_awaited = true;
        pthread_cond_wait(&job->engine->has_progressed, &job->engine->lock);
    }
    pthread_mutex_unlock(&job->engine->lock);
}

bool infer_job_filled_context(struct infer_job *job)
{
    pthread_mutex_lock(&job->engine->lock);
    bool is_full = job->outcome == INFER_AT_FULL_CONTEXT;
    pthread_mutex_unlock(&job->engine->lock);
    return is_full;
}

static double rate(size_t n_tokens, double seconds)
{
    return seconds > 0 ? (double)n_tokens / seconds : 0;
}

json_t *infer_job_describe(const struct infer_job *job)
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
    json_t *object =
        json_pack("{sI ss ss? ss? ss?}", "job", (json_int_t)job->number, "state", state,
                  "stop_reason", names[job->outcome].stop_reason, "error",
                  job->code < 0 ? job->error.message : NULL, "kernels", stats->kernels);
    int rc = 0;
    for (size_t i = 0; i < GGUF_COUNT(figures); i++)
        rc |= json_object_set_new(object, figures[i].name, figures[i].value);
    if (rc == 0)
        return object;
    json_decref(object);
    return NULL;
}
