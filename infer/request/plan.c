/* Reading the JSON of OpenAI's chat, completion and embedding calls. Null means absent. */
#include "infer/request/plan.h"

#include "gguf/text/json_text.h"
#include "infer/chat/messages.h"
#include "infer/chat/tools.h"
#include "infer/chat/transcript.h"
#include "infer/sample/logprobs.h"

static const char *const main_members[] = {
    [INFER_CHAT_BODY] = "messages",
    [INFER_COMPLETION_BODY] = "prompt",
    [INFER_EMBEDDING_BODY] = "input",
};

static bool says(const json_t *value, const char *word)
{
    return gguf_str_is_word(gguf_str_trim(gguf_json_str(value)), word);
}

static int read_switch(const json_t *object, const char *name, bool *out, struct gguf_error *err)
{
    const json_t *value = infer_member(object, name);
    *out = json_is_true(value);
    if (value && !json_is_boolean(value))
        return gguf_fail(err, -EBADMSG, "%s is no boolean; give true or false, without quotes",
                         name);
    return 0;
}

/* Leaves *out alone if it is absent. */
static int read_count(const json_t *body, const char *name, int min, int max, size_t *out,
                      struct gguf_error *err)
{
    const json_t *value = infer_member(body, name);
    if (!value)
        return 0;
    if (!json_is_integer(value) || json_integer_value(value) < min ||
        json_integer_value(value) > max)
        return gguf_fail(err, -ERANGE, "%s is out of range; give a whole number from %d to %d",
                         name, min, max);
    *out = (size_t)json_integer_value(value);
    return 0;
}

static int settle_kind(const json_t *body, enum infer_body *kind, struct gguf_error *err)
{
    for (enum infer_body k = INFER_CHAT_BODY; k <= INFER_EMBEDDING_BODY; k++) {
        if (*kind == k || !infer_member(body, main_members[k]))
            continue;
        if (*kind != INFER_ANY_BODY)
            return gguf_fail(err, -EBADMSG,
                             "a request for \"%s\" cannot have \"%s\"; give one of messages for a "
                             "chat, prompt for a completion and input for embeddings",
                             main_members[*kind], main_members[k]);
        *kind = k;
    }
    if (*kind == INFER_ANY_BODY || !infer_member(body, main_members[*kind]))
        return gguf_fail(err, -EBADMSG, "the request has no %s; add that member",
                         *kind == INFER_ANY_BODY ? "messages, prompt or input"
                                                 : main_members[*kind]);
    return 0;
}

/* ---- Options ---- */

static int set_option(struct infer_plan *plan, const char *name, const json_t *value,
                      struct gguf_error *err)
{
    return value
               ? infer_options_set_json(plan->options, (size_t)infer_option_find(name), value, err)
               : 0;
}

static int read_members(json_t *body, struct infer_plan *plan, struct gguf_error *err)
{
    /* OpenAI's seeds have 64 bits and a sign. */
    json_t *seed = json_object_get(body, "seed");
    if (json_is_integer(seed) && json_integer_value(seed) != -1)
        json_integer_set(seed, (uint32_t)json_integer_value(seed));
    const char *name;
    size_t n_bytes;
    json_t *value;
    json_object_keylen_foreach(body, name, n_bytes, value)
    {
        if (json_is_null(value))
            continue;
        int rc = infer_check_member((struct gguf_str){name, n_bytes}, value, err);
        if (rc == 0 && infer_option_find(name) >= 0)
            rc = set_option(plan, name, value, err);
        if (rc < 0)
            return rc;
    }
    return set_option(plan, "max_tokens", infer_member(body, "max_completion_tokens"), err);
}

static int read_response_format(const json_t *body, struct infer_plan *plan, struct gguf_error *err)
{
    const json_t *format = infer_member(body, "response_format"),
                 *type = infer_member(format, "type");
    if (!format)
        return 0;
    if (infer_member(body, "schema"))
        return gguf_fail(err, -EBADMSG,
                         "the request has both schema and response_format; give one");
    /* The second place is llama.cpp's. */
    json_t *schema = infer_member(infer_member(format, "json_schema"), "schema");
    schema = json_incref(schema ? schema : infer_member(format, "schema"));
    if (!schema && says(type, "json_object"))
        schema = json_pack("{ss}", "type", "object");
    int rc;
    if (says(type, "text"))
        rc = infer_options_set(plan->options, (size_t)infer_option_find("schema"), gguf_str_of(""),
                               err);
    else if (schema && (says(type, "json_schema") || says(type, "json_object")))
        rc = set_option(plan, "schema", schema, err);
    else
        rc = gguf_fail(err, -EBADMSG,
                       "response_format is not understood; write {\"type\": \"json_object\"}, or "
                       "{\"type\": \"json_schema\", \"json_schema\": {\"schema\": SCHEMA}}");
    json_decref(schema);
    return rc;
}

static int check_caps(const struct infer_call *call, const struct infer_plan *plan,
                      struct gguf_error *err)
{
    struct infer_settings most, asked;
    infer_options_resolve(call->options, call->snapshot, &most);
    infer_options_resolve(plan->options, call->snapshot, &asked);
    if (asked.threads <= most.threads && asked.context <= most.context)
        return 0;
    return gguf_fail(
        err, -ERANGE,
        "%s cannot be raised; this server allows at most threads=%lld and context=%lld",
        asked.threads > most.threads ? "threads" : "context", (long long)most.threads,
        (long long)most.context);
}

static int read_options(const struct infer_call *call, json_t *body, struct infer_plan *plan,
                        struct gguf_error *err)
{
    int rc = read_members(body, plan, err);
    if (rc == 0)
        rc = settle_kind(body, &plan->format.kind, err);
    if (rc == 0 && plan->format.kind == INFER_COMPLETION_BODY && !infer_member(body, "raw"))
        rc = set_option(plan, "raw", json_true(), err);
    if (rc == 0)
        rc = read_response_format(body, plan, err);
    return rc == 0 && call->is_capped ? check_caps(call, plan, err) : rc;
}

/* ---- Prompts ---- */

/* Takes it over; NULL means that memory ran out. */
static int add_prompt(struct infer_plan *plan, json_t *prompt, struct gguf_error *err)
{
    return json_array_append_new(plan->prompts, prompt) == 0 ? 0 : gguf_fail_memory(err);
}

static int add_text_or_ids(struct infer_plan *plan, json_t *value, struct gguf_error *err)
{
    bool embeds = plan->format.kind == INFER_EMBEDDING_BODY;
    if (json_array_size(value) > 0)
        return add_prompt(plan, json_incref(value), err);
    if (json_is_string(value) && (!embeds || json_string_length(value) > 0))
        return add_prompt(
            plan, json_pack("{s[{sssO}]}", "messages", "role", "user", "content", value), err);
    return gguf_fail(
        err, -EBADMSG,
        "%s %zu is empty or no text; give a string, a list of token ids, or a list of either",
        main_members[plan->format.kind], json_array_size(plan->prompts) + 1);
}

static int read_prompts(const struct infer_call *call, const json_t *body, struct infer_plan *plan,
                        struct gguf_error *err)
{
    if (plan->format.kind == INFER_CHAT_BODY) {
        json_t *transcript;
        int rc = infer_messages_read(body, call->snapshot, &transcript, &plan->task.tool_use, err);
        return rc < 0 ? rc : add_prompt(plan, transcript, err);
    }
    if (json_array_size(infer_member(body, "tools")) > 0)
        return gguf_fail(err, -EBADMSG, "only a chat has tools; send messages");
    json_t *given = infer_member(body, main_members[plan->format.kind]);
    size_t n_given = json_array_size(given);
    if (n_given == 0 || json_is_number(json_array_get(given, 0)))
        return add_text_or_ids(plan, given, err);
    if (n_given * plan->format.n_choices > INFER_MAX_REQUEST_JOBS)
        return gguf_fail(err, -EFBIG,
                         "the request asks for %zu results; ask for at most %d at a time",
                         n_given * plan->format.n_choices, INFER_MAX_REQUEST_JOBS);
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < n_given; i++)
        rc = add_text_or_ids(plan, json_array_get(given, i), err);
    return rc;
}

/* ---- What the answer holds ---- */

/* A chat has a switch and a count. A completion has just the count, under the name of the switch.
 */
static int read_logprobs(const json_t *body, struct infer_task *task, struct gguf_error *err)
{
    const char *count =
        json_is_number(infer_member(body, "logprobs")) ? "logprobs" : "top_logprobs";
    int rc = json_is_number(infer_member(body, "logprobs"))
                 ? 0
                 : read_switch(body, "logprobs", &task->wants_logprobs, err);
    if (rc == 0)
        rc = read_count(body, count, 0, INFER_MAX_TOP_LOGPROBS, &task->n_top_logprobs, err);
    task->wants_logprobs |=
        json_is_number(infer_member(body, "logprobs")) || task->n_top_logprobs > 0;
    return rc;
}

static int read_generating(const struct infer_call *call, const json_t *body,
                           struct infer_plan *plan, struct gguf_error *err)
{
    struct infer_format *format = &plan->format;
    plan->task.purpose = INFER_TO_GENERATE;
    int rc = read_count(body, "n", 1, INFER_MAX_CHOICES, &format->n_choices, err);
    if (rc == 0)
        rc = read_logprobs(body, &plan->task, err);
    if (rc == 0 && call->may_stream)
        rc = read_switch(body, "stream", &format->is_stream, err);
    if (rc == 0)
        rc = read_switch(infer_member(body, "stream_options"), "include_usage",
                         &format->streams_usage, err);
    format->has_logprobs = plan->task.wants_logprobs;
    return rc;
}

static int read_embedding(const json_t *body, struct infer_plan *plan, struct gguf_error *err)
{
    const json_t *encoding = infer_member(body, "encoding_format");
    plan->task.purpose = INFER_TO_EMBED;
    plan->format.is_base64 = says(encoding, "base64");
    if (encoding && !plan->format.is_base64 && !says(encoding, "float"))
        return gguf_fail(err, -EBADMSG,
                         "encoding_format is not known; give \"float\" or \"base64\"");
    return read_count(body, "dimensions", 1, INT32_MAX, &plan->task.n_dimensions, err);
}

static int add_output(struct infer_task *task, const json_t *name, struct gguf_error *err)
{
    if (says(name, infer_output_names[INFER_HIDDEN]))
        task->wants_output[INFER_HIDDEN] = true;
    else if (says(name, infer_output_names[INFER_LOGITS]) && task->purpose != INFER_TO_EMBED)
        task->wants_output[INFER_LOGITS] = true;
    else
        return gguf_fail(
            err, -EBADMSG,
            "outputs cannot name %s; list \"hidden\", and \"logits\" unless the request embeds",
            gguf_quote(gguf_json_str(name)).text);
    return 0;
}

static int read_outputs(const struct infer_call *call, const json_t *names, struct infer_plan *plan,
                        struct gguf_error *err)
{
    size_t n_names = json_is_array(names) ? json_array_size(names) : names != NULL;
    if (n_names > 0 && !call->has_outputs)
        return gguf_fail(err, -ENOTSUP,
                         "outputs are files; save this request in a mount's infer/requests/");
    if (n_names > 0 && json_array_size(plan->prompts) > 1)
        return gguf_fail(err, -ENOTSUP, "outputs are of one prompt; make a request of each");
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < n_names; i++)
        rc = add_output(&plan->task, json_is_array(names) ? json_array_get(names, i) : names, err);
    return rc;
}

static int read_body(const struct infer_call *call, json_t *body, struct infer_plan *plan,
                     struct gguf_error *err)
{
    plan->task.has_records = true;
    if (!json_is_object(body))
        return gguf_fail(err, -EBADMSG,
                         "the request is no JSON object; write it like " INFER_EXAMPLE_JSON);
    int rc = read_options(call, body, plan, err);
    if (rc == 0)
        rc = plan->format.kind == INFER_EMBEDDING_BODY ? read_embedding(body, plan, err)
                                                       : read_generating(call, body, plan, err);
    if (rc == 0)
        rc = read_prompts(call, body, plan, err);
    return rc < 0 ? rc : read_outputs(call, infer_member(body, "outputs"), plan, err);
}

int infer_plan_read(const struct infer_call *call, struct infer_plan *out, struct gguf_error *err)
{
    *out = (struct infer_plan){.format = {call->kind, .n_choices = 1}, .prompts = json_array()};
    int rc = infer_options_copy(call->options, &out->options, err);
    if (rc < 0)
        return rc;
    json_t *value = NULL;
    if (call->kind == INFER_PLAIN_BODY) {
        rc = infer_transcript_of_message(call->body, &value, err);
        out->format.has_schema = infer_options_has(out->options, "schema");
        return rc < 0 ? rc : add_prompt(out, value, err);
    }
    rc = infer_load_json("request", call->body, &value, err);
    if (rc == 0)
        rc = read_body(call, value, out, err);
    json_decref(value);
    return rc;
}
