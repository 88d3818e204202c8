/* Products of quantised weights and quantised activations, a span of columns at a time.
 *
 * A few tokens wait on memory, so they unpack the weights in registers as they go. For more, a span
 * is expanded to bytes in the first-level cache once. Both ways run the same loop, so a token's
 * arithmetic cannot depend on its company. */

#define TILE_VECTORS (INFER_TILE_ROWS / LANES)
#define N_RUNS 8 /* vectors of rows times tokens, summed in registers at once */
#define FEW_TOKENS 8

/* The arithmetic that a family of types shares. */
struct form {
    enum infer_grain grain;
    bool has_minimum;
    bool has_halves;         /* coarse: a factor for each 16 weights rather than each 32 */
    enum infer_total offset; /* fine */
};

/* One span of a tile, and some tokens. */
struct pass {
    const uint8_t *weights; /* the first panel */
    size_t panel_gap;
    size_t group_bytes; /* of a panel; 0 if the weights are expanded */
    const struct scales *scales; /* [TILE_VECTORS] */
    size_t n_groups;
    const struct infer_span *tokens;
    float *sums;
};

/* The registers of a pass: some vectors of rows, from `first` on, times some tokens. */
struct patch {
    size_t first;
    size_t n_vectors;
    size_t n_tokens;
};

#define FOR_PATCH(v, t)                                                                            \
    UNROLL for (size_t v = 0; v < patch.n_vectors; v++)                                            \
        UNROLL for (size_t t = 0; t < patch.n_tokens; t++)
#define AT(v, t) ((v)*patch.n_tokens + (t))

INLINE struct source source_of(struct pass pass, size_t vector)
{
    size_t row = vector * LANES;
    return (struct source){pass.weights + row / INFER_PANEL_ROWS * pass.panel_gap,
                           row % INFER_PANEL_ROWS};
}

/* An expanded span is laid out as if its blocks were 32 plain bytes. */
DEFINE_CODES(expanded, (vuint)vec_load(field_at(s, INFER_GROUP *g + 4 * i, 4)))

/* Add steps `from` up to `to` of a group to the runs. */
INLINE void run_steps(codes_fn *codes, struct pass pass, struct patch patch, size_t g, unsigned from,
                      unsigned to, vuint runs[N_RUNS])
{
    UNROLL
    for (unsigned i = from; i < to; i++) {
        FOR_PATCH (v, t) {
            vuint weights = codes(source_of(pass, patch.first + v), g, i);
            runs[AT(v, t)] =
                vec_dot(runs[AT(v, t)], weights, vec_splat_bytes(pass.tokens[t].codes[g] + 4 * i));
            PIN(runs[AT(v, t)]);
        }
        FORGET_LOADS();
    }
}

INLINE vuint widen(vuint run)
{
    return DOT_IS_NARROW ? vec_dot_pairs(run, vec_splat_bits(0x10001)) : run;
}

INLINE float *sums_of(struct pass pass, struct patch patch, size_t v, size_t t)
{
    return pass.sums + t * INFER_TILE_ROWS + (patch.first + v) * LANES;
}

INLINE void add_fine_group(struct form form, codes_fn *codes, struct pass pass, struct patch patch,
                           size_t g)
{
    vuint runs[N_RUNS] = {0}, dots[N_RUNS] = {0};
    bool is_wide = form.grain == INFER_WIDE;
    unsigned n_steps = is_wide && DOT_IS_NARROW ? 4 : 8;
    UNROLL
    for (unsigned i = 0; i < 8; i += n_steps) {
        FOR_PATCH (v, t)
            runs[AT(v, t)] = vec_splat_bits(is_wide ? pass.tokens[t].starts[g][i / 4] : 0);
        run_steps(codes, pass, patch, g, i, i + n_steps, runs);
        FOR_PATCH (v, t)
            dots[AT(v, t)] += widen(runs[AT(v, t)]);
    }
    FOR_PATCH (v, t) {
        const struct scales *weights = &pass.scales[patch.first + v];
        vfloat x = vec_float(dots[AT(v, t)]), sum = vec_load(sums_of(pass, patch, v, t));
        vfloat scale = vec_splat(pass.tokens[t].scales[g]);
        vfloat total = vec_splat(pass.tokens[t].totals[form.offset][g]);
        if (form.has_minimum)
            sum = vec_fma(total, weights->minimums[g], sum);
        if (form.has_minimum || is_wide)
            sum = vec_fma(x, scale * weights->scales[g], sum);
        else
            sum = vec_fma(vec_fma(x, scale, total), weights->scales[g], sum);
        vec_store(sums_of(pass, patch, v, t), sum);
    }
}

INLINE void add_coarse_group(struct form form, codes_fn *codes, struct pass pass, struct patch patch,
                             size_t g, vuint dots[N_RUNS])
{
    unsigned n_parts = form.has_halves ? 2 : 1, n_steps = 8 / n_parts;
    UNROLL
    for (unsigned part = 0; part < n_parts; part++) {
        vuint runs[N_RUNS] = {0};
        run_steps(codes, pass, patch, g, part * n_steps, (part + 1) * n_steps, runs);
        FOR_PATCH (v, t) {
            vuint factor = pass.scales[patch.first + v].factors[n_parts * g + part];
            vuint run = runs[AT(v, t)];
            dots[AT(v, t)] += DOT_IS_NARROW ? vec_dot_pairs(run, factor) : run * factor;
        }
    }
}

INLINE void finish_coarse_span(struct form form, struct pass pass, struct patch patch,
                               const vuint dots[N_RUNS])
{
    vuint biases[N_RUNS] = {0};
    for (size_t i = 0; i < INFER_SPAN_GROUPS / (form.has_halves ? 1 : 2); i++) {
        FOR_PATCH (v, t) {
            uint32_t sums = form.has_halves ? pass.tokens[t].half_sums[i] : pass.tokens[t].sums[i];
            biases[AT(v, t)] +=
                vec_dot_pairs(pass.scales[patch.first + v].biases[i], vec_splat_bits(sums));
        }
    }
    FOR_PATCH (v, t) {
        const struct scales *weights = &pass.scales[patch.first + v];
        vuint dot = dots[AT(v, t)], bias = biases[AT(v, t)];
        vfloat x = vec_float(form.has_minimum ? dot : dot - bias) * weights->scales[0];
        if (form.has_minimum)
            x = vec_fma(vec_float(bias), weights->minimums[0], x);
        float *sums = sums_of(pass, patch, v, t);
        vec_store(sums, vec_fma(x, vec_splat(pass.tokens[t].scales[0]), vec_load(sums)));
    }
}

INLINE void prefetch_group(struct pass pass, struct patch patch, size_t g)
{
    size_t ahead = g * pass.group_bytes + INFER_PREFETCH_BYTES;
    UNROLL
    for (size_t row = 0; row < patch.n_vectors * LANES; row += INFER_PANEL_ROWS) {
        UNROLL
        for (size_t line = 0; line < pass.group_bytes; line += 64)
            __builtin_prefetch(source_of(pass, patch.first + row / LANES).span + ahead + line);
    }
}

/* All the rows of a pass, for its first n_tokens. */
INLINE void multiply_patches(struct form form, codes_fn *codes, struct pass pass, size_t n_tokens)
{
    size_t n_vectors = GGUF_MIN(GGUF_MIN(TILE_VECTORS, 4), N_RUNS / n_tokens);
    for (size_t first = 0; first < TILE_VECTORS; first += n_vectors) {
        struct patch patch = {first, n_vectors, n_tokens};
        vuint dots[N_RUNS] = {0};
        for (size_t g = 0; g < pass.n_groups; g++) {
            prefetch_group(pass, patch, g);
            if (form.grain == INFER_COARSE)
                add_coarse_group(form, codes, pass, patch, g, dots);
            else
                add_fine_group(form, codes, pass, patch, g);
        }
        if (form.grain == INFER_COARSE)
            finish_coarse_span(form, pass, patch, dots);
    }
}

/* Take the first 4, 2 or 1 of n_tokens off the pass, and return how many. */
INLINE size_t multiply_some(struct form form, codes_fn *codes, struct pass *pass, size_t n_tokens)
{
    size_t n = !FAVOURS_SPEED ? 1 : n_tokens >= 4 ? 4 : n_tokens >= 2 ? 2 : 1;
    if (n == 4)
        multiply_patches(form, codes, *pass, 4);
    else if (n == 2)
        multiply_patches(form, codes, *pass, 2);
    else
        multiply_patches(form, codes, *pass, 1);
    pass->tokens += n;
    pass->sums += n * INFER_TILE_ROWS;
    return n;
}

#define EXPANDED_PANEL_BYTES (INFER_PANEL_ROWS * INFER_SPAN)

/* The next span of `packed` is fetched a little at a time, while the tokens go by. */
INLINE void multiply_expanded(struct form form, const struct pass *packed, const uint8_t *expanded,
                              size_t n_tokens)
{
    struct pass pass = *packed;
    size_t span_bytes = pass.n_groups * pass.group_bytes;
    size_t step = gguf_round_up(4 * span_bytes / n_tokens + 1, 64), n_fetched = 0;
    pass.weights = expanded;
    pass.panel_gap = EXPANDED_PANEL_BYTES;
    pass.group_bytes = 0;
    while (n_tokens > 0) {
        for (size_t end = GGUF_MIN(n_fetched + step, span_bytes); n_fetched < end; n_fetched += 64) {
            __builtin_prefetch(packed->weights + span_bytes + n_fetched, 0, 2);
            __builtin_prefetch(packed->weights + packed->panel_gap + span_bytes + n_fetched, 0, 2);
        }
        n_tokens -= multiply_some(form, codes_expanded, &pass, n_tokens);
    }
}

INLINE void expand_span(codes_fn *codes, struct pass pass, uint8_t *out)
{
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        struct source to = source_of((struct pass){out, .panel_gap = EXPANDED_PANEL_BYTES}, v);
        for (size_t g = 0; g < pass.n_groups; g++) {
            UNROLL
            for (unsigned i = 0; i < 8; i++)
                vec_store((float *)field_at(to, INFER_GROUP * g + 4 * i, 4),
                          (vfloat)codes(source_of(pass, v), g, i));
        }
    }
}

typedef void expanded_fn(const struct pass *packed, const uint8_t *expanded, size_t n_tokens);

INLINE void multiply_tile(struct form form, expanded_fn *multiply_many, codes_fn *codes,
                          scales_fn *unpack_scales, size_t span_bytes, struct infer_tile tile)
{
    _Alignas(64) uint8_t expanded[2 * EXPANDED_PANEL_BYTES];
    struct scales scales[TILE_VECTORS];
    memset(tile.sums, 0, tile.n_tokens * INFER_TILE_ROWS * sizeof *tile.sums);
    for (size_t span = 0; span * INFER_SPAN < tile.width; span++) {
        size_t n_columns = GGUF_MIN(tile.width - span * INFER_SPAN, INFER_SPAN);
        struct pass pass = {
            .weights = tile.weights + span * INFER_PANEL_ROWS * span_bytes,
            .panel_gap = tile.panel_gap,
            .group_bytes = INFER_PANEL_ROWS * span_bytes / INFER_SPAN_GROUPS,
            .scales = scales,
            .n_groups = n_columns / INFER_GROUP,
            .tokens = tile.spans + span * tile.n_tokens,
            .sums = tile.sums,
        };
        for (size_t v = 0; v < TILE_VECTORS; v++)
            unpack_scales(source_of(pass, v), pass.n_groups, &scales[v]);
        if (tile.n_tokens > (FAVOURS_SPEED ? FEW_TOKENS : 1)) {
            struct pass copy = pass; /* so that `pass` can stay in registers */
            expand_span(codes, pass, expanded);
            multiply_many(&copy, expanded, tile.n_tokens);
        } else {
            for (size_t n_left = tile.n_tokens; n_left > 0;)
                n_left -= multiply_some(form, codes, &pass, n_left);
        }
    }
}

#define DEFINE_FORM(name, ...)                                                                     \
    static const struct form form_##name = {__VA_ARGS__};                                          \
    static __attribute__((noinline)) void expanded_##name(const struct pass *packed,               \
                                                          const uint8_t *bytes, size_t n_tokens)   \
    {                                                                                              \
        multiply_expanded(form_##name, packed, bytes, n_tokens);                                   \
    }

DEFINE_FORM(offset_8, INFER_FINE, .offset = INFER_TIMES_MINUS_8)
DEFINE_FORM(offset_16, INFER_FINE, .offset = INFER_TIMES_MINUS_16)
DEFINE_FORM(minimum, INFER_FINE, .has_minimum = true, .offset = INFER_TIMES_1)
DEFINE_FORM(wide, .grain = INFER_WIDE)
DEFINE_FORM(coarse_minimum, INFER_COARSE, .has_minimum = true)
DEFINE_FORM(halves, INFER_COARSE, .has_halves = true)
DEFINE_FORM(halves_minimum, INFER_COARSE, .has_minimum = true, .has_halves = true)

/* span_bytes are those of one row. */
#define DEFINE_TILE(name, form, span_bytes)                                                        \
    static void tile_##name(const struct infer_tile *tile)                                         \
    {                                                                                              \
        multiply_tile(form_##form, expanded_##form, codes_##name, scales_##name, span_bytes,       \
                      *tile);                                                                      \
    }

DEFINE_TILE(q4_0, offset_8, 8 * 18)
DEFINE_TILE(q4_1, minimum, 8 * 20)
DEFINE_TILE(q5_0, offset_16, 8 * 22)
DEFINE_TILE(q5_1, minimum, 8 * 24)
DEFINE_TILE(q8_0, wide, 8 * 34)
DEFINE_TILE(iq4_nl, wide, 8 * 18)
DEFINE_TILE(iq4_xs, wide, 136)
DEFINE_TILE(mxfp4, offset_16, 8 * 17)
DEFINE_TILE(q2_k, halves_minimum, 84)
DEFINE_TILE(q3_k, halves, 110)
DEFINE_TILE(q4_k, coarse_minimum, 144)
DEFINE_TILE(q5_k, coarse_minimum, 176)
DEFINE_TILE(q6_k, halves, 210)
