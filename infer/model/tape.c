/* Taking tokens through recurrent state, so that some can be taken back. */
#include "infer/model/tape.h"

#include <math.h>

size_t infer_read_conv_length(struct infer_fields *fields, const char *field)
{
    return infer_field_count(fields, field, INFER_REQUIRED,
                             (struct infer_range){1, INFER_MAX_CONV});
}

void infer_read_recurrent_heads(struct infer_fields *fields, struct infer_recurrent_shape *shape)
{
    shape->n_groups =
        infer_field_count(fields, "ssm.group_count", INFER_REQUIRED, INFER_HEAD_COUNT);
    shape->n_heads =
        infer_field_count(fields, "ssm.time_step_rank", INFER_REQUIRED, INFER_HEAD_COUNT);
    shape->d_key = infer_field_count(fields, "ssm.state_size", INFER_REQUIRED, INFER_HEAD_SIZE);
    shape->d_conv = infer_read_conv_length(fields, "ssm.conv_kernel");
    if (shape->n_heads % shape->n_groups != 0)
        infer_field_refuse(fields, "ssm.group_count", "does not divide ssm.time_step_rank");
}

/* The file has each channel's taps together; kernels want each tap's channels. */
const float *infer_bind_conv(struct infer_binder *binder, const char *stem,
                             const struct infer_recurrent_shape *shape)
{
    struct infer_dims dims = {shape->d_conv, shape->n_channels, 0};
    const float *stored =
        infer_binder_floats(binder, infer_binder_take(binder, stem, ".weight", dims));
    float *conv =
        stored ? infer_binder_allocate(binder, dims.width * dims.n_rows, sizeof *conv) : NULL;
    for (size_t i = 0; conv && i < dims.width * dims.n_rows; i++)
        conv[i % dims.width * dims.n_rows + i / dims.width] = stored[i];
    return conv;
}

static size_t state_floats(const struct infer_recurrent_shape *shape)
{
    return shape->d_key * shape->d_value;
}

static struct infer_tape tape_of(const struct infer_step *step, size_t index)
{
    const struct infer_recurrent_shape *shape = &step->hp->recurrent;
    const struct infer_segment *segment = &step->segments[index];
    struct infer_sequence_state *state = segment->state;
    struct infer_tape tape = {shape, &infer_step_layer(step)->recurrent, state, .index = index};
    for (size_t i = 0; i < index; i++)
        tape.first_row += step->segments[i].n_tokens;
    tape.held = state->layers[step->layer].recurrent + shape->n_heads * state_floats(shape);
    tape.n_held = shape->d_conv - 1 + state->length - state->n_settled;
    tape.fresh = step->hidden + tape.first_row * shape->d_row;
    tape.n_settled = shape->d_conv - 1 + infer_segment_settled_end(segment) - state->n_settled;
    tape.end = tape.n_held + segment->n_tokens;
    return tape;
}

struct infer_tape infer_tape_of_row(const struct infer_step *step, size_t row)
{
    return tape_of(step, step->rows[row].segment - step->segments);
}

void infer_tape_convolve(const struct infer_step *step, const struct infer_tape *tape, size_t at,
                         struct infer_channels channels, float *out)
{
    const struct infer_recurrent_shape *shape = tape->shape;
    if (tape->weights->conv_bias)
        memcpy(out, tape->weights->conv_bias + channels.first, channels.count * sizeof *out);
    else
        memset(out, 0, channels.count * sizeof *out);
    for (size_t t = 0; t < shape->d_conv; t++)
        infer_add_product(
            step->compute, out, tape->weights->conv + t * shape->n_channels + channels.first,
            infer_tape_input(tape, at + 1 + t - shape->d_conv) + channels.offset, channels.count);
}

float infer_softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

/* Where on the tape a checkpoint's position falls. */
static size_t place_of(const struct infer_tape *tape, const struct infer_checkpoint *checkpoint)
{
    return checkpoint->is_due ? tape->n_held + checkpoint->position - tape->state->length
                              : SIZE_MAX;
}

struct run {
    const struct infer_step *step;
    infer_tape_advance *advance;
};

static void run_head(void *context, size_t index, size_t thread)
{
    const struct run *run = context;
    const struct infer_step *step = run->step;
    const struct infer_recurrent_shape *shape = &step->hp->recurrent;
    size_t head = index % shape->n_heads, n_floats = state_floats(shape);
    struct infer_tape tape = tape_of(step, index / shape->n_heads);
    float *recurrent = tape.state->layers[step->layer].recurrent + head * n_floats;
    for (size_t at = shape->d_conv - 1;; at++) {
        for (size_t i = 0; i < INFER_N_CHECKPOINTS; i++) {
            const struct infer_checkpoint *checkpoint = &tape.state->checkpoints[i];
            if (place_of(&tape, checkpoint) == at)
                memcpy(checkpoint->layers[step->layer].recurrent + head * n_floats, recurrent,
                       n_floats * sizeof *recurrent);
        }
        if (at == tape.end)
            return;
        if (at == tape.n_settled)
            recurrent = memcpy(step->spare_recurrent + thread * n_floats, recurrent,
                               n_floats * sizeof *recurrent);
        run->advance(step, &tape, at, head, recurrent);
    }
}

/* Copy the inputs that the convolution needs at `at`, and those from there to `end`. */
static void keep_inputs(const struct infer_tape *tape, size_t at, size_t end, float *held)
{
    size_t d_input = tape->shape->d_input;
    for (size_t from = at + 1 - tape->shape->d_conv; from < end; from++, held += d_input)
        memmove(held, infer_tape_input(tape, from), d_input * sizeof *held);
}

void infer_run_tapes(const struct infer_step *step, infer_tape_advance *advance)
{
    const struct infer_recurrent_shape *shape = &step->hp->recurrent;
    infer_parallel(step->compute, step->n_segments * shape->n_heads, run_head,
                   &(struct run){step, advance});
    for (size_t i = 0; i < step->n_segments; i++) {
        struct infer_tape tape = tape_of(step, i);
        for (size_t j = 0; j < INFER_N_CHECKPOINTS; j++) {
            const struct infer_checkpoint *checkpoint = &tape.state->checkpoints[j];
            size_t at = place_of(&tape, checkpoint);
            if (checkpoint->is_due)
                keep_inputs(&tape, at, at,
                            checkpoint->layers[step->layer].recurrent +
                                shape->n_heads * state_floats(shape));
        }
        keep_inputs(&tape, tape.n_settled, tape.end, tape.held);
    }
}
