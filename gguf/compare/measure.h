/* Reading two tensors side by side. */
#ifndef GGUF_COMPARE_MEASURE_H
#define GGUF_COMPARE_MEASURE_H

#include "gguf/compare/compare.h"

struct gguf_meter {
    gguf_compare_progress_fn *on_progress;
    uint64_t n_bytes_total;
    _Atomic uint64_t n_bytes_done;
};

/* Set the outcome and the error of two tensors with equally many elements. Either both can be
 * decoded, or they have one type and byte order. The result does not depend on the threads. */
int gguf_measure(struct gguf_tensor_pair *pair, struct gguf_meter *meter, struct gguf_error *err);

#endif
