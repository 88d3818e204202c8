/* Finds, names and reads the whole type of a value. */
#include "gguf/form.h"

#include <stdio.h>
#include <strings.h>

#include "gguf/header.h"

static const char *const long_names[GGUF_N_VALUE_TYPES] = {
    [GGUF_VALUE_U8] = "uint8",    [GGUF_VALUE_I8] = "int8",      [GGUF_VALUE_U16] = "uint16",
    [GGUF_VALUE_I16] = "int16",   [GGUF_VALUE_U32] = "uint32",   [GGUF_VALUE_I32] = "int32",
    [GGUF_VALUE_F32] = "float32", [GGUF_VALUE_BOOL] = "boolean", [GGUF_VALUE_STRING] = "str",
    [GGUF_VALUE_ARRAY] = "arr",   [GGUF_VALUE_U64] = "uint64",   [GGUF_VALUE_I64] = "int64",
    [GGUF_VALUE_F64] = "float64",
};

struct gguf_form gguf_form_of(const struct gguf_value *value)
{
    struct gguf_array array;
    if (!gguf_value_array(value, &array))
        return (struct gguf_form){value->type, 0};
    const struct gguf_form plain = {array.element_type, 1};
    struct gguf_value element;
    if (array.element_type != GGUF_VALUE_ARRAY || !gguf_array_next(&array, &element))
        return plain;
    struct gguf_form first = gguf_form_of(&element);
    while (gguf_array_next(&array, &element))
        if (!gguf_form_equal(gguf_form_of(&element), first))
            return plain;
    return (struct gguf_form){first.leaf, first.depth + 1};
}

struct gguf_quoted gguf_form_name(struct gguf_form form)
{
    struct gguf_quoted name;
    size_t n_bytes = snprintf(name.text, sizeof name.text, "%s", gguf_value_traits[form.leaf].name);
    for (unsigned i = 0; i < form.depth && n_bytes < sizeof name.text; i++)
        n_bytes += snprintf(name.text + n_bytes, sizeof name.text - n_bytes, "[]");
    return name;
}

int gguf_form_parse(struct gguf_str name, struct gguf_form *out, struct gguf_error *err)
{
    struct gguf_str leaf = gguf_str_trim(name);
    unsigned depth = 0;
    for (; gguf_str_ends(leaf, "[]"); leaf.n_bytes -= 2)
        if (++depth > GGUF_MAX_NESTING)
            return gguf_fail(err, -EFBIG, "arrays nest at most %d deep", GGUF_MAX_NESTING);
    for (enum gguf_value_type type = 0; type < GGUF_N_VALUE_TYPES; type++) {
        if (type == GGUF_VALUE_ARRAY && depth == 0)
            continue;
        if (gguf_str_is_word(leaf, gguf_value_traits[type].name) ||
            gguf_str_is_word(leaf, long_names[type])) {
            *out = (struct gguf_form){type, depth};
            return 0;
        }
    }
    return gguf_fail(err, -EBADMSG,
                     "%s is not a type; use u8, i8, u16, i16, u32, i32, u64, i64, f32, f64, bool "
                     "or string, followed by [] for an array",
                     gguf_quote(name).text);
}
