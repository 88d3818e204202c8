/* The methods of Python's dicts, lists and tuples that leave them unchanged, and the two that
 * published templates use to keep a queue. */
#include "infer/jinja/builtin.h"

static jinja_value get(struct jinja_run *run, const struct jinja_call *call)
{
    const jinja_value *found = jinja_dict_find(run, jinja_items(call->self), call->params[0]);
    return found ? *found : call->params[1].kind ? call->params[1] : jinja_none();
}

static jinja_value view(struct jinja_run *run, const struct jinja_call *call)
{
    static const char *const labels[] = {
        [JINJA_KEYS] = "dict_keys", [JINJA_VALUES] = "dict_values", [JINJA_ITEMS] = "dict_items"};
    jinja_value result = jinja_sequence(
        run, JINJA_VIEW,
        jinja_dict_view(run, jinja_items(call->self), (enum jinja_view)call->variant));
    result.label = labels[call->variant];
    return result;
}

static jinja_value copy(struct jinja_run *run, const struct jinja_call *call)
{
    return call->self.kind == JINJA_RANGE
               ? call->self
               : jinja_sequence(run, call->self.kind, jinja_items(call->self));
}

const struct jinja_builtin jinja_dict_methods[] = {
    {"copy", copy, "", 0},
    {"get", get, "key default?", 0},
    {"items", view, "", JINJA_ITEMS},
    {"keys", view, "", JINJA_KEYS},
    {"values", view, "", JINJA_VALUES},
    {0},
};

static jinja_value count(struct jinja_run *run, const struct jinja_call *call)
{
    int64_t n_equal = 0;
    for (size_t i = 0; i < call->self.list->length; i++)
        n_equal += jinja_equal(run, call->self.list->items[i], call->params[0]);
    return jinja_int(n_equal);
}

static jinja_value position(struct jinja_run *run, const struct jinja_call *call)
{
    for (size_t i = 0; i < call->self.list->length; i++)
        if (jinja_equal(run, call->self.list->items[i], call->params[0]))
            return jinja_int((int64_t)i);
    jinja_fail(run, "index did not find the value in the list");
}

const struct jinja_builtin jinja_array_methods[] = {
    {"copy", copy, "", 0},
    {"count", count, "value", 0},
    {"index", position, "value", 0},
    {0},
};

static jinja_value append(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_collect(run, call->self.list, call->params[0]);
    return jinja_none();
}

/* Slices and loops may still see the items, so none is ever written over. */
static jinja_value pop(struct jinja_run *run, const struct jinja_call *call)
{
    struct jinja_collector *list = call->self.list;
    jinja_list old = jinja_collected(list);
    int64_t index = call->params[0].kind ? jinja_need_int(run, call->params[0]) : -1;
    size_t at = (size_t)index + (index < 0 ? old.length : 0);
    if (at >= old.length)
        jinja_fail(run, "pop found no item at that index");
    if (at == 0) {
        *list = (struct jinja_collector){list->items + 1, old.length - 1,
                                         list->capacity - (list->capacity > 0)};
        return old.items[0];
    }
    *list = (struct jinja_collector){list->items, at, 0};
    for (size_t i = at + 1; i < old.length; i++)
        jinja_collect(run, list, old.items[i]);
    return old.items[at];
}

const struct jinja_builtin jinja_list_methods[] = {
    {"append", append, "value", 0},
    {"pop", pop, "index?", 0},
    {0},
};
