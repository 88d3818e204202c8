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
#define NEAR_BYTES 768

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
 * share of the next span in every panel, a little with each step. AMD's prefetcher does better if
 * we stay close behind it, which a patch of all the rows can; 8 lanes are tuned for that. */
INLINE void prefetch_step(struct pass pass, struct patch patch, size_t g, unsigned i)
{
    size_t share = pass.group_bytes * patch.n_vectors / TILE_VECTORS;
    size_t n_shares = patch.first / patch.n_vectors * pass.n_groups + g;
    size_t n_lines = (share + 63) / 64 * INFER_TILE_PANELS;
    bool stays_close = LANES == 8 && patch.n_vectors == TILE_VECTORS;
    const uint8_t *ahead = pass.weights + n_shares * share +
                           (stays_close ? NEAR_BYTES : INFER_SPAN_GROUPS * pass.group_bytes);
    UNROLL
    for (size_t k = n_lines * i / 8; k < n_lines * (i + 1) / 8; k++)
        __builtin_prefetch(ahead + k % INFER_TILE_PANELS * pass.panel_gap +
                           k / INFER_TILE_PANELS * 64);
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

/* The integer sums over a part of a group, as floats that are ROUNDER too high. */
INLINE void sum_part(struct infer_q8_format form, struct reader reader, struct pass pass,
                     struct patch patch, size_t g, unsigned part, vuint dots[MAX_RUNS])
{
    unsigned first = 4 * part, end = first + 8 / n_parts_of(form);
    unsigned narrow_end = DOT_IS_NARROW ? end : first;
    UNROLL
    for (unsigned i = first; i < narrow_end; i += form.n_run_steps) {
        vuint runs[MAX_RUNS];
        sum_run(form, reader, pass, patch, g, i, runs);
        FOR_PATCH (patch) {
            vuint widened = vec_dot_pairs(runs[at], vec_splat_bits(0x10001));
            dots[at] = i == first ? widened : dots[at] + widened;
        }
    }
    bool dots_have_starts = form.offset != 0 && !has_narrow_starts(form);
    FOR_PATCH (patch) {
        vuint start =
            vec_splat_bits(dots_have_starts ? pass.tokens[t].starts[g][part] : ROUNDER_BITS);
        dots[at] = DOT_IS_NARROW ? dots[at] + start : start;
    }
    if (!DOT_IS_NARROW)
        run_steps(reader, pass, patch, g, first, end, dots);
}

/* The two are equal, but the first needs a multiply-add that is really fused. */
INLINE vfloat scale_dot(vuint dot, vfloat scale, vfloat unbias)
{
    return FAVOURS_SPEED ? vec_fma((vfloat)dot, scale, unbias) : ((vfloat)dot - ROUNDER) * scale;
}

INLINE float *sums_of(struct pass pass, struct patch patch, size_t v, size_t t)
{
    return pass.sums + t * INFER_TILE_ROWS + (patch.first + v) * LANES;
}

/* Whether the float sums of a patch fit in registers beside its runs. */
INLINE bool holds_sums(struct patch patch)
{
    return 2 * patch.n_vectors * patch.n_tokens <= N_REGISTERS * 3 / 4;
}

INLINE void add_parts(struct infer_q8_format form, struct reader reader, struct pass pass,
                      struct patch patch, size_t g, vfloat sums[MAX_RUNS])
{
    UNROLL
    for (unsigned part = 0; part < n_parts_of(form); part++) {
        vuint dots[MAX_RUNS];
        sum_part(form, reader, pass, patch, g, part, dots);
        struct scale weights[MAX_RUNS];
        vfloat scales[MAX_RUNS], unbiases[MAX_RUNS];
        size_t index = g * n_parts_of(form) + part;
        FOR_PATCH (patch) {
            if (t == 0) {
                weights[v] =
                    reader.scale
                        ? reader.scale(source_of(pass, patch.first + v), index)
                        : (struct scale){pass.expanded->scales[index][patch.first + v],
                                         .minimum = pass.expanded->minima[index][patch.first + v]};
                PIN(weights[v].scale); /* or each token would load it again */
                if (form.offset == 0)
                    PIN(weights[v].minimum);
            }
            if (v == 0) {
                scales[t] = vec_splat(pass.tokens[t].scales[g]);
                unbiases[t] = vec_splat(pass.tokens[t].unbiases[g]);
            }
            vfloat sum = holds_sums(patch) ? sums[at] : vec_load(sums_of(pass, patch, v, t));
            if (form.offset == 0)
                sum = vec_fma(vec_splat(pass.tokens[t].totals[g][part]), weights[v].minimum, sum);
            sums[at] = vec_fma(scale_dot(dots[at], scales[t], unbiases[t]), weights[v].scale, sum);
            PIN(sums[at]);
            if (!holds_sums(patch))
                vec_store(sums_of(pass, patch, v, t), sums[at]);
        }
        free_registers(patch);
    }
}

/* Here the sums are of this span alone, and lack its scale and its minima. */
INLINE void add_factored(struct infer_q8_format form, struct reader reader, struct pass pass,
                         struct patch patch, size_t g, vfloat sums[MAX_RUNS])
{
    vuint dots[MAX_RUNS];
    UNROLL
    for (unsigned i = 0; i < 8; i += form.n_run_steps) {
        vuint runs[MAX_RUNS];
        sum_run(form, reader, pass, patch, g, i, runs);
        size_t index = form.has_halves ? 2 * g + i / 4 : g;
        vuint factors[MAX_RUNS];
        FOR_PATCH (patch) {
            if (t == 0) {
                factors[v] = pass.expanded->factors[index][patch.first + v];
                PIN(factors[v]);
            }
            vuint widened = vec_dot_pairs(runs[at], factors[v]);
            dots[at] = i == 0 ? widened : dots[at] + widened;
        }
    }
    vfloat scales[MAX_RUNS];
    FOR_PATCH (patch) {
        if (v == 0)
            scales[t] = vec_splat(pass.tokens[t].scales[g]);
        vfloat *sum = holds_sums(patch) ? &sums[at] : &pass.expanded->sums[at];
        *sum = vec_fma(vec_float(dots[at]), scales[t], *sum);
    }
    free_registers(patch);
}

INLINE void finish_factored(struct infer_q8_format form, struct pass pass, struct patch patch,
                            vfloat sums[MAX_RUNS])
{
    FOR_PATCH (patch)
        sums[at] = vec_fma(holds_sums(patch) ? sums[at] : pass.expanded->sums[at],
                           pass.expanded->scales[0][patch.first + v],
                           vec_load(sums_of(pass, patch, v, t)));
    unsigned n_parts = n_parts_of(form),
             n_minima = form.offset == 0 ? INFER_SPAN_GROUPS * n_parts : 0;
    UNROLL
    for (unsigned index = 0; index < n_minima; index++) {
        vfloat minima[MAX_RUNS];
        FOR_PATCH (patch) {
            if (t == 0) {
                minima[v] = pass.expanded->minima[index][patch.first + v];
                PIN(minima[v]);
            }
            float total = pass.tokens[t].totals[index / n_parts][index % n_parts];
            sums[at] = vec_fma(vec_splat(total), minima[v], sums[at]);
            PIN(sums[at]);
        }
    }
}

INLINE void add_group(struct infer_q8_format form, struct reader reader, struct pass pass,
                      struct patch patch, size_t g, vfloat sums[MAX_RUNS])
{
    if (widens_by_factors(form))
        add_factored(form, reader, pass, patch, g, sums);
    else
        add_parts(form, reader, pass, patch, g, sums);
}

/* All the rows of a pass, for its first n_tokens. Single vectors go through a whole span unrolled,
 * as where their weights lie follows from the group in no simple way. */
INLINE void multiply_patches(struct infer_q8_format form, struct reader reader, struct pass pass,
                             size_t n_vectors, size_t n_tokens)
{
    for (size_t first = 0; first < pass.n_panels * PANEL_VECTORS; first += n_vectors) {
        struct patch patch = {first, n_vectors, n_tokens};
        vfloat sums[MAX_RUNS];
        FOR_PATCH (patch) {
            sums[at] = widens_by_factors(form) ? (vfloat){0} : vec_load(sums_of(pass, patch, v, t));
            if (widens_by_factors(form) && !holds_sums(patch))
                pass.expanded->sums[at] = sums[at];
        }
        if (n_vectors == 1) {
            UNROLL
            for (size_t g = 0; g < INFER_SPAN_GROUPS; g++)
                add_group(form, reader, pass, patch, g, sums);
        } else {
            for (size_t g = 0; g < pass.n_groups; g++)
                add_group(form, reader, pass, patch, g, sums);
        }
        if (widens_by_factors(form))
            finish_factored(form, pass, patch, sums);
        FOR_PATCH (patch) {
            if (holds_sums(patch) || widens_by_factors(form))
                vec_store(sums_of(pass, patch, v, t), sums[at]);
        }
    }
}
