/* Checking, loading and running a draft model. */
#include "infer/engine/drafter.h"

#include <stdlib.h>

#include "infer/engine/batch.h"

/* Sizes of one family pad their vocabularies differently, and name their last few otherwise. */
#define MAX_ODD_TOKENS 1024

static int blame_drafter(int rc, struct gguf_error *err)
{
    struct gguf_error cause = *err;
    return rc < 0 ? gguf_fail(err, rc, "draft_model: %s", cause.message) : rc;
}

static int check_vocabulary(const struct gguf_snapshot *draft, const struct gguf_snapshot *model,
                            struct gguf_error *err)
{
    const char *key = "tokenizer.ggml.tokens";
    struct gguf_array ours = {0}, theirs = {0};
    struct gguf_value a, b;
    gguf_value_array(gguf_snapshot_value(draft, key), &ours);
    gguf_value_array(gguf_snapshot_value(model, key), &theirs);
    size_t n_tokens = theirs.n_elements, n_alike = 0;
    while (gguf_array_next(&ours, &a) && gguf_array_next(&theirs, &b))
        n_alike += gguf_value_equal(&a, &b);
    if (n_tokens - n_alike <= GGUF_MIN(MAX_ODD_TOKENS, n_tokens / 8))
        return 0;
    return gguf_fail(err, -EINVAL,
                     "it has only %zu of the model's %zu tokens in their places; take a smaller "
                     "model of the same family",
                     n_alike, n_tokens);
}

int infer_engine_set_draft(struct infer_engine *engine, struct gguf_snapshot *draft,
                           const struct gguf_snapshot *model, struct gguf_error *err)
{
    struct infer_model_facts facts, served;
    int rc = infer_model_probe(draft, &facts, err);
    if (rc == 0 && facts.is_encoder)
        rc = gguf_fail(err, -EINVAL, "it only makes embeddings; take a language model");
    if (rc == 0)
        rc = check_vocabulary(draft, model, err);
    if (rc < 0)
        return blame_drafter(rc, err);
    if (infer_model_probe(model, &served, NULL) == 0 &&
        !infer_guesses_may_pay(&served.costs, facts.costs.token_bytes))
        return gguf_fail(err, 1,
                         "draft_model is not used, since for each token it reads %.0f%% as much as "
                         "the model, and so cannot save time; quantise it, or take a smaller one",
                         100 * facts.costs.token_bytes / served.costs.token_bytes);
    engine->draft = draft;
    return 0;
}

int infer_drafter_load(struct infer_drafter *drafter, struct infer_compute *compute,
                       struct gguf_error *err)
{
    if (drafter->model)
        return 0;
    int rc = infer_model_load(compute, drafter->snapshot, &drafter->model, err);
    if (rc < 0)
        return blame_drafter(rc, err);
    drafter->state = infer_sequence_state_new(drafter->model);
    drafter->logits = calloc(infer_model_facts(drafter->model)->n_vocab, sizeof(float));
    if (drafter->state && drafter->logits)
        return 0;
    infer_drafter_free(drafter);
    return gguf_fail_memory(err);
}

void infer_drafter_free(struct infer_drafter *drafter)
{
    infer_sequence_state_free(drafter->state);
    infer_model_free(drafter->model);
    infer_tokens_free(&drafter->tokens);
    free(drafter->logits);
    *drafter = (struct infer_drafter){.snapshot = drafter->snapshot};
}

int64_t infer_drafter_follow(struct infer_drafter *drafter, struct infer_compute *compute,
                             const int32_t *tokens, size_t n_tokens, size_t n_guessed,
                             struct gguf_error *err)
{
    struct infer_tokens *own = &drafter->tokens;
    size_t n_vocab = infer_model_facts(drafter->model)->n_vocab;
    size_t n_shared = n_guessed > 0 ? n_tokens - 1 : 0;
    while (n_shared < GGUF_MIN(own->n_ids, n_tokens - 1) &&
           (size_t)own->ids[n_shared] == tokens[n_shared] % n_vocab)
        n_shared++;
    size_t n_kept = own->n_ids = infer_sequence_state_cut(drafter->state, n_shared);
    int rc = 0;
    /* Any token will do in place of one that it lacks. */
    while (rc == 0 && own->n_ids < n_tokens)
        rc = infer_tokens_add(own, (int32_t)(tokens[own->n_ids] % n_vocab), err);
    for (size_t at = n_kept; rc == 0 && at < n_tokens; at += INFER_STEP_TOKENS) {
        struct infer_segment segment = {.state = drafter->state,
                                        .tokens = own->ids + at,
                                        .n_tokens = GGUF_MIN(n_tokens - at, INFER_STEP_TOKENS),
                                        .n_logits = n_tokens - at <= INFER_STEP_TOKENS,
                                        .is_tentative = n_guessed > 0};
        rc = infer_model_step(drafter->model, compute, &segment, 1, drafter->logits, err);
    }
    return rc < 0 ? blame_drafter(rc, err) : (int64_t)(n_tokens - n_kept);
}
