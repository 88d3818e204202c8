/* Jinja's tests: `value is name`. */
#include "infer/jinja/builtin.h"

#define KIND(name) (1 << JINJA_##name)
#define SEQUENCES                                                                                  \
    (KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT))

static jinja_value has_kind(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_bool(call->variant & 1 << call->self.kind);
}

static jinja_value is_boolean(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_bool(call->self.kind == JINJA_BOOL && call->self.integer == call->variant);
}

static jinja_value is_escaped(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_bool(call->self.is_markup);
}

static jinja_value has_remainder(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_value divisor = call->params[0].kind ? call->params[0] : jinja_int(2);
    jinja_value remainder = jinja_operate(run, JINJA_MODULO, call->self, divisor);
    return jinja_bool(jinja_equal(run, remainder, jinja_int(call->variant)));
}

static jinja_value compares(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_operate(run, (enum jinja_operator)call->variant, call->self, call->params[0]);
}

/* Values have no identity here, so equal numbers and equal strings count as the same. */
static jinja_value is_same(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_value a = call->self, b = call->params[0];
    if (a.kind != b.kind || a.kind == JINJA_UNDEFINED)
        return jinja_bool(false);
    if (a.kind == JINJA_LIST || a.kind == JINJA_DICT)
        return jinja_bool(a.list == b.list);
    if (a.kind >= JINJA_TUPLE && a.kind <= JINJA_VIEW && a.list->items != b.list->items)
        return jinja_bool(false);
    return jinja_bool(jinja_equal(run, a, b));
}

static jinja_value names_builtin(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return jinja_bool(call->self.kind == JINJA_STRING &&
                      (call->variant ? jinja_find_test : jinja_find_filter)(call->self.text));
}

const struct jinja_builtin jinja_tests[] = {
    {"defined", has_kind, "", ~KIND(UNDEFINED)},
    {"undefined", has_kind, "", KIND(UNDEFINED)},
    {"none", has_kind, "", KIND(NONE)},
    {"boolean", has_kind, "", KIND(BOOL)},
    {"integer", has_kind, "", KIND(INT)},
    {"float", has_kind, "", KIND(FLOAT)},
    {"number", has_kind, "", KIND(BOOL) | KIND(INT) | KIND(FLOAT)},
    {"string", has_kind, "", KIND(STRING)},
    {"mapping", has_kind, "", KIND(DICT)},
    {"sequence", has_kind, "", SEQUENCES},
    {"iterable", has_kind, "", SEQUENCES | KIND(VIEW) | KIND(ITERATOR)},
    {"callable", has_kind, "", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
    {"true", is_boolean, "", true},
    {"false", is_boolean, "", false},
    {"escaped", is_escaped, "", 0},
    {"lower", jinja_method_has_case, "", JINJA_LOWER},
    {"upper", jinja_method_has_case, "", JINJA_UPPER},
    {"even", has_remainder, "", 0},
    {"odd", has_remainder, "", 1},
    {"divisibleby", has_remainder, "num", 0},
    {"sameas", is_same, "other", 0},
    {"filter", names_builtin, "", false},
    {"test", names_builtin, "", true},
    {"in", compares, "seq", JINJA_IN},
    {"==", compares, "b", JINJA_EQUAL},
    {"eq", compares, "b", JINJA_EQUAL},
    {"equalto", compares, "b", JINJA_EQUAL},
    {"!=", compares, "b", JINJA_UNEQUAL},
    {"ne", compares, "b", JINJA_UNEQUAL},
    {"<", compares, "b", JINJA_LESS},
    {"lt", compares, "b", JINJA_LESS},
    {"lessthan", compares, "b", JINJA_LESS},
    {"<=", compares, "b", JINJA_AT_MOST},
    {"le", compares, "b", JINJA_AT_MOST},
    {">", compares, "b", JINJA_GREATER},
    {"gt", compares, "b", JINJA_GREATER},
    {"greaterthan", compares, "b", JINJA_GREATER},
    {">=", compares, "b", JINJA_AT_LEAST},
    {"ge", compares, "b", JINJA_AT_LEAST},
    {0},
};
