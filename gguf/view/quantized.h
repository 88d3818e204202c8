/* The model in a mix, as llama-quantize would write it. Making the view encodes nothing. */
#ifndef GGUF_VIEW_QUANTIZED_H
#define GGUF_VIEW_QUANTIZED_H

#include "gguf/view/mix.h"
#include "gguf/view/view.h"

/* `imatrix` may be NULL. */
int gguf_export_quantized(struct gguf_snapshot *snapshot, const struct gguf_mix *mix,
                          struct gguf_snapshot *imatrix, enum gguf_order order,
                          struct gguf_view **out, struct gguf_error *err);

/* Fail unless the importance matrix was made for a model of these shapes. */
int gguf_quantized_check_imatrix(const struct gguf_snapshot *snapshot,
                                 struct gguf_snapshot *imatrix, struct gguf_error *err);

#endif
