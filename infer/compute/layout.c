/* The packed layout of each type, and moving rows into and out of it. */
#include "infer/compute/layout.h"

/* Kernels want each group's share of a plane of n bits in n words of its own: step i in word i % n,
 * from bit n * (i / n) of each byte on. The nibbles of the types with blocks of 32 are like that.
 */
enum plane {
    KEPT = 0,
    /* Eight words hold one step each of 8 / n groups, side by side in every byte. */
    SHARED_1 = 1,
    SHARED_2 = 2,
    SHARED_4 = 4,
    /* One word has a bit for each weight of a group, in order. */
    FIFTH_BITS,
};

/* A block is cut, in order, into runs of fields of one width. */
struct run {
    uint8_t n_bytes;
    uint8_t width;
    enum plane plane;
};

#define MAX_RUNS 4

struct infer_layout {
    enum infer_grain grain;
    struct run runs[MAX_RUNS];
};

static const struct infer_layout layouts[GGUF_N_TYPE_IDS] = {
    [GGUF_F32] = {.runs = {{4, 4, KEPT}}},
    [GGUF_F16] = {.runs = {{2, 2, KEPT}}},
    [GGUF_BF16] = {.runs = {{2, 2, KEPT}}},
    [GGUF_Q4_0] = {INFER_FINE, {{2, 2, KEPT}, {16, 4, KEPT}}},
    [GGUF_Q4_1] = {INFER_FINE, {{4, 2, KEPT}, {16, 4, KEPT}}},
    [GGUF_Q5_0] = {INFER_FINE, {{2, 2, KEPT}, {4, 4, FIFTH_BITS}, {16, 4, KEPT}}},
    [GGUF_Q5_1] = {INFER_FINE, {{4, 2, KEPT}, {4, 4, FIFTH_BITS}, {16, 4, KEPT}}},
    [GGUF_Q8_0] = {INFER_WIDE, {{2, 2, KEPT}, {32, 4, KEPT}}},
    [GGUF_IQ4_NL] = {INFER_WIDE, {{2, 2, KEPT}, {16, 4, KEPT}}},
    [GGUF_IQ4_XS] = {INFER_WIDE, {{4, 2, KEPT}, {132, 4, KEPT}}},
    [GGUF_MXFP4] = {INFER_FINE, {{1, 1, KEPT}, {16, 4, KEPT}}},
    [GGUF_Q2_K] = {INFER_COARSE, {{16, 4, KEPT}, {64, 4, SHARED_2}, {4, 2, KEPT}}},
    [GGUF_Q3_K] = {INFER_COARSE,
                   {{32, 4, SHARED_1}, {64, 4, SHARED_2}, {12, 4, KEPT}, {2, 2, KEPT}}},
    [GGUF_Q4_K] = {INFER_COARSE, {{4, 2, KEPT}, {12, 4, KEPT}, {128, 4, SHARED_4}}},
    [GGUF_Q5_K] = {INFER_COARSE,
                   {{4, 2, KEPT}, {12, 4, KEPT}, {32, 4, SHARED_1}, {128, 4, SHARED_4}}},
    [GGUF_Q6_K] = {INFER_COARSE,
                   {{128, 4, SHARED_4}, {64, 4, SHARED_2}, {16, 4, KEPT}, {2, 2, KEPT}}},
};

const struct infer_layout *infer_layout_find(uint32_t type_id)
{
    bool exists = type_id < GGUF_COUNT(layouts) && layouts[type_id].runs[0].n_bytes > 0;
    return exists ? &layouts[type_id] : NULL;
}

enum infer_grain infer_layout_grain(const struct infer_layout *layout)
{
    return layout->grain;
}

static size_t block_bytes_of(const struct infer_layout *layout)
{
    size_t n_bytes = 0;
    for (size_t i = 0; i < MAX_RUNS; i++)
        n_bytes += layout->runs[i].n_bytes;
    return n_bytes;
}

typedef uint32_t four_rows __attribute__((vector_size(16)));

/* Give each group of eight shared words its own, or with `undoes` the reverse. Words are `stride`
 * apart, and n_bytes of each are done. No bits cross a byte, so the byte order does not matter. */
static inline __attribute__((always_inline)) void
regroup(uint8_t *words, size_t stride, size_t n_bytes, unsigned n_bits, bool undoes)
{
    four_rows in[8] = {0}, out[8] = {0};
    uint32_t mask = ((1u << n_bits) - 1) * 0x01010101;
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        memcpy(&in[i], words + i * stride, n_bytes);
#pragma GCC unroll 8
    for (unsigned step = 0; step < 8; step++) {
#pragma GCC unroll 8
        for (unsigned shared = 0; shared < 8; shared += n_bits) {
            unsigned word = shared + step % n_bits, own = step - step % n_bits;
            if (undoes)
                out[step] |= (in[word] >> own & mask) << shared;
            else
                out[word] |= (in[step] >> shared & mask) << own;
        }
    }
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; i++)
        memcpy(words + i * stride, &out[i], n_bytes);
}

static void regroup_panel(struct run run, uint8_t *words)
{
    enum {
        STRIDE = 4 * INFER_PANEL_ROWS
    };
    for (size_t at = 0; at < run.n_bytes; at += 32, words += 8 * STRIDE) {
        for (uint8_t *rows = words; rows < words + STRIDE; rows += sizeof(four_rows)) {
            if (run.plane == SHARED_1)
                regroup(rows, STRIDE, sizeof(four_rows), 1, false);
            else if (run.plane == SHARED_2)
                regroup(rows, STRIDE, sizeof(four_rows), 2, false);
            else
                regroup(rows, STRIDE, sizeof(four_rows), 4, false);
        }
    }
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
        for (size_t i = 0; i < MAX_RUNS && layout->runs[i].n_bytes; i++) {
            struct run run = layout->runs[i];
            size_t n_bytes = is_uniform ? row_bytes : run.n_bytes;
            uint8_t *out = panel + INFER_PANEL_ROWS * at;
            if (run.width == 4)
                interleave(rows + at, row_bytes, n_bytes, 4, out);
            else if (run.width == 2)
                interleave(rows + at, row_bytes, n_bytes, 2, out);
            else
                interleave(rows + at, row_bytes, n_bytes, 1, out);
            if (run.plane == FIFTH_BITS)
                pack_bit_planes(out);
            else if (run.plane != KEPT)
                regroup_panel(run, out);
            at += n_bytes;
        }
    }
}

void infer_layout_unpack(const struct infer_layout *layout, const uint8_t *panel, size_t n_blocks,
                         size_t row, uint8_t *out)
{
    for (size_t block = 0, at = 0; block < n_blocks; block++) {
        for (size_t i = 0; i < MAX_RUNS; i++) {
            struct run run = layout->runs[i];
            uint8_t *first = out + at;
            for (size_t end = at + run.n_bytes; at < end; at += run.width)
                memcpy(out + at, panel + INFER_PANEL_ROWS * at + row * run.width, run.width);
            if (run.plane == FIFTH_BITS)
                unpack_bit_plane(first);
            else if (run.plane != KEPT)
                for (; first < out + at; first += 32)
                    regroup(first, 4, 4, run.plane, true);
        }
    }
}
