/* Attention over one block of the KV cache, with a running (online) softmax:
 *
 *   scores = q K; m = max(m, scores); p = exp(scores - m); exp_sums += p; sums += p V
 *
 * Whenever m rises, exp_sums and sums are first scaled down to match. Positions that a query does
 * not see add exact zeros, so its result does not depend on the queries beside it. */

#define QUERY_ROWS 6

/* Take off as many runs of n_vectors as there are, and return how many vectors are left. */
INLINE size_t multiply_columns(struct outer *p, size_t n_rows, size_t n_vectors, size_t n_left)
{
    for (; n_left >= n_vectors; n_left -= n_vectors) {
        p->ahead_step = n_vectors * LANES * p->value_bytes / 2;
        multiply_outer(*p, vec_load_f16, GGUF_MIN(n_rows, QUERY_ROWS), n_vectors);
        p->right += n_vectors * LANES * p->value_bytes;
        p->ahead += p->ahead_step * p->n_steps;
        p->out += n_vectors * LANES;
    }
    return n_left;
}

INLINE void multiply_halves(struct outer p, bool fetches, size_t n_rows, size_t n_columns)
{
    p.value_bytes = sizeof(uint16_t);
    p.right_gap = INFER_PANEL_ROWS * p.value_bytes;
    p.n_streams = fetches ? 2 : 0;
    size_t n_left = n_columns / LANES;
    if (n_rows <= rows_at_once(MAX_VECTORS))
        n_left = multiply_columns(&p, n_rows, MAX_VECTORS, n_left);
    /* Columns come in sixteens. */
    multiply_columns(&p, n_rows, LANES == INFER_MAX_LANES ? 1 : 2, n_left);
}

/* Only the first rows to pass a block fetch the next. */
static void multiply_first_rows(const struct outer *p, size_t n_rows, size_t n_columns)
{
    multiply_halves(*p, true, n_rows, n_columns);
}

static void multiply_later_rows(const struct outer *p, size_t n_rows, size_t n_columns)
{
    multiply_halves(*p, false, n_rows, n_columns);
}

/* Where a position falls in the block that starts at `start`, from 0 to its end. */
INLINE int32_t slot_of(size_t position, size_t start)
{
    return position < start ? 0 : (int32_t)GGUF_MIN(position - start, INFER_KV_BLOCK);
}

/* Turn one row's scores into weights, and bring its running softmax up to their maximum. */
INLINE void weigh(const struct infer_queries *queries, size_t row, size_t position, float *scores)
{
    int32_t first = slot_of(queries->first[row], position);
    int32_t end = slot_of(queries->end[row], position);
    if (queries->cap != 0)
        soft_cap(scores, queries->cap, end);
    if (end - first < INFER_KV_BLOCK) {
        for (int32_t i = 0; i < INFER_KV_BLOCK; i += LANES) {
            vint slots = vec_lane_numbers() + i, is_seen = (slots >= first) & (slots < end);
            vec_store(scores + i, vec_select(is_seen, vec_load(scores + i), vec_splat(-INFINITY)));
        }
    }
    float *exp_sums = queries->exp_sums + row * INFER_MAX_LANES;
    float max_score = maximum(scores, INFER_KV_BLOCK), old_max = queries->max_scores[row];
    if (max_score > old_max) {
        queries->max_scores[row] = max_score;
        if (old_max > -FLT_MAX) {
            float factor = exp_of(old_max - max_score);
            scale_row(exp_sums, factor, INFER_MAX_LANES);
            scale_row(queries->sums + row * queries->d_value, factor, queries->d_value);
        }
    }
    vfloat max_scores = vec_splat(queries->max_scores[row]);
    for (size_t i = 0; i < INFER_KV_BLOCK; i += LANES) {
        vfloat weights = vec_exp(vec_load(scores + i) - max_scores);
        vec_store(scores + i, weights);
        vec_store(exp_sums + i % INFER_MAX_LANES,
                  vec_load(exp_sums + i % INFER_MAX_LANES) + weights);
    }
}

static void attend(const struct infer_queries *queries, const uint16_t *block, size_t position,
                   const uint16_t *next)
{
    _Alignas(64) float scores[QUERY_ROWS][INFER_KV_BLOCK];
    const uint16_t *values = block + queries->d_key * INFER_KV_BLOCK;
    size_t half_bytes = (queries->d_key + queries->d_value) * INFER_KV_BLOCK; /* of a block */
    for (size_t row = 0; row < queries->n_rows; row += QUERY_ROWS) {
        size_t n_rows = GGUF_MIN(queries->n_rows - row, QUERY_ROWS);
        int32_t first = slot_of(queries->first[row], position);
        int32_t end = slot_of(queries->end[row + n_rows - 1], position);
        if (first >= end)
            continue;
        void (*multiply)(const struct outer *, size_t, size_t) =
            row == 0 ? multiply_first_rows : multiply_later_rows;
        struct outer keyed = {
            .left = queries->values + row * queries->d_key,
            .left_stride = queries->d_key,
            .right = (const uint8_t *)block,
            .right_step = INFER_KV_BLOCK * sizeof *block,
            .ahead = (const uint8_t *)next,
            .ahead_gap = half_bytes,
            .n_steps = queries->d_key,
            .out = scores[0],
            .out_stride = INFER_KV_BLOCK,
        };
        multiply(&keyed, n_rows, gguf_round_up(end, INFER_MAX_LANES)); /* the rest is masked */
        for (size_t r = 0; r < n_rows; r++)
            weigh(queries, row + r, position, scores[r]);
        struct outer weighted = {
            .left = scores[0] + first,
            .left_stride = INFER_KV_BLOCK,
            .right = (const uint8_t *)(values + first * queries->d_value),
            .right_step = queries->d_value * sizeof *block,
            .ahead = (const uint8_t *)next + queries->d_key * INFER_KV_BLOCK,
            .ahead_gap = half_bytes,
            .n_steps = end - first,
            .out = queries->sums + row * queries->d_value,
            .out_stride = queries->d_value,
            .adds = true,
        };
        multiply(&weighted, n_rows, queries->d_value);
    }
}
