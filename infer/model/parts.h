/* A layer is a mixer, which looks at other tokens, and a feed-forward part, which looks at a token
 * alone. Each kind is one file, with all that it takes to read, bind and run it. */
#ifndef INFER_MODEL_PARTS_H
#define INFER_MODEL_PARTS_H

#include "infer/model/linear.h"
#include "infer/model/step.h"

struct infer_part {
    /* Fill in its share of the layer's shape, and say which buffers it needs. */
    void (*read)(struct infer_fields *fields, struct infer_hparams *hp, size_t layer);
    void (*bind)(struct infer_binder *binder, const struct infer_hparams *hp,
                 struct infer_layer_weights *layer);
    /* From the residual. A mixer writes `mixed`, and a feed-forward part adds to the residual. */
    void (*run)(const struct infer_step *step);
};

extern const struct infer_part infer_plain_attention, infer_latent_attention, infer_delta_net,
    infer_short_conv, infer_mamba2;
extern const struct infer_part infer_dense_ffn, infer_experts, infer_experts_beside_ffn;

#endif
