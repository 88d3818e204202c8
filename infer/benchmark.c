/* Timing a prompt and decoding, each from the same depth, as llama-bench does. */
#include <stdlib.h>

#include "infer/engine/runtime.h"

enum {
    MAX_ROUNDS = 1000
};

struct trial {
    struct infer_runtime *runtime;
    struct infer_sequence_state *state;
    int32_t *tokens;
    size_t depth;
};

/* Evaluate n_tokens after the depth, n_at_once at a time, and give tokens a second. */
static int time_round(struct trial *trial, size_t n_tokens, size_t n_at_once, double *rate,
                      struct gguf_error *err)
{
    size_t n_kept = infer_sequence_state_cut(trial->state, trial->depth);
    int rc = infer_runtime_feed(trial->runtime, trial->state, trial->tokens + n_kept,
                                trial->depth - n_kept, false, err);
    double start = infer_now();
    for (size_t at = 0; rc == 0 && at < n_tokens; at += n_at_once)
        rc = infer_runtime_feed(trial->runtime, trial->state, trial->tokens + trial->depth + at,
                                n_at_once, true, err);
    *rate = (double)n_tokens / (infer_now() - start);
    return rc;
}

static int compare_rates(const void *left, const void *right)
{
    double a = *(const double *)left;
    double b = *(const double *)right;
    return (a > b) - (a < b);
}

static int time_phase(struct trial *trial, size_t n_tokens, size_t n_at_once, size_t n_rounds,
                      double *median, struct gguf_error *err)
{
    double rates[MAX_ROUNDS];
    int rc = 0;
    for (size_t i = 0; rc == 0 && i < n_rounds; i++)
        rc = time_round(trial, n_tokens, n_at_once, &rates[i], err);
    if (rc < 0)
        return rc;
    qsort(rates, n_rounds, sizeof *rates, compare_rates);
    *median = (rates[(n_rounds - 1) / 2] + rates[n_rounds / 2]) / 2;
    return 0;
}

static int run_trial(struct trial *trial, size_t n_tokens, struct infer_benchmark *result,
                     struct gguf_error *err)
{
    trial->state = infer_sequence_state_new(trial->runtime->model);
    trial->tokens = calloc(n_tokens + 1, sizeof *trial->tokens);
    if (!trial->state || !trial->tokens)
        return gguf_fail_memory(err);
    /* Scattered over the vocabulary, so that they call on many experts. */
    for (size_t i = 0; i < n_tokens; i++)
        trial->tokens[i] = (int32_t)((i + 1) * UINT64_C(2654435761) % trial->runtime->n_vocab);
    int rc = 0;
    if (result->n_prompt > 0)
        rc = time_phase(trial, result->n_prompt, result->n_prompt, result->n_rounds,
                        &result->prompt_rate, err);
    if (rc == 0 && result->n_decode > 0)
        rc = time_phase(trial, result->n_decode, 1, result->n_rounds, &result->decode_rate, err);
    return rc;
}

int infer_benchmark(struct gguf_snapshot *snapshot, const struct infer_options *options,
                    struct infer_benchmark *result, struct gguf_error *err)
{
    size_t n_tokens = result->depth + GGUF_MAX(result->n_prompt, result->n_decode);
    if (n_tokens > INFER_MAX_CONTEXT_OPTION || result->n_rounds - 1 >= MAX_ROUNDS)
        return gguf_fail(err, -ERANGE,
                         "that is too long a run; give at most %d tokens and %d rounds",
                         INFER_MAX_CONTEXT_OPTION, MAX_ROUNDS);
    struct infer_settings settings;
    infer_options_resolve(options, snapshot, &settings);
    result->kernels = settings.isa;
    result->n_threads = (size_t)settings.threads;
    struct infer_runtime runtime = {0};
    struct trial trial = {.runtime = &runtime, .depth = result->depth};
    bool has_packed;
    double start = infer_now();
    int rc = infer_runtime_bind(&runtime, snapshot, &settings, &has_packed, err);
    result->load_seconds = infer_now() - start;
    if (rc == 0)
        rc = run_trial(&trial, n_tokens, result, err);
    free(trial.tokens);
    infer_sequence_state_free(trial.state);
    infer_runtime_free(&runtime);
    return rc;
}
