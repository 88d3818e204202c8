/* A transformer: its weights, what it remembers of a sequence, and one forward step.
 * One thread at a time uses a model and its sequence states. They belong to no compute, so any will
 * do. */
#ifndef INFER_MODEL_MODEL_H
#define INFER_MODEL_MODEL_H

#include "gguf/check/findings.h"
#include "gguf/snapshot.h"
#include "infer/compute/compute.h"

/* The most tokens that a step can make tentative; see infer_segment. */
#define INFER_MAX_TENTATIVE 32

struct infer_model;
/* What a model remembers of one sequence: KV caches and recurrent state. It grows with use. */
struct infer_sequence_state;

/* In bytes of weights, which are what a step of few tokens waits for. */
struct infer_costs {
    double token_bytes;
    double unshared_bytes;  /* that a further token adds to the step, by choosing other experts */
    double predictor_bytes; /* for one guess; 0 if the model has no layer for that */
};

struct infer_model_facts {
    size_t n_vocab;       /* logits for each token; a tokenizer may know fewer */
    size_t n_context;     /* the length that it was trained for */
    size_t max_positions; /* a step past this fails; learned positions or an embedder's limit make
                             it small */
    size_t n_layers;
    size_t d_model;
    size_t d_embedding; /* of an input's vector; 0 unless it is an embedding model */
    bool pools_last;    /* that vector is the last token's */
    bool is_encoder;    /* it only embeds: it has no logits and no sequence states */
    struct infer_costs costs;
};

/* Say whether we can run the model, reading no tensor data. Fails with -ENOTSUP, naming it, for an
 * architecture or mechanism that we lack, and with -EBADMSG for a model that is broken.
 * `facts` may be NULL. */
int infer_model_probe(const struct gguf_snapshot *snapshot, struct infer_model_facts *facts,
                      struct gguf_error *err);
/* The same for info/problems: what is broken in a model of an architecture that we know. Nothing
 * is said of a file without tensors, or of a sound model that we merely cannot run. */
void infer_model_check(const struct gguf_snapshot *snapshot, struct gguf_findings *findings);

/* Probe, then read and pack the weights. The snapshot is kept only for experts that have not been
 * chosen yet and for weights that do not fit in memory. */
int infer_model_load(struct infer_compute *compute, struct gguf_snapshot *snapshot,
                     struct infer_model **out, struct gguf_error *err);
void infer_model_free(struct infer_model *model);
const struct infer_model_facts *infer_model_facts(const struct infer_model *model);

/* Take the keys of a later snapshot of the same open model, without touching the weights.
 * If they change the arithmetic, *keeps_states is false and every sequence state must be freed.
 * Fails with -ESTALE if other weights are needed (reload it), and
 * otherwise as the probe does. A failure changes nothing. */
int infer_model_update(struct infer_model *model, const struct gguf_snapshot *snapshot,
                       bool *keeps_states, struct gguf_error *err);

/* Take its tensors too, packing only the matrices that changed. Every sequence state must be
 * freed, and after a failure the model. */
int infer_model_reload(struct infer_model *model, struct infer_compute *compute,
                       struct gguf_snapshot *snapshot, struct gguf_error *err);

/* An empty state, or NULL if out of memory. It may be freed before or after its model. */
struct infer_sequence_state *infer_sequence_state_new(const struct infer_model *model);
void infer_sequence_state_free(struct infer_sequence_state *state);
size_t infer_sequence_state_length(const struct infer_sequence_state *state);

/* Say how long the sequence may get; at first, the model's n_context. LongRoPE depends on this,
 * so the state may be emptied: call it before infer_sequence_state_cut. */
void infer_sequence_state_set_context(struct infer_sequence_state *state, size_t n_context);

/* Keep at most the first n_tokens, and return how many were kept; evaluate the rest again.
 * Windows and recurrent state cannot go back at will. They go back exactly over tentative tokens,
 * and otherwise to a checkpoint: steps leave one shortly before the end of the latest prompt, and
 * one where the latest cut that fell short wanted to be. */
size_t infer_sequence_state_cut(struct infer_sequence_state *state, size_t n_tokens);

/* How many of its first n_tokens another state could take over from it. */
size_t infer_sequence_state_reach(const struct infer_sequence_state *state, size_t n_tokens);
/* Take those over, if they are more than `state` has and memory allows. What is left of the
 * n_tokens counts as a cut that fell short. */
void infer_sequence_state_adopt(struct infer_sequence_state *state,
                                const struct infer_sequence_state *donor, size_t n_tokens);
/* Roughly what a state of its model takes at that length, if it shares nothing. */
size_t infer_sequence_state_bytes(const struct infer_sequence_state *state, size_t n_tokens);

/* The next tokens of one sequence. */
struct infer_segment {
    struct infer_sequence_state *state; /* a different one in each segment of a step */
    const int32_t *tokens;              /* [n_tokens]; one outside the vocabulary is -EINVAL */
    size_t n_tokens;                    /* at least 1 */
    /* Logits are wanted after each of this many last tokens. All of those but the first are
     * tentative until the next step, unless they are more than INFER_MAX_TENTATIVE. */
    size_t n_logits;
    bool is_tentative;    /* all are, and so are those that still were: for a chain of guesses */
    bool feeds_predictor; /* if there is one; without this its guesses are poor */
    /* Unless NULL, gets the residual stream after each layer, that of the segment's token i after
     * layer l at hidden + l * hidden_stride + i * d_model. */
    float *hidden;
    size_t hidden_stride;
};

/* Append the segments to their states, and write logits[sum of n_logits][n_vocab] in their order.
 * Each gets the result that it gets alone. Buffers grow with the total of tokens, which runs best
 * at up to 512. After a failure the states are empty. */
int infer_model_step(struct infer_model *model, struct infer_compute *compute,
                     const struct infer_segment *segments, size_t n_segments, float *logits,
                     struct gguf_error *err);

/* The predictor's logits for the token after `token`, which is taken to come n_before places after
 * the state's end. Call it with n_before = 0, 1 and so on. It changes no result of a step. */
int infer_model_predict(struct infer_model *model, struct infer_compute *compute,
                        const struct infer_sequence_state *state, size_t n_before, int32_t token,
                        float *logits, struct gguf_error *err);

/* A whole input of an embedding model. */
struct infer_passage {
    const int32_t *tokens; /* [n_tokens] */
    size_t n_tokens;       /* 1 to max_positions */
    float *vector;         /* gets [d_embedding], of length 1 */
    float *hidden;         /* unless NULL, gets [n_layers][n_tokens][d_model] */
};

/* Embed the inputs together. Each gets the vector that it gets alone. */
int infer_model_embed(struct infer_model *model, struct infer_compute *compute,
                      const struct infer_passage *inputs, size_t n_inputs, struct gguf_error *err);

#endif
