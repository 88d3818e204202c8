/* A mixture of experts. A token's experts are added in ascending order whatever the batch, so that
 * its result does not depend on the other tokens. */
#include <math.h>

#include "infer/model/step.h"

static const struct infer_layer_weights *layer_of(const struct infer_step *step)
{
    return &step->weights->layers[step->layer];
}

/* Keep the best n_chosen in ascending order of index; the earlier wins a tie. */
static void choose(const float *scores, size_t n_experts, size_t n_chosen, uint32_t *chosen)
{
    size_t worst = 0;
    for (uint32_t expert = 0; expert < n_experts; expert++) {
        size_t n_kept = GGUF_MIN(expert + 1, n_chosen);
        if (expert >= n_chosen) {
            if (!(scores[expert] > scores[chosen[worst]]))
                continue;
            memmove(chosen + worst, chosen + worst + 1, (n_chosen - 1 - worst) * sizeof *chosen);
        }
        chosen[n_kept - 1] = expert;
        worst = 0;
        for (size_t i = 1; i < n_kept; i++)
            if (scores[chosen[i]] <= scores[chosen[worst]])
                worst = i;
    }
}

static void route_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct infer_hparams *hp = step->hp;
    const struct infer_expert_weights *experts = &layer_of(step)->experts;
    const float *scores = step->scores + row * hp->n_experts;
    uint32_t *chosen = step->choices + row * hp->n_chosen;
    float *weights = step->choice_weights + row * hp->n_chosen;
    choose(scores, hp->n_experts, hp->n_chosen, chosen);

    float best = infer_maximum(step->compute, scores, hp->n_experts), total = 0;
    float sharpness = hp->arch->adds_experts ? 1 / sqrtf((float)hp->d_model) : 1;
    for (size_t i = 0; i < hp->n_chosen; i++)
        total += weights[i] = expf((scores[chosen[i]] - best) * sharpness);
    for (size_t i = 0; i < hp->n_chosen; i++)
        weights[i] *= (experts->scales ? experts->scales[chosen[i]] : 1) / total;
    infer_normalize(step->compute, context, step->residual + row * hp->d_model,
                    step->normed + row * hp->d_model, hp->d_model);
}

/* Choose each row's experts, and leave their input in `normed`. */
static void route(const struct infer_step *step, struct infer_gains router_gains,
                  struct infer_gains expert_gains)
{
    struct infer_norm router_norm = infer_step_norm(step, router_gains);
    struct infer_norm expert_norm = infer_step_norm(step, expert_gains);
    struct infer_input input = {step->residual, step->hp->d_model, step->n_rows, NULL,
                                &router_norm};
    struct infer_product router =
        infer_product_of(layer_of(step)->experts.router, step->scores, step->hp->n_experts);
    router.avoids_blas = true;
    infer_multiply(step->compute, &input, &router, 1);
    infer_step_each_row(step, route_row, &expert_norm);
}

/* sum[picks] += down(hidden) * weights */
static void add_down(const struct infer_step *step, const struct infer_network *network,
                     const float *hidden, size_t n_tokens, const uint32_t *picks,
                     const float *weights, float *sum)
{
    struct infer_input input = {
        .values = hidden, .stride = infer_matrix_width(network->down.matrix), .n_tokens = n_tokens};
    struct infer_product down = infer_product_of(network->down, sum, step->hp->d_model);
    down.picks = picks;
    down.add_weights = weights;
    down.add_scale = step->hp->residual_scale;
    infer_multiply(step->compute, &input, &down, 1);
}

/* One token's experts share their input, so their first halves run under one barrier. */
static void add_for_one_row(const struct infer_step *step, float *sum)
{
    const struct infer_network *networks = layer_of(step)->experts.networks;
    size_t n_chosen = step->hp->n_chosen, d_expert = infer_matrix_rows(networks->up.matrix);
    struct infer_input input = {.values = step->normed, .stride = step->hp->d_model, .n_tokens = 1};
    struct infer_product ups[INFER_MAX_CHOSEN];
    for (size_t i = 0; i < n_chosen; i++)
        ups[i] = infer_product_up(step, &networks[step->choices[i]], step->hidden + i * d_expert);
    infer_multiply(step->compute, &input, ups, n_chosen);
    for (size_t i = 0; i < n_chosen; i++)
        add_down(step, &networks[step->choices[i]], step->hidden + i * d_expert, 1, NULL,
                 &step->choice_weights[i], sum);
}

static void add_chosen(const struct infer_step *step, float *sum)
{
    if (step->n_rows == 1) {
        add_for_one_row(step, sum);
        return;
    }
    size_t n_chosen = step->hp->n_chosen;
    for (size_t expert = 0; expert < step->hp->n_experts; expert++) {
        const struct infer_network *network = &layer_of(step)->experts.networks[expert];
        struct infer_input input = {
            .values = step->normed, .stride = step->hp->d_model, .picks = step->picks};
        for (size_t i = 0; i < step->n_rows * n_chosen; i++) {
            if (step->choices[i] == expert) {
                step->picks[input.n_tokens] = (uint32_t)(i / n_chosen);
                step->pick_weights[input.n_tokens++] = step->choice_weights[i];
            }
        }
        if (input.n_tokens == 0)
            continue;
        struct infer_product up = infer_product_up(step, network, step->hidden);
        infer_multiply(step->compute, &input, &up, 1);
        add_down(step, network, step->hidden, input.n_tokens, step->picks, step->pick_weights, sum);
    }
}

static void add_shared(const struct infer_step *step, const struct infer_layer_weights *layer)
{
    struct infer_input input = {
        .values = step->normed, .stride = step->hp->d_model, .n_tokens = step->n_rows};
    struct infer_product products[] = {
        infer_product_of(layer->experts.shared_gate, step->pick_weights, 1),
        infer_product_up(step, &layer->network, step->hidden),
    };
    products[0].activation = INFER_SIGMOID;
    products[0].avoids_blas = true;
    infer_multiply(step->compute, &input, products, GGUF_COUNT(products));
    add_down(step, &layer->network, step->hidden, step->n_rows, NULL, step->pick_weights,
             step->residual);
}

/* The experts and the dense network each get a norm, and then so does their sum. */
static void add_beside_dense(const struct infer_step *step, const struct infer_layer_weights *layer)
{
    const struct infer_expert_weights *experts = &layer->experts;
    size_t n_bytes = step->n_rows * step->hp->d_model * sizeof(float);
    route(step, experts->router_norm, experts->norm);
    add_chosen(step, memset(step->branch, 0, n_bytes));
    infer_step_add_normed(step, memset(step->expert_sum, 0, n_bytes), step->branch,
                          experts->post_norm);

    struct infer_norm norm = infer_step_norm(step, layer->ffn_norm);
    struct infer_input input = {step->residual, step->hp->d_model, step->n_rows, NULL, &norm};
    struct infer_product up = infer_product_up(step, &layer->network, step->hidden);
    infer_multiply(step->compute, &input, &up, 1);
    add_down(step, &layer->network, step->hidden, step->n_rows, NULL, NULL,
             memset(step->branch, 0, n_bytes));
    infer_step_add_normed(step, step->expert_sum, step->branch, experts->dense_post_norm);
    infer_step_add_normed(step, step->residual, step->expert_sum, layer->ffn_post_norm);
}

void infer_run_experts(const struct infer_step *step)
{
    const struct infer_layer_weights *layer = layer_of(step);
    if (step->hp->arch->adds_experts) {
        add_beside_dense(step, layer);
        return;
    }
    route(step, layer->ffn_norm, layer->ffn_norm);
    add_chosen(step, step->residual);
    if (layer->experts.shared_gate.matrix)
        add_shared(step, layer);
}
