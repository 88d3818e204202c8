/* Products of quantised weights and quantised activations, a span of columns at a time.
 *
 * With weights d * (q - offset) and activations s * c, a group adds to its row's sum
 *
 *   d * s * (sum of q * c  -  offset * sum of c)
 *
 * Only the first sum is left for the inner loop, in integers; the second came with the activations.
 * Types differ in how q and d are read (a reader) and in the arithmetic around that sum (a form). A
 * run is a sum in a register, which some CPUs keep in 16 bits and must widen before it overflows.
 *
 * A few tokens wait on memory, so they unpack the weights in registers as they go. For more, a span
 * is expanded to bytes in the first-level cache once. Both ways run the same loop, so a token's
 * arithmetic cannot depend on its company. */

#define TILE_VECTORS (INFER_TILE_ROWS / LANES)
#define N_RUNS 8 /* vectors of rows times tokens, summed in registers at once */
#define FEW_TOKENS 8
/* With no unpacking to share among tokens, a patch is best as tall as the tile. */
#define EXPANDED_TOKENS (TILE_VECTORS == 2 ? 4 : 2)

/* The arithmetic that a family of types shares. */
struct form {
    enum infer_q8_format format;
    bool has_minimum;
    bool has_halves;         /* Q8_256: a factor for each 16 weights rather than each 32 */
    bool has_five_bits;      /* so a 16-bit sum holds only half a group */
    bool has_six_bits;       /* Q8_256: and only if it starts with the offset taken off */
    enum infer_total offset; /* Q8_32 */
};

/* Where weights come from. K-quants have factors, and the other types a scale. */
struct reader {
    codes_fn *codes;
    scale_fn *scale;
    factors_fn *factors;
};

/* One span of a tile, and some tokens. */
struct pass {
    const uint8_t *weights;        /* the first panel */
    size_t panel_gap;              /* expanded, from one vector to the next */
    size_t group_bytes;            /* of a panel; 0 if the weights are expanded */
    const struct factors *factors; /* [TILE_VECTORS] */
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

INLINE size_t vector_at(struct patch patch, size_t at)
{
    return patch.n_tokens > patch.n_vectors ? at % patch.n_vectors : at / patch.n_tokens;
}

INLINE size_t token_at(struct patch patch, size_t at)
{
    return patch.n_tokens > patch.n_vectors ? at / patch.n_vectors : at % patch.n_tokens;
}

/* Run `at` is of vector v and token t. The inner loop is the shorter, whose operands stay in
 * registers. */
#define FOR_PATCH(patch)                                                                           \
    UNROLL for (size_t at = 0, v = 0, t = 0;                                                       \
                (void)v, (void)t, at < (patch).n_vectors * (patch).n_tokens;                       \
                at++, v = vector_at(patch, at), t = token_at(patch, at))

INLINE struct source source_of(struct pass pass, size_t vector)
{
    if (pass.group_bytes == 0)
        return (struct source){.span = pass.weights + vector * pass.panel_gap};
    size_t row = vector * LANES;
    return (struct source){pass.weights + row / INFER_PANEL_ROWS * pass.panel_gap, pass.panel_gap,
                           row % INFER_PANEL_ROWS};
}

/* An expanded span is whole vectors: [TILE_VECTORS][8 groups] of these. */
struct expanded {
    vuint codes[8];
    struct scale scale;
};

INLINE const struct expanded *expanded_at(struct source source, size_t g)
{
    return (const struct expanded *)source.span + g;
}

DEFINE_CODES(expanded, expanded_at(s, g)->codes[i])
DEFINE_SCALE(expanded, expanded_at(s, g)->scale.scale, expanded_at(s, g)->scale.minimum)

/* Add steps `from` up to `to` of a group to the runs. */
INLINE void run_steps(struct reader reader, struct pass pass, struct patch patch, size_t g,
                      unsigned from, unsigned to, vuint runs[N_RUNS])
{
    UNROLL
    for (unsigned i = from; i < to; i++) {
        vuint weights[N_RUNS], tokens[N_RUNS];
        FOR_PATCH (patch) {
            if (t == 0) {
                weights[v] = reader.codes(source_of(pass, patch.first + v), g, i);
                PIN(weights[v]);
            }
            if (v == 0)
                tokens[t] = vec_splat_bytes(pass.tokens[t].codes[g] + 4 * i);
            runs[at] = vec_dot(runs[at], weights[v], tokens[t]);
            PIN(runs[at]);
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

INLINE void add_group_32(struct form form, struct reader reader, struct pass pass,
                         struct patch patch, size_t g)
{
    vuint runs[N_RUNS] = {0}, dots[N_RUNS] = {0};
    bool is_bounded = form.format == INFER_Q8_32_BOUNDED;
    unsigned n_steps = (is_bounded || form.has_five_bits) && DOT_IS_NARROW ? 4 : 8;
    UNROLL
    for (unsigned i = 0; i < 8; i += n_steps) {
        FOR_PATCH (patch)
            runs[at] = vec_splat_bits(is_bounded ? pass.tokens[t].starts[g][i / 4] : 0);
        run_steps(reader, pass, patch, g, i, i + n_steps, runs);
        FOR_PATCH (patch)
            dots[at] += widen(runs[at]);
    }
    struct scale weights[N_RUNS];
    vfloat steps[N_RUNS], totals[N_RUNS];
    FOR_PATCH (patch) {
        if (t == 0)
            weights[v] = reader.scale(source_of(pass, patch.first + v), g);
        if (v == 0) {
            steps[t] = vec_splat(pass.tokens[t].scales[g]);
            totals[t] = vec_splat(pass.tokens[t].totals[form.offset][g]);
        }
        vfloat x = vec_float(dots[at]), sum = vec_load(sums_of(pass, patch, v, t));
        if (form.has_minimum)
            sum = vec_fma(totals[t], weights[v].minimum, sum);
        if (form.has_minimum || is_bounded)
            sum = vec_fma(x, steps[t] * weights[v].scale, sum);
        else
            sum = vec_fma(vec_fma(x, steps[t], totals[t]), weights[v].scale, sum);
        vec_store(sums_of(pass, patch, v, t), sum);
    }
}

INLINE void add_group_256(struct form form, struct reader reader, struct pass pass,
                          struct patch patch, size_t g, vuint dots[N_RUNS])
{
    unsigned n_parts = form.has_halves || (form.has_five_bits && DOT_IS_NARROW) ? 2 : 1;
    unsigned n_steps = 8 / n_parts;
    UNROLL
    for (unsigned part = 0; part < n_parts; part++) {
        vuint runs[N_RUNS] = {0};
        FOR_PATCH (patch)
            runs[at] = vec_splat_bits(form.has_six_bits ? pass.tokens[t].starts[g][part] : 0);
        run_steps(reader, pass, patch, g, part * n_steps, (part + 1) * n_steps, runs);
        FOR_PATCH (patch) {
            vuint factor =
                pass.factors[patch.first + v].factors[form.has_halves ? 2 * g + part : g];
            vuint run = runs[at];
            dots[at] += DOT_IS_NARROW ? vec_dot_pairs(run, factor) : run * factor;
        }
    }
}

INLINE void finish_span_256(struct form form, struct pass pass, struct patch patch,
                            const vuint dots[N_RUNS])
{
    vuint biases[N_RUNS] = {0};
    size_t n_pairs = form.has_six_bits ? 0 : INFER_SPAN_GROUPS / (form.has_halves ? 1 : 2);
    for (size_t i = 0; i < n_pairs; i++) {
        FOR_PATCH (patch) {
            uint32_t sums = form.has_halves ? pass.tokens[t].half_sums[i] : pass.tokens[t].sums[i];
            biases[at] +=
                vec_dot_pairs(pass.factors[patch.first + v].biases[i], vec_splat_bits(sums));
        }
    }
    FOR_PATCH (patch) {
        const struct factors *weights = &pass.factors[patch.first + v];
        vuint dot = dots[at], bias = biases[at];
        vfloat x = vec_float(form.has_minimum ? dot : dot - bias) * weights->scale;
        if (form.has_minimum)
            x = vec_fma(vec_float(bias), weights->minimum, x);
        float *sums = sums_of(pass, patch, v, t);
        vec_store(sums, vec_fma(x, vec_splat(pass.tokens[t].scales[0]), vec_load(sums)));
    }
}

/* The CPU's own prefetcher runs ahead of us, and does best if we stay close behind it. But
 * patches of four tokens may take turns among the panels, which it follows less well. */
INLINE void prefetch_group(struct pass pass, struct patch patch, size_t g)
{
    size_t ahead = patch.n_tokens < 4 ? 768 : 2560;
    const uint8_t *group = source_of(pass, patch.first).span + g * pass.group_bytes;
    UNROLL
    for (size_t panel = 0; panel < patch.n_vectors * LANES / INFER_PANEL_ROWS; panel++) {
        UNROLL
        for (size_t line = 0; line < pass.group_bytes; line += 64)
            __builtin_prefetch(group + panel * pass.panel_gap + ahead + line);
    }
}

/* All the rows of a pass, for its first n_tokens. */
INLINE void multiply_patches(struct form form, struct reader reader, struct pass pass,
                             size_t n_tokens)
{
    size_t n_vectors = FAVOURS_SPEED ? GGUF_MIN(TILE_VECTORS, N_RUNS / n_tokens) : 2;
    for (size_t first = 0; first < TILE_VECTORS; first += n_vectors) {
        struct patch patch = {first, n_vectors, n_tokens};
        vuint dots[N_RUNS] = {0};
        for (size_t g = 0; g < pass.n_groups; g++) {
            prefetch_group(pass, patch, g);
            if (form.format == INFER_Q8_256)
                add_group_256(form, reader, pass, patch, g, dots);
            else
                add_group_32(form, reader, pass, patch, g);
        }
        if (form.format == INFER_Q8_256)
            finish_span_256(form, pass, patch, dots);
    }
}

/* Take the first 4, 2 or 1 of n_tokens off the pass, and return how many. */
INLINE size_t multiply_some(struct form form, struct reader reader, struct pass *pass,
                            size_t n_tokens)
{
    size_t n = !FAVOURS_SPEED ? 1 : n_tokens >= 4 ? 4 : n_tokens >= 2 ? 2 : 1;
    if (n == 4)
        multiply_patches(form, reader, *pass, 4);
    else if (n == 2)
        multiply_patches(form, reader, *pass, 2);
    else
        multiply_patches(form, reader, *pass, 1);
    pass->tokens += n;
    pass->sums += n * INFER_TILE_ROWS;
    return n;
}

/* The next span of `packed` is fetched a little at a time, while the tokens go by. */
INLINE void multiply_expanded(struct form form, const struct pass *packed,
                              const struct expanded *expanded, size_t n_tokens)
{
    struct reader reader = {codes_expanded, .scale = scale_expanded};
    struct pass pass = *packed;
    size_t span_bytes = pass.n_groups * pass.group_bytes;
    size_t step = gguf_round_up(EXPANDED_TOKENS * span_bytes / n_tokens + 1, 64), n_fetched = 0;
    pass.weights = (const uint8_t *)expanded;
    pass.panel_gap = INFER_SPAN_GROUPS * sizeof *expanded;
    pass.group_bytes = 0;
    while (n_tokens > 0) {
        for (size_t end = GGUF_MIN(n_fetched + step, span_bytes); n_fetched < end;
             n_fetched += 64) {
            for (size_t panel = 0; panel < INFER_TILE_PANELS; panel++)
                __builtin_prefetch(
                    packed->weights + panel * packed->panel_gap + span_bytes + n_fetched, 0, 2);
        }
        n_tokens -= multiply_some(form, reader, &pass, GGUF_MIN(n_tokens, EXPANDED_TOKENS));
    }
}

INLINE void expand_span(struct form form, struct reader reader, struct pass pass,
                        struct expanded *out)
{
    for (size_t v = 0; v < TILE_VECTORS; v++, out += INFER_SPAN_GROUPS) {
        for (size_t g = 0; g < pass.n_groups; g++) {
            UNROLL
            for (unsigned i = 0; i < 8; i++)
                out[g].codes[i] = reader.codes(source_of(pass, v), g, i);
            if (form.format != INFER_Q8_256)
                out[g].scale = reader.scale(source_of(pass, v), g);
        }
    }
}

typedef void expanded_fn(const struct pass *packed, const struct expanded *expanded,
                         size_t n_tokens);

INLINE void multiply_tile(struct form form, expanded_fn *multiply_many, struct reader reader,
                          size_t span_bytes, struct infer_tile tile)
{
    struct expanded expanded[TILE_VECTORS * INFER_SPAN_GROUPS];
    struct factors factors[TILE_VECTORS];
    memset(tile.sums, 0, tile.n_tokens * INFER_TILE_ROWS * sizeof *tile.sums);
    for (size_t span = 0; span * INFER_SPAN < tile.width; span++) {
        size_t n_columns = GGUF_MIN(tile.width - span * INFER_SPAN, INFER_SPAN);
        struct pass pass = {
            .weights = tile.weights + span * INFER_PANEL_ROWS * span_bytes,
            .panel_gap = tile.panel_gap,
            .group_bytes = INFER_PANEL_ROWS * span_bytes / INFER_SPAN_GROUPS,
            .factors = factors,
            .n_groups = form.format == INFER_Q8_256 ? INFER_SPAN_GROUPS : n_columns / INFER_GROUP,
            .tokens = tile.spans + span * tile.n_tokens,
            .sums = tile.sums,
        };
        for (size_t v = 0; form.format == INFER_Q8_256 && v < TILE_VECTORS; v++)
            reader.factors(source_of(pass, v), &factors[v]);
        if (tile.n_tokens > (FAVOURS_SPEED ? FEW_TOKENS : 1)) {
            struct pass copy = pass; /* so that `pass` can stay in registers */
            expand_span(form, reader, pass, expanded);
            multiply_many(&copy, expanded, tile.n_tokens);
        } else {
            for (size_t n_left = tile.n_tokens; n_left > 0;)
                n_left -= multiply_some(form, reader, &pass, n_left);
        }
    }
}

#define DEFINE_FORM(name, ...)                                                                     \
    static const struct form form_##name = {__VA_ARGS__};                                          \
    static __attribute__((noinline)) void expanded_##name(                                         \
        const struct pass *packed, const struct expanded *bytes, size_t n_tokens)                  \
    {                                                                                              \
        multiply_expanded(form_##name, packed, bytes, n_tokens);                                   \
    }

DEFINE_FORM(offset_8, INFER_Q8_32, .offset = INFER_TIMES_MINUS_8)
DEFINE_FORM(offset_16, INFER_Q8_32, .has_five_bits = true, .offset = INFER_TIMES_MINUS_16)
DEFINE_FORM(minimum, INFER_Q8_32, .has_minimum = true, .offset = INFER_TIMES_1)
DEFINE_FORM(minimum_5, INFER_Q8_32, .has_minimum = true, .has_five_bits = true,
            .offset = INFER_TIMES_1)
DEFINE_FORM(bounded, .format = INFER_Q8_32_BOUNDED)
DEFINE_FORM(k_minimum, INFER_Q8_256, .has_minimum = true)
DEFINE_FORM(k_minimum_5, INFER_Q8_256, .has_minimum = true, .has_five_bits = true)
DEFINE_FORM(halves_6, INFER_Q8_256, .has_halves = true, .has_six_bits = true)
DEFINE_FORM(halves, INFER_Q8_256, .has_halves = true)
DEFINE_FORM(halves_minimum, INFER_Q8_256, .has_minimum = true, .has_halves = true)

/* span_bytes are those of one row, and `kind` is scale or factors. */
#define DEFINE_TILE(name, form, kind, span_bytes)                                                  \
    static void tile_##name(const struct infer_tile *tile)                                         \
    {                                                                                              \
        struct reader reader = {codes_##name, .kind = kind##_##name};                              \
        multiply_tile(form_##form, expanded_##form, reader, span_bytes, *tile);                    \
    }

DEFINE_TILE(q4_0, offset_8, scale, 8 * 18)
DEFINE_TILE(q4_1, minimum, scale, 8 * 20)
DEFINE_TILE(q5_0, offset_16, scale, 8 * 22)
DEFINE_TILE(q5_1, minimum_5, scale, 8 * 24)
DEFINE_TILE(q8_0, bounded, scale, 8 * 34)
DEFINE_TILE(iq4_nl, bounded, scale, 8 * 18)
DEFINE_TILE(iq4_xs, bounded, scale, 136)
DEFINE_TILE(mxfp4, offset_16, scale, 8 * 17)
DEFINE_TILE(q2_k, halves_minimum, factors, 84)
DEFINE_TILE(q3_k, halves, factors, 110)
DEFINE_TILE(q4_k, k_minimum, factors, 144)
DEFINE_TILE(q5_k, k_minimum_5, factors, 176)
DEFINE_TILE(q6_k, halves_6, factors, 210)
