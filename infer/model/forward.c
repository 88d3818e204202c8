/* The forward pass of every architecture.
 *
 * Each token is a row x of the residual stream. It starts as the token's embedding, and each layer
 * adds two branches to it: attention (or a gated DeltaNet), which looks at other tokens, and an
 * FFN (or experts), which looks at the row alone. The last x gives the logits or the vector. The
 * rows of all sequences go through each matrix together, so a step reads the weights once.
 *
 * Norms, activations and residual adds are fused into the products, so each step has its formula
 * above it. In those, `*` is element by element, norm is RMSNorm or LayerNorm with that step's
 * weights, and act is the architecture's activation. Any W may have a bias. What a model lacks,
 * such as a post_norm, is left out, and a branch without a post_norm is scaled by
 * residual_scale. BERT has no norm before a branch, and normalises x itself after each sum. */
#include "infer/model/step.h"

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
static void embed(struct infer_step *step)
{
    const struct infer_weights *weights = step->weights;
    size_t width = step->hp->d_model, row = 0;
    expect_embeddings(step);
    for (const struct infer_segment *segment = step->segments;
         segment < step->segments + step->n_segments; segment++) {
        for (size_t i = 0; i < segment->n_tokens; i++, row++) {
            float *residual = step->residual + row * width;
            step->rows[row] = (struct infer_row){segment, segment->state->length + i, row};
            infer_matrix_row(step->compute, weights->embedding, (size_t)segment->tokens[i],
                             residual);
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

/* Keep only the rows that want logits. Once the last stateful layer has seen a token, the rest of
 * its row serves nothing else. */
static void drop_silent_rows(struct infer_step *step, size_t d_attn_out)
{
    size_t width = step->hp->d_model, from = 0, to = 0;
    for (const struct infer_segment *segment = step->segments;
         segment < step->segments + step->n_segments; segment++) {
        size_t n_kept = segment->n_logits;
        from += segment->n_tokens - n_kept;
        memmove(step->rows + to, step->rows + from, n_kept * sizeof *step->rows);
        memmove(step->residual + to * width, step->residual + from * width,
                n_kept * width * sizeof(float));
        memmove(step->attn_out + to * d_attn_out, step->attn_out + from * d_attn_out,
                n_kept * d_attn_out * sizeof(float));
        from += n_kept;
        to += n_kept;
    }
    step->n_rows = to;
}

struct infer_product infer_product_up(const struct infer_step *step, const struct infer_ffn *ffn,
                                      float *hidden)
{
    struct infer_product product =
        infer_product_of(ffn->up, hidden, infer_matrix_rows(ffn->up.matrix));
    product.gate = ffn->gate.matrix;
    product.gate_bias = ffn->gate.bias;
    product.activation = step->hp->arch->activation;
    return product;
}

/* x += post_norm(W_down (act(W_gate n) * W_up n)), n = norm(x).
 * Without a gate it is W_down act(W_up n). */
static void run_ffn(const struct infer_step *step, const struct infer_layer_weights *layer)
{
    struct infer_product up = infer_product_up(step, &layer->ffn, step->hidden);
    infer_step_project(step, layer->ffn_norm, &up, 1);
    infer_step_add_branch(step, layer->ffn.down, step->hidden, layer->ffn_post_norm);
}

/* x += post_norm(W_output attention(norm(x))); then the FFN or the experts, and the per-layer
 * input; then x *= the layer's scale. */
static void run_layer(struct infer_step *step)
{
    const struct infer_layer_weights *layer = &step->weights->layers[step->layer];
    if (step->hp->layers[step->layer].is_recurrent)
        infer_run_delta_net(step);
    else
        infer_run_attention(step);
    if (infer_step_drops_rows(step))
        drop_silent_rows(step, infer_matrix_width(layer->output.matrix));
    infer_step_add_branch(step, layer->output, step->attn_out, layer->post_norm);
    normalize_sum(step, layer->sum_norm);

    if (layer->experts.ffns)
        infer_run_experts(step);
    else
        run_ffn(step, layer);
    normalize_sum(step, layer->ffn_sum_norm);
    if (layer->input_gate.matrix)
        infer_run_layer_input(step);
    if (layer->scale)
        infer_scale(step->compute, step->residual, *layer->scale, step->n_rows * step->hp->d_model);
}

/* logits = cap * tanh(z / cap), z = W_output norm(x) * logit_scale; without a softcap, z. */
void infer_write_logits(const struct infer_step *step, float *logits)
{
    const struct infer_hparams *hp = step->hp;
    const struct infer_weights *weights = step->weights;
    struct infer_product lm_head = infer_product_of(weights->output, logits, weights->n_vocab);
    lm_head.corrects_rounding = true;
    infer_step_project(step, weights->output_norm, &lm_head, 1);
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
    embed(step);
    normalize_sum(step, weights->embedding_norm);
    infer_step_each_row(step, find_angles, NULL);
    if (weights->input_embedding)
        infer_embed_layer_inputs(step);
    for (step->layer = 0; step->layer < hp->n_layers && step->n_rows > 0; step->layer++) {
        run_layer(step);
        if (step->keeps_rows)
            copy_hidden_states(step);
    }
    if (step->keeps_rows)
        drop_silent_rows(step, 0);
}
