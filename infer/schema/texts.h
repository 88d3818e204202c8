/* The sets of texts that keywords stand for, and operations on them. */
#ifndef INFER_SCHEMA_TEXTS_H
#define INFER_SCHEMA_TEXTS_H

#include "infer/schema/automaton.h"

typedef const struct schema_automaton *schema_texts;

#define SCHEMA_GEMMA_QUOTE "<|\"|>"
/* Whole, or of so few digits that no two read as the same double. */
#define SCHEMA_EXACT_NUMBER "^-?(\\d+|[\\d.]{1,16})$"

/* texts.c */
schema_texts schema_both(struct schema_build *build, schema_texts a, schema_texts b);
schema_texts schema_either(struct schema_build *build, schema_texts a, schema_texts b);
schema_texts schema_without(struct schema_build *build, schema_texts a, schema_texts b);
schema_texts schema_lengths(struct schema_build *build, uint32_t min, uint32_t max);
/* Sorts the words, which are UTF-8. */
schema_texts schema_words(struct schema_build *build, struct gguf_str *words, size_t n_words);
/* Each text between two of Gemma's quotes, unless it holds one. */
schema_texts schema_gemma_quoted(struct schema_build *build, schema_texts texts);

/* pattern.c: the texts in which the pattern is found. JavaScript and Python differ on \w, \d, \s,
 * the dot and $, so there are the texts that match in both, and those that match in either. */
enum schema_reading {
    SCHEMA_SURELY,
    SCHEMA_POSSIBLY
};
schema_texts schema_pattern(struct schema_build *build, struct gguf_str pattern,
                            enum schema_reading reading);
/* For patterns of our own. */
schema_texts schema_matching(struct schema_build *build, const char *pattern);

/* formats.c: NULL for a name that no draft defines, which is a mere annotation. */
schema_texts schema_format(struct schema_build *build, struct gguf_str name, uint32_t *max_length);

/* numbers.c: spellings with no exponent. What they allow holds for the number as written, and for
 * the double nearest to it. */
schema_texts schema_beyond(struct schema_build *build, const json_t *bound, bool is_above,
                           bool is_exclusive);
schema_texts schema_multiples(struct schema_build *build, double divisor, bool is_negated);
/* The shortest spelling, kept. */
struct gguf_str schema_spell_number(struct schema_build *build, const json_t *number);

#endif
