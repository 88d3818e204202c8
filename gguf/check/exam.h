/* What the parts of the diagnosis share. */
#ifndef GGUF_CHECK_EXAM_H
#define GGUF_CHECK_EXAM_H

#include <inttypes.h>

#include "gguf/check/check.h"

struct gguf_exam {
    const struct gguf_snapshot *snapshot;
    struct gguf_findings *findings;
    struct gguf_str architecture; /* empty if there is none */
    bool is_language_model;
};

#define gguf_exam_error(exam, ...) gguf_findings_add((exam)->findings, GGUF_ERROR, __VA_ARGS__)
#define gguf_exam_warn(exam, ...) gguf_findings_add((exam)->findings, GGUF_WARNING, __VA_ARGS__)

/* The value of ARCHITECTURE.field, or NULL. */
const struct gguf_value *gguf_exam_field(const struct gguf_exam *exam, const char *field);

/* Report a name that llama.cpp looks up and that no version can know, such as one in quotes.
 * Returns false if it did. */
bool gguf_exam_spelling(const struct gguf_exam *exam, const char *key);

/* One fault in many places is one finding, which names the first. */
struct gguf_tally {
    size_t n_found;
    size_t first;
};

static inline void gguf_tally_add(struct gguf_tally *tally, size_t position)
{
    if (tally->n_found++ == 0)
        tally->first = position;
}

/* " (and 3 more)", or nothing; for use within one expression. */
struct gguf_quoted gguf_tally_more(struct gguf_tally tally);

void gguf_check_files(const struct gguf_exam *exam);
void gguf_check_tensors(const struct gguf_exam *exam);
void gguf_check_keys(const struct gguf_exam *exam);
void gguf_check_hyperparameters(const struct gguf_exam *exam);
int gguf_check_tokenizer(const struct gguf_exam *exam, struct gguf_error *err);

#endif
