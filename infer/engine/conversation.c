/* A conversation is a client of the engine, under the engine's lock.
 *
 * A turn needs the answer to the one before. So each is admitted when it is sent, which fixes its
 * options, its snapshot and its place, but is released only when that one has ended. Only then does
 * it get the messages so far. */
#include <stdlib.h>

#include "infer/chat/transcript.h"
#include "infer/engine/queue.h"

struct turn {
    struct infer_job job;
    struct infer_conversation *conversation; /* until the job ends */
    enum infer_message_kind kind;
    size_t message_bytes;
    TAILQ_ENTRY(turn) link;
};

struct infer_conversation {
    atomic_size_t n_refs;
    struct infer_engine *engine;
    char *name;
    infer_failure_fn *failed;
    void *context;
    bool is_closed;
    struct infer_options *options;
    json_t *transcript;            /* or NULL */
    size_t transcript_bytes;       /* roughly */
    TAILQ_HEAD(turns, turn) turns; /* that have not ended; only the first is released */
    struct infer_job *latest;      /* a reference, or NULL */
    uint64_t n_sent;
};

struct infer_conversation *infer_conversation_ref(struct infer_conversation *conversation)
{
    atomic_fetch_add(&conversation->n_refs, 1);
    return conversation;
}

void infer_conversation_unref(struct infer_conversation *conversation)
{
    if (!conversation || atomic_fetch_sub(&conversation->n_refs, 1) > 1)
        return;
    infer_conversation_close(conversation);
    infer_job_unref(conversation->latest);
    infer_options_free(conversation->options);
    free(conversation->name);
    free(conversation);
}

int infer_conversation_new(struct infer_engine *engine, const char *name,
                           const struct infer_options *options, infer_failure_fn *failed,
                           void *context, struct infer_conversation **out, struct gguf_error *err)
{
    struct infer_conversation *conversation = malloc(sizeof *conversation);
    if (!conversation)
        return gguf_fail_memory(err);
    *conversation = (struct infer_conversation){
        .n_refs = 1,
        .engine = engine,
        .name = strdup(name),
        .failed = failed,
        .context = context,
        .turns = TAILQ_HEAD_INITIALIZER(conversation->turns),
    };
    /* The options may be another conversation's. */
    pthread_mutex_lock(&engine->lock);
    int rc = conversation->name ? infer_options_copy(options, &conversation->options, err)
                                : gguf_fail_memory(err);
    pthread_mutex_unlock(&engine->lock);
    if (rc < 0)
        infer_conversation_unref(conversation);
    else
        *out = conversation;
    return rc;
}

int infer_conversation_fork(struct infer_conversation *parent, const char *name,
                            struct infer_conversation **out, struct gguf_error *err)
{
    return infer_conversation_new(parent->engine, name, parent->options, parent->failed,
                                  parent->context, out, err);
}

/* From the last, so that none is released on the way. */
static void cancel_jobs(struct infer_conversation *conversation)
{
    while (!TAILQ_EMPTY(&conversation->turns))
        infer_job_end(&TAILQ_LAST(&conversation->turns, turns)->job, INFER_CANCELLED);
}

static void forget(struct infer_conversation *conversation)
{
    cancel_jobs(conversation);
    json_decref(conversation->transcript);
    conversation->transcript = NULL;
    conversation->transcript_bytes = 0;
    infer_engine_forget(conversation->engine, conversation);
}

void infer_conversation_cancel(struct infer_conversation *conversation)
{
    pthread_mutex_lock(&conversation->engine->lock);
    cancel_jobs(conversation);
    pthread_mutex_unlock(&conversation->engine->lock);
}

void infer_conversation_reset(struct infer_conversation *conversation)
{
    pthread_mutex_lock(&conversation->engine->lock);
    forget(conversation);
    pthread_mutex_unlock(&conversation->engine->lock);
}

void infer_conversation_close(struct infer_conversation *conversation)
{
    pthread_mutex_lock(&conversation->engine->lock);
    forget(conversation);
    conversation->is_closed = true;
    pthread_mutex_unlock(&conversation->engine->lock);
}

int infer_conversation_set_option(struct infer_conversation *conversation, size_t index,
                                  struct gguf_str text, struct gguf_error *err)
{
    pthread_mutex_lock(&conversation->engine->lock);
    int rc = infer_options_set(conversation->options, index, text, err);
    pthread_mutex_unlock(&conversation->engine->lock);
    return rc;
}

int infer_conversation_options(struct infer_conversation *conversation, struct infer_options **out,
                               struct gguf_error *err)
{
    pthread_mutex_lock(&conversation->engine->lock);
    int rc = infer_options_copy(conversation->options, out, err);
    pthread_mutex_unlock(&conversation->engine->lock);
    return rc;
}

int infer_conversation_put_option(struct infer_conversation *conversation, size_t index,
                                  const struct gguf_snapshot *snapshot, struct gguf_buf *out,
                                  struct gguf_error *err)
{
    pthread_mutex_lock(&conversation->engine->lock);
    infer_options_put(conversation->options, index, snapshot, out);
    pthread_mutex_unlock(&conversation->engine->lock);
    return gguf_buf_check(out, err);
}

int infer_conversation_put_json(struct infer_conversation *conversation, struct gguf_buf *out,
                                struct gguf_error *err)
{
    pthread_mutex_lock(&conversation->engine->lock);
    json_t *transcript = json_incref(conversation->transcript);
    pthread_mutex_unlock(&conversation->engine->lock);
    int rc = infer_transcript_put(transcript, out, err);
    json_decref(transcript);
    return rc;
}

/* A turn that was sent to one conversation must not be answered in another. */
static int check_no_turn_waits(const struct infer_conversation *conversation,
                               struct gguf_error *err)
{
    const struct turn *turn;
    TAILQ_FOREACH (turn, &conversation->turns, link)
        if (turn->kind == INFER_CHAT)
            return gguf_fail(err, -EBUSY,
                             "the conversation is waiting for an answer; read response to its "
                             "end, or write cancel to ctl, and save again");
    return 0;
}

int infer_conversation_check_json(struct infer_conversation *conversation, struct gguf_str draft,
                                  size_t n_checked, struct gguf_error *err)
{
    pthread_mutex_lock(&conversation->engine->lock);
    int rc = check_no_turn_waits(conversation, err);
    pthread_mutex_unlock(&conversation->engine->lock);
    return rc < 0 ? rc : infer_transcript_check(draft, n_checked, err);
}

int infer_conversation_set_json(struct infer_conversation *conversation, struct gguf_str json,
                                struct gguf_error *err)
{
    json_t *transcript;
    int rc = infer_transcript_parse_turns(json, &transcript, err);
    if (rc < 0)
        return rc;
    pthread_mutex_lock(&conversation->engine->lock);
    rc = check_no_turn_waits(conversation, err);
    if (rc == 0) {
        json_t *replaced = conversation->transcript;
        conversation->transcript = transcript;
        conversation->transcript_bytes = json.n_bytes;
        transcript = replaced;
    }
    pthread_mutex_unlock(&conversation->engine->lock);
    json_decref(transcript);
    return rc;
}

static void release(struct turn *turn)
{
    json_t **transcript = &turn->job.request.transcript;
    if (turn->kind == INFER_CHAT) {
        json_t *message = *transcript;
        *transcript = infer_transcript_join(turn->conversation->transcript, message);
        json_decref(message);
    }
    struct gguf_error err;
    if (*transcript)
        infer_queue_release(&turn->job);
    else
        infer_job_fail(&turn->job, gguf_fail_memory(&err), &err);
}

/* Add the message and its answer, unless it failed or was cancelled before any text. */
static void record(struct turn *turn)
{
    struct infer_job *job = &turn->job;
    if (job->code == -E2BIG && job->stats.n_prompt > job->prepared.context)
        gguf_error_set(&job->error,
                       "the conversation is %zu tokens but the context holds %zu; shorten "
                       "conversation.json, write reset to ctl, or raise the option context",
                       job->stats.n_prompt, job->prepared.context);
    if (job->outcome == INFER_FAILED)
        return;
    struct gguf_str answer = {job->text.bytes, job->text.n_bytes - strlen("\n")};
    if (job->outcome == INFER_CANCELLED && answer.n_bytes == 0)
        return;
    json_t *answered = infer_transcript_append_answer(job->request.transcript, answer);
    if (!answered) {
        job->outcome = INFER_FAILED;
        job->code = gguf_fail_memory(&job->error);
        return;
    }
    json_decref(turn->conversation->transcript);
    turn->conversation->transcript = answered;
    turn->conversation->transcript_bytes += turn->message_bytes + answer.n_bytes;
}

static void end_turn(struct infer_job *job)
{
    struct turn *turn = (struct turn *)job;
    struct infer_conversation *conversation = turn->conversation;
    if (turn->kind == INFER_CHAT)
        record(turn);
    if (job->code < 0)
        conversation->failed(conversation->context, conversation->name, job->error.message);
    bool was_first = turn == TAILQ_FIRST(&conversation->turns);
    TAILQ_REMOVE(&conversation->turns, turn, link);
    if (was_first && !TAILQ_EMPTY(&conversation->turns))
        release(TAILQ_FIRST(&conversation->turns));
}

static int admit(struct turn *turn, struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    const struct infer_conversation *conversation = turn->conversation;
    turn->message_bytes = infer_transcript_text_bytes(turn->job.request.transcript);
    if (conversation->is_closed)
        return gguf_fail(err, -ENOENT, "the conversation was removed; make it again with mkdir");
    if (turn->kind == INFER_CHAT &&
        conversation->transcript_bytes + turn->message_bytes > INFER_MAX_MESSAGE_BYTES)
        return gguf_fail(err, -EFBIG, "the conversation is longer than %zu MiB; write reset to ctl",
                         INFER_MAX_MESSAGE_BYTES >> 20);
    return infer_queue_admit(&turn->job, conversation->options, snapshot, err);
}

int infer_conversation_send(struct infer_conversation *conversation, enum infer_message_kind kind,
                            struct gguf_str message, struct gguf_snapshot *snapshot,
                            struct gguf_error *err)
{
    struct turn *turn = infer_job_new(conversation->engine, sizeof *turn);
    if (!turn)
        return gguf_fail_memory(err);
    turn->job.cache_owner = turn->conversation = conversation;
    turn->job.on_end = end_turn;
    turn->job.task.purpose = kind == INFER_CHAT ? INFER_TO_GENERATE : INFER_AS_MODEL_SUITS;
    turn->kind = kind;
    struct gguf_error refusal;
    int rc = infer_transcript_of_message(message, &turn->job.request.transcript, &refusal);

    pthread_mutex_lock(&conversation->engine->lock);
    struct infer_job *previous = conversation->latest;
    conversation->latest = &turn->job;
    conversation->n_sent++;
    TAILQ_INSERT_TAIL(&conversation->turns, turn, link);
    if (rc == 0)
        rc = admit(turn, snapshot, &refusal);
    if (rc < 0)
        infer_job_fail(&turn->job, rc, &refusal);
    else if (turn == TAILQ_FIRST(&conversation->turns))
        release(turn);
    pthread_mutex_unlock(&conversation->engine->lock);
    infer_job_unref(previous);
    return 0;
}

struct infer_job *infer_conversation_latest(struct infer_conversation *conversation)
{
    pthread_mutex_lock(&conversation->engine->lock);
    struct infer_job *job = conversation->latest ? infer_job_ref(conversation->latest) : NULL;
    pthread_mutex_unlock(&conversation->engine->lock);
    return job;
}

int infer_conversation_put_stats(struct infer_conversation *conversation, struct gguf_buf *out,
                                 struct gguf_error *err)
{
    struct infer_engine *engine = conversation->engine;
    pthread_mutex_lock(&engine->lock);
    json_t *stats = json_pack("{sI}", "job", (json_int_t)conversation->n_sent);
    int rc = infer_job_describe(conversation->latest, stats);
    rc |= json_object_set_new(stats, "pending_jobs", json_integer(engine->n_pending));
    rc |= json_object_set_new(stats, "loaded", json_boolean(engine->is_loaded));
    pthread_mutex_unlock(&engine->lock);
    rc = infer_put_json(rc == 0 ? stats : NULL, JSON_REAL_PRECISION(6), out, err);
    json_decref(stats);
    return rc;
}
