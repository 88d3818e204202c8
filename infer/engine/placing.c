/* A conversation comes back to its own cache. Requests come once, but often begin alike: with one
 * system message, or with the earlier turns of a chat that their client keeps. So their caches are
 * common property. A request starts from the one that shares most with its prompt, be that idle or
 * in use, and waits if a running job is about to compute more of it. */
#include "infer/engine/placing.h"

enum {
    /* Fewer tokens are computed again sooner than they are waited for. */
    MIN_AWAITED_TOKENS = 16,
    IDLE_SHARE = 4 /* of the budget, one in this many */
};

static bool is_common(const struct infer_engine *engine, size_t index)
{
    return engine->cache_owners[index] == engine;
}

static size_t weigh(const struct infer_cache *cache)
{
    return cache->state ? infer_sequence_state_bytes(cache->state, cache->tokens.n_ids) : 0;
}

/* Answers are not counted ahead, since most end long before they must. */
static bool fits(const struct infer_engine *engine, const struct infer_job *job, size_t budget)
{
    const struct infer_sequence_state *any = NULL;
    size_t n_bytes = 0;
    for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++) {
        if (engine->sequences[i].job) {
            n_bytes += weigh(&engine->sequences[i].cache);
            any = engine->sequences[i].cache.state;
        }
    }
    return !any || n_bytes + infer_sequence_state_bytes(any, job->prepared.prompt.n_ids) <= budget;
}

/* Returns false if a better one is under way. */
static bool find_donor(const struct infer_engine *engine, const struct infer_runtime *runtime,
                       const struct infer_tokens *prompt, const struct infer_cache **donor)
{
    size_t best_reach = 0, best_shared = 0, n_coming = 0;
    for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++) {
        const struct infer_cache *cache = &engine->sequences[i].cache;
        size_t n_shared = is_common(engine, i) ? infer_cache_shared(cache, runtime, prompt) : 0;
        if (n_shared == 0)
            continue;
        size_t reach = infer_sequence_state_reach(cache->state, n_shared);
        if (engine->sequences[i].job && infer_sequence_state_length(cache->state) < n_shared)
            n_coming = GGUF_MAX(n_coming, n_shared);
        if (reach > best_reach || (reach == best_reach && n_shared > best_shared)) {
            *donor = cache;
            best_reach = reach;
            best_shared = n_shared;
        }
    }
    return n_coming < best_reach + MIN_AWAITED_TOKENS;
}

/* From the sequence that the job would like best to the one that it would like least. */
enum rank {
    CONTINUED, /* the owner's, or a request's of which at least half is of use */
    EMPTY,
    COMMON,
    FOREIGN,
    BUSY,
};

static enum rank rank_of(const struct infer_engine *engine, const struct infer_runtime *runtime,
                         const struct infer_job *job, size_t index)
{
    const struct infer_sequence *sequence = &engine->sequences[index];
    const void *owner = engine->cache_owners[index];
    if (sequence->job)
        return BUSY;
    if (owner != engine)
        return owner == job->cache_owner ? CONTINUED : owner ? FOREIGN : EMPTY;
    size_t n_shared = infer_cache_shared(&sequence->cache, runtime, &job->prepared.prompt);
    bool is_stale = sequence->cache.epoch != runtime->epoch;
    return is_stale                                                                     ? EMPTY
           : job->cache_owner == engine && 2 * n_shared >= sequence->cache.tokens.n_ids ? CONTINUED
                                                                                        : COMMON;
}

bool infer_place_job(const struct infer_engine *engine, const struct infer_runtime *runtime,
                     const struct infer_job *job, size_t budget, struct infer_place *out)
{
    const struct infer_sequence *sequences = engine->sequences;
    enum rank best = BUSY;
    bool is_alone = true;
    *out = (struct infer_place){0};
    for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++) {
        enum rank rank = rank_of(engine, runtime, job, i);
        is_alone &= rank != BUSY;
        if (rank < best ||
            (rank == best && sequences[i].last_use < sequences[out->index].last_use)) {
            best = rank;
            out->index = i;
        }
    }
    if (best == BUSY || (best == FOREIGN && !is_alone) || !fits(engine, job, budget))
        return false;
    /* Outputs cover every token of the prompt. */
    if (job->n_output_bytes > 0)
        return true;
    out->donor = &sequences[out->index].cache;
    return job->cache_owner != engine ||
           find_donor(engine, runtime, &job->prepared.prompt, &out->donor);
}

void infer_evict_caches(struct infer_engine *engine, size_t budget)
{
    const struct infer_sequence *sequences = engine->sequences;
    for (;;) {
        size_t n_idle = 0, n_bytes = 0, oldest = 0;
        for (size_t i = 0; i < INFER_MAX_SEQUENCES; i++) {
            if (sequences[i].job || !is_common(engine, i))
                continue;
            n_bytes += weigh(&sequences[i].cache);
            if (n_idle++ == 0 || sequences[i].last_use < sequences[oldest].last_use)
                oldest = i;
        }
        /* The latest stays in any case: it was in use a moment ago, so there is room for it. */
        if (n_idle <= 1 || n_bytes <= budget / IDLE_SHARE)
            return;
        engine->cache_owners[oldest] = NULL;
    }
}
