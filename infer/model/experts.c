/* A mixture of experts (MoE): a layer has many small FFNs, and a router picks a few for each token.
 *
 *   x += sum over the chosen e of w_e FFN_e(n), n = norm(x)
 *   FFN_e(n) = W_down_e (act(W_gate_e n) * W_up_e n)
 *
 * A batch is run expert by expert, each on the rows that chose it, so that an expert's weights are
 * read once. A token's experts are thus added in ascending order. A single token keeps that order
 * too, so that its result does not depend on the batch. */
#include "infer/model/parts.h"

static void read_router(struct infer_fields *fields, struct infer_hparams *hp)
{
    const struct infer_arch *arch = hp->arch;
    struct infer_expert_shape *shape = &hp->experts;
    shape->n_groups = infer_field_count(fields, "expert_group_count", 0,
                                        (struct infer_range){0, GGUF_MAX(shape->n_experts / 2, 1)});
    if (shape->n_groups > 1) {
        shape->n_groups_used = infer_field_count(fields, "expert_group_used_count", INFER_REQUIRED,
                                                 (struct infer_range){1, shape->n_groups});
        if (shape->n_experts % shape->n_groups != 0)
            infer_field_refuse(fields, "expert_group_count", "does not divide expert_count");
    }
    const char *field = "expert_gating_func";
    size_t scoring = arch->scoring ? infer_field_count(fields, field, 0, INFER_LENGTH_OR_NONE) : 0;
    if (scoring > INFER_SCORE_SIGMOID)
        infer_field_decline(fields, field, "other scores than a softmax or a sigmoid");
    bool means_sigmoid =
        arch->sigmoid_n_vocab > 0 &&
        infer_field_count(fields, "vocab_size", 0, INFER_LENGTH_OR_NONE) == arch->sigmoid_n_vocab;
    shape->scoring = scoring ? scoring : means_sigmoid ? INFER_SCORE_SIGMOID : arch->scoring;
    bool has_keys = arch->expert_weights == INFER_WEIGHTS_BY_KEYS;
    shape->normalizes = has_keys ? infer_field_count(fields, "expert_weights_norm", 0, INFER_FLAG)
                                 : arch->expert_weights == INFER_WEIGHTS_NORMALIZED;
    shape->scale = has_keys ? infer_field_factor(fields, "expert_weights_scale", 1) : 1;
}

static size_t read_shared_width(struct infer_fields *fields, const struct infer_hparams *hp,
                                size_t layer)
{
    size_t d_expert = hp->layers[layer].d_expert;
    if (hp->arch->shared_expert == INFER_NO_SHARED_EXPERT)
        return 0;
    if (hp->arch->shared_expert == INFER_SHARED_BY_COUNT)
        return d_expert * infer_field_count(fields, "expert_shared_count", INFER_REQUIRED,
                                            (struct infer_range){0, INFER_MAX_WIDTH / d_expert});
    size_t width =
        infer_field_count(fields, "expert_shared_feed_forward_length", 0, INFER_WIDTH_OR_NONE);
    if (width > 0 || hp->arch->shared_expert == INFER_SHARED_BY_WIDTH)
        return width;
    return infer_field_of_layer(fields, "feed_forward_length", layer, INFER_REQUIRED, INFER_WIDTH);
}

static void read_experts(struct infer_fields *fields, struct infer_hparams *hp, size_t index)
{
    struct infer_expert_shape *shape = &hp->experts;
    struct infer_layer_shape *layer = &hp->layers[index];
    struct infer_range n_used = {1, GGUF_MIN(shape->n_experts, INFER_MAX_EXPERTS_USED)};
    infer_field_in_common(fields, "expert_used_count", index, INFER_REQUIRED, n_used,
                          &shape->n_used);
    layer->d_expert =
        infer_field_of_layer(fields, "expert_feed_forward_length", index, 0, INFER_WIDTH_OR_NONE);
    if (layer->d_expert == 0)
        layer->d_expert =
            infer_field_of_layer(fields, "feed_forward_length", index, INFER_REQUIRED, INFER_WIDTH);
    layer->d_shared = read_shared_width(fields, hp, index);
    if (hp->arch->has_latent_experts)
        shape->d_latent =
            infer_field_count(fields, "moe_latent_size", 0, (struct infer_range){0, hp->d_model});
    read_router(fields, hp);
    infer_hparams_need(hp, GGUF_MAX(shape->n_used * layer->d_expert, layer->d_shared), 0);
}

static void bind_experts(struct infer_binder *binder, const struct infer_hparams *hp,
                         struct infer_layer_weights *layer)
{
    const struct infer_layer_shape *shape = &hp->layers[binder->layer];
    struct infer_expert_weights *experts = &layer->experts;
    size_t n_experts = hp->experts.n_experts, d_latent = hp->experts.d_latent;
    enum infer_gating gating =
        hp->arch->gating == INFER_UNGATED ? INFER_UNGATED : INFER_GATE_SEPARATE;
    bool is_fused = gating != INFER_UNGATED && infer_binder_has(binder, "ffn_gate_up_exps");
    experts->router = infer_bind_linear(binder, "ffn_gate_inp", hp->d_model, n_experts);
    if (hp->arch->scoring)
        experts->choice_bias = infer_bind_optional(binder, "exp_probs_b", ".bias", n_experts);
    if (d_latent > 0) {
        experts->narrow = infer_bind_linear(binder, "ffn_latent_down", hp->d_model, d_latent);
        experts->widen = infer_bind_linear(binder, "ffn_latent_up", d_latent, hp->d_model);
    }
    experts->ffns = infer_binder_allocate(binder, n_experts, sizeof *experts->ffns);
    struct infer_ffn_names names = {"ffn_gate_exps", is_fused ? "ffn_gate_up_exps" : "ffn_up_exps",
                                    "ffn_down_exps"};
    struct infer_dims dims = {d_latent ? d_latent : hp->d_model, shape->d_expert, n_experts};
    infer_bind_ffns(binder, names, is_fused ? INFER_GATE_FUSED : gating, dims, experts->ffns);
    if (hp->arch->shared_expert == INFER_SHARED_GATED)
        experts->shared_gate = infer_bind_linear(binder, "ffn_gate_inp_shexp", hp->d_model, 1);
    if (shape->d_shared > 0)
        infer_bind_ffns(
            binder, (struct infer_ffn_names){"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"},
            gating, (struct infer_dims){hp->d_model, shape->d_shared, 0}, &layer->ffn);
}

static void route_row(const struct infer_step *step, const void *norm, size_t row)
{
    size_t width = step->hp->d_model;
    infer_route_row(step, row);
    infer_normalize(step->compute, norm, step->residual + row * width, step->normed + row * width,
                    width);
}

/* router_logits = W_router norm(x). Choose each row's experts, and leave their input in
 * `normed`. */
static void route(const struct infer_step *step, struct infer_norm_weights router_weights,
                  struct infer_norm_weights expert_weights)
{
    struct infer_norm expert_norm = infer_step_norm(step, expert_weights);
    struct infer_product router = infer_product_of(
        infer_step_layer(step)->experts.router, step->router_logits, step->hp->experts.n_experts);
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
static void add_for_one_row(const struct infer_step *step, const float *values, float *sum)
{
    const struct infer_ffn *ffns = infer_step_layer(step)->experts.ffns;
    size_t n_used = step->hp->experts.n_used, d_expert = infer_matrix_rows(ffns->up.matrix);
    struct infer_input input = {.values = values, .stride = step->hp->d_model, .n_tokens = 1};
    struct infer_product ups[INFER_MAX_EXPERTS_USED];
    for (size_t i = 0; i < n_used; i++)
        ups[i] = infer_product_up(step, &ffns[step->choices[i]], step->hidden + i * d_expert);
    infer_multiply(step->compute, &input, ups, n_used);
    for (size_t i = 0; i < n_used; i++)
        add_down(step, &ffns[step->choices[i]], step->hidden + i * d_expert, 1, NULL,
                 &step->choice_weights[i], sum);
}

/* sum += w_e FFN_e(values), for each chosen e. Both have rows of d_model. */
static void add_chosen(const struct infer_step *step, const float *values, float *sum)
{
    for (size_t i = 0; i < step->n_rows * step->hp->experts.n_used; i++) {
        const struct infer_ffn *ffn = &infer_step_layer(step)->experts.ffns[step->choices[i]];
        infer_matrix_expect(ffn->up.matrix);
        infer_matrix_expect(ffn->gate.matrix);
        infer_matrix_expect(ffn->down.matrix);
    }
    if (step->n_rows == 1) {
        add_for_one_row(step, values, sum);
        return;
    }
    size_t n_used = step->hp->experts.n_used;
    for (size_t expert = 0; expert < step->hp->experts.n_experts; expert++) {
        const struct infer_ffn *ffn = &infer_step_layer(step)->experts.ffns[expert];
        struct infer_input input = {
            .values = values, .stride = step->hp->d_model, .row_ids = step->row_ids};
        for (size_t i = 0; i < step->n_rows * n_used; i++) {
            if (step->choices[i] == expert) {
                step->row_ids[input.n_tokens] = (uint32_t)(i / n_used);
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

/* x += W_widen (sum of w_e FFN_e(W_narrow n)), n = normed */
static void add_latent(const struct infer_step *step, const struct infer_expert_weights *experts)
{
    size_t width = step->hp->d_model;
    struct infer_input input = {.values = step->normed, .stride = width, .n_tokens = step->n_rows};
    struct infer_product product = infer_product_of(experts->narrow, step->branch, width);
    infer_multiply(step->compute, &input, &product, 1);
    add_chosen(step, step->branch,
               memset(step->expert_sum, 0, step->n_rows * width * sizeof(float)));
    input.values = step->expert_sum;
    product = infer_product_of(experts->widen, step->residual, width);
    product.add_scale = 1;
    infer_multiply(step->compute, &input, &product, 1);
}

/* x += sigmoid(W_shared_gate n) FFN_shared(n), n = normed; without that gate, FFN_shared(n) */
static void add_shared(const struct infer_step *step, const struct infer_layer_weights *layer)
{
    struct infer_input input = {
        .values = step->normed, .stride = step->hp->d_model, .n_tokens = step->n_rows};
    struct infer_product products[] = {
        infer_product_up(step, &layer->ffn, step->hidden),
        infer_product_of(layer->experts.shared_gate, step->row_weights, 1),
    };
    bool is_gated = products[1].matrix;
    products[1].activation = INFER_SIGMOID;
    products[1].avoids_blas = true;
    infer_multiply(step->compute, &input, products, 1 + is_gated);
    add_down(step, &layer->ffn, step->hidden, step->n_rows, NULL,
             is_gated ? step->row_weights : NULL, step->residual);
}

static void run_experts(const struct infer_step *step)
{
    const struct infer_layer_weights *layer = infer_step_layer(step);
    route(step, layer->ffn_norm, layer->ffn_norm);
    if (layer->experts.narrow.matrix)
        add_latent(step, &layer->experts);
    else
        add_chosen(step, step->normed, step->residual);
    if (layer->ffn.up.matrix)
        add_shared(step, layer);
}

const struct infer_part infer_experts = {read_experts, bind_experts, run_experts};

/* ---- Gemma 4: beside a dense FFN, in the layers that have a router, and with their own norms */

static void read_beside_ffn(struct infer_fields *fields, struct infer_hparams *hp, size_t layer)
{
    infer_dense_ffn.read(fields, hp, layer);
    read_experts(fields, hp, layer);
}

static void bind_beside_ffn(struct infer_binder *binder, const struct infer_hparams *hp,
                            struct infer_layer_weights *layer)
{
    struct infer_expert_weights *experts = &layer->experts;
    infer_dense_ffn.bind(binder, hp, layer);
    if (!infer_binder_has(binder, "ffn_gate_inp"))
        return;
    bind_experts(binder, hp, layer);
    experts->router_norm.weight = infer_bind_vector(binder, "ffn_gate_inp", ".scale", hp->d_model);
    experts->norm = infer_bind_norm(binder, "pre_ffw_norm_2", hp->d_model);
    experts->post_norm = infer_bind_norm(binder, "post_ffw_norm_2", hp->d_model);
    experts->dense_post_norm = infer_bind_norm(binder, "post_ffw_norm_1", hp->d_model);
}

/* x += ffn_post_norm(post_norm(sum of w_e FFN_e(norm(x))) + dense_post_norm(FFN(ffn_norm(x)))) */
static void run_beside_ffn(const struct infer_step *step)
{
    const struct infer_layer_weights *layer = infer_step_layer(step);
    const struct infer_expert_weights *experts = &layer->experts;
    if (!experts->ffns) {
        infer_dense_ffn.run(step);
        return;
    }
    size_t n_bytes = step->n_rows * step->hp->d_model * sizeof(float);
    route(step, experts->router_norm, experts->norm);
    add_chosen(step, step->normed, memset(step->branch, 0, n_bytes));
    infer_step_add_normed(step, memset(step->expert_sum, 0, n_bytes), step->branch,
                          experts->post_norm);

    struct infer_product up = infer_product_up(step, &layer->ffn, step->hidden);
    infer_step_project(step, layer->ffn_norm, &up, 1);
    add_down(step, &layer->ffn, step->hidden, step->n_rows, NULL, NULL,
             memset(step->branch, 0, n_bytes));
    infer_step_add_normed(step, step->expert_sum, step->branch, experts->dense_post_norm);
    infer_step_add_normed(step, step->residual, step->expert_sum, layer->ffn_post_norm);
}

const struct infer_part infer_experts_beside_ffn = {read_beside_ffn, bind_beside_ffn,
                                                    run_beside_ffn};
