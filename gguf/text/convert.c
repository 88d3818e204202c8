/* Changes a value's type. Values pass through their text, so 1e-05 stays 1e-05 as an f64, and a
 * list that was copied into a string can become an array again. */
#include "gguf/text/text.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "gguf/text/scalar.h"

/* Every digit of a whole number, where the shortest text of a large float has only the first. */
static struct gguf_scalar_text exact_text(const struct gguf_value *value)
{
    struct gguf_scalar_text text = gguf_scalar_render(value->type, gguf_value_bits(value));
    double number;
    bool truth;
    if (gguf_value_bool(value, &truth))
        snprintf(text.text, sizeof text.text, "%d", truth);
    else if (gguf_value_traits[value->type].kind == GGUF_KIND_FLOAT &&
             gguf_value_float(value, &number) && fabs(number) <= 0x1p64 && number == floor(number))
        snprintf(text.text, sizeof text.text, "%.0f", number);
    return text;
}

static int convert_number(const struct gguf_value *value, enum gguf_value_type type,
                          struct gguf_buf *payload, struct gguf_error *err)
{
    struct gguf_scalar_text text = exact_text(value);
    uint64_t bits;
    int rc = gguf_scalar_parse(type, gguf_str_of(text.text), &bits, err);
    if (rc < 0)
        return rc;
    char stored[sizeof bits];
    gguf_store_uint(stored, bits, sizeof stored, GGUF_LITTLE);
    struct gguf_value result = {type, {stored, gguf_value_traits[type].width}};
    if (gguf_value_traits[value->type].kind != GGUF_KIND_FLOAT &&
        strcmp(exact_text(&result).text, text.text) != 0)
        return gguf_fail(err, -ERANGE, "%s would be rounded; choose a wider type", text.text);
    gguf_buf_put(payload, result.payload);
    return 0;
}

static int convert_through_text(const struct gguf_value *value, struct gguf_form form,
                                struct gguf_buf *payload, struct gguf_error *err)
{
    struct gguf_buf text = {0};
    gguf_text_render(value, &text);
    if (gguf_str_is(gguf_buf_str(&text), "\n") && value->type == GGUF_VALUE_STRING)
        gguf_buf_cut(&text, 0); /* an empty string is an empty list */
    int rc = gguf_buf_check(&text, err);
    if (rc == 0)
        rc = gguf_text_parse_as(form, gguf_buf_str(&text), payload, err);
    gguf_buf_free(&text);
    return rc;
}

static int convert(const struct gguf_value *value, struct gguf_form form, struct gguf_buf *payload,
                   struct gguf_error *err)
{
    enum gguf_value_type type = gguf_form_type(form);
    if (form.depth == 0 && value->type == type) {
        gguf_buf_put(payload, value->payload);
        return 0;
    }
    if (form.depth == 0 && type == GGUF_VALUE_ARRAY)
        return gguf_fail(err, -EBADMSG, "array[] holds only arrays; choose a type such as u32[]");
    if (type == GGUF_VALUE_STRING || value->type == GGUF_VALUE_STRING)
        return convert_through_text(value, form, payload, err);
    /* A lone value counts as a list of one. */
    struct gguf_array array = {value->type, 1, value->payload};
    bool is_array = gguf_value_array(value, &array);
    if (form.depth == 0 && !is_array)
        return convert_number(value, type, payload, err);
    if (form.depth == 0 && array.n_elements != 1)
        return gguf_fail(err, -EBADMSG, "it has %" PRIu64 " elements; leave one, or choose %s[]",
                         array.n_elements, gguf_value_traits[type].name);
    if (form.depth > 0) {
        form = gguf_form_element(form);
        gguf_put_array_start(payload, gguf_form_type(form), array.n_elements);
    }
    if (!is_array)
        return convert(value, form, payload, err);
    struct gguf_value element;
    for (size_t i = 0; gguf_array_next(&array, &element); i++) {
        int rc = convert(&element, form, payload, err);
        if (rc < 0)
            return gguf_fail(err, rc, "element %zu: %s", i, err->message);
    }
    return 0;
}

int gguf_text_convert(struct gguf_str name, const struct gguf_value *value,
                      struct gguf_str type_name, struct gguf_owned_value *out,
                      struct gguf_error *err)
{
    struct gguf_form form;
    int rc = gguf_form_parse(type_name, &form, err);
    if (rc < 0)
        return gguf_fail(err, rc, "key %s: %s", gguf_quote(name).text, err->message);
    rc = convert(value, form, &out->storage, err);
    if (rc < 0)
        return gguf_fail(err, rc, "key %s cannot become %s: %s", gguf_quote(name).text,
                         gguf_form_name(form).text, err->message);
    out->value = (struct gguf_value){gguf_form_type(form), gguf_buf_str(&out->storage)};
    return gguf_buf_check(&out->storage, err);
}
