/* What a model remembers of a sequence, as the forward pass sees it.
 *
 * A full KV cache can be cut back to any length. Recurrent state cannot, since each token
 * overwrites it, and a sliding window has dropped its old positions. Yet we go back in two cases.
 *
 * Speculative decoding rejects some of the draft tokens of the last step. Those are tentative:
 * recurrent state stays at the last settled token, and their inputs wait beside it until the next
 * step knows which of them were kept.
 *
 * A new prompt may part from the old one anywhere. For that there are checkpoints, which are copies
 * of the windows and the recurrent state at places that are likely to be wanted. */
#ifndef INFER_MODEL_SEQUENCE_STATE_H
#define INFER_MODEL_SEQUENCE_STATE_H

#include "infer/model/hparams.h"
#include "infer/model/model.h"

#define INFER_N_HIDDENS (INFER_MAX_TENTATIVE + 1)

enum {
    INFER_PROMPT_CHECKPOINT,
    INFER_CUT_CHECKPOINT,
    INFER_N_CHECKPOINTS
};

struct infer_layer_state {
    struct infer_kv *kv;
    bool is_windowed;
    /* [n_heads][d_key][d_value], then inputs[][d_input]: the d_conv - 1 last settled ones, for the
     * convolution, and except in a checkpoint the tentative ones. */
    float *recurrent;
};

struct infer_checkpoint {
    size_t position; /* 0: there is none */
    bool is_due;     /* the running step fills it */
    struct infer_layer_state *layers;
};

struct infer_sequence_state {
    size_t length;
    size_t n_settled;
    size_t wanted_position; /* of the latest cut that fell short */
    size_t long_context;    /* LongRoPE's threshold; 0 without it */
    bool is_long;
    bool needs_checkpoints;    /* it has windows or recurrent state */
    size_t n_recurrent_floats; /* of a layer, without tentative inputs; 0 if none is recurrent */
    size_t n_layers;           /* the predictor's is the last */
    float *hiddens; /* [position % INFER_N_HIDDENS][d_model], for the predictor; or NULL */
    struct infer_layer_state *layers;
    struct infer_checkpoint checkpoints[INFER_N_CHECKPOINTS];
};

struct infer_sequence_state *infer_sequence_state_of(const struct infer_hparams *hp,
                                                     bool has_long_rope);
/* How many tokens of its sequence will not be tentative after the step. */
size_t infer_segment_settled_end(const struct infer_segment *segment);

/* Around a step. A checkpoint for which there is no memory is left out. */
void infer_sequence_state_begin(const struct infer_segment *segment);
void infer_sequence_state_end(const struct infer_segment *segment);

#endif
