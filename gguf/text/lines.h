/* Text files as editors save them, and any bytes as one line of such a file. */
#ifndef GGUF_TEXT_LINES_H
#define GGUF_TEXT_LINES_H

#include "gguf/base/error.h"

/* Without a leading UTF-8 byte-order mark. */
struct gguf_str gguf_skip_mark(struct gguf_str text);
/* Drop that mark, and fail if the text is UTF-16. */
int gguf_lines_start(struct gguf_str *text, struct gguf_error *err);

/* Whether so short a text may yet become a byte-order mark. */
bool gguf_lines_may_be_mark(struct gguf_str text);

/* Without one final LF or CRLF. */
struct gguf_str gguf_line_chomp(struct gguf_str text);

/* Take the next line, without its LF or CRLF. The last line may have neither. */
bool gguf_line_next(struct gguf_str *rest, struct gguf_str *line);

/* As gguf_buf_put_escaped, but also for what editors drop: a final blank, a leading mark. */
void gguf_line_escape(struct gguf_buf *line, struct gguf_str bytes);
/* Likewise for gguf_buf_put_escaped_value. */
void gguf_line_escape_value(struct gguf_buf *line, struct gguf_str bytes);
int gguf_line_unescape(struct gguf_buf *bytes, struct gguf_str line, struct gguf_error *err);

/* Append the payload of the string that an escaped line stands for. */
int gguf_line_put_string(struct gguf_buf *payload, struct gguf_str line, struct gguf_error *err);

/* The length of the longest prefix that is valid UTF-8. */
size_t gguf_valid_utf8_bytes(struct gguf_str text);
bool gguf_is_utf8(struct gguf_str text);

#endif
