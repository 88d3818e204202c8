/* The encoders that the type table lists, and the sets behind them. */
#ifndef GGUF_BLOCKS_QUANT_H
#define GGUF_BLOCKS_QUANT_H

#include "gguf/blocks/types.h"

#define GGUF_EACH_ENCODER(X)                                                                       \
    X(f16) X(bf16) X(q4_0) X(q4_1) X(q5_0) X(q5_1) X(q8_0) X(q4_k) X(q5_k) X(q6_k)

#define GGUF_DECLARE_ENCODER(name) extern const struct gguf_encoder gguf_encoder_##name;
GGUF_DECLARE_ENCODER(f32)
GGUF_EACH_ENCODER(GGUF_DECLARE_ENCODER)

/* The same source for one instruction set. All sets give the same bytes. */
#define GGUF_ENCODER_FIELD(name) gguf_encode_fn *(name);
struct gguf_encoders {
    GGUF_EACH_ENCODER(GGUF_ENCODER_FIELD)
};
extern const struct gguf_encoders gguf_encoders_baseline, gguf_encoders_avx2;

#endif
