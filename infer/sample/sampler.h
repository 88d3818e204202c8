/* Choosing the next token: repeat penalty, top_k, top_p, min_p, temperature, draw.
 * The steps, their order and the random numbers are llama.cpp's, so a seed means the same here. */
#ifndef INFER_SAMPLE_SAMPLER_H
#define INFER_SAMPLE_SAMPLER_H

#include "infer/compute/compute.h"
#include "infer/options.h"
#include "infer/sample/constraint.h"

struct infer_sampler;

/* `settings` must outlive the sampler. */
int infer_sampler_new(const struct infer_settings *settings, uint32_t seed, size_t n_vocab,
                      struct infer_sampler **out, struct gguf_error *err);
void infer_sampler_free(struct infer_sampler *sampler);

/* From now on choose as if the tokens that the constraint rules out had no chance. */
void infer_sampler_constrain(struct infer_sampler *sampler, struct infer_constraint *constraint);

#define INFER_NO_TOKEN_FITS (-2)

/* The chosen id, -1 if the logits hold no finite best one, or INFER_NO_TOKEN_FITS. It changes
 * logits[n_vocab]. The history is the sequence so far, and its ids are below n_vocab. */
int32_t infer_sample(struct infer_sampler *sampler, const struct infer_compute *compute,
                     float *logits, const int32_t *history, size_t n_history);

#endif
