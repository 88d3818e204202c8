/* Reading a call's name and arguments, which are written as JSON, in Gemma's way or as XML. */
#include "infer/chat/call.h"

#include <ctype.h>

#include "gguf/text/json_text.h"

static struct gguf_str from(struct gguf_str text, size_t start)
{
    return (struct gguf_str){text.bytes + start, text.n_bytes - start};
}

static bool skip(struct gguf_str *rest, const char *prefix)
{
    bool is_there = gguf_str_starts(*rest, prefix);
    *rest = from(*rest, is_there ? strlen(prefix) : 0);
    return is_there;
}

/* Take what precedes `end`, and skip that. */
static bool take_until(struct gguf_str *rest, const char *end, struct gguf_str *taken)
{
    const char *found = memmem(rest->bytes, rest->n_bytes, end, strlen(end));
    if (!found)
        return false;
    *taken = (struct gguf_str){rest->bytes, (size_t)(found - rest->bytes)};
    *rest = from(*rest, taken->n_bytes + strlen(end));
    return true;
}

size_t infer_tool_name_bytes(struct gguf_str text)
{
    size_t n_bytes = 0;
    while (n_bytes < GGUF_MIN(text.n_bytes, INFER_MAX_TOOL_NAME_BYTES) &&
           (isalnum((uint8_t)text.bytes[n_bytes]) || memchr("_-.:/", text.bytes[n_bytes], 5)))
        n_bytes++;
    return n_bytes;
}

static const json_t *find_function(const json_t *tools, struct gguf_str name)
{
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const json_t *function = json_object_get(json_array_get(tools, i), "function");
        if (gguf_str_equal(gguf_json_str(json_object_get(function, "name")), name))
            return function;
    }
    return NULL;
}

static void put_string(struct gguf_buf *json, struct gguf_str text)
{
    json_t *string = json_stringn_nocheck(text.bytes, text.n_bytes);
    gguf_json_dump(json, string, 0);
    json_decref(string);
}

/* Templates print these values as Python does, and models have learnt that. */
static struct gguf_str without_python(struct gguf_str word)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};
    for (size_t i = 0; i < GGUF_COUNT(words); i++)
        if (gguf_str_is(word, words[i][0]))
            return gguf_str_of(words[i][1]);
    return word;
}

static bool is_json(struct gguf_str text, struct gguf_buf *out)
{
    int rc = gguf_json_validate(&text, false, NULL);
    out->failed |= rc == -ENOMEM;
    /* jansson overlooks a NUL behind a number. */
    return rc == 0 && !memchr(text.bytes, '\0', text.n_bytes);
}

/* {"name": ..., "arguments": ...}. With any other member but an id, something would be lost. */
static const json_t *read_envelope(const json_t *tools, bool is_marked, struct gguf_str body,
                                   struct gguf_buf *arguments)
{
    struct gguf_str key, value, name = {0}, given = {0};
    if (!is_json(body, arguments))
        return NULL;
    while (gguf_json_next(&body, &key) && gguf_json_next(&body, &value)) {
        bool is_arguments = gguf_str_is(key, "\"arguments\"") || gguf_str_is(key, "\"parameters\"");
        if (is_arguments && !given.bytes)
            given = value;
        else if (gguf_str_is(key, "\"name\"") && !name.bytes)
            name = value;
        else if (!gguf_str_is(key, "\"id\"") && !gguf_str_is(key, "\"type\""))
            return NULL;
    }
    if (!gguf_json_starts(name, '"') || (!given.bytes && !is_marked))
        return NULL;
    gguf_json_unquote(name, arguments);
    const json_t *function = find_function(tools, gguf_buf_str(arguments));
    gguf_buf_cut(arguments, 0);
    if (gguf_json_starts(given, '"'))
        gguf_json_unquote(given, arguments);
    else
        gguf_buf_put(arguments, given.bytes ? given : gguf_str_of("{}"));
    return function;
}

/* Word for word, so the result is JSON only if the text was sound. */
static void put_gemma(struct gguf_str rest, struct gguf_buf *json)
{
    static const char punctuation[] = "{}[],:";
    while ((rest = gguf_str_trim(rest)).n_bytes > 0) {
        struct gguf_str word = {rest.bytes, 0};
        if (skip(&rest, INFER_GEMMA_QUOTE) && take_until(&rest, INFER_GEMMA_QUOTE, &word)) {
            put_string(json, word);
            continue;
        }
        for (; rest.n_bytes > 0 && !memchr(punctuation, *rest.bytes, strlen(punctuation));
             rest = from(rest, 1))
            word.n_bytes++;
        word = gguf_str_trim(word);
        if (word.n_bytes > 0 && gguf_json_starts(rest, ':'))
            put_string(json, word);
        else
            gguf_buf_put(json, without_python(word));
        size_t n_marks = rest.n_bytes > 0;
        gguf_buf_append(json, rest.bytes, n_marks);
        rest = from(rest, n_marks);
    }
}

/* The schema's word for the type of this JSON value. */
static const char *type_of(struct gguf_str json)
{
    if (gguf_json_opens(json))
        return json.bytes[0] == '{' ? "object" : "array";
    return gguf_json_is_boolean(json) ? "boolean" : gguf_str_is(json, "null") ? "null" : "number";
}

static bool names_type(const json_t *name, const char *type)
{
    return gguf_str_is(gguf_json_str(name), type) ||
           (strcmp(type, "number") == 0 && gguf_str_is(gguf_json_str(name), "integer"));
}

/* Only "#/a/b" is followed. */
static const json_t *follow(const json_t *root, struct gguf_str reference)
{
    struct gguf_str step;
    if (!skip(&reference, "#/"))
        return NULL;
    while (take_until(&reference, "/", &step))
        root = json_object_getn(root, step.bytes, step.n_bytes);
    return json_object_getn(root, reference.bytes, reference.n_bytes);
}

/* Whether the schema may have a value of this type, which is not string. References may go round in
 * circles, hence the steps. */
static bool may_have(const json_t *root, const json_t *schema, const char *type, int *n_steps_left)
{
    if (--*n_steps_left < 0)
        return false;
    const json_t *types = json_object_get(schema, "type");
    for (size_t i = 0; i < json_array_size(types); i++)
        if (names_type(json_array_get(types, i), type))
            return true;
    if (types)
        return names_type(types, type);
    const json_t *reference = json_object_get(schema, "$ref");
    if (reference)
        return may_have(root, follow(root, gguf_json_str(reference)), type, n_steps_left);
    static const char *const keywords[] = {"anyOf", "oneOf", "allOf", "enum"};
    for (size_t k = 0; k < GGUF_COUNT(keywords); k++) {
        const json_t *choices = json_object_get(schema, keywords[k]);
        for (size_t i = 0; i < json_array_size(choices); i++) {
            const json_t *choice = json_array_get(choices, i);
            if (!json_is_string(choice) && may_have(root, choice, type, n_steps_left))
                return true;
        }
        if (choices)
            return false;
    }
    return !json_is_string(json_object_get(schema, "const"));
}

/* A value is bare text: a string, unless it reads as something else that the schema allows. */
static void put_parameter(const json_t *parameters, struct gguf_str key, struct gguf_str text,
                          struct gguf_buf *json)
{
    const json_t *schema =
        json_object_getn(json_object_get(parameters, "properties"), key.bytes, key.n_bytes);
    struct gguf_str value = without_python(gguf_str_trim(text));
    int n_steps = 256;
    put_string(json, key);
    gguf_buf_puts(json, ": ");
    if (!gguf_json_starts(value, '"') && may_have(parameters, schema, type_of(value), &n_steps) &&
        is_json(value, json)) {
        gguf_buf_put(json, value);
        return;
    }
    skip(&text, "\n");
    text.n_bytes -= gguf_str_ends(text, "\n");
    put_string(json, text);
}

static const json_t *read_xml(const json_t *tools, struct gguf_str rest, struct gguf_buf *json)
{
    struct gguf_str name, key, text;
    if (!take_until(&rest, ">", &name))
        return NULL;
    const json_t *function = find_function(tools, gguf_str_trim(name));
    gguf_buf_putc(json, '{');
    for (const char *comma = "";; comma = ", ") {
        rest = gguf_str_trim(rest);
        if (!skip(&rest, INFER_XML_PARAMETER))
            break;
        if (!take_until(&rest, ">", &key) || !take_until(&rest, INFER_XML_PARAMETER_END, &text))
            return NULL;
        gguf_buf_puts(json, comma);
        put_parameter(json_object_get(function, "parameters"), gguf_str_trim(key), text, json);
    }
    gguf_buf_putc(json, '}');
    return gguf_str_is(rest, INFER_XML_FUNCTION_END) ? function : NULL;
}

/* Beside the name, a head may have a channel, a type or an id. */
static const json_t *read_named(const struct infer_dialect *dialect, const json_t *tools,
                                struct gguf_str head, struct gguf_str body,
                                struct gguf_buf *arguments)
{
    struct gguf_str before;
    if (!dialect->before_name || !take_until(&head, dialect->before_name, &before) ||
        !gguf_str_ends(head, dialect->before_arguments))
        return NULL;
    struct gguf_str name = {head.bytes, infer_tool_name_bytes(head)};
    if (dialect->is_gemma && (before.n_bytes > 0 || name.n_bytes < head.n_bytes))
        return NULL;
    if (dialect->is_gemma && !is_json(body, arguments))
        put_gemma(body, arguments);
    else
        gguf_buf_put(arguments, body);
    return find_function(tools, name);
}

struct gguf_str infer_call_read(const struct infer_dialect *dialect, const json_t *tools,
                                bool is_marked, struct gguf_str head, struct gguf_str body,
                                struct gguf_buf *arguments)
{
    const json_t *function;
    head = gguf_str_trim(head);
    if (head.n_bytes > 0 && !(dialect->is_listed && gguf_str_is(head, "[")))
        function = read_named(dialect, tools, head, body, arguments);
    else if (skip(&body, INFER_XML_FUNCTION))
        function = read_xml(tools, body, arguments);
    else
        function = read_envelope(tools, is_marked, body, arguments);
    struct gguf_str json = gguf_buf_str(arguments);
    if (!gguf_json_starts(json, '{') || !is_json(json, arguments))
        function = NULL;
    return gguf_json_str(json_object_get(function, "name"));
}
