/* The layer for multi-token prediction (MTP), which guesses the token after the next. It is an
 * ordinary layer with a KV cache of its own. Its input at a position joins that token and the
 * hidden state before it, and its result stands in for the next hidden state:
 *
 *   x = W_join (token_norm(E[token]), hidden_norm(h)), where h = output_norm(the last x)
 *   h = its own output_norm(layer(x)); logits = W_output h
 *
 * Nothing here can change an answer. So where a cut has left it without the right h, or steps have
 * not fed it, it makes do with what it has. */
#include "infer/model/parts.h"

static float *kept_hidden(const struct infer_step *step, const struct infer_row *row,
                          size_t position)
{
    return row->segment->state->hiddens + position % INFER_N_HIDDENS * step->hp->d_model;
}

/* `normed` has the h of the rows. */
static void join_row(const struct infer_step *step, const void *context, size_t index)
{
    (void)context;
    const struct infer_predictor_weights *weights = &step->weights->predictor;
    const struct infer_row *row = &step->rows[index];
    size_t width = step->hp->d_model;
    float *token = step->hidden + 2 * index * width, *hidden = token + width;
    struct infer_norm norm = infer_step_norm(step, weights->token_norm);
    infer_normalize(step->compute, &norm, token, token, width);
    norm = infer_step_norm(step, weights->hidden_norm);
    if (row->position == 0)
        memset(hidden, 0, width * sizeof *hidden);
    else if (row->position == row->segment->state->length)
        infer_normalize(step->compute, &norm, kept_hidden(step, row, row->position - 1), hidden,
                        width);
    else
        infer_normalize(step->compute, &norm, step->normed + (index - 1) * width, hidden, width);
}

/* Into the residual. */
static void join(const struct infer_step *step)
{
    size_t width = step->hp->d_model;
    for (size_t row = 0; row < step->n_rows; row++)
        infer_matrix_row(step->compute, step->weights->embedding, step->rows[row].token,
                         step->hidden + 2 * row * width);
    infer_step_each_row(step, join_row, NULL);
    struct infer_input input = {step->hidden, 2 * width, .n_tokens = step->n_rows};
    struct infer_product product =
        infer_product_of(step->weights->predictor.join, step->residual, width);
    infer_multiply(step->compute, &input, &product, 1);
}

static void find_hidden(const struct infer_step *step, const void *norm, size_t row)
{
    size_t width = step->hp->d_model;
    infer_normalize(step->compute, norm, step->residual + row * width, step->normed + row * width,
                    width);
}

static void keep_hiddens(const struct infer_step *step)
{
    size_t width = step->hp->d_model;
    for (size_t i = 0; i < step->n_rows; i++)
        memcpy(kept_hidden(step, &step->rows[i], step->rows[i].position), step->normed + i * width,
               width * sizeof(float));
}

void infer_feed_predictor(const struct infer_step *step)
{
    struct infer_norm norm = infer_step_norm(step, step->weights->output_norm);
    infer_step_each_row(step, find_hidden, &norm);
    /* The model's own residual is still to give logits. */
    struct infer_step aside = *step;
    aside.residual = step->expert_sum;
    aside.layer = step->hp->n_layers;
    aside.only_stores = true;
    join(&aside);
    keep_hiddens(&aside);
    step->hp->layers[aside.layer].mixer->run(&aside);
}

void infer_run_predictor(struct infer_step *step, float *logits)
{
    struct infer_norm_weights output_norm = step->weights->predictor.output_norm;
    struct infer_norm norm = infer_step_norm(step, output_norm);
    infer_place_rows(step);
    join(step);
    step->layer = step->hp->n_layers;
    infer_run_layer(step);
    find_hidden(step, &norm, 0);
    keep_hiddens(step);
    infer_write_logits(step, output_norm, logits);
}
