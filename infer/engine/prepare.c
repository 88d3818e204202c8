/* Making a request's messages into tokens, one job at a time. No weights are read, so a prompt is
 * refused without waiting for them.
 *
 * A chat template is a program from the model's publisher, and a long text takes a while to
 * tokenize. Either would stall every answer that is being written, so the scheduler does this only
 * while no job runs. Once jobs overlap, a second thread is started for it. */
#include <stdlib.h>

#include "gguf/text/json_text.h"
#include "infer/chat/prompt.h"
#include "infer/engine/runtime.h"
#include "infer/engine/state.h"
#include "infer/token/input.h"

const char *const infer_output_names[] = {[INFER_LOGITS] = "logits", [INFER_HIDDEN] = "hidden"};

static int fail_too_long(const struct infer_prepared *prepared, size_t n_tokens,
                         struct gguf_error *err)
{
    if (prepared->embeds)
        return gguf_fail(err, -E2BIG,
                         "the input is %zu tokens but at most %zu can be embedded; split it, or "
                         "set the option truncate to use its start",
                         n_tokens, prepared->context);
    return gguf_fail(err, -E2BIG,
                     "the prompt is %zu tokens but the context holds %zu; shorten it or raise "
                     "the option context",
                     n_tokens, prepared->context);
}

static int read_ids(const json_t *ids, struct infer_prepared *out, struct gguf_error *err)
{
    size_t n_ids = json_array_size(ids), n_vocab = out->lexicon->facts.n_vocab;
    if (out->embeds && out->settings.truncate)
        n_ids = GGUF_MIN(n_ids, out->context);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < n_ids; i++) {
        const json_t *id = json_array_get(ids, i);
        rc = json_is_integer(id) && (uint64_t)json_integer_value(id) < n_vocab
                 ? infer_tokens_add(&out->prompt, (int32_t)json_integer_value(id), err)
                 : gguf_fail(err, -ERANGE,
                             "token %zu of the list is no id from 0 to %zu; use this model's "
                             "tokenizer, or send text",
                             i + 1, n_vocab - 1);
    }
    return rc;
}

static int tokenize_input(const json_t *transcript, struct infer_prepared *out,
                          struct gguf_error *err)
{
    const json_t *message = json_array_get(json_object_get(transcript, "messages"), 0);
    size_t n_uncut;
    int rc = infer_tokenize_input(
        out->lexicon->vocab, gguf_json_str(json_object_get(message, "content")),
        out->lexicon->facts.pools_last, out->context, &out->prompt, &n_uncut, err);
    if (rc == 0 && out->prompt.n_ids == 0)
        return gguf_fail(err, -ENODATA, "the input has no tokens; send some text");
    return rc == 0 && n_uncut > out->context && !out->settings.truncate
               ? fail_too_long(out, n_uncut, err)
               : rc;
}

static int settle_purpose(const struct infer_task *task, struct infer_prepared *out,
                          struct gguf_error *err)
{
    const struct infer_model_facts *facts = &out->lexicon->facts;
    out->embeds = task->purpose == INFER_TO_EMBED ||
                  (task->purpose == INFER_AS_MODEL_SUITS && facts->d_embedding > 0);
    if (out->embeds && facts->d_embedding == 0)
        return gguf_fail(
            err, -ENOTSUP,
            "this is no embedding model; use one, or set its key "
            "ARCHITECTURE.pooling_type to 1 for the mean of its tokens or 3 for the last");
    if (!out->embeds && facts->is_encoder)
        return gguf_fail(err, -ENOTSUP,
                         "this model only embeds, and writes no text; send it a plain prompt, or "
                         "a request with \"input\"");
    if (task->n_dimensions > facts->d_embedding)
        return gguf_fail(err, -ERANGE, "dimensions cannot be %zu; this model's vectors have %zu",
                         task->n_dimensions, facts->d_embedding);
    return 0;
}

/* What narrows the choice of tokens. */
static int prepare_sampling(const struct infer_task *task, struct infer_prepared *out,
                            struct gguf_error *err)
{
    json_t *schema = NULL;
    int rc = infer_bias_read(&out->settings, out->lexicon->facts.n_vocab, &out->bias, err);
    if (rc == 0 && out->settings.schema.n_bytes > 0)
        rc = infer_schema_parse(out->settings.schema, &schema, err);
    if (rc == 0)
        rc = infer_turn_grammar(&out->turn, &task->tool_use, schema, &out->grammar, err);
    json_decref(schema);
    if (rc == 0 && (task->has_records || out->grammar))
        rc = infer_turn_markers(&out->turn, out->lexicon->vocab, &out->markers, err);
    if (rc < 0 || !out->grammar)
        return rc;
    /* Either would break the form, which says itself where the answer ends. */
    out->settings.stop = (struct gguf_array){0};
    out->settings.ignore_eos = false;
    return infer_constraint_new(out->grammar, out->lexicon, &out->markers, &out->constraint, err);
}

static int reserve_outputs(struct infer_job *job, struct gguf_error *err)
{
    const struct infer_model_facts *facts = &job->prepared.lexicon->facts;
    size_t n_tokens = job->prepared.prompt.n_ids;
    const struct infer_array shapes[] = {
        [INFER_LOGITS] = {NULL, facts->n_vocab * n_tokens, 2, {facts->n_vocab, n_tokens}},
        [INFER_HIDDEN] = {NULL,
                          facts->d_model * n_tokens * facts->n_layers,
                          3,
                          {facts->d_model, n_tokens, facts->n_layers}},
    };
    for (size_t i = 0; i < INFER_N_OUTPUTS; i++) {
        if (!job->task.wants_output[i])
            continue;
        size_t n_bytes = shapes[i].n_values * sizeof(float);
        if (job->engine->n_held_bytes + n_bytes > INFER_MAX_HELD_BYTES)
            return gguf_fail(err, -EFBIG,
                             "the output %s needs %zu MiB, and all responses together may hold "
                             "%zu; shorten the prompt, or remove other responses",
                             infer_output_names[i], n_bytes >> 20, INFER_MAX_HELD_BYTES >> 20);
        job->engine->n_held_bytes += n_bytes;
        job->n_output_bytes += n_bytes;
        job->outputs[i] = shapes[i];
        if (!(job->outputs[i].values = malloc(n_bytes)))
            return gguf_fail_memory(err);
    }
    return 0;
}

/* *latest is replaced if it is of another snapshot. */
static int prepare(struct infer_job *job, struct infer_lexicon **latest, struct gguf_error *err)
{
    const struct infer_request *request = &job->request;
    struct infer_prepared *out = &job->prepared;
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
    int rc = settle_purpose(&job->task, out, err);
    if (rc < 0)
        return rc;
    if (job->task.ids)
        rc = read_ids(job->task.ids, out, err);
    else if (out->embeds)
        rc = tokenize_input(request->transcript, out, err);
    else
        rc = infer_prompt_build(request->snapshot, out->lexicon->vocab, &out->settings,
                                request->transcript, &out->prompt, &out->turn, err);
    if (rc == 0 && out->prompt.n_ids > out->context)
        rc = fail_too_long(out, out->prompt.n_ids, err);
    if (rc == 0)
        rc = infer_lexicon_check(out->lexicon, &out->prompt, err);
    if (rc == 0 && !out->embeds)
        rc = prepare_sampling(&job->task, out, err);
    return rc < 0 ? rc : reserve_outputs(job, err);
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
    int rc = prepare(job, &engine->lexicon, &err);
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
