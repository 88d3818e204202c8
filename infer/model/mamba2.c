/* A Mamba-2 layer, written as the linear attention that it is: B is the key and C the query. The
 * heads of a group share those two, and one norm. For each head, with n = norm(x):
 *
 *   v, B, C = silu(conv(W_in n)); dt = softplus(W_dt n + dt_bias)
 *   S = exp(decay_scale * dt) S + B (dt v)'
 *   out = norm((S' C + skip_scale v) * silu(W_gate n)) */
#include <math.h>

#include "infer/model/tape.h"

enum {
    INPUT, /* the channels, then dt for each head */
    GATE
};

static size_t all_heads(const struct infer_recurrent_shape *shape)
{
    return shape->n_heads * shape->d_value;
}

static void read_mamba2(struct infer_fields *fields, struct infer_hparams *hp, size_t layer)
{
    (void)layer;
    struct infer_recurrent_shape *shape = &hp->recurrent;
    infer_read_recurrent_heads(fields, shape);
    struct infer_range widths = {shape->n_heads, shape->n_heads * INFER_MAX_HEAD_SIZE};
    size_t d_heads = infer_field_count(fields, "ssm.inner_size", INFER_REQUIRED, widths);
    if (d_heads % shape->n_heads != 0)
        infer_field_refuse(fields, "ssm.time_step_rank", "does not divide ssm.inner_size");
    shape->d_value = d_heads / shape->n_heads;
    shape->n_channels = d_heads + 2 * shape->n_groups * shape->d_key;
    shape->d_input = shape->n_channels + shape->n_heads;
    shape->d_row = shape->d_input + d_heads;
    infer_hparams_need(hp, shape->d_row, d_heads);
}

static const float *bind_floats(struct infer_binder *binder, const char *stem, const char *suffix,
                                size_t width, size_t n_rows)
{
    return infer_binder_floats(
        binder, infer_binder_take(binder, stem, suffix, (struct infer_dims){width, n_rows, 0}));
}

static void bind_mamba2(struct infer_binder *binder, const struct infer_hparams *hp,
                        struct infer_layer_weights *layer)
{
    const struct infer_recurrent_shape *shape = &hp->recurrent;
    struct infer_recurrent_weights *weights = &layer->recurrent;
    size_t d_heads = all_heads(shape);
    struct infer_stack inputs =
        infer_bind_stack(binder, "ssm_in", (struct infer_dims){hp->d_model, shape->d_row, 0});
    weights->inputs[GATE] = infer_stack_next(&inputs, d_heads);
    weights->inputs[INPUT] = infer_stack_next(&inputs, shape->d_input);
    weights->conv = infer_bind_conv(binder, "ssm_conv1d", shape);
    weights->conv_bias = infer_bind_vector(binder, "ssm_conv1d", ".bias", shape->n_channels);
    weights->step_bias = infer_bind_vector(binder, "ssm_dt", ".bias", shape->n_heads);
    weights->decay_scale = bind_floats(binder, "ssm_a", "", 1, shape->n_heads);
    weights->skip_scale = bind_floats(binder, "ssm_d", "", 1, shape->n_heads);
    weights->norm.weight =
        bind_floats(binder, "ssm_norm", ".weight", d_heads / shape->n_groups, shape->n_groups);
    layer->output = infer_bind_linear(binder, "ssm_out", d_heads, hp->d_model);
}

/* The B of every group at a place of the tape, and then their C. */
static float *group_inputs_at(const struct infer_step *step, const struct infer_tape *tape,
                              size_t at)
{
    const struct infer_recurrent_shape *shape = tape->shape;
    size_t place = tape->first_row + tape->index * INFER_MAX_TENTATIVE + at + 1 - shape->d_conv;
    return step->group_inputs + place * 2 * shape->n_groups * shape->d_key;
}

/* A segment's first row also sees to the tokens that are held. */
static void convolve_groups(const struct infer_step *step, const void *context, size_t row)
{
    (void)context;
    struct infer_tape tape = infer_tape_of_row(step, row);
    size_t first = all_heads(tape.shape), own = tape.n_held + row - tape.first_row;
    struct infer_channels channels = {first, tape.shape->n_channels - first, first};
    for (size_t at = row == tape.first_row ? tape.shape->d_conv - 1 : own; at <= own; at++) {
        float *out = group_inputs_at(step, &tape, at);
        infer_tape_convolve(step, &tape, at, channels, out);
        infer_activate(step->compute, INFER_SILU, out, NULL, out, channels.count);
    }
}

static void advance(const struct infer_step *step, const struct infer_tape *tape, size_t at,
                    size_t head, float *state)
{
    const struct infer_recurrent_shape *shape = tape->shape;
    const struct infer_recurrent_weights *weights = tape->weights;
    const float *input = infer_tape_input(tape, at);
    size_t d_head = shape->d_value, first = head * d_head;
    const float *key =
        group_inputs_at(step, tape, at) + head * shape->n_groups / shape->n_heads * shape->d_key;
    _Alignas(64) float value[INFER_MAX_HEAD_SIZE], out[INFER_MAX_HEAD_SIZE];
    infer_tape_convolve(step, tape, at, (struct infer_channels){first, d_head, first}, value);
    infer_activate(step->compute, INFER_SILU, value, NULL, value, d_head);
    float time_step = infer_softplus(input[shape->n_channels + head] + weights->step_bias[head]);
    struct infer_recurrent_step scan = {
        .state = state,
        .query = key + shape->n_groups * shape->d_key,
        .key = key,
        .value = value,
        .out = out,
        .decay = expf(weights->decay_scale[head] * time_step),
        .beta = time_step,
        .d_key = shape->d_key,
        .d_value = d_head,
    };
    infer_recur(step->compute, &scan);
    if (at < tape->n_held)
        return;
    infer_add_scaled(step->compute, out, value, weights->skip_scale[head], d_head);
    infer_activate(step->compute, INFER_SILU, input + shape->d_input + first, out,
                   step->mixed + infer_tape_row(tape, at) * all_heads(shape) + first, d_head);
}

static void normalize_groups(const struct infer_step *step, const void *context, size_t row)
{
    (void)context;
    size_t d_heads = all_heads(&step->hp->recurrent),
           width = d_heads / step->hp->recurrent.n_groups;
    struct infer_norm norm = infer_step_norm(step, infer_step_layer(step)->recurrent.norm);
    float *mixed = step->mixed + row * d_heads;
    for (size_t at = 0; at < d_heads; at += width, norm.weight += width)
        infer_normalize(step->compute, &norm, mixed + at, mixed + at, width);
}

static void run_mamba2(const struct infer_step *step)
{
    const struct infer_recurrent_shape *shape = &step->hp->recurrent;
    const struct infer_layer_weights *layer = infer_step_layer(step);
    const struct infer_linear *inputs = layer->recurrent.inputs;
    struct infer_product products[] = {
        infer_product_of(inputs[INPUT], step->hidden, shape->d_row),
        infer_product_of(inputs[GATE], step->hidden + shape->d_input, shape->d_row),
    };
    infer_step_project(step, layer->norm, products, GGUF_COUNT(products));
    infer_step_each_row(step, convolve_groups, NULL);
    infer_run_tapes(step, advance);
    infer_step_each_row(step, normalize_groups, NULL);
}

const struct infer_part infer_mamba2 = {read_mamba2, bind_mamba2, run_mamba2};
