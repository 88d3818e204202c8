/* Products of quantised weights and quantised activations, a span of columns at a time.
 *
 * A few tokens wait on memory, so they unpack the weights in registers as they go. For more, a span
 * is expanded to bytes in the first-level cache once. Both ways run the loop of patch.inc, so a
 * token's arithmetic cannot depend on its company. */

#define FEW_TOKENS (LANES == 16 ? 6 : 8)
/* A patch that is about square takes the fewest loads for its products. */
#define PATCH_VECTORS 4
#define PATCH_TOKENS (N_REGISTERS > 16 ? 3 : 2)

/* How a type is stored and unpacked. */
struct blocks {
    size_t n_elems;
    size_t n_bytes;
    /* Unpacking takes so long that even a single token waits for it rather than for memory. */
    bool is_costly;
    /* For a codebook type; see points.inc. */
    const struct infer_codebook *codebook;
    indices_fn *indices;
    unsigned n_pairs; /* of indices in a group */
};

/* Take the first few of n_tokens off the pass, and return how many. Where the weights are still to
 * be unpacked, sharing that among more tokens is worth more loads. */
INLINE size_t multiply_some(struct infer_q8_format form, struct reader reader, struct pass *pass,
                            size_t n_tokens)
{
    size_t n = 1;
    if (!FAVOURS_SPEED)
        multiply_patches(form, reader, *pass, 2, 1);
    else if (reader.codes && n_tokens >= 4)
        multiply_patches(form, reader, *pass, N_REGISTERS > 16 && !form.has_halves ? 4 : 2, n = 4);
    else if (!reader.codes && PATCH_TOKENS == 3 && n_tokens >= 3)
        multiply_patches(form, reader, *pass, PATCH_VECTORS, n = 3);
    else if (n_tokens >= 2)
        multiply_patches(form, reader, *pass, PATCH_VECTORS, n = 2);
    else
        multiply_patches(form, reader, *pass, GGUF_MIN(pass->n_panels * PANEL_VECTORS, 8), 1);
    pass->tokens += n;
    pass->sums += n * INFER_TILE_ROWS;
    return n;
}

/* The next span of weights is fetched a little at a time, while the tokens go by. */
INLINE void multiply_expanded(struct infer_q8_format form, struct pass pass, size_t n_tokens)
{
    pass.n_panels = EXPANDED_PANELS; /* as it was, but now a constant */
    size_t span_bytes = pass.n_groups * pass.group_bytes;
    size_t step = gguf_round_up(PATCH_TOKENS * span_bytes / n_tokens + 1, 64), n_fetched = 0;
    while (n_tokens > 0) {
        n_fetched = prefetch_panels(pass.weights + span_bytes, pass.panel_gap, pass.n_panels,
                                    n_fetched, GGUF_MIN(n_fetched + step, span_bytes));
        n_tokens -= multiply_some(form, (struct reader){0}, &pass, n_tokens);
    }
}

/* Unrolled, so that the parts share the unpacking of their block. */
INLINE void expand_scales(struct infer_q8_format form, struct reader reader, struct pass pass,
                          size_t v, struct expanded *restrict out)
{
    UNROLL
    for (size_t part = 0; part < INFER_SPAN_GROUPS * n_parts_of(form); part++) {
        if (part == pass.n_groups * n_parts_of(form))
            break;
        struct scale scale = reader.scale(source_of(pass, v), part);
        if (widens_by_factors(form))
            out->factors[part][v] = (scale.factor & 0xffff) | scale.factor << 16;
        else if (form.has_factors)
            scale.scale *= vec_float(scale.factor);
        if (part == 0 || !widens_by_factors(form))
            out->scales[part][v] = scale.scale;
        if (form.offset == 0)
            out->minima[part][v] = scale.minimum;
    }
}

INLINE void expand_points(struct blocks blocks, struct source source, vuint *restrict out)
{
    UNROLL
    for (unsigned k = 0; k < blocks.n_pairs * INFER_SPAN_GROUPS; k++)
        out[k] = blocks.indices(source, k / blocks.n_pairs, k % blocks.n_pairs);
    look_up_points(blocks.codebook, out, blocks.n_pairs * INFER_SPAN_GROUPS);
}

INLINE void expand_group(struct reader reader, struct pass pass, size_t v, size_t g)
{
    vuint codes[8]; /* all before any is stored, so that the steps share their loads */
    UNROLL
    for (unsigned i = 0; i < 8; i++)
        codes[i] = reader.codes(source_of(pass, v), g, i);
    UNROLL
    for (unsigned i = 0; i < 8; i++)
        pass.expanded->codes[g][i][v] = codes[i];
}

INLINE void expand_codes(struct reader reader, struct blocks blocks, struct pass pass, size_t v)
{
    if (blocks.is_costly) {
        UNROLL
        for (size_t g = 0; g < INFER_SPAN_GROUPS; g++)
            expand_group(reader, pass, v, g);
    } else {
        for (size_t g = 0; g < pass.n_groups; g++)
            expand_group(reader, pass, v, g);
    }
}

typedef void expanded_fn(const struct pass *pass, size_t n_tokens);

/* Without `multiply_many`, the weights are not expanded. */
INLINE void multiply_span(struct infer_q8_format form, expanded_fn *multiply_many,
                          struct reader reader, struct blocks blocks, struct pass pass,
                          size_t n_tokens)
{
    bool shares_scales = blocks.n_elems > INFER_GROUP;
    for (size_t v = 0; (multiply_many || shares_scales) && v < pass.n_panels * PANEL_VECTORS; v++) {
        expand_scales(form, reader, pass, v, pass.expanded);
        if (blocks.codebook)
            expand_points(blocks, source_of(pass, v), pass.expanded->points[v]);
    }
    struct reader direct = {reader.codes, shares_scales ? NULL : reader.scale};
    if (multiply_many) {
        for (size_t v = 0; v < pass.n_panels * PANEL_VECTORS; v++)
            expand_codes(reader, blocks, pass, v);
        struct pass copy = pass; /* so that `pass` can stay in registers */
        multiply_many(&copy, n_tokens);
    } else if (blocks.is_costly) {
        multiply_patches(form, direct, pass, 1, 1);
    } else {
        while (n_tokens > 0)
            n_tokens -= multiply_some(form, direct, &pass, n_tokens);
    }
}

INLINE void multiply_panels(struct infer_q8_format form, expanded_fn *multiply_many,
                            struct reader reader, struct blocks blocks, struct infer_tile tile,
                            size_t first, size_t n_panels)
{
    struct expanded expanded;
    size_t span_bytes = INFER_PANEL_ROWS * INFER_SPAN / blocks.n_elems * blocks.n_bytes;
    for (size_t span = 0; span * INFER_SPAN < tile.width; span++) {
        size_t n_columns = GGUF_MIN(tile.width - span * INFER_SPAN, INFER_SPAN);
        struct pass pass = {
            .weights = tile.weights + first * tile.panel_gap + span * span_bytes,
            .n_panels = n_panels,
            .panel_gap = tile.panel_gap,
            .group_bytes = span_bytes / INFER_SPAN_GROUPS,
            .expanded = &expanded,
            .n_groups = (blocks.n_elems == INFER_SPAN ? INFER_SPAN : n_columns) / INFER_GROUP,
            .tokens = (const struct infer_span *)tile.tokens + span * tile.n_tokens,
            .sums = tile.sums + first * INFER_PANEL_ROWS,
        };
        multiply_span(form, multiply_many, reader, blocks, pass, tile.n_tokens);
    }
}

INLINE void multiply_tile(struct infer_q8_format form, expanded_fn *multiply_many,
                          struct reader reader, struct blocks blocks, struct infer_tile tile)
{
    size_t most_direct = FAVOURS_SPEED ? (blocks.is_costly ? 1 : FEW_TOKENS) : !blocks.is_costly;
    memset(tile.sums, 0, tile.n_tokens * INFER_TILE_ROWS * sizeof *tile.sums);
    if (most_direct > 0 && tile.n_tokens <= most_direct) {
        multiply_panels(form, NULL, reader, blocks, tile, 0, INFER_TILE_PANELS);
        return;
    }
    for (size_t first = 0; first < INFER_TILE_PANELS; first += EXPANDED_PANELS)
        multiply_panels(form, multiply_many, reader, blocks, tile, first, EXPANDED_PANELS);
}

/* A form is a format, and the loop that its types share. Their offsets may differ from its own,
 * within what has_narrow_starts allows. */
#define DEFINE_FORM(name, offset, n_run_steps, has_halves, has_factors)                            \
    enum {                                                                                         \
        name##_n_run_steps = (n_run_steps),                                                        \
        name##_has_halves = (has_halves),                                                          \
        name##_has_factors = (has_factors)                                                         \
    };                                                                                             \
    static                                                                                         \
        __attribute__((noinline)) void expanded_##name(const struct pass *pass, size_t n_tokens)   \
    {                                                                                              \
        multiply_expanded((struct infer_q8_format){offset, n_run_steps, has_halves, has_factors},  \
                          *pass, n_tokens);                                                        \
    }

/* Codes of up to 4 bits are small, of 5 medium, and of more large. */
DEFINE_FORM(small, 8, 8, false, false)
DEFINE_FORM(medium, 16, 4, false, false)
DEFINE_FORM(large, INFER_BYTE_OFFSET, 4, false, false)
DEFINE_FORM(halves, 16, 4, true, false)
DEFINE_FORM(minimum, 0, 8, false, false)
DEFINE_FORM(minimum_5, 0, 4, false, false)
DEFINE_FORM(factors, 16, 8, false, true)
DEFINE_FORM(factors_large, INFER_BYTE_OFFSET, 4, false, true)
DEFINE_FORM(factors_halves, 16, 4, true, true)
DEFINE_FORM(factors_minimum, 0, 8, false, true)
DEFINE_FORM(factors_minimum_5, 0, 4, false, true)
DEFINE_FORM(factors_minimum_halves, 0, 4, true, true)

/* The last arguments are fields of a struct blocks. */
#define DEFINE_TILE(name, form, offset, elems, bytes, ...)                                         \
    static const struct infer_q8_format format_##name = {offset, form##_n_run_steps,               \
                                                         form##_has_halves, form##_has_factors};   \
    static void tile_##name(const struct infer_tile *tile)                                         \
    {                                                                                              \
        multiply_tile(format_##name, expanded_##form, (struct reader){codes_##name, scale_##name}, \
                      (struct blocks){.n_elems = (elems), .n_bytes = (bytes), __VA_ARGS__},        \
                      *tile);                                                                      \
    }

#define DEFINE_CODEBOOK_TILE(name, form, offset, bytes, book, pairs)                               \
    DEFINE_TILE(name, form, offset, 256, bytes, .is_costly = true, &infer_codebook_##book,         \
                indices_##name, pairs)

DEFINE_TILE(q4_0, small, 8, 32, 18)
DEFINE_TILE(q4_1, minimum, 0, 32, 20)
DEFINE_TILE(q5_0, medium, 16, 32, 22)
DEFINE_TILE(q5_1, minimum_5, 0, 32, 24)
DEFINE_TILE(q8_0, large, INFER_BYTE_OFFSET, 32, 34)
DEFINE_TILE(iq4_nl, large, INFER_BYTE_OFFSET, 32, 18)
DEFINE_TILE(iq4_xs, factors_large, INFER_BYTE_OFFSET, 256, 136)
DEFINE_TILE(mxfp4, medium, 16, 32, 17)
DEFINE_TILE(nvfp4, halves, 16, 64, 36)
DEFINE_TILE(q1_0, small, 1, 128, 18)
DEFINE_TILE(q2_0, small, 1, 64, 18)
DEFINE_TILE(tq1_0, small, 1, 256, 54, .is_costly = true)
DEFINE_TILE(tq2_0, small, 1, 256, 66)
DEFINE_TILE(q2_k, factors_minimum_halves, 0, 256, 84)
DEFINE_TILE(q3_k, factors_halves, 4, 256, 110)
DEFINE_TILE(q4_k, factors_minimum, 0, 256, 144)
DEFINE_TILE(q5_k, factors_minimum_5, 0, 256, 176)
DEFINE_TILE(q6_k, factors_halves, 32, 256, 210)
DEFINE_CODEBOOK_TILE(iq1_s, factors, 16, 50, iq1, 2)
DEFINE_CODEBOOK_TILE(iq1_m, factors_halves, 16, 56, iq1, 2)
DEFINE_CODEBOOK_TILE(iq2_xxs, factors, IQ2_OFFSET, 66, iq2_xxs, 2)
DEFINE_CODEBOOK_TILE(iq2_xs, factors_halves, IQ2_OFFSET, 74, iq2_xs, 2)
DEFINE_CODEBOOK_TILE(iq2_s, factors_halves, IQ2_OFFSET, 82, iq2_s, 2)
DEFINE_CODEBOOK_TILE(iq3_xxs, factors, IQ3_XXS_OFFSET, 98, iq3_xxs, 4)
DEFINE_CODEBOOK_TILE(iq3_s, factors, 16, 110, iq3_s, 4)
