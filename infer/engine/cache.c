/* Prefix reuse. */
#include "infer/engine/cache.h"

size_t infer_cache_shared(const struct infer_cache *cache, const struct infer_runtime *runtime,
                          const struct infer_tokens *prompt)
{
    if (!cache->state || cache->epoch != runtime->epoch)
        return 0;
    size_t n_shared = 0, n_most = GGUF_MIN(cache->tokens.n_ids, prompt->n_ids - 1);
    while (n_shared < n_most && cache->tokens.ids[n_shared] == prompt->ids[n_shared])
        n_shared++;
    return n_shared;
}

int infer_cache_take(struct infer_cache *cache, const struct infer_cache *donor,
                     const struct infer_runtime *runtime, size_t context,
                     struct infer_tokens *prompt, struct gguf_error *err)
{
    if (!cache->state || cache->epoch != runtime->epoch) {
        infer_cache_free(cache);
        cache->state = infer_sequence_state_new(runtime->model);
        if (!cache->state)
            return gguf_fail_memory(err);
        cache->epoch = runtime->epoch;
    }
    infer_sequence_state_set_context(cache->state, context);
    infer_sequence_state_cut(cache->state, donor ? infer_cache_shared(cache, runtime, prompt) : 0);
    size_t n_offered = donor && donor != cache ? infer_cache_shared(donor, runtime, prompt) : 0;
    if (n_offered > 0)
        infer_sequence_state_adopt(cache->state, donor->state, n_offered);
    cache->context = context;
    GGUF_SWAP(cache->tokens, *prompt);
    return 0;
}

void infer_cache_free(struct infer_cache *cache)
{
    infer_sequence_state_free(cache->state);
    infer_tokens_free(&cache->tokens);
    cache->state = NULL;
}
