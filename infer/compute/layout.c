/* Repacking: the packed layout of each type, and moving rows into and out of it.
 *
 * A file keeps each row's blocks together, and often keeps the low and high bits of a code (a
 * quantised weight) far apart. Kernels want the same field of 16 rows side by side, and codes that
 * a shift and a mask can extract. The table below describes each type's block as runs, which are
 * only interleaved, and planes of bits, which are joined into codes first. One routine packs by
 * that description and one undoes it. No bit is added or lost. */
#include "infer/compute/layout.h"

#include <assert.h>

#include "infer/compute/recode.h"
#include "infer/simd/unroll.h"

/* Fields of one width that are only interleaved. */
struct run {
    uint8_t offset;
    uint8_t n_bytes;
    uint8_t width;
};

/* Where the file keeps some bits of each code. */
struct plane {
    uint8_t offset;
    uint8_t n_bits;
    enum {
        SHARED,   /* eight words hold one step each of several groups, side by side in every byte */
        CROSSED,  /* likewise, for the groups in the order 0, 2, 1, 3 */
        NIBBLES,  /* four words of one group, with its first half in the low bits */
        BIT_EACH, /* one word of one group, with a bit for each weight in order */
    } kind;
};

#define N_RUNS 3

/* A packed block is its runs, and then for each group the words that infer_code_bits describes. */
struct infer_layout {
    struct run runs[N_RUNS];
    struct plane planes[2];  /* the low bits first; none if the file's own words will do */
    infer_recode_fn *recode; /* done first, if there is one */
};

static const struct infer_layout layouts[GGUF_N_TYPE_IDS] = {
    [GGUF_F32] = {.runs = {{0, 4, 4}}},
    [GGUF_F16] = {.runs = {{0, 2, 2}}},
    [GGUF_BF16] = {.runs = {{0, 2, 2}}},
    [GGUF_F8_E4M3] = {.runs = {{0, 1, 1}}},
    [GGUF_Q4_0] = {.runs = {{0, 2, 2}, {2, 16, 4}}},
    [GGUF_Q4_1] = {.runs = {{0, 4, 2}, {4, 16, 4}}},
    [GGUF_MXFP4] = {.runs = {{0, 1, 1}, {1, 16, 4}}},
    [GGUF_Q5_0] = {{{0, 2, 2}}, .planes = {{6, 4, NIBBLES}, {2, 1, BIT_EACH}}},
    [GGUF_Q5_1] = {{{0, 4, 2}}, .planes = {{8, 4, NIBBLES}, {4, 1, BIT_EACH}}},
    [GGUF_Q8_0] = {.runs = {{0, 2, 2}, {2, 32, 4}}},
    [GGUF_IQ4_NL] = {.runs = {{0, 2, 2}, {2, 16, 4}}},
    [GGUF_IQ4_XS] = {.runs = {{0, 4, 2}, {4, 132, 4}}},
    [GGUF_Q2_K] = {{{80, 4, 2}, {0, 16, 4}}, .planes = {{16, 2, SHARED}}},
    [GGUF_Q3_K] = {{{108, 2, 2}, {96, 12, 4}}, .planes = {{32, 2, SHARED}, {0, 1, SHARED}}},
    [GGUF_Q4_K] = {{{0, 4, 2}, {4, 12, 4}}, .planes = {{16, 4, SHARED}}},
    [GGUF_Q5_K] = {{{0, 4, 2}, {4, 12, 4}}, .planes = {{48, 4, SHARED}, {16, 1, SHARED}}},
    [GGUF_Q6_K] = {{{208, 2, 2}, {192, 16, 4}}, .planes = {{0, 4, CROSSED}, {128, 2, SHARED}}},
    [GGUF_NVFP4] = {.runs = {{0, 36, 4}}},
    [GGUF_TQ1_0] = {.runs = {{52, 2, 2}, {0, 52, 4}}},
    [GGUF_TQ2_0] = {{{64, 2, 2}}, .planes = {{0, 2, SHARED}}},
    [GGUF_Q1_0] = {{{0, 2, 2}, {2, 16, 4}}, .recode = infer_recode_q1_0},
    [GGUF_Q2_0] = {{{0, 2, 2}, {2, 16, 4}}, .recode = infer_recode_q2_0},
    [GGUF_IQ1_S] = {.runs = {{0, 2, 2}, {2, 32, 4}, {34, 16, 2}}},
    [GGUF_IQ1_M] = {.runs = {{0, 48, 4}, {48, 8, 2}}},
    [GGUF_IQ2_XXS] = {{{0, 2, 2}, {2, 64, 4}}, .recode = infer_recode_iq2_xxs},
    [GGUF_IQ2_XS] = {{{0, 2, 2}, {2, 72, 4}}, .recode = infer_recode_iq2_xs},
    [GGUF_IQ2_S] = {{{0, 2, 2}, {2, 80, 4}}, .recode = infer_recode_iq2_s},
    [GGUF_IQ3_XXS] = {{{0, 2, 2}, {2, 96, 4}}, .recode = infer_recode_iq3_xxs},
    [GGUF_IQ3_S] = {{{0, 2, 2}, {2, 108, 4}}, .recode = infer_recode_iq3_s},
};

const struct infer_layout *infer_layout_find(uint32_t type_id)
{
    bool exists = type_id < GGUF_COUNT(layouts) && layouts[type_id].runs[0].n_bytes > 0;
    return exists ? &layouts[type_id] : NULL;
}

INLINE unsigned code_bits_of(const struct infer_layout *layout)
{
    return layout->planes[0].n_bits + layout->planes[1].n_bits;
}

/* Those that have planes. */
INLINE unsigned n_groups_of(const struct infer_layout *layout)
{
    return !code_bits_of(layout) ? 0 : layout->planes[0].kind == NIBBLES ? 1 : INFER_SPAN_GROUPS;
}

INLINE size_t block_bytes_of(const struct infer_layout *layout)
{
    return layout->runs[0].n_bytes + layout->runs[1].n_bytes + layout->runs[2].n_bytes +
           4 * code_bits_of(layout) * n_groups_of(layout);
}

/* The word of a plane that holds a step of a group, and in *shift, where in each of its bytes. */
INLINE size_t locate(struct plane plane, unsigned group, unsigned step, unsigned *shift)
{
    if (plane.kind == NIBBLES || plane.kind == BIT_EACH) {
        *shift = step - step % plane.n_bits;
        return plane.offset + 4 * (step % plane.n_bits);
    }
    if (plane.kind == CROSSED)
        group = (group & 4) | (group & 1) << 1 | (group & 2) >> 1;
    *shift = group * plane.n_bits % 8;
    return plane.offset + group * plane.n_bits / 8 * 32 + 4 * step;
}

/* One word of each row. No field crosses a byte, so the host's byte order does not matter. */
typedef uint32_t words __attribute__((vector_size(4 * INFER_PANEL_ROWS)));

/* Move bit 4i + j of each word to bit i of its byte j. */
INLINE void spread_bits(words *x)
{
    words out = {0};
    UNROLL
    for (int j = 0; j < 4; j++) {
        words bits = *x >> j & 0x11111111;
        bits = (bits | bits >> 3) & 0x03030303;
        bits = (bits | bits >> 6) & 0x000f000f;
        out |= ((bits | bits >> 12) & 0xff) << 8 * (GGUF_HOST_ORDER == GGUF_BIG ? 3 - j : j);
    }
    *x = out;
}

static void unspread_bits(uint8_t *word)
{
    uint32_t bits = 0;
    for (int e = 0; e < 32; e++)
        bits |= (uint32_t)(word[e % 4] >> e / 4 & 1) << e;
    gguf_store_uint(word, bits, 4, GGUF_HOST_ORDER);
}

/* `width` is a constant at each call, so that the copies are single moves. */
INLINE void interleave(const uint8_t *rows, size_t row_bytes, size_t n_bytes, size_t width,
                       uint8_t *out)
{
    for (size_t at = 0; at < n_bytes; at += width, out += INFER_PANEL_ROWS * width) {
        UNROLL
        for (size_t row = 0; row < INFER_PANEL_ROWS; row++)
            memcpy(out + row * width, rows + row * row_bytes + at, width);
    }
}

INLINE void pack_codes(const struct infer_layout *layout, const uint8_t *rows, size_t row_bytes,
                       uint8_t *out)
{
    unsigned n_bits = code_bits_of(layout), n_groups = n_groups_of(layout), shift;
    words planes[2][4 * INFER_SPAN_GROUPS];
    UNROLL
    for (size_t p = 0; p < 2; p++) {
        struct plane plane = layout->planes[p];
        interleave(rows + plane.offset, row_bytes, 4 * plane.n_bits * n_groups, 4,
                   (uint8_t *)planes[p]);
        if (plane.kind == BIT_EACH)
            spread_bits(planes[p]);
    }
    for (unsigned group = 0; group < n_groups; group++, out += n_bits * sizeof(words)) {
        words packed[8] = {0};
        UNROLL
        for (unsigned step = 0; step < 8; step++) {
            words code = {0};
            UNROLL
            for (size_t p = 0; p < 2; p++) {
                struct plane plane = layout->planes[p];
                size_t word = (locate(plane, group, step, &shift) - plane.offset) / 4;
                if (plane.n_bits)
                    code |= (planes[p][word] >> shift & INFER_BYTES((1u << plane.n_bits) - 1))
                            << p * layout->planes[0].n_bits;
            }
            UNROLL
            for (unsigned word = 0; word < n_bits; word++) {
                struct infer_bits bits = infer_code_bits(n_bits, step, word);
                packed[word] |= (code >> bits.in_code & INFER_BYTES(bits.mask)) << bits.in_word;
            }
        }
        memcpy(out, packed, n_bits * sizeof(words));
    }
}

INLINE void pack(const struct infer_layout *layout, uint8_t *rows, size_t n_blocks, uint8_t *panel)
{
    size_t block_bytes = block_bytes_of(layout), row_bytes = n_blocks * block_bytes;
    for (size_t block = 0; layout->recode && block < INFER_PANEL_ROWS * n_blocks; block++)
        layout->recode(rows + block * block_bytes, false);
    for (size_t at = 0; at < row_bytes; at += block_bytes) {
        uint8_t *out = panel + INFER_PANEL_ROWS * at;
        UNROLL
        for (size_t i = 0; i < N_RUNS; i++) {
            struct run run = layout->runs[i];
            interleave(rows + at + run.offset, row_bytes, run.n_bytes, run.width, out);
            out += INFER_PANEL_ROWS * run.n_bytes;
        }
        if (code_bits_of(layout))
            pack_codes(layout, rows + at, row_bytes, out);
    }
}

/* With its layout a constant, a type packs several times as fast. */
#define PACK_AS(id)                                                                                \
    case id:                                                                                       \
        pack(&layouts[id], rows, n_blocks, panel);                                                 \
        break

void infer_layout_pack(const struct infer_layout *layout, uint8_t *rows, size_t n_blocks,
                       uint8_t *panel)
{
    switch (layout - layouts) {
        PACK_AS(GGUF_F32);
        PACK_AS(GGUF_F16);
        PACK_AS(GGUF_BF16);
        PACK_AS(GGUF_F8_E4M3);
        PACK_AS(GGUF_Q4_0);
        PACK_AS(GGUF_Q4_1);
        PACK_AS(GGUF_MXFP4);
        PACK_AS(GGUF_Q5_0);
        PACK_AS(GGUF_Q5_1);
        PACK_AS(GGUF_Q8_0);
        PACK_AS(GGUF_IQ4_NL);
        PACK_AS(GGUF_IQ4_XS);
        PACK_AS(GGUF_Q2_K);
        PACK_AS(GGUF_Q3_K);
        PACK_AS(GGUF_Q4_K);
        PACK_AS(GGUF_Q5_K);
        PACK_AS(GGUF_Q6_K);
        PACK_AS(GGUF_NVFP4);
        PACK_AS(GGUF_TQ1_0);
        PACK_AS(GGUF_TQ2_0);
        PACK_AS(GGUF_Q1_0);
        PACK_AS(GGUF_Q2_0);
        PACK_AS(GGUF_IQ1_S);
        PACK_AS(GGUF_IQ1_M);
        PACK_AS(GGUF_IQ2_XXS);
        PACK_AS(GGUF_IQ2_XS);
        PACK_AS(GGUF_IQ2_S);
        PACK_AS(GGUF_IQ3_XXS);
        PACK_AS(GGUF_IQ3_S);
    default:
        assert(!"every layout needs a case");
    }
}

/* Add a group's codes to the planes of a block, from one row's words. */
static void unpack_codes(const struct infer_layout *layout, const uint8_t *packed, unsigned group,
                         uint8_t *block)
{
    unsigned n_bits = code_bits_of(layout), shift;
    for (unsigned step = 0; step < 8; step++) {
        uint32_t code = 0, x;
        for (unsigned word = 0; word < n_bits; word++) {
            struct infer_bits bits = infer_code_bits(n_bits, step, word);
            memcpy(&x, packed + word * sizeof(words), sizeof x);
            code |= (x >> bits.in_word & INFER_BYTES(bits.mask)) << bits.in_code;
        }
        for (size_t p = 0; p < 2 && layout->planes[p].n_bits; code >>= layout->planes[p++].n_bits) {
            uint8_t *out = block + locate(layout->planes[p], group, step, &shift);
            memcpy(&x, out, sizeof x);
            x |= (code & INFER_BYTES((1u << layout->planes[p].n_bits) - 1)) << shift;
            memcpy(out, &x, sizeof x);
        }
    }
}

void infer_layout_unpack(const struct infer_layout *layout, const uint8_t *panel, size_t n_blocks,
                         size_t row, uint8_t *out)
{
    size_t block_bytes = block_bytes_of(layout);
    memset(out, 0, n_blocks * block_bytes);
    for (size_t block = 0; block < n_blocks; block++, out += block_bytes) {
        for (const struct run *run = layout->runs; run < layout->runs + N_RUNS; run++)
            for (size_t at = 0; at < run->n_bytes; at += run->width) {
                memcpy(out + run->offset + at, panel + row * run->width, run->width);
                panel += INFER_PANEL_ROWS * run->width;
            }
        for (unsigned group = 0; group < n_groups_of(layout); group++) {
            unpack_codes(layout, panel + 4 * row, group, out);
            panel += code_bits_of(layout) * sizeof(words);
        }
        if (layout->planes[1].kind == BIT_EACH)
            unspread_bits(out + layout->planes[1].offset);
        if (layout->recode)
            layout->recode(out, true);
    }
}
