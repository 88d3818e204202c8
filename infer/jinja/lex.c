/* The lexer. A template is literal text with islands of code: {{ output }}, {% tags %} and {#
 * comments #}. Text becomes one token, and code becomes names, numbers, strings and signs. White
 * space around an island is trimmed here, so the parser never sees those rules. */
#include "infer/jinja/lex.h"

#include <stdlib.h>

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdefABCDEF"

struct lexer {
    struct jinja_run *run;
    jinja_text source;
    size_t at;
    struct jinja_token *tokens;
    size_t n_tokens, capacity;
};

static int32_t peek(const struct lexer *lexer, size_t ahead)
{
    return jinja_at(lexer->source, lexer->at + ahead);
}

static void advance_to(struct lexer *lexer, size_t end)
{
    for (; lexer->at < end; lexer->at++)
        lexer->run->line += peek(lexer, 0) == '\n';
}

static size_t after_blanks(const struct lexer *lexer, size_t at)
{
    while (jinja_is_space(jinja_at(lexer->source, at)))
        at++;
    return at;
}

/* Make a token of the source up to `end`. */
static struct jinja_token *emit(struct lexer *lexer, enum jinja_token_kind kind, size_t end)
{
    lexer->tokens = jinja_reserve(lexer->run, lexer->tokens, lexer->n_tokens, &lexer->capacity,
                                  lexer->n_tokens + 1, sizeof *lexer->tokens);
    struct jinja_token *token = &lexer->tokens[lexer->n_tokens++];
    *token = (struct jinja_token){.kind = kind,
                                  .line = lexer->run->line,
                                  .source = jinja_part(lexer->source, lexer->at, end)};
    advance_to(lexer, end);
    return token;
}

/* Emit the text before the {{, {% or {# at `opening`, less the white space that this takes. */
static void emit_data(struct lexer *lexer, size_t opening)
{
    jinja_text source = lexer->source;
    int32_t sign = jinja_at(source, opening + 2);
    size_t end = opening;
    while (end > lexer->at && jinja_is_space(jinja_at(source, end - 1)) &&
           (sign == '-' || jinja_at(source, end - 1) != '\n'))
        end--;
    bool is_indentation = end == 0 || jinja_at(source, end - 1) == '\n';
    bool is_block = jinja_is_among(jinja_at(source, opening + 1), "%#");
    if (sign != '-' && (sign == '+' || !is_block || !is_indentation))
        end = opening;
    if (end > lexer->at)
        emit(lexer, LEX_DATA, end);
    advance_to(lexer, opening);
}

static size_t after_opening(const struct lexer *lexer, size_t opening)
{
    return opening + 2 + jinja_is_among(jinja_at(lexer->source, opening + 2), "-+");
}

/* If `closing` is at `at`, with or without a sign: where it ends, with the white space that it
 * takes. Otherwise 0. */
static size_t after_closing(const struct lexer *lexer, size_t at, const char *closing)
{
    bool is_block = closing[0] != '}';
    int32_t sign = jinja_at(lexer->source, at);
    if (jinja_has_at(lexer->source, at, closing))
        return at + 2 + (is_block && jinja_at(lexer->source, at + 2) == '\n');
    if (!jinja_has_at(lexer->source, at + 1, closing))
        return 0;
    return sign == '-' ? after_blanks(lexer, at + 3) : sign == '+' && is_block ? at + 3 : 0;
}

/* If a tag with nothing but `name` opens at `opening`: where it ends. Otherwise 0. */
static size_t after_bare_tag(const struct lexer *lexer, size_t opening, const char *name)
{
    if (!jinja_has_at(lexer->source, opening, "{%"))
        return 0;
    size_t at = after_blanks(lexer, after_opening(lexer, opening));
    if (!jinja_has_at(lexer->source, at, name))
        return 0;
    return after_closing(lexer, after_blanks(lexer, at + strlen(name)), "%}");
}

static void lex_raw(struct lexer *lexer, size_t start)
{
    /* Jinja does not trim the newline after {% raw %}. */
    if (jinja_has_at(lexer->source, start - 3, "%}\n") && jinja_at(lexer->source, start - 4) != '-')
        start--;
    size_t at = start, end;
    for (; !(end = after_bare_tag(lexer, at, "endraw")); at++)
        if (at >= lexer->source.length)
            jinja_fail(lexer->run, "'raw' has no 'endraw'");
    advance_to(lexer, start);
    emit_data(lexer, at);
    advance_to(lexer, end);
}

static void lex_comment(struct lexer *lexer)
{
    size_t end;
    for (size_t at = after_opening(lexer, lexer->at); !(end = after_closing(lexer, at, "#}")); at++)
        if (at >= lexer->source.length)
            jinja_fail(lexer->run, "the comment has no closing '#}'");
    advance_to(lexer, end);
}

/* Single underscores may stand between digits. */
static size_t after_digits(const struct lexer *lexer, size_t at, const char *digits)
{
    while (
        jinja_is_among(jinja_at(lexer->source, at + (jinja_at(lexer->source, at) == '_')), digits))
        at++;
    return at;
}

static size_t after_fraction(const struct lexer *lexer, size_t at)
{
    jinja_text source = lexer->source;
    if (jinja_at(source, at) == '.' && jinja_is_among(jinja_at(source, at + 1), DIGITS))
        at = after_digits(lexer, at + 1, DIGITS);
    size_t exponent = at + 1 + jinja_is_among(jinja_at(source, at + 1), "+-");
    if (jinja_is_among(jinja_at(source, at), "eE") &&
        jinja_is_among(jinja_at(source, exponent), DIGITS))
        at = after_digits(lexer, exponent, DIGITS);
    return at;
}

static void lex_number(struct lexer *lexer)
{
    int32_t mark = peek(lexer, 0) == '0' ? peek(lexer, 1) | 0x20 : 0;
    int base = mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
    size_t start = lexer->at + (base == 10 ? 0 : 2);
    size_t whole_end = after_digits(lexer, start, base == 16 ? HEX_DIGITS : DIGITS);
    /* In a.0.1 these are two indexes. */
    bool is_whole = base != 10 || jinja_at(lexer->source, lexer->at - 1) == '.';
    size_t end = is_whole ? whole_end : after_fraction(lexer, whole_end);

    char *digits = jinja_allocate(lexer->run, end - start + 1, 1), *rest = digits;
    for (size_t at = start; at < end; at++)
        if (jinja_at(lexer->source, at) != '_')
            *rest++ = (char)jinja_at(lexer->source, at);
    errno = 0;
    jinja_value value = end > whole_end ? jinja_float(strtod(digits, &rest))
                                        : jinja_int(strtoll(digits, &rest, base));
    if (value.kind == JINJA_INT &&
        (errno || *rest || rest == digits || (base == 10 && digits[0] == '0' && value.integer)))
        jinja_fail(lexer->run, "%s is not an integer of 64 bits",
                   jinja_quote(lexer->run, jinja_part(lexer->source, lexer->at, end)));
    emit(lexer, LEX_CONSTANT, end)->value = value;
}

/* Read what follows a backslash, and return where it ends. */
static size_t lex_escape(struct lexer *lexer, size_t at, struct jinja_builder *out)
{
    static const char letters[] = "\\'\"abfnrtv", meanings[] = "\\'\"\a\b\f\n\r\t\v";
    int32_t letter = jinja_at(lexer->source, at);
    bool is_octal = jinja_is_among(letter, "01234567");
    if (letter == '\n')
        return at + 1;
    if (jinja_is_among(letter, letters)) {
        jinja_put_char(lexer->run, out, (uint32_t)meanings[strchr(letters, letter) - letters]);
        return at + 1;
    }
    if (!is_octal && !jinja_is_among(letter, "xuUN")) {
        jinja_put_char(lexer->run, out, '\\');
        return at;
    }
    size_t n_wanted = is_octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8, n_digits = 0;
    char digits[9] = "";
    for (at += !is_octal; n_digits < n_wanted; at++) {
        if (!jinja_is_among(jinja_at(lexer->source, at), is_octal ? "01234567" : HEX_DIGITS))
            break;
        digits[n_digits++] = (char)jinja_at(lexer->source, at);
    }
    unsigned long code = strtoul(digits, NULL, is_octal ? 8 : 16);
    if ((!is_octal && n_digits < n_wanted) || code >= JINJA_RAW_BYTE || letter == 'N')
        jinja_fail(lexer->run, "the string has a bad \\%c escape", letter);
    jinja_put_char(lexer->run, out, (uint32_t)code);
    return at;
}

static void lex_string(struct lexer *lexer)
{
    struct jinja_builder out = {0};
    size_t at = lexer->at + 1;
    for (int32_t code; (code = jinja_at(lexer->source, at++)) != peek(lexer, 0);) {
        if (code < 0)
            jinja_fail(lexer->run, "the string has no closing quote");
        if (code == '\\')
            at = lex_escape(lexer, at, &out);
        else
            jinja_put_char(lexer->run, &out, (uint32_t)code);
    }
    emit(lexer, LEX_CONSTANT, at)->value = jinja_string(jinja_built(&out));
}

static void lex_sign(struct lexer *lexer)
{
    int32_t first = peek(lexer, 0), second = peek(lexer, 1);
    bool is_double = (jinja_is_among(first, "/*") && second == first) ||
                     (jinja_is_among(first, "=!<>") && second == '=');
    if (!is_double && !jinja_is_among(first, "+-/*%~[](){}<>=.:|,;"))
        jinja_fail(lexer->run, "unexpected character %s",
                   jinja_quote(lexer->run, jinja_part(lexer->source, lexer->at, lexer->at + 1)));
    emit(lexer, LEX_SIGN, lexer->at + 1 + is_double);
}

static void lex_tag(struct lexer *lexer, enum jinja_token_kind opening, const char *closing)
{
    emit(lexer, opening, after_opening(lexer, lexer->at));
    /* Within a dict, }} is two braces. */
    for (size_t n_braces = 0;;) {
        advance_to(lexer, after_blanks(lexer, lexer->at));
        int32_t code = peek(lexer, 0);
        size_t end = n_braces ? 0 : after_closing(lexer, lexer->at, closing);
        if (code < 0)
            return;
        if (end) {
            emit(lexer, LEX_CLOSE, end)->source = jinja_literal(lexer->run, closing).text;
            return;
        }
        if (jinja_is_among(code, DIGITS)) {
            lex_number(lexer);
        } else if (jinja_is_among(code, "'\"")) {
            lex_string(lexer);
        } else if (code == '_' || jinja_is_letter(code)) {
            while (peek(lexer, end) == '_' || jinja_is_alphanumeric(peek(lexer, end)))
                end++;
            emit(lexer, LEX_NAME, lexer->at + end);
        } else {
            n_braces = n_braces + (code == '{') - (code == '}' && n_braces);
            lex_sign(lexer);
        }
    }
}

/* Every kind of line end becomes LF, and the last is dropped. */
static jinja_text normalize(struct jinja_run *run, jinja_text text)
{
    struct jinja_builder out = {0};
    for (size_t at = 0; at < text.length; at++)
        if (!jinja_has_at(text, at, "\r\n"))
            jinja_put_char(run, &out, text.chars[at] == '\r' ? '\n' : text.chars[at]);
    out.length -= jinja_at(jinja_built(&out), out.length - 1) == '\n';
    return jinja_built(&out);
}

const struct jinja_token *jinja_lex(struct jinja_run *run, struct gguf_str source)
{
    struct lexer lexer = {.run = run, .source = normalize(run, jinja_decode(run, source, 0))};
    run->line = 1;
    for (size_t at = 0; at < lexer.source.length;) {
        int32_t second = jinja_at(lexer.source, at + 1);
        if (jinja_at(lexer.source, at) != '{' || !jinja_is_among(second, "{%#")) {
            at++;
            continue;
        }
        emit_data(&lexer, at);
        size_t raw_start = after_bare_tag(&lexer, at, "raw");
        if (raw_start)
            lex_raw(&lexer, raw_start);
        else if (second == '#')
            lex_comment(&lexer);
        else
            lex_tag(&lexer, second == '%' ? LEX_OPEN_TAG : LEX_OPEN_OUTPUT,
                    second == '%' ? "%}" : "}}");
        at = lexer.at;
    }
    emit_data(&lexer, lexer.source.length);
    emit(&lexer, LEX_END, lexer.at);
    return lexer.tokens;
}
