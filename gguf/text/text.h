/* A key's value as the text that people read and edit. docs/values.md gives the forms.
 *
 * `name` is the key's, for messages and to choose a new key's type. `old` is its present value,
 * whose type is kept, or NULL for a new key. Text is refused with -EBADMSG, -ERANGE or -EFBIG,
 * never -EINVAL, and the message names the key. `err` must not be NULL. */
#ifndef GGUF_TEXT_TEXT_H
#define GGUF_TEXT_TEXT_H

#include "gguf/form.h"

/* A value that owns its payload. Start from {0}; free `storage`, also after a failure. */
struct gguf_owned_value {
    struct gguf_value value;
    struct gguf_buf storage;
};

/* Append the text of a key's file, final newline included. An empty array has no text. */
void gguf_text_render(const struct gguf_value *value, struct gguf_buf *text);

/* Read a whole file as the user saved it. The text of `old` always gives `old` back exactly. */
int gguf_text_parse(struct gguf_str name, const struct gguf_value *old, struct gguf_str text,
                    struct gguf_owned_value *out, struct gguf_error *err);

/* Append the payload for text of a stated form, with no byte-order mark. Names no key. */
int gguf_text_parse_as(struct gguf_form form, struct gguf_str text, struct gguf_buf *payload,
                       struct gguf_error *err);

/* Refuse a draft that further text would not mend; it may end within a line or a number. Its first
 * n_checked bytes passed before and are unchanged, so checking after every write is linear. */
int gguf_text_check(struct gguf_str name, const struct gguf_value *old, struct gguf_str draft,
                    size_t n_checked, struct gguf_error *err);

/* As gguf_text_parse and gguf_text_check, for a form that the user has stated. */
int gguf_text_parse_form(struct gguf_str name, struct gguf_form form, struct gguf_str text,
                         struct gguf_owned_value *out, struct gguf_error *err);
int gguf_text_check_form(struct gguf_str name, struct gguf_form form, struct gguf_str draft,
                         size_t n_checked, struct gguf_error *err);

/* Append the name of a value's type: "u32", "string", "f32[]", "i32[][]", or "array[]" for an
 * array of arrays that differ in type. */
void gguf_text_type(const struct gguf_value *value, struct gguf_buf *text);

/* Give `value` the type of that name. Fails rather than lose anything but float precision. */
int gguf_text_convert(struct gguf_str name, const struct gguf_value *value,
                      struct gguf_str type_name, struct gguf_owned_value *out,
                      struct gguf_error *err);

#endif
