/* Sharing one forward pass among the jobs that run.
 *
 * A job that decodes has one token to evaluate, and one that is still in its prompt may have
 * thousands. A step takes the one token of each, and fills up with chunks of the prompts. So a long
 * prompt slows the other answers, but never stops them. */
#include "infer/engine/batch.h"

#include "infer/compute/multiply.h"

/* While some job decodes, steps are kept this short: its text flows on beside a long prompt, and
 * its tokens stay on the kernels that round as they do for a single token. */
enum {
    SHARED_STEP_TOKENS = INFER_BLAS_TOKENS - 1,
    /* Of a prompt whose logits are all wanted, since each token's may take a megabyte. */
    MAX_SCORED_TOKENS = 64
};

_Static_assert(SHARED_STEP_TOKENS > INFER_MAX_SEQUENCES, "prompts must get a share");
_Static_assert(INFER_MAX_DRAFT <= INFER_MAX_TENTATIVE, "wrong guesses must be taken back exactly");

static size_t count_pending(const struct infer_generation *generation)
{
    return generation->cache->tokens.n_ids - infer_sequence_state_length(generation->cache->state);
}

/* Every job gets at least one token, and what is left goes to the shortest prompts first. */
static void share_out(struct infer_generation *const *running, size_t n_running,
                      struct infer_segment *segments)
{
    size_t n_spare = INFER_STEP_TOKENS - n_running;
    for (size_t i = 0; i < n_running; i++) {
        struct infer_cache *cache = running[i]->cache;
        const int32_t *next = cache->tokens.ids + infer_sequence_state_length(cache->state);
        segments[i] =
            (struct infer_segment){.state = cache->state,
                                   .tokens = next,
                                   .n_tokens = 1,
                                   .n_logits = count_pending(running[i]) == 1,
                                   .feeds_predictor = running[i]->guessing.feeds_predictor};
        if (running[i]->stats.n_generated > 0)
            n_spare = SHARED_STEP_TOKENS - n_running;
    }
    while (n_spare > 0) {
        size_t shortest = 0;
        size_t n_wanted = SIZE_MAX;
        for (size_t i = 0; i < n_running; i++) {
            if (segments[i].n_logits == 0 && count_pending(running[i]) - 1 < n_wanted) {
                shortest = i;
                n_wanted = count_pending(running[i]) - 1;
            }
        }
        if (n_wanted == SIZE_MAX)
            break;
        size_t n_granted = GGUF_MIN(n_wanted, n_spare);
        segments[shortest].n_tokens += n_granted;
        segments[shortest].n_logits = n_granted == n_wanted;
        n_spare -= n_granted;
    }
}

/* Have a segment of a prompt give what the job's outputs hold for it. */
static void ask_for_outputs(const struct infer_generation *generation,
                            struct infer_segment *segment, size_t *n_scorable)
{
    const struct infer_array *hidden = &generation->outputs[INFER_HIDDEN];
    if (generation->outputs[INFER_LOGITS].values) {
        segment->n_logits = segment->n_tokens = GGUF_MIN(segment->n_tokens, *n_scorable);
        *n_scorable -= segment->n_tokens - 1;
    }
    if (hidden->values) {
        segment->hidden = hidden->values + generation->stats.n_evaluated * hidden->dims[0];
        segment->hidden_stride = hidden->dims[0] * hidden->dims[1];
    }
}

/* Go on from the logits that the step gave for this segment. */
static void take_results(struct infer_generation *generation, struct infer_runtime *runtime,
                         const struct infer_segment *segment, float *logits, size_t n_guesses)
{
    struct infer_stats *stats = &generation->stats;
    if (stats->n_generated == 0) {
        float *kept = generation->outputs[INFER_LOGITS].values;
        if (kept)
            memcpy(kept + stats->n_evaluated * runtime->n_vocab, logits,
                   segment->n_logits * runtime->n_vocab * sizeof *logits);
        stats->n_evaluated += segment->n_tokens;
        stats->prompt_seconds = infer_now() - generation->phase_start;
        if (count_pending(generation) > 0)
            return;
        logits += (segment->n_logits - 1) * runtime->n_vocab;
    }
    infer_generation_advance(generation, runtime, logits, n_guesses);
}

void infer_batch_step(struct infer_runtime *runtime, struct infer_generation *const *running,
                      size_t n_running)
{
    /* Several jobs already use the arithmetic that guesses would. */
    struct gguf_error err;
    bool guesses =
        n_running == 1 && running[0]->stats.n_generated > 0 && count_pending(running[0]) == 1;
    int64_t n_guesses = guesses ? infer_guess(running[0], runtime, &err) : 0;
    if (n_guesses < 0) {
        infer_generation_fail(running[0], (int)n_guesses, &err);
        return;
    }
    struct infer_segment segments[INFER_MAX_SEQUENCES] = {0};
    share_out(running, n_running, segments);
    segments[0].n_tokens += n_guesses;
    segments[0].n_logits += n_guesses;
    for (size_t i = 0, n_scorable = MAX_SCORED_TOKENS; i < n_running; i++)
        if (running[i]->stats.n_generated == 0)
            ask_for_outputs(running[i], &segments[i], &n_scorable);

    int rc = infer_runtime_step(runtime, segments, n_running, &err);
    size_t n_used = 0;
    for (size_t i = 0; i < n_running; i++) {
        struct infer_stats *stats = &running[i]->stats;
        if (rc < 0) {
            infer_generation_fail(running[i], rc, &err);
            continue;
        }
        stats->largest_batch = GGUF_MAX(stats->largest_batch, n_running);
        take_results(running[i], runtime, &segments[i], runtime->logits + n_used * runtime->n_vocab,
                     n_guesses);
        n_used += segments[i].n_logits;
    }
}
