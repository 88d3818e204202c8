/* Conversations: their options, their messages and their queues of jobs. */
#include <stdlib.h>

#include "gguf/text/lines.h"
#include "infer/chat/transcript.h"
#include "infer/engine/queue.h"
#include "infer/options.h"
#include "infer/sample/answer.h"

struct infer_conversation *infer_conversation_ref(struct infer_conversation *conversation)
{
    atomic_fetch_add(&conversation->n_refs, 1);
    return conversation;
}

void infer_conversation_unref(struct infer_conversation *conversation)
{
    if (!conversation || atomic_fetch_sub(&conversation->n_refs, 1) > 1)
        return;
    infer_job_unref(conversation->latest);
    json_decref(conversation->transcript);
    infer_options_free(conversation->options);
    free(conversation->name);
    free(conversation);
}

static int take_seat(struct infer_conversation *conversation, struct gguf_error *err)
{
    struct infer_seat *seats = conversation->engine->seats;
    for (size_t i = 0; i < INFER_MAX_CONVERSATIONS; i++) {
        if (!seats[i].conversation) {
            seats[i].conversation = infer_conversation_ref(conversation);
            conversation->seat = i;
            return 0;
        }
    }
    return gguf_fail(err, -EMLINK, "there are already %d separate conversations; rmdir one first",
                     INFER_MAX_CONVERSATIONS - 1);
}

int infer_conversation_new(struct infer_engine *engine, const char *name,
                           const struct infer_options *options, struct infer_conversation **out,
                           struct gguf_error *err)
{
    struct infer_conversation *conversation = malloc(sizeof *conversation);
    if (!conversation)
        return gguf_fail_memory(err);
    *conversation =
        (struct infer_conversation){.n_refs = 1, .engine = engine, .name = strdup(name)};
    /* The options may be another conversation's. */
    pthread_mutex_lock(&engine->lock);
    int rc = conversation->name ? infer_options_copy(options, &conversation->options, err)
                                : gguf_fail_memory(err);
    if (rc == 0)
        rc = take_seat(conversation, err);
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
    return infer_conversation_new(parent->engine, name, parent->options, out, err);
}

static void cancel_jobs(struct infer_conversation *conversation)
{
    while (conversation->first)
        infer_job_end(conversation->first, INFER_CANCELLED);
}

static void forget(struct infer_conversation *conversation)
{
    cancel_jobs(conversation);
    json_decref(conversation->transcript);
    conversation->transcript = NULL;
    conversation->transcript_bytes = 0;
    if (!conversation->is_closed)
        conversation->engine->seats[conversation->seat].must_forget = true;
    pthread_cond_signal(&conversation->engine->has_work);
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
    struct infer_engine *engine = conversation->engine;
    pthread_mutex_lock(&engine->lock);
    bool was_open = !conversation->is_closed;
    forget(conversation);
    if (was_open)
        engine->seats[conversation->seat].conversation = NULL;
    conversation->is_closed = true;
    pthread_mutex_unlock(&engine->lock);
    if (was_open)
        infer_conversation_unref(conversation);
}

int infer_conversation_set_option(struct infer_conversation *conversation, size_t index,
                                  struct gguf_str text, struct gguf_error *err)
{
    pthread_mutex_lock(&conversation->engine->lock);
    int rc = infer_options_set(conversation->options, index, text, err);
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
    for (const struct infer_job *job = conversation->first; job; job = job->next)
        if (job->request.kind == INFER_CHAT)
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

/* Take what a writer sent, less a byte-order mark and one final line end. */
static int take_message(struct gguf_str sent, struct gguf_buf *message, struct gguf_error *err)
{
    /* What a command that failed leaves. A lone line end is how to ask for text from nothing. */
    if (sent.n_bytes == 0)
        return gguf_fail(err, -ENODATA,
                         "the message is empty; check the command that was to write it, and send "
                         "some text");
    if (sent.n_bytes > INFER_MAX_MESSAGE_BYTES)
        return gguf_fail(err, -EFBIG, "the message is longer than %zu MiB; send a shorter one",
                         INFER_MAX_MESSAGE_BYTES >> 20);
    sent = gguf_line_chomp(infer_skip_mark(sent));
    size_t n_valid = infer_valid_utf8_bytes(sent);
    if (n_valid < sent.n_bytes)
        return gguf_fail(err, -EILSEQ,
                         "the message is not UTF-8 at byte %zu; convert it with iconv -t UTF-8",
                         n_valid + 1);
    gguf_buf_put(message, sent);
    return gguf_buf_check(message, err);
}

static int enqueue(struct infer_job *job, struct gguf_error *err)
{
    struct infer_conversation *conversation = job->conversation;
    struct infer_engine *engine = job->engine;
    size_t message_bytes = job->request.message.n_bytes;
    job->n_queued_bytes = message_bytes + infer_options_bytes(conversation->options);
    if (conversation->is_closed)
        return gguf_fail(err, -ENOENT, "the conversation was removed; make it again with mkdir");
    int rc = infer_queue_check_room(job, err);
    if (rc < 0)
        return rc;
    if (job->request.kind == INFER_CHAT &&
        conversation->transcript_bytes + message_bytes > INFER_MAX_MESSAGE_BYTES)
        return gguf_fail(err, -EFBIG, "the conversation is longer than %zu MiB; write reset to ctl",
                         INFER_MAX_MESSAGE_BYTES >> 20);
    rc = infer_options_copy(conversation->options, &job->request.options, err);
    if (rc == 0)
        rc = infer_engine_rouse(engine, err);
    if (rc < 0)
        return rc;
    *(conversation->last ? &conversation->last->next : &conversation->first) = infer_job_ref(job);
    conversation->last = job;
    job->arrival = engine->n_arrivals++;
    engine->n_queued_jobs++;
    engine->n_queued_bytes += job->n_queued_bytes;
    return 0;
}

int infer_conversation_send(struct infer_conversation *conversation, enum infer_message_kind kind,
                            struct gguf_str message, struct gguf_snapshot *snapshot,
                            struct gguf_error *err)
{
    struct infer_job *job = malloc(sizeof *job);
    if (!job)
        return gguf_fail_memory(err);
    *job = (struct infer_job){
        .n_refs = 1,
        .engine = conversation->engine,
        .conversation = conversation,
        .request = {.kind = kind, .snapshot = gguf_snapshot_ref(snapshot)},
    };
    struct gguf_error refusal;
    int rc = take_message(message, &job->request.message, &refusal);

    pthread_mutex_lock(&conversation->engine->lock);
    struct infer_job *previous = conversation->latest;
    conversation->latest = job;
    job->number = ++conversation->n_sent;
    if (rc == 0)
        rc = enqueue(job, &refusal);
    if (rc < 0)
        infer_job_fail(job, rc, &refusal);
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
    json_t *stats = infer_job_describe(conversation->latest);
    int rc = json_object_set_new(stats, "pending_jobs", json_integer(engine->n_queued_jobs)) |
             json_object_set_new(stats, "loaded", json_boolean(engine->is_loaded));
    pthread_mutex_unlock(&engine->lock);
    rc = infer_put_json(rc == 0 ? stats : NULL, JSON_REAL_PRECISION(6), out, err);
    json_decref(stats);
    return rc;
}
