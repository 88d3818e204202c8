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

/* How many tokens the prompt shares with a cache that is still good, without the prompt's last,
 * whose logits are wanted. The state may not have got that far. */
size_t infer_cache_shared(const struct infer_cache *cache, const struct infer_runtime *runtime,
                          const struct infer_tokens *prompt);
/* Take over the tokens of a new prompt, and keep what they share with the state, or with that of
 * `donor` if that is more. Without a donor, which may be the cache itself, nothing is kept.
 * `prompt` gets the old tokens, to free. */
int infer_cache_take(struct infer_cache *cache, const struct infer_cache *donor,
                     const struct infer_runtime *runtime, size_t context,
                     struct infer_tokens *prompt, struct gguf_error *err);
/* Leaves it empty and usable. */
void infer_cache_free(struct infer_cache *cache);

#endif
