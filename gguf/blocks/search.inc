/* Choosing the scales of a SPAN of 256 values, which is cut into groups that each share a scale.
 *
 * A search tries some 20 to 40 scales for a group, and each trial is a weighted sum over it. A
 * vector across one group would need horizontal sums, whose rounding follows its width. So the span
 * is turned: a lane is a group, and runs the scalar search. Every CPU then adds in the same order.
 *
 * Below, x are the values, l their codes, and w the weight of each squared error. */
#include <math.h>

#include "gguf/blocks/lanes.h"

enum {
    SPAN = 256,
    MAX_GROUP_ELEMS = 32,
    MAX_GROUPS = 16,
};

/* Below this a group counts as zeros. */
#define NEGLIGIBLE 1e-15f

/* LANES groups, element by element. */
struct groups {
    int n_elems;
    floats x[MAX_GROUP_ELEMS], w[MAX_GROUP_ELEMS];
};

LANEWISE void turn(const float *values, int n_elems, floats *out)
{
    for (int e = 0; e < n_elems; e++) {
        floats column;
#pragma GCC unroll 8
        for (int lane = 0; lane < LANES; lane++)
            column[lane] = values[lane * n_elems + e];
        out[e] = column;
    }
}

LANEWISE floats root(floats values)
{
    floats result;
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = sqrtf(values[lane]);
    return result;
}

/* In eight partial sums, whatever the width. */
static float mean_square(const float *values, size_t n_values)
{
    float sums[8] = {0}, total = 0;
    for (size_t i = 0; i < n_values; i += GGUF_COUNT(sums))
        for (size_t k = 0; k < GGUF_COUNT(sums); k++)
            sums[k] += values[i + k] * values[i + k];
    for (size_t k = 0; k < GGUF_COUNT(sums); k++)
        total += sums[k];
    return total / n_values;
}

/* w = importance * sqrt(variance + x^2) */
LANEWISE void weigh_by_importance(struct groups *groups, const float *importance, float variance)
{
    turn(importance, groups->n_elems, groups->w);
    for (int e = 0; e < groups->n_elems; e++)
        groups->w[e] *= root(variance + groups->x[e] * groups->x[e]);
}

/* The first x of the largest magnitude, with its sign. */
LANEWISE floats find_peak(const struct groups *groups)
{
    floats peak = {0}, largest = {0};
    for (int e = 0; e < groups->n_elems; e++) {
        peak = choose(magnitude(groups->x[e]) > largest, groups->x[e], peak);
        largest = larger(magnitude(groups->x[e]), largest);
    }
    return peak;
}

LANEWISE void find_range(const struct groups *groups, floats *least, floats *most)
{
    *least = *most = groups->x[0];
    for (int e = 1; e < groups->n_elems; e++) {
        *least = smaller(groups->x[e], *least);
        *most = larger(groups->x[e], *most);
    }
}

/* x is about scale * l + offset, where l = (x - origin) * multiplier, rounded and clamped. */
struct fit {
    floats scale, offset;
    floats origin, multiplier;
};

/* Fit x = scale * l with l from -half to half - 1. The trials map the peak to -half and to tenths
 * on either side, and the least-squares scale of the best is taken. */
static struct fit search_symmetric(const struct groups *groups, int half)
{
    floats peak = find_peak(groups), least = all(-half), most = all(half - 1), best = {0};
    peak = choose(magnitude(peak) < NEGLIGIBLE, all(0), peak);
    struct fit fit = {0};
    for (int trial = 0; trial < 19; trial++) {
        int tenths = trial == 0 ? 0 : trial < 10 ? trial - 10 : trial - 9;
        floats multiplier = quotient(all(-(half + 0.1f * tenths)), peak), wxl = {0}, wll = {0};
        for (int e = 0; e < groups->n_elems; e++) {
            floats l = nearest(clamp(groups->x[e] * multiplier, least, most));
            floats wl = groups->w[e] * l;
            wxl += wl * groups->x[e];
            wll += wl * l;
        }
        /* Columns that have no weight must still keep their values. */
        floats scale = choose(wll > 0, wxl / wll, quotient(all(1), multiplier));
        ints wins = trial == 0 ? ~(ints){0} : scale * wxl > best;
        best = choose(wins, scale * wxl, best);
        fit.scale = choose(wins, scale, fit.scale);
        fit.multiplier = choose(wins, multiplier, fit.multiplier);
    }
    return fit;
}

/* The trials of an affine search stretch the range of x over top + first, top + first + step and
 * so on codes. */
struct stretches {
    float first, step;
    int count;
};

/* Weighted sums from which a fit and its error follow without another pass. They are of u = x - the
 * least x, since sums of x itself would cancel in a group that lies far from zero. */
struct sums {
    floats w, wu, wl, wll, wul;
};

LANEWISE void sum_codes(const struct groups *shifted, floats origin, floats multiplier, int top,
                        struct sums *sums)
{
    floats wl = {0}, wll = {0}, wul = {0};
    for (int e = 0; e < MAX_GROUP_ELEMS; e++) {
        floats l = nearest(clamp((shifted->x[e] - origin) * multiplier, all(0), all(top)));
        floats weighted = shifted->w[e] * l;
        wl += weighted;
        wll += weighted * l;
        wul += weighted * shifted->x[e];
    }
    sums->wl = wl;
    sums->wll = wll;
    sums->wul = wul;
}

/* The sum of w (scale l + offset - u)^2, less that of w u^2, which is the same for all trials. */
LANEWISE floats error_of(const struct sums *sums, floats scale, floats offset)
{
    return scale * (scale * sums->wll + 2 * (offset * sums->wl - sums->wul)) +
           offset * (offset * sums->w - 2 * sums->wu);
}

/* Fit x = scale * l + offset in groups of 32, with l from 0 to `top` and an offset of at most 0.
 * Each trial starts from the best offset so far. The groups are left shifted. */
static struct fit search_affine(struct groups *groups, int top, struct stretches stretches)
{
    floats least, most;
    find_range(groups, &least, &most);
    least = smaller(least, all(0));
    floats range = most - least, zero = -least;
    struct sums sums = {0};
    for (int e = 0; e < MAX_GROUP_ELEMS; e++) {
        groups->x[e] -= least;
        sums.w += groups->w[e];
        sums.wu += groups->w[e] * groups->x[e];
    }
    struct fit fit = {.scale = range / (float)top, .multiplier = quotient(all(top), range)};
    sum_codes(groups, fit.origin, fit.multiplier, top, &sums);
    floats best = error_of(&sums, fit.scale, fit.offset);
    for (int trial = 0; trial < stretches.count; trial++) {
        floats origin = fit.offset;
        floats multiplier =
            quotient(all(stretches.first + stretches.step * trial + top), range - origin);
        sum_codes(groups, origin, multiplier, top, &sums);
        floats determinant = sums.w * sums.wll - sums.wl * sums.wl;
        floats scale = (sums.w * sums.wul - sums.wu * sums.wl) / determinant;
        floats offset = (sums.wll * sums.wu - sums.wl * sums.wul) / determinant;
        scale = choose(offset > zero, (sums.wul - zero * sums.wl) / sums.wll, scale);
        offset = smaller(offset, zero);
        floats error = error_of(&sums, scale, offset);
        ints wins = (determinant > 0) & (error < best);
        best = choose(wins, error, best);
        fit = (struct fit){choose(wins, scale, fit.scale), choose(wins, offset, fit.offset),
                           choose(wins, origin, fit.origin),
                           choose(wins, multiplier, fit.multiplier)};
    }
    fit.offset += least;
    fit.origin += least;
    return fit;
}

enum {
    N_LEVELS = 8,
    TOP_LEVEL = 63,
};

/* The nearest integer from `least` to `most`. */
static int level_of(float value, int least, int most)
{
    return (int)nearest(clamp(all(value), all(least), all(most)))[0];
}

/* Code a span's scales or offsets in six bits, and return the step. Without weights the largest
 * gets the top level. With them nine steps are tried, and then one level is changed at a time. */
static float search_levels(const float *values, const float *weights, int *levels)
{
    float largest = 0, best = INFINITY;
    for (int i = 0; i < N_LEVELS; i++)
        largest = values[i] > largest ? values[i] : largest;
    float multiplier = largest > 0 ? TOP_LEVEL / largest : 0;
    for (int trial = 0; weights && largest > 0 && trial < 9; trial++) {
        int tenths = trial == 0 ? 0 : trial < 5 ? trial - 5 : trial - 4;
        float tried = (TOP_LEVEL + 0.1f * tenths) / largest, step = 1 / tried, error = 0;
        for (int i = 0; i < N_LEVELS; i++) {
            float miss = values[i] - step * level_of(values[i] * tried, 0, TOP_LEVEL);
            error += weights[i] * miss * miss;
        }
        multiplier = error < best ? tried : multiplier;
        best = error < best ? error : best;
    }
    for (int i = 0; i < N_LEVELS; i++)
        levels[i] = level_of(values[i] * multiplier, 0, TOP_LEVEL);
    if (!weights)
        return largest / TOP_LEVEL;

    float wxl = 0, wll = 0;
    for (int i = 0; i < N_LEVELS; i++) {
        wxl += weights[i] * values[i] * levels[i];
        wll += weights[i] * levels[i] * levels[i];
    }
    bool has_changed = true;
    for (int pass = 0; has_changed && pass < 5; pass++) {
        has_changed = false;
        for (int i = 0; i < N_LEVELS; i++) {
            float other_wxl = wxl - weights[i] * values[i] * levels[i];
            float other_wll = wll - weights[i] * levels[i] * levels[i];
            if (!(other_wxl > 0 && other_wll > 0))
                continue;
            int level = level_of(values[i] * other_wll / other_wxl, 0, TOP_LEVEL);
            float new_wxl = other_wxl + weights[i] * values[i] * level;
            float new_wll = other_wll + weights[i] * level * level;
            if (level == levels[i] || !(new_wxl / new_wll * new_wxl > wxl / wll * wxl))
                continue;
            levels[i] = level;
            wxl = new_wxl;
            wll = new_wll;
            has_changed = true;
        }
    }
    return wll > 0 ? wxl / wll : largest / TOP_LEVEL;
}
