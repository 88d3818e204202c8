/* The dense feed-forward network (FFN). */
#include "infer/model/parts.h"

static void read_ffn(struct infer_fields *fields, struct infer_hparams *hp, size_t layer)
{
    hp->layers[layer].d_ffn =
        infer_field_of_layer(fields, "feed_forward_length", layer, INFER_REQUIRED, INFER_WIDTH);
    infer_hparams_need(hp, hp->layers[layer].d_ffn, 0);
}

static void bind_ffn(struct infer_binder *binder, const struct infer_hparams *hp,
                     struct infer_layer_weights *layer)
{
    infer_bind_ffns(
        binder, (struct infer_ffn_names){"ffn_gate", "ffn_up", "ffn_down"}, hp->arch->gating,
        (struct infer_dims){hp->d_model, hp->layers[binder->layer].d_ffn, 0}, &layer->ffn);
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
static void run_ffn(const struct infer_step *step)
{
    const struct infer_layer_weights *layer = infer_step_layer(step);
    struct infer_product up = infer_product_up(step, &layer->ffn, step->hidden);
    infer_step_project(step, layer->ffn_norm, &up, 1);
    infer_step_add_branch(step, layer->ffn.down, step->hidden, layer->ffn_post_norm);
}

const struct infer_part infer_dense_ffn = {read_ffn, bind_ffn, run_ffn};
