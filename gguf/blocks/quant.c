/* The encoders for any CPU, and the choice of a set. */
#include <float.h>

#define ENCODERS gguf_encoders_baseline
#include "gguf/blocks/encoders.inc"

static const struct gguf_encoders *best_set(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2"))
        return &gguf_encoders_avx2;
#endif
    return &gguf_encoders_baseline;
}

/* Scales and offsets are F16, and a search may put them somewhat beyond the values. */
#define LARGEST_IN_BLOCKS 32768.0f

#define DEFINE_ENCODER(name, largest)                                                              \
    static void choose_##name(const float *values, const float *importance, void *blocks,          \
                              size_t n_blocks)                                                     \
    {                                                                                              \
        best_set()->name(values, importance, blocks, n_blocks);                                    \
    }                                                                                              \
    const struct gguf_encoder gguf_encoder_##name = {choose_##name, largest};

DEFINE_ENCODER(f16, 65504.0f)
DEFINE_ENCODER(bf16, 0x1.fep127f)
DEFINE_ENCODER(q4_0, LARGEST_IN_BLOCKS)
DEFINE_ENCODER(q4_1, LARGEST_IN_BLOCKS)
DEFINE_ENCODER(q5_0, LARGEST_IN_BLOCKS)
DEFINE_ENCODER(q5_1, LARGEST_IN_BLOCKS)
DEFINE_ENCODER(q8_0, LARGEST_IN_BLOCKS)
DEFINE_ENCODER(q4_k, LARGEST_IN_BLOCKS)
DEFINE_ENCODER(q5_k, LARGEST_IN_BLOCKS)
DEFINE_ENCODER(q6_k, LARGEST_IN_BLOCKS)

static void copy_floats(const float *values, const float *importance, void *blocks, size_t n_blocks)
{
    (void)importance;
    memcpy(blocks, values, n_blocks * sizeof *values);
}

const struct gguf_encoder gguf_encoder_f32 = {copy_floats, FLT_MAX};

size_t gguf_find_beyond(const float *values, size_t n_values, float limit)
{
    ints are_within = ~(ints){0};
    size_t end = n_values - n_values % LANES;
    for (size_t i = 0; i < end; i += LANES)
        are_within &= magnitude(load(values + i)) <= limit;
    for (int lane = 0; lane < LANES; lane++)
        end = are_within[lane] ? end : 0;
    while (end < n_values && fabsf(values[end]) <= limit)
        end++;
    return end;
}
