/* A response has a job for each answer or vector. Its bytes are composed by whoever reads them, so
 * that the scheduler spends no time on that. The first job that fails ends the others.
 *
 * The response's lock is taken before the engine's. A job that has ended never changes, and is read
 * without the second. */
#include <stdlib.h>
#include <sys/random.h>
#include <time.h>

#include "gguf/base/waiting.h"
#include "gguf/text/json_value.h"
#include "infer/engine/queue.h"
#include "infer/request/compose.h"

struct infer_response {
    atomic_size_t n_refs;
    atomic_size_t n_held_bytes; /* its share of the engine's */
    struct infer_engine *engine;
    infer_failure_fn *failed;
    void *context;
    bool wants_output[INFER_N_OUTPUTS];

    /* Under the engine's lock, and constant once all jobs have ended. */
    size_t n_ended;
    bool is_awaited, was_cut;
    int code;
    struct gguf_error error;

    pthread_mutex_t lock; /* for the rest */
    struct infer_composer composer;
    int status;
    bool is_whole;

    char name[];
};

struct part {
    struct infer_job job;
    struct infer_response *response; /* which ends the job before it goes */
};

static void charge(struct infer_response *response, size_t n_bytes)
{
    response->n_held_bytes += n_bytes;
    response->engine->n_held_bytes += n_bytes;
}

/* ---- Under the engine's lock ---- */

static bool have_all_ended(const struct infer_response *response)
{
    return response->n_ended == response->composer.n_jobs;
}

static void cancel(struct infer_response *response)
{
    for (size_t i = 0; i < response->composer.n_jobs; i++)
        infer_job_end(response->composer.choices[i].job, INFER_CANCELLED);
}

static void fail(struct infer_response *response, int code, const struct gguf_error *error)
{
    if (response->code < 0)
        return;
    response->code = code;
    response->error = *error;
    if (response->failed && code != -ECANCELED)
        response->failed(response->context, response->name, error->message);
    cancel(response);
}

/* Of several prompts, say which. */
static struct gguf_error locate(const struct infer_composer *composer, const struct infer_job *job)
{
    struct gguf_error error = job->error;
    size_t n_choices = composer->format.n_choices, index = 0;
    while (composer->choices[index].job != job)
        index++;
    if (composer->n_jobs > n_choices)
        gguf_error_set(&error, "at %zu of %zu: %s", index / n_choices + 1,
                       composer->n_jobs / n_choices, error.message);
    return error;
}

static void end_part(struct infer_job *job)
{
    struct infer_response *response = ((struct part *)job)->response;
    response->n_ended++;
    response->was_cut |=
        job->outcome == INFER_AT_MAX_TOKENS || job->outcome == INFER_AT_FULL_CONTEXT;
    charge(response, sizeof(struct part) + job->text.capacity);
    if (job->outcome == INFER_FAILED) {
        struct gguf_error error = locate(&response->composer, job);
        fail(response, job->code, &error);
    } else if (job->outcome == INFER_CANCELLED && job->task.purpose == INFER_TO_EMBED) {
        fail(response, -ECANCELED,
             &(struct gguf_error){"the request was cancelled; send it again"});
    }
    job->is_awaited |= response->is_awaited && have_all_ended(response);
}

static bool is_read_as_it_grows(const struct infer_response *response)
{
    return response->composer.format.is_stream ||
           response->composer.format.kind == INFER_PLAIN_BODY;
}

/* A number that changes when there is more to compose. Has that announced, too. */
static uint64_t watch(struct infer_response *response)
{
    response->is_awaited = true;
    if (!is_read_as_it_grows(response))
        return have_all_ended(response);
    uint64_t progress = response->n_ended;
    for (size_t i = 0; i < response->composer.n_jobs; i++) {
        struct infer_job *job = response->composer.choices[i].job;
        job->is_awaited = true;
        progress += job->text.n_bytes;
    }
    return progress;
}

static int admit(struct infer_response *response, const struct infer_options *options,
                 struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    const struct infer_composer *composer = &response->composer;
    if (response->engine->n_held_bytes > INFER_MAX_HELD_BYTES)
        return gguf_fail(err, -EBUSY, "the responses that are kept take over %zu MiB; remove some",
                         INFER_MAX_HELD_BYTES >> 20);
    for (size_t i = 0; i < composer->n_jobs; i++) {
        int rc = infer_queue_admit(composer->choices[i].job, options, snapshot, err);
        if (rc < 0)
            return rc;
    }
    for (size_t i = 0; i < composer->n_jobs; i++)
        infer_queue_release(composer->choices[i].job);
    return 0;
}

/* ---- Beginning and ending ---- */

/* No two jobs share a JSON value, since jansson's counts are not safe to touch from several
 * threads. The first answer to a prompt takes the plan's, and the others get copies. */
static bool give_task(struct infer_job *job, const struct infer_plan *plan, size_t index)
{
    json_t *prompt = json_array_get(plan->prompts, index / plan->format.n_choices);
    json_t *tools = plan->task.tool_use.tools;
    job->task = plan->task;
    job->task.choice = (uint32_t)(index % plan->format.n_choices);
    job->task.tool_use.tools = index == 0 ? json_incref(tools) : json_deep_copy(tools);
    prompt = job->task.choice == 0 ? json_incref(prompt) : json_deep_copy(prompt);
    *(json_is_array(prompt) ? &job->task.ids : &job->request.transcript) = prompt;
    if (index > 0)
        memset(job->task.wants_output, 0, sizeof job->task.wants_output);
    return prompt && (!tools || job->task.tool_use.tools);
}

static int make_jobs(struct infer_response *response, const struct infer_plan *plan,
                     struct gguf_error *err)
{
    struct infer_composer *composer = &response->composer;
    size_t n_jobs = json_array_size(plan->prompts) * plan->format.n_choices, n_bytes = 0;
    if (composer->model.failed || !(composer->choices = calloc(n_jobs, sizeof *composer->choices)))
        return gguf_fail_memory(err);
    memcpy(response->wants_output, plan->task.wants_output, sizeof response->wants_output);
    for (size_t i = 0; i < n_jobs; i++) {
        struct part *part = infer_job_new(response->engine, sizeof *part);
        if (!part)
            return gguf_fail_memory(err);
        struct infer_job *job = composer->choices[composer->n_jobs++].job = &part->job;
        part->response = response;
        job->cache_owner = response->engine;
        job->on_end = end_part;
        if (!give_task(job, plan, i))
            return gguf_fail_memory(err);
        if ((n_bytes += infer_job_weigh(job, plan->options)) > INFER_MAX_QUEUED_BYTES)
            return gguf_fail(
                err, -EFBIG,
                "the request's prompts and options, once for each answer, take over %zu "
                "MiB; send fewer at a time",
                INFER_MAX_QUEUED_BYTES >> 20);
    }
    return 0;
}

int infer_respond(struct infer_engine *engine, const struct infer_call *call,
                  struct infer_response **out, struct gguf_error *err)
{
    const char *name = call->failed && call->name ? call->name : "";
    struct infer_response *response = malloc(sizeof *response + strlen(name) + 1);
    if (!response)
        return gguf_fail_memory(err);
    *response = (struct infer_response){.n_refs = 1,
                                        .engine = engine,
                                        .failed = call->failed,
                                        .context = call->context,
                                        .lock = PTHREAD_MUTEX_INITIALIZER,
                                        .composer.created = time(NULL)};
    memcpy(response->name, name, strlen(name) + 1);
    struct infer_composer *composer = &response->composer;
    gguf_json_put_name(&composer->model, gguf_str_of(call->model));
    struct infer_plan plan;
    struct gguf_error refusal;
    int rc = infer_plan_read(call, &plan, &refusal);
    composer->format = plan.format;
    if (rc == 0 && getrandom(&composer->id, sizeof composer->id, 0) < 0)
        rc = gguf_fail_errno(&refusal, "cannot draw an id for the response");
    if (rc == 0)
        rc = make_jobs(response, &plan, &refusal);
    json_decref(plan.prompts);
    json_decref(plan.task.tool_use.tools);
    pthread_mutex_lock(&engine->lock);
    if (rc == 0)
        rc = admit(response, plan.options, call->snapshot, &refusal);
    if (rc < 0)
        fail(response, rc, &refusal);
    pthread_mutex_unlock(&engine->lock);
    infer_options_free(plan.options);
    *out = response;
    return 0;
}

void infer_response_cancel(struct infer_response *response)
{
    pthread_mutex_lock(&response->engine->lock);
    cancel(response);
    pthread_mutex_unlock(&response->engine->lock);
}

struct infer_response *infer_response_ref(struct infer_response *response)
{
    response->n_refs++;
    return response;
}

void infer_response_unref(struct infer_response *response)
{
    if (!response || atomic_fetch_sub(&response->n_refs, 1) > 1)
        return;
    infer_response_cancel(response);
    struct infer_composer *composer = &response->composer;
    for (size_t i = 0; i < composer->n_jobs; i++)
        infer_job_unref(composer->choices[i].job);
    response->engine->n_held_bytes -= response->n_held_bytes;
    gguf_buf_free(&composer->model);
    gguf_buf_free(&composer->out);
    free(composer->choices);
    free(response);
}

/* ---- Reading, under the response's lock ---- */

/* A stream begins with its first result, so that an early failure can still have its own status. */
static void pass_on_news(struct infer_response *response, size_t index)
{
    struct infer_composer *composer = &response->composer;
    struct infer_choice *choice = &composer->choices[index];
    bool is_plain = composer->format.kind == INFER_PLAIN_BODY;
    struct gguf_buf news = {0};
    pthread_mutex_lock(&response->engine->lock);
    struct gguf_str text = gguf_buf_str(&choice->job->text);
    bool has_failed = response->code < 0,
         has_ended = !has_failed && infer_job_has_ended(choice->job);
    if (!has_failed || (is_plain && choice->job->code < 0))
        gguf_buf_append(&news, text.bytes + choice->n_taken, text.n_bytes - choice->n_taken);
    pthread_mutex_unlock(&response->engine->lock);

    composer->out.failed |= news.failed;
    choice->n_taken += news.n_bytes;
    choice->is_finished = has_ended;
    if (is_plain) {
        gguf_buf_put(&composer->out, gguf_buf_str(&news));
    } else if (news.n_bytes > 0) {
        if (composer->out.n_bytes == 0)
            infer_compose_opening(composer);
        infer_compose_news(composer, index, gguf_buf_str(&news), has_ended);
    }
    gguf_buf_free(&news);
}

static void finish(struct infer_response *response)
{
    struct infer_composer *composer = &response->composer;
    bool is_plain = composer->format.kind == INFER_PLAIN_BODY;
    response->is_whole = true;
    if (response->code < 0 && (is_plain || response->status == 0))
        response->status = infer_status_of(response->code);
    if (is_plain)
        return;
    if (response->code < 0)
        infer_compose_failure(composer, response->code, response->error.message);
    else if (composer->format.is_stream)
        infer_compose_closing(composer);
    else
        infer_compose_whole(composer);
}

/* Compose what there is. Returns what `watch` gave before that. */
static uint64_t update(struct infer_response *response)
{
    struct infer_composer *composer = &response->composer;
    if (response->is_whole)
        return 0;
    pthread_mutex_lock(&response->engine->lock);
    uint64_t progress = watch(response);
    bool is_due = have_all_ended(response);
    pthread_mutex_unlock(&response->engine->lock);
    size_t capacity = composer->out.capacity;
    for (size_t i = 0; is_read_as_it_grows(response) && i < composer->n_jobs; i++)
        if (!composer->choices[i].is_finished)
            pass_on_news(response, i);
    if (is_due)
        finish(response);
    if (response->status == 0 && (composer->out.n_bytes > 0 || composer->out.failed))
        response->status = composer->out.failed ? infer_status_of(-ENOMEM) : 200;
    charge(response, composer->out.capacity - capacity);
    return progress;
}

static bool is_ready(const struct infer_response *response, uint64_t offset)
{
    return offset < response->composer.out.n_bytes || response->is_whole ||
           response->composer.out.failed;
}

ssize_t infer_response_read(struct infer_response *response, uint64_t offset, void *bytes,
                            size_t n_bytes, struct gguf_error *err)
{
    const struct gguf_buf *out = &response->composer.out;
    ssize_t result = 0;
    pthread_mutex_lock(&response->lock);
    update(response);
    if (!is_ready(response, offset)) {
        result = -EAGAIN;
    } else if (out->failed) {
        result = gguf_fail_memory(err);
    } else if (offset < out->n_bytes) {
        result = (ssize_t)GGUF_MIN(n_bytes, out->n_bytes - offset);
        memcpy(bytes, out->bytes + offset, (size_t)result);
    } else if (response->code < 0 && response->composer.format.kind == INFER_PLAIN_BODY) {
        result = gguf_fail(err, -EIO, "%s", response->error.message);
    }
    pthread_mutex_unlock(&response->lock);
    return result;
}

bool infer_response_wait(struct infer_response *response, uint64_t offset, int milliseconds)
{
    struct infer_engine *engine = response->engine;
    int64_t deadline_ns =
        milliseconds < 0 ? INT64_MAX : gguf_now_ns() + milliseconds * (GGUF_NANOSECONDS / 1000);
    for (;;) {
        pthread_mutex_lock(&response->lock);
        uint64_t progress = update(response);
        bool may_read = is_ready(response, offset);
        pthread_mutex_unlock(&response->lock);
        if (may_read || gguf_now_ns() >= deadline_ns)
            return may_read;
        pthread_mutex_lock(&engine->lock);
        while (watch(response) == progress && gguf_now_ns() < deadline_ns)
            gguf_wait_until(&engine->has_progressed, &engine->lock, deadline_ns);
        pthread_mutex_unlock(&engine->lock);
    }
}

struct infer_response_state infer_response_state(struct infer_response *response)
{
    pthread_mutex_lock(&response->lock);
    update(response);
    struct infer_response_state state = {
        .status = response->status,
        .is_stream = response->composer.format.is_stream && response->status == 200,
        .is_plain = response->composer.format.kind == INFER_PLAIN_BODY,
        .has_schema = response->composer.format.has_schema,
        .has_ended = response->is_whole,
        .was_cut = response->is_whole && response->was_cut,
        .n_bytes = response->composer.out.n_bytes,
    };
    pthread_mutex_unlock(&response->lock);
    return state;
}

bool infer_response_has_output(const struct infer_response *response, enum infer_output output)
{
    return response->wants_output[output];
}

int infer_response_output(struct infer_response *response, enum infer_output output,
                          struct infer_array *out, struct gguf_error *err)
{
    int rc = 0;
    pthread_mutex_lock(&response->engine->lock);
    response->is_awaited = true;
    const struct infer_job *job =
        have_all_ended(response) && response->code == 0 ? response->composer.choices[0].job : NULL;
    if (!have_all_ended(response))
        rc = -EAGAIN;
    else if (!job || job->stats.n_prompt == 0 || job->stats.n_evaluated < job->stats.n_prompt)
        rc = gguf_fail(err, -EIO, "the request ended before its prompt was evaluated");
    else
        *out = job->outputs[output];
    pthread_mutex_unlock(&response->engine->lock);
    return rc;
}
