/* A small model that guesses ahead for another. It follows one sequence, since only a job that runs
 * alone guesses. */
#ifndef INFER_ENGINE_DRAFTER_H
#define INFER_ENGINE_DRAFTER_H

#include "infer/model/model.h"
#include "infer/token/vocab.h"

/* Start from {snapshot}, which is borrowed. */
struct infer_drafter {
    struct gguf_snapshot *snapshot;
    struct infer_model *model;
    struct infer_sequence_state *state;
    struct infer_tokens tokens; /* that the state has */
    float *logits;              /* [n_vocab] */
};

/* Unless that has been done. */
int infer_drafter_load(struct infer_drafter *drafter, struct infer_compute *compute,
                       struct gguf_error *err);
/* Leaves it unloaded and usable. */
void infer_drafter_free(struct infer_drafter *drafter);

/* Evaluate what it lacks of the tokens, of which the last n_guessed are its guesses, and leave the
 * logits after them. Returns how many it had to evaluate, or a negative errno. */
int64_t infer_drafter_follow(struct infer_drafter *drafter, struct infer_compute *compute,
                             const int32_t *tokens, size_t n_tokens, size_t n_guessed,
                             struct gguf_error *err);

#endif
