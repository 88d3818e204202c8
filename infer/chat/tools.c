/* Checking a request's tools, and trying the template with one. */
#include "infer/chat/tools.h"

#include "gguf/text/json_text.h"
#include "infer/chat/call.h"
#include "infer/chat/prompt.h"
#include "infer/chat/reply.h"

#define TOOL_EXAMPLE                                                                               \
    "{\"type\": \"function\", \"function\": {\"name\": ..., \"parameters\": SCHEMA}}"

json_t *infer_copy_members(const json_t *object)
{
    json_t *copy = json_object(), *member;
    const char *key;
    size_t n_bytes;
    int failed = 0;
    json_object_keylen_foreach((json_t *)object, key, n_bytes, member) if (!json_is_null(member))
        failed |= json_object_setn(copy, key, n_bytes, member);
    if (!failed)
        return copy;
    json_decref(copy);
    return NULL;
}

static int check_tool(const json_t *tool, size_t index, struct gguf_error *err)
{
    const json_t *type = infer_member(tool, "type"), *function = infer_member(tool, "function");
    if (json_is_string(type) && !gguf_str_is(gguf_json_str(type), "function"))
        return gguf_fail(
            err, -ENOTSUP,
            "tools[%zu].type is %s, but only functions are supported; write it like " TOOL_EXAMPLE,
            index, gguf_quote(gguf_json_str(type)).text);
    if (!json_is_object(function) || (type && !json_is_string(type)))
        return gguf_fail(err, -EBADMSG, "tools[%zu] is no function; write it like " TOOL_EXAMPLE,
                         index);
    struct gguf_str name = gguf_json_str(infer_member(function, "name"));
    if (name.n_bytes == 0 || infer_tool_name_bytes(name) < name.n_bytes)
        return gguf_fail(
            err, -EBADMSG,
            "tools[%zu].function.name cannot be %s; use 1 to %d letters, digits and _-.:/", index,
            gguf_quote(name).text, INFER_MAX_TOOL_NAME_BYTES);
    const json_t *description = infer_member(function, "description");
    if (description && !json_is_string(description))
        return gguf_fail(err, -EBADMSG, "tools[%zu].function.description must be a string", index);
    const json_t *parameters = infer_member(function, "parameters");
    type = infer_member(parameters, "type");
    if (parameters &&
        (!json_is_object(parameters) || (type && !gguf_str_is(gguf_json_str(type), "object"))))
        return gguf_fail(
            err, -EBADMSG,
            "tools[%zu].function.parameters must be the JSON schema of an object, such as "
            "{\"type\": \"object\", \"properties\": {...}}",
            index);
    return 0;
}

/* Takes over `defaults`. */
static int fill_in(json_t *object, json_t *defaults)
{
    int failed = json_object_update_missing(object, defaults);
    json_decref(defaults);
    return failed;
}

/* Templates fail on a function that has no description or no properties. */
static json_t *complete_tool(const json_t *given)
{
    const json_t *schema = infer_member(infer_member(given, "function"), "parameters");
    json_t *function = infer_copy_members(infer_member(given, "function"));
    json_t *parameters = infer_copy_members(schema);
    int failed = fill_in(function, json_pack("{ss}", "description", "")) |
                 fill_in(parameters, json_pack("{sss{}}", "type", "object", "properties"));
    if (json_object_size(schema) == 0)
        failed |= json_object_set_new(parameters, "additionalProperties", json_false());
    failed |= json_object_set_new(function, "parameters", parameters);
    json_t *tool = failed ? NULL : json_pack("{sssO}", "type", "function", "function", function);
    json_decref(function);
    return tool;
}

static int read_list(const json_t *tools, json_t *by_name, json_t *offered, struct gguf_error *err)
{
    if (tools && !json_is_array(tools))
        return gguf_fail(err, -EBADMSG, "tools must be a list of " TOOL_EXAMPLE);
    if (json_array_size(tools) > INFER_MAX_TOOLS)
        return gguf_fail(err, -EFBIG, "tools has more than %d entries; offer fewer",
                         INFER_MAX_TOOLS);
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *given = json_array_get(tools, i);
        int rc = check_tool(given, i, err);
        if (rc < 0)
            return rc;
        const char *name = json_string_value(infer_member(infer_member(given, "function"), "name"));
        if (json_object_get(by_name, name))
            return gguf_fail(err, -EBADMSG,
                             "tools[%zu].function.name is '%s', as an earlier one is; rename it", i,
                             name);
        json_t *tool = complete_tool(given);
        if (json_array_append_new(offered, tool) != 0 || json_object_set(by_name, name, tool) != 0)
            return gguf_fail_memory(err);
    }
    return 0;
}

static int read_choice(const json_t *choice, const json_t *by_name, json_t *offered,
                       struct infer_tool_use *use, struct gguf_error *err)
{
    const json_t *name = infer_member(infer_member(choice, "function"), "name");
    if (json_is_string(name)) {
        json_t *tool = json_object_getn(by_name, json_string_value(name), json_string_length(name));
        if (!tool)
            return gguf_fail(err, -EBADMSG,
                             "tool_choice names %s, which is not among the tools; add it to them",
                             gguf_quote(gguf_json_str(name)).text);
        *use = (struct infer_tool_use){json_pack("[O]", tool), true, true};
        return use->tools ? 0 : gguf_fail_memory(err);
    }
    struct gguf_str word = choice ? gguf_str_trim(gguf_json_str(choice)) : gguf_str_of("auto");
    if (gguf_str_is_word(word, "none"))
        return 0;
    use->is_required = gguf_str_is_word(word, "required");
    if (!use->is_required && !gguf_str_is_word(word, "auto"))
        return gguf_fail(err, -EBADMSG,
                         "tool_choice must be \"auto\", \"none\", \"required\" or "
                         "{\"type\": \"function\", \"function\": {\"name\": ...}}");
    if (use->is_required && json_array_size(offered) == 0)
        return gguf_fail(err, -EBADMSG,
                         "tool_choice is \"required\", but there are no tools; add some");
    use->tools = json_array_size(offered) > 0 ? json_incref(offered) : NULL;
    return 0;
}

int infer_tools_read(const json_t *request, json_t **offered, struct infer_tool_use *use,
                     struct gguf_error *err)
{
    const json_t *parallel = infer_member(request, "parallel_tool_calls");
    *offered = NULL;
    *use = (struct infer_tool_use){.is_single = json_is_false(parallel)};
    if (parallel && !json_is_boolean(parallel))
        return gguf_fail(err, -EBADMSG, "parallel_tool_calls must be true or false");
    if (infer_member(request, "functions") || infer_member(request, "function_call"))
        return gguf_fail(
            err, -ENOTSUP,
            "functions and function_call are not supported; use tools and tool_choice");
    json_t *by_name = json_object(), *list = json_array();
    int rc = read_list(infer_member(request, "tools"), by_name, list, err);
    if (rc == 0)
        rc = read_choice(infer_member(request, "tool_choice"), by_name, list, use, err);
    *offered = json_array_size(list) > 0 ? json_incref(list) : NULL;
    json_decref(by_name);
    json_decref(list);
    return rc;
}

/* Digits, since they pass through filters such as upper and tojson. */
#define NAME "f70311"
#define PURPOSE "70322"
#define QUESTION "70333"
#define ARGUMENT "70344"
#define RESULT "70355"

static const char tool_loop[] =
    "{\"tools\": [{\"type\": \"function\", \"function\": {\"name\": \"" NAME "\", "
    "\"description\": \"" PURPOSE "\", \"parameters\": {\"type\": \"object\", \"properties\": "
    "{\"a\": {\"type\": \"string\", \"description\": \"A\"}}, \"required\": [\"a\"]}}}], "
    "\"messages\": [{\"role\": \"user\", \"content\": \"" QUESTION "\"}, "
    "{\"role\": \"assistant\", \"content\": \"\", \"tool_calls\": [{\"id\": \"a1b2c3d4e\", "
    "\"type\": \"function\", \"function\": {\"name\": \"" NAME "\", "
    "\"arguments\": {\"a\": \"" ARGUMENT "\"}}}]}, "
    "{\"role\": \"tool\", \"tool_call_id\": \"a1b2c3d4e\", \"content\": \"" RESULT "\"}]}";

static const char *find(struct gguf_str text, const char *word)
{
    return memmem(text.bytes, text.n_bytes, word, strlen(word));
}

static void note_call(void *is_read, enum infer_reply_part part, struct gguf_str text)
{
    *(bool *)is_read |= part == INFER_CALL_ARGUMENTS && find(text, "\"" ARGUMENT "\"");
}

/* Many templates mention a dialect's sign, and then write their calls in another way. */
static int read_back(const struct infer_dialect *dialect, json_t *tools, struct gguf_str text,
                     bool *is_read, struct gguf_error *err)
{
    const char *end = text.bytes + text.n_bytes, *start = find(text, QUESTION);
    if (start && dialect->is_bare)
        start = memchr(start, '{', (size_t)(end - start));
    if (!start || !dialect->frame[0])
        return 0;
    struct infer_turn turn = {.dialect = dialect, .start = INFER_TURN_IN_CONTENT};
    struct infer_reply *reply =
        infer_reply_new(&turn, &(struct infer_tool_use){.tools = tools}, note_call, is_read);
    int rc =
        reply ? infer_reply_feed(reply, (struct gguf_str){start, (size_t)(end - start)}, true, err)
              : gguf_fail_memory(err);
    infer_reply_free(reply);
    return rc;
}

int infer_tools_try(const struct gguf_snapshot *snapshot, const char *key, bool may_call,
                    struct gguf_error *err)
{
    if (!key)
        return gguf_fail(
            err, -ENOTSUP,
            "the model has no chat template, so it cannot use tools; " INFER_PUT_TEMPLATE
                INFER_KEY_TEMPLATE);
    json_t *transcript = json_loads(tool_loop, 0, NULL);
    if (!may_call)
        json_array_clear(json_object_get(transcript, "tools"));
    struct infer_rendering rendering = {0};
    struct gguf_error fault = {""};
    bool is_read = false;
    int rc = transcript
                 ? infer_prompt_render(snapshot, key, NULL, transcript, true, &rendering, &fault)
                 : -ENOMEM;
    struct gguf_str text = gguf_buf_str(&rendering.text);
    if (rc == 0)
        rc = read_back(infer_dialect_of(infer_prompt_source(snapshot, key)),
                       json_object_get(transcript, "tools"), text, &is_read, &fault);
    const char *flaw = rc < 0                             ? "fails on a call of a tool, "
                       : may_call && !find(text, PURPOSE) ? "does not show tools to the model"
                       : !find(text, ARGUMENT)            ? "drops the calls of tools"
                       : !find(text, RESULT)              ? "drops the results of tools"
                       : may_call && !is_read ? "writes calls in a way that ggufs cannot read"
                                              : NULL;
    infer_rendering_free(&rendering);
    json_decref(transcript);
    if (rc == -ENOMEM)
        return gguf_fail_memory(err);
    return flaw
               ? gguf_fail(err, -ENOTSUP,
                           "the template '%s' %s%s; leave out tools and tool_calls, or use a model "
                           "of the families " INFER_DIALECT_NAMES,
                           key, flaw, fault.message)
               : 0;
}
