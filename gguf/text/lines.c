/* Splits saved text into lines, and escapes bytes so that they fit on one. */
#include "gguf/text/lines.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#define MARK "\xef\xbb\xbf"

static struct gguf_str after(struct gguf_str text, size_t n_bytes)
{
    return (struct gguf_str){text.bytes + n_bytes, text.n_bytes - n_bytes};
}

struct gguf_str gguf_skip_mark(struct gguf_str text)
{
    return gguf_str_starts(text, MARK) ? after(text, strlen(MARK)) : text;
}

int gguf_lines_start(struct gguf_str *text, struct gguf_error *err)
{
    bool has_wide_mark = gguf_str_starts(*text, "\xff\xfe") || gguf_str_starts(*text, "\xfe\xff");
    if (has_wide_mark && memchr(text->bytes, 0, text->n_bytes))
        return gguf_fail(err, -EBADMSG,
                         "the text is UTF-16; save it as UTF-8, or pass it through "
                         "`iconv -f UTF-16 -t UTF-8`");
    *text = gguf_skip_mark(*text);
    return 0;
}

bool gguf_lines_may_be_mark(struct gguf_str text)
{
    return text.n_bytes <= strlen(MARK) &&
           gguf_str_equal(text, (struct gguf_str){MARK, text.n_bytes});
}

struct gguf_str gguf_line_chomp(struct gguf_str text)
{
    text.n_bytes -= gguf_str_ends(text, "\r\n") ? 2 : gguf_str_ends(text, "\n");
    return text;
}

bool gguf_line_next(struct gguf_str *rest, struct gguf_str *line)
{
    if (rest->n_bytes == 0)
        return false;
    const char *end = memchr(rest->bytes, '\n', rest->n_bytes);
    size_t n_bytes = end ? (size_t)(end + 1 - rest->bytes) : rest->n_bytes;
    *line = gguf_line_chomp((struct gguf_str){rest->bytes, n_bytes});
    *rest = after(*rest, n_bytes);
    return true;
}

static void escape(struct gguf_buf *line, struct gguf_str bytes,
                   void (*put)(struct gguf_buf *, struct gguf_str))
{
    if (gguf_str_starts(bytes, MARK)) {
        gguf_buf_puts(line, "\\xef\\xbb\\xbf");
        bytes = after(bytes, strlen(MARK));
    }
    bool ends_in_blank = gguf_str_ends(bytes, " ");
    bytes.n_bytes -= ends_in_blank;
    put(line, bytes);
    if (ends_in_blank)
        gguf_buf_puts(line, "\\x20");
}

void gguf_line_escape(struct gguf_buf *line, struct gguf_str bytes)
{
    escape(line, bytes, gguf_buf_put_escaped);
}

void gguf_line_escape_value(struct gguf_buf *line, struct gguf_str bytes)
{
    escape(line, bytes, gguf_buf_put_escaped_value);
}

/* The length of the escape that `text` starts with, or 0 if it is none. */
static size_t read_escape(struct gguf_str text, char *byte)
{
    static const char letters[] = {'\\', 'n', 'r', 't'}, meanings[] = {'\\', '\n', '\r', '\t'};
    const unsigned char *at = (const unsigned char *)text.bytes;
    const char *letter = text.n_bytes >= 2 ? memchr(letters, at[1], sizeof letters) : NULL;
    if (letter) {
        *byte = meanings[letter - letters];
        return 2;
    }
    if (text.n_bytes < 4 || at[1] != 'x' || !isxdigit(at[2]) || !isxdigit(at[3]))
        return 0;
    *byte = (char)strtol((const char[]){text.bytes[2], text.bytes[3], 0}, NULL, 16);
    return 4;
}

int gguf_line_unescape(struct gguf_buf *bytes, struct gguf_str line, struct gguf_error *err)
{
    struct gguf_str rest = line;
    for (const char *slash; (slash = memchr(rest.bytes, '\\', rest.n_bytes));) {
        gguf_buf_append(bytes, rest.bytes, slash - rest.bytes);
        rest = after(rest, slash - rest.bytes);
        char byte;
        size_t n_bytes = read_escape(rest, &byte);
        if (n_bytes == 0)
            return gguf_fail(err, -EBADMSG,
                             "a backslash must start \\\\, \\n, \\r, \\t or \\xNN; write two for a "
                             "backslash itself");
        gguf_buf_putc(bytes, byte);
        rest = after(rest, n_bytes);
    }
    gguf_buf_put(bytes, rest);
    return 0;
}

int gguf_line_put_string(struct gguf_buf *payload, struct gguf_str line, struct gguf_error *err)
{
    size_t length_at = payload->n_bytes;
    gguf_buf_grow(payload, sizeof(uint64_t));
    size_t start = payload->n_bytes;
    int rc = gguf_line_unescape(payload, line, err);
    if (rc == 0 && !payload->failed)
        gguf_store_uint(payload->bytes + length_at, payload->n_bytes - start, sizeof(uint64_t),
                        GGUF_LITTLE);
    return rc;
}

size_t gguf_valid_utf8_bytes(struct gguf_str text)
{
    size_t at = 0;
    while (at < text.n_bytes) {
        utf8proc_int32_t code;
        utf8proc_ssize_t n = utf8proc_iterate((const uint8_t *)text.bytes + at,
                                              (utf8proc_ssize_t)(text.n_bytes - at), &code);
        if (n <= 0)
            break;
        at += (size_t)n;
    }
    return at;
}

bool gguf_is_utf8(struct gguf_str text)
{
    return gguf_valid_utf8_bytes(text) == text.n_bytes;
}
