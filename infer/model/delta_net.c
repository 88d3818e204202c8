/* A gated DeltaNet layer: linear attention.
 *
 * In place of a KV cache, each head has a matrix S of fixed size that maps keys to values. A token
 * fades S a little, corrects what S gives for its key towards its value, and reads S with its
 * query. For each head, with n = norm(x):
 *
 *   q, k, v = silu(conv(W_qkv n)), over this token and the d_conv - 1 before it
 *   q = q / |q| / sqrt(d_head), k = k / |k|
 *   decay = exp(decay_scale * softplus(W_alpha n + dt_bias)), beta = sigmoid(W_beta n)
 *   S = decay S, then S += k (beta (v - S' k))'
 *   out = norm(S' q) * silu(W_gate n)
 *
 * Tokens must go through S in order, but heads are independent, so each head of each segment is a
 * task. Tentative tokens run on a copy of S; sequence_state.h says why. */
#include <math.h>

#include "infer/model/step.h"

/* A segment's projected inputs as one array, though they lie in two places. The sequence state
 * holds the first n_held: d_conv - 1 for the convolution, then the last step's tentative tokens
 * that were kept. This step's follow, in `hidden`. */
struct tape {
    const struct infer_delta_shape *shape;
    struct infer_sequence_state *state;
    float *held;
    size_t n_held;
    size_t first_row; /* of the new ones, in `hidden` */
    const float *fresh;
    size_t stride;
    size_t n_settled; /* inputs up to here change the state for good */
    size_t end;
};

static size_t head_floats(const struct infer_delta_shape *shape)
{
    return shape->d_head * shape->d_head;
}

static struct tape tape_of(const struct infer_step *step, size_t segment_index)
{
    const struct infer_delta_shape *shape = &step->hp->delta;
    const struct infer_segment *segment = &step->segments[segment_index];
    struct tape tape = {.shape = shape,
                        .state = segment->state,
                        .stride = shape->d_input + shape->n_heads * shape->d_head};
    for (size_t i = 0; i < segment_index; i++)
        tape.first_row += step->segments[i].n_tokens;
    tape.held = segment->state->layers[step->layer].recurrent + shape->n_heads * head_floats(shape);
    tape.n_held = shape->d_conv - 1 + segment->state->length - segment->state->n_settled;
    tape.fresh = step->hidden + tape.first_row * tape.stride;
    tape.n_settled = tape.n_held + infer_segment_n_settled(segment);
    tape.end = tape.n_held + segment->n_tokens;
    return tape;
}

static const float *input_at(const struct tape *tape, size_t at)
{
    return at < tape->n_held ? tape->held + at * tape->shape->d_input
                             : tape->fresh + (at - tape->n_held) * tape->stride;
}

/* Where on the tape a checkpoint's position falls. */
static size_t place_of(const struct tape *tape, const struct infer_checkpoint *checkpoint)
{
    return checkpoint->is_due ? tape->n_held + checkpoint->position - tape->state->length
                              : SIZE_MAX;
}

/* out = silu(sum over t of conv[t] * input[at - d_conv + 1 + t]), for the channels of one head.
 * Queries, keys and values count as heads in that order. */
static void convolve(const struct infer_step *step, const struct tape *tape, size_t at, size_t head,
                     float *out)
{
    const struct infer_delta_shape *shape = tape->shape;
    const float *conv = step->weights->layers[step->layer].delta.conv;
    size_t first = head * shape->d_head;
    memset(out, 0, shape->d_head * sizeof *out);
    for (size_t t = 0; t < shape->d_conv; t++)
        infer_add_product(step->compute, out, conv + t * shape->n_channels + first,
                          input_at(tape, at + 1 + t - shape->d_conv) + first, shape->d_head);
    infer_activate(step->compute, INFER_SILU, out, NULL, out, shape->d_head);
}

/* vector = length * vector / sqrt(|vector|^2 + epsilon), by way of RMSNorm. */
static void set_length(const struct infer_step *step, float *vector, float length)
{
    size_t d_head = step->hp->delta.d_head;
    struct infer_norm norm = {.epsilon = step->hp->epsilon / (float)d_head};
    infer_normalize(step->compute, &norm, vector, vector, d_head);
    infer_scale(step->compute, vector, length / sqrtf((float)d_head), d_head);
}

static float softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

/* Take one token through S. One that is held only catches S up: its output is not wanted again. */
static void advance(const struct infer_step *step, const struct tape *tape, size_t at, size_t head,
                    float *recurrent)
{
    const struct infer_delta_shape *shape = tape->shape;
    const struct infer_delta_weights *weights = &step->weights->layers[step->layer].delta;
    const float *input = input_at(tape, at), *alphas = input + shape->n_channels;
    size_t d_head = shape->d_head, key_head = head % shape->n_key_heads;
    _Alignas(64) float query[INFER_MAX_HEAD_SIZE], key[INFER_MAX_HEAD_SIZE],
        value[INFER_MAX_HEAD_SIZE], out[INFER_MAX_HEAD_SIZE];
    convolve(step, tape, at, key_head, query);
    convolve(step, tape, at, shape->n_key_heads + key_head, key);
    convolve(step, tape, at, 2 * shape->n_key_heads + head, value);
    set_length(step, query, 1 / sqrtf((float)d_head));
    set_length(step, key, 1);
    struct infer_delta_step delta = {
        .state = recurrent,
        .query = query,
        .key = key,
        .value = value,
        .out = out,
        .decay = expf(weights->decay_scale[head] * softplus(alphas[head])),
        .beta = alphas[shape->n_heads + head],
        .d_key = d_head,
        .d_value = d_head,
    };
    infer_delta_rule(step->compute, &delta);
    if (at < tape->n_held)
        return;
    struct infer_norm norm = infer_step_norm(step, weights->norm);
    float *attn_out =
        step->attn_out + ((tape->first_row + at - tape->n_held) * shape->n_heads + head) * d_head;
    infer_normalize(step->compute, &norm, out, out, d_head);
    infer_activate(step->compute, INFER_SILU, input + shape->d_input + head * d_head, out, attn_out,
                   d_head);
}

static void run_head(void *context, size_t index, size_t thread)
{
    const struct infer_step *step = context;
    size_t head = index % step->hp->delta.n_heads, n_floats = head_floats(&step->hp->delta);
    struct tape tape = tape_of(step, index / step->hp->delta.n_heads);
    float *recurrent = tape.state->layers[step->layer].recurrent + head * n_floats;
    for (size_t at = tape.shape->d_conv - 1;; at++) {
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
        advance(step, &tape, at, head, recurrent);
    }
}

/* Copy the inputs that the convolution needs at `at`, and those from there to `end`. */
static void keep_inputs(const struct tape *tape, size_t at, size_t end, float *held)
{
    size_t d_input = tape->shape->d_input;
    for (size_t from = at + 1 - tape->shape->d_conv; from < end; from++, held += d_input)
        memmove(held, input_at(tape, from), d_input * sizeof *held);
}

void infer_run_delta_net(const struct infer_step *step)
{
    const struct infer_delta_shape *shape = &step->hp->delta;
    const struct infer_layer_weights *layer = &step->weights->layers[step->layer];
    size_t stride = shape->d_input + shape->n_heads * shape->d_head;
    struct infer_product products[] = {
        infer_product_of(layer->delta.beta, step->hidden + shape->n_channels + shape->n_heads,
                         stride),
        infer_product_of(layer->delta.alpha, step->hidden + shape->n_channels, stride),
        infer_product_of(layer->delta.qkv, step->hidden, stride),
        infer_product_of(layer->delta.gate, step->hidden + shape->d_input, stride),
    };
    products[0].activation = INFER_SIGMOID;
    infer_step_project(step, layer->norm, products, GGUF_COUNT(products));
    infer_parallel(step->compute, step->n_segments * shape->n_heads, run_head, (void *)step);

    for (size_t i = 0; i < step->n_segments; i++) {
        struct tape tape = tape_of(step, i);
        for (size_t j = 0; j < INFER_N_CHECKPOINTS; j++) {
            const struct infer_checkpoint *checkpoint = &tape.state->checkpoints[j];
            size_t at = place_of(&tape, checkpoint);
            if (checkpoint->is_due)
                keep_inputs(&tape, at, at,
                            checkpoint->layers[step->layer].recurrent +
                                shape->n_heads * head_floats(shape));
        }
        keep_inputs(&tape, tape.n_settled, tape.end, tape.held);
    }
}
