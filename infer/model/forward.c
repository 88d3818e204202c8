/* The forward pass of every architecture.
 *
 * Each token is a row x of the residual stream. It starts as the token's embedding, and each layer
 * adds two branches to it: its mixer and its feed-forward part (see parts.h). The last x gives the
 * logits or the vector. The rows of all sequences go through each matrix together, so a step reads
 * the weights once.
 *
 * Norms, activations and residual adds are fused into the products, so each step has its formula
 * above it. In those, `*` is element by element, norm is RMSNorm or LayerNorm with that step's
 * weights, and act is the architecture's activation. Any W may have a bias. What a model lacks,
 * such as a post_norm, is left out, and a branch without a post_norm is scaled by
 * residual_scale. BERT has no norm before a branch, and normalises x itself after each sum. */
#include "infer/model/parts.h"

static void expect_embeddings(const struct infer_step *step)
{
    const struct infer_weights *weights = step->weights;
    for (const struct infer_segment *segment = step->segments;
         segment < step->segments + step->n_segments; segment++) {
        for (size_t i = 0; i < segment->n_tokens; i++) {
            infer_matrix_expect_row(weights->embedding, (size_t)segment->tokens[i]);
            infer_matrix_expect_row(weights->input_embedding, (size_t)segment->tokens[i]);
            infer_matrix_expect_row(weights->positions, segment->state->length + i);
        }
    }
}

static void normalize_row(const struct infer_step *step, const void *norm, size_t row)
{
    float *residual = step->residual + row * step->hp->d_model;
    infer_normalize(step->compute, norm, residual, residual, step->hp->d_model);
}

/* x = norm(x), if the model has that norm. */
static void normalize_sum(const struct infer_step *step, struct infer_norm_weights weights)
{
    struct infer_norm norm = infer_step_norm(step, weights);
    if (weights.weight)
        infer_step_each_row(step, normalize_row, &norm);
}

/* x = E[token] * embedding_scale + E_type[0] + E_position[position] */
static void embed(const struct infer_step *step)
{
    const struct infer_weights *weights = step->weights;
    size_t width = step->hp->d_model;
    expect_embeddings(step);
    for (size_t row = 0; row < step->n_rows; row++) {
        float *residual = step->residual + row * width;
        infer_matrix_row(step->compute, weights->embedding, step->rows[row].token, residual);
        infer_scale(step->compute, residual, step->hp->embedding_scale, width);
        if (weights->token_types)
            infer_add_scaled(step->compute, residual, weights->token_types, 1, width);
        if (weights->positions) {
            infer_matrix_row(step->compute, weights->positions, step->rows[row].position,
                             step->branch);
            infer_add_scaled(step->compute, residual, step->branch, 1, width);
        }
    }
}

/* Every layer of an attention type rotates by the same angles, so they are found once a step. */
static void find_angles(const struct infer_step *step, const void *context, size_t row)
{
    (void)context;
    for (size_t type = 0; type < INFER_N_ATTENTION_TYPES; type++) {
        const struct infer_rope *rope = &step->ropes[type][step->rows[row].segment->state->is_long];
        infer_rope_angles(rope, step->rows[row].position,
                          step->angles[type] + row * 2 * rope->n_pairs);
    }
}

void infer_place_rows(struct infer_step *step)
{
    size_t row = 0;
    for (const struct infer_segment *segment = step->segments;
         segment < step->segments + step->n_segments; segment++)
        for (size_t i = 0; i < segment->n_tokens; i++, row++)
            step->rows[row] = (struct infer_row){segment, (size_t)segment->tokens[i],
                                                 segment->state->length + i, row};
    infer_step_each_row(step, find_angles, NULL);
}

/* Keep only the rows that want logits. Once the last stateful layer has seen a token, the rest of
 * its row serves nothing else. */
static void drop_silent_rows(struct infer_step *step, size_t d_mixed)
{
    size_t width = step->hp->d_model, from = 0, to = 0;
    for (const struct infer_segment *segment = step->segments;
         segment < step->segments + step->n_segments; segment++) {
        size_t n_kept = segment->n_logits;
        from += segment->n_tokens - n_kept;
        memmove(step->rows + to, step->rows + from, n_kept * sizeof *step->rows);
        memmove(step->residual + to * width, step->residual + from * width,
                n_kept * width * sizeof(float));
        memmove(step->mixed + to * d_mixed, step->mixed + from * d_mixed,
                n_kept * d_mixed * sizeof(float));
        from += n_kept;
        to += n_kept;
    }
    step->n_rows = to;
}

/* x += post_norm(W_output mixer(norm(x))); then the feed-forward part, and the per-layer input;
 * then x *= the layer's scale. */
void infer_run_layer(struct infer_step *step)
{
    const struct infer_layer_shape *shape = &step->hp->layers[step->layer];
    const struct infer_layer_weights *layer = infer_step_layer(step);
    if (shape->mixer)
        shape->mixer->run(step);
    if (infer_step_drops_rows(step))
        drop_silent_rows(step, shape->mixer ? infer_matrix_width(layer->output.matrix) : 0);
    if (shape->mixer)
        infer_step_add_branch(step, layer->output, step->mixed, layer->post_norm);
    normalize_sum(step, layer->sum_norm);

    if (shape->feed_forward)
        shape->feed_forward->run(step);
    normalize_sum(step, layer->ffn_sum_norm);
    if (layer->input_gate.matrix)
        infer_run_layer_input(step);
    if (layer->scale)
        infer_scale(step->compute, step->residual, *layer->scale, step->n_rows * step->hp->d_model);
}

/* logits = cap * tanh(z / cap), z = W_output norm(x) * logit_scale; without a softcap, z. */
void infer_write_logits(const struct infer_step *step, struct infer_norm_weights norm,
                        float *logits)
{
    const struct infer_hparams *hp = step->hp;
    const struct infer_weights *weights = step->weights;
    struct infer_product lm_head = infer_product_of(weights->output, logits, weights->n_vocab);
    lm_head.corrects_rounding = true;
    infer_step_project(step, norm, &lm_head, 1);
    if (hp->logit_scale != 1)
        infer_scale(step->compute, logits, hp->logit_scale, step->n_rows * weights->n_vocab);
    if (hp->logit_softcap > 0)
        infer_soft_cap(step->compute, logits, hp->logit_softcap, step->n_rows * weights->n_vocab);
}

static void copy_hidden_states(const struct infer_step *step)
{
    size_t width = step->hp->d_model;
    const float *residual = step->residual;
    for (const struct infer_segment *segment = step->segments;
         segment < step->segments + step->n_segments; residual += segment++->n_tokens * width)
        if (segment->hidden)
            memcpy(segment->hidden + step->layer * segment->hidden_stride, residual,
                   segment->n_tokens * width * sizeof *residual);
}

void infer_forward(struct infer_step *step)
{
    const struct infer_hparams *hp = step->hp;
    const struct infer_weights *weights = step->weights;
    infer_place_rows(step);
    embed(step);
    normalize_sum(step, weights->embedding_norm);
    if (weights->input_embedding)
        infer_embed_layer_inputs(step);
    for (step->layer = 0; step->layer < hp->n_layers && step->n_rows > 0; step->layer++) {
        infer_run_layer(step);
        if (step->keeps_rows)
            copy_hidden_states(step);
    }
    if (step->feeds_predictor)
        infer_feed_predictor(step);
    if (step->keeps_rows)
        drop_silent_rows(step, 0);
}
