/* Quantising activations.
 *
 * A group becomes codes round(x / scale), with scale = peak / 127, where the peak is its largest
 * magnitude. With the codes comes all that is the same for every row of weights:
 *
 *   starts    where an integer sum starts: at minus the weights' offset times the codes' sum, plus
 *             the bits of ROUNDER. The finished sum then reads as a float, ROUNDER too high.
 *   unbiases  -ROUNDER * scale, exactly, so that one multiply-add scales the sum and corrects it.
 *   totals    scale * the sum of the codes, which weights with a minimum need in place of starts.
 *
 * CPUs without a dot product instruction sum in 16 bits, which weights beyond 32 could overflow.
 * For those the activations are bounded: the peak is raised until the magnitudes of the codes that
 * meet in a sum leave room for any weights. With weights of 8 bits, codes 2i and 2i + 1 must also
 * add up to at most 128. */

#define ROUNDER_BITS 0x4b400000u

/* Weights of 8 bits need no offset if the dot product takes them signed. */
INLINE int applied_offset(struct infer_q8_format format)
{
    return format.offset == INFER_BYTE_OFFSET && DOT_IS_SIGNED ? 0 : format.offset;
}

/* Whether 16-bit sums are multiplied by their factors as they are widened, which is free. */
INLINE bool widens_by_factors(struct infer_q8_format format)
{
    return DOT_IS_NARROW && format.has_factors;
}

/* Whether the offset must come off before a 16-bit sum is widened. If so, the starts are those of
 * the two such sums in a lane, for each half of a group. */
INLINE bool has_narrow_starts(struct infer_q8_format format)
{
    return DOT_IS_NARROW && format.offset > (format.has_factors ? 0 : 16);
}

#define GROUP_VECTORS (INFER_GROUP / LANES)
#define HALF_VECTORS (GROUP_VECTORS / 2)

/* The sum of the four steps of half a group, in every four lanes. All targets add in one order. */
INLINE vfloat sum_steps(const vfloat half[HALF_VECTORS])
{
    vfloat x[HALF_VECTORS];
    memcpy(x, half, sizeof x);
    UNROLL
    for (size_t n = HALF_VECTORS / 2; n > 0; n /= 2) {
        UNROLL
        for (size_t v = 0; v < n; v++)
            x[v] += x[v + n];
    }
    return vec_sum_quads(x[0]);
}

/* What must become 127 or less: each value, and if bounded also a share of each pair's sum and of
 * each run's magnitudes. Maxima drop NaNs, so those are gathered in `poison`. */
INLINE vfloat group_peaks(const float *in, bool is_bounded, float pair_share, float run_share,
                          vfloat *poison)
{
    vfloat sizes[GROUP_VECTORS], peaks = {0}, total = {0};
    UNROLL
    for (size_t v = 0; v < GROUP_VECTORS; v++) {
        vfloat x = vec_load(in + v * LANES);
        sizes[v] = vec_abs(x);
        vfloat peak = sizes[v];
        if (is_bounded)
            peak = vec_max(peak, vec_abs(x + vec_swap_pairs(x)) * pair_share);
        peaks = v > 0 ? vec_max(peaks, peak) : peak;
        total = v > 0 ? total + sizes[v] : sizes[v];
    }
    *poison += total;
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        vfloat runs = sum_steps(sizes + half * HALF_VECTORS);
        if (is_bounded)
            peaks = vec_max(peaks, (runs + vec_swap_pairs(runs)) * run_share);
    }
    return peaks;
}

/* Round a group, and sum its codes: [half][the first or second pair of each step]. */
INLINE void round_group(const float *in, float peak, int8_t *out, int sums[2][2])
{
    vfloat inverse = vec_splat(peak > 1e-30f ? 127 / peak : 0), rounded[GROUP_VECTORS];
    vint codes[GROUP_VECTORS];
    UNROLL
    for (size_t v = 0; v < GROUP_VECTORS; v++) {
        vfloat x = vec_load(in + v * LANES) * inverse + ROUNDER;
        codes[v] = (vint)((vuint)x - (vuint)vec_splat(ROUNDER));
        rounded[v] = x - ROUNDER;
    }
    vec_store_group(out, codes);
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        vfloat x = sum_steps(rounded + half * HALF_VECTORS);
        vuint pairs = (vuint)(x + vec_swap_pairs(x) + ROUNDER);
        sums[half][0] = (int16_t)pairs[0];
        sums[half][1] = (int16_t)pairs[2];
    }
}

INLINE uint32_t join_halves(int low, int high)
{
    return (uint16_t)low | (uint32_t)high << 16;
}

INLINE bool has_nan(vfloat x)
{
    return vec_total((vuint)((vint)vec_abs(x) > 0x7f800000)) != 0;
}

/* The nearest below with two bits to spare, so that its product with ROUNDER is exact. */
INLINE float shortened(float scale)
{
    return gguf_float_of_bits(gguf_bits_of_float(scale) & ~3u);
}

INLINE void quantize_span(const float *in, size_t n_groups, struct infer_q8_format format,
                          bool is_bounded, struct infer_span *out)
{
    vfloat poison = {0};
    int offset = applied_offset(format);
    /* What the eight magnitudes of half a group may add up to. Rounding adds up to 4. */
    int room = is_bounded ? INT16_MAX / offset / (format.n_run_steps / 4) - 4 : 1;
    float pair_share = offset == INFER_BYTE_OFFSET, run_share = 127.f / (float)room;
    /* Two loops, so that the long chains of several groups overlap. */
    for (size_t g = 0; g < n_groups; g++)
        out->scales[g] = vec_highest(
            group_peaks(in + g * INFER_GROUP, is_bounded, pair_share, run_share, &poison));
    for (size_t g = 0; g < n_groups; g++) {
        int sums[2][2];
        round_group(in + g * INFER_GROUP, out->scales[g], out->codes[g], sums);
        out->scales[g] = shortened(out->scales[g] * (1.f / 127));
        out->unbiases[g] = -ROUNDER * out->scales[g];
        int halves[] = {sums[0][0] + sums[0][1], sums[1][0] + sums[1][1]};
        UNROLL
        for (size_t half = 0; half < 2; half++) {
            int sum = format.has_halves ? halves[half] : halves[0] + halves[1];
            if (format.offset == 0)
                out->totals[g][half] = out->scales[g] * (float)sum;
            else if (has_narrow_starts(format))
                out->starts[g][half] =
                    join_halves(-offset * sums[half][0], -offset * sums[half][1]);
            else
                out->starts[g][half] = ROUNDER_BITS - (uint32_t)(offset * sum);
        }
    }
    if (has_nan(poison)) /* a broken model must not pass for a sound one */
        out->scales[0] = NAN;
}

static void quantize(const float *in, size_t n, struct infer_q8_format format,
                     struct infer_span *out, size_t stride)
{
    for (size_t at = 0; at < n; at += INFER_SPAN, out += stride) {
        size_t n_groups = GGUF_MIN(n - at, INFER_SPAN) / INFER_GROUP;
        if (DOT_IS_NARROW && format.offset > 32)
            quantize_span(in + at, n_groups, format, true, out);
        else
            quantize_span(in + at, n_groups, format, false, out);
    }
}
