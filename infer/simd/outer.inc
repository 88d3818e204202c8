/* Products in floats: out[row][column] = the sum over k of left[row][k] * right[k][column], where
 * lanes are columns. Float weights and both halves of attention have that form. */

#define MAX_ROWS 6
#define MAX_VECTORS 4 /* or for a single row, twice that */

struct outer {
    const float *left;
    size_t left_stride;
    const uint8_t *right;
    size_t right_step; /* bytes from one k to the next */
    size_t value_bytes;
    size_t right_gap; /* bytes from one panel's worth of columns to the next */
    /* Each step may fetch `ahead_step` bytes more of some streams, which are `ahead_gap` apart.
     * With a split, the odd steps fetch that much further on than the even ones. */
    size_t n_streams;
    const uint8_t *ahead;
    size_t ahead_gap;
    size_t ahead_step;
    size_t ahead_split;
    size_t n_steps;
    float *out;
    size_t out_stride;
    bool adds;
};

typedef vfloat load_fn(const void *bytes);

/* Bytes from the first column to another. */
INLINE size_t column_offset(size_t column, size_t gap, size_t value_bytes)
{
    return column / INFER_PANEL_ROWS * gap + column % INFER_PANEL_ROWS * value_bytes;
}

INLINE void multiply_rows(struct outer p, load_fn *load, size_t n_rows, size_t n_vectors)
{
    vfloat sums[MAX_ROWS][2 * MAX_VECTORS];
    UNROLL
    for (size_t r = 0; r < n_rows; r++) {
        UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            sums[r][v] = p.adds ? vec_load(p.out + r * p.out_stride + v * LANES) : (vfloat){0};
    }
    for (size_t k = 0; k < p.n_steps; k++, p.right += p.right_step) {
        size_t n_fetched =
            p.ahead_split ? k / 2 * p.ahead_step + k % 2 * p.ahead_split : k * p.ahead_step;
        UNROLL
        for (size_t stream = 0; stream < p.n_streams; stream++)
            __builtin_prefetch(p.ahead + n_fetched + stream * p.ahead_gap);
        vfloat left[MAX_ROWS], right[2 * MAX_VECTORS];
        /* The inner loop is the shorter, whose operands stay in registers. */
        UNROLL
        for (size_t at = 0; at < n_rows * n_vectors; at++) {
            size_t r = n_rows < n_vectors ? at % n_rows : at / n_vectors;
            size_t v = n_rows < n_vectors ? at / n_rows : at % n_vectors;
            if (v == 0)
                left[r] = vec_splat(p.left[r * p.left_stride + k]);
            if (r == 0)
                right[v] = load(p.right + column_offset(v * LANES, p.right_gap, p.value_bytes));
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
#undef CASE
}
