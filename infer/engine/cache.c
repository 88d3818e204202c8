/* Prefix reuse. */
#include "infer/engine/cache.h"

int infer_cache_take(struct infer_cache *cache, const struct infer_runtime *runtime, size_t context,
                     struct infer_tokens *prompt, struct gguf_error *err)
{
    if (!cache->past || cache->epoch != runtime->epoch) {
        infer_cache_free(cache);
        cache->past = infer_past_new(runtime->model);
        if (!cache->past)
            return gguf_fail_memory(err);
        cache->epoch = runtime->epoch;
    }
    struct infer_tokens old = cache->tokens;
    size_t n_shared = 0;
    while (n_shared < GGUF_MIN(old.n_ids, prompt->n_ids - 1) &&
           old.ids[n_shared] == prompt->ids[n_shared])
        n_shared++;
    infer_past_set_context(cache->past, context);
    infer_past_cut(cache->past, n_shared);
    cache->context = context;
    cache->tokens = *prompt;
    *prompt = old;
    return 0;
}

void infer_cache_free(struct infer_cache *cache)
{
    infer_past_free(cache->past);
    infer_tokens_free(&cache->tokens);
    cache->past = NULL;
}
