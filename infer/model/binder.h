/* Taking a model's tensors by name and shape. Without a compute it only checks them, and gives
 * NULL for each. The first failure sticks, so that callers check once. */
#ifndef INFER_MODEL_BINDER_H
#define INFER_MODEL_BINDER_H

#include "gguf/layout.h"
#include "infer/compute/matrix.h"

struct infer_binder {
    struct gguf_snapshot *snapshot;
    struct infer_compute *compute; /* or NULL */
    bool announces;                /* without a compute: tell the sources what a load will read */
    struct infer_arena *arena;
    struct gguf_buf *allocations; /* pointers, for the caller to free */
    /* Gets what was taken for what: equal recipes from one open model give equal weights. */
    struct gguf_buf *recipe;
    bool *is_taken;                       /* [n_tensors] */
    size_t layer;                         /* names begin with its prefix */
    uint64_t n_bytes[INFER_N_RESIDENCES]; /* of the matrices, by the residence that was asked for */
    int64_t room;                         /* packed ones past this many bytes are streamed */
    bool caches_experts;                  /* lazy ones become cached */
    struct infer_folding *foldings;       /* [n_tensors], or NULL if no tensor has one */
    struct gguf_error *err;
    int rc;
};

/* Fastest first; missing dimensions are 0. */
struct infer_dims {
    size_t width;
    size_t n_rows;
    size_t n_slices;
};

/* NULL if the model has no such tensor. */
const struct gguf_tensor *infer_binder_find(const struct infer_binder *binder, const char *stem,
                                            const char *suffix);
bool infer_binder_has(const struct infer_binder *binder, const char *stem);
/* NULL, and a failure, unless it is there, whole, of that shape and of a type that we know. */
const struct gguf_tensor *infer_binder_take(struct infer_binder *binder, const char *stem,
                                            const char *suffix, struct infer_dims dims);
/* Both pass on a NULL tensor. */
float *infer_binder_floats(struct infer_binder *binder, const struct gguf_tensor *tensor);
struct infer_matrix *infer_binder_matrix(struct infer_binder *binder,
                                         const struct gguf_tensor *tensor, size_t first_row,
                                         size_t n_rows, enum infer_residence residence,
                                         float scale);
/* Zeroed memory among the allocations; NULL on failure. */
void *infer_binder_allocate(struct infer_binder *binder, size_t count, size_t size);
/* Fail if a tensor was left over, other than those of the layers from n_layers to n_blocks. */
void infer_binder_finish(struct infer_binder *binder, size_t n_layers, size_t n_blocks);

#endif
