/* One forward step: its buffers, and the mechanisms that the pass is made of.
 *
 * A step takes a segment, some consecutive tokens, from each of several sequences, and gives each
 * token a row in every buffer. Products see only rows. Attention and the DeltaNet go by segment,
 * since each has its own sequence state. */
#ifndef INFER_MODEL_STEP_H
#define INFER_MODEL_STEP_H

#include "infer/compute/attention.h"
#include "infer/compute/multiply.h"
#include "infer/model/sequence_state.h"
#include "infer/model/weights.h"

struct infer_row {
    const struct infer_segment *segment;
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
    float *hidden;                          /* [n_rows][as wide as any projection] */
    float *attn_out;                        /* [n_rows][all heads] */
    float *angles[INFER_N_ATTENTION_TYPES]; /* [origin][2][n_pairs] */
    float *layer_inputs;                    /* [origin][n_layers][d_layer_input] */
    float *spare_recurrent;                 /* [thread][d_head][d_head], for tentative tokens */
    float *router_logits;                   /* [n_rows][n_experts] */
    uint32_t *choices;                      /* [n_rows][n_experts_used] experts, ascending */
    float *choice_weights;                  /* likewise */
    uint32_t *row_ids;                      /* [n_rows], those that chose one expert */
    float *row_weights;                     /* [n_rows], their weights for it */

    char *memory; /* behind all of those */
    size_t n_bytes;
};

/* Point the buffers at room for n_rows, which is kept for later steps. */
int infer_step_reserve(struct infer_step *step, struct gguf_error *err);

/* Whether the rows that want no logits end within the current layer. */
static inline bool infer_step_drops_rows(const struct infer_step *step)
{
    return !step->keeps_rows && step->layer + 1 == step->hp->n_stateful_layers;
}

typedef void infer_row_task(const struct infer_step *step, const void *context, size_t row);
void infer_step_each_row(const struct infer_step *step, infer_row_task *task, const void *context);

struct infer_norm infer_step_norm(const struct infer_step *step, struct infer_norm_weights weights);
struct infer_product infer_product_of(struct infer_linear linear, float *out, size_t stride);
/* Run products on norm(residual), or where sums are normalised, on the residual as it is. */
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
void infer_write_logits(const struct infer_step *step, float *logits);
/* Or else, each passage's vector. */
void infer_write_vectors(const struct infer_step *step, const struct infer_passage *passages);

/* These two read the residual and write `attn_out`. */
void infer_run_attention(const struct infer_step *step);
void infer_run_delta_net(const struct infer_step *step);
/* These add to the residual. */
void infer_run_experts(const struct infer_step *step);
void infer_run_layer_input(const struct infer_step *step);
/* From the embedded tokens. */
void infer_embed_layer_inputs(const struct infer_step *step);

/* The gate and up products of an FFN, into hidden[n_tokens][its width]. */
struct infer_product infer_product_up(const struct infer_step *step, const struct infer_ffn *ffn,
                                      float *hidden);

#endif
