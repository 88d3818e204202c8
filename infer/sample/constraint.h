/* Which tokens keep one answer within its grammar. For one thread at a time. */
#ifndef INFER_SAMPLE_CONSTRAINT_H
#define INFER_SAMPLE_CONSTRAINT_H

#include "infer/chat/lexicon.h"
#include "infer/schema/grammar.h"

struct infer_constraint;

/* `markers` are the control tokens that count as their spelling; no other can be chosen, but for an
 * end token once the answer is whole. All three must outlive the constraint. The first for a
 * lexicon indexes its tokens, which takes a while, and only one thread at a time may call this. */
int infer_constraint_new(const struct infer_grammar *grammar, struct infer_lexicon *lexicon,
                         const struct infer_tokens *markers, struct infer_constraint **out,
                         struct gguf_error *err);
void infer_constraint_free(struct infer_constraint *constraint);

bool infer_constraint_allows(struct infer_constraint *constraint, int32_t id);
/* Set the logit of each token that is not allowed to minus infinity. If `if_quick`, it may instead
 * change nothing and return false. */
bool infer_constraint_mask(struct infer_constraint *constraint, float *logits, bool if_quick);

/* Move past the token that the sampler chose, which is no end token. A schema that proves too
 * costly to follow allows any such token, and fails here with -EFBIG. */
int infer_constraint_accept(struct infer_constraint *constraint, int32_t id,
                            struct gguf_error *err);
/* Whether the answer is whole and nothing may follow, so that no end token need be waited for. */
bool infer_constraint_is_finished(const struct infer_constraint *constraint);

#endif
