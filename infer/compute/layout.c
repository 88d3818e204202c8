/* The packed layout of each type, and moving rows into and out of it. */
#include "infer/compute/layout.h"

#include "infer/simd/kernels.h"

/* A block is cut, in order, into runs of fields of one width. */
struct run {
    uint8_t n_bytes;
    uint8_t width;
    /* A word with one bit for each of 32 weights. Bit 4i + j moves to bit i of byte j, where one
     * shift puts it beside the rest of its weight. */
    bool is_bit_plane;
};

struct infer_layout {
    struct run runs[3];
};

static const struct infer_layout layouts[GGUF_N_TYPE_IDS] = {
    [GGUF_F32] = {{{4, 4, false}}},
    [GGUF_F16] = {{{2, 2, false}}},
    [GGUF_BF16] = {{{2, 2, false}}},
    [GGUF_Q4_0] = {{{2, 2, false}, {16, 4, false}}},
    [GGUF_Q4_1] = {{{4, 2, false}, {16, 4, false}}},
    [GGUF_Q5_0] = {{{2, 2, false}, {4, 4, true}, {16, 4, false}}},
    [GGUF_Q5_1] = {{{4, 2, false}, {4, 4, true}, {16, 4, false}}},
    [GGUF_Q8_0] = {{{2, 2, false}, {32, 4, false}}},
    [GGUF_Q2_K] = {{{80, 4, false}, {4, 2, false}}},
    [GGUF_Q3_K] = {{{108, 4, false}, {2, 2, false}}},
    [GGUF_Q4_K] = {{{4, 2, false}, {140, 4, false}}},
    [GGUF_Q5_K] = {{{4, 2, false}, {172, 4, false}}},
    [GGUF_Q6_K] = {{{208, 4, false}, {2, 2, false}}},
    [GGUF_IQ4_NL] = {{{2, 2, false}, {16, 4, false}}},
    [GGUF_IQ4_XS] = {{{4, 2, false}, {132, 4, false}}},
    [GGUF_MXFP4] = {{{1, 1, false}, {16, 4, false}}},
};

const struct infer_layout *infer_layout_find(uint32_t type_id)
{
    bool exists = type_id < GGUF_COUNT(layouts) && layouts[type_id].runs[0].n_bytes > 0;
    return exists ? &layouts[type_id] : NULL;
}

static size_t block_bytes_of(const struct infer_layout *layout)
{
    return layout->runs[0].n_bytes + layout->runs[1].n_bytes + layout->runs[2].n_bytes;
}

/* Bits 0, 4, 8 and so on, closed up into a byte. */
static uint32_t gather_bits(uint32_t bits)
{
    bits &= 0x11111111;
    bits = (bits | bits >> 3) & 0x03030303;
    bits = (bits | bits >> 6) & 0x000f000f;
    return (bits | bits >> 12) & 0xff;
}

static void pack_bit_planes(uint8_t *words)
{
    uint32_t in[INFER_PANEL_ROWS], out[INFER_PANEL_ROWS] = {0};
    memcpy(in, words, sizeof in);
    for (int j = 0; j < 4; j++)
        for (size_t row = 0; row < INFER_PANEL_ROWS; row++)
            out[row] |= gather_bits(in[row] >> j) << 8 * j;
    for (size_t row = 0; row < INFER_PANEL_ROWS; row++)
        gguf_store_uint(words + 4 * row, out[row], 4, GGUF_LITTLE);
}

static void unpack_bit_plane(uint8_t *word)
{
    uint32_t bits = 0;
    for (int e = 0; e < 32; e++)
        bits |= (uint32_t)(word[e % 4] >> e / 4 & 1) << e;
    gguf_store_uint(word, bits, 4, GGUF_HOST_ORDER);
}

/* `width` is a constant at each call, so that the copies are single moves. */
static inline void interleave(const uint8_t *rows, size_t row_bytes, size_t n_bytes, size_t width,
                              uint8_t *out)
{
    for (size_t at = 0; at < n_bytes; at += width, out += INFER_PANEL_ROWS * width) {
#pragma GCC unroll 16
        for (size_t row = 0; row < INFER_PANEL_ROWS; row++)
            memcpy(out + row * width, rows + row * row_bytes + at, width);
    }
}

void infer_layout_pack(const struct infer_layout *layout, const uint8_t *rows, size_t n_blocks,
                       uint8_t *panel)
{
    size_t row_bytes = n_blocks * block_bytes_of(layout);
    /* Blocks of a single run are one long run. */
    bool is_uniform = layout->runs[1].n_bytes == 0;
    for (size_t at = 0; at < row_bytes;) {
        for (size_t i = 0; i < GGUF_COUNT(layout->runs) && layout->runs[i].n_bytes; i++) {
            struct run run = layout->runs[i];
            size_t n_bytes = is_uniform ? row_bytes : run.n_bytes;
            uint8_t *out = panel + INFER_PANEL_ROWS * at;
            if (run.width == 4)
                interleave(rows + at, row_bytes, n_bytes, 4, out);
            else if (run.width == 2)
                interleave(rows + at, row_bytes, n_bytes, 2, out);
            else
                interleave(rows + at, row_bytes, n_bytes, 1, out);
            if (run.is_bit_plane)
                pack_bit_planes(out);
            at += n_bytes;
        }
    }
}

void infer_layout_unpack(const struct infer_layout *layout, const uint8_t *panel, size_t n_blocks,
                         size_t row, uint8_t *out)
{
    for (size_t block = 0, at = 0; block < n_blocks; block++) {
        for (size_t i = 0; i < GGUF_COUNT(layout->runs); i++) {
            struct run run = layout->runs[i];
            for (size_t end = at + run.n_bytes; at < end; at += run.width) {
                memcpy(out + at, panel + INFER_PANEL_ROWS * at + row * run.width, run.width);
                if (run.is_bit_plane)
                    unpack_bit_plane(out + at);
            }
        }
    }
}
