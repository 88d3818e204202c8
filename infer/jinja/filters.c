/* The filters that work on one string, number or other value. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "infer/jinja/builtin.h"

static jinja_value with_default(struct jinja_run *run, const struct jinja_call *call)
{
    bool is_missing = call->self.kind == JINJA_UNDEFINED ||
                      (jinja_is_true(call->params[1]) && !jinja_is_true(call->self));
    return !is_missing            ? call->self
           : call->params[0].kind ? call->params[0]
                                  : jinja_literal(run, "");
}

static jinja_value attribute(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_own_attribute(run, call->self, jinja_need_text(run, call->params[0]));
}

static jinja_value to_string(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_value string = jinja_string_like(call->self, jinja_str(run, call->self));
    string.is_markup |= call->variant;
    return string;
}

static jinja_value escape(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_escape(run, call->variant ? jinja_string(jinja_str(run, call->self)) : call->self);
}

static jinja_value format(struct jinja_run *run, const struct jinja_call *call)
{
    if (call->arguments.length && call->keywords.length)
        jinja_fail(run, "format takes arguments by position or by name, not both");
    return jinja_percent_format(run, to_string(run, call),
                                call->keywords.length
                                    ? jinja_sequence(run, JINJA_DICT, call->keywords)
                                    : jinja_sequence(run, JINJA_TUPLE, call->arguments));
}

jinja_text jinja_indentation(struct jinja_run *run, jinja_value width)
{
    if (width.kind == JINJA_STRING)
        return width.text;
    struct jinja_builder out = {0};
    jinja_put_aligned(run, &out, (jinja_text){0}, jinja_need_int(run, width), ' ', '<');
    return jinja_built(&out);
}

static jinja_value indent(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text indentation =
        jinja_indentation(run, call->params[0].kind ? call->params[0] : jinja_int(4));
    /* The added newline keeps a last empty line. */
    struct jinja_builder text = {0}, out = {0};
    jinja_put(run, &text, jinja_need_text(run, call->self));
    jinja_put_char(run, &text, '\n');
    jinja_list lines = jinja_lines(run, jinja_built(&text), false);
    for (size_t i = 0; i < lines.length; i++) {
        jinja_text line = lines.items[i].text;
        if (i > 0)
            jinja_put_char(run, &out, '\n');
        if (i == 0 ? jinja_is_true(call->params[1]) : line.length || jinja_is_true(call->params[2]))
            jinja_put(run, &out, indentation);
        jinja_put(run, &out, line);
    }
    return jinja_string_like(call->self, jinja_built(&out));
}

static jinja_value shorten(struct jinja_run *run, const struct jinja_call *call)
{
    int64_t length = jinja_int_or(run, call->params[0], 255);
    int64_t leeway = jinja_int_or(run, call->params[3], 5);
    jinja_value ending = call->params[2].kind ? call->params[2] : jinja_literal(run, "...");
    if (length < (int64_t)jinja_need_text(run, ending).length || leeway < 0)
        jinja_fail(run, "truncate needs a length that holds its ending, and no negative leeway");
    if ((int64_t)jinja_length(run, call->self) - length <= leeway)
        return call->self;
    jinja_text kept = jinja_need_text(run, call->self);
    kept.length = (size_t)length - ending.text.length;
    int64_t blank = jinja_find_last(run, kept, jinja_literal(run, " ").text);
    if (blank >= 0 && !jinja_is_true(call->params[1]))
        kept.length = (size_t)blank;
    return jinja_operate(run, JINJA_ADD, jinja_string_like(call->self, kept), ending);
}

static jinja_value wordcount(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text = jinja_str(run, call->self);
    int64_t n_words = 0;
    bool was_in_word = false;
    jinja_charge(run, text.length);
    for (size_t at = 0; at < text.length; at++) {
        bool is_in_word = jinja_at(text, at) == '_' || jinja_is_alphanumeric(jinja_at(text, at));
        n_words += is_in_word && !was_in_word;
        was_in_word = is_in_word;
    }
    return jinja_int(n_words);
}

/* Without the blanks around a number and the underscores between its digits. */
static const char *numeral(struct jinja_run *run, jinja_text text)
{
    struct jinja_builder out = {0};
    text = jinja_strip(run, text, NULL, JINJA_BOTH);
    for (size_t at = 0; at < text.length; at++)
        if (jinja_at(text, at) != '_' || !jinja_is_digit(jinja_at(text, at - 1)) ||
            !jinja_is_digit(jinja_at(text, at + 1)))
            jinja_put_char(run, &out, jinja_at(text, at) ? text.chars[at] : '?');
    return jinja_encode(run, jinja_built(&out));
}

static bool read_real(struct jinja_run *run, jinja_value value, double *real)
{
    jinja_need_defined(run, value);
    if (value.kind != JINJA_STRING) {
        *real = jinja_is_number(value) ? jinja_need_number(run, value) : 0;
        return jinja_is_number(value);
    }
    const char *digits = numeral(run, value.text);
    char *rest;
    *real = strtod(digits, &rest);
    return rest > digits && !*rest && !strpbrk(digits, "xX(");
}

static jinja_value to_float(struct jinja_run *run, const struct jinja_call *call)
{
    double real;
    if (read_real(run, call->self, &real))
        return jinja_float(real);
    return call->params[0].kind ? call->params[0] : jinja_float(0);
}

static jinja_value to_int(struct jinja_run *run, const struct jinja_call *call)
{
    if (jinja_is_integer(call->self))
        return jinja_int(call->self.integer);
    int64_t base = jinja_int_or(run, call->params[1], 10);
    if (call->self.kind == JINJA_STRING && base >= 0 && base != 1 && base <= 36) {
        const char *digits = numeral(run, call->self.text);
        if (strncasecmp(digits, base == 2 ? "0b" : "0o", 2) == 0 && (base == 2 || base == 8))
            digits += 2;
        char *rest;
        errno = 0;
        int64_t integer = strtoll(digits, &rest, (int)base);
        if (rest > digits && !*rest)
            return jinja_int(errno ? jinja_truncate(run, INFINITY) : integer);
    }
    double real;
    if (read_real(run, call->self, &real) && isfinite(real))
        return jinja_int(jinja_truncate(run, real));
    return call->params[0].kind ? call->params[0] : jinja_int(0);
}

static jinja_value absolute(struct jinja_run *run, const struct jinja_call *call)
{
    int sign = signbit(jinja_need_number(run, call->self)) ? -1 : 1;
    return jinja_operate(run, JINJA_MULTIPLY, call->self, jinja_int(sign));
}

static jinja_value rounded(struct jinja_run *run, const struct jinja_call *call)
{
    double real = jinja_need_number(run, call->self);
    int64_t precision = jinja_int_or(run, call->params[0], 0);
    precision = GGUF_MAX(GGUF_MIN(precision, 300), -300);
    double scale = pow(10, (double)precision);
    jinja_text method =
        jinja_need_text(run, call->params[1].kind ? call->params[1] : jinja_literal(run, "common"));
    bool is_up = jinja_text_is(method, "ceil");
    if (is_up || jinja_text_is(method, "floor"))
        return jinja_float((is_up ? ceil(real * scale) : floor(real * scale)) / scale + 0.0);
    if (!jinja_text_is(method, "common"))
        jinja_fail(run, "round's method is one of common, ceil and floor");
    if (precision < 0) {
        double unit = pow(10, (double)-precision);
        real = nearbyint(real / unit) * unit;
    } else {
        /* printf rounds the exact value, as Python does; scaling it would not. */
        char digits[640];
        jinja_charge(run, 32 + (size_t)precision);
        snprintf(digits, sizeof digits, "%.*f", (int)precision, real);
        real = strtod(digits, NULL);
    }
    if (call->self.kind == JINJA_FLOAT)
        return jinja_float(real);
    return jinja_int(precision < 0 ? jinja_truncate(run, real) : call->self.integer);
}

const struct jinja_builtin jinja_filters[] = {
    {"abs", absolute, "", 0},
    {"attr", attribute, "name", 0},
    {"capitalize", jinja_method_recase, "", JINJA_CAPITALIZED},
    {"center", jinja_method_justify, "width?", '^'},
    {"d", with_default, "default_value? boolean?", 0},
    {"default", with_default, "default_value? boolean?", 0},
    {"e", escape, "", false},
    {"escape", escape, "", false},
    {"float", to_float, "default?", 0},
    {"forceescape", escape, "", true},
    {"format", format, "*", 0},
    {"from_json", jinja_parse_json, "", 0},
    {"indent", indent, "width? first? blank?", 0},
    {"int", to_int, "default? base?", 0},
    {"lower", jinja_method_recase, "", JINJA_LOWER},
    {"replace", jinja_method_replace, "old new count?", true},
    {"round", rounded, "precision? method?", 0},
    {"safe", to_string, "", true},
    {"string", to_string, "", false},
    {"title", jinja_method_recase, "", JINJA_TITLE_WORDS},
    {"tojson", jinja_tojson, "ensure_ascii? indent? separators? sort_keys?", 0},
    {"trim", jinja_method_strip, "chars?", JINJA_BOTH},
    {"truncate", shorten, "length? killwords? end? leeway?", 0},
    {"upper", jinja_method_recase, "", JINJA_UPPER},
    {"wordcount", wordcount, "", 0},
    {0},
};
