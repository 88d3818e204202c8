/* Guessing the next tokens of an answer: by prompt lookup where that finds something, and else by a
 * draft model or the model's own predictor. Each way has its account; see speculate.h. */
#include "infer/compute/vector.h"
#include "infer/engine/batch.h"

/* In steps. It is more than a further token in a batch costs on any of our kernels, if that needs
 * no other weights. */
#define TOKEN_COST 0.3
/* A model whose guesses cost more would have to be right nearly always. */
#define MAX_GUESS_COST 0.85

static double cost_of_guess(const struct infer_costs *costs, double n_bytes_to_guess)
{
    double unshared = costs->unshared_bytes / costs->token_bytes;
    return unshared + (1 - unshared) * TOKEN_COST + n_bytes_to_guess / costs->token_bytes;
}

bool infer_guesses_may_pay(const struct infer_costs *costs, double n_bytes_to_guess)
{
    return n_bytes_to_guess > 0 && cost_of_guess(costs, n_bytes_to_guess) < MAX_GUESS_COST;
}

int infer_guessing_start(struct infer_generation *generation, struct infer_runtime *runtime,
                         struct gguf_error *err)
{
    struct infer_drafter *drafter = runtime->drafter;
    if (generation->settings.draft == 0)
        return 0;
    int rc = drafter ? infer_drafter_load(drafter, runtime->compute, err) : 0;
    if (rc < 0)
        return rc;
    const struct infer_costs *costs = &infer_model_facts(runtime->model)->costs;
    double n_bytes =
        drafter ? infer_model_facts(drafter->model)->costs.token_bytes : costs->predictor_bytes;
    struct infer_guessing *guessing = &generation->guessing;
    guessing->lookup.guess_cost = cost_of_guess(costs, 0);
    guessing->model.guess_cost = cost_of_guess(costs, n_bytes);
    guessing->has_model = infer_guesses_may_pay(costs, n_bytes);
    guessing->feeds_predictor = guessing->has_model && !drafter;
    return 0;
}

static void choose_likeliest(const struct infer_runtime *runtime, const float *logits,
                             size_t n_vocab, int32_t *token)
{
    n_vocab = GGUF_MIN(n_vocab, runtime->n_vocab);
    float best = infer_maximum(runtime->compute, logits, n_vocab);
    for (*token = 0; (size_t)*token + 1 < n_vocab && logits[*token] != best;)
        ++*token;
}

static int64_t ask_drafter(struct infer_guessing *guessing, const struct infer_runtime *runtime,
                           int32_t *tokens, size_t n_tokens, size_t n_guesses,
                           struct gguf_error *err)
{
    struct infer_drafter *drafter = runtime->drafter;
    const struct infer_model_facts *facts = infer_model_facts(drafter->model);
    if (n_tokens + n_guesses > facts->max_positions)
        return 0;
    for (size_t i = 0; i < n_guesses; i++) {
        int64_t n_evaluated =
            infer_drafter_follow(drafter, runtime->compute, tokens, n_tokens + i, i, err);
        if (n_evaluated < 0)
            return n_evaluated;
        /* To catch up after a pause is part of the price, so that pauses grow. */
        if (guessing->model.n_tried > 0)
            guessing->model.credit -= (double)(n_evaluated - 1) * TOKEN_COST *
                                      (guessing->model.guess_cost - guessing->lookup.guess_cost);
        choose_likeliest(runtime, drafter->logits, facts->n_vocab, &tokens[n_tokens + i]);
    }
    return (int64_t)n_guesses;
}

static int64_t ask_predictor(const struct infer_runtime *runtime, struct infer_cache *cache,
                             size_t n_guesses, struct gguf_error *err)
{
    int32_t *last = cache->tokens.ids + cache->tokens.n_ids - 1;
    for (size_t i = 0; i < n_guesses; i++) {
        int rc = infer_model_predict(runtime->model, runtime->compute, cache->state, i, last[i],
                                     runtime->logits, err);
        if (rc < 0)
            return rc;
        choose_likeliest(runtime, runtime->logits, runtime->n_vocab, &last[i + 1]);
    }
    return (int64_t)n_guesses;
}

int64_t infer_guess(struct infer_generation *generation, struct infer_runtime *runtime,
                    struct gguf_error *err)
{
    struct infer_guessing *guessing = &generation->guessing;
    struct infer_tokens *tokens = &generation->cache->tokens;
    size_t n_tokens = tokens->n_ids;
    size_t n_wanted =
        GGUF_MIN((size_t)generation->settings.draft, infer_generation_room(generation) - 1);
    /* With no memory for them, we merely guess fewer. */
    for (size_t i = 0; i < n_wanted; i++)
        infer_tokens_add(tokens, 0, NULL);
    size_t n_places = tokens->n_ids - n_tokens;
    tokens->n_ids = n_tokens;
    size_t n_found = infer_speculation_look_up(&guessing->lookup, tokens->ids, n_tokens, n_places);
    guessing->is_by_model = n_found == 0;
    size_t n_planned = guessing->has_model ? infer_speculation_plan(&guessing->model, n_places) : 0;
    if (n_found > 0 || n_planned == 0)
        return (int64_t)n_found;
    return runtime->drafter ? ask_drafter(guessing, runtime, tokens->ids, n_tokens, n_planned, err)
                            : ask_predictor(runtime, generation->cache, n_planned, err);
}

void infer_guessing_settle(struct infer_guessing *guessing, size_t n_guessed, size_t n_right)
{
    bool is_by_model = guessing->is_by_model;
    infer_speculation_settle(is_by_model ? &guessing->model : &guessing->lookup, n_guessed,
                             n_right);
    infer_speculation_settle(is_by_model ? &guessing->lookup : &guessing->model, 0, 0);
}
