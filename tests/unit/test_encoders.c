/* What holds of every encoder, for values of any size. */
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include <cmocka.h>

#include "gguf/blocks/quant.h"

enum {
    N_VALUES = 512,
    N_ROUNDS = 170
};

static unsigned seed = 1;

static float uniform(void)
{
    return (float)rand_r(&seed) / (float)RAND_MAX;
}

/* From tiny to the largest allowed; some rows have outliers, zeros, or one sign. */
static void fill(float *values, float *importance, float largest, int round)
{
    float size = largest * powf(2, (float)-(round % 3 ? round % 30 : round % 160));
    float weight = GGUF_MAX_IMPORTANCE * powf(2, (float)-(round % 170));
    for (size_t i = 0; i < N_VALUES; i++) {
        float shape = powf(uniform(), (float)(round % 5) * 4);
        values[i] =
            round % 7 == 0 && i % 3 ? 0 : size * (round % 4 && uniform() < 0.5f ? -shape : shape);
        importance[i] = round % 11 == 0 && i % 64 < 40 ? 0 : weight * uniform();
    }
}

static void check(const struct gguf_encoder *encoder, gguf_encode_fn *baseline)
{
    const struct gguf_type *type = NULL;
    for (uint32_t id = 0; !type || type->encoder != encoder; id++)
        type = gguf_type_find(id);
    size_t n_blocks = N_VALUES / type->block_elems;
    float values[N_VALUES], importance[N_VALUES], decoded[N_VALUES];
    char best[2 * N_VALUES], plain[2 * N_VALUES];
    for (int round = 0; round < 2 * N_ROUNDS; round++) {
        const float *weights = round < N_ROUNDS ? NULL : importance;
        fill(values, importance, encoder->largest, round);
        encoder->encode(values, weights, best, n_blocks);
        baseline(values, weights, plain, n_blocks);
        assert_memory_equal(best, plain, n_blocks * type->block_bytes);
        type->dequantize(best, decoded, n_blocks);
        assert_int_equal(gguf_find_beyond(decoded, N_VALUES, FLT_MAX), N_VALUES);

        for (size_t i = 0; !weights && i < n_blocks; i++)
            encoder->encode(values + i * type->block_elems, NULL, plain + i * type->block_bytes, 1);
        assert_memory_equal(best, plain, n_blocks * type->block_bytes);
    }
}

static void the_bytes_are_finite_and_the_same_in_every_set_and_in_parts(void **state)
{
    (void)state;
#define CHECK(name) check(&gguf_encoder_##name, gguf_encoders_baseline.name);
    GGUF_EACH_ENCODER(CHECK)
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bytes_are_finite_and_the_same_in_every_set_and_in_parts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
