/* Bounds-checked reading of header fields, fetching more of the source when they need it. */
#ifndef GGUF_CURSOR_H
#define GGUF_CURSOR_H

#include "gguf/header.h"

struct gguf_cursor {
    struct gguf_str window; /* the source's first bytes; fetching moves them */
    size_t position;
    enum gguf_order order;
    size_t count_width; /* of lengths and counts: 4 in version 1, else 8 */
    struct gguf_error *err;
    /* Only for a source that is not all in the window; the caller frees `fetched`. */
    gguf_read_fn *read;
    void *source;
    uint64_t source_bytes;
    struct gguf_buf fetched;
};

/* The bytes stay valid until the next call. */
int gguf_cursor_take(struct gguf_cursor *cursor, uint64_t n_bytes, const char **out);
int gguf_cursor_uint(struct gguf_cursor *cursor, size_t width, uint64_t *out);
int gguf_cursor_string(struct gguf_cursor *cursor, struct gguf_str *out);
int gguf_cursor_value_type(struct gguf_cursor *cursor, enum gguf_value_type *out);

/* Check and pass over one value's payload. Unless `copy` is NULL, append the payload to it as a
 * v3 file of copy_order holds it. */
int gguf_cursor_payload(struct gguf_cursor *cursor, enum gguf_value_type type,
                        struct gguf_buf *copy, enum gguf_order copy_order);

#endif
