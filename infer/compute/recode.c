/* A file keeps the bits of neighbouring weights in one byte. A kernel wants them at one place in
 * the four bytes of a word, where a shift and a mask make a step of them. So words are transposed.
 * What is recoded is little-endian on every host. */
#include "infer/compute/recode.h"

#include "gguf/blocks/dequant.h"

static uint32_t load_word(const uint8_t *bytes)
{
    return gguf_load_uint(bytes, 4, GGUF_LITTLE);
}

/* Exchange the bits under the mask with those `distance` above them. */
static uint32_t exchange(uint32_t word, uint32_t mask, unsigned distance)
{
    uint32_t differences = (word ^ word >> distance) & mask;
    return word ^ differences ^ differences << distance;
}

/* Bit 8r + 4h + j changes places with bit 8j + 4h + r. */
static uint32_t transpose_bits(uint32_t word)
{
    return exchange(exchange(word, 0x00aa00aa, 7), 0x0000cccc, 14);
}

/* Pair j of byte r changes places with pair r of byte j. */
static uint32_t transpose_pairs(uint32_t word)
{
    return exchange(exchange(word, 0x00cc00cc, 6), 0x0000f0f0, 12);
}

/* Indices that are looked up together go two bytes apart. */
static uint32_t pair_indices(uint32_t word)
{
    return exchange(word, 0x0000ff00, 8);
}

/* `change` undoes itself. */
static inline void change_words(uint8_t *bytes, size_t n_words, uint32_t (*change)(uint32_t))
{
    for (size_t i = 0; i < n_words; i++, bytes += 4)
        gguf_store_uint(bytes, change(load_word(bytes)), 4, GGUF_LITTLE);
}

/* A word of seven signs for each of four runs, and four more bits. Those stay on top, and the
 * signs are transposed and then summed along each run, as with_parity in points.inc expects. */
static uint32_t recoded_signs(uint32_t word)
{
    uint32_t sevens = (word & 0x3fff) | (word << 2 & 0x3fff0000);
    uint32_t signs = transpose_bits((sevens & 0x007f007f) | (sevens << 1 & 0x7f007f00));
    signs ^= signs << 4;
    signs ^= signs << 8;
    signs ^= signs << 16;
    return (signs & 0x0fffffff) | (word & 0xf0000000);
}

static uint32_t restored_signs(uint32_t word)
{
    uint32_t signs = transpose_bits(word ^ word << 4), restored = word & 0xf0000000;
    for (int run = 0; run < 4; run++)
        restored |= (signs >> 8 * run & 127) << 7 * run;
    return restored;
}

/* One word for each of the eight groups. */
static void recode_signs(uint8_t *bytes, size_t stride, bool undoes)
{
    for (int group = 0; group < 8; group++, bytes += stride) {
        if (undoes)
            gguf_store_uint(bytes, restored_signs(load_word(bytes)), 4, GGUF_HOST_ORDER);
        else
            gguf_store_uint(bytes, recoded_signs(gguf_u32_at(bytes)), 4, GGUF_LITTLE);
    }
}

void infer_recode_q1_0(uint8_t *block, bool undoes)
{
    (void)undoes;
    change_words(block + 2, 4, transpose_bits);
}

void infer_recode_q2_0(uint8_t *block, bool undoes)
{
    (void)undoes;
    change_words(block + 2, 4, transpose_pairs);
}

void infer_recode_iq2_xxs(uint8_t *block, bool undoes)
{
    recode_signs(block + 6, 8, undoes);
}

/* Four runs of 16 bits become a group of IQ2_XXS, with their ninth index bits for its level. */
static void split_runs(uint8_t *group)
{
    uint32_t indices = 0, rest = 0;
    for (int run = 0; run < 4; run++) {
        uint32_t word = gguf_u16_at(group + 2 * run);
        indices |= (word & 255) << 8 * run;
        rest |= word >> 9 << 7 * run | (word >> 8 & 1) << (28 + run);
    }
    gguf_store_uint(group, indices, 4, GGUF_LITTLE);
    gguf_store_uint(group + 4, recoded_signs(rest), 4, GGUF_LITTLE);
}

static void join_runs(uint8_t *group)
{
    uint32_t indices = load_word(group), rest = restored_signs(load_word(group + 4));
    for (int run = 0; run < 4; run++) {
        int word = gguf_field(indices, 8, run) | gguf_field(rest, 1, 28 + run) << 8 |
                   gguf_field(rest, 7, run) << 9;
        gguf_store_uint(group + 2 * run, (uint64_t)word, 2, GGUF_HOST_ORDER);
    }
}

void infer_recode_iq2_xs(uint8_t *block, bool undoes)
{
    for (int group = 0; group < 8; group++)
        (undoes ? join_runs : split_runs)(block + 2 + 8 * group);
}

void infer_recode_iq2_s(uint8_t *block, bool undoes)
{
    (void)undoes;
    change_words(block + 34, 8, transpose_bits);
}

void infer_recode_iq3_xxs(uint8_t *block, bool undoes)
{
    change_words(block + 2, 16, pair_indices);
    recode_signs(block + 66, 4, undoes);
}

void infer_recode_iq3_s(uint8_t *block, bool undoes)
{
    (void)undoes;
    change_words(block + 2, 16, pair_indices);
    change_words(block + 74, 8, transpose_bits);
}
