/* Loading a model, following edits to its keys, and running its steps. */
#include "infer/model/model.h"

#include <stdlib.h>

#include "gguf/check/check.h"
#include "infer/model/step.h"

struct infer_model {
    struct infer_hparams *hp;
    struct infer_weights weights;
    struct infer_model_facts facts;
    struct infer_step step;
};

static struct infer_model_facts facts_of(const struct infer_hparams *hp,
                                         const struct infer_weights *weights)
{
    return (struct infer_model_facts){weights->n_vocab, hp->n_context,
                                      weights->n_positions ? weights->n_positions : UINT32_MAX};
}

/* The caller frees both, also after a failure. */
static int probe(const struct gguf_snapshot *snapshot, struct infer_hparams **hp,
                 struct infer_weights *weights, struct gguf_error *err)
{
    int rc = infer_hparams_read(snapshot, hp, err);
    return rc < 0 ? rc : infer_weights_probe(snapshot, *hp, weights, err);
}

int infer_model_probe(const struct gguf_snapshot *snapshot, struct infer_model_facts *facts,
                      struct gguf_error *err)
{
    struct infer_hparams *hp = NULL;
    struct infer_weights weights = {0};
    int rc = probe(snapshot, &hp, &weights, err);
    if (rc == 0 && facts)
        *facts = facts_of(hp, &weights);
    infer_weights_free(&weights);
    free(hp);
    return rc;
}

void infer_model_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings)
{
    struct gguf_error err;
    if (snapshot->n_missing_shards > 0 || gguf_role_of(snapshot) != GGUF_LANGUAGE_MODEL)
        return;
    int rc = infer_model_probe(snapshot, NULL, &err);
    if (rc == -EBADMSG && !gguf_findings_warn_of(findings, err.message))
        gguf_findings_add(findings, GGUF_ERROR, "%s", err.message);
}

/* Take over `hp`, which fits the weights. */
static void adopt(struct infer_model *model, struct infer_hparams *hp)
{
    free(model->hp);
    model->step.hp = model->hp = hp;
    model->step.weights = &model->weights;
    model->facts = facts_of(hp, &model->weights);
    for (size_t is_long = 0; is_long < 2; is_long++) {
        infer_rope_init(&model->step.ropes[INFER_GLOBAL][is_long], &hp->ropes[INFER_GLOBAL],
                        model->weights.rope_freq_factors[is_long]);
        infer_rope_init(&model->step.ropes[INFER_LOCAL][is_long], &hp->ropes[INFER_LOCAL], NULL);
    }
}

int infer_model_reload(struct infer_model *model, struct infer_compute *compute,
                       struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    struct infer_hparams *hp;
    int rc = infer_hparams_read(snapshot, &hp, err);
    if (rc < 0)
        return rc;
    rc = infer_weights_load(compute, snapshot, hp, &model->weights, err);
    if (rc < 0)
        free(hp);
    else
        adopt(model, hp);
    return rc;
}

int infer_model_load(struct infer_compute *compute, struct gguf_snapshot *snapshot,
                     struct infer_model **out, struct gguf_error *err)
{
    struct infer_model *model = calloc(1, sizeof *model);
    int rc = model ? infer_model_reload(model, compute, snapshot, err) : gguf_fail_memory(err);
    if (rc < 0)
        infer_model_free(model);
    else
        *out = model;
    return rc;
}

void infer_model_free(struct infer_model *model)
{
    if (!model)
        return;
    infer_weights_free(&model->weights);
    free(model->step.memory);
    free(model->hp);
    free(model);
}

const struct infer_model_facts *infer_model_facts(const struct infer_model *model)
{
    return &model->facts;
}

int infer_model_update(struct infer_model *model, const struct gguf_snapshot *snapshot,
                       bool *keeps_states, struct gguf_error *err)
{
    struct infer_hparams *hp = NULL;
    struct infer_weights weights = {0};
    int rc = probe(snapshot, &hp, &weights, err);
    if (rc == 0 &&
        !gguf_str_equal(gguf_buf_str(&weights.recipe), gguf_buf_str(&model->weights.recipe)))
        rc = gguf_fail(err, -ESTALE, "the model needs other weights now; reload it");
    infer_weights_free(&weights);
    if (rc < 0) {
        free(hp);
        return rc;
    }
    *keeps_states = infer_hparams_equal(hp, model->hp);
    adopt(model, hp);
    return 0;
}

struct infer_sequence_state *infer_sequence_state_new(const struct infer_model *model)
{
    const float *const *freq_factors = model->weights.rope_freq_factors;
    return infer_sequence_state_of(model->hp, freq_factors[0] != freq_factors[1]);
}

static int check_segment(const struct infer_model_facts *facts, const struct infer_segment *segment,
                         struct gguf_error *err)
{
    if (segment->state->length + segment->n_tokens > facts->max_positions)
        return gguf_fail(err, -E2BIG, "the model has only %zu positions; lower the option context",
                         facts->max_positions);
    for (size_t i = 0; i < segment->n_tokens; i++)
        if (segment->tokens[i] < 0 || (size_t)segment->tokens[i] >= facts->n_vocab)
            return gguf_fail(err, -EINVAL,
                             "token %d is outside the model's %zu embeddings; use the tokenizer "
                             "that belongs to it",
                             (int)segment->tokens[i], facts->n_vocab);
    return 0;
}

int infer_model_step(struct infer_model *model, struct infer_compute *compute,
                     const struct infer_segment *segments, size_t n_segments, float *logits,
                     struct gguf_error *err)
{
    struct infer_step *step = &model->step;
    step->compute = compute;
    step->segments = segments;
    step->n_segments = n_segments;
    step->n_rows = 0;
    int rc = 0;
    for (size_t i = 0; i < n_segments && rc == 0; i++) {
        rc = check_segment(&model->facts, &segments[i], err);
        step->n_rows += segments[i].n_tokens;
    }
    if (rc == 0)
        rc = infer_step_reserve(step, err);
    if (rc == 0) {
        for (size_t i = 0; i < n_segments; i++)
            infer_sequence_state_begin(&segments[i]);
        infer_forward(step, logits);
        rc = infer_compute_check(compute, err);
    }
    for (size_t i = 0; i < n_segments; i++) {
        if (rc == 0)
            infer_sequence_state_end(&segments[i]);
        else
            infer_sequence_state_cut(segments[i].state, 0);
    }
    return rc;
}
