/* One value as JSON: an entry of metadata.json, or a line of a nested array. */
#ifndef GGUF_JSON_VALUE_H
#define GGUF_JSON_VALUE_H

#include <jansson.h>

#include "gguf/form.h"

/* Append a JSON string or, for bytes that are not UTF-8, {"escaped": "..."}. */
void gguf_json_put_string(struct gguf_buf *text, struct gguf_str bytes);
/* The same, with \uXXXX for every control character. */
void gguf_json_put_name(struct gguf_buf *text, struct gguf_str name);

/* Append a value that is known to have `form`. If `indent` is not NULL, each element of an array
 * goes on a line of its own, two blanks further in. */
void gguf_json_put_value(struct gguf_buf *text, const struct gguf_value *value,
                         struct gguf_form form, const char *indent);

/* The caller releases *out with json_decref. Messages say where, by line if `is_file`. */
int gguf_json_load(struct gguf_str text, bool is_file, json_t **out, struct gguf_error *err);

/* Append the bytes that gguf_json_put_string wrote as `json`. */
int gguf_json_read_string(const json_t *json, struct gguf_buf *bytes, struct gguf_error *err);

/* Whether this is {"type": ..., "value": ...} rather than a bare value. */
bool gguf_json_is_entry(const json_t *json);
/* The entry's type; *form is left alone if it names none. Refuses members that mean nothing. */
int gguf_json_read_type(const json_t *entry, bool may_have_name, struct gguf_form *form,
                        struct gguf_error *err);

/* Append the payload of a bare value that lies within n_outer arrays. */
int gguf_json_read_value(const json_t *json, struct gguf_form form, unsigned n_outer,
                         struct gguf_buf *payload, struct gguf_error *err);

#endif
