/* Failures as one sentence. Functions return 0 or a negative errno, and describe the failure
 * once, where it is found: the cause, then the remedy. No capital first, no full stop last. */
#ifndef GGUF_BASE_ERROR_H
#define GGUF_BASE_ERROR_H

#include <errno.h>

#include "gguf/base/bytes.h"

struct gguf_error {
    char message[1024]; /* one line of valid UTF-8 with no control characters */
};

/* Set the message; `err` may be NULL. The arguments may include err->message, to add context. */
void gguf_error_set(struct gguf_error *err, const char *format, ...) GGUF_PRINTF(2);
/* Set the message to "TEXT: what errno means", and keep errno. */
void gguf_error_set_errno(struct gguf_error *err, const char *format, ...) GGUF_PRINTF(2);

static inline int gguf_errno_code(void)
{
    int code = -errno;
    return code < 0 ? code : -EIO;
}

/* Macros, so that compilers and analysers see that the result is negative. */
#define gguf_fail(err, code, ...) (gguf_error_set(err, __VA_ARGS__), (code))
#define gguf_fail_errno(err, ...) (gguf_error_set_errno(err, __VA_ARGS__), gguf_errno_code())
#define gguf_fail_memory(err)                                                                      \
    gguf_fail(err, -ENOMEM, "out of memory; close other programs or raise the memory limit")

static inline int gguf_buf_check(const struct gguf_buf *buf, struct gguf_error *err)
{
    return buf->failed ? gguf_fail_memory(err) : 0;
}

/* The length of the UTF-8 character that starts `text`, or 0 if none does. */
size_t gguf_first_character(struct gguf_str text, int32_t *code_point);
/* How many bytes at the start are ASCII that no escaping changes, in a line or a file name. */
size_t gguf_plain_bytes(struct gguf_str text);
/* Whether a terminal would obey it, or it would reorder or break the line around it. */
bool gguf_is_control(int32_t code_point);

/* Append `text` so that it is one harmless line for a terminal or a TSV cell: \\ \n \r \t, and
 * \xNN for other control characters and invalid UTF-8. */
void gguf_buf_put_escaped(struct gguf_buf *buf, struct gguf_str text);
/* The same, but only for C0 and C1 controls: in a value the others belong to the text. */
void gguf_buf_put_escaped_value(struct gguf_buf *buf, struct gguf_str text);

/* A name from a model, escaped, cut if long and in single quotes, for use within one expression:
 * gguf_fail(err, -ENOENT, "no key %s", gguf_quote(name).text) */
struct gguf_quoted {
    char text[160];
};
struct gguf_quoted gguf_quote(struct gguf_str name);

#endif
