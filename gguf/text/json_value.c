/* Writes and reads one value as JSON.
 *
 * Most JSON tools hold every number as a double, and so do we. What a double would not keep is
 * written as its text in quotes: large integers, infinities, NaNs. */
#include "gguf/text/json_value.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/header.h"
#include "gguf/text/json_text.h"
#include "gguf/text/lines.h"
#include "gguf/text/scalar.h"

#define FIRST_INEXACT_INTEGER 0x1p53

/* Few tokens do, and jansson allocates for each string. */
static bool needs_escapes(struct gguf_str utf8)
{
    for (size_t i = 0; i < utf8.n_bytes; i++)
        if ((unsigned char)utf8.bytes[i] < ' ' || utf8.bytes[i] == '"' || utf8.bytes[i] == '\\')
            return true;
    return false;
}

static void put_utf8(struct gguf_buf *text, struct gguf_str utf8)
{
    if (!needs_escapes(utf8)) {
        gguf_buf_putc(text, '"');
        gguf_buf_put(text, utf8);
        gguf_buf_putc(text, '"');
        return;
    }
    json_t *json = json_stringn_nocheck(utf8.bytes, utf8.n_bytes);
    gguf_json_dump(text, json, 0);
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

void gguf_json_put_harmless(struct gguf_buf *text, struct gguf_buf *json)
{
    int32_t code_point;
    struct gguf_str rest = gguf_buf_str(json);
    for (size_t n_bytes; (n_bytes = gguf_first_character(rest, &code_point)) > 0;) {
        if (gguf_is_control(code_point))
            gguf_buf_printf(text, "\\u%04X", (unsigned)code_point);
        else
            gguf_buf_append(text, rest.bytes, n_bytes);
        rest = (struct gguf_str){rest.bytes + n_bytes, rest.n_bytes - n_bytes};
    }
    text->failed |= json->failed;
    gguf_buf_free(json);
}

void gguf_json_put_name(struct gguf_buf *text, struct gguf_str name)
{
    struct gguf_buf json = {0};
    gguf_json_put_string(&json, name);
    gguf_json_put_harmless(text, &json);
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
        if (indent) {
            gguf_buf_putc(text, '\n');
            gguf_buf_puts(text, indent);
            gguf_buf_puts(text, "  ");
        }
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

/* The members of an object that mean something to us. */
struct members {
    size_t n_all;
    struct gguf_str type, name, value, escaped;
};

static int find_members(struct gguf_str json, struct members *out, struct gguf_error *err)
{
    *out = (struct members){0};
    if (!gguf_json_starts(json, '{'))
        return 0;
    struct gguf_buf unquoted = {0};
    for (struct gguf_str quoted, value;
         gguf_json_next(&json, &quoted) && gguf_json_next(&json, &value); out->n_all++) {
        gguf_buf_cut(&unquoted, 0);
        gguf_json_unquote(quoted, &unquoted);
        struct gguf_str name = gguf_buf_str(&unquoted);
        if (gguf_str_is(name, "type"))
            out->type = value;
        else if (gguf_str_is(name, "name"))
            out->name = value;
        else if (gguf_str_is(name, "value"))
            out->value = value;
        else if (gguf_str_is(name, "escaped"))
            out->escaped = value;
    }
    int rc = gguf_buf_check(&unquoted, err);
    gguf_buf_free(&unquoted);
    return rc;
}

static int unquote(struct gguf_str json, struct gguf_buf *bytes, struct gguf_error *err)
{
    gguf_json_unquote(json, bytes);
    return gguf_buf_check(bytes, err);
}

int gguf_json_read_string(struct gguf_str json, struct gguf_buf *bytes, struct gguf_error *err)
{
    if (gguf_json_starts(json, '"'))
        return unquote(json, bytes, err);
    struct members members;
    int rc = find_members(json, &members, err);
    if (rc < 0)
        return rc;
    if (!gguf_json_starts(members.escaped, '"') || members.n_all != 1)
        return gguf_fail(err, -EBADMSG, "this must be a string; put it in double quotes");
    struct gguf_buf line = {0};
    if ((rc = unquote(members.escaped, &line, err)) == 0)
        rc = gguf_line_unescape(bytes, gguf_buf_str(&line), err);
    gguf_buf_free(&line);
    return rc;
}

int gguf_json_read_entry(struct gguf_str json, bool may_have_name, struct gguf_json_entry *out,
                         struct gguf_error *err)
{
    struct members members;
    int rc = find_members(json, &members, err);
    *out = (struct gguf_json_entry){.is_bare = true, .value = json};
    if (rc < 0 || !gguf_json_starts(json, '{') || members.escaped.bytes)
        return rc;
    *out = (struct gguf_json_entry){
        .type = members.type, .name = members.name, .value = members.value};
    size_t n_known = 1 + (out->type.bytes != NULL) + (may_have_name && out->name.bytes);
    if (!out->value.bytes || members.n_all != n_known ||
        (out->type.bytes && !gguf_json_starts(out->type, '"')))
        return gguf_fail(err, -EBADMSG,
                         "this is not an entry; write exactly {\"type\": \"u32\", \"value\": 1}, "
                         "with your own type and value");
    struct gguf_buf type = {0};
    if (out->type.bytes && (rc = unquote(out->type, &type, err)) == 0)
        rc = gguf_form_parse(gguf_buf_str(&type), &out->form, err);
    gguf_buf_free(&type);
    return rc;
}

static int read_number(struct gguf_str json, enum gguf_value_type type, uint64_t *bits,
                       struct gguf_error *err)
{
    union {
        double value;
        uint64_t bits;
    } number;
    int rc = gguf_json_number(json, &number.value, err);
    if (rc < 0)
        return rc;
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

static int read_scalar(struct gguf_str json, enum gguf_value_type type, uint64_t *bits,
                       struct gguf_error *err)
{
    if (gguf_json_is_boolean(json))
        return gguf_scalar_parse(type, json, bits, err);
    if (gguf_json_opens(json) || gguf_str_is(json, "null"))
        return gguf_fail(err, -EBADMSG, "%s is no %s; change the value or the type",
                         gguf_json_starts(json, '[')   ? "an array"
                         : gguf_json_starts(json, '{') ? "an object"
                                                       : "null",
                         gguf_value_traits[type].name);
    if (!gguf_json_starts(json, '"'))
        return read_number(json, type, bits, err);
    struct gguf_buf text = {0};
    int rc = unquote(json, &text, err);
    if (rc == 0)
        rc = gguf_scalar_parse(type, gguf_buf_str(&text), bits, err);
    gguf_buf_free(&text);
    return rc;
}

static int read_array(struct gguf_str json, struct gguf_form form, unsigned n_outer,
                      struct gguf_buf *payload, struct gguf_error *err)
{
    if (!gguf_json_starts(json, '['))
        return gguf_fail(err, -EBADMSG, "%s needs an array; put the values in square brackets",
                         gguf_form_name(form).text);
    if (n_outer >= GGUF_MAX_NESTING)
        return gguf_fail(err, -EFBIG, "arrays nest at most %d deep", GGUF_MAX_NESTING);
    struct gguf_form element = gguf_form_element(form);
    gguf_put_array_start(payload, gguf_form_type(element), 0);
    size_t count_at = payload->n_bytes - sizeof(uint64_t), n_elements = 0;
    for (struct gguf_str item; gguf_json_next(&json, &item); n_elements++) {
        int rc = gguf_json_read_value(item, element, n_outer + 1, payload, err);
        if (rc < 0)
            return gguf_fail(err, rc, "element %zu: %s", n_elements, err->message);
    }
    if (!payload->failed)
        gguf_store_uint(payload->bytes + count_at, n_elements, sizeof(uint64_t), GGUF_LITTLE);
    return 0;
}

/* An array within another may state its type, and must if the others may differ in theirs. */
static int read_inner_array(struct gguf_str json, struct gguf_form form, unsigned n_outer,
                            struct gguf_buf *payload, struct gguf_error *err)
{
    struct gguf_json_entry entry;
    int rc = gguf_json_read_entry(json, false, &entry, err);
    if (rc < 0)
        return rc;
    form = entry.is_bare ? form : entry.form;
    if (form.depth == 0)
        return gguf_fail(err, -EBADMSG,
                         "each of these arrays has a type of its own; write it as "
                         "{\"type\": \"u32[]\", \"value\": [1, 2]}");
    return read_array(entry.value, form, n_outer, payload, err);
}

int gguf_json_read_value(struct gguf_str json, struct gguf_form form, unsigned n_outer,
                         struct gguf_buf *payload, struct gguf_error *err)
{
    if (gguf_form_type(form) == GGUF_VALUE_ARRAY) {
        if (form.depth == 0 || n_outer > 0)
            return read_inner_array(json, form, n_outer, payload, err);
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
