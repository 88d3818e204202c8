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
 *   out = norm(S' q) * silu(W_gate n) */
#include <math.h>

#include "infer/model/tape.h"

/* A row of `hidden` has the first two of these for each head, then the channels, then the gates. */
enum {
    BETA,
    ALPHA,
    QKV,
    GATE
};

static void read_delta_net(struct infer_fields *fields, struct infer_hparams *hp, size_t layer)
{
    (void)layer;
    struct infer_recurrent_shape *shape = &hp->recurrent;
    infer_read_recurrent_heads(fields, shape);
    size_t d_heads = shape->n_heads * shape->d_key;
    shape->d_value = shape->d_key;
    shape->n_channels = 2 * shape->n_groups * shape->d_key + d_heads;
    shape->d_row = 2 * shape->n_heads + shape->n_channels + d_heads;
    /* With grouped heads, the gates may lie among the channels. */
    shape->d_input = hp->arch->groups_heads ? shape->d_row : shape->d_row - d_heads;
    infer_hparams_need(hp, shape->d_row, d_heads);
}

/* Two maps of the residual, which a file holds apart or as the rows of one tensor. */
struct pair {
    const char *joined, *stems[2];
    size_t n_rows[2];
};

static void bind_pair(struct infer_binder *binder, size_t width, struct pair pair,
                      struct infer_linear *maps)
{
    struct infer_dims dims = {width, pair.n_rows[0] + pair.n_rows[1], 0};
    bool is_joined = infer_binder_has(binder, pair.joined);
    struct infer_stack joined =
        is_joined ? infer_bind_stack(binder, pair.joined, dims) : (struct infer_stack){0};
    for (size_t i = 0; i < 2; i++)
        maps[i] = is_joined ? infer_stack_next(&joined, pair.n_rows[i])
                            : infer_bind_linear(binder, pair.stems[i], width, pair.n_rows[i]);
}

static void bind_delta_net(struct infer_binder *binder, const struct infer_hparams *hp,
                           struct infer_layer_weights *layer)
{
    const struct infer_recurrent_shape *shape = &hp->recurrent;
    struct infer_recurrent_weights *weights = &layer->recurrent;
    size_t width = hp->d_model, n_heads = shape->n_heads, d_heads = n_heads * shape->d_value;
    if (hp->arch->groups_heads && infer_binder_has(binder, "ssm_in"))
        weights->inputs[QKV] =
            infer_bind_linear(binder, "ssm_in", width, shape->n_channels + d_heads);
    else
        bind_pair(
            binder, width,
            (struct pair){"attn_qkv_gate", {"attn_qkv", "attn_gate"}, {shape->n_channels, d_heads}},
            weights->inputs + QKV);
    if (hp->arch->groups_heads)
        weights->inputs[BETA] = infer_bind_linear(binder, "ssm_ba", width, 2 * n_heads);
    else
        bind_pair(binder, width,
                  (struct pair){"ssm_beta_alpha", {"ssm_beta", "ssm_alpha"}, {n_heads, n_heads}},
                  weights->inputs + BETA);
    weights->step_bias = infer_bind_vector(binder, "ssm_dt", ".bias", n_heads);
    weights->decay_scale = infer_bind_vector(binder, "ssm_a", "", n_heads);
    weights->conv = infer_bind_conv(binder, "ssm_conv1d", shape);
    weights->norm = infer_bind_norm(binder, "ssm_norm", shape->d_value);
    layer->output = infer_bind_linear(binder, "ssm_out", d_heads, width);
}

/* Where an input has what belongs to one head. */
struct places {
    size_t beta, alpha, gate;
    struct infer_channels query, key, value;
};

/* ssm_ba has each group's betas and then its alphas, and ssm_in its q, k, values and gates. */
static struct places places_of(const struct infer_tape *tape, size_t head)
{
    const struct infer_recurrent_shape *shape = tape->shape;
    size_t n_heads = shape->n_heads, n_groups = shape->n_groups, n_members = n_heads / n_groups;
    size_t size = shape->d_key, start = 2 * n_heads;
    bool is_grouped = !tape->weights->inputs[ALPHA].matrix;
    size_t group = is_grouped ? head / n_members : head % n_groups;
    struct places at = {.beta = is_grouped ? head + group * n_members : head};
    at.alpha = at.beta + (is_grouped ? n_members : n_heads);
    size_t query = group * size, key = query + n_groups * size;
    size_t value = (2 * n_groups + head) * size;
    at.query = (struct infer_channels){query, size, start + query};
    at.key = (struct infer_channels){key, size, start + key};
    at.value = (struct infer_channels){value, size, start + value};
    at.gate = at.value.offset + n_heads * size;
    if (!tape->weights->inputs[GATE].matrix) {
        at.query.offset = start + group * (2 + 2 * n_members) * size;
        at.key.offset = at.query.offset + size;
        at.value.offset = at.key.offset + (1 + head % n_members) * size;
        at.gate = at.value.offset + n_members * size;
    }
    return at;
}

static void convolve(const struct infer_step *step, const struct infer_tape *tape, size_t at,
                     struct infer_channels channels, float *out)
{
    infer_tape_convolve(step, tape, at, channels, out);
    infer_activate(step->compute, INFER_SILU, out, NULL, out, channels.count);
}

/* vector = length * vector / sqrt(|vector|^2 + epsilon), by way of RMSNorm. */
static void set_length(const struct infer_step *step, float *vector, float length)
{
    size_t d_head = step->hp->recurrent.d_key;
    struct infer_norm norm = {.epsilon = step->hp->epsilon / (float)d_head};
    infer_normalize(step->compute, &norm, vector, vector, d_head);
    infer_scale(step->compute, vector, length / sqrtf((float)d_head), d_head);
}

static void advance(const struct infer_step *step, const struct infer_tape *tape, size_t at,
                    size_t head, float *state)
{
    const struct infer_recurrent_weights *weights = tape->weights;
    const float *input = infer_tape_input(tape, at);
    size_t d_head = tape->shape->d_key;
    struct places places = places_of(tape, head);
    _Alignas(64) float query[INFER_MAX_HEAD_SIZE], key[INFER_MAX_HEAD_SIZE],
        value[INFER_MAX_HEAD_SIZE], out[INFER_MAX_HEAD_SIZE];
    convolve(step, tape, at, places.query, query);
    convolve(step, tape, at, places.key, key);
    convolve(step, tape, at, places.value, value);
    set_length(step, query, 1 / sqrtf((float)d_head));
    set_length(step, key, 1);
    float time_step = infer_softplus(input[places.alpha] + weights->step_bias[head]);
    struct infer_recurrent_step delta = {
        .state = state,
        .query = query,
        .key = key,
        .value = value,
        .out = out,
        .decay = expf(weights->decay_scale[head] * time_step),
        .beta = 1 / (1 + expf(-input[places.beta])),
        .d_key = d_head,
        .d_value = d_head,
        .is_delta_rule = true,
    };
    infer_recur(step->compute, &delta);
    if (at < tape->n_held)
        return;
    struct infer_norm norm = infer_step_norm(step, weights->norm);
    float *mixed = step->mixed + (infer_tape_row(tape, at) * tape->shape->n_heads + head) * d_head;
    infer_normalize(step->compute, &norm, out, out, d_head);
    infer_activate(step->compute, INFER_SILU, input + places.gate, out, mixed, d_head);
}

static void run_delta_net(const struct infer_step *step)
{
    const struct infer_layer_weights *layer = infer_step_layer(step);
    struct infer_product products[GGUF_COUNT(layer->recurrent.inputs)];
    size_t n_products = 0;
    for (size_t i = 0, offset = 0; i < GGUF_COUNT(products); i++) {
        struct infer_linear input = layer->recurrent.inputs[i];
        if (!input.matrix)
            continue;
        products[n_products++] =
            infer_product_of(input, step->hidden + offset, step->hp->recurrent.d_row);
        offset += infer_matrix_rows(input.matrix);
    }
    infer_step_project(step, layer->norm, products, n_products);
    infer_run_tapes(step, advance);
}

const struct infer_part infer_delta_net = {read_delta_net, bind_delta_net, run_delta_net};
