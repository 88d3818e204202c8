/* Byte strings, a growing buffer, and integers in a stated byte order. */
#ifndef GGUF_BASE_BYTES_H
#define GGUF_BASE_BYTES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define GGUF_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define GGUF_MIN(a, b) ((a) < (b) ? (a) : (b))
#define GGUF_MAX(a, b) ((a) > (b) ? (a) : (b))
#define GGUF_SWAP(a, b)                                                                            \
    do {                                                                                           \
        __typeof__(a) swapped = (a);                                                               \
        (a) = (b);                                                                                 \
        (b) = swapped;                                                                             \
    } while (0)
#define GGUF_NANOSECONDS INT64_C(1000000000) /* in a second */
#define GGUF_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

enum gguf_order {
    GGUF_LITTLE,
    GGUF_BIG,
};
#define GGUF_HOST_ORDER (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? GGUF_BIG : GGUF_LITTLE)

/* Borrowed bytes. They may hold NUL or invalid UTF-8, and have no terminator. */
struct gguf_str {
    const char *bytes;
    size_t n_bytes;
};

static inline struct gguf_str gguf_str_of(const char *text)
{
    return (struct gguf_str){text, strlen(text)};
}

bool gguf_str_equal(struct gguf_str a, struct gguf_str b);
/* Orders as strcmp does. */
int gguf_str_compare(struct gguf_str a, struct gguf_str b);
bool gguf_str_is(struct gguf_str str, const char *text);
/* The same in any case of ASCII letters. */
bool gguf_str_is_word(struct gguf_str str, const char *word);
bool gguf_str_starts(struct gguf_str str, const char *prefix);
bool gguf_str_ends(struct gguf_str str, const char *suffix);
/* Without ASCII white space at either end. */
struct gguf_str gguf_str_trim(struct gguf_str str);

/* Owned bytes; start from {0}. A failed allocation sets `failed` and makes later appends do
 * nothing, so callers check once, with gguf_buf_check. A NUL always follows the content. */
struct gguf_buf {
    char *bytes; /* NULL until the first append */
    size_t n_bytes;
    size_t capacity;
    bool failed;
};

/* Add n_bytes zeros and return where they start, or NULL if the buffer has failed. */
void *gguf_buf_grow(struct gguf_buf *buf, size_t n_bytes);
void gguf_buf_append(struct gguf_buf *buf, const void *bytes, size_t n_bytes);
void gguf_buf_put(struct gguf_buf *buf, struct gguf_str str);
void gguf_buf_puts(struct gguf_buf *buf, const char *text);
void gguf_buf_putc(struct gguf_buf *buf, char byte);
void gguf_buf_printf(struct gguf_buf *buf, const char *format, ...) GGUF_PRINTF(2);
void gguf_buf_put_uint(struct gguf_buf *buf, uint64_t value, size_t width, enum gguf_order order);
/* Keep only the first n_bytes, which must not exceed the length. */
void gguf_buf_cut(struct gguf_buf *buf, size_t n_bytes);
/* Leaves the buffer empty and usable. */
void gguf_buf_free(struct gguf_buf *buf);

/* The content; its pointer is never NULL. */
static inline struct gguf_str gguf_buf_str(const struct gguf_buf *buf)
{
    return (struct gguf_str){buf->bytes ? buf->bytes : "", buf->n_bytes};
}

/* An unsigned integer of 1 to 8 bytes at any address. */
static inline uint64_t gguf_load_uint(const void *bytes, size_t width, enum gguf_order order)
{
    uint64_t value = 0;
    memcpy((char *)&value + (order == GGUF_BIG ? sizeof value - width : 0), bytes, width);
    return order == GGUF_HOST_ORDER ? value : __builtin_bswap64(value);
}

static inline void gguf_store_uint(void *bytes, uint64_t value, size_t width, enum gguf_order order)
{
    if (order != GGUF_HOST_ORDER)
        value = __builtin_bswap64(value);
    memcpy(bytes, (char *)&value + (order == GGUF_BIG ? sizeof value - width : 0), width);
}

/* `unit` need not be a power of two. The caller rules out overflow. */
static inline uint64_t gguf_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

#endif
