/* From the runs of a patch to its float sums, in one of two ways.
 *
 * In general each part of a group is converted, and multiplied by the token's scale and by the
 * weights'. But where a 16-bit sum must be widened and the weights' scales are integer factors of
 * one for the span, widening applies the factor, and the span's scale waits until its end. */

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

INLINE struct scale scale_of(struct reader reader, struct pass pass, size_t v, size_t index)
{
    if (reader.scale)
        return reader.scale(source_of(pass, v), index);
    return (struct scale){pass.expanded->scales[index][v],
                          .minimum = pass.expanded->minima[index][v]};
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
                weights[v] = scale_of(reader, pass, patch.first + v, index);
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
    unsigned n_parts = n_parts_of(form);
    unsigned n_minima = form.offset == 0 ? INFER_SPAN_GROUPS * n_parts : 0;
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
