/* What a kernel set offers, and the data layouts that all sets share.
 *
 * Packed weights interleave the rows of a panel, so that each 32-bit lane of a vector sums one
 * output row and nothing is ever summed across lanes. A packed block holds 8 rows at once: a field
 * of `width` bytes at `offset` in one row's block lies at 8 * offset + row * width.
 *
 * Rows go 8 to a panel and 32 to a tile. Columns go 4 to a step (the bytes of one lane), 32 to a
 * group (a block of Q4_0) and 256 to a span (a super-block of a K-quant). A code is a quantised
 * value, before its scale. docs/kernels.md works through an example. */
#ifndef INFER_SIMD_KERNELS_H
#define INFER_SIMD_KERNELS_H

#include "gguf/blocks/types.h"
#include "infer/simd/operations.h"

#define INFER_PANEL_ROWS 8
#define INFER_TILE_PANELS 4 /* far apart, as memory is faster with several streams */
#define INFER_TILE_ROWS (INFER_TILE_PANELS * INFER_PANEL_ROWS)
#define INFER_GROUP 32 /* columns: 8 steps of 4 */
#define INFER_SPAN_GROUPS 8
#define INFER_SPAN (INFER_SPAN_GROUPS * INFER_GROUP)
#define INFER_KV_BLOCK 64 /* positions */
#define INFER_MAX_LANES 16
/* Kernels prefetch up to this far ahead, so that much address space follows whatever they read. */
#define INFER_PREFETCH_BYTES 4096

/* A word of four such bytes. */
#define INFER_BYTES(byte) ((byte)*0x01010101u)

/* Some bits of a code, and where they start in it and in each byte of a word. */
struct infer_bits {
    unsigned mask; /* 0 if the word has none of them */
    unsigned in_code;
    unsigned in_word;
};

/* A group of codes of n bits is n words of four bytes, which takes the fewest shifts to unpack. The
 * first n steps have the low bits of a word each. The others follow one another through the rest.
 */
static inline struct infer_bits infer_code_bits(unsigned n_bits, unsigned step, unsigned word)
{
    if (step < n_bits)
        return (struct infer_bits){step == word ? (1u << n_bits) - 1 : 0, 0, 0};
    unsigned code_start = (step - n_bits) * n_bits, word_start = word * (8 - n_bits);
    unsigned start = GGUF_MAX(code_start, word_start);
    unsigned end = GGUF_MIN(code_start + n_bits, word_start + 8 - n_bits);
    if (start >= end)
        return (struct infer_bits){0};
    return (struct infer_bits){(1u << (end - start)) - 1, start - code_start,
                               n_bits + start - word_start};
}

/* How activations are quantised to 8 bits for a type, by the columns that share a scale. */
enum infer_q8_format {
    INFER_Q8_32,         /* like ggml's Q8_0 and Q8_1 */
    INFER_Q8_32_BOUNDED, /* with smaller codes, for weights of 8 bits; see infer_span */
    INFER_Q8_256,        /* like Q8_K: the K-quants' own scales apply in integers */
    INFER_N_Q8_FORMATS,
};

/* A group's scale times the sum of its codes, times one of these, undoes a type's offset. */
enum infer_total {
    INFER_TIMES_1,
    INFER_TIMES_MINUS_8,
    INFER_TIMES_MINUS_16,
    INFER_N_TOTALS,
};

/* Up to 256 quantised activations of one token.
 *
 * CPUs without a dot product instruction sum in 16 bits, which 8-bit weights could overflow. So in
 * INFER_Q8_32_BOUNDED the scale also keeps codes 2i and 2i + 1 from adding up to more than 128, and
 * the magnitudes of the eight codes that meet in a sum over half a group to more than 255. */
struct infer_span {
    int8_t codes[INFER_SPAN_GROUPS][INFER_GROUP];
    float scales[INFER_SPAN_GROUPS]; /* INFER_Q8_256 has one */
    union {
        float totals[INFER_N_TOTALS][INFER_SPAN_GROUPS]; /* INFER_Q8_32 */
        struct {
            /* Where the sum over half a group starts, to undo an offset of 128 in
             * INFER_Q8_32_BOUNDED and of 32 in INFER_Q8_256. */
            uint32_t starts[INFER_SPAN_GROUPS][2];
            /* INFER_Q8_256: 16-bit sums of codes, in the pairs (0, 2), (1, 3), (4, 6) and so on. */
            uint32_t sums[INFER_SPAN_GROUPS / 2];
            uint32_t half_sums[INFER_SPAN_GROUPS];
        };
    };
};

/* 32 packed rows times some tokens. */
struct infer_tile {
    const uint8_t *weights; /* the first panel */
    size_t panel_gap;       /* bytes from there to the next */
    size_t width;
    size_t n_tokens;
    const struct infer_span *spans; /* [width / 256][n_tokens], for integer kernels */
    const float *values;            /* [n_tokens][value_stride], for float kernels */
    size_t value_stride;
    float *sums; /* [n_tokens][32], the result */
};

typedef void infer_tile_kernel(const struct infer_tile *tile);

/* What turns one token's sums into its output; see struct infer_product. */
struct infer_finish {
    const float *bias;
    const float *gate_bias;
    enum infer_activation activation;
    bool adds;
    size_t n_rows;
};

/* Queries of one KV head, and the running softmax of each over the positions seen so far. */
struct infer_queries {
    size_t n_rows;
    size_t d_key;
    size_t d_value;      /* padded to a multiple of INFER_MAX_LANES */
    float cap;           /* 0 for none */
    const float *values; /* [n_rows][d_key], scaled */
    const size_t *first; /* [n_rows], ascending: a row sees positions from `first` */
    const size_t *end;   /* [n_rows], ascending: up to but not including `end` */
    float *max_scores;   /* [n_rows], the highest score; starts at -FLT_MAX */
    float *exp_sums;     /* [n_rows][INFER_MAX_LANES]: partial sums of exp(score - max_score) */
    float *sums;         /* [n_rows][d_value], the values weighted likewise */
};

struct infer_kernels {
    const char *name;
    infer_tile_kernel *tiles[GGUF_N_TYPE_IDS]; /* for every type that has a packed layout */
    /* Write the spans of n values, `stride` apart. */
    void (*quantize)(const float *in, size_t n, enum infer_q8_format format, struct infer_span *out,
                     size_t stride);
    /* Turn `width` columns of a packed float tile into out[width][stride]. */
    void (*decode[GGUF_N_TYPE_IDS])(const uint8_t *tile, size_t gap, size_t width, float *out,
                                    size_t stride);
    void (*finish)(const struct infer_finish *finish, const float *sums, const float *gate_sums,
                   float factor, float *out);
    /* Take in the block that starts at `position`: F16 keys [d_key][64], values [64][d_value].
     * Meanwhile `next` is fetched. */
    void (*attend)(const struct infer_queries *queries, const uint16_t *block, size_t position,
                   const uint16_t *next);
    /* To F16, with what is too large for it made the largest finite value. */
    void (*to_f16)(const float *in, uint16_t *out, size_t n);
    float (*exp)(float x);
    float (*dot)(const float *a, const float *b, size_t n);

    /* These are described in infer/compute/vector.h. */
    void (*normalize)(const struct infer_norm *norm, const float *in, float *out, size_t n);
    void (*soft_cap)(float *x, float cap, size_t n);
    void (*scale)(float *x, float factor, size_t n);
    void (*add_scaled)(float *sum, const float *x, float factor, size_t n);
    void (*add_product)(float *sum, const float *a, const float *b, size_t n);
    float (*maximum)(const float *x, size_t n);
    void (*rotate)(const struct infer_rotation *rotation, float *head);
    void (*delta_rule)(const struct infer_delta_step *step);
};

extern const struct infer_kernels infer_kernels_avx512vnni, infer_kernels_avx512,
    infer_kernels_avxvnni, infer_kernels_avx2, infer_kernels_neon, infer_kernels_portable;

/* The sets that this CPU runs, best first; NULL past the last. */
const struct infer_kernels *infer_kernels_at(size_t index);

/* Tell the CPU that this thread is spinning. */
void infer_relax(void);

#endif
