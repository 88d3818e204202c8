/* Chooses the part of a value that tells it from another. */
#include "gguf/text/brief.h"

#include <inttypes.h>

#include "gguf/form.h"
#include "gguf/text/scalar.h"

enum {
    MAX_SHARED_COLUMNS = 100, /* of a quotation that is cut, before the difference */
    LEAD_BYTES = 24,
};

static bool is_cut(struct gguf_str string)
{
    return gguf_str_ends(gguf_str_of(gguf_quote(string).text), "...'");
}

static void put_string(struct gguf_buf *text, struct gguf_str string, struct gguf_str other)
{
    size_t n_shared = 0;
    while (n_shared < GGUF_MIN(string.n_bytes, other.n_bytes) &&
           string.bytes[n_shared] == other.bytes[n_shared])
        n_shared++;
    size_t start = 0;
    if ((is_cut(string) || is_cut(other)) &&
        strlen(gguf_quote((struct gguf_str){string.bytes, n_shared}).text) > MAX_SHARED_COLUMNS)
        start = n_shared - LEAD_BYTES;
    while (start > 0 && start < n_shared && (string.bytes[start] & 0xc0) == 0x80)
        start++; /* to the next whole character */
    struct gguf_str part = {string.bytes + start, string.n_bytes - start};
    gguf_buf_printf(text, "'%s%s", start > 0 ? "..." : "", gguf_quote(part).text + 1);
}

static void put_content(struct gguf_buf *text, const struct gguf_value *value,
                        const struct gguf_value *other)
{
    struct gguf_str string, other_string = {"", 0};
    struct gguf_array array, other_array;
    if (gguf_value_string(value, &string)) {
        gguf_value_string(other, &other_string);
        put_string(text, string, other_string);
        return;
    }
    if (!gguf_value_array(value, &array)) {
        gguf_buf_puts(text, gguf_scalar_render(value->type, gguf_value_bits(value)).text);
        return;
    }
    gguf_buf_printf(text, "of %" PRIu64, array.n_elements);
    if (!gguf_value_array(other, &other_array) || other_array.n_elements != array.n_elements ||
        !gguf_form_equal(gguf_form_of(value), gguf_form_of(other)))
        return;
    struct gguf_value element, other_element;
    for (uint64_t i = 0;
         gguf_array_next(&array, &element) && gguf_array_next(&other_array, &other_element); i++) {
        if (gguf_value_equal(&element, &other_element))
            continue;
        gguf_buf_printf(text, ", [%" PRIu64 "] ", i);
        /* Only inner arrays may differ in type. */
        (element.type == GGUF_VALUE_ARRAY ? gguf_put_brief : put_content)(text, &element,
                                                                          &other_element);
        return;
    }
}

void gguf_put_brief(struct gguf_buf *text, const struct gguf_value *value,
                    const struct gguf_value *other)
{
    gguf_buf_printf(text, "%s ", gguf_form_name(gguf_form_of(value)).text);
    put_content(text, value, other);
}
