/* Python's two kinds of string formatting: the % operator and str.format. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "infer/jinja/builtin.h"

#define MAX_PRECISION 100
#define MAX_DIGITS 18

struct field {
    uint32_t fill;
    int32_t alignment; /* '<', '>', '^', '=' for after the sign, or 0 */
    int32_t sign;      /* '+', ' ' or 0 */
    int32_t grouping;  /* ',', '_' or 0 */
    int32_t type;
    int64_t width, precision; /* -1 if not given */
};

static _Noreturn void fail_format(struct jinja_run *run, jinja_text format)
{
    jinja_fail(run, "the format %s is wrong or not supported", jinja_quote(run, format));
}

static int64_t read_count(jinja_text text, size_t *at)
{
    int64_t count = -1;
    for (size_t end = *at + MAX_DIGITS;
         *at < end && jinja_is_among(jinja_at(text, *at), "0123456789"); ++*at)
        count = GGUF_MAX(count, 0) * 10 + jinja_at(text, *at) - '0';
    return count;
}

static int64_t read_precision(jinja_text text, size_t *at)
{
    if (jinja_at(text, *at) != '.')
        return -1;
    ++*at;
    int64_t precision = read_count(text, at);
    return GGUF_MAX(precision, 0);
}

/* The digits, without a sign. */
static jinja_text magnitude(struct jinja_run *run, const struct field *field, jinja_value value)
{
    char digits[512];
    int precision = (int)GGUF_MIN(field->precision, MAX_PRECISION);
    jinja_charge(run, 32);
    if (jinja_is_among(field->type, "dxXo")) {
        int64_t integer = jinja_need_int(run, value);
        snprintf(digits, sizeof digits,
                 field->type == 'd'   ? "%.*" PRIu64
                 : field->type == 'x' ? "%.*" PRIx64
                 : field->type == 'X' ? "%.*" PRIX64
                                      : "%.*" PRIo64,
                 GGUF_MAX(precision, 1), integer < 0 ? -(uint64_t)integer : (uint64_t)integer);
        return jinja_literal(run, digits).text;
    }
    double real = fabs(jinja_need_number(run, value));
    if (field->type == 0 && precision < 0)
        return jinja_str(run, jinja_float(real));
    snprintf(digits, sizeof digits,
             field->type == '%'                  ? "%.*f%%"
             : jinja_is_among(field->type, "fF") ? "%.*f"
             : jinja_is_among(field->type, "eE") ? "%.*e"
                                                 : "%.*g",
             precision, field->type == '%' ? real * 100 : real);
    jinja_text text = jinja_literal(run, digits).text;
    return jinja_is_among(field->type, "EFG") ? jinja_recase(run, text, JINJA_UPPER) : text;
}

static void put_number(struct jinja_run *run, struct jinja_builder *out, const struct field *field,
                       jinja_value value)
{
    jinja_text digits = magnitude(run, field, value);
    int32_t sign = signbit(jinja_need_number(run, value)) ? '-' : field->sign;
    bool pads_inside = field->alignment == '=';
    struct jinja_builder number = {0};
    if (sign)
        jinja_put_char(run, pads_inside ? out : &number, (uint32_t)sign);
    size_t n_whole = 0;
    while (jinja_is_digit(jinja_at(digits, n_whole)))
        n_whole++;
    for (size_t at = 0; at < digits.length; at++) {
        if (field->grouping && at > 0 && at < n_whole && (n_whole - at) % 3 == 0)
            jinja_put_char(run, &number, (uint32_t)field->grouping);
        jinja_put_char(run, &number, digits.chars[at]);
    }
    jinja_put_aligned(run, out, jinja_built(&number), field->width - (pads_inside && sign),
                      field->fill, pads_inside || !field->alignment ? '>' : field->alignment);
}

static void put_text(struct jinja_run *run, struct jinja_builder *out, const struct field *field,
                     jinja_text text)
{
    if (field->precision >= 0)
        text.length = GGUF_MIN(text.length, (size_t)field->precision);
    jinja_put_aligned(run, out, text, field->width, field->fill,
                      field->alignment ? field->alignment : '<');
}

static jinja_text converted(struct jinja_run *run, jinja_value value, int32_t conversion)
{
    if (conversion == 's')
        return jinja_str(run, value);
    struct jinja_builder out = {0};
    jinja_put_repr(run, &out, value);
    return jinja_built(&out);
}

/* The position of the next of `signs`, or the end. */
static size_t find_sign(struct jinja_run *run, jinja_text text, size_t at, const char *signs)
{
    for (; at < text.length && !jinja_is_among(jinja_at(text, at), signs); at++)
        jinja_charge(run, 1);
    return at;
}

/* Format `value` by what follows a percent sign and its key, and return where that ends. */
static size_t put_percent_field(struct jinja_run *run, struct jinja_builder *out, jinja_text format,
                                size_t at, jinja_value value)
{
    struct field field = {.fill = ' ', .alignment = '>'};
    bool has_zero = false;
    for (int32_t flag; jinja_is_among(flag = jinja_at(format, at), "-+ 0"); at++) {
        jinja_charge(run, 1);
        has_zero |= flag == '0';
        if (flag == '-')
            field.alignment = '<';
        else if (flag != '0' && field.sign != '+')
            field.sign = flag;
    }
    field.width = read_count(format, &at);
    field.precision = read_precision(format, &at);
    field.type = jinja_at(format, at) == 'i' ? 'd' : jinja_at(format, at);
    if (jinja_is_among(field.type, "sr")) {
        put_text(run, out, &field, converted(run, value, field.type));
        return at;
    }
    if (!jinja_is_among(field.type, "dxXoeEfFgG"))
        fail_format(run, format);
    if (field.type == 'd' && value.kind == JINJA_FLOAT)
        value = jinja_int(jinja_truncate(run, value.real));
    if (has_zero && field.alignment != '<') {
        field.fill = '0';
        field.alignment = '=';
    }
    put_number(run, out, &field, value);
    return at;
}

jinja_value jinja_percent_format(struct jinja_run *run, jinja_value format, jinja_value arguments)
{
    jinja_text text = format.text;
    jinja_list values =
        arguments.kind == JINJA_TUPLE ? jinja_items(arguments) : (jinja_list){&arguments, 1};
    struct jinja_builder out = {0};
    size_t n_used = 0;
    for (size_t at = 0; at < text.length; at++) {
        if (jinja_at(text, at) != '%' || jinja_at(text, ++at) == '%') {
            jinja_put_char(run, &out, text.chars[at]);
            continue;
        }
        const jinja_value *value = n_used < values.length ? &values.items[n_used++] : NULL;
        if (jinja_at(text, at) == '(' && arguments.kind == JINJA_DICT) {
            size_t end = find_sign(run, text, at, ")");
            value = jinja_dict_find(run, jinja_items(arguments),
                                    jinja_string(jinja_part(text, at + 1, end)));
            at = end + 1;
        }
        if (!value)
            jinja_fail(run, "the format %s lacks an argument", jinja_quote(run, text));
        bool is_escaped = format.is_markup && value->kind == JINJA_STRING;
        at =
            put_percent_field(run, &out, text, at, is_escaped ? jinja_escape(run, *value) : *value);
    }
    /* Python lets anything that has items pass for a mapping that was not needed. */
    if (n_used < values.length && arguments.kind != JINJA_DICT && arguments.kind != JINJA_LIST &&
        arguments.kind != JINJA_UNDEFINED)
        jinja_fail(run, "the format %s has too many arguments", jinja_quote(run, text));
    return jinja_string_like(format, jinja_built(&out));
}

static void put_specified(struct jinja_run *run, struct jinja_builder *out, jinja_text spec,
                          jinja_value value)
{
    struct field field = {.fill = ' '};
    size_t at = 0;
    if (jinja_is_among(jinja_at(spec, 1), "<>^="))
        field.fill = spec.chars[at++];
    if (jinja_is_among(jinja_at(spec, at), "<>^="))
        field.alignment = jinja_at(spec, at++);
    if (jinja_is_among(jinja_at(spec, at), "+ "))
        field.sign = jinja_at(spec, at++);
    if (jinja_at(spec, at) == '0') {
        field.fill = field.fill == ' ' ? '0' : field.fill;
        field.alignment = !field.alignment && jinja_is_number(value) ? '=' : field.alignment;
    }
    field.width = read_count(spec, &at);
    if (jinja_is_among(jinja_at(spec, at), ",_"))
        field.grouping = jinja_at(spec, at++);
    field.precision = read_precision(spec, &at);
    if (jinja_is_among(jinja_at(spec, at), jinja_is_number(value) ? "dxXoeEfFgG%" : "s"))
        field.type = jinja_at(spec, at++);
    if (at < spec.length)
        fail_format(run, spec);
    if (!field.type && jinja_is_integer(value))
        field.type = 'd';
    if (jinja_is_number(value))
        put_number(run, out, &field, value);
    else
        put_text(run, out, &field, jinja_need_text(run, value));
}

/* A position, a name or nothing, then any of .attribute and [item]. */
static jinja_value field_value(struct jinja_run *run, const struct jinja_call *call,
                               jinja_text name, size_t *n_used)
{
    size_t at = 0, end = find_sign(run, name, 0, ".[");
    int64_t position = end ? read_count(name, &at) : (int64_t)(*n_used)++;
    const jinja_value *found = NULL;
    if (at < end)
        found = jinja_dict_find(run, call->keywords, jinja_string(jinja_part(name, 0, end)));
    else if ((size_t)position < call->arguments.length)
        found = &call->arguments.items[position];
    if (!found)
        jinja_fail(run, "the format %s lacks an argument", jinja_quote(run, call->self.text));
    jinja_value value = *found;
    while (end < name.length) {
        bool is_item = jinja_at(name, end) == '[';
        size_t start = end + 1;
        end = find_sign(run, name, start, is_item ? "]" : ".[");
        jinja_text key = jinja_part(name, start, end);
        value = is_item ? jinja_item(run, value, jinja_path_key(key))
                        : jinja_attribute(run, value, key);
        end += is_item;
    }
    return value;
}

jinja_value jinja_brace_format(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text = call->self.text;
    struct jinja_builder out = {0};
    size_t n_used = 0;
    for (size_t at = 0; at < text.length; at++) {
        int32_t code = jinja_at(text, at);
        if (!jinja_is_among(code, "{}") || jinja_at(text, ++at) == code) {
            jinja_put_char(run, &out, text.chars[at]);
            continue;
        }
        size_t end = find_sign(run, text, at, "{}"), name_end = find_sign(run, text, at, "!:}");
        if (code == '}' || jinja_at(text, end) != '}')
            fail_format(run, text);
        jinja_value value = field_value(run, call, jinja_part(text, at, name_end), &n_used);
        if (jinja_has_at(text, name_end, "!s") || jinja_has_at(text, name_end, "!r")) {
            value = jinja_string(converted(run, value, jinja_at(text, name_end + 1)));
            name_end += 2;
        }
        if (name_end < end && jinja_at(text, name_end) != ':')
            fail_format(run, text);
        if (name_end + 1 < end)
            put_specified(run, &out, jinja_part(text, name_end + 1, end), value);
        else
            jinja_put(run, &out, jinja_str(run, value));
        at = end;
    }
    return jinja_string_like(call->self, jinja_built(&out));
}

jinja_value jinja_path_key(jinja_text name)
{
    size_t at = 0;
    int64_t index = read_count(name, &at);
    return at > 0 && at == name.length ? jinja_int(index) : jinja_string(name);
}
