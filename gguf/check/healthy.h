/* What healthy models have in their tensors, and so which values and zeros are signs of damage. */
#ifndef GGUF_CHECK_HEALTHY_H
#define GGUF_CHECK_HEALTHY_H

#include "gguf/snapshot.h"

/* A shorter run of zero bytes is no sign, unless it is a whole tensor. */
#define GGUF_MIN_HOLE_BYTES 512

/* No tensor's limit is lower. */
#define GGUF_LEAST_LIMIT 0x1p10f

enum gguf_verdict {
    GGUF_SOUND,
    GGUF_DOUBTFUL, /* some models have it on purpose */
    GGUF_DAMAGED,
};

/* The largest magnitude that is no sign of damage. It is infinite if infinity is none. */
float gguf_healthy_limit(const struct gguf_tensor *tensor);

/* Judge a run of zeros within a tensor, from byte `start` to byte `end`. */
enum gguf_verdict gguf_judge_zeros(const struct gguf_snapshot *snapshot,
                                   const struct gguf_tensor *tensor, uint64_t start, uint64_t end);

#endif
