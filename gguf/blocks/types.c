/* The tensor type table, and swapping blocks by it. */
#include "gguf/blocks/types.h"

#include "gguf/blocks/dequant.h"
#include "gguf/blocks/quant.h"

/* Name, elements and bytes a block, words to swap {offset, width, count, stride}, numpy code,
 * decoder, encoder. A field counts as a word if decoders read it as one, however ggml declares it.
 */
static const struct gguf_type types[GGUF_N_TYPE_IDS] = {
    [GGUF_F32] = {"F32", 1, 4, {{0, 4, 1, 0}}, "f4", gguf_decode_f32, &gguf_encoder_f32},
    [GGUF_F16] = {"F16", 1, 2, {{0, 2, 1, 0}}, NULL, gguf_decode_f16, &gguf_encoder_f16},
    [GGUF_Q4_0] = {"Q4_0", 32, 18, {{0, 2, 1, 0}}, NULL, gguf_decode_q4_0, &gguf_encoder_q4_0},
    [GGUF_Q4_1] = {"Q4_1", 32, 20, {{0, 2, 2, 0}}, NULL, gguf_decode_q4_1, &gguf_encoder_q4_1},
    [GGUF_Q5_0] =
        {"Q5_0", 32, 22, {{0, 2, 1, 0}, {2, 4, 1, 0}}, NULL, gguf_decode_q5_0, &gguf_encoder_q5_0},
    [GGUF_Q5_1] =
        {"Q5_1", 32, 24, {{0, 2, 2, 0}, {4, 4, 1, 0}}, NULL, gguf_decode_q5_1, &gguf_encoder_q5_1},
    [GGUF_Q8_0] = {"Q8_0", 32, 34, {{0, 2, 1, 0}}, NULL, gguf_decode_q8_0, &gguf_encoder_q8_0},
    [GGUF_Q8_1] = {"Q8_1", 32, 36, {{0, 2, 2, 0}}, NULL, gguf_decode_q8_1, NULL},
    [GGUF_Q2_K] = {"Q2_K", 256, 84, {{80, 2, 2, 0}}, NULL, gguf_decode_q2_k, NULL},
    [GGUF_Q3_K] = {"Q3_K", 256, 110, {{108, 2, 1, 0}}, NULL, gguf_decode_q3_k, NULL},
    [GGUF_Q4_K] = {"Q4_K", 256, 144, {{0, 2, 2, 0}}, NULL, gguf_decode_q4_k, &gguf_encoder_q4_k},
    [GGUF_Q5_K] = {"Q5_K", 256, 176, {{0, 2, 2, 0}}, NULL, gguf_decode_q5_k, &gguf_encoder_q5_k},
    [GGUF_Q6_K] = {"Q6_K", 256, 210, {{208, 2, 1, 0}}, NULL, gguf_decode_q6_k, &gguf_encoder_q6_k},
    [GGUF_Q8_K] = {"Q8_K", 256, 292, {{0, 4, 1, 0}, {260, 2, 16, 0}}, NULL, gguf_decode_q8_k, NULL},
    [GGUF_IQ2_XXS] =
        {"IQ2_XXS", 256, 66, {{0, 2, 1, 0}, {6, 4, 8, 8}}, NULL, gguf_decode_iq2_xxs, NULL},
    [GGUF_IQ2_XS] = {"IQ2_XS", 256, 74, {{0, 2, 33, 0}}, NULL, gguf_decode_iq2_xs, NULL},
    [GGUF_IQ3_XXS] =
        {"IQ3_XXS", 256, 98, {{0, 2, 1, 0}, {66, 4, 8, 0}}, NULL, gguf_decode_iq3_xxs, NULL},
    [GGUF_IQ1_S] = {"IQ1_S", 256, 50, {{0, 2, 1, 0}, {34, 2, 8, 0}}, NULL, gguf_decode_iq1_s, NULL},
    [GGUF_IQ4_NL] = {"IQ4_NL", 32, 18, {{0, 2, 1, 0}}, NULL, gguf_decode_iq4_nl, NULL},
    [GGUF_IQ3_S] = {"IQ3_S", 256, 110, {{0, 2, 1, 0}}, NULL, gguf_decode_iq3_s, NULL},
    [GGUF_IQ2_S] = {"IQ2_S", 256, 82, {{0, 2, 1, 0}}, NULL, gguf_decode_iq2_s, NULL},
    [GGUF_IQ4_XS] = {"IQ4_XS", 256, 136, {{0, 2, 2, 0}}, NULL, gguf_decode_iq4_xs, NULL},
    [GGUF_I8] = {"I8", 1, 1, {{0}}, "i1", gguf_decode_i8, NULL},
    [GGUF_I16] = {"I16", 1, 2, {{0, 2, 1, 0}}, "i2", gguf_decode_i16, NULL},
    [GGUF_I32] = {"I32", 1, 4, {{0, 4, 1, 0}}, "i4", gguf_decode_i32, NULL},
    [GGUF_I64] = {"I64", 1, 8, {{0, 8, 1, 0}}, "i8", gguf_decode_i64, NULL},
    [GGUF_F64] = {"F64", 1, 8, {{0, 8, 1, 0}}, "f8", gguf_decode_f64, NULL},
    [GGUF_IQ1_M] = {"IQ1_M", 256, 56, {{48, 2, 4, 0}}, NULL, gguf_decode_iq1_m, NULL},
    [GGUF_BF16] = {"BF16", 1, 2, {{0, 2, 1, 0}}, NULL, gguf_decode_bf16, &gguf_encoder_bf16},
    [GGUF_TQ1_0] = {"TQ1_0", 256, 54, {{52, 2, 1, 0}}, NULL, gguf_decode_tq1_0, NULL},
    [GGUF_TQ2_0] = {"TQ2_0", 256, 66, {{64, 2, 1, 0}}, NULL, gguf_decode_tq2_0, NULL},
    [GGUF_MXFP4] = {"MXFP4", 32, 17, {{0}}, NULL, gguf_decode_mxfp4, NULL},
    [GGUF_NVFP4] = {"NVFP4", 64, 36, {{0}}, NULL, gguf_decode_nvfp4, NULL},
    [GGUF_Q1_0] = {"Q1_0", 128, 18, {{0, 2, 1, 0}}, NULL, gguf_decode_q1_0, NULL},
    [GGUF_Q2_0] = {"Q2_0", 64, 18, {{0, 2, 1, 0}}, NULL, gguf_decode_q2_0, NULL},
    [GGUF_F8_E4M3] = {"F8_E4M3", 1, 1, {{0}}, NULL, gguf_decode_f8_e4m3, NULL},
};

static const char *const retired_names[GGUF_N_TYPE_IDS] = {
    [4] = "Q4_2",      [5] = "Q4_3",        [31] = "Q4_0_4_4",   [32] = "Q4_0_4_8",
    [33] = "Q4_0_8_8", [36] = "IQ4_NL_4_4", [37] = "IQ4_NL_4_8", [38] = "IQ4_NL_8_8",
};

const struct gguf_type *gguf_type_find(uint32_t id)
{
    return id < GGUF_N_TYPE_IDS && types[id].name ? &types[id] : NULL;
}

uint32_t gguf_type_id_of(struct gguf_str name)
{
    uint32_t id = 0;
    while (id < GGUF_N_TYPE_IDS && !(types[id].name && gguf_str_is_word(name, types[id].name)))
        id++;
    return id;
}

const char *gguf_type_retired_name(uint32_t id)
{
    return id < GGUF_N_TYPE_IDS ? retired_names[id] : NULL;
}

typedef uint16_t halves __attribute__((vector_size(16)));
typedef uint32_t singles __attribute__((vector_size(16)));

/* Adjacent 2-byte or 4-byte words, a vector at a time: whole F16 and F32 tensors come here.
 * Returns how many words that covered. */
static inline size_t swap_adjacent(uint8_t *words, size_t width, size_t n_words)
{
    halves chunk;
    size_t n_chunks = n_words * width / sizeof chunk;
#pragma GCC unroll 4
    for (size_t i = 0; i < n_chunks; i++) {
        memcpy(&chunk, words + i * sizeof chunk, sizeof chunk);
        chunk = chunk << 8 | chunk >> 8;
        if (width == 4)
            chunk = (halves)((singles)chunk << 16 | (singles)chunk >> 16);
        memcpy(words + i * sizeof chunk, &chunk, sizeof chunk);
    }
    return n_chunks * sizeof chunk / width;
}

/* Inlined with a constant width, each word is a load, a swap and a store. */
static inline void swap_words(uint8_t *words, size_t width, size_t stride, size_t n_words)
{
    size_t n_done = stride == width && width < 8 ? swap_adjacent(words, width, n_words) : 0;
    for (size_t i = n_done; i < n_words; i++) {
        uint8_t *word = words + i * stride;
        gguf_store_uint(word, gguf_load_uint(word, width, GGUF_LITTLE), width, GGUF_BIG);
    }
}

void gguf_type_swap(const struct gguf_type *type, void *blocks, size_t n_blocks)
{
    for (size_t i = 0; n_blocks > 0 && i < GGUF_COUNT(type->swap); i++) {
        const struct gguf_swap_run *run = &type->swap[i];
        size_t stride = run->stride ? run->stride : run->width;
        for (size_t word = 0; word < run->count; word++) {
            uint8_t *first = (uint8_t *)blocks + run->offset + word * stride;
            if (run->width == 2)
                swap_words(first, 2, type->block_bytes, n_blocks);
            else if (run->width == 4)
                swap_words(first, 4, type->block_bytes, n_blocks);
            else
                swap_words(first, 8, type->block_bytes, n_blocks);
        }
    }
}
