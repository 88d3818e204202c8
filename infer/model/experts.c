/* A mixture of experts (MoE): a layer has many small FFNs, and a router picks a few for each token.
 *
 *   x += sum over the chosen e of w_e FFN_e(n), n = norm(x)
 *   FFN_e(n) = W_down_e (act(W_gate_e n) * W_up_e n)
 *
 * A batch is run expert by expert, each on the rows that chose it, so that an expert's weights are
 * read once. A token's experts are thus added in ascending order. A single token keeps that order
 * too, so that its result does not depend on the batch. */
#include <math.h>

#include "infer/model/step.h"

static const struct infer_layer_weights *layer_of(const struct infer_step *step)
{
    return &step->weights->layers[step->layer];
}

/* Keep the best n_experts_used in ascending order of index; the earlier wins a tie. */
static void choose(const float *logits, size_t n_experts, size_t n_experts_used, uint32_t *chosen)
{
    size_t worst = 0;
    for (uint32_t expert = 0; expert < n_experts; expert++) {
        size_t n_kept = GGUF_MIN(expert + 1, n_experts_used);
        if (expert >= n_experts_used) {
            if (!(logits[expert] > logits[chosen[worst]]))
                continue;
            memmove(chosen + worst, chosen + worst + 1,
                    (n_experts_used - 1 - worst) * sizeof *chosen);
        }
        chosen[n_kept - 1] = expert;
        worst = 0;
        for (size_t i = 1; i < n_kept; i++)
            if (logits[chosen[i]] <= logits[chosen[worst]])
                worst = i;
    }
}

/* w = softmax(scale * the highest n_experts_used router logits) * the experts' own scales */
static void route_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct infer_hparams *hp = step->hp;
    const struct infer_expert_weights *experts = &layer_of(step)->experts;
    const float *logits = step->router_logits + row * hp->n_experts;
    uint32_t *chosen = step->choices + row * hp->n_experts_used;
    float *weights = step->choice_weights + row * hp->n_experts_used;
    choose(logits, hp->n_experts, hp->n_experts_used, chosen);

    float best = infer_maximum(step->compute, logits, hp->n_experts), total = 0;
    float scale = hp->arch->scales_router_logits ? 1 / sqrtf((float)hp->d_model) : 1;
    for (size_t i = 0; i < hp->n_experts_used; i++)
        total += weights[i] = expf((logits[chosen[i]] - best) * scale);
    for (size_t i = 0; i < hp->n_experts_used; i++)
        weights[i] *= (experts->scales ? experts->scales[chosen[i]] : 1) / total;
    infer_normalize(step->compute, context, step->residual + row * hp->d_model,
                    step->normed + row * hp->d_model, hp->d_model);
}

/* router_logits = W_router norm(x). Choose each row's experts, and leave their input in
 * `normed`. */
static void route(const struct infer_step *step, struct infer_norm_weights router_weights,
                  struct infer_norm_weights expert_weights)
{
    struct infer_norm expert_norm = infer_step_norm(step, expert_weights);
    struct infer_product router =
        infer_product_of(layer_of(step)->experts.router, step->router_logits, step->hp->n_experts);
    router.avoids_blas = true;
    infer_step_project(step, router_weights, &router, 1);
    infer_step_each_row(step, route_row, &expert_norm);
}

/* sum[row_ids] += W_down hidden * weights * residual_scale */
static void add_down(const struct infer_step *step, const struct infer_ffn *ffn,
                     const float *hidden, size_t n_tokens, const uint32_t *row_ids,
                     const float *weights, float *sum)
{
    struct infer_input input = {
        .values = hidden, .stride = infer_matrix_width(ffn->down.matrix), .n_tokens = n_tokens};
    struct infer_product down = infer_product_of(ffn->down, sum, step->hp->d_model);
    down.row_ids = row_ids;
    down.add_weights = weights;
    down.add_scale = step->hp->residual_scale;
    infer_multiply(step->compute, &input, &down, 1);
}

/* One token's experts share their input, so their first halves run under one barrier. */
static void add_for_one_row(const struct infer_step *step, float *sum)
{
    const struct infer_ffn *ffns = layer_of(step)->experts.ffns;
    size_t n_experts_used = step->hp->n_experts_used, d_expert = infer_matrix_rows(ffns->up.matrix);
    struct infer_input input = {.values = step->normed, .stride = step->hp->d_model, .n_tokens = 1};
    struct infer_product ups[INFER_MAX_EXPERTS_USED];
    for (size_t i = 0; i < n_experts_used; i++)
        ups[i] = infer_product_up(step, &ffns[step->choices[i]], step->hidden + i * d_expert);
    infer_multiply(step->compute, &input, ups, n_experts_used);
    for (size_t i = 0; i < n_experts_used; i++)
        add_down(step, &ffns[step->choices[i]], step->hidden + i * d_expert, 1, NULL,
                 &step->choice_weights[i], sum);
}

/* sum += w_e FFN_e(normed), for each chosen e */
static void add_chosen(const struct infer_step *step, float *sum)
{
    for (size_t i = 0; i < step->n_rows * step->hp->n_experts_used; i++) {
        const struct infer_ffn *ffn = &layer_of(step)->experts.ffns[step->choices[i]];
        infer_matrix_expect(ffn->up.matrix);
        infer_matrix_expect(ffn->gate.matrix);
        infer_matrix_expect(ffn->down.matrix);
    }
    if (step->n_rows == 1) {
        add_for_one_row(step, sum);
        return;
    }
    size_t n_experts_used = step->hp->n_experts_used;
    for (size_t expert = 0; expert < step->hp->n_experts; expert++) {
        const struct infer_ffn *ffn = &layer_of(step)->experts.ffns[expert];
        struct infer_input input = {
            .values = step->normed, .stride = step->hp->d_model, .row_ids = step->row_ids};
        for (size_t i = 0; i < step->n_rows * n_experts_used; i++) {
            if (step->choices[i] == expert) {
                step->row_ids[input.n_tokens] = (uint32_t)(i / n_experts_used);
                step->row_weights[input.n_tokens++] = step->choice_weights[i];
            }
        }
        if (input.n_tokens == 0)
            continue;
        struct infer_product up = infer_product_up(step, ffn, step->hidden);
        infer_multiply(step->compute, &input, &up, 1);
        add_down(step, ffn, step->hidden, input.n_tokens, step->row_ids, step->row_weights, sum);
    }
}

/* x += sigmoid(W_shared_gate n) FFN_shared(n), n = normed */
static void add_shared(const struct infer_step *step, const struct infer_layer_weights *layer)
{
    struct infer_input input = {
        .values = step->normed, .stride = step->hp->d_model, .n_tokens = step->n_rows};
    struct infer_product products[] = {
        infer_product_of(layer->experts.shared_gate, step->row_weights, 1),
        infer_product_up(step, &layer->ffn, step->hidden),
    };
    products[0].activation = INFER_SIGMOID;
    products[0].avoids_blas = true;
    infer_multiply(step->compute, &input, products, GGUF_COUNT(products));
    add_down(step, &layer->ffn, step->hidden, step->n_rows, NULL, step->row_weights,
             step->residual);
}

/* x += ffn_post_norm(post_norm(sum of w_e FFN_e(norm(x))) + dense_post_norm(FFN(ffn_norm(x)))) */
static void add_beside_dense(const struct infer_step *step, const struct infer_layer_weights *layer)
{
    const struct infer_expert_weights *experts = &layer->experts;
    size_t n_bytes = step->n_rows * step->hp->d_model * sizeof(float);
    route(step, experts->router_norm, experts->norm);
    add_chosen(step, memset(step->branch, 0, n_bytes));
    infer_step_add_normed(step, memset(step->expert_sum, 0, n_bytes), step->branch,
                          experts->post_norm);

    struct infer_product up = infer_product_up(step, &layer->ffn, step->hidden);
    infer_step_project(step, layer->ffn_norm, &up, 1);
    add_down(step, &layer->ffn, step->hidden, step->n_rows, NULL, NULL,
             memset(step->branch, 0, n_bytes));
    infer_step_add_normed(step, step->expert_sum, step->branch, experts->dense_post_norm);
    infer_step_add_normed(step, step->residual, step->expert_sum, layer->ffn_post_norm);
}

void infer_run_experts(const struct infer_step *step)
{
    const struct infer_layer_weights *layer = layer_of(step);
    if (step->hp->arch->has_experts_beside_ffn) {
        add_beside_dense(step, layer);
        return;
    }
    route(step, layer->ffn_norm, layer->ffn_norm);
    add_chosen(step, step->residual);
    if (layer->experts.shared_gate.matrix)
        add_shared(step, layer);
}
