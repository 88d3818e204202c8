/* A step's buffers, and the small operations that its mechanisms share. */
#include "infer/model/step.h"

#include <stdlib.h>

#define CACHE_LINE 64
/* Enough to be worth a task, so that decoding a few tokens wakes no thread. */
#define TASK_ROWS 8

static void *carve(const struct infer_step *step, size_t *n_used, size_t n_bytes)
{
    size_t start = *n_used;
    *n_used += gguf_round_up(n_bytes, CACHE_LINE);
    return step->memory && *n_used <= step->n_bytes ? step->memory + start : NULL;
}

/* Returns the bytes needed. Buffers that a model does not use are never touched, so cost nothing.
 */
static size_t lay_out(struct infer_step *step)
{
    const struct infer_hparams *hp = step->hp;
    const struct infer_recurrent_shape *recurrent = &hp->recurrent;
    size_t n_used = 0, column = step->n_rows * sizeof(float);
    size_t recurrent_bytes = recurrent->d_key * recurrent->d_value * sizeof(float);
    size_t n_places = step->n_rows + step->n_segments * INFER_MAX_TENTATIVE;
    step->rows = carve(step, &n_used, step->n_rows * sizeof *step->rows);
    step->kv_segments = carve(step, &n_used, step->n_segments * sizeof *step->kv_segments);
    step->residual = carve(step, &n_used, column * hp->d_model);
    step->hidden = carve(step, &n_used, column * hp->d_hidden);
    step->mixed = carve(step, &n_used, column * hp->d_mixed);
    for (size_t i = 0; i < INFER_N_ATTENTION_TYPES; i++)
        step->angles[i] = carve(step, &n_used, column * 2 * hp->ropes[i].n_pairs);
    step->branch = carve(step, &n_used, column * hp->d_model);
    step->normed = carve(step, &n_used, column * hp->d_model);
    step->expert_sum = carve(step, &n_used, column * hp->d_model);
    step->layer_inputs = carve(step, &n_used, column * hp->n_layers * hp->d_layer_input);
    step->spare_recurrent =
        carve(step, &n_used, infer_compute_threads(step->compute) * recurrent_bytes);
    step->group_inputs =
        carve(step, &n_used, n_places * 2 * recurrent->n_groups * recurrent->d_key * sizeof(float));
    step->router_logits = carve(step, &n_used, column * hp->experts.n_experts);
    step->choices = carve(step, &n_used, column * hp->experts.n_used);
    step->choice_weights = carve(step, &n_used, column * hp->experts.n_used);
    step->row_ids = carve(step, &n_used, column);
    step->row_weights = carve(step, &n_used, column);
    step->products = carve(step, &n_used, hp->n_products * sizeof *step->products);
    return n_used;
}

int infer_step_reserve(struct infer_step *step, struct gguf_error *err)
{
    size_t n_bytes = lay_out(step);
    if (n_bytes <= step->n_bytes)
        return 0;
    free(step->memory);
    step->memory = aligned_alloc(CACHE_LINE, n_bytes);
    step->n_bytes = step->memory ? n_bytes : 0;
    lay_out(step);
    return step->memory ? 0 : gguf_fail_memory(err);
}

struct row_loop {
    const struct infer_step *step;
    infer_row_task *task;
    const void *context;
};

static void run_rows(void *context, size_t index, size_t thread)
{
    (void)thread;
    const struct row_loop *loop = context;
    size_t end = GGUF_MIN((index + 1) * TASK_ROWS, loop->step->n_rows);
    for (size_t row = index * TASK_ROWS; row < end; row++)
        loop->task(loop->step, loop->context, row);
}

void infer_step_each_row(const struct infer_step *step, infer_row_task *task, const void *context)
{
    struct row_loop loop = {step, task, context};
    infer_parallel(step->compute, (step->n_rows + TASK_ROWS - 1) / TASK_ROWS, run_rows, &loop);
}

struct infer_norm infer_step_norm(const struct infer_step *step, struct infer_norm_weights weights)
{
    return (struct infer_norm){weights.weight, weights.bias, step->hp->epsilon,
                               step->hp->arch->uses_layer_norm};
}

struct infer_product infer_product_of(struct infer_linear linear, float *out, size_t stride)
{
    return (struct infer_product){
        .matrix = linear.matrix, .bias = linear.bias, .out = out, .stride = stride};
}

void infer_step_project(const struct infer_step *step, struct infer_norm_weights weights,
                        const struct infer_product *products, size_t n_products)
{
    struct infer_norm norm = infer_step_norm(step, weights);
    struct infer_input input = {step->residual, step->hp->d_model, step->n_rows, NULL,
                                weights.weight ? &norm : NULL};
    infer_multiply(step->compute, &input, products, n_products);
}

struct addition {
    float *sum;
    float *branch;
    struct infer_norm norm;
};

static void add_normed_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct addition *addition = context;
    size_t width = step->hp->d_model;
    float *branch = addition->branch + row * width;
    infer_normalize(step->compute, &addition->norm, branch, branch, width);
    infer_add_scaled(step->compute, addition->sum + row * width, branch, 1, width);
}

void infer_step_add_normed(const struct infer_step *step, float *sum, float *branch,
                           struct infer_norm_weights weights)
{
    infer_step_each_row(step, add_normed_row,
                        &(struct addition){sum, branch, infer_step_norm(step, weights)});
}

void infer_step_add_branch(const struct infer_step *step, struct infer_linear linear,
                           const float *values, struct infer_norm_weights post_norm)
{
    struct infer_input input = {
        .values = values, .stride = infer_matrix_width(linear.matrix), .n_tokens = step->n_rows};
    struct infer_product product = infer_product_of(
        linear, post_norm.weight ? step->branch : step->residual, step->hp->d_model);
    product.add_scale = post_norm.weight ? 0 : step->hp->residual_scale;
    infer_multiply(step->compute, &input, &product, 1);
    if (post_norm.weight)
        infer_step_add_normed(step, step->residual, step->branch, post_norm);
}
