/* Attention on every kernel set, against its definition in doubles. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "gguf/base/half.h"
#include "infer/compute/attention.h"
#include "infer/compute/blocks.h"
#include "tests/unit/operands.h"

struct problem {
    struct infer_kv_shape shape;
    size_t group;
    size_t n_tokens;
    float cap;
    bool has_sinks;
};

/* One whole sequence. */
static struct infer_attention attention_new(const struct problem *problem)
{
    const struct infer_kv_shape *shape = &problem->shape;
    size_t n_heads = shape->n_heads * problem->group, n = problem->n_tokens;
    struct infer_attention a = {
        .query_stride = n_heads * shape->d_key + 1,
        .key_stride = shape->n_heads * shape->d_key + 2,
        .value_stride = shape->n_heads * shape->d_value + 3,
        .out_stride = n_heads * shape->d_value,
        .n_heads = n_heads,
        .scale = 9 / sqrtf((float)shape->d_key),
        .cap = problem->cap,
        .sinks = problem->has_sinks ? random_floats(n_heads) : NULL,
    };
    a.queries = random_floats(n * a.query_stride);
    a.keys = random_floats(n * a.key_stride);
    a.values = random_floats(n * a.value_stride);
    a.out = random_floats(n * a.out_stride);
    return a;
}

static void attention_free(const struct infer_attention *a)
{
    const float *arrays[] = {a->queries, a->keys, a->values, a->out, a->sinks};
    for (size_t i = 0; i < GGUF_COUNT(arrays); i++)
        free((void *)arrays[i]);
}

static struct infer_attention from_token(struct infer_attention a, size_t token)
{
    a.queries += token * a.query_stride;
    a.keys += token * a.key_stride;
    a.values += token * a.value_stride;
    a.out += token * a.out_stride;
    return a;
}

static void attend(struct infer_compute *compute, const struct infer_attention *whole,
                   struct infer_kv_segment segment)
{
    struct infer_attention a = from_token(*whole, segment.position);
    assert_true(infer_kv_can_resume(segment.kv, segment.position));
    infer_attend(compute, &a, &segment, 1);
    assert_int_equal(infer_compute_check(compute, NULL), 0);
}

static double as_f16(float x)
{
    return gguf_float_of_f16(gguf_f16_of_float(x));
}

static void check_head(const struct infer_compute *compute, const struct problem *problem,
                       const struct infer_attention *a, size_t token, size_t head)
{
    const struct infer_kv_shape *shape = &problem->shape;
    const float *query = a->queries + token * a->query_stride + head * shape->d_key;
    double sums[INFER_MAX_HEAD_SIZE] = {0}, mass = a->sinks ? exp((double)a->sinks[head]) : 0;
    for (size_t at = 0; at <= token; at++) {
        if (shape->window && token - at >= shape->window)
            continue;
        struct infer_attention earlier = from_token(*a, at);
        double score = 0;
        for (size_t i = 0; i < shape->d_key; i++)
            score += query[i] * as_f16(earlier.keys[head / problem->group * shape->d_key + i]);
        double weight = exp(a->cap ? a->cap * tanh(score * a->scale / a->cap) : score * a->scale);
        mass += weight;
        for (size_t i = 0; i < shape->d_value; i++)
            sums[i] += weight * as_f16(earlier.values[head / problem->group * shape->d_value + i]);
    }
    for (size_t i = 0; i < shape->d_value; i++)
        check_near(compute, "attention", a->out[token * a->out_stride + head * shape->d_value + i],
                   sums[i] / mass, 1e-5);
}

static void each_shape_equals_the_definition(void **state)
{
    (void)state;
    static const struct problem problems[] = {
        {{2, 64, 64, 0}, 3, 70, 0, false},   {{1, 32, 32, 0}, 1, 530, 0, true},
        {{1, 80, 80, 20}, 2, 131, 5, false}, {{1, 512, 512, 0}, 1, 9, 0, false},
        {{2, 5, 3, 100}, 7, 300, 0, true},   {{1, 192, 128, 1}, 50, 2, 30, true},
    };
    for (size_t i = 0; i < GGUF_COUNT(problems); i++) {
        const struct problem *problem = &problems[i];
        struct infer_attention a = attention_new(problem);
        struct infer_compute *compute;
        for (size_t set = 0; (compute = compute_for_set(set, 1)); set++) {
            struct infer_kv *kv = infer_kv_new(&problem->shape);
            size_t n = problem->n_tokens;
            memset(a.out, 0, n * a.out_stride * sizeof *a.out);
            attend(compute, &a, (struct infer_kv_segment){kv, 0, n, 0});
            for (size_t back = 0; back < n; back += 1 + n / 8)
                for (size_t head = 0; head < a.n_heads; head++)
                    check_head(compute, problem, &a, n - 1 - back, head);
            infer_kv_free(kv);
            infer_compute_free(compute);
        }
        attention_free(&a);
    }
}

static void bits_do_not_depend_on_batches_threads_or_discarded_tokens(void **state)
{
    (void)state;
    static const struct problem problems[] = {{{1, 8, 16, 0}, 2, 540, 0, false},
                                              {{2, 8, 8, 70}, 1, 540, 0, true}};
    for (size_t i = 0; i < GGUF_COUNT(problems); i++) {
        struct infer_attention a = attention_new(&problems[i]), other = attention_new(&problems[i]);
        size_t n = problems[i].n_tokens, n_bytes = n * a.out_stride * sizeof *a.out;
        struct infer_compute *alone;
        for (size_t set = 0; (alone = compute_for_set(set, 1)); set++) {
            struct infer_compute *several = compute_for_set(set, 3);
            struct infer_kv *kv = infer_kv_new(&problems[i].shape);
            struct infer_attention batched = a;
            batched.out = random_floats(n * a.out_stride);
            attend(alone, &a, (struct infer_kv_segment){kv, 0, n, 0});
            for (size_t first = 0, step = 1; first < n; first += step, step = step * 5 % 37) {
                attend(alone, &other,
                       (struct infer_kv_segment){kv, first, GGUF_MIN(3, n - first), 2});
                attend(several, &batched,
                       (struct infer_kv_segment){kv, first, GGUF_MIN(step, n - first), 0});
            }
            assert_memory_equal(batched.out, a.out, n_bytes);
            free(batched.out);
            infer_kv_free(kv);
            infer_compute_free(several);
            infer_compute_free(alone);
        }
        attention_free(&a);
        attention_free(&other);
    }
}

static void sequences_share_a_batch_and_layers_share_a_cache(void **state)
{
    (void)state;
    struct problem problem = {{2, 32, 32, 0}, 2, 12, 0, false};
    struct infer_attention a = attention_new(&problem), second = from_token(a, 5);
    struct infer_compute *compute = compute_for_set(0, 2);
    struct infer_kv_segment segments[] = {{infer_kv_new(&problem.shape), 0, 5, 1},
                                          {infer_kv_new(&problem.shape), 0, 7, 0}};
    struct infer_attention shared = a;
    shared.keys = shared.values = NULL;
    for (int pass = 0; pass < 2; pass++) {
        memset(a.out, 0, problem.n_tokens * a.out_stride * sizeof *a.out);
        infer_attend(compute, pass == 0 ? &a : &shared, segments, 2);
        for (size_t head = 0; head < a.n_heads; head++) {
            assert_true(a.out[head * 32] == 0);
            check_head(compute, &problem, &a, 1, head);
            check_head(compute, &problem, &second, 0, head);
            check_head(compute, &problem, &second, 6, head);
        }
    }
    infer_kv_free(segments[0].kv);
    infer_kv_free(segments[1].kv);
    infer_compute_free(compute);
    attention_free(&a);
}

static void a_window_bounds_the_memory_and_how_far_back_one_can_resume(void **state)
{
    (void)state;
    struct problem problem = {{1, 4, 4, 100}, 1, 1000, 0, false};
    struct infer_attention a = attention_new(&problem);
    struct infer_compute *compute = compute_for_set(0, 1);
    struct infer_kv *kv = infer_kv_new(&problem.shape);
    for (size_t first = 0; first < 1000; first += 10)
        attend(compute, &a, (struct infer_kv_segment){kv, first, 10, 9});
    assert_int_equal(kv->n_blocks, 3);
    assert_true(infer_kv_can_resume(kv, 990) && infer_kv_can_resume(kv, 0));
    assert_false(infer_kv_can_resume(kv, 800) || infer_kv_can_resume(kv, 1));
    check_head(compute, &problem, &a, 999, 0);

    struct infer_kv *copy = infer_kv_copy(kv, 995);
    assert_int_equal(copy->n_blocks, 2);
    attend(compute, &a, (struct infer_kv_segment){copy, 995, 1, 0});
    check_head(compute, &problem, &a, 995, 0);
    infer_kv_free(copy);
    infer_kv_free(kv);
    infer_compute_free(compute);
    attention_free(&a);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_shape_equals_the_definition),
        cmocka_unit_test(bits_do_not_depend_on_batches_threads_or_discarded_tokens),
        cmocka_unit_test(sequences_share_a_batch_and_layers_share_a_cache),
        cmocka_unit_test(a_window_bounds_the_memory_and_how_far_back_one_can_resume),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
