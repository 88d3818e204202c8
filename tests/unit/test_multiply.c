/* Products of every type on every kernel set, against plain decoding and sums in doubles. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

#include <cmocka.h>

#include "gguf/base/half.h"
#include "infer/compute/layout.h"
#include "infer/compute/multiply.h"
#include "infer/compute/state.h"
#include "tests/unit/operands.h"

#define OTHER_ORDER (GGUF_HOST_ORDER == GGUF_BIG ? GGUF_LITTLE : GGUF_BIG)

/* Values that quantise with no loss: multiples of a power of two that changes every 32, in each 32
 * one of them 127 times it, and the others too small to raise the scale. */
static float *exact_floats(size_t n)
{
    float *x = random_floats(n);
    for (size_t i = 0; i < n; i++) {
        size_t peak = i / 32 * 32 + i / 32 * 7 % 32;
        float code = i == peak ? -127 : i == (peak ^ 1) ? 5 : roundf(19 * x[i]);
        x[i] = ldexpf(code, (int)(i / 32 % 3) - 7);
    }
    return x;
}

static float *exact_tokens(size_t n_tokens, size_t width)
{
    float *x = random_floats(n_tokens * width);
    for (size_t t = 0; t < n_tokens; t++) {
        float *token = exact_floats(width);
        memcpy(x + t * width, token, width * sizeof *x);
        free(token);
    }
    return x;
}

static float *multiply(struct infer_compute *compute, struct infer_matrix *matrix, const float *x,
                       size_t n_tokens)
{
    size_t n_rows = infer_matrix_rows(matrix);
    struct infer_input input = {x, infer_matrix_width(matrix), .n_tokens = n_tokens};
    struct infer_product product = {matrix, .out = random_floats(n_tokens * n_rows),
                                    .stride = n_rows};
    infer_multiply(compute, &input, &product, 1);
    assert_int_equal(infer_compute_check(compute, NULL), 0);
    return product.out;
}

/* The dot product, and in *size the sum of its terms' magnitudes. */
static double plain_dot(const float *a, const float *b, size_t n, double *size)
{
    double sum = 0;
    *size = 0;
    for (size_t i = 0; i < n; i++) {
        sum += (double)a[i] * b[i];
        *size += fabs((double)a[i] * b[i]);
    }
    return sum;
}

/* An error may be `tolerance` of the terms' magnitudes, and five standard deviations of the noise
 * of rounding the activations to multiples of `step`. */
static void check_all_sets(const struct weights *weights, const float *x, size_t n_tokens,
                           double tolerance, double step)
{
    size_t n = n_tokens * weights->n_rows, width = weights->width;
    double(*expected)[2] = calloc(n, sizeof *expected);
    assert_non_null(expected);
    for (size_t i = 0; i < n; i++) {
        const float *row = weights->values + i % weights->n_rows * width;
        double size, noise = step * sqrt(plain_dot(row, row, width, &size) / 12);
        expected[i][0] = plain_dot(row, x + i / weights->n_rows * width, width, &size);
        expected[i][1] = tolerance * size + 5 * noise;
    }
    struct infer_compute *compute;
    for (size_t set = 0; (compute = compute_for_set(set, 1)); set++) {
        float *out = multiply(
            compute, matrix_of(compute, weights, 0, weights->n_rows, INFER_PACKED), x, n_tokens);
        for (size_t i = 0; i < n; i++)
            check_near(compute, weights->snapshot->tensors->type->name, out[i], expected[i][0],
                       expected[i][1]);
        free(out);
        infer_compute_free(compute);
    }
    free(expected);
}

static bool has_dot_product(const struct infer_compute *compute)
{
    const char *isa = infer_compute_isa(compute);
    return strstr(isa, "vnni") || strstr(isa, "neon");
}

/* Where it can be, no whole number of spans or vectors. */
static size_t odd_width(const struct gguf_type *type)
{
    return type->block_elems == 1 ? 83 : gguf_round_up(256 + 96, type->block_elems);
}

static void each_type_equals_its_decoded_weights(void **state)
{
    (void)state;
    for (uint32_t id = 0; id < GGUF_N_TYPE_IDS; id++) {
        const struct gguf_type *type = gguf_type_find(id);
        if (!type)
            continue;
        struct weights weights =
            weights_new(id, odd_width(type), INFER_TILE_ROWS + 5, GGUF_LITTLE, -1);
        float *x = exact_tokens(3, weights.width);
        check_all_sets(&weights, x, 1, 2e-6, 0);
        check_all_sets(&weights, x, 3, 2e-6, 0);
        free(x);
        weights_free(&weights);
    }
}

/* Equal activations and the largest codes give the largest 16-bit sums. */
static void extreme_codes_do_not_overflow(void **state)
{
    (void)state;
    static const int fills[] = {0x01, 0x7f, 0x80, 0xff};
    float x[4][256];
    for (size_t i = 0; i < 256; i++) {
        x[0][i] = 1;
        x[1][i] = -1;
        x[2][i] = i % 2 ? 0 : 1;
        x[3][i] = i % 16 < 8 ? -1 : 0;
    }
    for (uint32_t id = 0; id < GGUF_N_TYPE_IDS; id++) {
        const struct gguf_type *type = gguf_type_find(id);
        for (size_t i = 0; type && type->block_elems > 1 && i < GGUF_COUNT(fills); i++) {
            struct weights weights = weights_new(id, 256, 8, GGUF_LITTLE, fills[i]);
            check_all_sets(&weights, x[0], 4, 0.5 / 31, 0); /* the codes are 31 or more */
            weights_free(&weights);
        }
    }
}

static void rounding_of_activations_is_small_and_long_batches_work(void **state)
{
    (void)state;
    static const struct {
        uint32_t id;
        size_t width, n_rows;
        double step; /* values are at most 1, and a run of eight seldom adds up to over 6 */
    } cases[] = {
        {GGUF_Q4_0, 256, 33, 1. / 127},  {GGUF_Q8_0, 288, 3, 6. / 251},
        {GGUF_Q4_K, 256, 3, 1. / 127},   {GGUF_F16, 1031, 3, 0},
        {GGUF_F32, 5, 290, 0},           {GGUF_BF16, 32, 1, 0},
        {GGUF_Q8_K, 1280, 2, 0},         {GGUF_F8_E4M3, 300, 2, 0},
        {GGUF_IQ3_S, 512, 33, 1. / 127},
    };
    for (size_t i = 0; i < GGUF_COUNT(cases); i++) {
        size_t n_tokens = 2 * INFER_BLAS_TOKENS + 3; /* in two chunks */
        struct weights weights =
            weights_new(cases[i].id, cases[i].width, cases[i].n_rows, GGUF_LITTLE, -1);
        float *x = random_floats(n_tokens * weights.width);
        check_all_sets(&weights, x, n_tokens, 2e-6, cases[i].step);
        free(x);
        weights_free(&weights);
    }
}

/* Whole numbers up to 127 are their own codes, unless the activations are bounded. */
static void a_dot_product_instruction_keeps_all_eight_bits(void **state)
{
    (void)state;
    struct weights weights = weights_new(GGUF_Q8_0, 32, 1, GGUF_LITTLE, -1);
    float x[32];
    for (size_t i = 0; i < 32; i++)
        x[i] = (float)(127 - i);
    double size, sum = plain_dot(weights.values, x, 32, &size);
    struct infer_compute *compute;
    for (size_t set = 0; (compute = compute_for_set(set, 1)); set++) {
        float *out = multiply(compute, matrix_of(compute, &weights, 0, 1, INFER_PACKED), x, 1);
        check_near(compute, "Q8_0", *out, sum, size * (has_dot_product(compute) ? 2e-6 : 0.5 / 31));
        free(out);
        infer_compute_free(compute);
    }
    weights_free(&weights);
}

static void every_e4m3_code_keeps_its_value(void **state)
{
    (void)state;
    _Alignas(64) static uint8_t tile[256];
    float out[4][INFER_TILE_ROWS];
    struct infer_compute *compute;
    for (size_t i = 0; i < 256; i++)
        tile[i] = (uint8_t)i;
    for (size_t set = 0; (compute = compute_for_set(set, 1)); set++) {
        compute->kernels->types[GGUF_F8_E4M3].decode(tile, 64, 4, out[0], INFER_TILE_ROWS);
        for (size_t i = 0; i < 256; i++) {
            float expected = gguf_float_of_e4m3(tile[i]);
            float actual =
                out[i % 64 / INFER_PANEL_ROWS][i / 64 * INFER_PANEL_ROWS + i % INFER_PANEL_ROWS];
            assert_true(isnan(expected) ? isnan(actual) : actual == expected);
        }
        infer_compute_free(compute);
    }
}

static void a_sensitive_product_loses_far_less_to_rounding(void **state)
{
    (void)state;
    enum {
        WIDTH = 288,
        N_ROWS = 3,
        N_TOKENS = 131
    };
    struct weights weights = weights_new(GGUF_Q8_0, WIDTH, N_ROWS, GGUF_LITTLE, -1);
    float *x = random_floats(N_TOKENS * WIDTH), out[N_TOKENS][N_ROWS];
    struct infer_compute *compute = compute_for_set(0, 2);
    struct infer_product product = {matrix_of(compute, &weights, 0, N_ROWS, INFER_PACKED),
                                    .corrects_rounding = true, .out = out[0], N_ROWS};
    infer_multiply(compute, &(struct infer_input){x, WIDTH, .n_tokens = N_TOKENS}, &product, 1);
    for (size_t t = 0; t < N_TOKENS; t++) {
        for (size_t row = 0; row < N_ROWS; row++) {
            double size, sum = plain_dot(weights.values + row * WIDTH, x + t * WIDTH, WIDTH, &size);
            check_near(compute, "two terms", out[t][row], sum, 1e-4 * size);
        }
    }
    infer_compute_free(compute);
    free(x);
    weights_free(&weights);
}

/* Each size takes another way through the kernels. */
static void check_batches(struct infer_compute *compute, struct infer_matrix *matrix,
                          const float *x, const float *whole)
{
    static const size_t sizes[] = {1, 7, 3, 10, 6};
    size_t n_rows = infer_matrix_rows(matrix), width = infer_matrix_width(matrix);
    for (size_t i = 0, first = 0; i < GGUF_COUNT(sizes); first += sizes[i++]) {
        float *part = multiply(compute, matrix, x + first * width, sizes[i]);
        assert_memory_equal(part, whole + first * n_rows, sizes[i] * n_rows * sizeof *part);
        free(part);
    }
}

static void bits_do_not_depend_on_the_batch_the_threads_or_the_set(void **state)
{
    (void)state;
    enum {
        N_ROWS = INFER_TILE_ROWS + 3,
        N_TOKENS = 27
    };
    for (uint32_t id = 0; id < GGUF_N_TYPE_IDS; id++) {
        if (!infer_layout_find(id) && id != GGUF_Q8_K)
            continue;
        struct weights weights =
            weights_new(id, odd_width(gguf_type_find(id)), N_ROWS, GGUF_LITTLE, -1);
        float *x = random_floats(N_TOKENS * weights.width), *firsts[2] = {NULL};
        const struct infer_q8_format *format = infer_kernels_at(0)->types[id].format;
        bool may_differ = format && (format->offset == INFER_BYTE_OFFSET || format->has_factors);
        struct infer_compute *alone;
        for (size_t set = 0; (alone = compute_for_set(set, 1)); set++) {
            struct infer_compute *several = compute_for_set(set, 3);
            struct infer_matrix *matrix = matrix_of(several, &weights, 0, N_ROWS, INFER_PACKED);
            float *whole = multiply(several, matrix, x, N_TOKENS);
            check_batches(alone, matrix, x, whole);
            /* Sets with no dot product instruction bound the activations of 8-bit weights and
             * apply factors as integers. The portable one may lack a fused multiply-add. */
            const char *isa = infer_compute_isa(alone);
            float **first = &firsts[may_differ && has_dot_product(alone)];
            if (*first && strcmp(isa, "portable") != 0)
                assert_memory_equal(whole, *first, sizeof(float[N_TOKENS][N_ROWS]));
            free(*first);
            *first = whole;
            infer_compute_free(several);
            infer_compute_free(alone);
        }
        free(firsts[0]);
        free(firsts[1]);
        free(x);
        weights_free(&weights);
    }
}

static void row_ranges_work_in_every_residence_and_the_other_byte_order(void **state)
{
    (void)state;
    enum {
        FIRST = 3,
        N_ROWS = INFER_TILE_ROWS + 2
    };
    struct infer_compute *compute = compute_for_set(0, 2);
    for (uint32_t id = 0; id < GGUF_N_TYPE_IDS; id++) {
        const struct gguf_type *type = gguf_type_find(id);
        if (!type)
            continue;
        size_t width = type->block_elems == 1 ? 7 : 2 * type->block_elems;
        struct weights weights = weights_new(id, width, FIRST + N_ROWS + 1, OTHER_ORDER, -1);
        float *x = exact_floats(width), *decoded = random_floats(width);
        for (int residence = INFER_PACKED; residence <= INFER_STREAMED; residence++) {
            struct infer_matrix *matrix = matrix_of(compute, &weights, FIRST, N_ROWS, residence);
            float *out = multiply(compute, matrix, x, 1);
            for (size_t row = 0; row < N_ROWS; row++) {
                const float *expected = weights.values + (FIRST + row) * width;
                double size, sum = plain_dot(expected, x, width, &size);
                check_near(compute, type->name, out[row], sum, 2e-6 * size);
                infer_matrix_row(compute, matrix, row, decoded);
                assert_memory_equal(decoded, expected, width * sizeof *decoded);
            }
            free(out);
        }
        free(x);
        free(decoded);
        weights_free(&weights);
    }
    infer_compute_free(compute);
}

static void fused_steps_equal_separate_ones(void **state)
{
    (void)state;
    enum {
        WIDTH = 64,
        N_ROWS = INFER_TILE_ROWS + 3,
        STRIDE = 2 * N_ROWS
    };
    static const uint32_t from[] = {2, 0}, to[] = {1, 2};
    static const float shares[] = {0.25f, 2};
    struct weights ups = weights_new(GGUF_Q5_0, WIDTH, N_ROWS, GGUF_LITTLE, -1);
    struct weights gates = weights_new(GGUF_F16, WIDTH, N_ROWS, GGUF_LITTLE, -1);
    float *x = random_floats(3 * WIDTH), *biases = random_floats(STRIDE), normed[WIDTH];
    struct infer_norm norm = {.weight = x + WIDTH, .epsilon = 1e-5f};
    struct infer_compute *compute;
    for (size_t set = 0; (compute = compute_for_set(set, 2)); set++) {
        struct infer_matrix *up = matrix_of(compute, &ups, 0, N_ROWS, INFER_PACKED);
        struct infer_matrix *gate = matrix_of(compute, &gates, 0, N_ROWS, INFER_LAZY);
        float out[3][STRIDE] = {{0}, {[N_ROWS - 1] = 5}, {[0] = -3}}, before[3][STRIDE];
        memcpy(before, out, sizeof out);
        struct infer_product products[] = {
            {up, biases, gate, biases + N_ROWS, INFER_SILU, .out = out[0], STRIDE, to, 0.5f,
             shares},
            {gate, .activation = INFER_SIGMOID, .out = out[0] + N_ROWS, .stride = STRIDE},
        };
        infer_multiply(compute, &(struct infer_input){x, WIDTH, 2, from, &norm}, products, 2);
        for (size_t t = 0; t < 2; t++) {
            infer_normalize(compute, &norm, x + from[t] * WIDTH, normed, WIDTH);
            float *u = multiply(compute, up, normed, 1), *g = multiply(compute, gate, normed, 1);
            for (size_t row = 0; row < N_ROWS; row++) {
                double biased = (double)g[row] + biases[N_ROWS + row];
                double term = biased / (1 + exp(-biased)) * (u[row] + biases[row]) * shares[t] / 2;
                check_near(compute, "gated sum", out[to[t]][row], before[to[t]][row] + term,
                           1e-5 * (1 + fabs(term)));
                check_near(compute, "second product", out[t][N_ROWS + row], 1 / (1 + exp(-g[row])),
                           1e-6);
                assert_true(out[0][row] == 0 && out[2][N_ROWS + row] == 0);
            }
            free(u);
            free(g);
        }
        infer_compute_free(compute);
    }
    free(x);
    free(biases);
    weights_free(&ups);
    weights_free(&gates);
}

static void zeros_stay_zero_and_nan_is_not_hidden(void **state)
{
    (void)state;
    struct weights weights = weights_new(GGUF_Q8_0, 32, 1, GGUF_LITTLE, -1);
    float x[4][32] = {{0}, {[3] = NAN, [9] = 1}, {[30] = INFINITY}, {[1] = 1e-42f}};
    struct infer_compute *compute;
    for (size_t set = 0; (compute = compute_for_set(set, 1)); set++) {
        float *out = multiply(compute, matrix_of(compute, &weights, 0, 1, INFER_PACKED), x[0], 4);
        assert_true(out[0] == 0 && isnan(out[1]) && !isfinite(out[2]) && fabsf(out[3]) < 1e-30f);
        free(out);
        infer_compute_free(compute);
    }
    weights_free(&weights);
}

static void a_cut_file_and_a_stop_are_reported_once(void **state)
{
    (void)state;
    struct weights weights = weights_new(GGUF_Q4_0, 32, 64, GGUF_LITTLE, -1);
    struct infer_compute *compute = compute_for_set(0, 2);
    struct infer_matrix *packed = matrix_of(compute, &weights, 0, 64, INFER_PACKED);
    struct infer_matrix *unread[] = {matrix_of(compute, &weights, 0, 64, INFER_LAZY),
                                     matrix_of(compute, &weights, 0, 64, INFER_STREAMED)};
    float x[32] = {1}, out[64];
    struct infer_input input = {x, 32, .n_tokens = 1};
    assert_int_equal(truncate(weights.path, 200), 0);
    for (size_t i = 0; i < 2 * GGUF_COUNT(unread); i++) {
        struct gguf_error err;
        infer_multiply(compute, &input, &(struct infer_product){unread[i / 2], .out = out}, 1);
        assert_int_equal(infer_compute_check(compute, &err), -EIO);
        assert_non_null(strstr(err.message, weights.path));
    }
    atomic_bool stop = true;
    infer_compute_watch(compute, &stop);
    infer_multiply(compute, &input, &(struct infer_product){packed, .out = out}, 1);
    assert_int_equal(infer_compute_check(compute, NULL), -ECANCELED);
    stop = false;
    free(multiply(compute, packed, x, 1));
    infer_compute_free(compute);
    weights_free(&weights);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_type_equals_its_decoded_weights),
        cmocka_unit_test(extreme_codes_do_not_overflow),
        cmocka_unit_test(rounding_of_activations_is_small_and_long_batches_work),
        cmocka_unit_test(a_dot_product_instruction_keeps_all_eight_bits),
        cmocka_unit_test(every_e4m3_code_keeps_its_value),
        cmocka_unit_test(a_sensitive_product_loses_far_less_to_rounding),
        cmocka_unit_test(bits_do_not_depend_on_the_batch_the_threads_or_the_set),
        cmocka_unit_test(row_ranges_work_in_every_residence_and_the_other_byte_order),
        cmocka_unit_test(fused_steps_equal_separate_ones),
        cmocka_unit_test(zeros_stay_zero_and_nan_is_not_hidden),
        cmocka_unit_test(a_cut_file_and_a_stop_are_reported_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
