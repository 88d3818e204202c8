/* Quantising activations, as struct infer_span describes.
 *
 * The columns that share a scale become codes round(x / scale), with scale = peak / 127. The peak
 * is their largest magnitude, or more in the bounded format. Sums of the codes are stored too: with
 * them a kernel undoes the weights' offset or minimum once a group, rather than once a weight. */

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

/* What must become 127 or less: each value, and if bounded also the sum of each pair and
 * about half the magnitudes of each run. Maxima drop NaNs, so those are gathered in `poison`. */
INLINE vfloat group_peaks(const float *in, bool is_bounded, vfloat *poison)
{
    vfloat sizes[GROUP_VECTORS], peaks = {0}, total = {0};
    UNROLL
    for (size_t v = 0; v < GROUP_VECTORS; v++) {
        vfloat x = vec_load(in + v * LANES);
        sizes[v] = vec_abs(x);
        vfloat peak = sizes[v];
        if (is_bounded)
            peak = vec_max(peak, vec_abs(x + vec_swap_pairs(x)));
        peaks = v > 0 ? vec_max(peaks, peak) : peak;
        total = v > 0 ? total + sizes[v] : sizes[v];
    }
    *poison += total;
    UNROLL
    for (size_t half = 0; half < 2; half++) {
        vfloat runs = sum_steps(sizes + half * HALF_VECTORS);
        if (is_bounded) /* rounding adds up to 4, for at most 255 */
            peaks = vec_max(peaks, (runs + vec_swap_pairs(runs)) * (127.f / 251));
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

INLINE void quantize_32(const float *in, size_t n_groups, bool is_bounded, struct infer_span *out)
{
    vfloat poison = {0};
    /* Two loops, so that the long chains of several groups overlap. */
    for (size_t g = 0; g < n_groups; g++)
        out->scales[g] = vec_highest(group_peaks(in + g * INFER_GROUP, is_bounded, &poison));
    for (size_t g = 0; g < n_groups; g++) {
        int sums[2][2];
        round_group(in + g * INFER_GROUP, out->scales[g], out->codes[g], sums);
        int sum = sums[0][0] + sums[0][1] + sums[1][0] + sums[1][1];
        out->scales[g] *= 1.f / 127;
        if (!is_bounded) {
            float total = out->scales[g] * (float)sum;
            out->totals[INFER_TIMES_1][g] = total;
            out->totals[INFER_TIMES_MINUS_8][g] = -8 * total;
            out->totals[INFER_TIMES_MINUS_16][g] = -16 * total;
        }
        for (size_t half = 0; is_bounded && half < 2; half++)
            out->starts[g][half] = DOT_IS_NARROW
                                       ? join_halves(-128 * sums[half][0], -128 * sums[half][1])
                                       : (uint32_t)(-BYTE_OFFSET * sum);
    }
    if (has_nan(poison)) /* a broken model must not pass for a sound one */
        out->scales[0] = NAN;
}

static void quantize_256(const float *in, struct infer_span *out)
{
    vfloat poison = {0}, peaks = {0};
    for (size_t g = 0; g < INFER_SPAN_GROUPS; g++)
        peaks = vec_max(peaks, group_peaks(in + g * INFER_GROUP, false, &poison));
    float peak = vec_highest(peaks);
    out->scales[0] = has_nan(poison) ? NAN : peak * (1.f / 127);
    int halves[2 * INFER_SPAN_GROUPS], wholes[INFER_SPAN_GROUPS];
    for (size_t g = 0; g < INFER_SPAN_GROUPS; g++) {
        int sums[2][2];
        round_group(in + g * INFER_GROUP, peak, out->codes[g], sums);
        halves[2 * g] = sums[0][0] + sums[0][1];
        halves[2 * g + 1] = sums[1][0] + sums[1][1];
        for (size_t half = 0; half < 2; half++)
            out->starts[g][half] = DOT_IS_NARROW
                                       ? join_halves(-32 * sums[half][0], -32 * sums[half][1])
                                       : (uint32_t)(-32 * halves[2 * g + half]);
        wholes[g] = halves[2 * g] + halves[2 * g + 1];
    }
    for (size_t i = 0; i < INFER_SPAN_GROUPS; i++) {
        size_t first = i / 2 * 4 + i % 2;
        out->half_sums[i] = join_halves(halves[first], halves[first + 2]);
        if (i < INFER_SPAN_GROUPS / 2)
            out->sums[i] = join_halves(wholes[first], wholes[first + 2]);
    }
}

static void quantize(const float *in, size_t n, enum infer_q8_format format, struct infer_span *out,
                     size_t stride)
{
    for (size_t at = 0; at < n; at += INFER_SPAN, out += stride) {
        size_t n_groups = GGUF_MIN(n - at, INFER_SPAN) / INFER_GROUP;
        if (format == INFER_Q8_256)
            quantize_256(in + at, out);
        else if (format == INFER_Q8_32_BOUNDED)
            quantize_32(in + at, n_groups, true, out);
        else
            quantize_32(in + at, n_groups, false, out);
    }
}
