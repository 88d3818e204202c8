/* All of a model's keys as one JSON object, lossless in both directions:
 *   {"general.name": {"type": "string", "value": "Tiny"}, ...}
 * docs/values.md gives the forms for what JSON lacks. */
#ifndef GGUF_TEXT_JSON_H
#define GGUF_TEXT_JSON_H

#include "gguf/value.h"

#define GGUF_MAX_JSON_BYTES ((size_t)128 << 20)

/* Keys that own their names and payloads. Start from {0}. */
struct gguf_key_list {
    size_t n_keys;
    struct gguf_key *keys;
    struct gguf_buf storage;
};
void gguf_key_list_free(struct gguf_key_list *list);

/* Names may repeat and hold any bytes. */
int gguf_json_render(const struct gguf_key *keys, size_t n_keys, struct gguf_buf *text,
                     struct gguf_error *err);

/* Read a whole file as the user saved it. An entry with no "type" takes that of its namesake among
 * the old keys, or of a known key. Names repeat in `out` only if an entry's "name" says so.
 * Fails with -EBADMSG, -ERANGE or -EFBIG; free `out` either way. */
int gguf_json_parse(struct gguf_str text, const struct gguf_key *old_keys, size_t n_old_keys,
                    struct gguf_key_list *out, struct gguf_error *err);

/* As gguf_text_check, for a draft of this file: it refuses what is too long or does not start as
 * an object, and parses a draft that seems to have ended. */
int gguf_json_check(struct gguf_str draft, size_t n_checked, const struct gguf_key *old_keys,
                    size_t n_old_keys, struct gguf_error *err);

#endif
