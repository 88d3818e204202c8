/* The latest tokens of a sequence, and what the model has computed from them.
 *
 * Each turn of a chat repeats all that came before. So a job passes its whole prompt, and only what
 * follows the prefix that it shares with the cache is evaluated. */
#ifndef INFER_ENGINE_CACHE_H
#define INFER_ENGINE_CACHE_H

#include "infer/engine/runtime.h"
#include "infer/token/vocab.h"

/* Start from {0}. */
struct infer_cache {
    struct infer_tokens tokens; /* the state holds a prefix of them */
    struct infer_sequence_state *state;
    uint64_t epoch; /* the runtime's, when the state was made */
    size_t context; /* the most tokens that the sequence may have */
};

/* Take over the tokens of a new prompt, and keep of the state what they share with the old ones,
 * but never the last, whose logits are wanted. `prompt` gets the old tokens, to free. */
int infer_cache_take(struct infer_cache *cache, const struct infer_runtime *runtime, size_t context,
                     struct infer_tokens *prompt, struct gguf_error *err);
/* Leaves it empty and usable. */
void infer_cache_free(struct infer_cache *cache);

#endif
