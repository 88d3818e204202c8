/* Writes and reads one value as JSON.
 *
 * Most JSON tools hold every number as a double, and so do we. What a double would not keep is
 * written as its text in quotes: large integers, infinities, NaNs. */
#include "gguf/json_value.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/header.h"
#include "gguf/lines.h"
#include "gguf/scalar.h"

#define FIRST_INEXACT_INTEGER 0x1p53

static int append_chunk(const char *bytes, size_t n_bytes, void *text)
{
    gguf_buf_append(text, bytes, n_bytes);
    return 0;
}

static void put_utf8(struct gguf_buf *text, struct gguf_str utf8)
{
    json_t *json = json_stringn_nocheck(utf8.bytes, utf8.n_bytes);
    if (!json || json_dump_callback(json, append_chunk, text, JSON_ENCODE_ANY) < 0)
        text->failed = true;
    json_decref(json);
}

void gguf_json_put_string(struct gguf_buf *text, struct gguf_str bytes)
{
    if (gguf_is_utf8(bytes)) {
        put_utf8(text, bytes);
        return;
    }
    struct gguf_buf escaped = {0};
    gguf_line_escape_value(&escaped, bytes);
    gguf_buf_puts(text, "{\"escaped\": ");
    put_utf8(text, gguf_buf_str(&escaped));
    gguf_buf_putc(text, '}');
    text->failed |= escaped.failed;
    gguf_buf_free(&escaped);
}

void gguf_json_put_name(struct gguf_buf *text, struct gguf_str name)
{
    struct gguf_buf json = {0};
    gguf_json_put_string(&json, name);
    int32_t code_point;
    struct gguf_str rest = gguf_buf_str(&json);
    for (size_t n_bytes; (n_bytes = gguf_first_character(rest, &code_point)) > 0;) {
        if (gguf_is_control(code_point))
            gguf_buf_printf(text, "\\u%04X", (unsigned)code_point);
        else
            gguf_buf_append(text, rest.bytes, n_bytes);
        rest = (struct gguf_str){rest.bytes + n_bytes, rest.n_bytes - n_bytes};
    }
    text->failed |= json.failed;
    gguf_buf_free(&json);
}

static bool is_plain_json(const struct gguf_value *value, const char *text)
{
    double number;
    if (!gguf_value_float(value, &number))
        return gguf_value_bits(value) <= 1;
    if (gguf_value_traits[value->type].kind != GGUF_KIND_FLOAT)
        return fabs(number) < FIRST_INEXACT_INTEGER;
    /* Rounding twice, first to a double, can miss an f32. */
    return isfinite(number) &&
           (value->type != GGUF_VALUE_F32 || (float)strtod(text, NULL) == number);
}

static void put_scalar(struct gguf_buf *text, const struct gguf_value *value)
{
    struct gguf_scalar_text scalar = gguf_scalar_render(value->type, gguf_value_bits(value));
    if (is_plain_json(value, scalar.text))
        gguf_buf_puts(text, scalar.text);
    else
        gguf_buf_printf(text, "\"%s\"", scalar.text);
}

static void put_array(struct gguf_buf *text, struct gguf_array array, struct gguf_form form,
                      const char *indent)
{
    gguf_buf_putc(text, '[');
    struct gguf_value element;
    bool is_first = true;
    for (; gguf_array_next(&array, &element); is_first = false) {
        if (!is_first)
            gguf_buf_puts(text, indent ? "," : ", ");
        if (indent)
            gguf_buf_printf(text, "\n%s  ", indent);
        gguf_json_put_value(text, &element, gguf_form_element(form), NULL);
    }
    if (indent && !is_first)
        gguf_buf_printf(text, "\n%s", indent);
    gguf_buf_putc(text, ']');
}

void gguf_json_put_value(struct gguf_buf *text, const struct gguf_value *value,
                         struct gguf_form form, const char *indent)
{
    struct gguf_str string;
    struct gguf_array array;
    if (gguf_value_string(value, &string)) {
        gguf_json_put_string(text, string);
    } else if (!gguf_value_array(value, &array)) {
        put_scalar(text, value);
    } else if (form.depth > 0) {
        put_array(text, array, form, indent);
    } else { /* one of several arrays that differ in type */
        form = gguf_form_of(value);
        gguf_buf_printf(text, "{\"type\": \"%s\", \"value\": ", gguf_form_name(form).text);
        put_array(text, array, form, NULL);
        gguf_buf_putc(text, '}');
    }
}

static const char *syntax_remedy(const json_error_t *error)
{
    switch (json_error_code(error)) {
    case json_error_invalid_utf8:
        return "save the text as UTF-8";
    case json_error_duplicate_key:
        return "remove one of the two";
    case json_error_premature_end_of_input:
        return "the text stops too soon: close every quote and bracket";
    default:
        return "mend it; JSON has no comments, final commas or single quotes";
    }
}

int gguf_json_load(struct gguf_str text, bool is_file, json_t **out, struct gguf_error *err)
{
    json_error_t error;
    *out = json_loadb(text.bytes, text.n_bytes,
                      JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL |
                          JSON_REJECT_DUPLICATES,
                      &error);
    if (*out)
        return 0;
    if (json_error_code(&error) == json_error_out_of_memory)
        return gguf_fail_memory(err);
    char line[32] = "";
    if (is_file)
        snprintf(line, sizeof line, "line %d, ", error.line);
    return gguf_fail(err, -EBADMSG, "bad JSON at %scolumn %d: %s; %s", line, error.column,
                     error.text, syntax_remedy(&error));
}

static struct gguf_str string_of(const json_t *json)
{
    return (struct gguf_str){json_string_value(json), json_string_length(json)};
}

int gguf_json_read_string(const json_t *json, struct gguf_buf *bytes, struct gguf_error *err)
{
    if (json_is_string(json)) {
        gguf_buf_put(bytes, string_of(json));
        return 0;
    }
    const json_t *escaped = json_object_get(json, "escaped");
    if (!json_is_string(escaped) || json_object_size(json) != 1)
        return gguf_fail(err, -EBADMSG, "this must be a string; put it in double quotes");
    return gguf_line_unescape(bytes, string_of(escaped), err);
}

bool gguf_json_is_entry(const json_t *json)
{
    return json_is_object(json) && !json_object_get(json, "escaped");
}

int gguf_json_read_type(const json_t *entry, bool may_have_name, struct gguf_form *form,
                        struct gguf_error *err)
{
    const json_t *type = json_object_get(entry, "type");
    size_t n_members = 1 + (type != NULL) + (may_have_name && json_object_get(entry, "name"));
    if (!json_object_get(entry, "value") || json_object_size(entry) != n_members ||
        (type && !json_is_string(type)))
        return gguf_fail(err, -EBADMSG,
                         "this is not an entry; write exactly {\"type\": \"u32\", \"value\": 1}, "
                         "with your own type and value");
    return type ? gguf_form_parse(string_of(type), form, err) : 0;
}

static int read_scalar(const json_t *json, enum gguf_value_type type, uint64_t *bits,
                       struct gguf_error *err)
{
    if (json_is_string(json))
        return gguf_scalar_parse(type, string_of(json), bits, err);
    if (json_is_boolean(json))
        return gguf_scalar_parse(type, gguf_str_of(json_is_true(json) ? "true" : "false"), bits,
                                 err);
    if (!json_is_number(json))
        return gguf_fail(err, -EBADMSG, "%s is no %s; change the value or the type",
                         json_is_array(json)  ? "an array"
                         : json_is_null(json) ? "null"
                                              : "an object",
                         gguf_value_traits[type].name);
    union {
        double value;
        uint64_t bits;
    } number = {json_number_value(json)};
    double size = fabs(number.value);
    enum gguf_value_kind kind = gguf_value_traits[type].kind;
    if (kind != GGUF_KIND_FLOAT && size >= FIRST_INEXACT_INTEGER)
        return gguf_fail(err, -ERANGE,
                         "JSON may have rounded a number as large as %g; put it in double quotes",
                         number.value);
    char text[40];
    if (size < FIRST_INEXACT_INTEGER && size == floor(size))
        snprintf(text, sizeof text, "%.0f", number.value);
    else
        snprintf(text, sizeof text, "%s", gguf_scalar_render(GGUF_VALUE_F64, number.bits).text);
    return gguf_scalar_parse(type, gguf_str_of(text), bits, err);
}

static int read_array(const json_t *json, struct gguf_form form, unsigned n_outer,
                      struct gguf_buf *payload, struct gguf_error *err)
{
    if (!json_is_array(json))
        return gguf_fail(err, -EBADMSG, "%s needs an array; put the values in square brackets",
                         gguf_form_name(form).text);
    if (n_outer >= GGUF_MAX_NESTING)
        return gguf_fail(err, -EFBIG, "arrays nest at most %d deep", GGUF_MAX_NESTING);
    struct gguf_form element = gguf_form_element(form);
    gguf_put_array_start(payload, gguf_form_type(element), json_array_size(json));
    for (size_t i = 0; i < json_array_size(json); i++) {
        int rc = gguf_json_read_value(json_array_get(json, i), element, n_outer + 1, payload, err);
        if (rc < 0)
            return gguf_fail(err, rc, "element %zu: %s", i, err->message);
    }
    return 0;
}

/* An array among others that may differ in type. */
static int read_typed_array(const json_t *json, unsigned n_outer, struct gguf_buf *payload,
                            struct gguf_error *err)
{
    struct gguf_form form = {0};
    int rc = gguf_json_is_entry(json) ? gguf_json_read_type(json, false, &form, err) : 0;
    if (rc < 0)
        return rc;
    if (form.depth == 0)
        return gguf_fail(err, -EBADMSG,
                         "each of these arrays has a type of its own; write it as "
                         "{\"type\": \"u32[]\", \"value\": [1, 2]}");
    return read_array(json_object_get(json, "value"), form, n_outer, payload, err);
}

int gguf_json_read_value(const json_t *json, struct gguf_form form, unsigned n_outer,
                         struct gguf_buf *payload, struct gguf_error *err)
{
    if (gguf_form_type(form) == GGUF_VALUE_ARRAY) {
        if (form.depth == 0 || (n_outer > 0 && gguf_json_is_entry(json)))
            return read_typed_array(json, n_outer, payload, err);
        return read_array(json, form, n_outer, payload, err);
    }
    if (form.leaf == GGUF_VALUE_STRING) {
        struct gguf_buf bytes = {0};
        int rc = gguf_json_read_string(json, &bytes, err);
        gguf_put_string(payload, gguf_buf_str(&bytes));
        payload->failed |= bytes.failed;
        gguf_buf_free(&bytes);
        return rc;
    }
    uint64_t bits;
    int rc = read_scalar(json, form.leaf, &bits, err);
    if (rc == 0)
        gguf_put_bits(payload, form.leaf, bits);
    return rc;
}
