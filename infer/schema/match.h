/* Following a grammar byte by byte. A position never changes: a step makes a new one in the
 * matcher's memory, so trying a token and taking it back costs nothing. */
#ifndef INFER_SCHEMA_MATCH_H
#define INFER_SCHEMA_MATCH_H

#include "infer/schema/grammar.h"
#include "infer/schema/rules.h"

/* Limits for one token, all its tries included. */
#define SCHEMA_MAX_MATCH_BYTES ((size_t)16 << 20)
#define SCHEMA_MAX_MATCH_STEPS 20000000

struct schema_branch {
    struct gguf_str opening, closing, separator; /* the separator's bytes may be NULL */
    const struct schema_value *value;
    bool is_gemma;
};

struct infer_grammar {
    struct schema_arena arena;
    struct gguf_str thought_opening, thought_closing, given;
    bool starts_in_thought;
    struct schema_branch *branches;
    size_t n_branches;
};

struct schema_position;

struct schema_matcher {
    const struct infer_grammar *grammar;
    const struct schema_position *position;
    char *memory; /* two halves, which take turns */
    char *half;
    size_t n_used; /* of the half; set it back to forget the positions made since */
    size_t n_tidy; /* after the last move between the halves */
    size_t n_steps;
    bool is_overrun; /* a limit was passed, and no step succeeds any more */
};

/* Starts after the given text, and fails if that does not fit. End it either way. */
int schema_matcher_start(struct schema_matcher *matcher, const struct infer_grammar *grammar,
                         struct gguf_error *err);
void schema_matcher_end(struct schema_matcher *matcher);
/* Move the matcher's own position, and forget all others. Fails if the text does not fit. */
int schema_matcher_advance(struct schema_matcher *matcher, struct gguf_str text,
                           struct gguf_error *err);

/* NULL if no answer goes on so. */
const struct schema_position *schema_step(struct schema_matcher *matcher,
                                          const struct schema_position *from, uint8_t byte);
/* Whether the text may follow the matcher's position. */
bool schema_may_follow(struct schema_matcher *matcher, struct gguf_str text);
bool schema_is_whole(struct schema_matcher *matcher);

/* A place in a string. Or, with no texts, in a thought. */
struct schema_cursor {
    schema_texts texts;
    uint32_t state;
    uint32_t room; /* characters */
};

/* If plain text may follow exactly where it may follow one of some cursors: how many. Else 0. */
size_t schema_cursors(const struct schema_matcher *matcher, struct schema_cursor *cursors,
                      size_t max_cursors);

#endif
