/* One value as JSON: an entry of metadata.json, or a line of a nested array. */
#ifndef GGUF_TEXT_JSON_VALUE_H
#define GGUF_TEXT_JSON_VALUE_H

#include "gguf/form.h"
#include "gguf/text/json_text.h"

/* Append a JSON string or, for bytes that are not UTF-8, {"escaped": "..."}. */
void gguf_json_put_string(struct gguf_buf *text, struct gguf_str bytes);
/* The same, with \uXXXX for every control character. */
void gguf_json_put_name(struct gguf_buf *text, struct gguf_str name);
/* Append one line of any JSON in that way, and free it. */
void gguf_json_put_harmless(struct gguf_buf *text, struct gguf_buf *json);

/* Append a value that is known to have `form`. If `indent` is not NULL, each element of an array
 * goes on a line of its own, two blanks further in. */
void gguf_json_put_value(struct gguf_buf *text, const struct gguf_value *value,
                         struct gguf_form form, const char *indent);

/* From here on, `json` has passed gguf_json_validate. */

/* Append the bytes that gguf_json_put_string wrote as `json`. */
int gguf_json_read_string(struct gguf_str json, struct gguf_buf *bytes, struct gguf_error *err);

/* {"type": ..., "value": ...}, or a bare value. What it lacks is empty. */
struct gguf_json_entry {
    bool is_bare;
    struct gguf_form form; /* that `type` names */
    struct gguf_str type;
    struct gguf_str name;
    struct gguf_str value;
};
/* Refuses members that mean nothing. */
int gguf_json_read_entry(struct gguf_str json, bool may_have_name, struct gguf_json_entry *out,
                         struct gguf_error *err);

/* Append the payload of a bare value that lies within n_outer arrays. */
int gguf_json_read_value(struct gguf_str json, struct gguf_form form, unsigned n_outer,
                         struct gguf_buf *payload, struct gguf_error *err);

#endif
