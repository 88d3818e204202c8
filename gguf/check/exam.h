/* What the parts of the diagnosis share. */
#ifndef GGUF_CHECK_EXAM_H
#define GGUF_CHECK_EXAM_H

#include <inttypes.h>

#include "gguf/check/check.h"
#include "gguf/check/demands.h"
#include "gguf/layout.h"

/* How a finding says that the oldest llama.cpp that we test with and the current one differ. */
#define GGUF_OLDER "llama.cpp b9222"
#define GGUF_FROM_CONFIG "take the value from the model's config.json"

#define GGUF_MAX_LAYERS 512 /* llama.cpp's */
/* The keys that, if they are arrays, need an element for each layer. */
#define GGUF_PER_LAYER_FIELDS                                                                      \
    "feed_forward_length attention.head_count attention.head_count_kv expert_used_count "          \
    "expert_feed_forward_length attention.recurrent_layers"

struct gguf_exam {
    const struct gguf_snapshot *snapshot;
    struct gguf_findings *findings;
    struct gguf_str architecture; /* empty if there is none */
    enum gguf_role role;
    const struct gguf_demands *demands; /* NULL unless it is a language model that we know */
};

#define gguf_exam_error(exam, ...) gguf_findings_add((exam)->findings, GGUF_ERROR, __VA_ARGS__)
#define gguf_exam_warn(exam, ...) gguf_findings_add((exam)->findings, GGUF_WARNING, __VA_ARGS__)

/* ARCHITECTURE.field, for use within one expression; the same in quotes; its value or NULL; and its
 * number or 0. */
struct gguf_field_name {
    char text[512];
};
struct gguf_field_name gguf_exam_name(const struct gguf_exam *exam, const char *field);
struct gguf_field_name gguf_exam_name_of(const struct gguf_exam *exam, struct gguf_str field);
struct gguf_quoted gguf_exam_quote(const struct gguf_exam *exam, const char *field);
const struct gguf_value *gguf_exam_field(const struct gguf_exam *exam, const char *field);
uint64_t gguf_exam_count(const struct gguf_exam *exam, const char *field);

/* The tensor whose name has `other` in place of this one's `suffix`, or NULL. */
const struct gguf_tensor *gguf_exam_twin(const struct gguf_exam *exam,
                                         const struct gguf_tensor *tensor, const char *suffix,
                                         const char *other);

/* Add a change to the latest finding. The first cuts an array of numbers, or fills it up with
 * zeros. The second also says the cure. */
void gguf_exam_resize(const struct gguf_exam *exam, const char *key, struct gguf_array array,
                      size_t n_elements);
void gguf_exam_set_text(const struct gguf_exam *exam, const char *key, struct gguf_str text);

/* Report a name that llama.cpp looks up and that no version can know, such as one in quotes. It is
 * mended if its bare form is among the patterns `known`. Returns false if it reported one. */
bool gguf_exam_spelling(const struct gguf_exam *exam, const char *key, const char *known);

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
/* Returns whether it is a language model whose keys are those of its architecture. */
bool gguf_check_hyperparameters(const struct gguf_exam *exam);
/* Only once the keys are there, with their types and within their limits. */
void gguf_check_sizes(const struct gguf_exam *exam);
/* Returns whether each layer that block_count promises has tensors, and no other. */
bool gguf_check_layers(const struct gguf_exam *exam);
void gguf_check_draft_layer(const struct gguf_exam *exam, size_t layer);
void gguf_check_inventory(const struct gguf_exam *exam, bool has_all_layers);
void gguf_check_companion(const struct gguf_exam *exam);
void gguf_check_tokenizer_name(const struct gguf_exam *exam);
void gguf_check_pretokenizer_name(const struct gguf_exam *exam);
int gguf_check_tokenizer(const struct gguf_exam *exam, struct gguf_error *err);

#endif
