/* Byte strings and the growing buffer. */
#include "gguf/base/bytes.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool gguf_str_equal(struct gguf_str a, struct gguf_str b)
{
    return a.n_bytes == b.n_bytes && (a.n_bytes == 0 || memcmp(a.bytes, b.bytes, a.n_bytes) == 0);
}

int gguf_str_compare(struct gguf_str a, struct gguf_str b)
{
    int order = memcmp(a.bytes, b.bytes, GGUF_MIN(a.n_bytes, b.n_bytes));
    return order ? order : (a.n_bytes > b.n_bytes) - (a.n_bytes < b.n_bytes);
}

bool gguf_str_is(struct gguf_str str, const char *text)
{
    return gguf_str_equal(str, gguf_str_of(text));
}

bool gguf_str_is_word(struct gguf_str str, const char *word)
{
    return str.n_bytes == strlen(word) && strncasecmp(str.bytes, word, str.n_bytes) == 0;
}

bool gguf_str_starts(struct gguf_str str, const char *prefix)
{
    size_t n_bytes = strlen(prefix);
    return str.n_bytes >= n_bytes && gguf_str_is((struct gguf_str){str.bytes, n_bytes}, prefix);
}

bool gguf_str_ends(struct gguf_str str, const char *suffix)
{
    size_t n_bytes = strlen(suffix);
    return str.n_bytes >= n_bytes &&
           gguf_str_is((struct gguf_str){str.bytes + str.n_bytes - n_bytes, n_bytes}, suffix);
}

static bool is_blank(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

struct gguf_str gguf_str_trim(struct gguf_str str)
{
    while (str.n_bytes > 0 && is_blank(str.bytes[0]))
        str = (struct gguf_str){str.bytes + 1, str.n_bytes - 1};
    while (str.n_bytes > 0 && is_blank(str.bytes[str.n_bytes - 1]))
        str.n_bytes--;
    return str;
}

/* Add n_bytes that the caller will fill. */
static char *extend(struct gguf_buf *buf, size_t n_bytes)
{
    if (n_bytes > SIZE_MAX / 2 - buf->n_bytes)
        buf->failed = true;
    if (buf->failed)
        return NULL;
    size_t length = buf->n_bytes + n_bytes;
    if (!buf->bytes || length >= buf->capacity) {
        size_t capacity = GGUF_MAX(length + 32, buf->capacity + buf->capacity / 2);
        char *bytes = realloc(buf->bytes, capacity);
        if (!bytes) {
            buf->failed = true;
            return NULL;
        }
        buf->bytes = bytes;
        buf->capacity = capacity;
    }
    buf->n_bytes = length;
    buf->bytes[length] = '\0';
    return buf->bytes + length - n_bytes;
}

void *gguf_buf_grow(struct gguf_buf *buf, size_t n_bytes)
{
    char *added = extend(buf, n_bytes);
    return added ? memset(added, 0, n_bytes) : NULL;
}

void gguf_buf_append(struct gguf_buf *buf, const void *bytes, size_t n_bytes)
{
    char *added = extend(buf, n_bytes);
    if (added && n_bytes > 0)
        memcpy(added, bytes, n_bytes);
}

void gguf_buf_put(struct gguf_buf *buf, struct gguf_str str)
{
    gguf_buf_append(buf, str.bytes, str.n_bytes);
}

void gguf_buf_puts(struct gguf_buf *buf, const char *text)
{
    gguf_buf_append(buf, text, strlen(text));
}

void gguf_buf_putc(struct gguf_buf *buf, char byte)
{
    gguf_buf_append(buf, &byte, 1);
}

void gguf_buf_printf(struct gguf_buf *buf, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int n_bytes = vasprintf(&text, format, args);
    va_end(args);
    if (n_bytes < 0) {
        buf->failed = true;
        return;
    }
    gguf_buf_append(buf, text, n_bytes);
    free(text);
}

void gguf_buf_put_uint(struct gguf_buf *buf, uint64_t value, size_t width, enum gguf_order order)
{
    char *added = extend(buf, width);
    if (added)
        gguf_store_uint(added, value, width, order);
}

void gguf_buf_cut(struct gguf_buf *buf, size_t n_bytes)
{
    assert(n_bytes <= buf->n_bytes);
    buf->n_bytes = n_bytes;
    if (buf->bytes)
        buf->bytes[n_bytes] = '\0';
}

void gguf_buf_free(struct gguf_buf *buf)
{
    free(buf->bytes);
    *buf = (struct gguf_buf){0};
}
