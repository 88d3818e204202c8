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
#define EXPANDED_TOKENS (TILE_VECTORS == 2 ? 6 : 2)
#define MAX_RUNS GGUF_MAX(N_RUNS, 2 * EXPANDED_TOKENS)

/* The arithmetic that a family of types shares. Their offsets may differ, up to the format's. */
struct form {
    struct infer_q8_format format;
    bool has_five_bits; /* or more, so a 16-bit sum holds only half a group */
};

/* Where weights come from. With no `scale`, the scales of the span have been read beforehand. */
struct reader {
    codes_fn *codes;
    scale_fn *scale;
};

/* The scales of a span, and its codes as whole vectors. */
struct expanded {
    struct scale scales[2 * INFER_SPAN_GROUPS][TILE_VECTORS];
    vuint codes[INFER_SPAN_GROUPS][8][TILE_VECTORS];
};

/* One span of a tile, and some tokens. */
struct pass {
    const uint8_t *weights; /* the first panel */
    size_t panel_gap;
    size_t group_bytes; /* of a panel */
    struct expanded *expanded;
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
    size_t row = vector * LANES;
    return (struct source){pass.weights + row / INFER_PANEL_ROWS * pass.panel_gap, pass.panel_gap,
                           row % INFER_PANEL_ROWS};
}

INLINE unsigned n_parts_of(struct form form)
{
    return form.format.has_halves ? 2 : 1;
}

/* Add steps `from` up to `to` of a group to the runs. */
INLINE void run_steps(struct reader reader, struct pass pass, struct patch patch, size_t g,
                      unsigned from, unsigned to, vuint runs[MAX_RUNS])
{
    UNROLL
    for (unsigned i = from; i < to; i++) {
        vuint weights[MAX_RUNS], tokens[MAX_RUNS];
        FOR_PATCH (patch) {
            if (t == 0) {
                weights[v] = reader.codes ? reader.codes(source_of(pass, patch.first + v), g, i)
                                          : pass.expanded->codes[g][i][patch.first + v];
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

/* The integer sums over a part of a group, as floats that are ROUNDER too high. */
INLINE void sum_part(struct form form, struct reader reader, struct pass pass, struct patch patch,
                     size_t g, unsigned part, vuint dots[MAX_RUNS])
{
    unsigned first = 4 * part, end = first + 8 / n_parts_of(form);
    unsigned n_steps = form.has_five_bits ? 4 : end - first;
    bool has_starts = form.format.offset != 0 && !has_narrow_starts(form.format);
    vuint runs[MAX_RUNS];
    UNROLL
    for (unsigned i = first; DOT_IS_NARROW && i < end; i += n_steps) {
        FOR_PATCH (patch)
            runs[at] = vec_splat_bits(has_narrow_starts(form.format) ? pass.tokens[t].starts[g][i / 4] : 0);
        run_steps(reader, pass, patch, g, i, i + n_steps, runs);
        FOR_PATCH (patch) {
            vuint widened = vec_dot_pairs(runs[at], vec_splat_bits(0x10001));
            dots[at] = i == first ? widened : dots[at] + widened;
        }
    }
    FOR_PATCH (patch) {
        vuint start = vec_splat_bits(has_starts ? pass.tokens[t].starts[g][part] : ROUNDER_BITS);
        dots[at] = DOT_IS_NARROW ? dots[at] + start : start;
    }
    if (!DOT_IS_NARROW)
        run_steps(reader, pass, patch, g, first, end, dots);
}

INLINE float *sums_of(struct pass pass, struct patch patch, size_t v, size_t t)
{
    return pass.sums + t * INFER_TILE_ROWS + (patch.first + v) * LANES;
}

/* Whether the float sums of a patch fit in registers beside its runs. */
#define HOLDS_SUMS (N_REGISTERS > 16)

INLINE void add_part(struct form form, struct reader reader, struct pass pass, struct patch patch,
                     size_t g, unsigned part, vfloat sums[MAX_RUNS])
{
    vuint dots[MAX_RUNS];
    sum_part(form, reader, pass, patch, g, part, dots);
    struct scale weights[MAX_RUNS];
    size_t index = g * n_parts_of(form) + part;
    FOR_PATCH (patch) {
        const struct infer_span *token = &pass.tokens[t];
        if (t == 0)
            weights[v] = reader.scale ? reader.scale(source_of(pass, patch.first + v), index)
                                      : pass.expanded->scales[index][patch.first + v];
        /* The two are equal, but the first needs a multiply-add that is really fused. */
        vfloat x = FAVOURS_SPEED ? vec_fma((vfloat)dots[at], vec_splat(token->scales[g]), vec_splat(token->unbiases[g]))
                                 : ((vfloat)dots[at] - ROUNDER) * token->scales[g];
        vfloat sum = HOLDS_SUMS ? sums[at] : vec_load(sums_of(pass, patch, v, t));
        if (form.format.offset == 0)
            sum = vec_fma(vec_splat(token->totals[g][part]), weights[v].minimum, sum);
        sums[at] = vec_fma(x, weights[v].scale, sum);
        PIN(sums[at]);
        if (!HOLDS_SUMS)
            vec_store(sums_of(pass, patch, v, t), sums[at]);
    }
    FORGET_LOADS();
}

#ifndef AHEAD
#define AHEAD 768
#endif
/* The CPU's own prefetcher runs ahead of us, and does best if we stay close behind it. But
 * patches of four tokens may take turns among the panels, which it follows less well. */
INLINE void prefetch_group(struct pass pass, struct patch patch, size_t g)
{
    size_t ahead = patch.n_tokens < 4 ? AHEAD : 2560;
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
    size_t n_vectors = FAVOURS_SPEED ? GGUF_MIN(TILE_VECTORS, GGUF_MAX(2, N_RUNS / n_tokens)) : 2;
    for (size_t first = 0; first < TILE_VECTORS; first += n_vectors) {
        struct patch patch = {first, n_vectors, n_tokens};
        vfloat sums[MAX_RUNS];
        FOR_PATCH (patch)
            sums[at] = vec_load(sums_of(pass, patch, v, t));
        for (size_t g = 0; g < pass.n_groups; g++) {
            if (reader.codes)
                prefetch_group(pass, patch, g);
            UNROLL
            for (unsigned part = 0; part < n_parts_of(form); part++)
                add_part(form, reader, pass, patch, g, part, sums);
        }
        FOR_PATCH (patch)
            if (HOLDS_SUMS)
                vec_store(sums_of(pass, patch, v, t), sums[at]);
    }
}

/* Take the first `most`, 4, 2 or 1 of n_tokens off the pass, and return how many. */
INLINE size_t multiply_some(struct form form, struct reader reader, struct pass *pass,
                            size_t n_tokens, size_t most)
{
    size_t n = 1;
    if (FAVOURS_SPEED && most > 4 && n_tokens >= most)
        multiply_patches(form, reader, *pass, n = most);
    else if (FAVOURS_SPEED && most >= 4 && n_tokens >= 4)
        multiply_patches(form, reader, *pass, n = 4);
    else if (FAVOURS_SPEED && n_tokens >= 2)
        multiply_patches(form, reader, *pass, n = 2);
    else
        multiply_patches(form, reader, *pass, 1);
    pass->tokens += n;
    pass->sums += n * INFER_TILE_ROWS;
    return n;
}

/* Fetch some bytes of each panel into the second-level cache, and return where that ended. */
INLINE size_t prefetch_panels(const uint8_t *first, size_t panel_gap, size_t from, size_t to)
{
    for (; from < to; from += 64)
        for (size_t panel = 0; panel < INFER_TILE_PANELS; panel++)
            __builtin_prefetch(first + panel * panel_gap + from, 0, 2);
    return from;
}

/* The next span of weights is fetched a little at a time, while the tokens go by. */
INLINE void multiply_expanded(struct form form, struct pass pass, size_t n_tokens)
{
    size_t span_bytes = n_tokens > FEW_TOKENS ? pass.n_groups * pass.group_bytes : 0;
    size_t step = gguf_round_up(EXPANDED_TOKENS * span_bytes / n_tokens + 1, 64), n_fetched = 0;
    while (n_tokens > 0) {
        n_fetched = prefetch_panels(pass.weights + span_bytes, pass.panel_gap, n_fetched,
                                    GGUF_MIN(n_fetched + step, span_bytes));
        n_tokens -= multiply_some(form, (struct reader){0}, &pass, n_tokens, EXPANDED_TOKENS);
    }
}

/* Unrolled, so that the parts share the unpacking of their block. */
INLINE void expand_scales(struct form form, struct reader reader, struct pass pass,
                          struct expanded *restrict out)
{
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        UNROLL
        for (size_t part = 0; part < INFER_SPAN_GROUPS * n_parts_of(form); part++) {
            if (part == pass.n_groups * n_parts_of(form))
                break;
            struct scale scale = reader.scale(source_of(pass, v), part);
            out->scales[part][v].scale = scale.scale;
            if (form.format.offset == 0)
                out->scales[part][v].minimum = scale.minimum;
        }
    }
}

INLINE void expand_group(struct reader reader, struct pass pass, size_t v, size_t g)
{
    vuint codes[8]; /* all before any is stored, so that the steps share their loads and lookups */
    UNROLL
    for (unsigned i = 0; i < 8; i++)
        codes[i] = reader.codes(source_of(pass, v), g, i);
    UNROLL
    for (unsigned i = 0; i < 8; i++)
        pass.expanded->codes[g][i][v] = codes[i];
}

/* How a type is stored and unpacked. */
struct blocks {
    size_t n_elems;
    size_t n_bytes;
    bool is_costly; /* to unpack, so that even a single token waits for that and not for memory */
};

typedef void expanded_fn(const struct pass *pass, size_t n_tokens);

INLINE void multiply_span(struct form form, expanded_fn *multiply_many, struct reader reader,
                          struct blocks blocks, struct pass pass, size_t n_tokens)
{
    bool expands = blocks.is_costly || n_tokens > (FAVOURS_SPEED ? FEW_TOKENS : 1);
    if (expands || blocks.n_elems > INFER_GROUP)
        expand_scales(form, reader, pass, pass.expanded);
    if (!expands) {
        struct reader direct = {reader.codes, blocks.n_elems > INFER_GROUP ? NULL : reader.scale};
        while (n_tokens > 0)
            n_tokens -= multiply_some(form, direct, &pass, n_tokens, 4);
        return;
    }
    for (size_t v = 0; v < TILE_VECTORS; v++) {
        if (blocks.is_costly) {
            UNROLL
            for (size_t g = 0; g < INFER_SPAN_GROUPS; g++) {
                prefetch_group(pass, (struct patch){v, 1, 4}, g);
                expand_group(reader, pass, v, g);
            }
        } else {
            for (size_t g = 0; g < pass.n_groups; g++)
                expand_group(reader, pass, v, g);
        }
    }
    struct pass copy = pass; /* so that `pass` can stay in registers */
    multiply_many(&copy, n_tokens);
}

INLINE void multiply_tile(struct form form, expanded_fn *multiply_many, struct reader reader,
                          struct blocks blocks, struct infer_tile tile)
{
    struct expanded expanded;
    size_t span_bytes = INFER_PANEL_ROWS * INFER_SPAN / blocks.n_elems * blocks.n_bytes;
    memset(tile.sums, 0, tile.n_tokens * INFER_TILE_ROWS * sizeof *tile.sums);
    for (size_t span = 0; span * INFER_SPAN < tile.width; span++) {
        size_t n_columns = GGUF_MIN(tile.width - span * INFER_SPAN, INFER_SPAN);
        struct pass pass = {
            .weights = tile.weights + span * span_bytes,
            .panel_gap = tile.panel_gap,
            .group_bytes = span_bytes / INFER_SPAN_GROUPS,
            .expanded = &expanded,
            .n_groups = (blocks.n_elems == INFER_SPAN ? INFER_SPAN : n_columns) / INFER_GROUP,
            .tokens = (const struct infer_span *)tile.tokens + span * tile.n_tokens,
            .sums = tile.sums,
        };
        multiply_span(form, multiply_many, reader, blocks, pass, tile.n_tokens);
    }
}

#define DEFINE_FORM(name, offset, has_halves, has_five_bits)    \
    enum { name##_has_halves = (has_halves) }; \
    static const struct form form_##name = {{offset, has_halves}, has_five_bits};                                          \
    static __attribute__((noinline)) void expanded_##name(const struct pass *pass, size_t n_tokens) \
    {                                                                                              \
        multiply_expanded(form_##name, *pass, n_tokens);                                   \
    }

DEFINE_FORM(small, 8, false, false)
DEFINE_FORM(medium, 16, false, true)
DEFINE_FORM(large, INFER_BYTE_OFFSET, false, true)
DEFINE_FORM(medium_halves, 16, true, true)
DEFINE_FORM(large_halves, INFER_BYTE_OFFSET, true, true)
DEFINE_FORM(minimum, 0, false, false)
DEFINE_FORM(minimum_5, 0, false, true)
DEFINE_FORM(minimum_halves, 0, true, false)

/* The last arguments are a struct blocks. */
#define DEFINE_TILE(name, form, offset, ...)                                                       \
    static const struct infer_q8_format format_##name = {offset, form##_has_halves};   \
    static void tile_##name(const struct infer_tile *tile)                                         \
    {                                                                                              \
        multiply_tile(form_##form, expanded_##form, (struct reader){codes_##name, scale_##name},   \
                      (struct blocks){__VA_ARGS__}, *tile);                                        \
    }

DEFINE_TILE(q4_0, small, 8, 32, 18, false)
DEFINE_TILE(q4_1, minimum, 0, 32, 20, false)
DEFINE_TILE(q5_0, medium, 16, 32, 22, false)
DEFINE_TILE(q5_1, minimum_5, 0, 32, 24, false)
DEFINE_TILE(q8_0, large, INFER_BYTE_OFFSET, 32, 34, false)
DEFINE_TILE(iq4_nl, large, INFER_BYTE_OFFSET, 32, 18, false)
DEFINE_TILE(iq4_xs, large, INFER_BYTE_OFFSET, 256, 136, false)
DEFINE_TILE(mxfp4, medium, 16, 32, 17, false)
DEFINE_TILE(nvfp4, medium_halves, 16, 64, 36, false)
DEFINE_TILE(q1_0, small, 1, 128, 18, false)
DEFINE_TILE(q2_0, small, 1, 64, 18, false)
DEFINE_TILE(tq1_0, small, 1, 256, 54, true)
DEFINE_TILE(tq2_0, small, 1, 256, 66, false)
DEFINE_TILE(q2_k, minimum_halves, 0, 256, 84, false)
DEFINE_TILE(q3_k, medium_halves, 4, 256, 110, false)
DEFINE_TILE(q4_k, minimum, 0, 256, 144, false)
DEFINE_TILE(q5_k, minimum_5, 0, 256, 176, false)
DEFINE_TILE(q6_k, large_halves, 32, 256, 210, false)
DEFINE_TILE(iq1_s, medium, 16, 256, 50, true)
DEFINE_TILE(iq1_m, medium_halves, 16, 256, 56, true)
DEFINE_TILE(iq2_xxs, large, INFER_BYTE_OFFSET, 256, 66, true)
DEFINE_TILE(iq2_xs, large_halves, INFER_BYTE_OFFSET, 256, 74, true)
DEFINE_TILE(iq2_s, large_halves, INFER_BYTE_OFFSET, 256, 82, true)
DEFINE_TILE(iq3_xxs, large, INFER_BYTE_OFFSET, 256, 98, true)
DEFINE_TILE(iq3_s, medium, 16, 256, 110, true)
