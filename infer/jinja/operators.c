/* The binary operators, with Python's rules. Integers have 64 bits, and overflow is an error. */
#include <math.h>

#include "infer/jinja/value.h"

const char *const jinja_operator_signs[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                            "==", "!=", "<", "<=", ">",  ">=", "in", "not in"};

static _Noreturn void fail_overflow(struct jinja_run *run)
{
    jinja_fail(run, "the number is too large: integers have 64 bits here");
}

int64_t jinja_truncate(struct jinja_run *run, double real)
{
    if (!(real >= -0x1p63 && real < 0x1p63))
        fail_overflow(run);
    return (int64_t)real;
}

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent; exponent /= 2)
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base)))
            return true;
    return false;
}

static bool overflows(enum jinja_operator op, int64_t a, int64_t b, int64_t *result)
{
    if (op == JINJA_ADD)
        return __builtin_add_overflow(a, b, result);
    if (op == JINJA_SUBTRACT)
        return __builtin_sub_overflow(a, b, result);
    if (op == JINJA_MULTIPLY)
        return __builtin_mul_overflow(a, b, result);
    if (op == JINJA_POWER)
        return power_overflows(a, b, result);
    if (b == -1)
        return __builtin_mul_overflow(a, op == JINJA_MODULO ? 0 : -1, result);
    /* Python rounds a quotient down, C towards zero. */
    bool is_adjusted = a % b != 0 && (a < 0) != (b < 0);
    *result = op == JINJA_MODULO ? a % b + (is_adjusted ? b : 0) : a / b - is_adjusted;
    return false;
}

static double compute_real(enum jinja_operator op, double a, double b)
{
    if (op == JINJA_ADD || op == JINJA_SUBTRACT)
        return op == JINJA_ADD ? a + b : a - b;
    if (op == JINJA_MULTIPLY || op == JINJA_DIVIDE)
        return op == JINJA_MULTIPLY ? a * b : a / b;
    if (op == JINJA_POWER)
        return pow(a, b);
    double remainder = fmod(a, b);
    if (remainder != 0 && (remainder < 0) != (b < 0))
        remainder += b;
    return op == JINJA_MODULO ? copysign(remainder, b) : round((a - remainder) / b);
}

static jinja_value compute(struct jinja_run *run, enum jinja_operator op, jinja_value a,
                           jinja_value b)
{
    double x = jinja_need_number(run, a), y = jinja_need_number(run, b);
    bool divides = op == JINJA_DIVIDE || op == JINJA_FLOOR_DIVIDE || op == JINJA_MODULO;
    bool inverts = op == JINJA_POWER && y < 0;
    if ((divides && !jinja_is_true(b)) || (inverts && x == 0))
        jinja_fail(run, "division by zero");
    if (a.kind == JINJA_FLOAT || b.kind == JINJA_FLOAT || op == JINJA_DIVIDE || inverts)
        return jinja_float(compute_real(op, x, y));
    int64_t result;
    if (overflows(op, a.integer, b.integer, &result))
        fail_overflow(run);
    return jinja_int(result);
}

/* Templates gather their output by adding to one string, which must not cost its square. */
static jinja_value concatenate(struct jinja_run *run, jinja_value left, jinja_text right)
{
    struct jinja_builder *builder = left.builder;
    if (!builder || builder->length != left.text.length) {
        builder = JINJA_NEW(run, struct jinja_builder);
        jinja_put(run, builder, left.text);
    }
    jinja_put(run, builder, right);
    return (jinja_value){.kind = JINJA_STRING, .text = jinja_built(builder), .builder = builder};
}

static jinja_value add_strings(struct jinja_run *run, jinja_value a, jinja_value b)
{
    if (!a.is_markup && !b.is_markup)
        return concatenate(run, a, b.text);
    jinja_value sum = concatenate(run, jinja_escape(run, a), jinja_escape(run, b).text);
    sum.is_markup = true;
    return sum;
}

static jinja_value add_lists(struct jinja_run *run, jinja_value a, jinja_list b)
{
    size_t length = a.list->length + b.length;
    jinja_value *items = jinja_allocate(run, length, sizeof *items);
    for (size_t i = 0; i < length; i++)
        items[i] = i < a.list->length ? a.list->items[i] : b.items[i - a.list->length];
    return jinja_sequence(run, a.kind, (jinja_list){items, length});
}

static jinja_value repeat(struct jinja_run *run, jinja_value value, int64_t count)
{
    if (value.kind == JINJA_STRING) {
        struct jinja_builder out = {0};
        jinja_put_repeated(run, &out, value.text, count);
        return jinja_string_like(value, jinja_built(&out));
    }
    size_t n_copies = count > 0 ? (size_t)count : 0;
    jinja_value *items = jinja_allocate(run, n_copies, value.list->length * sizeof *items);
    size_t length = n_copies * value.list->length;
    for (size_t i = 0; i < length; i++)
        items[i] = i < value.list->length ? value.list->items[i] : items[i - value.list->length];
    return jinja_sequence(run, value.kind, (jinja_list){items, length});
}

static bool is_addable(jinja_value value)
{
    return value.kind >= JINJA_STRING && value.kind <= JINJA_TUPLE;
}

static jinja_value calculate(struct jinja_run *run, enum jinja_operator op, jinja_value a,
                             jinja_value b)
{
    if (jinja_is_number(a) && jinja_is_number(b))
        return compute(run, op, a, b);
    if (op == JINJA_ADD && a.kind == b.kind && is_addable(a))
        return a.kind == JINJA_STRING ? add_strings(run, a, b) : add_lists(run, a, jinja_items(b));
    if (op == JINJA_MULTIPLY && is_addable(a) && jinja_is_integer(b))
        return repeat(run, a, b.integer);
    if (op == JINJA_MULTIPLY && is_addable(b) && jinja_is_integer(a))
        return repeat(run, b, a.integer);
    if (op == JINJA_MODULO && a.kind == JINJA_STRING)
        return jinja_percent_format(run, a, b);
    jinja_need_defined(run, a);
    jinja_need_defined(run, b);
    jinja_fail(run, "cannot apply %s to %s and %s", jinja_operator_signs[op], jinja_type_name(a),
               jinja_type_name(b));
}

static bool contains(struct jinja_run *run, jinja_value container, jinja_value value)
{
    if (container.kind == JINJA_STRING)
        return jinja_find(run, container.text, jinja_need_text(run, value), 0) >= 0;
    if (container.kind == JINJA_DICT)
        return jinja_dict_find(run, jinja_items(container), value) != NULL;
    jinja_list items = jinja_iterate(run, container);
    for (size_t i = 0; i < items.length; i++) {
        if (!jinja_equal(run, items.items[i], value))
            continue;
        if (container.kind == JINJA_ITERATOR)
            container.cursor->position -= items.length - i - 1;
        return true;
    }
    return false;
}

jinja_value jinja_operate(struct jinja_run *run, enum jinja_operator op, jinja_value a,
                          jinja_value b)
{
    switch (op) {
    case JINJA_CONCATENATE:
        if (a.kind != JINJA_STRING)
            a = jinja_string(jinja_str(run, a));
        return concatenate(run, a, jinja_str(run, b));
    case JINJA_EQUAL:
    case JINJA_UNEQUAL:
        return jinja_bool(jinja_equal(run, a, b) == (op == JINJA_EQUAL));
    case JINJA_LESS:
        return jinja_bool(jinja_order(run, a, b) < 0);
    case JINJA_AT_MOST:
        return jinja_bool(jinja_order(run, a, b) <= 0);
    case JINJA_GREATER:
        return jinja_bool(jinja_order(run, a, b) > 0);
    case JINJA_AT_LEAST:
        return jinja_bool(jinja_order(run, a, b) >= 0);
    case JINJA_IN:
    case JINJA_NOT_IN:
        return jinja_bool(contains(run, b, a) == (op == JINJA_IN));
    default:
        return calculate(run, op, a, b);
    }
}
