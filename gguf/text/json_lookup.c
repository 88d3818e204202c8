/* Members, elements and numbers of validated JSON. */
#include "gguf/text/json_lookup.h"

#include <float.h>
#include <math.h>

bool gguf_json_says(struct gguf_str json, const char *text)
{
    if (!gguf_json_is_string(json))
        return false;
    if (!memchr(json.bytes, '\\', json.n_bytes))
        return gguf_str_is((struct gguf_str){json.bytes + 1, json.n_bytes - 2}, text);
    struct gguf_buf content = {0};
    gguf_json_unquote(json, &content);
    bool is_same = !content.failed && gguf_str_is(gguf_buf_str(&content), text);
    gguf_buf_free(&content);
    return is_same;
}

struct gguf_quoted gguf_json_quote(struct gguf_str json)
{
    if (!gguf_json_is_string(json))
        return gguf_quote(gguf_json_or(json, gguf_str_of("null")));
    struct gguf_buf content = {0};
    gguf_json_unquote(json, &content);
    struct gguf_quoted quoted = gguf_quote(gguf_buf_str(&content));
    gguf_buf_free(&content);
    return quoted;
}

struct gguf_str gguf_json_elements(struct gguf_str json)
{
    return gguf_json_starts(json, '[') ? json : GGUF_JSON_ABSENT;
}

struct gguf_str gguf_json_members(struct gguf_str json)
{
    return gguf_json_starts(json, '{') ? json : GGUF_JSON_ABSENT;
}

bool gguf_json_next_member(struct gguf_str *rest, struct gguf_str *name, struct gguf_str *value)
{
    return gguf_json_next(rest, name) && gguf_json_next(rest, value);
}

void gguf_json_pick(struct gguf_str object, const struct gguf_json_pick *picks)
{
    for (const struct gguf_json_pick *pick = picks; pick->name; pick++)
        *pick->value = GGUF_JSON_ABSENT;
    struct gguf_str rest = gguf_json_members(object), name, value;
    while (gguf_json_next_member(&rest, &name, &value))
        for (const struct gguf_json_pick *pick = picks; pick->name; pick++)
            if (gguf_json_says(name, pick->name))
                *pick->value = value;
}

struct gguf_str gguf_json_member(struct gguf_str object, const char *name)
{
    struct gguf_str value = GGUF_JSON_ABSENT;
    gguf_json_pick(object, (struct gguf_json_pick[]){{name, &value}, {0}});
    return value;
}

void gguf_json_put_member(struct gguf_buf *bytes, struct gguf_str object, const char *name)
{
    struct gguf_str value = gguf_json_member(object, name);
    if (gguf_json_is_string(value))
        gguf_json_unquote(value, bytes);
}

static bool is_digit_at(struct gguf_str text, size_t at)
{
    return at < text.n_bytes && text.bytes[at] >= '0' && text.bytes[at] <= '9';
}

bool gguf_json_real(struct gguf_str json, double *out)
{
    double number;
    if (!is_digit_at(json, gguf_json_starts(json, '-')) ||
        gguf_json_number(json, &number, NULL) < 0 || fabs(number) > FLT_MAX)
        return false;
    *out = number;
    return true;
}

bool gguf_json_count(struct gguf_str json, uint64_t most, uint64_t *out)
{
    uint64_t count = 0;
    size_t at = 0;
    for (; at < 19 && is_digit_at(json, at); at++)
        count = 10 * count + (json.bytes[at] - '0');
    if (at == 0 || at < json.n_bytes) {
        double number; /* such as 4096.0 */
        if (!gguf_json_real(json, &number) || number < 0 || number > 0x1p53 ||
            number != floor(number))
            return false;
        count = (uint64_t)number;
    }
    if (count <= most)
        *out = count;
    return count <= most;
}
