/* A value in a few words, for a line that sets it beside another. */
#ifndef GGUF_TEXT_BRIEF_H
#define GGUF_TEXT_BRIEF_H

#include "gguf/value.h"

/* Append its type and the value: "u32 7", "string 'Tiny'", "f32[] of 2". Where that would hide how
 * it differs from `other`, which may be NULL, a string is quoted from just before the difference
 * ("string '...named Quill'"), and an array adds the first element that differs ("f32[] of 2,
 * [1] 0.5"). It is one harmless line without tabs. */
void gguf_put_brief(struct gguf_buf *text, const struct gguf_value *value,
                    const struct gguf_value *other);

#endif
