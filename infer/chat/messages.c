/* Checking a request's messages, and giving them the shape that templates take for granted:
 * content is always a string, arguments are objects, and what is null or empty is absent. */
#include "infer/chat/messages.h"

#include <ctype.h>
#include <xxhash.h>

#include "gguf/text/json_text.h"
#include "infer/chat/dialect.h"
#include "infer/chat/prompt.h"
#include "infer/chat/tools.h"
#include "infer/chat/transcript.h"
#include "infer/infer.h"

struct reader {
    const struct infer_dialect *dialect;
    bool thinks;
    size_t index;          /* of the message */
    uint64_t n_tree_bytes; /* of all arguments so far */
    struct gguf_error *err;
};

#define fail_in(reader, code, format, ...)                                                         \
    gguf_fail((reader)->err, code, "messages[%zu]" format, (reader)->index, ##__VA_ARGS__)

/* Takes over the value, which may be NULL for lack of memory. */
static int set(json_t *object, const char *key, json_t *value, struct gguf_error *err)
{
    return json_object_set_new(object, key, value) == 0 ? 0 : gguf_fail_memory(err);
}

static int read_role(struct reader *reader, json_t *message)
{
    struct gguf_str name = gguf_json_str(json_object_get(message, "role"));
    const char *role =
        gguf_str_is_word(gguf_str_trim(name), "developer") ? "system" : infer_usual_role(name);
    if (!role)
        return fail_in(reader, -EBADMSG,
                       ".role cannot be %s; use system, developer, user, assistant or tool",
                       name.n_bytes > 0 ? gguf_quote(name).text : "missing");
    return set(message, "role", json_string(role), reader->err);
}

static int join_parts(struct reader *reader, const json_t *parts, struct gguf_buf *text)
{
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i), *type = json_object_get(part, "type");
        if (json_is_string(type) && !gguf_str_is(gguf_json_str(type), "text"))
            return fail_in(reader, -ENOTSUP,
                           ".content[%zu] has the type %s, but ggufs reads only text; leave it out",
                           i, gguf_quote(gguf_json_str(type)).text);
        if (!json_is_string(json_object_get(part, "text")))
            return fail_in(reader, -EBADMSG,
                           ".content[%zu] has no text; write it like {\"type\": \"text\", "
                           "\"text\": \"Hello\"}",
                           i);
        gguf_buf_puts(text, i > 0 ? "\n" : "");
        gguf_buf_put(text, gguf_json_str(json_object_get(part, "text")));
    }
    return gguf_buf_check(text, reader->err);
}

static int read_content(struct reader *reader, json_t *message)
{
    const json_t *content = json_object_get(message, "content");
    if (json_is_string(content))
        return 0;
    if (!json_is_array(content) && (content || !infer_message_has_role(message, "assistant")))
        return fail_in(reader, -EBADMSG, ".content must be a string or a list of text parts");
    struct gguf_buf text = {0};
    int rc = join_parts(reader, content, &text);
    if (rc == 0)
        rc = set(message, "content", json_stringn(gguf_buf_str(&text).bytes, text.n_bytes),
                 reader->err);
    gguf_buf_free(&text);
    return rc;
}

/* Mistral's templates refuse any other. The same id always gives the same short one. */
static int shorten_id(const struct reader *reader, json_t *object, const char *key)
{
    enum {
        SHORT_BYTES = 9
    };
    static const char digits[] = "0123456789abcdefghijklmnopqrstuvwxyz";
    struct gguf_str id = gguf_json_str(json_object_get(object, key));
    bool is_short = id.n_bytes == SHORT_BYTES;
    for (size_t i = 0; is_short && i < id.n_bytes; i++)
        is_short = isalnum((uint8_t)id.bytes[i]);
    if (is_short || !reader->dialect->has_short_ids)
        return 0;
    char text[SHORT_BYTES];
    uint64_t hash = XXH3_64bits(id.bytes, id.n_bytes);
    for (size_t i = 0; i < SHORT_BYTES; i++, hash /= strlen(digits))
        text[i] = digits[hash % strlen(digits)];
    return set(object, key, json_stringn(text, SHORT_BYTES), reader->err);
}

static int read_arguments(struct reader *reader, size_t index, json_t *given, json_t **out)
{
    struct gguf_str text = gguf_str_trim(gguf_json_str(given));
    json_error_t fault = {.text = "it is some other value"};
    reader->n_tree_bytes += infer_json_tree_bytes(text);
    if (reader->n_tree_bytes > INFER_MAX_TREE_BYTES)
        return fail_in(reader, -EFBIG,
                       ".tool_calls[%zu].function.arguments and those before have too many JSON "
                       "values for %zu MiB of memory; drop some calls",
                       index, INFER_MAX_TREE_BYTES >> 20);
    if (given && !json_is_string(given))
        *out = json_incref(given);
    else if (text.n_bytes == 0)
        *out = json_object();
    else
        *out = json_loadb(text.bytes, text.n_bytes, JSON_ALLOW_NUL, &fault);
    if (json_is_object(*out))
        return 0;
    json_decref(*out);
    return fail_in(reader, -EBADMSG,
                   ".tool_calls[%zu].function.arguments is no JSON object (%s); send the call back "
                   "as it came",
                   index, fault.text[0] ? fault.text : "it is a list");
}

static int read_call(struct reader *reader, size_t index, const json_t *given, json_t *calls)
{
    const json_t *function = infer_member(given, "function");
    json_t *name = infer_member(function, "name"), *id = infer_member(given, "id"), *arguments;
    if (json_string_length(name) == 0 || (id && !json_is_string(id)))
        return fail_in(reader, -EBADMSG,
                       ".tool_calls[%zu] is no call; write it like {\"id\": \"a\", \"type\": "
                       "\"function\", \"function\": {\"name\": \"f\", \"arguments\": \"{}\"}}",
                       index);
    int rc = read_arguments(reader, index, infer_member(function, "arguments"), &arguments);
    if (rc < 0)
        return rc;
    json_t *call = json_pack("{sO*sss{sOso}}", "id", id, "type", "function", "function", "name",
                             name, "arguments", arguments);
    if (json_array_append_new(calls, call) != 0)
        return gguf_fail_memory(reader->err);
    return shorten_id(reader, call, "id");
}

static int read_calls(struct reader *reader, const json_t *given, json_t *message)
{
    if (infer_member(message, "function_call"))
        return fail_in(reader, -ENOTSUP, ".function_call is not supported; use tool_calls");
    if (given && !json_is_array(given))
        return fail_in(reader, -EBADMSG, ".tool_calls must be a list");
    json_object_del(message, "tool_calls");
    if (json_array_size(given) == 0)
        return 0;
    if (!infer_message_has_role(message, "assistant"))
        return fail_in(reader, -EBADMSG, " has tool_calls, so its role must be assistant");
    if (json_array_size(given) > 1 && reader->dialect->is_single)
        return fail_in(reader, -ENOTSUP,
                       ".tool_calls has several calls, but this model makes one at a time; give "
                       "each a message of its own, followed by its result");
    json_t *calls = json_array();
    int rc = set(message, "tool_calls", calls, reader->err);
    for (size_t i = 0; rc == 0 && i < json_array_size(given); i++)
        rc = read_call(reader, i, json_array_get(given, i), calls);
    return rc;
}

static json_t *join_paragraphs(const json_t *first, const json_t *second)
{
    struct gguf_str a = gguf_json_str(first), b = gguf_json_str(second);
    const char *gap = a.n_bytes > 0 && b.n_bytes > 0 ? "\n\n" : "";
    return json_pack("s%++%", a.bytes, a.n_bytes, gap, b.bytes, b.n_bytes);
}

/* Put it where the family's templates look for it. */
static int place_thought(const struct reader *reader, json_t *message)
{
    const struct infer_dialect *dialect = reader->dialect;
    json_t *thought = json_object_get(message, "reasoning_content");
    json_t *content = json_object_get(message, "content");
    const char *key = dialect->thought_key;
    if (key && json_object_get(message, "tool_calls") && json_string_length(content) > 0) {
        int rc = set(message, key, join_paragraphs(thought, content), reader->err);
        return rc < 0 ? rc : set(message, "content", json_string(""), reader->err);
    }
    if (json_string_length(thought) == 0 || !infer_message_has_role(message, "assistant"))
        return 0;
    if (dialect->has_thought_parts && reader->thinks)
        return set(message, "content",
                   json_pack("[{sssO}{sssO}]", "type", "thinking", "thinking", thought, "type",
                             "text", "text", content),
                   reader->err);
    return key ? set(message, key, json_incref(thought), reader->err) : 0;
}

static int read_message(struct reader *reader, const json_t *given, bool is_last, json_t *messages)
{
    static const char *const texts[] = {"name", "tool_call_id", "reasoning_content"};
    if (!json_is_object(given))
        return fail_in(reader, -EBADMSG,
                       " is no object; write it like {\"role\": \"user\", \"content\": \"Hello\"}");
    json_t *message = infer_copy_members(given);
    if (json_array_append_new(messages, message) != 0)
        return gguf_fail_memory(reader->err);
    for (size_t i = 0; i < GGUF_COUNT(texts); i++)
        if (json_object_get(message, texts[i]) &&
            !json_is_string(json_object_get(message, texts[i])))
            return fail_in(reader, -EBADMSG, ".%s must be a string", texts[i]);
    int rc = read_role(reader, message);
    if (rc == 0)
        rc = read_content(reader, message);
    if (rc == 0)
        rc = read_calls(reader, infer_member(given, "tool_calls"), message);
    if (rc == 0 && infer_message_has_role(message, "tool"))
        rc = shorten_id(reader, message, "tool_call_id");
    if (rc == 0 && is_last && json_object_get(message, "tool_calls"))
        return fail_in(
            reader, -EBADMSG,
            " has tool_calls and comes last; add a message with the role tool for each result");
    return rc < 0 || is_last ? rc : place_thought(reader, message);
}

/* Many templates take one system message, and gpt-oss's passes over any other in silence. */
static int settle_system(struct reader *reader, json_t *messages)
{
    size_t last = json_array_size(messages) - 1;
    json_t *first = json_array_get(messages, 0), *message = json_array_get(messages, last);
    if (last == 0 || !infer_message_has_role(message, "system"))
        return 0;
    if (reader->index > 1 || !infer_message_has_role(first, "system"))
        return reader->dialect->content_opening
                   ? fail_in(reader, -ENOTSUP,
                             " is a system message, which this model's template shows only at the "
                             "start; join it to the first, or give it the role user")
                   : 0;
    json_t *joined =
        join_paragraphs(json_object_get(first, "content"), json_object_get(message, "content"));
    json_array_remove(messages, last);
    return set(first, "content", joined, reader->err);
}

/* Most templates show no ids, so a model pairs calls and results by their order. */
static int order_results(json_t *messages, size_t first, const json_t *calls,
                         struct gguf_error *err)
{
    json_t *by_id = json_object(), *ordered = json_array();
    size_t n_calls = json_array_size(calls);
    int failed = 0;
    for (size_t i = 0;
         i < n_calls && infer_message_has_role(json_array_get(messages, first + i), "tool"); i++) {
        json_t *result = json_array_get(messages, first + i);
        struct gguf_str id = gguf_json_str(json_object_get(result, "tool_call_id"));
        failed |= json_object_setn(by_id, id.bytes, id.n_bytes, result);
    }
    for (size_t i = 0; i < n_calls; i++) {
        struct gguf_str id = gguf_json_str(json_object_get(json_array_get(calls, i), "id"));
        json_t *result = json_object_getn(by_id, id.bytes, id.n_bytes);
        failed |= result && json_array_append(ordered, result) != 0;
        json_object_deln(by_id, id.bytes, id.n_bytes);
    }
    for (size_t i = 0; json_array_size(ordered) == n_calls && i < n_calls; i++)
        json_array_set(messages, first + i, json_array_get(ordered, i));
    json_decref(by_id);
    json_decref(ordered);
    return failed ? gguf_fail_memory(err) : 0;
}

static int read_messages(struct reader *reader, const json_t *given, json_t *transcript)
{
    size_t n_messages = json_array_size(given);
    if (n_messages == 0)
        return gguf_fail(reader->err, -EBADMSG,
                         "messages must be a list with at least one message, such as "
                         "[{\"role\": \"user\", \"content\": \"Hello\"}]");
    json_t *messages = json_array();
    int rc = set(transcript, "messages", messages, reader->err);
    for (size_t i = 0; rc == 0 && i < n_messages; i++) {
        reader->index = i;
        rc = read_message(reader, json_array_get(given, i), i + 1 == n_messages, messages);
        if (rc == 0)
            rc = settle_system(reader, messages);
    }
    for (size_t i = 0; rc == 0 && i < json_array_size(messages); i++) {
        const json_t *calls = json_object_get(json_array_get(messages, i), "tool_calls");
        if (json_array_size(calls) > 1)
            rc = order_results(messages, i + 1, calls, reader->err);
    }
    return rc;
}

static int read_effort(const struct reader *reader, const json_t *given, json_t *transcript)
{
    /* gpt-oss knows three. */
    static const char *const efforts[][2] = {
        {"none", "low"},  {"minimal", "low"}, {"low", "low"},  {"medium", "medium"},
        {"high", "high"}, {"xhigh", "high"},  {"max", "high"},
    };
    for (size_t i = 0; i < GGUF_COUNT(efforts); i++) {
        if (!gguf_str_is_word(gguf_str_trim(gguf_json_str(given)), efforts[i][0]))
            continue;
        const char *effort = efforts[i][reader->dialect->content_opening != NULL];
        int rc = set(transcript, "reasoning_effort", json_string(effort), reader->err);
        return rc < 0 ? rc : set(transcript, "enable_thinking", json_boolean(i > 0), reader->err);
    }
    return gguf_fail(reader->err, -EBADMSG,
                     "reasoning_effort must be none, minimal, low, medium, high, xhigh or max");
}

static int read_variables(const json_t *given, json_t *transcript, struct gguf_error *err)
{
    if (!json_is_object(given))
        return gguf_fail(
            err, -EBADMSG,
            "chat_template_kwargs must be an object, such as {\"enable_thinking\": false}");
    if (infer_member(given, "messages") || infer_member(given, "tools"))
        return gguf_fail(
            err, -EBADMSG,
            "chat_template_kwargs cannot hold messages or tools; move them to the request");
    /* To a template, the string "false" is true. */
    if (infer_member(given, "enable_thinking") &&
        !json_is_boolean(infer_member(given, "enable_thinking")))
        return gguf_fail(err, -EBADMSG,
                         "chat_template_kwargs.enable_thinking must be true or false");
    return json_object_update_new(transcript, infer_copy_members(given)) == 0
               ? 0
               : gguf_fail_memory(err);
}

static bool has_calls(const json_t *messages)
{
    for (size_t i = 0; i < json_array_size(messages); i++)
        if (json_array_size(json_object_get(json_array_get(messages, i), "tool_calls")) > 0)
            return true;
    return false;
}

/* A model that must not call is shown no tools, since it would call them all the same. But a
 * template that is just for tools is the only one to show earlier calls, and it needs a list. */
static int show_tools(const struct gguf_snapshot *snapshot, json_t *offered, bool has_called,
                      json_t *transcript, struct gguf_error *err)
{
    const char *usual_key = infer_prompt_template_key(snapshot, NULL);
    if (!offered && !has_called)
        return 0;
    int rc = set(transcript, "tools", offered ? json_incref(offered) : json_array(), err);
    if (!offered && infer_prompt_template_key(snapshot, transcript) == usual_key)
        json_object_del(transcript, "tools");
    return rc;
}

int infer_messages_read(const json_t *request, const struct gguf_snapshot *snapshot,
                        json_t **transcript, struct infer_tool_use *use, struct gguf_error *err)
{
    const json_t *messages = infer_member(request, "messages");
    const json_t *effort = infer_member(request, "reasoning_effort");
    const json_t *variables = infer_member(request, "chat_template_kwargs");
    json_t *made = json_object(), *offered;
    int rc = infer_tools_read(request, &offered, use, err);
    if (rc == 0)
        rc = show_tools(snapshot, use->tools ? offered : NULL, has_calls(messages), made, err);
    const char *key = infer_prompt_template_key(snapshot, made);
    struct gguf_str source = infer_prompt_source(snapshot, key);
    struct reader reader = {.dialect = infer_dialect_of(source), .err = err};
    reader.thinks = infer_dialect_thinks(reader.dialect, source);
    if (rc == 0)
        rc = read_messages(&reader, messages, made);
    if (rc == 0 && effort)
        rc = read_effort(&reader, effort, made);
    if (rc == 0 && variables)
        rc = read_variables(variables, made, err);
    if (rc == 0 && (use->tools || has_calls(messages)))
        rc = infer_tools_try(snapshot, key, use->tools, err);
    json_decref(offered);
    if (rc < 0) {
        json_decref(made);
        json_decref(use->tools);
        *use = (struct infer_tool_use){0};
    }
    *transcript = rc < 0 ? NULL : made;
    return rc;
}
