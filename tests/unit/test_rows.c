/* Row operations on every kernel set, against their formulas in doubles. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "infer/compute/vector.h"
#include "tests/unit/operands.h"

/* Three random rows of n values, and a copy of the first to work on. */
struct rows {
    const struct infer_compute *compute;
    size_t n;
    float *x, *a, *b, *out;
};

static void for_each_set_and_length(void (*check)(struct rows rows))
{
    static const size_t lengths[] = {1, 6, 16, 46, 150};
    struct infer_compute *compute;
    for (size_t set = 0; (compute = compute_for_set(set, 1)); set++) {
        for (size_t i = 0; i < GGUF_COUNT(lengths); i++) {
            size_t n = lengths[i];
            struct rows r = {
                compute, n, random_floats(n), random_floats(n), random_floats(n), random_floats(n)};
            /* From tiny to far beyond where exponentials overflow. */
            for (size_t k = 0; k < n; k++)
                r.out[k] = r.x[k] = ldexpf(r.x[k], (int)(k % 11) - 2);
            check(r);
            free(r.x);
            free(r.a);
            free(r.b);
            free(r.out);
        }
        infer_compute_free(compute);
    }
}

static void check_close(struct rows r, const char *what, double actual, double expected)
{
    check_near(r.compute, what, actual, expected, 2e-6 * (1 + fabs(expected)));
}

static void check_norms(struct rows r)
{
    for (int is_layer = 0; is_layer < 2; is_layer++) {
        struct infer_norm norm = {is_layer ? r.a : NULL, is_layer ? r.b : NULL, 0.01f, is_layer};
        double mean = 0, variance = 0;
        for (size_t i = 0; is_layer && i < r.n; i++)
            mean += r.x[i] / (double)r.n;
        for (size_t i = 0; i < r.n; i++)
            variance += pow(r.x[i] - mean, 2) / (double)r.n;
        infer_normalize(r.compute, &norm, r.x, r.out, r.n);
        for (size_t i = 0; i < r.n; i++) {
            double plain = (r.x[i] - mean) / sqrt(variance + 0.01);
            check_close(r, "norm", r.out[i], is_layer ? plain * r.a[i] + r.b[i] : plain);
        }
    }
}

static double activated(enum infer_activation activation, double gate, double up)
{
    double cut = fmin(gate, 7);
    double results[] = {
        [INFER_IDENTITY] = gate * up,
        [INFER_SILU] = gate / (1 + exp(-gate)) * up,
        [INFER_GELU] =
            gate / 2 * (1 + tanh(sqrt(2 / M_PI) * (gate + 0.044715 * pow(gate, 3)))) * up,
        [INFER_SIGMOID] = up / (1 + exp(-gate)),
        [INFER_SQUARED_RELU] = pow(fmax(gate, 0), 2) * up,
        [INFER_CLAMPED_SWIGLU] = cut / (1 + exp(-1.702 * cut)) * (fmax(-7, fmin(up, 7)) + 1),
    };
    return results[activation];
}

static void check_activations(struct rows r)
{
    for (size_t i = 0; i < r.n; i++)
        r.a[i] *= 10;
    for (int activation = INFER_IDENTITY; activation <= INFER_CLAMPED_SWIGLU; activation++) {
        infer_activate(r.compute, activation, r.x, r.a, r.out, r.n);
        infer_activate(r.compute, activation, r.x, NULL, r.b, r.n);
        for (size_t i = 0; i < r.n; i++) {
            check_close(r, "gated activation", r.out[i], activated(activation, r.x[i], r.a[i]));
            check_close(r, "activation", r.b[i], activated(activation, r.x[i], 1));
        }
    }
}

static void check_arithmetic(struct rows r)
{
    infer_soft_cap(r.compute, r.out, 5, r.n);
    infer_scale(r.compute, r.out, 0.5f, r.n);
    infer_add_scaled(r.compute, r.out, r.a, -3, r.n);
    infer_add_product(r.compute, r.out, r.a, r.b, r.n);
    for (size_t i = 0; i < r.n; i++)
        check_close(r, "sum", r.out[i], 2.5 * tanh(r.x[i] / 5.) + r.a[i] * (r.b[i] - 3.));
    for (size_t i = 0; i < r.n; i++) {
        r.x[i] = 1000 + (float)i;
        assert_true(infer_maximum(r.compute, r.x, r.n) == r.x[i]);
    }
}

static void check_rotation(struct rows r)
{
    size_t d_head = r.n / 2, n_pairs = d_head * 7 / 16;
    for (int is_adjacent = 0; is_adjacent < 2; is_adjacent++) {
        memcpy(r.out, r.a, r.n * sizeof *r.out);
        struct infer_rotation rotation = {r.b, r.b + d_head, n_pairs, is_adjacent};
        infer_rotate(r.compute, &rotation, r.out, 2, d_head);
        for (size_t head = 0; head < 2 * d_head; head += d_head) {
            for (size_t i = 0; i < n_pairs; i++) {
                size_t a = head + (is_adjacent ? 2 * i : i), b = a + (is_adjacent ? 1 : n_pairs);
                double cosine = rotation.cosines[i], sine = rotation.sines[i];
                check_close(r, "rotation", r.out[a], r.a[a] * cosine - r.a[b] * sine);
                check_close(r, "rotation", r.out[b], r.a[a] * sine + r.a[b] * cosine);
            }
            for (size_t i = head + 2 * n_pairs; i < head + d_head; i++)
                assert_true(r.out[i] == r.a[i]);
        }
    }
}

static void check_recurrence_with(struct rows r, bool is_delta_rule)
{
    size_t d_key = GGUF_MIN(r.n, 5);
    float *state = random_floats(d_key * r.n), before[5 * 150];
    memcpy(before, state, d_key * r.n * sizeof *state);
    struct infer_recurrent_step step = {state, r.x,    r.a,   r.b, r.out,
                                        0.75f, 0.375f, d_key, r.n, is_delta_rule};
    infer_recur(r.compute, &step);
    for (size_t column = 0; column < r.n; column++) {
        double recalled = 0, out = 0;
        for (size_t k = 0; is_delta_rule && k < d_key; k++)
            recalled += 0.75 * before[k * r.n + column] * step.key[k];
        for (size_t k = 0; k < d_key; k++) {
            double now = 0.75 * before[k * r.n + column] +
                         step.key[k] * 0.375 * (step.value[column] - recalled);
            check_close(r, "state", state[k * r.n + column], now);
            out += now * step.query[k];
        }
        check_close(r, "recurrence", r.out[column], out);
    }
    free(state);
}

static void check_recurrence(struct rows r)
{
    check_recurrence_with(r, true);
    check_recurrence_with(r, false);
}

#define ROW_TEST(check)                                                                            \
    {                                                                                              \
#check, run_check, NULL, NULL, &(struct row_test)                                          \
        {                                                                                          \
            check                                                                                  \
        }                                                                                          \
    }

struct row_test {
    void (*check)(struct rows rows);
};

static void run_check(void **state)
{
    for_each_set_and_length(((struct row_test *)*state)->check);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ROW_TEST(check_norms),    ROW_TEST(check_activations), ROW_TEST(check_arithmetic),
        ROW_TEST(check_rotation), ROW_TEST(check_recurrence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
