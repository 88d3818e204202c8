/* What a kernel set offers, and the data layouts that all sets share.
 *
 * Packed weights interleave the rows of a panel, so that each 32-bit lane of a vector sums one
 * output row and nothing is ever summed across lanes. A packed block is the file's own block for
 * 16 rows at once: its field of `width` bytes at `offset` lies at 16 * offset + row * width. */
#ifndef INFER_SIMD_KERNELS_H
#define INFER_SIMD_KERNELS_H

#include "gguf/types.h"
#include "infer/compute/vector.h"

#define INFER_PANEL_ROWS 16
#define INFER_TILE_ROWS 32 /* two panels, far apart in memory, as two streams read faster */
#define INFER_GROUP 32     /* activations that share a scale */
#define INFER_KV_BLOCK 64  /* positions */
#define INFER_MAX_LANES 16
/* Kernels prefetch this far ahead, so that much address space follows whatever they read. */
#define INFER_PREFETCH_BYTES 2048

/* What a type adds to its weights to make them unsigned. */
enum infer_offset {
    INFER_OFFSET_8,
    INFER_OFFSET_16,
    INFER_OFFSET_128,
    INFER_N_OFFSETS,
};

/* Quantised activations. The scale also keeps the sum of codes 2i and 2i + 1 within +-128, so that
 * the 16-bit sums of CPUs without a dot product instruction cannot overflow on any weights. */
struct infer_group {
    int8_t codes[INFER_GROUP];
    float scale;
    float biases[INFER_N_OFFSETS]; /* -offset * scale * the sum of the codes */
    uint32_t half_sums;            /* of codes 0 to 15 (low 16 bits) and 16 to 31 */
};

/* 32 packed rows times some tokens. */
struct infer_tile {
    const uint8_t *weights; /* the first panel */
    size_t panel_gap;       /* bytes from there to the second */
    size_t width;
    size_t n_tokens;
    const struct infer_group *groups; /* [width / 32][n_tokens], for integer kernels */
    const float *values;              /* [n_tokens][value_stride], for float kernels */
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
    float *peaks;        /* [n_rows], the highest score; starts at -FLT_MAX */
    float *masses;       /* [n_rows][INFER_MAX_LANES], adding up to the sum of exp(score - peak) */
    float *sums;         /* [n_rows][d_value], the values weighted likewise */
};

struct infer_kernels {
    const char *name;
    infer_tile_kernel *tiles[GGUF_N_TYPE_IDS]; /* for every type that has a packed layout */
    /* Write n / 32 groups, `stride` apart. */
    void (*quantize)(const float *in, size_t n, struct infer_group *out, size_t stride);
    /* Turn `width` columns of a packed float panel into out[width][stride]. */
    void (*expand[GGUF_N_TYPE_IDS])(const uint8_t *panel, size_t width, float *out, size_t stride);
    void (*finish)(const struct infer_finish *finish, const float *sums, const float *gate_sums,
                   float factor, float *out);
    /* Take in the block that starts at `position`: F16 keys [d_key][64], values [64][d_value]. */
    void (*attend)(const struct infer_queries *queries, const uint16_t *block, size_t position);
    /* To F16, with what is too large for it made the largest finite value. */
    void (*narrow)(const float *in, uint16_t *out, size_t n);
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
