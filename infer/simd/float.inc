/* Products in floats: out[row][column] = the sum over k of left[row][k] * right[k][column], where
 * lanes are columns. Float weights and both halves of attention have that form. */

#define MAX_ROWS 8
#define MAX_VECTORS 4

struct outer {
    const float *left;
    size_t left_stride;
    const uint8_t *right;
    size_t right_step; /* bytes from one k to the next */
    size_t right_gap;  /* bytes from one vector of columns to the next */
    size_t n_steps;
    float *out;
    size_t out_stride;
    bool adds;
};

typedef vfloat load_fn(const void *bytes);

INLINE vfloat vec_load_bf16(const void *bytes)
{
    return (vfloat)(vec_load_u16(bytes) << 16);
}

INLINE void multiply_rows(struct outer p, load_fn *load, size_t n_rows, size_t n_vectors)
{
    vfloat sums[MAX_ROWS][MAX_VECTORS];
    UNROLL
    for (size_t r = 0; r < n_rows; r++) {
        UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            sums[r][v] = p.adds ? vec_load(p.out + r * p.out_stride + v * LANES) : (vfloat){0};
    }
    for (size_t k = 0; k < p.n_steps; k++, p.right += p.right_step) {
        vfloat right[MAX_VECTORS];
        UNROLL
        for (size_t v = 0; v < n_vectors; v++) {
            if (n_vectors < MAX_VECTORS || v % 2 == 0)
                __builtin_prefetch(p.right + v * p.right_gap + INFER_PREFETCH_BYTES);
            right[v] = load(p.right + v * p.right_gap);
        }
        UNROLL
        for (size_t r = 0; r < n_rows; r++) {
            vfloat left = vec_splat(p.left[r * p.left_stride + k]);
            UNROLL
            for (size_t v = 0; v < n_vectors; v++)
                sums[r][v] = vec_fma(left, right[v], sums[r][v]);
        }
    }
    UNROLL
    for (size_t r = 0; r < n_rows; r++) {
        UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            vec_store(p.out + r * p.out_stride + v * LANES, sums[r][v]);
    }
}

/* The most rows whose sums fit in the registers. */
INLINE size_t rows_at_once(size_t n_vectors)
{
    return GGUF_MIN(MAX_ROWS, N_REGISTERS * 3 / 4 / n_vectors);
}

/* n_rows is at most rows_at_once; each count gets a loop of its own. */
INLINE void multiply_outer(struct outer p, load_fn *load, size_t n_rows, size_t n_vectors)
{
#define CASE(n)                                                                                    \
    if (n_rows == (n) && (n) <= rows_at_once(n_vectors))                                           \
    multiply_rows(p, load, n, n_vectors)
    CASE(1);
    CASE(2);
    CASE(3);
    CASE(4);
    CASE(5);
    CASE(6);
    CASE(7);
    CASE(8);
#undef CASE
}

INLINE void multiply_floats(const struct infer_tile *tile, load_fn *load, size_t value_bytes)
{
    for (size_t t = 0; t < tile->n_tokens; t += rows_at_once(2)) {
        for (size_t row = 0; row < INFER_TILE_ROWS; row += 2 * LANES) {
            struct outer p = {
                .left = tile->values + t * tile->value_stride,
                .left_stride = tile->value_stride,
                .right = tile->weights + row / INFER_PANEL_ROWS * tile->panel_gap +
                         row % INFER_PANEL_ROWS * value_bytes,
                .right_step = INFER_PANEL_ROWS * value_bytes,
                .right_gap = LANES == INFER_PANEL_ROWS ? tile->panel_gap : LANES * value_bytes,
                .n_steps = tile->width,
                .out = tile->sums + t * INFER_TILE_ROWS + row,
                .out_stride = INFER_TILE_ROWS,
            };
            multiply_outer(p, load, GGUF_MIN(tile->n_tokens - t, rows_at_once(2)), 2);
        }
    }
}

INLINE void expand_floats(const uint8_t *panel, size_t width, float *out, size_t stride,
                          load_fn *load, size_t value_bytes)
{
    for (size_t k = 0; k < width; k++, out += stride) {
        __builtin_prefetch(panel + INFER_PREFETCH_BYTES);
        for (size_t row = 0; row < INFER_PANEL_ROWS; row += LANES, panel += LANES * value_bytes)
            vec_store(out + row, load(panel));
    }
}

#define DEFINE_FLOAT_TYPE(name, load, value_bytes)                                                 \
    static void tile_##name(const struct infer_tile *tile)                                         \
    {                                                                                              \
        multiply_floats(tile, load, value_bytes);                                                  \
    }                                                                                              \
    static void expand_##name(const uint8_t *panel, size_t width, float *out, size_t stride)       \
    {                                                                                              \
        expand_floats(panel, width, out, stride, load, value_bytes);                               \
    }

DEFINE_FLOAT_TYPE(f32, vec_load, 4)
DEFINE_FLOAT_TYPE(f16, vec_load_f16, 2)
DEFINE_FLOAT_TYPE(bf16, vec_load_bf16, 2)
