/* One answer, from its prompt to its reason to stop. */
#include <math.h>
#include <sys/random.h>

#include "infer/engine/batch.h"

void infer_generation_fail(struct infer_generation *generation, int code,
                           const struct gguf_error *error)
{
    generation->outcome = INFER_FAILED;
    generation->code = code;
    generation->error = *error;
}

static int choose_seed(struct infer_generation *generation, struct gguf_error *err)
{
    uint32_t *seed = &generation->stats.seed;
    *seed = (uint32_t)generation->settings.seed;
    if (generation->settings.seed < 0 && getrandom(seed, sizeof *seed, 0) < 0)
        return gguf_fail_errno(err, "cannot draw a seed, so set the option seed");
    return 0;
}

static int load(struct infer_generation *generation, struct infer_runtime *runtime,
                struct gguf_snapshot *snapshot, struct infer_prepared *prepared,
                struct gguf_error *err)
{
    const struct infer_settings *settings = &generation->settings;
    struct infer_stats *stats = &generation->stats;
    int rc = infer_runtime_bind(runtime, snapshot, settings, &stats->has_packed, err);
    if (rc == 0)
        rc =
            infer_cache_take(generation->cache, runtime, prepared->context, &prepared->prompt, err);
    if (rc == 0)
        rc = choose_seed(generation, err);
    if (rc < 0)
        return rc;
    stats->n_reused = infer_sequence_state_length(generation->cache->state);
    stats->n_threads = infer_compute_threads(runtime->compute);
    stats->kernels = settings->isa;
    return infer_sampler_new(settings, stats->seed, runtime->n_vocab, &generation->sampler, err);
}

void infer_generation_start(struct infer_generation *generation, struct infer_runtime *runtime,
                            struct infer_cache *cache, struct gguf_snapshot *snapshot,
                            struct infer_prepared *prepared)
{
    double start = infer_now();
    generation->outcome = INFER_RUNNING;
    generation->cache = cache;
    generation->settings = prepared->settings;
    generation->lexicon = prepared->lexicon;
    generation->answer.stops = prepared->settings.stop;
    struct gguf_error err;
    int rc = load(generation, runtime, snapshot, prepared, &err);
    if (rc < 0)
        infer_generation_fail(generation, rc, &err);
    generation->phase_start = infer_now();
    generation->stats.load_seconds += generation->phase_start - start;
}

void infer_generation_free(struct infer_generation *generation)
{
    infer_sampler_free(generation->sampler);
    gguf_buf_free(&generation->answer.held);
    gguf_buf_free(&generation->text);
}

size_t infer_generation_room(const struct infer_generation *generation)
{
    const struct infer_settings *settings = &generation->settings;
    size_t room = generation->cache->context - generation->cache->tokens.n_ids;
    if (settings->max_tokens < 0)
        return room;
    return GGUF_MIN(room, (size_t)settings->max_tokens - generation->stats.n_generated);
}

static void end_if_no_room(struct infer_generation *generation)
{
    if (generation->outcome != INFER_RUNNING || infer_generation_room(generation) > 0)
        return;
    bool is_at_max = (int64_t)generation->stats.n_generated == generation->settings.max_tokens;
    generation->outcome = is_at_max ? INFER_AT_MAX_TOKENS : INFER_AT_FULL_CONTEXT;
}

static void rule_out(const struct infer_tokens *tokens, float *logits)
{
    for (size_t i = 0; i < tokens->n_ids; i++)
        logits[tokens->ids[i]] = -INFINITY;
}

/* Choose a token and add it to the answer, which may end with it. */
static int extend(struct infer_generation *generation, struct infer_runtime *runtime, float *logits,
                  struct gguf_error *err)
{
    const struct infer_lexicon *lexicon = generation->lexicon;
    struct infer_tokens *tokens = &generation->cache->tokens;
    /* Damage that the sampler would not notice shows in every token's logits, so one will do. */
    bool is_first = generation->stats.n_generated == 0;
    int rc = is_first ? infer_runtime_check_logits(runtime, logits, err) : 0;
    if (rc < 0)
        return rc;
    rule_out(&lexicon->suppressed, logits);
    if (generation->settings.ignore_eos)
        rule_out(&lexicon->end_tokens, logits);
    int32_t id =
        infer_sample(generation->sampler, runtime->compute, logits, tokens->ids, tokens->n_ids);
    if (id < 0)
        return infer_runtime_fail_not_finite(runtime, err);
    generation->stats.n_decoded += generation->stats.n_generated > 0;
    if (infer_vocab_is_end(lexicon->vocab, id)) {
        generation->outcome = INFER_AT_END_TOKEN;
        return 0;
    }
    rc = infer_tokens_add(tokens, id, err);
    if (rc < 0)
        return rc;
    generation->stats.n_generated++;
    infer_vocab_put_text(lexicon->vocab, id, &generation->answer.held);
    if (infer_answer_release(&generation->answer, false, &generation->text))
        generation->outcome = INFER_AT_STOP_STRING;
    end_if_no_room(generation);
    return 0;
}

void infer_generation_advance(struct infer_generation *generation, struct infer_runtime *runtime,
                              float *logits, size_t n_guesses)
{
    struct infer_cache *cache = generation->cache;
    const struct infer_tokens *tokens = &cache->tokens;
    size_t n_known = tokens->n_ids;
    int32_t guesses[INFER_MAX_DRAFT];
    memcpy(guesses, tokens->ids + n_known, n_guesses * sizeof *guesses);
    bool was_in_prompt = generation->stats.n_generated == 0;
    struct gguf_error err;
    int rc = 0;
    size_t n_right = 0;
    end_if_no_room(generation);
    /* The logits after a guess count only if the model then chooses that very token. */
    while (generation->outcome == INFER_RUNNING) {
        rc = extend(generation, runtime, logits + n_right * generation->lexicon->facts.n_vocab,
                    &err);
        size_t at = n_known + n_right;
        if (n_right == n_guesses || tokens->n_ids == at || tokens->ids[at] != guesses[n_right])
            break;
        n_right++;
    }
    if (n_right < n_guesses)
        infer_sequence_state_cut(cache->state, n_known + n_right);
    infer_speculation_settle(&generation->speculation, n_guesses, n_right);
    generation->stats.n_drafted += n_guesses;
    generation->stats.n_accepted += n_right;
    double now = infer_now();
    if (was_in_prompt)
        generation->phase_start = now;
    generation->stats.decode_seconds = now - generation->phase_start;

    if (generation->outcome != INFER_RUNNING)
        infer_answer_release(&generation->answer, true, &generation->text);
    if (rc == 0 && (generation->answer.held.failed || generation->text.failed))
        rc = gguf_fail_memory(&err);
    if (rc < 0)
        infer_generation_fail(generation, rc, &err);
}
