/* Parsing the regular expressions of ECMA-262, as far as an automaton can follow them. */
#include "infer/schema/regex.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

struct parser {
    struct schema_build *build;
    struct gguf_str rest;
    bool is_generous; /* takes what either language takes; each negation flips it */
    size_t depth;
};

/* The general categories, in utf8proc's order. */
static const char categories[] = "CnLuLlLtLmLoMnMcMeNdNlNoPcPdPsPePiPfPoSmScSkSoZsZlZpCcCfCsCo";

static _Noreturn void fail_broken(struct parser *parser, const char *why)
{
    schema_fail(parser->build, -EBADMSG, "is no regular expression: %s before %s; correct it", why,
                parser->rest.n_bytes ? gguf_quote(parser->rest).text : "its end");
}

static _Noreturn void refuse(struct parser *parser, const char *what)
{
    schema_fail(parser->build, -ENOTSUP, "has %s, which cannot be enforced; write it without",
                what);
}

static void skip(struct parser *parser, size_t n_bytes)
{
    parser->rest = (struct gguf_str){parser->rest.bytes + n_bytes, parser->rest.n_bytes - n_bytes};
}

static bool take(struct parser *parser, const char *text)
{
    bool is_there = gguf_str_starts(parser->rest, text);
    skip(parser, is_there ? strlen(text) : 0);
    return is_there;
}

/* The next byte if it is one of these, or 0. */
static char peek(const struct parser *parser, const char *bytes)
{
    return parser->rest.n_bytes && strchr(bytes, *parser->rest.bytes) ? *parser->rest.bytes : 0;
}

static int32_t take_character(struct parser *parser)
{
    int32_t code = 0;
    size_t n_bytes = parser->rest.n_bytes ? gguf_first_character(parser->rest, &code) : 0;
    if (n_bytes == 0)
        fail_broken(parser, "something is left open");
    skip(parser, n_bytes);
    return code;
}

static struct gguf_str take_until(struct parser *parser, const char *end)
{
    const char *start = parser->rest.bytes;
    while (!take(parser, end))
        take_character(parser);
    return (struct gguf_str){start, parser->rest.bytes - start - strlen(end)};
}

/* The value of min_digits to max_digits digits, or -1. */
static int32_t take_digits(struct parser *parser, int base, int min_digits, int max_digits)
{
    int32_t value = 0;
    int n = 0;
    for (char digit[2] = ""; n < max_digits; n++, skip(parser, 1)) {
        if (!(*digit = peek(parser, base == 16 ? "0123456789abcdefABCDEF" : "0123456789")))
            break;
        value = value * base + (int32_t)strtol(digit, NULL, base);
    }
    return n < min_digits ? -1 : value;
}

static void add_range(struct parser *parser, struct schema_class *class, int32_t first,
                      int32_t last)
{
    if (class->n_ranges > 0 && class->ranges[class->n_ranges - 1].last + 1 == first)
        class->ranges[class->n_ranges - 1].last = last;
    else
        SCHEMA_PUSH(&parser->build->scratch, class->ranges, class->n_ranges, {first, last, 0});
}

static int compare_ranges(const void *a, const void *b)
{
    return ((const struct schema_edge *)a)->first - ((const struct schema_edge *)b)->first;
}

/* Add the codes of `more`, whose ranges are in any order, or all the others. */
static void add_class(struct parser *parser, struct schema_class *class, struct schema_class more,
                      bool is_negated)
{
    schema_charge(parser->build, 8 * more.n_ranges);
    if (more.n_ranges > 1)
        qsort(more.ranges, more.n_ranges, sizeof *more.ranges, compare_ranges);
    int32_t next = 0;
    for (uint32_t i = 0; i < more.n_ranges; i++) {
        struct schema_edge range = more.ranges[i];
        if (is_negated && next < range.first)
            add_range(parser, class, next, range.first - 1);
        if (!is_negated && next <= range.last)
            add_range(parser, class, GGUF_MAX(next, range.first), range.last);
        next = GGUF_MAX(next, range.last + 1);
    }
    if (is_negated && next <= SCHEMA_LAST_CODE)
        add_range(parser, class, next, SCHEMA_LAST_CODE);
}

/* A bit for each category whose name starts so. */
static uint32_t categories_named(struct gguf_str name)
{
    uint32_t bits = 0;
    for (size_t i = 0; categories[2 * i] && name.n_bytes - 1 < 2; i++)
        bits |= (uint32_t)(memcmp(&categories[2 * i], name.bytes, name.n_bytes) == 0) << i;
    return bits;
}

static void add_categories(struct parser *parser, struct schema_class *class, uint32_t bits)
{
    struct schema_build *build = parser->build;
    struct schema_entry *known = schema_enter(&build->products, &bits, sizeof bits);
    if (!known->value) {
        struct schema_class found = {0};
        schema_charge(build, SCHEMA_LAST_CODE / 2);
        for (int32_t code = 0; code <= SCHEMA_LAST_CODE; code++)
            if (bits >> utf8proc_category(code) & 1)
                add_range(parser, &found, code, code);
        found.ranges =
            schema_copy(&build->kept, found.ranges, found.n_ranges * sizeof *found.ranges);
        known->value = schema_copy(&build->kept, &found, sizeof found);
    }
    add_class(parser, class, *(struct schema_class *)known->value, false);
}

/* \d, \w or \s. The generous reading adds what only one of the two languages counts. */
static struct schema_class named_class(struct parser *parser, int letter, bool is_generous)
{
    static const struct {
        char letter;
        bool is_disputed;
        int32_t first, last;
    } rows[] = {
        {'d', false, '0', '9'},       {'w', false, '0', '9'},       {'w', false, 'A', 'Z'},
        {'w', false, '_', '_'},       {'w', false, 'a', 'z'},       {'s', false, '\t', '\r'},
        {'s', true, 0x1c, 0x1f},      {'s', false, ' ', ' '},       {'s', true, 0x85, 0x85},
        {'s', false, 0xa0, 0xa0},     {'s', false, 0x1680, 0x1680}, {'s', false, 0x2000, 0x200a},
        {'s', false, 0x2028, 0x2029}, {'s', false, 0x202f, 0x202f}, {'s', false, 0x205f, 0x205f},
        {'s', false, 0x3000, 0x3000}, {'s', true, 0xfeff, 0xfeff},
    };
    struct schema_class class = {0};
    for (size_t i = 0; i < GGUF_COUNT(rows); i++)
        if (rows[i].letter == letter && (is_generous || !rows[i].is_disputed))
            add_range(parser, &class, rows[i].first, rows[i].last);
    if (is_generous && letter == 'd')
        add_categories(parser, &class, 1u << UTF8PROC_CATEGORY_ND);
    if (is_generous && letter == 'w')
        add_categories(parser, &class,
                       categories_named(gguf_str_of("L")) | categories_named(gguf_str_of("N")));
    return class;
}

static struct schema_class property_class(struct parser *parser)
{
    uint32_t bits = take(parser, "{") ? categories_named(take_until(parser, "}")) : 0;
    if (bits == 0)
        refuse(parser, "a \\p other than a general category such as \\p{L} or \\p{Nd}");
    struct schema_class class = {0};
    add_categories(parser, &class, bits);
    return class;
}

static int32_t take_unicode_escape(struct parser *parser)
{
    bool has_braces = take(parser, "{");
    int32_t code = take_digits(parser, 16, has_braces ? 1 : 4, has_braces ? 6 : 4);
    if (code >> 10 == 0xd800 >> 10 &&
        (gguf_str_starts(parser->rest, "\\ud") || gguf_str_starts(parser->rest, "\\uD"))) {
        skip(parser, 2);
        int32_t low = take_digits(parser, 16, 4, 4);
        code = low >> 10 == 0xdc00 >> 10 ? 0x10000 + ((code & 0x3ff) << 10) + (low & 0x3ff) : -1;
    }
    return code > SCHEMA_LAST_CODE || (has_braces && !take(parser, "}")) ? -1 : code;
}

/* Returns the next character; or adds the next class, such as \d, and returns -1. */
static int32_t take_member(struct parser *parser, struct schema_class *class)
{
    static const char letters[] = "btnvfr"; /* from U+0008 on */
    if (!take(parser, "\\"))
        return take_character(parser);
    int32_t code = take_character(parser);
    if (code > 'z' || !isalnum(code))
        return code;
    bool is_negated = isupper(code);
    if (strchr("dwsp", tolower(code))) {
        add_class(parser, class,
                  tolower(code) == 'p'
                      ? property_class(parser)
                      : named_class(parser, tolower(code), parser->is_generous != is_negated),
                  is_negated);
        return -1;
    }
    if (strchr(letters, code))
        return '\b' + (int32_t)(strchr(letters, code) - letters);
    if (code == '0' && !peek(parser, "0123456789"))
        return 0;
    if (isdigit(code) || code == 'k')
        refuse(parser, "a back-reference or an octal escape");
    code = code == 'x'   ? take_digits(parser, 16, 2, 2)
           : code == 'u' ? take_unicode_escape(parser)
                         : -1;
    if (code < 0)
        fail_broken(parser, "an escape is unknown or malformed");
    return code;
}

/* Take one character or class, or in brackets a range too. */
static void take_range(struct parser *parser, bool is_bracketed, struct schema_class *class)
{
    int32_t first = take_member(parser, class);
    int32_t last = first;
    if (first >= 0 && is_bracketed && !gguf_str_starts(parser->rest, "-]") && take(parser, "-"))
        last = take_member(parser, class);
    if (first >= 0 && last < 0) { /* as in [a-\d] */
        add_range(parser, class, '-', '-');
        last = first;
    }
    if (last < first)
        fail_broken(parser, "a range runs backwards");
    if (first >= 0)
        add_range(parser, class, first, last);
}

static struct schema_regex *new_regex(struct parser *parser, struct schema_regex regex)
{
    return schema_copy(&parser->build->scratch, &regex, sizeof regex);
}

static struct schema_regex *parse_class(struct parser *parser)
{
    struct schema_class members = {0};
    bool is_bracketed = take(parser, "[");
    bool is_negated = is_bracketed && take(parser, "^");
    if (is_bracketed && gguf_str_starts(parser->rest, "[:"))
        refuse(parser, "a POSIX class");
    parser->is_generous ^= is_negated;
    while (is_bracketed && !take(parser, "]"))
        take_range(parser, true, &members);
    if (!is_bracketed)
        take_range(parser, false, &members);
    parser->is_generous ^= is_negated;
    struct schema_regex *regex = new_regex(parser, (struct schema_regex){.type = REGEX_CLASS});
    add_class(parser, &regex->class, members, is_negated);
    return regex;
}

static struct schema_regex *parse_choice(struct parser *parser);

/* The dot and $ are short for these. */
static struct schema_regex *parse_meaning(const struct parser *parser, const char *strictly,
                                          const char *generously)
{
    struct parser inner = *parser;
    inner.rest = gguf_str_of(parser->is_generous ? generously : strictly);
    return parse_choice(&inner);
}

static struct schema_regex *parse_group(struct parser *parser)
{
    if (take(parser, "?<=") || take(parser, "?<!"))
        refuse(parser, "a look-behind");
    struct schema_regex group = {.type = take(parser, "?=")   ? REGEX_AHEAD
                                         : take(parser, "?!") ? REGEX_NOT_AHEAD
                                                              : REGEX_SEQUENCE};
    if (take(parser, "?<") || take(parser, "?P<"))
        take_until(parser, ">");
    else if (!take(parser, "?:") && take(parser, "?"))
        refuse(parser, "flags or a special group");
    parser->is_generous ^= group.type == REGEX_NOT_AHEAD;
    group.parts = parse_choice(parser);
    parser->is_generous ^= group.type == REGEX_NOT_AHEAD;
    if (!take(parser, ")"))
        fail_broken(parser, "a ) is missing");
    return new_regex(parser, group);
}

static struct schema_regex *parse_atom(struct parser *parser)
{
    if (peek(parser, "*+?"))
        fail_broken(parser, "there is nothing to repeat");
    if (take(parser, "\\b") || take(parser, "\\B"))
        refuse(parser, "a word boundary");
    if (take(parser, "^") || take(parser, "\\A"))
        return new_regex(parser, (struct schema_regex){.type = REGEX_START});
    if (take(parser, "$") || take(parser, "\\Z") || take(parser, "\\z"))
        return parse_meaning(parser, "(?![^])", "(?![^\n]|\n[^])");
    if (take(parser, "."))
        return parse_meaning(parser, "[^\n\r\\u2028\\u2029]", "[^\n]");
    return take(parser, "(") ? parse_group(parser) : parse_class(parser);
}

/* A brace that starts no count stands for itself. */
static bool take_counts(struct parser *parser, struct schema_regex *repeat)
{
    char sign = peek(parser, "*+?");
    if (sign) {
        skip(parser, 1);
        repeat->min = sign == '+';
        repeat->max = sign == '?' ? 1 : SCHEMA_UNBOUNDED;
        return true;
    }
    struct parser ahead = *parser;
    if (!take(&ahead, "{"))
        return false;
    int32_t min = take_digits(&ahead, 10, 1, 9);
    bool has_comma = take(&ahead, ",");
    int32_t max = has_comma ? take_digits(&ahead, 10, 1, 9) : min;
    if (peek(&ahead, "0123456789"))
        fail_broken(parser, "a count is too large");
    if (!take(&ahead, "}") || (min < 0 && !has_comma))
        return false;
    if (min < 0 || (max >= 0 && max < min))
        fail_broken(parser, "a count lacks its start or runs backwards");
    *parser = ahead;
    repeat->min = (uint32_t)min;
    repeat->max = max < 0 ? SCHEMA_UNBOUNDED : (uint32_t)max;
    return true;
}

static void add_part(struct schema_regex *whole, struct schema_regex *part)
{
    part->next = whole->parts;
    whole->parts = part;
}

static struct schema_regex *parse_choice(struct parser *parser)
{
    if (++parser->depth > SCHEMA_MAX_DEPTH)
        schema_fail(parser->build, -EFBIG, "nests more than %d groups; flatten it",
                    SCHEMA_MAX_DEPTH);
    struct schema_regex *choice = new_regex(parser, (struct schema_regex){.type = REGEX_CHOICE});
    do {
        add_part(choice, new_regex(parser, (struct schema_regex){.type = REGEX_SEQUENCE}));
        while (parser->rest.n_bytes > 0 && !peek(parser, "|)")) {
            struct schema_regex repeat = {.type = REGEX_REPEAT, .parts = parse_atom(parser)};
            bool is_repeated = take_counts(parser, &repeat);
            if (is_repeated)
                take(parser,
                     "?"); /* laziness changes where a match ends, not whether there is one */
            add_part(choice->parts, is_repeated ? new_regex(parser, repeat) : repeat.parts);
        }
    } while (take(parser, "|"));
    parser->depth--;
    return choice;
}

const struct schema_regex *schema_parse_regex(struct schema_build *build, struct gguf_str pattern,
                                              enum schema_reading reading)
{
    struct parser parser = {build, pattern, reading == SCHEMA_POSSIBLY, 0};
    const struct schema_regex *regex = parse_choice(&parser);
    if (parser.rest.n_bytes > 0)
        fail_broken(&parser, "a ( is missing");
    return regex;
}
