/* Loading a model, following edits to its keys, and running its steps. */
#include "infer/model/model.h"

#include <stdlib.h>

#include "gguf/check/check.h"
#include "infer/model/step.h"

/* Inputs are embedded in groups of about this many tokens: enough to pay for reading the weights,
 * and few enough that a small encoder's activations stay in the second-level cache. */
#define GROUP_TOKENS 192

struct infer_model {
    struct infer_hparams *hp;
    struct infer_weights weights;
    struct infer_model_facts facts;
    struct infer_step step;
};

static struct infer_model_facts facts_of(const struct infer_hparams *hp,
                                         const struct infer_weights *weights)
{
    return (struct infer_model_facts){
        .n_vocab = weights->n_vocab,
        .n_context = hp->n_context,
        .max_positions =
            GGUF_MIN(weights->n_positions ? weights->n_positions : UINT32_MAX, hp->max_input),
        .n_layers = hp->n_layers,
        .d_model = hp->d_model,
        .d_embedding = hp->pooling != INFER_POOL_NONE ? hp->d_model : 0,
        .pools_last = hp->pooling == INFER_POOL_LAST,
        .is_encoder = hp->is_encoder,
        .costs = weights->costs,
    };
}

/* It is no fault of the file, so any fault is told first. */
static int check_pooling(const struct infer_hparams *hp, struct gguf_error *err)
{
    if (!hp->is_encoder || hp->pooling != INFER_POOL_NONE)
        return 0;
    return gguf_fail(err, -ENOTSUP,
                     "this model makes embeddings, but does not say how its tokens become one "
                     "vector; set '%s.pooling_type' to 1 for their mean, 2 for the first or 3 for "
                     "the last, as its model card says",
                     hp->arch->name);
}

/* The caller frees both, also after a failure. */
static int probe(const struct gguf_snapshot *snapshot, struct infer_hparams **hp,
                 struct infer_weights *weights, struct gguf_error *err)
{
    int rc = infer_hparams_read(snapshot, hp, err);
    if (rc == 0)
        rc = infer_weights_probe(snapshot, *hp, weights, err);
    return rc < 0 ? rc : check_pooling(*hp, err);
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
    if (rc == 0)
        rc = check_pooling(hp, err);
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

/* Check the segments, and make room for them. */
static int begin_step(struct infer_model *model, struct infer_compute *compute,
                      const struct infer_segment *segments, size_t n_segments,
                      struct gguf_error *err)
{
    struct infer_step *step = &model->step;
    step->compute = compute;
    step->segments = segments;
    step->n_segments = n_segments;
    step->n_rows = 0;
    step->keeps_rows = step->feeds_predictor = false;
    int rc = 0;
    for (size_t i = 0; i < n_segments && rc == 0; i++) {
        rc = check_segment(&model->facts, &segments[i], err);
        step->n_rows += segments[i].n_tokens;
        step->feeds_predictor |=
            segments[i].feeds_predictor && model->weights.predictor.join.matrix;
        step->keeps_rows |= segments[i].hidden || step->feeds_predictor;
    }
    return rc < 0 ? rc : infer_step_reserve(step, err);
}

static int run_layers(struct infer_model *model, struct infer_compute *compute,
                      const struct infer_segment *segments, size_t n_segments,
                      struct gguf_error *err)
{
    struct infer_step *step = &model->step;
    int rc = begin_step(model, compute, segments, n_segments, err);
    if (rc < 0)
        return rc;
    for (size_t i = 0; i < n_segments && !step->is_whole; i++)
        infer_sequence_state_begin(&segments[i]);
    infer_forward(step);
    return 0;
}

int infer_model_step(struct infer_model *model, struct infer_compute *compute,
                     const struct infer_segment *segments, size_t n_segments, float *logits,
                     struct gguf_error *err)
{
    model->step.is_whole = false;
    int rc = model->facts.is_encoder
                 ? gguf_fail(err, -ENOTSUP,
                             "this model makes embeddings, and has no logits to predict text with; "
                             "use a language model")
                 : run_layers(model, compute, segments, n_segments, err);
    if (rc == 0 && model->step.n_rows > 0)
        infer_write_logits(&model->step, model->weights.output_norm, logits);
    if (rc == 0)
        rc = infer_compute_check(compute, err);
    for (size_t i = 0; i < n_segments; i++) {
        if (rc == 0)
            infer_sequence_state_end(&segments[i]);
        else
            infer_sequence_state_cut(segments[i].state, 0);
    }
    return rc;
}

int infer_model_predict(struct infer_model *model, struct infer_compute *compute,
                        const struct infer_sequence_state *state, size_t n_before, int32_t token,
                        float *logits, struct gguf_error *err)
{
    struct infer_sequence_state ahead = *state;
    ahead.length += n_before;
    struct infer_segment segment = {&ahead, &token, .n_tokens = 1, .n_logits = 1};
    model->step.is_whole = false;
    int rc = begin_step(model, compute, &segment, 1, err);
    if (rc < 0)
        return rc;
    infer_run_predictor(&model->step, logits);
    return infer_compute_check(compute, err);
}

/* The rows that the pooling needs are those that a step would keep for their logits. */
static int begin_passage(const struct infer_model *model, const struct infer_passage *passage,
                         struct infer_segment *segment, struct gguf_error *err)
{
    *segment = (struct infer_segment){
        .state = infer_sequence_state_new(model),
        .tokens = passage->tokens,
        .n_tokens = passage->n_tokens,
        .n_logits = model->facts.pools_last ? 1 : passage->n_tokens,
        .hidden = passage->hidden,
        .hidden_stride = passage->n_tokens * model->facts.d_model,
    };
    if (!segment->state)
        return gguf_fail_memory(err);
    infer_sequence_state_set_context(segment->state, passage->n_tokens);
    return 0;
}

static int embed_together(struct infer_model *model, struct infer_compute *compute,
                          const struct infer_passage *inputs, size_t n_inputs,
                          struct gguf_error *err)
{
    struct infer_segment *segments = calloc(n_inputs, sizeof *segments);
    int rc = segments ? 0 : gguf_fail_memory(err);
    for (size_t i = 0; i < n_inputs && rc == 0; i++)
        rc = begin_passage(model, &inputs[i], &segments[i], err);
    model->step.is_whole = true;
    if (rc == 0)
        rc = run_layers(model, compute, segments, n_inputs, err);
    if (rc == 0) {
        infer_write_vectors(&model->step, inputs);
        rc = infer_compute_check(compute, err);
    }
    for (size_t i = 0; segments && i < n_inputs; i++)
        infer_sequence_state_free(segments[i].state);
    free(segments);
    return rc;
}

int infer_model_embed(struct infer_model *model, struct infer_compute *compute,
                      const struct infer_passage *inputs, size_t n_inputs, struct gguf_error *err)
{
    if (model->facts.d_embedding == 0)
        return gguf_fail(err, -ENOTSUP,
                         "this is no embedding model; to use it as one, set '%s.pooling_type' to "
                         "1 for the mean of the tokens or 3 for the last",
                         model->hp->arch->name);
    int rc = 0;
    for (size_t first = 0, end = 0; rc == 0 && first < n_inputs; first = end) {
        for (size_t n_tokens = 0; end < n_inputs && n_tokens < GROUP_TOKENS;)
            n_tokens += inputs[end++].n_tokens;
        rc = embed_together(model, compute, inputs + first, end - first, err);
    }
    return rc;
}
