/* The inner loop of integer products: some vectors of rows times some tokens, over one span.
 *
 * With weights d * (q - offset) and activations s * c, a group adds to its row's sum
 *
 *   d * s * (sum of q * c  -  offset * sum of c)
 *
 * Only the first sum is left for this loop, in integers; the second came with the activations.
 * Types differ in how q and d are read (a reader) and in the arithmetic around that sum (a form). A
 * run is a sum in a register, which some CPUs keep in 16 bits and must widen before it overflows.
 */

#define PANEL_VECTORS (INFER_PANEL_ROWS / LANES)
#define TILE_VECTORS (INFER_TILE_PANELS * PANEL_VECTORS)
/* Those that are expanded at once. CPUs with narrower vectors have smaller first-level caches. */
#define EXPANDED_PANELS (LANES == 16 ? 4 : 2)
#define MAX_RUNS 16

/* Where weights come from. What is NULL comes from struct expanded. */
struct reader {
    codes_fn *codes;
    scale_fn *scale;
};

/* What has been unpacked of a span beforehand. */
struct expanded {
    vfloat scales[2 * INFER_SPAN_GROUPS][TILE_VECTORS];
    vfloat minima[2 * INFER_SPAN_GROUPS][TILE_VECTORS];
    vuint factors[2 * INFER_SPAN_GROUPS][TILE_VECTORS]; /* in both halves of a lane */
    vuint codes[INFER_SPAN_GROUPS][8][EXPANDED_PANELS * PANEL_VECTORS];
    vuint points[TILE_VECTORS][4 * INFER_SPAN_GROUPS];
    vfloat sums[MAX_RUNS]; /* of a patch with factors, if registers are too few */
};

/* One span of some panels, and some tokens. */
struct pass {
    const uint8_t *weights; /* the first panel */
    size_t n_panels;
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
    return (struct source){pass.weights + row / INFER_PANEL_ROWS * pass.panel_gap,
                           row % INFER_PANEL_ROWS, pass.expanded->points[vector]};
}

INLINE unsigned n_parts_of(struct infer_q8_format form)
{
    return form.has_halves ? 2 : 1;
}

/* A single vector leaves the registers to keep what the steps of a group have in common. */
INLINE void free_registers(struct patch patch)
{
    if (patch.n_vectors > 1)
        FORGET_LOADS();
}

/* Memory is fastest with four even streams. So wherever its own rows lie, each patch fetches its
 * share of what lies ahead in every panel, a little with each step. */
INLINE void prefetch_step(struct pass pass, struct patch patch, size_t g, unsigned i)
{
    size_t share = pass.group_bytes * patch.n_vectors / TILE_VECTORS;
    size_t n_shares = patch.first / patch.n_vectors * pass.n_groups + g;
    size_t n_lines = (share + 63) / 64 * INFER_TILE_PANELS;
    bool stays_near = STAYS_NEAR && patch.n_vectors == TILE_VECTORS;
    bool is_to_l2 = FETCHES_TO_L2 && patch.n_vectors > 1; /* a single one waits for unpacking */
    size_t distance = stays_near ? NEAR_BYTES
                      : is_to_l2 ? L2_BYTES
                                 : INFER_SPAN_GROUPS * pass.group_bytes;
    const uint8_t *ahead = pass.weights + n_shares * share + distance;
    UNROLL
    for (size_t k = n_lines * i / 8; k < n_lines * (i + 1) / 8; k++) {
        const uint8_t *line =
            ahead + k % INFER_TILE_PANELS * pass.panel_gap + k / INFER_TILE_PANELS * 64;
        if (is_to_l2)
            __builtin_prefetch(line, 0, 2);
        else
            __builtin_prefetch(line);
    }
}

/* Add steps `from` up to `to` of a group to the runs. */
INLINE void run_steps(struct reader reader, struct pass pass, struct patch patch, size_t g,
                      unsigned from, unsigned to, vuint runs[MAX_RUNS])
{
    UNROLL
    for (unsigned i = from; i < to; i++) {
        vuint weights[MAX_RUNS], tokens[MAX_RUNS];
        if (reader.codes)
            prefetch_step(pass, patch, g, i);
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
        free_registers(patch);
    }
}

/* The 16-bit sums of one run, from step `first` on. */
INLINE void sum_run(struct infer_q8_format form, struct reader reader, struct pass pass,
                    struct patch patch, size_t g, unsigned first, vuint runs[MAX_RUNS])
{
    FOR_PATCH (patch) {
        const uint32_t *starts = pass.tokens[t].starts[g] + first / 4;
        vushort start = (vushort)vec_splat_bits(starts[0]);
        if (form.n_run_steps == 8)
            start += (vushort)vec_splat_bits(starts[1]);
        runs[at] = has_narrow_starts(form) ? (vuint)start : (vuint){0};
    }
    run_steps(reader, pass, patch, g, first, first + form.n_run_steps, runs);
}
