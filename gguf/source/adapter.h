/* LoRA adapters, as llama.cpp's converter writes them. For a weight matrix W an adapter has two
 * thin matrices, and the model is to act as if it had W + scale * B A. */
#ifndef GGUF_SOURCE_ADAPTER_H
#define GGUF_SOURCE_ADAPTER_H

#include "gguf/snapshot.h"

struct gguf_adapter {
    struct gguf_snapshot *snapshot;
    float scale; /* the user's */
};

/* Load one, and check what can be without a model. */
int gguf_adapter_load(const char *path, struct gguf_snapshot **out, struct gguf_error *err);

/* For a gguf_amend_fn: give each tensor that the adapters have a source of its merged values. Fails
 * with -EINVAL, naming the tensor or architecture, unless all of them fit. */
int gguf_adapters_merge(const struct gguf_adapter *adapters, size_t n_adapters,
                        struct gguf_snapshot *model, struct gguf_error *err);

#endif
