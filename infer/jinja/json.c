/* JSON in, as variables, and out, as Python's json.dumps writes it. */
#include <math.h>
#include <stdio.h>

#include "infer/jinja/builtin.h"

static bool is_plain_role(const char *key, const json_t *json)
{
    const char *role = json_string_value(json);
    return role && strcmp(key, "role") == 0 &&
           strspn(role, "abcdefghijklmnopqrstuvwxyz_") == json_string_length(json);
}

static jinja_list from_object(struct jinja_run *run, const json_t *json, uint32_t origin)
{
    /* The variables, one of them, and its message. */
    bool is_message = run->depth == 3;
    struct jinja_collector dict = {0};
    const char *key;
    size_t n_bytes;
    json_t *member;
    json_object_keylen_foreach((json_t *)json, key, n_bytes, member)
    {
        jinja_text name = jinja_decode(run, (struct gguf_str){key, n_bytes}, origin);
        jinja_collect(run, &dict, jinja_string(name));
        uint32_t member_origin = is_message && is_plain_role(key, member) ? 0 : origin;
        jinja_collect(run, &dict, jinja_from_json(run, member, member_origin));
    }
    return jinja_collected(&dict);
}

jinja_value jinja_from_json(struct jinja_run *run, const json_t *json, uint32_t origin)
{
    if (json_is_string(json)) {
        struct gguf_str utf8 = {json_string_value(json), json_string_length(json)};
        return jinja_string(jinja_decode(run, utf8, origin));
    }
    if (json_is_number(json))
        return json_is_real(json) ? jinja_float(json_real_value(json))
                                  : jinja_int(json_integer_value(json));
    if (!json_is_array(json) && !json_is_object(json))
        return json_is_boolean(json) ? jinja_bool(json_is_true(json)) : jinja_none();
    jinja_enter(run);
    struct jinja_collector items = {0};
    for (size_t i = 0; i < json_array_size(json); i++)
        jinja_collect(run, &items, jinja_from_json(run, json_array_get(json, i), origin));
    jinja_value value = json_is_array(json)
                            ? jinja_sequence(run, JINJA_LIST, jinja_collected(&items))
                            : jinja_sequence(run, JINJA_DICT, from_object(run, json, origin));
    jinja_leave(run);
    return value;
}

/* The filter from_json. Strings are quoted if any of the text was. */
jinja_value jinja_parse_json(struct jinja_run *run, const struct jinja_call *call)
{
    enum {
        VALUE_BYTES = 256
    }; /* at most, in jansson's tree */
    jinja_text text = jinja_need_text(run, call->self);
    char *utf8 = jinja_allocate(run, text.length, 4);
    size_t n_bytes = 0, n_values = 0;
    uint32_t origin = 0;
    for (size_t at = 0; at < text.length; at++) {
        n_bytes += jinja_encode_char(text.chars[at], utf8 + n_bytes);
        n_values += jinja_is_among(jinja_at(text, at), ",[{");
        origin |= text.chars[at] & JINJA_QUOTED;
    }
    if (run->n_bytes + n_values * VALUE_BYTES > JINJA_MAX_MEMORY)
        jinja_fail_limit(run, "needs more MiB of memory", JINJA_MAX_MEMORY >> 20);
    json_error_t fault;
    json_decref(run->parsed);
    run->parsed = json_loadb(utf8, n_bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, &fault);
    if (!run->parsed)
        jinja_fail(run, "from_json was not given JSON: %s", fault.text);
    return jinja_from_json(run, run->parsed, origin);
}

struct writer {
    struct jinja_run *run;
    struct jinja_builder out;
    bool is_ascii, is_indented, sorts_keys;
    jinja_text indent, comma, colon;
    int level;
};

static void put_string(struct writer *writer, jinja_text text)
{
    static const char shortened[] = "\"\\\n\r\t\b\f", letters[] = "\"\\nrtbf";
    jinja_put_char(writer->run, &writer->out, '"');
    for (size_t at = 0; at < text.length; at++) {
        int32_t code = jinja_at(text, at);
        char escape[32] = "";
        if (jinja_is_among(code, shortened))
            snprintf(escape, sizeof escape, "\\%c", letters[strchr(shortened, code) - shortened]);
        else if (writer->is_ascii && code > 0xffff)
            snprintf(escape, sizeof escape, "\\u%04x\\u%04x", 0xd7c0U + (unsigned)(code >> 10),
                     0xdc00U + (unsigned)(code & 0x3ff));
        else if (code < ' ' || (writer->is_ascii && code > '~'))
            snprintf(escape, sizeof escape, "\\u%04x", (unsigned)code);
        if (escape[0])
            jinja_put_instead(writer->run, &writer->out, text.chars[at], escape);
        else
            jinja_put_char(writer->run, &writer->out, text.chars[at]);
    }
    jinja_put_char(writer->run, &writer->out, '"');
}

static void put_scalar(struct writer *writer, jinja_value value)
{
    struct jinja_run *run = writer->run;
    if (value.kind == JINJA_NONE)
        jinja_put_ascii(run, &writer->out, "null");
    else if (value.kind == JINJA_BOOL)
        jinja_put_ascii(run, &writer->out, value.integer ? "true" : "false");
    else if (value.kind == JINJA_FLOAT && !isfinite(value.real))
        jinja_put_ascii(run, &writer->out,
                        isnan(value.real) ? "NaN"
                        : value.real < 0  ? "-Infinity"
                                          : "Infinity");
    else if (jinja_is_number(value))
        jinja_put_repr(run, &writer->out, value);
    else
        jinja_fail_type(run, "make JSON of", value);
}

static void put_key(struct writer *writer, jinja_value key)
{
    if (key.kind == JINJA_STRING) {
        put_string(writer, key.text);
    } else {
        jinja_put_char(writer->run, &writer->out, '"');
        put_scalar(writer, key);
        jinja_put_char(writer->run, &writer->out, '"');
    }
    jinja_put(writer->run, &writer->out, writer->colon);
}

static void put_line_break(struct writer *writer)
{
    if (!writer->is_indented)
        return;
    jinja_put_char(writer->run, &writer->out, '\n');
    jinja_put_repeated(writer->run, &writer->out, writer->indent, writer->level);
}

static void put_value(struct writer *writer, jinja_value value)
{
    struct jinja_run *run = writer->run;
    bool is_dict = value.kind == JINJA_DICT;
    if (value.kind == JINJA_STRING) {
        put_string(writer, value.text);
        return;
    }
    if (!is_dict && value.kind != JINJA_LIST && value.kind != JINJA_TUPLE) {
        put_scalar(writer, value);
        return;
    }
    jinja_list items =
        is_dict ? jinja_dict_view(run, jinja_items(value), JINJA_ITEMS) : jinja_items(value);
    if (is_dict && writer->sorts_keys)
        items = jinja_sort(run, items, items, false);
    jinja_enter(run);
    jinja_put_char(run, &writer->out, is_dict ? '{' : '[');
    writer->level++;
    for (size_t i = 0; i < items.length; i++) {
        if (i > 0)
            jinja_put(run, &writer->out, writer->comma);
        put_line_break(writer);
        if (is_dict)
            put_key(writer, items.items[i].list->items[0]);
        put_value(writer, is_dict ? items.items[i].list->items[1] : items.items[i]);
    }
    writer->level--;
    if (items.length)
        put_line_break(writer);
    jinja_put_char(run, &writer->out, is_dict ? '}' : ']');
    jinja_leave(run);
}

jinja_value jinja_tojson(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_value indent = call->params[1], separators = call->params[2];
    struct writer writer = {
        .run = run,
        .is_ascii = jinja_is_true(call->params[0]),
        .is_indented = jinja_is_given(indent),
        .sorts_keys = jinja_is_true(call->params[3]),
        .comma = jinja_literal(run, jinja_is_given(indent) ? "," : ", ").text,
        .colon = jinja_literal(run, ": ").text,
    };
    if (writer.is_indented)
        writer.indent = jinja_indentation(run, indent);
    if (jinja_is_given(separators)) {
        jinja_list pair = jinja_iterate(run, separators);
        if (pair.length != 2)
            jinja_fail(run, "tojson takes two separators");
        writer.comma = jinja_need_text(run, pair.items[0]);
        writer.colon = jinja_need_text(run, pair.items[1]);
    }
    put_value(&writer, call->self);
    return jinja_string(jinja_built(&writer.out));
}
