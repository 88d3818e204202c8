/* What the parts of the diagnosis share. */
#include "gguf/check/exam.h"

#include <ctype.h>
#include <stdio.h>

#include "gguf/keys.h"

struct gguf_field_name gguf_exam_name_of(const struct gguf_exam *exam, struct gguf_str field)
{
    struct gguf_field_name name;
    snprintf(name.text, sizeof name.text, "%.*s.%.*s",
             (int)GGUF_MIN(exam->architecture.n_bytes, sizeof name.text / 2),
             exam->architecture.bytes, (int)field.n_bytes, field.bytes);
    return name;
}

struct gguf_field_name gguf_exam_name(const struct gguf_exam *exam, const char *field)
{
    return gguf_exam_name_of(exam, gguf_str_of(field));
}

struct gguf_quoted gguf_exam_quote(const struct gguf_exam *exam, const char *field)
{
    return gguf_quote(gguf_str_of(gguf_exam_name(exam, field).text));
}

const struct gguf_value *gguf_exam_field(const struct gguf_exam *exam, const char *field)
{
    return gguf_snapshot_value(exam->snapshot, gguf_exam_name(exam, field).text);
}

uint64_t gguf_exam_count(const struct gguf_exam *exam, const char *field)
{
    uint64_t count = 0;
    gguf_value_uint(gguf_exam_field(exam, field), &count);
    return count;
}

const struct gguf_tensor *gguf_exam_twin(const struct gguf_exam *exam,
                                         const struct gguf_tensor *tensor, const char *suffix,
                                         const char *other)
{
    struct gguf_str stem = {tensor->info.name.bytes, tensor->info.name.n_bytes - strlen(suffix)};
    const struct gguf_tensor *twin = NULL;
    exam->findings->failed |=
        gguf_snapshot_find_suffixed(exam->snapshot, stem, other, &twin, NULL) < 0;
    return twin;
}

/* Frees `payload`. */
static void set_key(const struct gguf_exam *exam, const char *key, enum gguf_value_type type,
                    struct gguf_buf *payload)
{
    gguf_findings_change(exam->findings,
                         (struct gguf_change){GGUF_SET_KEY, gguf_str_of(key),
                                              .value = {type, gguf_buf_str(payload)}});
    exam->findings->failed |= payload->failed;
    gguf_buf_free(payload);
}

void gguf_exam_set_text(const struct gguf_exam *exam, const char *key, struct gguf_str text)
{
    struct gguf_buf payload = {0};
    gguf_put_string(&payload, text);
    gguf_findings_cure(exam->findings, "set %s to %s", gguf_quote(gguf_str_of(key)).text,
                       gguf_quote(text).text);
    set_key(exam, key, GGUF_VALUE_STRING, &payload);
}

void gguf_exam_resize(const struct gguf_exam *exam, const char *key, struct gguf_array array,
                      size_t n_elements)
{
    struct gguf_buf payload = {0};
    struct gguf_value element;
    gguf_put_array_start(&payload, array.element_type, n_elements);
    for (size_t i = 0; i < n_elements; i++)
        if (gguf_array_next(&array, &element))
            gguf_buf_put(&payload, element.payload);
        else
            gguf_put_bits(&payload, array.element_type, 0);
    set_key(exam, key, GGUF_VALUE_ARRAY, &payload);
}

bool gguf_exam_spelling(const struct gguf_exam *exam, const char *key, const char *known)
{
    struct gguf_str name;
    if (!gguf_value_string(gguf_snapshot_value(exam->snapshot, key), &name))
        return true;
    char bare[64];
    size_t n_bare = 0;
    bool is_bare = true;
    for (size_t i = 0; i < name.n_bytes; i++) {
        unsigned char byte = name.bytes[i];
        bool is_stray = byte <= ' ' || byte > '~' || byte == '"' || byte == '\'';
        is_bare &= !is_stray && !isupper(byte);
        if (!is_stray && n_bare < sizeof bare)
            bare[n_bare++] = (char)tolower(byte);
    }
    if (is_bare)
        return true;
    gguf_exam_error(exam,
                    "%s is %s, which llama.cpp cannot match; write the bare name in lower "
                    "case, with no blanks, quotes or unseen characters",
                    key, gguf_quote(name).text);
    if (gguf_patterns_match(known, (struct gguf_str){bare, n_bare}))
        gguf_exam_set_text(exam, key, (struct gguf_str){bare, n_bare});
    return false;
}

struct gguf_quoted gguf_tally_more(struct gguf_tally tally)
{
    struct gguf_quoted more = {""};
    if (tally.n_found > 1)
        snprintf(more.text, sizeof more.text, " (and %zu more)", tally.n_found - 1);
    return more;
}
