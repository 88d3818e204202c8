/* The f16 conversions against the definition of the format. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "gguf/base/half.h"

#define F16_INFINITY 0x7c00
#define F16_SIGN 0x8000

/* At F16_INFINITY this gives 65536, the value that rounding to infinity stands for. */
static float defined_value(int bits)
{
    int exponent = bits >> 10, fraction = bits & 1023;
    return exponent == 0 ? ldexpf(fraction, -24) : ldexpf(1024 + fraction, exponent - 25);
}

static void every_f16_widens_exactly(void **state)
{
    (void)state;
    for (int bits = 0; bits < F16_INFINITY; bits++) {
        assert_true(gguf_float_of_f16(bits) == defined_value(bits));
        assert_true(gguf_float_of_f16(bits | F16_SIGN) == -defined_value(bits));
    }
    assert_true(isinf(gguf_float_of_f16(F16_INFINITY)));
    assert_true(isnan(gguf_float_of_f16(F16_INFINITY + 1)));
}

static void floats_round_to_nearest_and_ties_to_even(void **state)
{
    (void)state;
    for (int bits = 0; bits < F16_INFINITY; bits++) {
        float tie = (defined_value(bits) + defined_value(bits + 1)) / 2;
        assert_int_equal(gguf_f16_of_float(-defined_value(bits)), bits | F16_SIGN);
        assert_int_equal(gguf_f16_of_float(nextafterf(tie, 0)), bits);
        assert_int_equal(gguf_f16_of_float(tie), bits + bits % 2);
        assert_int_equal(gguf_f16_of_float(nextafterf(tie, INFINITY)), bits + 1);
    }
    assert_int_equal(gguf_f16_of_float(1e30f), F16_INFINITY);
    assert_true(gguf_f16_of_float(NAN) % F16_SIGN > F16_INFINITY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_f16_widens_exactly),
        cmocka_unit_test(floats_round_to_nearest_and_ties_to_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
