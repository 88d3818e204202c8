/* What recurrent layers have in common. In place of a KV cache they keep their last few inputs, for
 * a convolution, and perhaps a state of fixed size for each head.
 *
 * Tokens must go through a state in order, but heads are independent, so each head of each segment
 * is a task. Tentative tokens run on a copy of the state; sequence_state.h says why. */
#ifndef INFER_MODEL_TAPE_H
#define INFER_MODEL_TAPE_H

#include "infer/model/parts.h"

/* A segment's projected inputs as one array, though they lie in two places. The sequence state
 * holds the first n_held: d_conv - 1 for the convolution, then the tentative tokens that were kept.
 * This step's follow, in `hidden`. */
struct infer_tape {
    const struct infer_recurrent_shape *shape;
    const struct infer_recurrent_weights *weights;
    struct infer_sequence_state *state;
    size_t index; /* of the segment */
    float *held;
    size_t n_held;
    size_t first_row; /* of the new ones */
    const float *fresh;
    size_t n_settled; /* inputs up to here change the state for good */
    size_t end;
};

/* Read the keys that say how many heads there are, and of which size. */
void infer_read_recurrent_heads(struct infer_fields *fields, struct infer_recurrent_shape *shape);
size_t infer_read_conv_length(struct infer_fields *fields, const char *field);
const float *infer_bind_conv(struct infer_binder *binder, const char *stem,
                             const struct infer_recurrent_shape *shape);

struct infer_tape infer_tape_of_row(const struct infer_step *step, size_t row);

static inline const float *infer_tape_input(const struct infer_tape *tape, size_t at)
{
    return at < tape->n_held ? tape->held + at * tape->shape->d_input
                             : tape->fresh + (at - tape->n_held) * tape->shape->d_row;
}

/* For a new input. */
static inline size_t infer_tape_row(const struct infer_tape *tape, size_t at)
{
    return tape->first_row + at - tape->n_held;
}

/* Some channels of the convolution, and where an input has them. */
struct infer_channels {
    size_t first;
    size_t count;
    size_t offset;
};

/* out = bias + the sum over t of conv[t] * input[at - d_conv + 1 + t] */
void infer_tape_convolve(const struct infer_step *step, const struct infer_tape *tape, size_t at,
                         struct infer_channels channels, float *out);

float infer_softplus(float x);

/* Take one token through a head's state. One that is held only catches the state up: its output is
 * not wanted again. */
typedef void infer_tape_advance(const struct infer_step *step, const struct infer_tape *tape,
                                size_t at, size_t head, float *state);

/* Do so for all heads and tokens, fill the checkpoints, and hold the inputs that will be needed. */
void infer_run_tapes(const struct infer_step *step, infer_tape_advance *advance);

#endif
