/* The encoders for AVX2. Only this file is built with -mavx2. */
#include "gguf/blocks/quant.h"

#ifdef __x86_64__
#define ENCODERS gguf_encoders_avx2
#include "gguf/blocks/encoders.inc"
#endif
