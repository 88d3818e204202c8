/* Looking into JSON that has been validated. What is absent is the empty text, and a value of the
 * wrong kind has no members and no elements, so lookups can be chained without checks. */
#ifndef GGUF_TEXT_JSON_LOOKUP_H
#define GGUF_TEXT_JSON_LOOKUP_H

#include "gguf/text/json_text.h"

#define GGUF_JSON_ABSENT ((struct gguf_str){"", 0})

static inline bool gguf_json_is_none(struct gguf_str json)
{
    return json.n_bytes == 0 || gguf_str_is(json, "null");
}

static inline bool gguf_json_is_true(struct gguf_str json)
{
    return gguf_str_is(json, "true");
}

static inline bool gguf_json_is_string(struct gguf_str json)
{
    return gguf_json_starts(json, '"');
}

/* The first, unless that is none. */
static inline struct gguf_str gguf_json_or(struct gguf_str json, struct gguf_str fallback)
{
    return gguf_json_is_none(json) ? fallback : json;
}

/* Whether it is a string with this content. */
bool gguf_json_says(struct gguf_str json, const char *text);
/* For messages: a string's content, or the text of any other value. */
struct gguf_quoted gguf_json_quote(struct gguf_str json);

/* What gguf_json_next takes the elements from, and gguf_json_next_member the members. */
struct gguf_str gguf_json_elements(struct gguf_str json);
struct gguf_str gguf_json_members(struct gguf_str json);
bool gguf_json_next_member(struct gguf_str *rest, struct gguf_str *name, struct gguf_str *value);

/* Each lookup reads the whole object. As in Python, the last of two namesakes counts. */
struct gguf_str gguf_json_member(struct gguf_str object, const char *name);
/* Append its content, if it is a string. */
void gguf_json_put_member(struct gguf_buf *bytes, struct gguf_str object, const char *name);
/* Several at once, up to a NULL name. */
struct gguf_json_pick {
    const char *name;
    struct gguf_str *value;
};
void gguf_json_pick(struct gguf_str object, const struct gguf_json_pick *picks);

/* These return false, and leave *out alone, for any other value. */
bool gguf_json_real(struct gguf_str json, double *out); /* finite as a float */
bool gguf_json_count(struct gguf_str json, uint64_t most, uint64_t *out);

#endif
