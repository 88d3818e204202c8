/* What one tensor's values amount to. */
#ifndef GGUF_CHECK_STATISTICS_H
#define GGUF_CHECK_STATISTICS_H

#include "gguf/snapshot.h"

struct gguf_statistics {
    double min, max, mean, rms; /* of the finite values, as float32; NaN if there are none */
    uint64_t n_zeros, n_not_finite;
    uint64_t hash; /* XXH64 of the stored bytes */
};

/* Read all of a tensor that is not cut. One of an unknown type has only a hash. */
int gguf_tensor_statistics(const struct gguf_tensor *tensor, struct gguf_statistics *out,
                           struct gguf_error *err);

#endif
