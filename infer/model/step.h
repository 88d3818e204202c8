/* One forward step: its buffers, and the mechanisms that the pass is made of.
 *
 * A step takes a segment, some consecutive tokens, from each of several sequences, and gives each
 * token a row in every buffer. Products see only rows. Mixers go by segment,
 * since each has its own sequence state. */
#ifndef INFER_MODEL_STEP_H
#define INFER_MODEL_STEP_H

#include "infer/compute/attention.h"
#include "infer/compute/multiply.h"
#include "infer/model/sequence_state.h"
#include "infer/model/weights.h"

struct infer_row {
    const struct infer_segment *segment;
    size_t token;
    size_t position;
    size_t origin; /* its index before rows were dropped */
};

struct infer_step {
    const struct infer_hparams *hp;
    const struct infer_weights *weights;
    struct infer_rope ropes[INFER_N_ATTENTION_TYPES][2]; /* for a short and a long context */
    struct infer_compute *compute;
    const struct infer_segment *segments;
    size_t n_segments;
    bool is_whole;   /* each segment is all of its sequence, so nothing is kept for a later step */
    bool keeps_rows; /* every row goes through all layers, since its hidden states are wanted */
    bool feeds_predictor;
    bool only_stores; /* in the KV cache: no row wants the result of the layer's attention */

    size_t layer;
    /* A row for each token, in order. Once every sequence state has been given its tokens, only
     * those that want logits go on. */
    size_t n_rows;
    struct infer_row *rows;
    struct infer_kv_segment *kv_segments; /* [n_segments] */

    float *residual; /* [n_rows][d_model], as are the next three */
    float *normed;
    float *branch;
    float *expert_sum;
    float *hidden;                          /* [n_rows][d_hidden] */
    float *mixed;                           /* [n_rows][d_mixed], before the mixer's last product */
    float *angles[INFER_N_ATTENTION_TYPES]; /* [origin][2][n_pairs] */
    float *layer_inputs;                    /* [origin][n_layers][d_layer_input] */
    float *spare_recurrent;                 /* [thread][d_key][d_value], for tentative tokens */
    float *group_inputs;                    /* [n_rows + held ones][2][n_groups][d_key] */
    float *router_logits;                   /* [n_rows][n_experts] */
    uint32_t *choices;                      /* [n_rows][n_used] experts, ascending */
    float *choice_weights;                  /* likewise */
    uint32_t *row_ids;                      /* [n_rows], those that chose one expert */
    float *row_weights;                     /* [n_rows], their weights for it */
    struct infer_product *products;         /* [n_products] */

    char *memory; /* behind all of those */
    size_t n_bytes;
};

/* Point the buffers at room for n_rows, which is kept for later steps. */
int infer_step_reserve(struct infer_step *step, struct gguf_error *err);

static inline const struct infer_layer_weights *infer_step_layer(const struct infer_step *step)
{
    return &step->weights->layers[step->layer];
}

/* Whether the rows that want no logits end within the current layer. */
static inline bool infer_step_drops_rows(const struct infer_step *step)
{
    return !step->keeps_rows && step->layer + 1 == step->hp->n_stateful_layers;
}

typedef void infer_row_task(const struct infer_step *step, const void *context, size_t row);
void infer_step_each_row(const struct infer_step *step, infer_row_task *task, const void *context);

struct infer_norm infer_step_norm(const struct infer_step *step, struct infer_norm_weights weights);
struct infer_product infer_product_of(struct infer_linear linear, float *out, size_t stride);
/* Run products on norm(residual), or without the weight, on the residual as it is. */
void infer_step_project(const struct infer_step *step, struct infer_norm_weights weights,
                        const struct infer_product *products, size_t n_products);
/* sum += norm(branch), both [n_rows][d_model]; `branch` is spoilt. */
void infer_step_add_normed(const struct infer_step *step, float *sum, float *branch,
                           struct infer_norm_weights weights);
/* residual += post_norm(linear(values)), where the norm's weight may be missing. */
void infer_step_add_branch(const struct infer_step *step, struct infer_linear linear,
                           const float *values, struct infer_norm_weights post_norm);

/* All the layers. They leave the residual of the rows that want logits. */
void infer_forward(struct infer_step *step);
/* Its parts: list the rows, with their angles; and run step->layer. */
void infer_place_rows(struct infer_step *step);
void infer_run_layer(struct infer_step *step);
void infer_write_logits(const struct infer_step *step, struct infer_norm_weights norm,
                        float *logits);
/* Or else, each passage's vector. */
void infer_write_vectors(const struct infer_step *step, const struct infer_passage *passages);

/* From the embedded tokens. */
void infer_embed_layer_inputs(const struct infer_step *step);
/* Adds to the residual. */
void infer_run_layer_input(const struct infer_step *step);

/* From the last residual of all rows: store their keys and values in the predictor's cache. */
void infer_feed_predictor(const struct infer_step *step);
/* For a step of one token: the predictor's logits of the next. */
void infer_run_predictor(struct infer_step *step, float *logits);

/* The gate and up products of an FFN, into hidden[n_tokens][its width]. */
struct infer_product infer_product_up(const struct infer_step *step, const struct infer_ffn *ffn,
                                      float *hidden);
/* Choose each row's experts from its router_logits. */
void infer_route_row(const struct infer_step *step, size_t row);

/* For both kinds of attention. These give the layer's RoPE to the starts of n_heads heads, `stride`
 * apart, and its growth with the position to n values of queries. */
void infer_rotate_heads(const struct infer_step *step, size_t row, float *heads, size_t n_heads,
                        size_t stride);
void infer_warm_queries(const struct infer_step *step, size_t row, float *queries, size_t n);
/* Attend in the layer's caches. Of `attention`, only the buffers and sinks need to be set. */
void infer_step_attend(const struct infer_step *step, struct infer_attention attention);

#endif
