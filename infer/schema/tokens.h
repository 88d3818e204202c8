/* A vocabulary's texts in two tries, to find all the tokens that may follow at once. One holds the
 * tokens of plain characters, which are nearly all, and within a string needs only its automaton.
 * Immutable. */
#ifndef INFER_SCHEMA_TOKENS_H
#define INFER_SCHEMA_TOKENS_H

#include "infer/schema/match.h"
#include "infer/token/vocab.h"

struct schema_tokens;

/* Leaves out end tokens, and those with no text or more than 255 bytes of it. */
int schema_tokens_new(const struct infer_vocab *vocab, size_t n_vocab, struct schema_tokens **out,
                      struct gguf_error *err);
void schema_tokens_free(struct schema_tokens *tokens);

/* Empty if the token was left out. */
struct gguf_str schema_token_text(const struct schema_tokens *tokens, int32_t id);

/* These set a bit for each token that fits. Each node that they visit is taken from *budget, and
 * they return false, with the work half done, once that is used up. */
bool schema_mark_following(const struct schema_tokens *tokens, bool is_plain,
                           struct schema_matcher *matcher, uint64_t *bits, int64_t *budget);
/* Only the plain ones. */
bool schema_mark_in_string(const struct schema_tokens *tokens, struct schema_cursor cursor,
                           uint64_t *bits, int64_t *budget);
/* True only if the same plain tokens fit at both, as at most places within a{2000}. */
bool schema_cursors_agree(const struct schema_tokens *tokens, struct schema_cursor a,
                          struct schema_cursor b);

#endif
