/* The methods of Python's dicts, lists and tuples that leave them unchanged. */
#include "infer/jinja/builtin.h"

static jinja_value get(struct jinja_run *run, const struct jinja_call *call)
{
    const jinja_value *found = jinja_dict_find(run, call->self.list, call->params[0]);
    return found ? *found : call->params[1].kind ? call->params[1] : jinja_none();
}

static jinja_value view(struct jinja_run *run, const struct jinja_call *call)
{
    static const char *const labels[] = {
        [JINJA_KEYS] = "dict_keys", [JINJA_VALUES] = "dict_values", [JINJA_ITEMS] = "dict_items"};
    return (jinja_value){
        .kind = JINJA_VIEW,
        .list = jinja_dict_view(run, call->self.list, (enum jinja_view)call->variant),
        .label = labels[call->variant],
    };
}

static jinja_value copy(struct jinja_run *run, const struct jinja_call *call)
{
    (void)run;
    return call->self;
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
    for (size_t i = 0; i < call->self.list.length; i++)
        n_equal += jinja_equal(run, call->self.list.items[i], call->params[0]);
    return jinja_int(n_equal);
}

static jinja_value position(struct jinja_run *run, const struct jinja_call *call)
{
    for (size_t i = 0; i < call->self.list.length; i++)
        if (jinja_equal(run, call->self.list.items[i], call->params[0]))
            return jinja_int((int64_t)i);
    jinja_fail(run, "index did not find the value in the list");
}

const struct jinja_builtin jinja_array_methods[] = {
    {"copy", copy, "", 0},
    {"count", count, "value", 0},
    {"index", position, "value", 0},
    {0},
};
