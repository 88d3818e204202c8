/* Values as Python prints them. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "infer/jinja/value.h"

/* The fewest digits that read back the same, without an exponent from 1e-4 up to 1e16. */
static void put_float(struct jinja_run *run, struct jinja_builder *out, double real)
{
    if (!isfinite(real)) {
        jinja_put_ascii(run, out, isnan(real) ? "nan" : real < 0 ? "-inf" : "inf");
        return;
    }
    char digits[400];
    int precision = -1;
    do {
        jinja_charge(run, 32);
        snprintf(digits, sizeof digits, "%.*e", ++precision, real);
    } while (precision < 16 && strtod(digits, NULL) != real);
    int exponent = (int)strtol(strrchr(digits, 'e') + 1, NULL, 10);
    if (exponent >= -4 && exponent < 16)
        snprintf(digits, sizeof digits, "%.*f", GGUF_MAX(precision - exponent, 1), real);
    jinja_put_ascii(run, out, digits);
}

static bool is_printable(int32_t code)
{
    utf8proc_category_t category = utf8proc_category(code);
    return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

static void put_string(struct jinja_run *run, struct jinja_builder *out, jinja_text text)
{
    bool has_single = false, has_double = false;
    for (size_t at = 0; at < text.length; at++) {
        has_single |= jinja_at(text, at) == '\'';
        has_double |= jinja_at(text, at) == '"';
    }
    int32_t quote = has_single && !has_double ? '"' : '\'';
    jinja_put_char(run, out, (uint32_t)quote);
    for (size_t at = 0; at < text.length; at++) {
        int32_t code = jinja_at(text, at);
        char escape[16] = "";
        if (code == quote || code == '\\')
            snprintf(escape, sizeof escape, "\\%c", code);
        else if (jinja_is_among(code, "\n\r\t"))
            snprintf(escape, sizeof escape, "\\%c", code == '\n' ? 'n' : code == '\r' ? 'r' : 't');
        else if (!is_printable(code))
            snprintf(escape, sizeof escape,
                     code < 0x100     ? "\\x%02x"
                     : code < 0x10000 ? "\\u%04x"
                                      : "\\U%08x",
                     (unsigned)code);
        if (escape[0])
            jinja_put_instead(run, out, text.chars[at], escape);
        else
            jinja_put_char(run, out, text.chars[at]);
    }
    jinja_put_char(run, out, (uint32_t)quote);
}

static void put_items(struct jinja_run *run, struct jinja_builder *out, const char *opening,
                      jinja_list list, const char *closing)
{
    bool is_dict = closing[0] == '}';
    jinja_enter(run);
    jinja_put_ascii(run, out, opening);
    for (size_t i = 0; i < list.length; i++) {
        jinja_put_ascii(run, out, i == 0 ? "" : is_dict && i % 2 ? ": " : ", ");
        jinja_put_repr(run, out, list.items[i]);
    }
    jinja_put_ascii(run, out, closing);
    jinja_leave(run);
}

void jinja_put_repr(struct jinja_run *run, struct jinja_builder *out, jinja_value value)
{
    char word[64] = "";
    jinja_charge(run, 4);
    switch (value.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        jinja_put_ascii(run, out, value.kind == JINJA_NONE ? "None" : "Undefined");
        break;
    case JINJA_BOOL:
        jinja_put_ascii(run, out, value.integer ? "True" : "False");
        break;
    case JINJA_INT:
        snprintf(word, sizeof word, "%" PRId64, value.integer);
        break;
    case JINJA_FLOAT:
        put_float(run, out, value.real);
        break;
    case JINJA_STRING:
        jinja_put_ascii(run, out, value.is_markup ? "Markup(" : "");
        put_string(run, out, value.text);
        jinja_put_ascii(run, out, value.is_markup ? ")" : "");
        break;
    case JINJA_LIST:
        put_items(run, out, "[", jinja_items(value), "]");
        break;
    case JINJA_TUPLE:
        put_items(run, out, "(", jinja_items(value), value.list->length == 1 ? ",)" : ")");
        break;
    case JINJA_RANGE:
        jinja_put_ascii(run, out, value.label);
        break;
    case JINJA_VIEW:
        jinja_put_ascii(run, out, value.label);
        put_items(run, out, "([", jinja_items(value), "])");
        break;
    case JINJA_DICT:
        put_items(run, out, "{", jinja_items(value), "}");
        break;
    case JINJA_NAMESPACE:
        put_items(run, out, "<Namespace {", jinja_collected(value.attributes), "}>");
        break;
    default: /* Python prints an address, which nobody can depend on. */
        snprintf(word, sizeof word, "<%s>", jinja_type_name(value));
    }
    jinja_put_ascii(run, out, word);
}

jinja_text jinja_str(struct jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING)
        return value.text;
    struct jinja_builder out = {0};
    if (value.kind > JINJA_UNDEFINED)
        jinja_put_repr(run, &out, value);
    return jinja_built(&out);
}

jinja_value jinja_escape(struct jinja_run *run, jinja_value value)
{
    static const char *const entities[] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&#39;", ['"'] = "&#34;"};
    if (value.is_markup)
        return value;
    jinja_text text = jinja_str(run, value);
    struct jinja_builder out = {0};
    for (size_t at = 0; at < text.length; at++) {
        size_t code = (size_t)jinja_at(text, at);
        if (code < GGUF_COUNT(entities) && entities[code])
            jinja_put_instead(run, &out, text.chars[at], entities[code]);
        else
            jinja_put_char(run, &out, text.chars[at]);
    }
    return (jinja_value){.kind = JINJA_STRING, .is_markup = true, .text = jinja_built(&out)};
}
