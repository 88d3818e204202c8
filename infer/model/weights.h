/* A model's tensors, by what they do. What a model lacks is NULL. */
#ifndef INFER_MODEL_WEIGHTS_H
#define INFER_MODEL_WEIGHTS_H

#include "infer/compute/matrix.h"
#include "infer/model/hparams.h"
#include "infer/model/model.h"

struct infer_linear {
    struct infer_matrix *matrix;
    const float *bias;
};

struct infer_norm_weights {
    const float *weight;
    const float *bias;
};

struct infer_ffn {
    struct infer_linear gate, up, down;
};

struct infer_attention_weights {
    struct infer_linear query, key, value;
    struct infer_norm_weights query_norm, key_norm;
    const float *sinks; /* [n_heads] */
};

struct infer_latent_weights {
    struct infer_linear query_down, query, down;
    struct infer_norm_weights query_norm, norm;
    struct infer_linear *keys, *values; /* [n_heads] */
};

/* Each kind has some of these. */
struct infer_recurrent_weights {
    struct infer_linear inputs[4];
    const float *conv;        /* [d_conv][n_channels], the oldest first */
    const float *conv_bias;   /* [n_channels] */
    const float *step_bias;   /* [n_heads] */
    const float *decay_scale; /* [n_heads]: ssm_a, which is -exp(A_log) */
    const float *skip_scale;  /* [n_heads] */
    struct infer_norm_weights norm;
};

struct infer_expert_weights {
    struct infer_linear router;
    struct infer_ffn *ffns;          /* [n_experts] */
    struct infer_linear shared_gate; /* of the layer's dense FFN */
    const float *choice_bias;        /* [n_experts] */
    struct infer_linear narrow, widen;

    /* Where experts stand beside a dense FFN. */
    struct infer_norm_weights router_norm, norm, post_norm, dense_post_norm;
};

struct infer_layer_weights {
    struct infer_norm_weights norm;
    struct infer_attention_weights attention;
    struct infer_latent_weights latent;
    struct infer_recurrent_weights recurrent;
    struct infer_linear output; /* of any of those */
    struct infer_norm_weights post_norm;

    struct infer_norm_weights ffn_norm;
    struct infer_ffn ffn;
    struct infer_expert_weights experts;
    struct infer_norm_weights ffn_post_norm;

    struct infer_linear input_gate, input_projection;
    struct infer_norm_weights input_norm;
    const float *scale; /* [1], of all that leaves the layer */

    struct infer_norm_weights sum_norm, ffn_sum_norm; /* of the residual, after each branch */
};

struct infer_predictor_weights {
    struct infer_norm_weights token_norm, hidden_norm, output_norm;
    struct infer_linear join;
};

struct infer_weights {
    size_t n_vocab;
    size_t n_positions; /* learned ones */
    struct infer_matrix *embedding, *positions;
    const float *token_types; /* [at least 1][d_model] */
    struct infer_norm_weights embedding_norm, output_norm;
    struct infer_linear output;
    struct infer_linear dense[2];         /* for a pooled vector: up and down again */
    const float *rope_freq_factors[2];    /* of global layers: in a short and in a long context */
    struct infer_matrix *input_embedding; /* a row holds the inputs of all layers */
    struct infer_linear input_projection;
    struct infer_norm_weights input_norm;
    struct infer_layer_weights *layers; /* [n_blocks] */
    struct infer_predictor_weights predictor;

    struct infer_arena *arena;
    struct gguf_buf allocations;
    struct gguf_buf recipe;               /* see infer_binder */
    uint64_t n_bytes[INFER_N_RESIDENCES]; /* as they were asked for */
    struct infer_costs costs;
};

/* Check the tensors against the keys, reading no data. Only the counts and the recipe are set.
 * After either call the caller frees *out, also if it failed. */
int infer_weights_probe(const struct gguf_snapshot *snapshot, const struct infer_hparams *hp,
                        struct infer_weights *out, struct gguf_error *err);
/* *out is {0}, or the weights of an earlier snapshot, whose matrices are kept where they fit. */
int infer_weights_load(struct infer_compute *compute, struct gguf_snapshot *snapshot,
                       const struct infer_hparams *hp, struct infer_weights *out,
                       struct gguf_error *err);
void infer_weights_free(struct infer_weights *weights);

#endif
