/* Kernels over single rows of floats. */

/* The sum of (a - center) * (b - center), or with no b, of a. */
INLINE float sum_products(const float *a, const float *b, float center, size_t n)
{
    vfloat partials[N_PARTIALS] = {0};
    size_t whole = n - n % INFER_MAX_LANES;
    for (size_t i = 0; i < whole; i += INFER_MAX_LANES) {
        UNROLL
        for (size_t p = 0; p < N_PARTIALS; p++) {
            vfloat factor = b ? vec_load(b + i + p * LANES) - center : vec_splat(1);
            partials[p] = vec_fma(vec_load(a + i + p * LANES) - center, factor, partials[p]);
        }
    }
    float sum = sum_partials(partials);
    for (size_t i = whole; i < n; i++)
        sum += (a[i] - center) * (b ? b[i] - center : 1);
    return sum;
}

static __attribute__((nonnull)) float dot(const float *a, const float *b, size_t n)
{
    return sum_products(a, b, 0, n);
}

INLINE void normalize_step(struct infer_norm norm, const float *in, float *out, float mean,
                           float factor, size_t i, size_t n)
{
    vfloat x = (vec_load_up_to(in + i, n) - mean) * factor;
    if (norm.weight)
        x *= vec_load_up_to(norm.weight + i, n);
    if (norm.bias)
        x += vec_load_up_to(norm.bias + i, n);
    vec_store_up_to(out + i, x, n);
}

static __attribute__((nonnull)) void normalize(const struct infer_norm *norm, const float *in,
                                               float *out, size_t n)
{
    float mean = norm->subtracts_mean ? sum_products(in, NULL, 0, n) / (float)n : 0;
    float factor = 1 / sqrtf(sum_products(in, in, mean, n) / (float)n + norm->epsilon);
    FOR_VECTORS(n, normalize_step, *norm, in, out, mean, factor);
}

INLINE void finish_step(struct infer_finish finish, const float *sums, const float *gate_sums,
                        float factor, float *out, size_t i, size_t n)
{
    vfloat gate = vec_load_up_to(sums + i, n), up = vec_splat(1);
    if (finish.bias)
        gate += vec_load_up_to(finish.bias + i, n);
    if (gate_sums) {
        up = gate;
        gate = vec_load_up_to(gate_sums + i, n);
        if (finish.gate_bias)
            gate += vec_load_up_to(finish.gate_bias + i, n);
    }
    vfloat x = vec_activate(finish.activation, gate, up);
    if (finish.adds)
        x = vec_fma(x, vec_splat(factor), vec_load_up_to(out + i, n));
    vec_store_up_to(out + i, x, n);
}

/* A tile's rows, for constant members of `finish`. */
INLINE void finish_tile(struct infer_finish finish, const float *sums, const float *gate_sums,
                        float factor, float *out)
{
    UNROLL
    for (size_t i = 0; i < INFER_TILE_ROWS; i += LANES)
        finish_step(finish, sums, gate_sums, factor, out, i, LANES);
}

static void finish_rows(const struct infer_finish *finish, const float *sums,
                        const float *gate_sums, float factor, float *out)
{
    /* The usual cases get loops without branches. */
    struct infer_finish usual = {.bias = finish->bias, .adds = finish->adds};
    bool is_usual = !finish->gate_bias && finish->n_rows == INFER_TILE_ROWS;
    if (is_usual && !usual.bias && gate_sums && finish->activation == INFER_SILU) {
        usual.activation = INFER_SILU;
        finish_tile(usual, sums, gate_sums, factor, out);
    } else if (is_usual && !usual.bias && !gate_sums && finish->activation == INFER_IDENTITY) {
        finish_tile((struct infer_finish){.adds = usual.adds}, sums, NULL, factor, out);
    } else if (is_usual && usual.bias && !gate_sums && finish->activation == INFER_IDENTITY) {
        finish_tile(usual, sums, NULL, factor, out);
    } else if (is_usual && usual.bias && !usual.adds && !gate_sums &&
               finish->activation == INFER_GELU) {
        usual.activation = INFER_GELU;
        finish_tile(usual, sums, NULL, factor, out);
    } else {
        FOR_VECTORS(finish->n_rows, finish_step, *finish, sums, gate_sums, factor, out);
    }
}

INLINE void soft_cap_step(float *x, float cap, size_t i, size_t n)
{
    vec_store_up_to(x + i, vec_soft_cap(vec_load_up_to(x + i, n), cap), n);
}

static void soft_cap(float *x, float cap, size_t n)
{
    FOR_VECTORS(n, soft_cap_step, x, cap);
}

INLINE void scale_step(float *x, float factor, size_t i, size_t n)
{
    vec_store_up_to(x + i, vec_load_up_to(x + i, n) * factor, n);
}

static void scale_row(float *x, float factor, size_t n)
{
    FOR_VECTORS(n, scale_step, x, factor);
}

INLINE void add_scaled_step(float *sum, const float *x, vfloat factor, size_t i, size_t n)
{
    vfloat term = vec_load_up_to(x + i, n);
    vec_store_up_to(sum + i, vec_fma(term, factor, vec_load_up_to(sum + i, n)), n);
}

static void add_scaled(float *sum, const float *x, float factor, size_t n)
{
    FOR_VECTORS(n, add_scaled_step, sum, x, vec_splat(factor));
}

INLINE void add_product_step(float *sum, const float *a, const float *b, size_t i, size_t n)
{
    add_scaled_step(sum, a, vec_load_up_to(b + i, n), i, n);
}

static void add_product(float *sum, const float *a, const float *b, size_t n)
{
    FOR_VECTORS(n, add_product_step, sum, a, b);
}

static float maximum(const float *x, size_t n)
{
    vfloat peaks = vec_splat(x[0]);
    size_t whole = n - n % LANES;
    for (size_t i = 0; i < whole; i += LANES)
        peaks = vec_max(peaks, vec_load(x + i));
    float peak = vec_highest(peaks);
    for (size_t i = whole; i < n; i++)
        peak = GGUF_MAX(peak, x[i]);
    return peak;
}

INLINE void to_f16_step(const float *in, uint16_t *out, size_t i, size_t n)
{
    vfloat largest = vec_splat(65504);
    uint16_t halves[LANES];
    vec_store_f16(halves, vec_max(-largest, vec_min(largest, vec_load_up_to(in + i, n))));
    memcpy(out + i, halves, n * sizeof *out);
}

static void to_f16(const float *in, uint16_t *out, size_t n)
{
    FOR_VECTORS(n, to_f16_step, in, out);
}

INLINE void rotate_halves_step(struct infer_rotation rotation, float *head, size_t i, size_t n)
{
    float *second = head + rotation.n_pairs;
    vfloat cosine = vec_load_up_to(rotation.cosines + i, n);
    vfloat sine = vec_load_up_to(rotation.sines + i, n);
    vfloat a = vec_load_up_to(head + i, n), b = vec_load_up_to(second + i, n);
    vec_store_up_to(head + i, a * cosine - b * sine, n);
    vec_store_up_to(second + i, a * sine + b * cosine, n);
}

/* Each of the first n / 2 values twice. */
INLINE vfloat load_doubled(const float *values, size_t n)
{
    typedef uint32_t half_lanes __attribute__((vector_size(2 * LANES)));
    half_lanes half = {0};
    memcpy(&half, values, n / 2 * sizeof *values);
    vulong pairs = __builtin_convertvector(half, vulong);
    return (vfloat)(pairs | pairs << 32);
}

INLINE void rotate_adjacent_step(struct infer_rotation rotation, float *head, size_t i, size_t n)
{
    vuint even_signs = ~(vuint)vec_lane_numbers() << 31;
    vfloat sine = (vfloat)((vuint)load_doubled(rotation.sines + i / 2, n) ^ even_signs);
    vfloat x = vec_load_up_to(head + i, n);
    vfloat turned = x * load_doubled(rotation.cosines + i / 2, n) + vec_swap_pairs(x) * sine;
    vec_store_up_to(head + i, turned, n);
}

static void rotate(const struct infer_rotation *rotation, float *head)
{
    if (rotation->is_adjacent)
        FOR_VECTORS(2 * rotation->n_pairs, rotate_adjacent_step, *rotation, head);
    else
        FOR_VECTORS(rotation->n_pairs, rotate_halves_step, *rotation, head);
}

#define STATE_VECTORS (N_REGISTERS / 4)

/* The columns of the state do not mix, so take n_vectors of them at a time. */
INLINE void recur_columns(struct infer_recurrent_step step, size_t n_vectors, size_t column,
                          size_t n)
{
    vfloat deltas[STATE_VECTORS] = {0}, outs[STATE_VECTORS] = {0};
    for (size_t k = 0; step.is_delta_rule && k < step.d_key; k++) {
        const float *row = step.state + k * step.d_value + column;
        UNROLL
        for (size_t v = 0; v < n_vectors; v++)
            deltas[v] =
                vec_fma(vec_load_up_to(row + v * LANES, n), vec_splat(step.key[k]), deltas[v]);
    }
    UNROLL
    for (size_t v = 0; v < n_vectors; v++) {
        vfloat value = vec_load_up_to(step.value + column + v * LANES, n);
        deltas[v] = (value - deltas[v] * step.decay) * step.beta;
    }
    for (size_t k = 0; k < step.d_key; k++) {
        float *row = step.state + k * step.d_value + column;
        vfloat key = vec_splat(step.key[k]), query = vec_splat(step.query[k]);
        UNROLL
        for (size_t v = 0; v < n_vectors; v++) {
            vfloat x = vec_fma(key, deltas[v], vec_load_up_to(row + v * LANES, n) * step.decay);
            vec_store_up_to(row + v * LANES, x, n);
            outs[v] = vec_fma(x, query, outs[v]);
        }
    }
    UNROLL
    for (size_t v = 0; v < n_vectors; v++)
        vec_store_up_to(step.out + column + v * LANES, outs[v], n);
}

static void recur(const struct infer_recurrent_step *step)
{
    size_t column = 0;
    for (; column + STATE_VECTORS * LANES <= step->d_value; column += STATE_VECTORS * LANES)
        recur_columns(*step, STATE_VECTORS, column, LANES);
    for (; column + STATE_VECTORS / 2 * LANES <= step->d_value; column += STATE_VECTORS / 2 * LANES)
        recur_columns(*step, STATE_VECTORS / 2, column, LANES);
    for (; column < step->d_value; column += LANES)
        recur_columns(*step, 1, column, step->d_value - column);
}

/* One round of a Hadamard transform, on n pairs. */
INLINE void butterflies(float *restrict low, float *restrict high, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        float sum = low[i] + high[i];
        high[i] = low[i] - high[i];
        low[i] = sum;
    }
}

static void hadamard(float *x, size_t n)
{
    /* With constant sizes, the compiler makes vectors of all but the first rounds. */
    UNROLL
    for (size_t half = 1; half < LANES; half *= 2)
        for (size_t at = 0; at + half < n; at += 2 * half)
            butterflies(x + at, x + at + half, half);
    for (size_t half = LANES; half < n; half *= 2)
        for (size_t at = 0; at < n; at += LANES)
            if (!(at & half))
                butterflies(x + at, x + at + half, LANES);
}
