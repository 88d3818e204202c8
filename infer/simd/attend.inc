/* Attention over one block of the KV cache, with a running softmax. Positions that a query does
 * not see add exact zeros, so its result does not depend on the queries beside it. */

#define WIDE_VECTORS (N_REGISTERS / 8)
#define QUERY_ROWS 6 /* rows_at_once(WIDE_VECTORS) */

static void multiply_halves(const struct outer *product, size_t n_rows, size_t n_columns)
{
    struct outer p = *product;
    p.right_gap = LANES * sizeof(uint16_t);
    for (size_t n_left = n_columns / LANES, n_vectors; n_left > 0; n_left -= n_vectors) {
        n_vectors = n_left >= WIDE_VECTORS ? WIDE_VECTORS : 1;
        if (n_vectors == WIDE_VECTORS)
            multiply_outer(p, vec_load_f16, GGUF_MIN(n_rows, QUERY_ROWS), WIDE_VECTORS);
        else
            multiply_outer(p, vec_load_f16, GGUF_MIN(n_rows, QUERY_ROWS), 1);
        p.right += n_vectors * p.right_gap;
        p.out += n_vectors * LANES;
    }
}

/* Where a position falls in the block that starts at `start`, from 0 to its end. */
INLINE int32_t slot_of(size_t position, size_t start)
{
    return position < start ? 0 : (int32_t)GGUF_MIN(position - start, INFER_KV_BLOCK);
}

/* Turn one row's scores into weights, and bring its running softmax up to their peak. */
INLINE void weigh(const struct infer_queries *queries, size_t row, size_t position, float *scores)
{
    int32_t first = slot_of(queries->first[row], position);
    int32_t end = slot_of(queries->end[row], position);
    if (queries->cap != 0)
        soft_cap(scores, queries->cap, INFER_KV_BLOCK);
    if (end - first < INFER_KV_BLOCK) {
        for (int32_t i = 0; i < INFER_KV_BLOCK; i += LANES) {
            vint slots = vec_lane_numbers() + i, is_seen = (slots >= first) & (slots < end);
            vec_store(scores + i, vec_select(is_seen, vec_load(scores + i), vec_splat(-INFINITY)));
        }
    }
    float *masses = queries->masses + row * INFER_MAX_LANES;
    float peak = maximum(scores, INFER_KV_BLOCK), old_peak = queries->peaks[row];
    if (peak > old_peak) {
        queries->peaks[row] = peak;
        if (old_peak > -FLT_MAX) {
            float factor = exp_of(old_peak - peak);
            scale_row(masses, factor, INFER_MAX_LANES);
            scale_row(queries->sums + row * queries->d_value, factor, queries->d_value);
        }
    }
    vfloat peaks = vec_splat(queries->peaks[row]);
    for (size_t i = 0; i < INFER_KV_BLOCK; i += LANES) {
        vfloat weights = vec_exp(vec_load(scores + i) - peaks);
        vec_store(scores + i, weights);
        vec_store(masses + i % INFER_MAX_LANES, vec_load(masses + i % INFER_MAX_LANES) + weights);
    }
}

static void attend(const struct infer_queries *queries, const uint16_t *block, size_t position)
{
    _Alignas(64) float scores[QUERY_ROWS][INFER_KV_BLOCK];
    const uint16_t *values = block + queries->d_key * INFER_KV_BLOCK;
    for (size_t row = 0; row < queries->n_rows; row += QUERY_ROWS) {
        size_t n_rows = GGUF_MIN(queries->n_rows - row, QUERY_ROWS);
        int32_t first = slot_of(queries->first[row], position);
        int32_t end = slot_of(queries->end[row + n_rows - 1], position);
        if (first >= end)
            continue;
        struct outer keyed = {
            .left = queries->values + row * queries->d_key,
            .left_stride = queries->d_key,
            .right = (const uint8_t *)block,
            .right_step = INFER_KV_BLOCK * sizeof *block,
            .n_steps = queries->d_key,
            .out = scores[0],
            .out_stride = INFER_KV_BLOCK,
        };
        multiply_halves(&keyed, n_rows, INFER_KV_BLOCK);
        for (size_t r = 0; r < n_rows; r++)
            weigh(queries, row + r, position, scores[r]);
        struct outer weighted = {
            .left = scores[0] + first,
            .left_stride = INFER_KV_BLOCK,
            .right = (const uint8_t *)(values + first * queries->d_value),
            .right_step = queries->d_value * sizeof *block,
            .n_steps = end - first,
            .out = queries->sums + row * queries->d_value,
            .out_stride = queries->d_value,
            .adds = true,
        };
        multiply_halves(&weighted, n_rows, queries->d_value);
    }
}
