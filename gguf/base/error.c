/* Error messages, and the escaping that keeps foreign text harmless in them. */
#include "gguf/base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

bool gguf_is_control(int32_t code_point)
{
    /* Bidi_Control, and with U+2028 and U+2029 the separators of lines and paragraphs. */
    return utf8proc_category(code_point) == UTF8PROC_CATEGORY_CC || code_point == 0x061C ||
           code_point == 0x200E || code_point == 0x200F ||
           (code_point >= 0x2028 && code_point <= 0x202E) ||
           (code_point >= 0x2066 && code_point <= 0x2069);
}

size_t gguf_first_character(struct gguf_str text, int32_t *code_point)
{
    utf8proc_ssize_t n_bytes = utf8proc_iterate((const utf8proc_uint8_t *)text.bytes,
                                                GGUF_MIN(text.n_bytes, 4), code_point);
    return n_bytes > 0 ? n_bytes : 0;
}

size_t gguf_plain_bytes(struct gguf_str text)
{
    size_t n_bytes = 0;
    for (; n_bytes < text.n_bytes; n_bytes++) {
        char byte = text.bytes[n_bytes];
        if (byte < ' ' || byte > '~' || byte == '\\' || byte == '/' || byte == '%')
            break;
    }
    return n_bytes;
}

enum role {
    MESSAGE, /* backslashes stay: quoted names and wrapped messages are escaped already */
    NAME,
    VALUE,
};

/* The length of the character that starts `text`, or 0 if its first byte needs an escape. */
static size_t plain_length(struct gguf_str text, enum role role)
{
    int32_t code_point;
    size_t n_bytes = gguf_first_character(text, &code_point);
    if (n_bytes == 0 || (code_point == '\\' && role != MESSAGE))
        return 0;
    bool is_control = role == VALUE ? utf8proc_category(code_point) == UTF8PROC_CATEGORY_CC
                                    : gguf_is_control(code_point);
    return is_control ? 0 : n_bytes;
}

/* Escape as much of *text as fits in `room` bytes, NUL included, and drop that much from it.
 * Returns the length written. */
static size_t escape_into(char *out, size_t room, struct gguf_str *text, enum role role)
{
    static const char named[] = "\n\r\t\\", names[] = "nrt\\";
    const size_t longest_piece = 4;
    size_t length = 0;
    while (text->n_bytes > 0 && length + longest_piece < room) {
        unsigned char byte = text->bytes[0];
        size_t n_fit = GGUF_MIN(text->n_bytes, room - longest_piece - length);
        size_t n_bytes = gguf_plain_bytes((struct gguf_str){text->bytes, n_fit});
        if (n_bytes == 0)
            n_bytes = plain_length(*text, role);
        if (n_bytes > 0) {
            memcpy(out + length, text->bytes, n_bytes);
            length += n_bytes;
        } else {
            const char *found = memchr(named, byte, sizeof named - 1);
            length += found ? sprintf(out + length, "\\%c", names[found - named])
                            : sprintf(out + length, "\\x%02x", byte);
            n_bytes = 1;
        }
        *text = (struct gguf_str){text->bytes + n_bytes, text->n_bytes - n_bytes};
    }
    out[length] = '\0';
    return length;
}

static void put_escaped(struct gguf_buf *buf, struct gguf_str text, enum role role)
{
    char piece[256];
    while (text.n_bytes > 0)
        gguf_buf_append(buf, piece, escape_into(piece, sizeof piece, &text, role));
}

void gguf_buf_put_escaped(struct gguf_buf *buf, struct gguf_str text)
{
    put_escaped(buf, text, NAME);
}

void gguf_buf_put_escaped_value(struct gguf_buf *buf, struct gguf_str text)
{
    put_escaped(buf, text, VALUE);
}

struct gguf_quoted gguf_quote(struct gguf_str name)
{
    struct gguf_quoted quoted = {"'"};
    size_t length = escape_into(quoted.text + 1, sizeof quoted.text - sizeof "'...'", &name, NAME);
    strcpy(quoted.text + 1 + length, name.n_bytes > 0 ? "...'" : "'");
    return quoted;
}

static void set_message(struct gguf_error *err, const char *format, va_list args, bool with_errno)
{
    if (!err)
        return;
    int saved_errno = errno;
    char text[sizeof err->message];
    int length = vsnprintf(text, sizeof text, format, args);
    if (with_errno && length >= 0 && (size_t)length < sizeof text)
        snprintf(text + length, sizeof text - length, ": %s", strerror(saved_errno));
    struct gguf_str rest = gguf_str_of(text);
    escape_into(err->message, sizeof err->message, &rest, MESSAGE);
    errno = saved_errno;
}

void gguf_error_set(struct gguf_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(err, format, args, false);
    va_end(args);
}

void gguf_error_set_errno(struct gguf_error *err, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(err, format, args, true);
    va_end(args);
}
