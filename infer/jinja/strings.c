/* The methods of Python's strings. */
#include "infer/jinja/builtin.h"

jinja_value jinja_method_recase(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_string_like(
        call->self, jinja_recase(run, jinja_str(run, call->self), (enum jinja_case)call->variant));
}

jinja_value jinja_method_strip(struct jinja_run *run, const struct jinja_call *call)
{
    bool has_set = jinja_is_given(call->params[0]);
    jinja_text set = has_set ? jinja_need_text(run, call->params[0]) : (jinja_text){0};
    return jinja_string_like(call->self,
                             jinja_strip(run, jinja_str(run, call->self), has_set ? &set : NULL,
                                         (enum jinja_side)call->variant));
}

jinja_value jinja_method_replace(struct jinja_run *run, const struct jinja_call *call)
{
    /* The filter takes anything as its text; the method wants strings. */
    jinja_text (*text_of)(struct jinja_run *, jinja_value) =
        call->variant ? jinja_str : jinja_need_text;
    jinja_text text = text_of(run, call->self);
    jinja_text old = text_of(run, call->params[0]), new = text_of(run, call->params[1]);
    uint64_t n_left = (uint64_t)jinja_int_or(run, call->params[2], -1);
    struct jinja_builder out = {0};
    size_t copied = 0;
    int64_t found = jinja_find(run, text, old, 0);
    for (; n_left > 0 && found >= 0; n_left--) {
        jinja_put(run, &out, jinja_part(text, copied, (size_t)found));
        jinja_put(run, &out, new);
        copied = (size_t)found + old.length;
        found = jinja_find(run, text, old, copied + !old.length);
    }
    jinja_put(run, &out, jinja_part(text, copied, text.length));
    return call->variant ? jinja_string(jinja_built(&out))
                         : jinja_string_like(call->self, jinja_built(&out));
}

jinja_value jinja_method_justify(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text = jinja_str(run, call->self);
    int64_t width = jinja_int_or(run, call->params[0], 80);
    uint32_t fill = call->variant == '=' ? '0' : ' ';
    if (call->params[1].kind && jinja_need_text(run, call->params[1]).length != 1)
        jinja_fail(run, "the filling must be one character");
    if (call->params[1].kind)
        fill = call->params[1].text.chars[0];
    struct jinja_builder out = {0};
    if (width <= (int64_t)text.length)
        return jinja_string_like(call->self, text);
    if (call->variant == '=' && jinja_is_among(jinja_at(text, 0), "+-")) {
        jinja_put_char(run, &out, text.chars[0]);
        text = jinja_part(text, 1, text.length);
    }
    /* Python puts the odd one on the left if the width is odd. */
    if (call->variant == '^' && width % 2 && text.length % 2 == 0)
        jinja_put_char(run, &out, fill);
    jinja_put_aligned(run, &out, text, width - (int64_t)out.length, fill,
                      call->variant == '=' ? '>' : call->variant);
    return jinja_string_like(call->self, jinja_built(&out));
}

static size_t count_class(struct jinja_run *run, jinja_text text, bool (*is_in_class)(int32_t))
{
    size_t count = 0;
    jinja_charge(run, text.length);
    for (size_t at = 0; at < text.length; at++)
        count += is_in_class(jinja_at(text, at));
    return count;
}

jinja_value jinja_method_has_case(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text = jinja_str(run, call->self);
    bool has_lower = count_class(run, text, jinja_is_lower);
    bool has_upper = count_class(run, text, jinja_is_upper);
    return jinja_bool(has_lower != has_upper && has_lower == (call->variant == JINJA_LOWER));
}

enum {
    LETTERS,
    DIGITS,
    NUMERALS,
    ALPHANUMERICS,
    SPACES
};

static jinja_value is_all(struct jinja_run *run, const struct jinja_call *call)
{
    static bool (*const classes[])(int32_t) = {
        [LETTERS] = jinja_is_letter,   [DIGITS] = jinja_is_digit,
        [NUMERALS] = jinja_is_numeric, [ALPHANUMERICS] = jinja_is_alphanumeric,
        [SPACES] = jinja_is_space,
    };
    jinja_text text = call->self.text;
    return jinja_bool(text.length && count_class(run, text, classes[call->variant]) == text.length);
}

/* The part of `self` that the optional second and third arguments give. Returns its position, or
 * -1 if it starts beyond its end. */
static int64_t window(struct jinja_run *run, const struct jinja_call *call, jinja_text *part)
{
    int64_t length = (int64_t)call->self.text.length;
    int64_t start = jinja_int_or(run, call->params[1], 0);
    int64_t end = jinja_int_or(run, call->params[2], length);
    start = start < 0 ? GGUF_MAX(start + length, 0) : start;
    end = end < 0 ? GGUF_MAX(end + length, 0) : GGUF_MIN(end, length);
    *part = jinja_part(call->self.text, (size_t)start, (size_t)end);
    return start > end ? -1 : start;
}

static bool has_affix(struct jinja_run *run, jinja_text text, jinja_text affix, int side)
{
    jinja_charge(run, 1);
    return affix.length <= text.length &&
           jinja_matches_at(run, text, side == JINJA_LEFT ? 0 : text.length - affix.length, affix);
}

static jinja_value test_affix(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text;
    jinja_list affixes = call->params[0].kind == JINJA_TUPLE ? jinja_items(call->params[0])
                                                             : (jinja_list){call->params, 1};
    bool is_inside = window(run, call, &text) >= 0;
    for (size_t i = 0; i < affixes.length; i++)
        if (has_affix(run, text, jinja_need_text(run, affixes.items[i]), call->variant))
            return jinja_bool(is_inside);
    return jinja_bool(false);
}

static jinja_value remove_affix(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text = call->self.text, affix = jinja_need_text(run, call->params[0]);
    if (!has_affix(run, text, affix, call->variant))
        return call->self;
    size_t start = call->variant == JINJA_LEFT ? affix.length : 0;
    return jinja_string_like(call->self,
                             jinja_part(text, start, start + text.length - affix.length));
}

static int64_t find_from(struct jinja_run *run, jinja_text text, jinja_text needle, int side)
{
    return side & JINJA_LEFT ? jinja_find(run, text, needle, 0)
                             : jinja_find_last(run, text, needle);
}

#define MUST_FIND 4

static jinja_value find(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text, needle = jinja_need_text(run, call->params[0]);
    int64_t start = window(run, call, &text);
    int64_t found = start < 0 ? -1 : find_from(run, text, needle, call->variant);
    if (found < 0 && call->variant & MUST_FIND)
        jinja_fail(run, "%s is not in the string", jinja_quote(run, needle));
    return jinja_int(found < 0 ? -1 : start + found);
}

static jinja_value count(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text, needle = jinja_need_text(run, call->params[0]);
    int64_t n_found = 0;
    int64_t at = window(run, call, &text) < 0 ? -1 : jinja_find(run, text, needle, 0);
    for (; at >= 0; n_found++)
        at = jinja_find(run, text, needle, (size_t)at + GGUF_MAX(needle.length, 1));
    return jinja_int(n_found);
}

static jinja_text need_separator(struct jinja_run *run, jinja_value value)
{
    if (jinja_need_text(run, value).length == 0)
        jinja_fail(run, "the separator is empty");
    return value.text;
}

static jinja_value partition(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_text text = call->self.text, separator = need_separator(run, call->params[0]);
    int64_t found = find_from(run, text, separator, call->variant);
    size_t start = found >= 0 ? (size_t)found : call->variant == JINJA_LEFT ? text.length : 0;
    size_t edges[] = {0, start, start + (found >= 0 ? separator.length : 0), text.length};
    jinja_value *parts = jinja_allocate(run, 3, sizeof *parts);
    for (size_t i = 0; i < 3; i++)
        parts[i] = jinja_string_like(call->self, jinja_part(text, edges[i], edges[i + 1]));
    return jinja_sequence(run, JINJA_TUPLE, (jinja_list){parts, 3});
}

/* The white space that is nearest to one side, or -1. */
static int64_t find_space(struct jinja_run *run, jinja_text text, int side)
{
    for (size_t i = 0; i < text.length; i++) {
        size_t at = side == JINJA_LEFT ? i : text.length - 1 - i;
        jinja_charge(run, 1);
        if (jinja_is_space(jinja_at(text, at)))
            return (int64_t)at;
    }
    return -1;
}

static jinja_value split(struct jinja_run *run, const struct jinja_call *call)
{
    enum jinja_side side = (enum jinja_side)call->variant;
    bool at_spaces = !jinja_is_given(call->params[0]);
    jinja_text separator = at_spaces ? (jinja_text){0} : need_separator(run, call->params[0]);
    jinja_text rest = call->self.text;
    struct jinja_collector parts = {0};
    for (uint64_t n_left = (uint64_t)jinja_int_or(run, call->params[1], -1);; n_left--) {
        if (at_spaces)
            rest = jinja_strip(run, rest, NULL, side);
        int64_t found =
            at_spaces ? find_space(run, rest, side) : find_from(run, rest, separator, side);
        if (found < 0 || n_left == 0)
            break;
        jinja_text before = jinja_part(rest, 0, (size_t)found);
        jinja_text after =
            jinja_part(rest, (size_t)found + separator.length + at_spaces, rest.length);
        jinja_collect(run, &parts,
                      jinja_string_like(call->self, side == JINJA_LEFT ? before : after));
        rest = side == JINJA_LEFT ? after : before;
    }
    if (rest.length || !at_spaces)
        jinja_collect(run, &parts, jinja_string_like(call->self, rest));
    return jinja_slice(run, jinja_sequence(run, JINJA_LIST, jinja_collected(&parts)), jinja_none(),
                       jinja_none(), jinja_int(side == JINJA_LEFT ? 1 : -1));
}

static bool is_line_break(int32_t code)
{
    return jinja_is_among(code, "\n\r\v\f\x1c\x1d\x1e") || code == 0x85 || code == 0x2028 ||
           code == 0x2029;
}

jinja_list jinja_lines(struct jinja_run *run, jinja_text text, bool keeps_ends)
{
    struct jinja_collector lines = {0};
    jinja_charge(run, text.length);
    for (size_t start = 0; start < text.length;) {
        size_t end = start;
        while (end < text.length && !is_line_break(jinja_at(text, end)))
            end++;
        size_t next = end + (end < text.length) + jinja_has_at(text, end, "\r\n");
        jinja_collect(run, &lines, jinja_string(jinja_part(text, start, keeps_ends ? next : end)));
        start = next;
    }
    return jinja_collected(&lines);
}

static jinja_value splitlines(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_sequence(run, JINJA_LIST,
                          jinja_lines(run, call->self.text, jinja_is_true(call->params[0])));
}

static jinja_value join(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->params[0]);
    struct jinja_builder out = {0};
    jinja_charge(run, items.length);
    for (size_t i = 0; i < items.length; i++) {
        if (i > 0)
            jinja_put(run, &out, call->self.text);
        jinja_value item =
            call->self.is_markup ? jinja_escape(run, items.items[i]) : items.items[i];
        jinja_put(run, &out, jinja_need_text(run, item));
    }
    return jinja_string_like(call->self, jinja_built(&out));
}

const struct jinja_builtin jinja_string_methods[] = {
    {"capitalize", jinja_method_recase, "", JINJA_CAPITALIZED},
    {"center", jinja_method_justify, "width fillchar?", '^'},
    {"count", count, "sub start? end?", 0},
    {"endswith", test_affix, "suffix start? end?", JINJA_RIGHT},
    {"find", find, "sub start? end?", JINJA_LEFT},
    {"format", jinja_brace_format, "*", 0},
    {"index", find, "sub start? end?", JINJA_LEFT | MUST_FIND},
    {"isalnum", is_all, "", ALPHANUMERICS},
    {"isalpha", is_all, "", LETTERS},
    {"isdecimal", is_all, "", DIGITS},
    {"isdigit", is_all, "", DIGITS},
    {"islower", jinja_method_has_case, "", JINJA_LOWER},
    {"isnumeric", is_all, "", NUMERALS},
    {"isspace", is_all, "", SPACES},
    {"isupper", jinja_method_has_case, "", JINJA_UPPER},
    {"join", join, "iterable", 0},
    {"ljust", jinja_method_justify, "width fillchar?", '<'},
    {"lower", jinja_method_recase, "", JINJA_LOWER},
    {"lstrip", jinja_method_strip, "chars?", JINJA_LEFT},
    {"partition", partition, "sep", JINJA_LEFT},
    {"removeprefix", remove_affix, "prefix", JINJA_LEFT},
    {"removesuffix", remove_affix, "suffix", JINJA_RIGHT},
    {"replace", jinja_method_replace, "old new count?", false},
    {"rfind", find, "sub start? end?", JINJA_RIGHT},
    {"rindex", find, "sub start? end?", JINJA_RIGHT | MUST_FIND},
    {"rjust", jinja_method_justify, "width fillchar?", '>'},
    {"rpartition", partition, "sep", JINJA_RIGHT},
    {"rsplit", split, "sep? maxsplit?", JINJA_RIGHT},
    {"rstrip", jinja_method_strip, "chars?", JINJA_RIGHT},
    {"split", split, "sep? maxsplit?", JINJA_LEFT},
    {"splitlines", splitlines, "keepends?", 0},
    {"startswith", test_affix, "prefix start? end?", JINJA_LEFT},
    {"strip", jinja_method_strip, "chars?", JINJA_BOTH},
    {"title", jinja_method_recase, "", JINJA_TITLE},
    {"upper", jinja_method_recase, "", JINJA_UPPER},
    {"zfill", jinja_method_justify, "width", '='},
    {0},
};
