/* Prints, reads and checks the text of a key's file. */
#include "gguf/text/text.h"

#include "gguf/keys.h"
#include "gguf/text/json.h"
#include "gguf/text/json_value.h"
#include "gguf/text/lines.h"
#include "gguf/text/scalar.h"

/* Leaves room for blanks, and bounds the cost of checking a number again after each write. */
enum {
    MAX_SCALAR_TEXT_BYTES = 4 * GGUF_MAX_SCALAR_BYTES
};

static bool is_string(struct gguf_form form)
{
    return gguf_form_type(form) == GGUF_VALUE_STRING;
}

static bool is_array(struct gguf_form form)
{
    return gguf_form_type(form) == GGUF_VALUE_ARRAY;
}

static void render_line(const struct gguf_value *value, struct gguf_form form,
                        struct gguf_buf *text)
{
    struct gguf_str string;
    if (gguf_value_string(value, &string))
        gguf_line_escape_value(text, string);
    else if (is_array(form))
        gguf_json_put_value(text, value, form, NULL);
    else
        gguf_buf_puts(text, gguf_scalar_render(value->type, gguf_value_bits(value)).text);
    gguf_buf_putc(text, '\n');
}

void gguf_text_render(const struct gguf_value *value, struct gguf_buf *text)
{
    struct gguf_form form = gguf_form_of(value);
    struct gguf_str string;
    struct gguf_array array;
    if (gguf_value_string(value, &string)) {
        gguf_buf_put(text, string);
        gguf_buf_putc(text, '\n');
    } else if (gguf_value_array(value, &array)) {
        for (struct gguf_value element; gguf_array_next(&array, &element);)
            render_line(&element, gguf_form_element(form), text);
    } else {
        render_line(value, form, text);
    }
}

void gguf_text_type(const struct gguf_value *value, struct gguf_buf *text)
{
    gguf_buf_puts(text, gguf_form_name(gguf_form_of(value)).text);
}

static bool is_blank(struct gguf_str text)
{
    return gguf_scalar_trim(text).n_bytes == 0;
}

static int parse_line(struct gguf_form form, struct gguf_str line, struct gguf_buf *payload,
                      struct gguf_error *err)
{
    /* Taken as text, the line ends of a Mac spreadsheet would join all elements into one. */
    if (is_string(form) && memchr(line.bytes, '\r', line.n_bytes))
        return gguf_fail(err, -EBADMSG,
                         "it holds a bare carriage return; end lines with LF or CRLF, and write "
                         "\\r for the character");
    if (is_string(form))
        return gguf_line_put_string(payload, line, err);
    if (is_array(form)) {
        if (line.n_bytes > GGUF_MAX_JSON_BYTES)
            return gguf_fail(err, -EFBIG, "it is longer than %zu MiB; split the array",
                             GGUF_MAX_JSON_BYTES >> 20);
        int rc = gguf_json_validate(&line, false, err);
        return rc < 0 ? rc : gguf_json_read_value(line, form, 1, payload, err);
    }
    if (line.n_bytes > MAX_SCALAR_TEXT_BYTES)
        return gguf_fail(err, -EBADMSG, "%s is too long for a %s; write one value",
                         gguf_quote(line).text, gguf_form_name(form).text);
    uint64_t bits;
    int rc = gguf_scalar_parse(form.leaf, line, &bits, err);
    if (rc == 0)
        gguf_put_bits(payload, form.leaf, bits);
    return rc;
}

/* Add the number of the line that starts at `line` to the message. */
static int fail_at(struct gguf_str text, const char *line, int code, struct gguf_error *err)
{
    size_t number = 1;
    for (const char *at = text.bytes; at < line; at++)
        number += *at == '\n';
    return gguf_fail(err, code, "line %zu: %s", number, err->message);
}

/* Append the elements on `lines`, a part of `text`. Blank lines at the end hold no number. Others
 * are refused, since skipping them would renumber the elements after them. */
static int parse_lines(struct gguf_form element, struct gguf_str text, struct gguf_str lines,
                       struct gguf_buf *payload, uint64_t *n_elements, struct gguf_error *err)
{
    const char *blank_line = NULL;
    for (struct gguf_str line; gguf_line_next(&lines, &line);) {
        if (!is_string(element) && is_blank(line)) {
            blank_line = line.bytes;
            continue;
        }
        if (blank_line)
            return fail_at(text, blank_line,
                           gguf_fail(err, -EBADMSG, "it is blank; remove it or give it a value"),
                           err);
        int rc = parse_line(element, line, payload, err);
        if (rc < 0)
            return fail_at(text, line.bytes, rc, err);
        ++*n_elements;
    }
    return 0;
}

static int parse_array(struct gguf_form element, struct gguf_str text, struct gguf_buf *payload,
                       struct gguf_error *err)
{
    gguf_put_array_start(payload, gguf_form_type(element), 0);
    size_t count_at = payload->n_bytes - sizeof(uint64_t);
    uint64_t n_elements = 0;
    int rc = parse_lines(element, text, text, payload, &n_elements, err);
    if (rc == 0 && !payload->failed)
        gguf_store_uint(payload->bytes + count_at, n_elements, sizeof(uint64_t), GGUF_LITTLE);
    return rc;
}

int gguf_text_parse_as(struct gguf_form form, struct gguf_str text, struct gguf_buf *payload,
                       struct gguf_error *err)
{
    if (form.depth > 0)
        return parse_array(gguf_form_element(form), text, payload, err);
    if (!is_string(form))
        return parse_line(form, text, payload, err);
    gguf_put_string(payload, gguf_line_chomp(text));
    return 0;
}

static bool has_several_lines(struct gguf_str text)
{
    text = gguf_str_trim(text);
    return memchr(text.bytes, '\n', text.n_bytes) != NULL;
}

static struct gguf_form new_form(struct gguf_str name, struct gguf_str text)
{
    const struct gguf_known_key *known = gguf_key_find(name);
    gguf_lines_start(&text, NULL);
    if (!known)
        return (struct gguf_form){gguf_scalar_guess(text), 0};
    return known->per_layer.depth > 0 && has_several_lines(text) ? known->per_layer : known->form;
}

/* Only a string can lose something on its way through text: a final CR, or a leading mark. */
static bool is_unchanged_string(const struct gguf_value *old, struct gguf_str text)
{
    struct gguf_str string;
    return gguf_value_string(old, &string) && gguf_str_ends(text, "\n") &&
           gguf_str_equal(string, (struct gguf_str){text.bytes, text.n_bytes - 1});
}

static int name_key(struct gguf_str name, int code, struct gguf_error *err)
{
    return code < 0 ? gguf_fail(err, code, "key %s: %s", gguf_quote(name).text, err->message) : 0;
}

int gguf_text_parse_form(struct gguf_str name, struct gguf_form form, struct gguf_str text,
                         struct gguf_owned_value *out, struct gguf_error *err)
{
    int rc = gguf_lines_start(&text, err);
    if (rc == 0)
        rc = gguf_text_parse_as(form, text, &out->storage, err);
    out->value = (struct gguf_value){gguf_form_type(form), gguf_buf_str(&out->storage)};
    return name_key(name, rc < 0 ? rc : gguf_buf_check(&out->storage, err), err);
}

int gguf_text_parse(struct gguf_str name, const struct gguf_value *old, struct gguf_str text,
                    struct gguf_owned_value *out, struct gguf_error *err)
{
    if (is_unchanged_string(old, text)) {
        gguf_buf_put(&out->storage, old->payload);
        out->value = (struct gguf_value){old->type, gguf_buf_str(&out->storage)};
        return gguf_buf_check(&out->storage, err);
    }
    return gguf_text_parse_form(name, old ? gguf_form_of(old) : new_form(name, text), text, out,
                                err);
}

/* Where the line that holds byte `offset` starts. */
static size_t line_start(struct gguf_str text, size_t offset)
{
    const char *newline = memrchr(text.bytes, '\n', offset);
    return newline ? (size_t)(newline + 1 - text.bytes) : 0;
}

/* The lines that this write finished. */
static int check_new_lines(struct gguf_form element, struct gguf_str text, size_t n_checked,
                           struct gguf_buf *scratch, struct gguf_error *err)
{
    const char *last = memrchr(text.bytes + n_checked, '\n', text.n_bytes - n_checked);
    if (!last)
        return 0;
    size_t start = line_start(text, n_checked);
    if (start > 0 && !is_string(element))
        start = line_start(text, start - 1); /* which may be blank */
    struct gguf_str lines = {text.bytes + start, last + 1 - text.bytes - start};
    return parse_lines(element, text, lines, scratch, &(uint64_t){0}, err);
}

/* A number with no newline after it yet. Where a stream was cut, more digits or an exponent may
 * bring it into range; a lone value, though, comes in one write. */
static int check_open_number(struct gguf_form form, struct gguf_str line, bool is_in_array,
                             struct gguf_buf *scratch, struct gguf_error *err)
{
    if (line.n_bytes <= MAX_SCALAR_TEXT_BYTES && gguf_scalar_is_unfinished(form.leaf, line))
        return 0;
    int rc = parse_line(form, line, scratch, err);
    return rc == -ERANGE && is_in_array ? 0 : rc;
}

static int check_draft(struct gguf_form form, struct gguf_str text, size_t n_checked,
                       struct gguf_buf *scratch, struct gguf_error *err)
{
    if (is_string(form))
        return 0;
    if (form.depth == 0)
        return gguf_str_ends(text, "\n") ? parse_line(form, text, scratch, err)
                                         : check_open_number(form, text, false, scratch, err);
    struct gguf_form element = gguf_form_element(form);
    int rc = check_new_lines(element, text, n_checked, scratch, err);
    if (rc < 0 || is_string(element) || is_array(element))
        return rc;
    size_t start = line_start(text, text.n_bytes);
    struct gguf_str line = {text.bytes + start, text.n_bytes - start};
    rc = check_open_number(element, line, true, scratch, err);
    return rc < 0 ? fail_at(text, line.bytes, rc, err) : 0;
}

/* Whether the draft opens as the old string does, which excuses it if it looks like UTF-16. */
static bool opens_like(const struct gguf_value *old, struct gguf_str draft)
{
    struct gguf_str string;
    return gguf_value_string(old, &string) && string.n_bytes >= 2 && draft.n_bytes >= 2 &&
           memcmp(string.bytes, draft.bytes, 2) == 0;
}

int gguf_text_check_form(struct gguf_str name, struct gguf_form form, struct gguf_str draft,
                         size_t n_checked, struct gguf_error *err)
{
    if (gguf_lines_may_be_mark(draft))
        return 0;
    struct gguf_str text = draft;
    struct gguf_buf scratch = {0};
    int rc = gguf_lines_start(&text, err);
    n_checked -= GGUF_MIN(n_checked, draft.n_bytes - text.n_bytes);
    if (rc == 0)
        rc = check_draft(form, text, n_checked, &scratch, err);
    gguf_buf_free(&scratch);
    return name_key(name, rc, err);
}

int gguf_text_check(struct gguf_str name, const struct gguf_value *old, struct gguf_str draft,
                    size_t n_checked, struct gguf_error *err)
{
    const struct gguf_known_key *known = old ? NULL : gguf_key_find(name);
    /* Any text makes an unknown key. */
    if ((!old && !known) || opens_like(old, draft))
        return 0;
    int rc =
        gguf_text_check_form(name, old ? gguf_form_of(old) : known->form, draft, n_checked, err);
    /* One line may be the first of several. */
    struct gguf_str text = draft;
    if (rc < 0 && known && known->per_layer.depth > 0 && gguf_lines_start(&text, NULL) == 0 &&
        !is_blank(text) && !gguf_str_starts(gguf_str_trim(text), "-"))
        rc = gguf_text_check_form(name, known->per_layer, draft, n_checked, err);
    return rc;
}
