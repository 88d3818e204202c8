/* All tensors as one safetensors file, under their own names. Types of blocks are decoded to F32 as
 * they are read. */
#ifndef GGUF_VIEW_SAFETENSORS_H
#define GGUF_VIEW_SAFETENSORS_H

#include "gguf/view/view.h"

/* Fails, naming the tensor, if the format cannot hold one. */
int gguf_safetensors_export(struct gguf_snapshot *snapshot, struct gguf_view **out,
                            struct gguf_error *err);

#endif
