/* Prefix reuse. */
#include "infer/engine/cache.h"

int infer_cache_take(struct infer_cache *cache, const struct infer_runtime *runtime, size_t context,
                     struct infer_tokens *prompt, struct gguf_error *err)
{
    if (!cache->state || cache->epoch != runtime->epoch) {
        infer_cache_free(cache);
        cache->state = infer_sequence_state_new(runtime->model);
        if (!cache->state)
            return gguf_fail_memory(err);
        cache->epoch = runtime->epoch;
    }
    struct infer_tokens old = cache->tokens;
    size_t n_shared = 0;
    while (n_shared < GGUF_MIN(old.n_ids, prompt->n_ids - 1) &&
           old.ids[n_shared] == prompt->ids[n_shared])
        n_shared++;
    infer_sequence_state_set_context(cache->state, context);
    infer_sequence_state_cut(cache->state, n_shared);
    cache->context = context;
    cache->tokens = *prompt;
    *prompt = old;
    return 0;
}

void infer_cache_free(struct infer_cache *cache)
{
    infer_sequence_state_free(cache->state);
    infer_tokens_free(&cache->tokens);
    cache->state = NULL;
}
