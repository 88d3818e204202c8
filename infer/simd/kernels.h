/* What a kernel set offers, and the data layouts that all sets share.
 *
 * Packed weights interleave the rows of a panel, so that each 32-bit lane of a vector sums one
 * output row and nothing is ever summed across lanes. A packed block holds 16 rows at once: a field
 * of `width` bytes at `offset` in one row's block lies at 16 * offset + row * width.
 *
 * Rows go 16 to a panel and 64 to a tile. Columns go 4 to a step (the bytes of one lane), 32 to a
 * group (a block of Q4_0) and 256 to a span (a super-block of a K-quant). A code is a quantised
 * value, before its scale. docs/kernels.md works through an example. */
#ifndef INFER_SIMD_KERNELS_H
#define INFER_SIMD_KERNELS_H

#include "gguf/blocks/types.h"
#include "infer/simd/operations.h"

#define INFER_PANEL_ROWS 16
#define INFER_TILE_PANELS 4 /* far apart, as memory is faster with several streams */
#define INFER_TILE_ROWS (INFER_TILE_PANELS * INFER_PANEL_ROWS)
#define INFER_GROUP 32 /* columns: 8 steps of 4 */
#define INFER_SPAN_GROUPS 8
#define INFER_SPAN (INFER_SPAN_GROUPS * INFER_GROUP)
#define INFER_STRIP 64        /* columns of floats: a tile of them fits in the first-level cache */
#define INFER_BYTE_OFFSET 128 /* of the codes of 8-bit weights */
#define INFER_KV_BLOCK 64     /* positions */
#define INFER_MAX_LANES 16
/* Kernels prefetch up to this far ahead, so that much address space follows whatever they read. */
#define INFER_PREFETCH_BYTES 16384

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

/* What a type asks of its quantised activations. */
struct infer_q8_format {
    /* A weight is scale * (code - offset). With an offset of 0 it is scale * code + minimum. */
    uint8_t offset;
    uint8_t n_run_steps; /* that a 16-bit sum can take: 8, or 4 */
    bool has_halves;     /* the type has a scale for each 16 weights rather than each 32 */
    bool has_factors;    /* its scales are whole multiples of one for the span */
};

/* Up to 256 quantised activations of one token; quantize.inc explains them. */
struct infer_span {
    int8_t codes[INFER_SPAN_GROUPS][INFER_GROUP];
    float scales[INFER_SPAN_GROUPS];
    float unbiases[INFER_SPAN_GROUPS];
    union { /* for each group, or each half of one */
        uint32_t starts[INFER_SPAN_GROUPS][2];
        float totals[INFER_SPAN_GROUPS][2]; /* for weights with a minimum */
    };
};

/* 64 packed rows times some tokens. */
struct infer_tile {
    const uint8_t *weights; /* the first panel */
    size_t panel_gap;       /* bytes from there to the next */
    size_t width;
    size_t n_tokens;
    /* For integer kernels, struct infer_span [width / 256][n_tokens]. For float kernels,
     * float [width / 64][n_tokens][64]. The counts are rounded up. */
    const void *tokens;
    float *sums; /* [n_tokens][64], the result */
};

/* The kernel of one type. */
struct infer_type_kernel {
    void (*multiply)(const struct infer_tile *tile);
    const struct infer_q8_format *format; /* NULL if it takes floats */
    /* If so, this turns `width` columns of a tile into out[width][stride]. */
    void (*decode)(const uint8_t *tile, size_t gap, size_t width, float *out, size_t stride);
};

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
    struct infer_type_kernel types[GGUF_N_TYPE_IDS]; /* for every type that has a packed layout */
    bool beats_blas; /* with the float types, at any number of tokens */
    /* Write the spans of n values, `stride` apart. */
    void (*quantize)(const float *in, size_t n, struct infer_q8_format format,
                     struct infer_span *out, size_t stride);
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
    void (*recur)(const struct infer_recurrent_step *step);
    /* In place, and not normalised; n is a power of two. */
    void (*hadamard)(float *x, size_t n);
};

extern const struct infer_kernels infer_kernels_avx512vnni, infer_kernels_avx512,
    infer_kernels_avxvnni, infer_kernels_avx2, infer_kernels_neon, infer_kernels_portable;

/* The sets that this CPU runs, best first; NULL past the last. */
const struct infer_kernels *infer_kernels_at(size_t index);

/* Tell the CPU that this thread is spinning. */
void infer_relax(void);

#endif
