/* Per-layer embeddings. Besides its embedding, a token has a short vector e for each layer, which a
 * small third branch gates into the residual. The table is large, but a token needs only one row of
 * it, so it stays on disk. */
#include <math.h>

#include "infer/model/step.h"

static size_t all_inputs(const struct infer_hparams *hp)
{
    return hp->n_layers * hp->d_layer_input;
}

/* e = (E_layer[token] * sqrt(d_layer_input) + norm(W_layer x / sqrt(d_model))) / sqrt(2), for each
 * layer, where x is the embedded token. */
static void blend_row(const struct infer_step *step, const void *context, size_t row)
{
    const struct infer_hparams *hp = step->hp;
    size_t width = hp->d_layer_input, total = all_inputs(hp);
    float *projected = step->hidden + row * total, *inputs = step->layer_inputs + row * total;
    infer_scale(step->compute, projected, 1 / sqrtf((float)hp->d_model), total);
    for (size_t at = 0; at < total; at += width)
        infer_normalize(step->compute, context, projected + at, projected + at, width);
    infer_scale(step->compute, inputs, sqrtf((float)width / 2), total);
    infer_add_scaled(step->compute, inputs, projected, (float)M_SQRT1_2, total);
}

void infer_embed_layer_inputs(const struct infer_step *step)
{
    size_t total = all_inputs(step->hp);
    for (size_t i = 0; i < step->n_rows; i++)
        infer_matrix_row(step->compute, step->weights->input_embedding, step->rows[i].token,
                         step->layer_inputs + i * total);
    struct infer_input input = {
        .values = step->residual, .stride = step->hp->d_model, .n_tokens = step->n_rows};
    struct infer_product projection =
        infer_product_of(step->weights->input_projection, step->hidden, total);
    struct infer_norm norm = infer_step_norm(step, step->weights->input_norm);
    infer_multiply(step->compute, &input, &projection, 1);
    infer_step_each_row(step, blend_row, &norm);
}

static void gate_row(const struct infer_step *step, const void *context, size_t row)
{
    (void)context;
    size_t width = step->hp->d_layer_input;
    float *gate = step->hidden + row * width;
    const float *input =
        step->layer_inputs + step->rows[row].origin * all_inputs(step->hp) + step->layer * width;
    infer_activate(step->compute, step->hp->arch->activation, gate, input, gate, width);
}

/* x += norm(W_projection (act(W_gate x) * e)) */
void infer_run_layer_input(const struct infer_step *step)
{
    const struct infer_layer_weights *layer = &step->weights->layers[step->layer];
    struct infer_input input = {
        .values = step->residual, .stride = step->hp->d_model, .n_tokens = step->n_rows};
    struct infer_product gate =
        infer_product_of(layer->input_gate, step->hidden, step->hp->d_layer_input);
    infer_multiply(step->compute, &input, &gate, 1);
    infer_step_each_row(step, gate_row, NULL);
    infer_step_add_branch(step, layer->input_projection, step->hidden, layer->input_norm);
}
