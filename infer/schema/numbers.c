/* Machines that compare and divide a decimal number while its digits come. */
#include <ctype.h>
#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "infer/schema/texts.h"

/* From here on every double is whole, and not every whole number is a double. */
#define SPARSE 0x1p53

struct decimal {
    bool is_negative;
    char digits[DBL_MAX_10_EXP + 40]; /* with no point */
    uint32_t n_whole, n_digits;
};

static struct decimal whole_decimal(const char *text)
{
    struct decimal decimal = {.is_negative = text[0] == '-'};
    decimal.n_whole = decimal.n_digits = strlen(text + decimal.is_negative);
    memcpy(decimal.digits, text + decimal.is_negative, decimal.n_digits);
    return decimal;
}

/* The fewest digits that read back as `value`, or all of them if it is whole. */
static struct decimal decimal_of(double value)
{
    char text[DBL_MAX_10_EXP + 4];
    if (value == floor(value)) {
        snprintf(text, sizeof text, "%.0f", value == 0 ? 0 : value);
        return whole_decimal(text);
    }
    for (int precision = 0; precision < DBL_DECIMAL_DIG; precision++) {
        snprintf(text, sizeof text, "%.*e", precision, value);
        if (strtod(text, NULL) == value)
            break;
    }
    long exponent = strtol(strchr(text, 'e') + 1, NULL, 10);
    struct decimal decimal = {value < 0, "", GGUF_MAX(exponent, 0) + 1, GGUF_MAX(-exponent, 0)};
    memset(decimal.digits, '0', decimal.n_digits);
    for (const char *at = text; *at != 'e'; at++)
        if (isdigit((uint8_t)*at))
            decimal.digits[decimal.n_digits++] = *at;
    return decimal;
}

static struct decimal decimal_of_json(const json_t *number)
{
    if (json_is_real(number))
        return decimal_of(json_real_value(number));
    char text[24];
    snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(number));
    return whole_decimal(text);
}

struct gguf_str schema_spell_number(struct schema_build *build, const json_t *number)
{
    struct decimal decimal = decimal_of_json(number);
    int n_fraction = (int)(decimal.n_digits - decimal.n_whole);
    char *text = schema_allocate(&build->kept, decimal.n_digits + 3, 1);
    snprintf(text, decimal.n_digits + 3, "%s%.*s%s%.*s", decimal.is_negative ? "-" : "",
             (int)decimal.n_whole, decimal.digits, n_fraction ? "." : "", n_fraction,
             decimal.digits + decimal.n_whole);
    return gguf_str_of(text);
}

/* What both machines know of the number so far. */
union progress {
    uint64_t state;
    struct {
        uint32_t remainder;
        uint16_t n_digits;
        int8_t order; /* of the magnitudes, by the first digit that differs */
        uint8_t flags;
    };
};

enum {
    IS_NEGATIVE = 1,
    IN_FRACTION = 2
};

/* Handles all but digits, for which it returns false. The syntax is checked elsewhere. */
static bool take_mark(union progress *at, int32_t code, int32_t *last)
{
    if (schema_is_within(code, '0', '9', last)) {
        *last = code;
        return false;
    }
    if (schema_is_within(code, '-', '-', last) && at->state == 0)
        at->flags = IS_NEGATIVE;
    else if (schema_is_within(code, '.', '.', last) && !(at->flags & IN_FRACTION))
        at->flags |= IN_FRACTION;
    else
        at->state = SCHEMA_NOWHERE;
    return true;
}

struct comparison {
    struct decimal bound;
    int wanted; /* the order: 1 or -1 */
    bool is_strict;
};

static int8_t order_of_wholes(const struct decimal *bound, union progress at)
{
    return at.n_digits == bound->n_whole ? at.order : at.n_digits < bound->n_whole ? -1 : 1;
}

static uint64_t step_comparison(void *context, uint64_t state, int32_t code, int32_t *last)
{
    const struct decimal *bound = &((const struct comparison *)context)->bound;
    union progress at = {state};
    if (!take_mark(&at, code, last)) {
        int digit = at.n_digits < bound->n_digits ? bound->digits[at.n_digits] : '0';
        if (at.order == 0)
            at.order = (int8_t)((code > digit) - (code < digit));
        at.n_digits +=
            at.n_digits < (at.flags & IN_FRACTION ? bound->n_digits : bound->n_whole + 1);
    } else if (at.state == SCHEMA_NOWHERE) {
        return SCHEMA_NOWHERE;
    } else if (code == '.') {
        at.order = order_of_wholes(bound, at);
    }
    if (at.flags & IN_FRACTION && at.order != 0)
        at.n_digits = 0; /* it is settled */
    return at.state;
}

static bool comparison_accepts(void *context, uint64_t state)
{
    const struct comparison *comparison = context;
    const struct decimal *bound = &comparison->bound;
    union progress at = {state};
    int order = at.flags & IN_FRACTION ? at.order : order_of_wholes(bound, at);
    if (order == 0 && at.n_digits < bound->n_digits)
        order = -1;
    bool is_negative = at.flags & IS_NEGATIVE;
    if (is_negative != bound->is_negative)
        order = 1;
    return order == 0 ? !comparison->is_strict
                      : (is_negative ? -order : order) == comparison->wanted;
}

schema_texts schema_beyond(struct schema_build *build, const json_t *bound, bool is_above,
                           bool is_exclusive)
{
    double value = json_number_value(bound);
    struct comparison comparison = {decimal_of_json(bound), is_above ? 1 : -1, is_exclusive};
    /* 0.99999999999999999 is below 1, but not once it is read. */
    if (is_exclusive && fabs(value) < SPARSE) {
        comparison.bound = decimal_of(nextafter(value, is_above ? INFINITY : -INFINITY));
        comparison.is_strict = false;
    }
    return schema_explore(
        build, &(struct schema_machine){&comparison, 0, step_comparison, comparison_accepts});
}

/* The divisor is factor * 10^n_zeros / 10^n_places. Up to n_zeros final zeros of the whole part are
 * counted in n_digits and kept out of the remainder, so a round divisor needs few states. In the
 * fraction n_digits counts places, and `order` is set once the number cannot be a multiple. */
struct division {
    uint64_t factor;
    uint32_t n_zeros, n_places;
    bool is_negated;
};

static uint32_t shifted(const struct division *division, uint64_t remainder, uint32_t n_places)
{
    while (n_places-- > 0)
        remainder = remainder * 10 % division->factor;
    return (uint32_t)remainder;
}

static bool is_multiple(const struct division *division, union progress at)
{
    if (at.flags & IN_FRACTION)
        return !at.order && shifted(division, at.remainder, division->n_places - at.n_digits) == 0;
    /* `order` is set by the first digit that is not 0. */
    return !at.order || (at.n_digits == division->n_zeros &&
                         shifted(division, at.remainder, division->n_places) == 0);
}

static uint64_t step_division(void *context, uint64_t state, int32_t code, int32_t *last)
{
    const struct division *division = context;
    union progress at = {state};
    if (take_mark(&at, code, last)) {
        if (code != '.' || at.state == SCHEMA_NOWHERE)
            return code == '-' && state == 0 ? 0 : SCHEMA_NOWHERE;
        at.order = (int8_t)(!division->n_places && !is_multiple(division, (union progress){state}));
        at.n_digits = 0;
    } else if (at.flags & IN_FRACTION && at.n_digits == division->n_places) {
        at.order = (int8_t)(!is_multiple(division, at) || code != '0');
    } else if (at.flags & IN_FRACTION) {
        at.remainder = (at.remainder * UINT64_C(10) + code - '0') % division->factor;
        at.n_digits++;
    } else if (code == '0' && at.n_digits < division->n_zeros) {
        at.n_digits++;
    } else {
        uint64_t tens = shifted(division, at.remainder, code == '0' ? 1 : at.n_digits + 1);
        at.remainder = (tens + code - '0') % division->factor;
        at.n_digits = code == '0' ? at.n_digits : 0;
        at.order = (int8_t)(at.order || code != '0');
    }
    if (at.flags & IN_FRACTION && at.order)
        at.remainder = 0;
    return at.state;
}

static bool division_accepts(void *context, uint64_t state)
{
    const struct division *division = context;
    return is_multiple(division, (union progress){state}) != division->is_negated;
}

schema_texts schema_multiples(struct schema_build *build, double divisor, bool is_negated)
{
    struct decimal decimal = decimal_of(divisor);
    struct division division = {0, 0, decimal.n_digits - decimal.n_whole, is_negated};
    for (; decimal.digits[decimal.n_digits - 1] == '0'; decimal.n_digits--)
        division.n_zeros++;
    for (uint32_t i = 0; i < decimal.n_digits && division.factor < SCHEMA_MAX_STATES; i++)
        division.factor = division.factor * 10 + decimal.digits[i] - '0';
    if (division.factor >= SCHEMA_MAX_STATES || division.n_zeros + division.n_places > DBL_DIG)
        schema_fail(build, -EFBIG, "has too many digits; use a rounder number");
    schema_texts texts = schema_explore(
        build, &(struct schema_machine){&division, 0, step_division, division_accepts});
    return schema_both(build, texts, schema_matching(build, SCHEMA_EXACT_NUMBER));
}
