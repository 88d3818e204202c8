/* An importance matrix, as llama-imatrix writes it: for each column of a weight matrix, how large
 * the inputs were that met it. It is a GGUF, and stays on disk. */
#ifndef GGUF_SOURCE_IMATRIX_H
#define GGUF_SOURCE_IMATRIX_H

#include "gguf/snapshot.h"

/* Load it, and check all its values. */
int gguf_imatrix_load(const char *path, struct gguf_snapshot **out, struct gguf_error *err);
size_t gguf_imatrix_n_entries(const struct gguf_snapshot *imatrix);

/* What it has for one tensor. */
struct gguf_importance {
    struct gguf_snapshot *imatrix;
    const struct gguf_tensor *sums;   /* [experts][columns] of squared inputs */
    const struct gguf_tensor *counts; /* [experts] */
};

/* Gives {0} if it has nothing, and fails if what it has is of another size. */
int gguf_importance_find(struct gguf_snapshot *imatrix, const struct gguf_tensor *tensor,
                         struct gguf_importance *out, struct gguf_error *err);
/* Write a number for each column. */
int gguf_importance_read(const struct gguf_importance *importance, uint64_t expert, float *columns,
                         struct gguf_error *err);

#endif
