/* LFM2's gated short convolution, which looks only at the last few tokens. With n = norm(x):
 *
 *   out = W_c n * conv(W_b n * W_x n) */
#include "infer/model/tape.h"

enum {
    B,
    C,
    X
};

static void read_short_conv(struct infer_fields *fields, struct infer_hparams *hp, size_t layer)
{
    (void)layer;
    struct infer_recurrent_shape *shape = &hp->recurrent;
    shape->d_conv = infer_read_conv_length(fields, "shortconv.l_cache");
    shape->n_channels = shape->d_input = hp->d_model;
    shape->d_row = 2 * hp->d_model;
    infer_hparams_need(hp, shape->d_row, hp->d_model);
}

static void bind_short_conv(struct infer_binder *binder, const struct infer_hparams *hp,
                            struct infer_layer_weights *layer)
{
    size_t width = hp->d_model;
    struct infer_stack inputs =
        infer_bind_stack(binder, "shortconv.in_proj", (struct infer_dims){width, 3 * width, 0});
    for (size_t i = B; i <= X; i++)
        layer->recurrent.inputs[i] = infer_stack_next(&inputs, width);
    layer->recurrent.conv = infer_bind_conv(binder, "shortconv.conv", &hp->recurrent);
    layer->output = infer_bind_linear(binder, "shortconv.out_proj", width, width);
}

static void convolve_row(const struct infer_step *step, const void *context, size_t row)
{
    (void)context;
    struct infer_tape tape = infer_tape_of_row(step, row);
    size_t width = step->hp->d_model, at = tape.n_held + row - tape.first_row;
    float *mixed = step->mixed + row * width;
    infer_tape_convolve(step, &tape, at, (struct infer_channels){.count = width}, mixed);
    infer_activate(step->compute, INFER_IDENTITY, infer_tape_input(&tape, at) + width, mixed, mixed,
                   width);
}

static void run_short_conv(const struct infer_step *step)
{
    const struct infer_layer_weights *layer = infer_step_layer(step);
    const struct infer_linear *inputs = layer->recurrent.inputs;
    size_t stride = step->hp->recurrent.d_row;
    struct infer_product products[] = {
        infer_product_of(inputs[X], step->hidden, stride),
        infer_product_of(inputs[C], step->hidden + step->hp->d_model, stride),
    };
    products[0].gate = inputs[B].matrix;
    products[0].gate_bias = inputs[B].bias;
    infer_step_project(step, layer->norm, products, GGUF_COUNT(products));
    infer_step_each_row(step, convolve_row, NULL);
    infer_run_tapes(step, NULL);
}

const struct infer_part infer_short_conv = {read_short_conv, bind_short_conv, run_short_conv};
