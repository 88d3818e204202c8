/* The whole type of a value, elements included, and its name. */
#ifndef GGUF_FORM_H
#define GGUF_FORM_H

#include "gguf/value.h"

/* `leaf` within `depth` arrays. A leaf of GGUF_VALUE_ARRAY stands for arrays of differing types,
 * and has a depth of 1 or more. */
struct gguf_form {
    enum gguf_value_type leaf;
    unsigned depth;
};

struct gguf_form gguf_form_of(const struct gguf_value *value);

static inline bool gguf_form_equal(struct gguf_form a, struct gguf_form b)
{
    return a.leaf == b.leaf && a.depth == b.depth;
}

/* The type id that a file stores for a value of this form. */
static inline enum gguf_value_type gguf_form_type(struct gguf_form form)
{
    return form.depth > 0 ? GGUF_VALUE_ARRAY : form.leaf;
}

/* The form of an array's elements. */
static inline struct gguf_form gguf_form_element(struct gguf_form array)
{
    return (struct gguf_form){array.leaf, array.depth - 1};
}

/* "u32", "f32[]", "i32[][]"; for use within one expression, as gguf_quote is. */
struct gguf_quoted gguf_form_name(struct gguf_form form);
/* Takes any letter case, blanks around the name, and the long names ("UINT32") of other tools. */
int gguf_form_parse(struct gguf_str name, struct gguf_form *out, struct gguf_error *err);

#endif
