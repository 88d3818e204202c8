/* Attributes, items and slices. As in Jinja, a.b tries the attribute and then the item, a['b'] the
 * other way round, and what is not there is undefined. */
#include "infer/jinja/builtin.h"
#include "infer/jinja/eval.h"

/* The sandbox of transformers withholds these, and append and pop too. */
static bool is_mutator(jinja_value value, jinja_text name)
{
    static const struct {
        enum jinja_kind kind;
        const char *name;
    } mutators[] = {
        {JINJA_LIST, "clear"},   {JINJA_LIST, "extend"},  {JINJA_LIST, "insert"},
        {JINJA_LIST, "remove"},  {JINJA_LIST, "reverse"}, {JINJA_LIST, "sort"},
        {JINJA_DICT, "clear"},   {JINJA_DICT, "pop"},     {JINJA_DICT, "setdefault"},
        {JINJA_DICT, "popitem"}, {JINJA_DICT, "update"},
    };
    for (size_t i = 0; i < GGUF_COUNT(mutators); i++)
        if (mutators[i].kind == value.kind && jinja_text_is(name, mutators[i].name))
            return true;
    return false;
}

/* Absent if there is none. */
static jinja_value find_attribute(struct jinja_run *run, jinja_value value, jinja_text name)
{
    const struct jinja_builtin *method = jinja_find_method(value.kind, name);
    if (method)
        return jinja_bind(run, method, value);
    if (is_mutator(value, name))
        return jinja_undefined(name, "would change its object, which only append and pop may do; "
                                     "build a new one and keep it in a namespace");
    if (value.kind == JINJA_LOOP)
        return jinja_loop_attribute(run, value.loop, name);
    if (value.kind == JINJA_CYCLER && jinja_text_is(name, "current"))
        return value.cursor->list.items[value.cursor->position];
    /* Only the pairs from groupby have a label. */
    if (value.kind == JINJA_TUPLE && value.label && jinja_text_is(name, "grouper"))
        return value.list->items[0];
    if (value.kind == JINJA_TUPLE && value.label && jinja_text_is(name, "list"))
        return value.list->items[1];
    const jinja_value *found = NULL;
    if (value.kind == JINJA_NAMESPACE)
        found = jinja_dict_find(run, jinja_collected(value.attributes), jinja_string(name));
    return found ? *found : (jinja_value){0};
}

static jinja_value find_item(struct jinja_run *run, jinja_value value, jinja_value key)
{
    if (value.kind == JINJA_DICT && key.kind != JINJA_LIST && key.kind != JINJA_DICT) {
        const jinja_value *found = jinja_dict_find(run, jinja_items(value), key);
        return found ? *found : (jinja_value){0};
    }
    if (!jinja_is_integer(key) || (value.kind != JINJA_STRING && !jinja_is_array(value)))
        return (jinja_value){0};
    size_t length = jinja_length(run, value);
    size_t at = (size_t)key.integer + (key.integer < 0 ? length : 0);
    if (at >= length)
        return (jinja_value){0};
    return value.kind == JINJA_STRING ? jinja_string_like(value, jinja_part(value.text, at, at + 1))
                                      : value.list->items[at];
}

static jinja_value or_undefined(jinja_value found, jinja_value value, jinja_text name)
{
    if (found.kind != JINJA_ABSENT)
        return found;
    return jinja_undefined(name, value.kind == JINJA_DICT     ? "is not a key of the dict"
                                 : value.kind == JINJA_STRING ? "is not an attribute of a string"
                                 : value.kind == JINJA_LIST   ? "is not an attribute of a list"
                                 : value.kind == JINJA_NONE   ? "is not an attribute of none"
                                                              : "is not an attribute of the value");
}

jinja_value jinja_own_attribute(struct jinja_run *run, jinja_value value, jinja_text name)
{
    jinja_need_defined(run, value);
    return or_undefined(find_attribute(run, value, name), value, name);
}

jinja_value jinja_attribute(struct jinja_run *run, jinja_value value, jinja_text name)
{
    jinja_need_defined(run, value);
    jinja_value found = find_attribute(run, value, name);
    if (found.kind == JINJA_ABSENT)
        found = find_item(run, value, jinja_string(name));
    return or_undefined(found, value, name);
}

jinja_value jinja_item(struct jinja_run *run, jinja_value value, jinja_value key)
{
    jinja_need_defined(run, value);
    jinja_value found = find_item(run, value, key);
    if (found.kind != JINJA_ABSENT)
        return found;
    return key.kind == JINJA_STRING ? jinja_own_attribute(run, value, key.text)
                                    : jinja_missing("there is no item at that index");
}

static int64_t slice_bound(struct jinja_run *run, jinja_value bound, int64_t length, int64_t lowest,
                           int64_t fallback)
{
    if (!jinja_is_given(bound))
        return fallback;
    int64_t at = jinja_need_int(run, bound);
    return at < 0 ? GGUF_MAX(at + length, lowest) : GGUF_MIN(at, length + lowest);
}

jinja_value jinja_slice(struct jinja_run *run, jinja_value value, jinja_value start,
                        jinja_value stop, jinja_value step)
{
    bool is_string = value.kind == JINJA_STRING;
    if (!is_string && !jinja_is_array(value))
        jinja_fail_type(run, "slice", value);
    int64_t length = (int64_t)jinja_length(run, value), stride = jinja_int_or(run, step, 1);
    if (stride == 0)
        jinja_fail(run, "the step of a slice cannot be zero");
    stride = GGUF_MAX(GGUF_MIN(stride, length + 1), -length - 1);
    int64_t lowest = stride < 0 ? -1 : 0;
    int64_t first = slice_bound(run, start, length, lowest, stride < 0 ? length - 1 : 0);
    int64_t end = slice_bound(run, stop, length, lowest, stride < 0 ? -1 : length);
    enum jinja_kind kind = value.kind == JINJA_TUPLE ? JINJA_TUPLE : JINJA_LIST;
    if (stride == 1 && is_string)
        return jinja_string_like(value, jinja_part(value.text, (size_t)first, (size_t)end));
    if (stride == 1)
        return jinja_sequence(run, kind,
                              jinja_sublist(jinja_items(value), (size_t)first, (size_t)end));

    struct jinja_builder chars = {0};
    struct jinja_collector items = {0};
    for (int64_t at = first; stride > 0 ? at < end : at > end; at += stride) {
        if (is_string)
            jinja_put_char(run, &chars, value.text.chars[at]);
        else
            jinja_collect(run, &items, value.list->items[at]);
    }
    return is_string ? jinja_string_like(value, jinja_built(&chars))
                     : jinja_sequence(run, kind, jinja_collected(&items));
}
