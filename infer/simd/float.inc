/* Products in floats: out[row][column] = the sum over k of left[row][k] * right[k][column], where
 * lanes are columns. Float weights and both halves of attention have that form. */

#define MAX_ROWS 8
#define MAX_VECTORS 4

struct outer {
    const float *left;
    size_t left_stride;
    const uint8_t *right;
    size_t right_step; /* bytes from one k to the next */
    size_t value_bytes;
    size_t right_gap; /* bytes from one panel's worth of columns to the next */
    /* Each step may fetch a little more of two other streams. */
    bool fetches;
    const uint8_t *ahead;
    size_t ahead_gap;
    size_t n_steps;
    float *out;
    size_t out_stride;
    bool adds;
};

typedef vfloat load_fn(const void *bytes, size_t gap);

INLINE vfloat vec_load_f32(const void *bytes, size_t gap)
{
    return (vfloat)vec_load_u32(bytes, gap);
}

INLINE vfloat vec_load_bf16(const void *bytes, size_t gap)
{
    return (vfloat)(vec_load_u16(bytes, gap) << 16);
}

/* Bytes from the first column to another. */
INLINE size_t column_offset(size_t column, size_t gap, size_t value_bytes)
{
    return column / INFER_PANEL_ROWS * gap + column % INFER_PANEL_ROWS * value_bytes;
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
        if (p.fetches) {
            const uint8_t *ahead = p.ahead + k * (n_vectors * LANES * p.value_bytes / 2);
            __builtin_prefetch(ahead);
            __builtin_prefetch(ahead + p.ahead_gap);
        }
        vfloat left[MAX_ROWS], right[MAX_VECTORS];
        /* The inner loop is the shorter, whose operands stay in registers. */
        UNROLL
        for (size_t at = 0; at < n_rows * n_vectors; at++) {
            size_t r = n_rows < n_vectors ? at % n_rows : at / n_vectors;
            size_t v = n_rows < n_vectors ? at / n_rows : at % n_vectors;
            if (v == 0)
                left[r] = vec_splat(p.left[r * p.left_stride + k]);
            if (r == 0)
                right[v] = load(p.right + column_offset(v * LANES, p.right_gap, p.value_bytes),
                                p.right_gap);
            sums[r][v] = vec_fma(left[r], right[v], sums[r][v]);
            PIN(sums[r][v]);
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

/* The tile's rows, n_vectors at a time, for some tokens. */
INLINE void multiply_tokens(const struct infer_tile *tile, load_fn *load, size_t value_bytes,
                            size_t first, size_t n_tokens, size_t n_vectors)
{
    for (size_t row = 0; row < INFER_TILE_ROWS; row += n_vectors * LANES) {
        struct outer p = {
            .left = tile->values + first * tile->value_stride,
            .left_stride = tile->value_stride,
            .right = tile->weights + column_offset(row, tile->panel_gap, value_bytes),
            .right_step = INFER_PANEL_ROWS * value_bytes,
            .value_bytes = value_bytes,
            .right_gap = tile->panel_gap,
            .n_steps = tile->width,
            .out = tile->sums + first * INFER_TILE_ROWS + row,
            .out_stride = INFER_TILE_ROWS,
        };
        multiply_outer(p, load, n_tokens, n_vectors);
    }
}

INLINE void multiply_floats(const struct infer_tile *tile, load_fn *load, size_t value_bytes)
{
    /* A few tokens wait on memory, and read as many panels at once as they can. */
    size_t n_vectors = GGUF_MIN(MAX_VECTORS, INFER_TILE_ROWS / LANES);
    if (n_vectors > 2 && tile->n_tokens <= 2) {
        multiply_tokens(tile, load, value_bytes, 0, tile->n_tokens, n_vectors);
        return;
    }
    for (size_t t = 0; t < tile->n_tokens; t += rows_at_once(2))
        multiply_tokens(tile, load, value_bytes, t, GGUF_MIN(tile->n_tokens - t, rows_at_once(2)),
                        2);
}

INLINE void decode_floats(const uint8_t *tile, size_t gap, size_t width, float *out, size_t stride,
                          load_fn *load, size_t value_bytes)
{
    for (size_t k = 0; k < width; k++, out += stride, tile += INFER_PANEL_ROWS * value_bytes) {
        UNROLL
        for (size_t row = 0; row < INFER_TILE_ROWS; row += LANES)
            vec_store(out + row, load(tile + column_offset(row, gap, value_bytes), gap));
    }
}

#define DEFINE_FLOAT_TYPE(name, load, value_bytes)                                                 \
    static void tile_##name(const struct infer_tile *tile)                                         \
    {                                                                                              \
        multiply_floats(tile, load, value_bytes);                                                  \
    }                                                                                              \
    static void decode_##name(const uint8_t *tile, size_t gap, size_t width, float *out,           \
                              size_t stride)                                                       \
    {                                                                                              \
        decode_floats(tile, gap, width, out, stride, load, value_bytes);                           \
    }

DEFINE_FLOAT_TYPE(f32, vec_load_f32, 4)
DEFINE_FLOAT_TYPE(f16, vec_load_f16, 2)
DEFINE_FLOAT_TYPE(bf16, vec_load_bf16, 2)
