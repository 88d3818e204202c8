/* JSON, read where it lies. A tree of its values would take up to 75 times the memory of the text,
 * so here a value is only the part of the text that spells it. */
#ifndef GGUF_TEXT_JSON_TEXT_H
#define GGUF_TEXT_JSON_TEXT_H

#include <jansson.h>

#include "gguf/base/error.h"

/* Take the next string with its quotes, mark of punctuation, or run of other bytes. It is empty at
 * the end of the text. Any text will do. */
struct gguf_str gguf_json_token(struct gguf_str *rest);

static inline bool gguf_json_starts(struct gguf_str json, char byte)
{
    return json.n_bytes > 0 && json.bytes[0] == byte;
}

static inline bool gguf_json_opens(struct gguf_str json)
{
    return gguf_json_starts(json, '[') || gguf_json_starts(json, '{');
}

static inline bool gguf_json_closes(struct gguf_str token)
{
    return gguf_json_starts(token, ']') || gguf_json_starts(token, '}');
}

static inline bool gguf_json_is_boolean(struct gguf_str json)
{
    return gguf_str_is(json, "true") || gguf_str_is(json, "false");
}

/* Whether the text ends outside all brackets, and not within a word: more is unlikely to come. */
bool gguf_json_seems_whole(struct gguf_str text);

/* Check that the text is one value, and drop the blanks around it. Names may repeat. Messages say
 * where, by line if `is_file`. The functions below take only what has passed, and its parts. */
int gguf_json_validate(struct gguf_str *text, bool is_file, struct gguf_error *err);
/* The same for a file from Python, which also writes NaN and Infinity. gguf_json_number must not
 * be given those. */
int gguf_json_validate_pythons(struct gguf_str *text, struct gguf_error *err);

/* Take the next element of an array, or in turn the names and values of an object's members.
 * Start with the whole array or object in *rest. */
bool gguf_json_next(struct gguf_str *rest, struct gguf_str *item);

/* These two fail only for lack of memory. */
int gguf_json_number(struct gguf_str json, double *out, struct gguf_error *err);
/* Append the content of a string. */
void gguf_json_unquote(struct gguf_str json, struct gguf_buf *bytes);

/* For the trees of jansson: a string's content, and any value as text. */
static inline struct gguf_str gguf_json_str(const json_t *string)
{
    return (struct gguf_str){json_is_string(string) ? json_string_value(string) : "",
                             json_string_length(string)};
}
void gguf_json_dump(struct gguf_buf *text, const json_t *value, size_t flags);

#endif
