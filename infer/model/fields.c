/* Reading an architecture's own keys. */
#include "infer/model/fields.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

const struct gguf_value *infer_field(const struct infer_fields *fields, const char *field)
{
    char name[128];
    (void)snprintf(name, sizeof name, "%s.%s", fields->architecture, field);
    return gguf_snapshot_value(fields->snapshot, name);
}

void infer_field_refuse(struct infer_fields *fields, const char *field, const char *complaint)
{
    if (fields->rc == 0)
        fields->rc = gguf_fail(fields->err, -EBADMSG,
                               "key '%s.%s' %s; take the value from the model's config.json",
                               fields->architecture, field, complaint);
}

void infer_field_decline(struct infer_fields *fields, const char *field, const char *feature)
{
    if (fields->rc == 0)
        fields->rc =
            gguf_fail(fields->err, -ENOTSUP,
                      "key '%s.%s' asks for %s, which ggufs cannot run; " INFER_USE_ANOTHER,
                      fields->architecture, field, feature);
}

static size_t count_of(struct infer_fields *fields, const char *field,
                       const struct gguf_value *value, size_t fallback, struct infer_range range)
{
    uint64_t count = fallback;
    bool flag;
    if (!value && fallback == INFER_REQUIRED) {
        infer_field_refuse(fields, field, "is missing");
        return range.least;
    }
    if (gguf_value_bool(value, &flag))
        count = flag;
    else if (value && !gguf_value_uint(value, &count))
        count = UINT64_MAX;
    if (count >= range.least && count <= range.most)
        return count;
    char complaint[96];
    (void)snprintf(complaint, sizeof complaint,
                   range.least == range.most ? "must be %zu"
                                             : "must be a whole number from %zu to %zu",
                   range.least, range.most);
    infer_field_refuse(fields, field, complaint);
    return range.least;
}

size_t infer_field_count(struct infer_fields *fields, const char *field, size_t fallback,
                         struct infer_range range)
{
    return count_of(fields, field, infer_field(fields, field), fallback, range);
}

size_t infer_field_of_layer(struct infer_fields *fields, const char *field, size_t layer,
                            size_t fallback, struct infer_range range)
{
    struct gguf_array array;
    if (!gguf_value_array(infer_field(fields, field), &array))
        return infer_field_count(fields, field, fallback, range);
    struct gguf_value element;
    for (size_t i = 0; i <= layer; i++) {
        if (!gguf_array_next(&array, &element)) {
            infer_field_refuse(fields, field, "has fewer elements than the model has layers");
            return range.least;
        }
    }
    return count_of(fields, field, &element, fallback, range);
}

void infer_field_in_common(struct infer_fields *fields, const char *field, size_t layer,
                           size_t fallback, struct infer_range range, size_t *common)
{
    struct infer_range any = {0, UINT32_MAX};
    if (*common == 0)
        *common = infer_field_of_layer(fields, field, layer, fallback, range);
    else if (infer_field_of_layer(fields, field, layer, fallback, any) != *common)
        infer_field_decline(fields, field, "layers that differ");
}

float infer_field_float(struct infer_fields *fields, const char *field, float fallback)
{
    const struct gguf_value *value = infer_field(fields, field);
    double number = value ? NAN : fallback;
    gguf_value_float(value, &number);
    if (number >= 0 && number <= FLT_MAX)
        return (float)number;
    if (number < 0 && number >= -FLT_MAX)
        infer_field_decline(fields, field, "a negative number");
    infer_field_refuse(fields, field, value ? "must be a finite number from 0 up" : "is missing");
    return 1;
}

float infer_field_factor(struct infer_fields *fields, const char *field, float fallback)
{
    float factor = infer_field_float(fields, field, fallback);
    if (factor == 0 && isnan(fallback))
        infer_field_refuse(fields, field, "must not be 0");
    return factor > 0 ? factor : fallback;
}
