/* We follow the brackets and commas, and jansson judges and decodes strings and numbers. */
#include "gguf/text/json_text.h"

#include <stdio.h>

#include "gguf/text/lines.h"

enum {
    MAX_DEPTH = 2048
};

static bool is_blank(char byte)
{
    return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

static bool is_punctuation(char byte)
{
    return byte == ',' || byte == ':' || byte == '[' || byte == ']' || byte == '{' || byte == '}';
}

struct gguf_str gguf_json_token(struct gguf_str *rest)
{
    const char *bytes = rest->bytes;
    size_t n_bytes = rest->n_bytes, start = 0;
    while (start < n_bytes && is_blank(bytes[start]))
        start++;
    size_t end = start + 1;
    if (start < n_bytes && bytes[start] == '"') {
        while (end < n_bytes && bytes[end] != '"')
            end += bytes[end] == '\\' ? 2 : 1;
        end++;
    } else if (start < n_bytes && !is_punctuation(bytes[start])) {
        while (end < n_bytes && !is_blank(bytes[end]) && !is_punctuation(bytes[end]) &&
               bytes[end] != '"')
            end++;
    }
    end = GGUF_MIN(end, n_bytes);
    *rest = (struct gguf_str){bytes + end, n_bytes - end};
    return (struct gguf_str){bytes + start, end - start};
}

static json_t *decode(struct gguf_str token, json_error_t *error)
{
    return json_loadb(token.bytes, token.n_bytes,
                      JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, error);
}

struct checker {
    struct gguf_str text;
    bool is_file;
    bool is_pythons;
    struct gguf_str token; /* the next to be judged */
    struct gguf_str rest;
    struct gguf_error *err;
};

static void advance(struct checker *checker)
{
    checker->token = gguf_json_token(&checker->rest);
}

static bool accept(struct checker *checker, char mark)
{
    bool is_there = gguf_json_starts(checker->token, mark);
    if (is_there)
        advance(checker);
    return is_there;
}

static const char *remedy_for(enum json_error_code code)
{
    switch (code) {
    case json_error_invalid_utf8:
        return "save the text as UTF-8";
    case json_error_premature_end_of_input:
        return "the text stops too soon: close every quote and bracket";
    case json_error_stack_overflow:
        return "nest it less deeply";
    default:
        return "mend it; JSON has no comments, final commas or single quotes";
    }
}

/* The fault is in the token's first n_read bytes. */
static int fail_at(const struct checker *checker, size_t n_read, enum json_error_code code,
                   const char *cause)
{
    size_t number = 1, column = 0;
    for (const char *at = checker->text.bytes; at < checker->token.bytes + n_read; at++) {
        number += *at == '\n';
        column = *at == '\n' ? 0 : column + ((*at & 0xC0) != 0x80);
    }
    char line[32] = "";
    if (checker->is_file)
        snprintf(line, sizeof line, "line %zu, ", number);
    return gguf_fail(checker->err, -EBADMSG, "bad JSON at %scolumn %zu: %s; %s", line, column,
                     cause, remedy_for(code));
}

static int fail_expecting(const struct checker *checker, const char *expected)
{
    bool has_ended = checker->token.n_bytes == 0;
    struct gguf_error cause;
    gguf_error_set(&cause, "%s expected near %s", expected,
                   has_ended ? "the end" : gguf_quote(checker->token).text);
    return fail_at(checker, !has_ended,
                   has_ended ? json_error_premature_end_of_input : json_error_invalid_syntax,
                   cause.message);
}

/* Most of a vocabulary is such strings, and a call of jansson for each is slow. */
static bool is_plain_string(struct gguf_str token)
{
    if (token.n_bytes < 2 || token.bytes[0] != '"' || token.bytes[token.n_bytes - 1] != '"')
        return false;
    for (size_t i = 0; i < token.n_bytes; i++)
        if ((unsigned char)token.bytes[i] < ' ' || token.bytes[i] == '\\')
            return false;
    return gguf_is_utf8(token);
}

/* The same goes for its ids. */
static bool is_plain_count(struct gguf_str token)
{
    for (size_t i = 0; i < token.n_bytes; i++)
        if (token.bytes[i] < (i == 0 ? '1' : '0') || token.bytes[i] > '9')
            return false;
    return token.n_bytes > 0 && token.n_bytes < 20;
}

static bool is_not_finite(struct gguf_str token)
{
    return gguf_str_is(token, "NaN") || gguf_str_is(token, "Infinity") ||
           gguf_str_is(token, "-Infinity");
}

static int check_scalar(struct checker *checker)
{
    if (is_plain_string(checker->token) || is_plain_count(checker->token) ||
        (checker->is_pythons && is_not_finite(checker->token))) {
        advance(checker);
        return 0;
    }
    json_error_t error;
    errno = 0; /* jansson may blame the text when it runs out of memory */
    json_t *json = decode(checker->token, &error);
    if (!json)
        return errno == ENOMEM
                   ? gguf_fail_memory(checker->err)
                   : fail_at(checker, error.position, json_error_code(&error), error.text);
    json_decref(json);
    advance(checker);
    return 0;
}

static int check_name(struct checker *checker)
{
    if (!gguf_json_starts(checker->token, '"'))
        return fail_expecting(checker, "a name in double quotes");
    int rc = check_scalar(checker);
    return rc < 0 || accept(checker, ':') ? rc : fail_expecting(checker, "':'");
}

static int check_value(struct checker *checker, unsigned depth)
{
    if (!gguf_json_opens(checker->token))
        return check_scalar(checker);
    if (depth == MAX_DEPTH)
        return fail_at(checker, 1, json_error_stack_overflow, "maximum depth reached");
    bool is_object = gguf_json_starts(checker->token, '{');
    char closer = is_object ? '}' : ']';
    advance(checker);
    if (accept(checker, closer))
        return 0;
    do {
        int rc = is_object ? check_name(checker) : 0;
        if (rc < 0 || (rc = check_value(checker, depth + 1)) < 0)
            return rc;
    } while (accept(checker, ','));
    return accept(checker, closer)
               ? 0
               : fail_expecting(checker, is_object ? "',' or '}'" : "',' or ']'");
}

static int validate(struct gguf_str *text, bool is_file, bool is_pythons, struct gguf_error *err)
{
    struct checker checker = {*text, is_file, is_pythons, .rest = *text, .err = err};
    advance(&checker);
    int rc = check_value(&checker, 0);
    if (rc == 0 && checker.token.n_bytes > 0)
        rc = fail_expecting(&checker, "the end");
    *text = gguf_str_trim(*text);
    return rc;
}

int gguf_json_validate(struct gguf_str *text, bool is_file, struct gguf_error *err)
{
    return validate(text, is_file, false, err);
}

int gguf_json_validate_pythons(struct gguf_str *text, struct gguf_error *err)
{
    return validate(text, true, true, err);
}

bool gguf_json_next(struct gguf_str *rest, struct gguf_str *item)
{
    gguf_json_token(rest); /* the bracket, comma or colon before it */
    *item = gguf_json_token(rest);
    for (size_t depth = gguf_json_opens(*item); depth > 0;) {
        struct gguf_str token = gguf_json_token(rest);
        depth = depth + gguf_json_opens(token) - gguf_json_closes(token);
    }
    item->n_bytes = rest->bytes - item->bytes;
    return item->n_bytes > 0 && !gguf_json_closes(*item);
}

int gguf_json_number(struct gguf_str json, double *out, struct gguf_error *err)
{
    json_t *number = decode(json, NULL);
    if (!number)
        return gguf_fail_memory(err);
    *out = json_number_value(number);
    json_decref(number);
    return 0;
}

void gguf_json_unquote(struct gguf_str json, struct gguf_buf *bytes)
{
    if (!memchr(json.bytes, '\\', json.n_bytes)) {
        gguf_buf_append(bytes, json.bytes + 1, json.n_bytes - 2);
        return;
    }
    json_t *string = decode(json, NULL);
    bytes->failed |= !string;
    gguf_buf_append(bytes, json_string_value(string), json_string_length(string));
    json_decref(string);
}

bool gguf_json_seems_whole(struct gguf_str text)
{
    struct gguf_str rest = gguf_str_trim(text);
    if (!gguf_str_ends(text, "\n") && !gguf_str_ends(rest, "}"))
        return false;
    ptrdiff_t depth = 0;
    for (struct gguf_str token; (token = gguf_json_token(&rest)).n_bytes > 0;)
        depth += gguf_json_opens(token) - gguf_json_closes(token);
    return depth <= 0;
}

static int append_chunk(const char *bytes, size_t n_bytes, void *text)
{
    gguf_buf_append(text, bytes, n_bytes);
    return 0;
}

void gguf_json_dump(struct gguf_buf *text, const json_t *value, size_t flags)
{
    if (!value || json_dump_callback(value, append_chunk, text, flags | JSON_ENCODE_ANY) < 0)
        text->failed = true;
}
