/* Binding the usual kinds of weights: vectors, norms, linear maps and FFNs. */
#ifndef INFER_MODEL_LINEAR_H
#define INFER_MODEL_LINEAR_H

#include "infer/model/binder.h"
#include "infer/model/weights.h"

const float *infer_bind_vector(struct infer_binder *binder, const char *stem, const char *suffix,
                               size_t width);
/* NULL if the model lacks it. */
const float *infer_bind_optional(struct infer_binder *binder, const char *stem, const char *suffix,
                                 size_t width);
struct infer_norm_weights infer_bind_norm(struct infer_binder *binder, const char *stem,
                                          size_t width);

/* A tensor with its bias and scales, from which linear maps are cut one after another. */
struct infer_stack {
    struct infer_binder *binder;
    const struct gguf_tensor *tensor;
    const float *bias;
    const float *scales; /* [n_slices] */
    size_t next_row;
    enum infer_residence residence;
};

struct infer_stack infer_bind_stack(struct infer_binder *binder, const char *stem,
                                    struct infer_dims dims);
struct infer_linear infer_stack_next(struct infer_stack *stack, size_t n_rows);
struct infer_linear infer_bind_linear(struct infer_binder *binder, const char *stem, size_t width,
                                      size_t n_rows);
/* Only a row at a time is ever needed, so it stays on disk. */
struct infer_matrix *infer_bind_table(struct infer_binder *binder, const char *stem, size_t width,
                                      size_t n_rows);

struct infer_ffn_names {
    const char *gate, *up, *down;
};

/* One FFN, or with dims.n_slices that many experts. */
void infer_bind_ffns(struct infer_binder *binder, struct infer_ffn_names names,
                     enum infer_gating gating, struct infer_dims dims, struct infer_ffn *ffns);

/* Before any of those: set the binder's `foldings` from the keys prism.hadamard.*. */
void infer_read_folds(struct infer_binder *binder, const struct infer_hparams *hp);

#endif
