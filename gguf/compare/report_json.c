/* A comparison as JSON, with a line for each key and tensor. */
#include "gguf/compare/report.h"

#include <math.h>

#include "gguf/layout.h"
#include "gguf/text/json_value.h"

static void start_entry(struct gguf_buf *text, size_t index, struct gguf_str name,
                        const char *change)
{
    gguf_buf_puts(text, index > 0 ? ",\n    {\"name\": " : "\n    {\"name\": ");
    gguf_json_put_name(text, name);
    gguf_buf_printf(text, ", \"change\": \"%s\"", change);
}

/* As in metadata.json. */
static void put_value(struct gguf_buf *text, char side, const struct gguf_value *value)
{
    gguf_buf_printf(text, ", \"%c\": %s", side, value ? "" : "null");
    if (!value)
        return;
    struct gguf_form form = gguf_form_of(value);
    struct gguf_buf json = {0};
    gguf_buf_printf(text, "{\"type\": \"%s\", \"value\": ", gguf_form_name(form).text);
    gguf_json_put_value(&json, value, form, NULL);
    gguf_json_put_harmless(text, &json);
    gguf_buf_putc(text, '}');
}

static void put_layout(struct gguf_buf *text, char side, const struct gguf_tensor *tensor)
{
    gguf_buf_printf(text, ", \"%c\": %s", side, tensor ? "{\"type\": \"" : "null");
    if (!tensor)
        return;
    gguf_layout_put_type(text, &tensor->info);
    gguf_buf_puts(text, "\", \"shape\": [");
    gguf_layout_put_shape(text, &tensor->info);
    gguf_buf_puts(text, "]}");
}

void gguf_report_number(struct gguf_buf *text, double number)
{
    gguf_buf_printf(text, isfinite(number) ? "%.9g" : "\"%g\"", number);
}

static void put_error(struct gguf_buf *text, const struct gguf_tensor_pair *pair)
{
    gguf_buf_puts(text, ", \"error\": ");
    if (gguf_pair_has_error(pair))
        gguf_report_number(text, pair->error);
    else
        gguf_buf_puts(text, "null");
    gguf_buf_puts(text, ", \"note\": \"");
    gguf_pair_put_note(text, pair);
    gguf_buf_putc(text, '"');
}

void gguf_report_json(const struct gguf_comparison *comparison, struct gguf_buf *text)
{
    gguf_buf_printf(text, "  \"equal\": %s,\n  \"keys\": [",
                    gguf_comparison_is_equal(comparison) ? "true" : "false");
    for (size_t i = 0; i < comparison->n_keys; i++) {
        const struct gguf_difference *key = &comparison->keys[i];
        start_entry(text, i, key->name, key->what);
        put_value(text, 'a', key->old);
        put_value(text, 'b', key->new);
        gguf_buf_putc(text, '}');
    }
    gguf_buf_printf(text, "%s],\n  \"tensors\": [", comparison->n_keys > 0 ? "\n  " : "");
    for (size_t i = 0; i < comparison->n_tensors; i++) {
        const struct gguf_tensor_pair *pair = &comparison->tensors[i];
        start_entry(text, i, gguf_pair_name(pair), gguf_change_name(gguf_pair_change(pair)));
        put_layout(text, 'a', pair->a);
        put_layout(text, 'b', pair->b);
        put_error(text, pair);
        gguf_buf_putc(text, '}');
    }
    gguf_buf_printf(text, "%s]", comparison->n_tensors > 0 ? "\n  " : "");
}
