/* What is loaded in order to run a model, kept in step with its edits. For one thread at a time. */
#ifndef INFER_ENGINE_RUNTIME_H
#define INFER_ENGINE_RUNTIME_H

#include "infer/engine/drafter.h"
#include "infer/options.h"

/* The most tokens in a step, which is about where the kernels run best. */
#define INFER_STEP_TOKENS 512

/* Start from {0}. */
struct infer_runtime {
    const atomic_bool *stop;       /* interrupts loading and steps; may be NULL */
    struct infer_drafter *drafter; /* borrowed; may be NULL */
    struct infer_compute *compute;
    struct infer_model *model;
    struct gguf_snapshot *snapshot; /* whose keys the model has */
    uint64_t epoch;                 /* changes whenever sequence states become worthless */
    size_t n_vocab;
    float *logits; /* [max_logits][n_vocab], from the latest step */
    size_t max_logits;
    uint64_t examined_epoch;  /* in which the weights were last searched for damage */
    struct gguf_error damage; /* what that found, if anything */
};

/* Whether binding would change nothing. Its cost follows the counts of keys and tensors. */
bool infer_runtime_suits(const struct infer_runtime *runtime, const struct gguf_snapshot *snapshot,
                         const struct infer_settings *settings);
/* Get ready to run the snapshot, reading its weights only if those that are loaded will not do. */
int infer_runtime_bind(struct infer_runtime *runtime, struct gguf_snapshot *snapshot,
                       const struct infer_settings *settings, bool *has_packed,
                       struct gguf_error *err);
/* infer_model_step, into runtime->logits. */
int infer_runtime_step(struct infer_runtime *runtime, const struct infer_segment *segments,
                       size_t n_segments, struct gguf_error *err);
/* Add any number of tokens to a sequence, with logits after the last if `wants_logits`. */
int infer_runtime_feed(struct infer_runtime *runtime, struct infer_sequence_state *state,
                       const int32_t *tokens, size_t n_tokens, bool wants_logits,
                       struct gguf_error *err);
/* For logits that are NaN or infinite. It reads the weights again, to name the damaged tensor. */
int infer_runtime_fail_not_finite(struct infer_runtime *runtime, struct gguf_error *err);
/* Fails in that way if any of a token's logits is, or if they are all equal. */
int infer_runtime_check_logits(struct infer_runtime *runtime, const float *logits,
                               struct gguf_error *err);
/* Leaves it unloaded and usable. */
void infer_runtime_free(struct infer_runtime *runtime);

/* Seconds on a clock that only goes forward. */
double infer_now(void);

#endif
