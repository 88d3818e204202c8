/* The tokens of an input that is to be embedded. */
#ifndef INFER_TOKEN_INPUT_H
#define INFER_TOKEN_INPUT_H

#include "infer/token/vocab.h"

/* Fill `tokens`, which is empty, with the text between the marks that the model wants around it.
 * `pools_last` says that the vector is the last token's. If that makes more than max_tokens, the
 * text is cut short and the marks stay; *n_uncut is the count before that. */
int infer_tokenize_input(const struct infer_vocab *vocab, struct gguf_str text, bool pools_last,
                         size_t max_tokens, struct infer_tokens *tokens, size_t *n_uncut,
                         struct gguf_error *err);

#endif
