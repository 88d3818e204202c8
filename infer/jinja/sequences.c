/* The filters that work on the items of a sequence. Where Jinja gives a generator, these do the
 * work at once and give an iterator over the result. */
#include "infer/jinja/builtin.h"
#include "infer/jinja/eval.h"

static jinja_list split_at(struct jinja_run *run, jinja_value text, const char *sign)
{
    jinja_value separator = jinja_literal(run, sign);
    return jinja_items(
        jinja_invoke(run, jinja_find_method(JINJA_STRING, jinja_literal(run, "split").text), text,
                     (jinja_list){&separator, 1}, (jinja_list){0}));
}

/* What each item has at `path`, such as "function.name", with `fallback` for what is undefined.
 * Without a path, the items themselves. */
static jinja_list pluck(struct jinja_run *run, jinja_list items, jinja_value path,
                        jinja_value fallback)
{
    jinja_charge(run, items.length);
    if (!jinja_is_given(path))
        return items;
    jinja_list steps =
        path.kind == JINJA_STRING ? split_at(run, path, ".") : (jinja_list){&path, 1};
    jinja_value *found = jinja_allocate(run, items.length, sizeof *found);
    for (size_t i = 0; i < items.length; i++) {
        found[i] = items.items[i];
        jinja_charge(run, steps.length);
        for (size_t j = 0; j < steps.length; j++) {
            jinja_value step = steps.items[j];
            found[i] = jinja_item(run, found[i],
                                  step.kind == JINJA_STRING ? jinja_path_key(step.text) : step);
            if (found[i].kind == JINJA_UNDEFINED && jinja_is_given(fallback))
                found[i] = fallback;
        }
    }
    return (jinja_list){found, items.length};
}

/* Strings are compared in lower case unless the template asks otherwise. */
static jinja_list folded(struct jinja_run *run, jinja_list keys, jinja_value is_case_sensitive)
{
    if (jinja_is_true(is_case_sensitive))
        return keys;
    jinja_value *lower = jinja_allocate(run, keys.length, sizeof *lower);
    for (size_t i = 0; i < keys.length; i++)
        lower[i] = keys.items[i].kind == JINJA_STRING
                       ? jinja_string(jinja_recase(run, keys.items[i].text, JINJA_LOWER))
                       : keys.items[i];
    return (jinja_list){lower, keys.length};
}

static jinja_list keys_of(struct jinja_run *run, jinja_list items, jinja_value path,
                          jinja_value is_case_sensitive)
{
    return folded(run, pluck(run, items, path, jinja_none()), is_case_sensitive);
}

static jinja_value length(struct jinja_run *run, const struct jinja_call *call)
{
    if (call->self.kind == JINJA_LOOP)
        return jinja_loop_attribute(run, call->self.loop, jinja_literal(run, "length").text);
    return jinja_int((int64_t)jinja_length(run, call->self));
}

static jinja_value list(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_sequence(run, JINJA_LIST, jinja_iterate(run, call->self));
}

static jinja_value end_item(struct jinja_run *run, const struct jinja_call *call)
{
    bool is_last = call->variant == JINJA_RIGHT, is_iterator = call->self.kind == JINJA_ITERATOR;
    if (is_last && is_iterator)
        jinja_fail_type(run, "take the last item of", call->self);
    if (call->self.kind == JINJA_STRING)
        return jinja_item(run, call->self, jinja_int(-is_last));
    jinja_list items = jinja_iterate(run, call->self);
    if (items.length == 0)
        return jinja_missing("the sequence is empty");
    if (is_iterator)
        call->self.cursor->position -= items.length - 1;
    return items.items[is_last ? items.length - 1 : 0];
}

static jinja_value reverse(struct jinja_run *run, const struct jinja_call *call)
{
    bool is_string = call->self.kind == JINJA_STRING;
    jinja_value reversed = jinja_slice(run, is_string ? call->self : list(run, call), jinja_none(),
                                       jinja_none(), jinja_int(-1));
    return is_string || call->self.kind == JINJA_ITERATOR
               ? reversed
               : jinja_iterator(run, jinja_items(reversed));
}

static jinja_value join(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = pluck(run, jinja_iterate(run, call->self), call->params[1], jinja_none());
    jinja_text separator = jinja_str(run, call->params[0]);
    struct jinja_builder out = {0};
    for (size_t i = 0; i < items.length; i++) {
        if (i > 0)
            jinja_put(run, &out, separator);
        jinja_put(run, &out, jinja_str(run, items.items[i]));
    }
    return jinja_string(jinja_built(&out));
}

static jinja_value sum(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = pluck(run, jinja_iterate(run, call->self), call->params[0], jinja_none());
    jinja_value total = call->params[1].kind ? call->params[1] : jinja_int(0);
    if (total.kind == JINJA_STRING)
        jinja_fail(run, "sum cannot add strings; use join");
    for (size_t i = 0; i < items.length; i++)
        total = jinja_operate(run, JINJA_ADD, total, items.items[i]);
    return total;
}

static jinja_value extreme(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list keys = keys_of(run, items, call->params[1], call->params[0]);
    size_t best = 0;
    for (size_t i = 1; i < keys.length; i++)
        if (jinja_order(run, keys.items[i], keys.items[best]) * call->variant > 0)
            best = i;
    return items.length ? items.items[best] : jinja_missing("the sequence is empty");
}

static jinja_value sort(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list paths = call->params[2].kind == JINJA_STRING ? split_at(run, call->params[2], ",")
                                                            : (jinja_list){&call->params[2], 1};
    /* Each item's key is a list, with one value for each path. */
    jinja_value *keys = jinja_allocate(run, items.length, sizeof *keys);
    jinja_value *cells = jinja_allocate(run, items.length, paths.length * sizeof *cells);
    for (size_t j = 0; j < paths.length; j++) {
        jinja_list column = keys_of(run, items, paths.items[j], call->params[1]);
        for (size_t i = 0; i < items.length; i++) {
            cells[i * paths.length + j] = column.items[i];
            keys[i] =
                jinja_sequence(run, JINJA_LIST, (jinja_list){cells + i * paths.length, j + 1});
        }
    }
    return jinja_sequence(
        run, JINJA_LIST,
        jinja_sort(run, items, (jinja_list){keys, items.length}, jinja_is_true(call->params[0])));
}

static jinja_list pairs_of(struct jinja_run *run, jinja_value dict)
{
    if (dict.kind != JINJA_DICT)
        jinja_fail_type(run, "take the pairs of", dict);
    return jinja_dict_view(run, jinja_items(dict), JINJA_ITEMS);
}

static jinja_value pairs(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_iterator(run, call->self.kind == JINJA_UNDEFINED ? (jinja_list){0}
                                                                  : pairs_of(run, call->self));
}

static jinja_value dictsort(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = pairs_of(run, call->self);
    jinja_text by = jinja_str(run, call->params[1]);
    bool is_by_value = jinja_text_is(by, "value");
    if (call->params[1].kind && !is_by_value && !jinja_text_is(by, "key"))
        jinja_fail(run, "dictsort sorts by 'key' or by 'value'");
    jinja_list keys = keys_of(run, items, jinja_int(is_by_value), call->params[0]);
    return jinja_sequence(run, JINJA_LIST,
                          jinja_sort(run, items, keys, jinja_is_true(call->params[2])));
}

static jinja_value unique(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list keys = keys_of(run, items, call->params[1], call->params[0]);
    struct jinja_collector firsts = {0};
    for (size_t i = 0; i < items.length; i++)
        if (!jinja_dict_find(run, jinja_collected(&firsts), keys.items[i]))
            jinja_dict_set(run, &firsts, keys.items[i], items.items[i]);
    return jinja_iterator(run, jinja_dict_view(run, jinja_collected(&firsts), JINJA_VALUES));
}

static jinja_value groupby(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list names = pluck(run, items, call->params[0], call->params[1]);
    items = jinja_sort(run, items, folded(run, names, call->params[2]), false);
    names = pluck(run, items, call->params[0], call->params[1]);
    jinja_list keys = folded(run, names, call->params[2]);
    struct jinja_collector groups = {0};
    for (size_t start = 0, end = 1; start < items.length; start = end++) {
        while (end < items.length && jinja_equal(run, keys.items[start], keys.items[end]))
            end++;
        jinja_value members = jinja_sequence(run, JINJA_LIST, jinja_sublist(items, start, end));
        jinja_value group = jinja_pair(run, names.items[start], members);
        group.label = "group";
        jinja_collect(run, &groups, group);
    }
    return jinja_sequence(run, JINJA_LIST, jinja_collected(&groups));
}

/* `batch` is given the size of the parts, `slice` their number. */
static jinja_value divide(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_list items = jinja_iterate(run, call->self);
    if (jinja_need_int(run, call->params[0]) <= 0)
        jinja_fail(run, "a sequence can only be divided by a positive number");
    size_t count = (size_t)call->params[0].integer;
    bool is_batch = call->variant;
    size_t n_parts = is_batch ? (items.length + count - 1) / count : count;
    size_t full = is_batch ? count : items.length / count + 1;
    struct jinja_collector parts = {0};
    for (size_t i = 0, at = 0; i < n_parts; i++) {
        size_t n_items = is_batch ? count : full - (i >= items.length % count);
        struct jinja_collector part = {0};
        while (part.length < n_items && at < items.length)
            jinja_collect(run, &part, items.items[at++]);
        while (part.length < full && jinja_is_given(call->params[1]))
            jinja_collect(run, &part, call->params[1]);
        jinja_collect(run, &parts, jinja_sequence(run, JINJA_LIST, jinja_collected(&part)));
    }
    return jinja_iterator(run, jinja_collected(&parts));
}

/* Apply the filter or test that the argument at `position` names, with those after it. */
static jinja_value apply_named(struct jinja_run *run, const struct jinja_call *call,
                               size_t position, bool is_test, jinja_value value)
{
    jinja_text name = jinja_need_text(run, call->arguments.items[position]);
    const struct jinja_builtin *builtin = is_test ? jinja_find_test(name) : jinja_find_filter(name);
    if (!builtin)
        jinja_fail_unknown(run, is_test, name);
    jinja_charge(run, 4);
    return jinja_invoke(run, builtin, value,
                        jinja_sublist(call->arguments, position + 1, call->arguments.length),
                        call->keywords);
}

static jinja_value map_attribute(struct jinja_run *run, const struct jinja_call *call)
{
    return jinja_iterator(
        run, pluck(run, jinja_iterate(run, call->self), call->params[0], call->params[1]));
}

static jinja_value map(struct jinja_run *run, const struct jinja_call *call)
{
    static const struct jinja_builtin by_attribute = {"map", map_attribute, "attribute default?",
                                                      0};
    if (!jinja_is_true(call->self))
        return jinja_iterator(run, (jinja_list){0});
    if (call->arguments.length == 0)
        return jinja_invoke(run, &by_attribute, call->self, call->arguments, call->keywords);
    jinja_list items = jinja_iterate(run, call->self);
    struct jinja_collector results = {0};
    for (size_t i = 0; i < items.length; i++)
        jinja_collect(run, &results, apply_named(run, call, 0, false, items.items[i]));
    return jinja_iterator(run, jinja_collected(&results));
}

enum {
    KEEPS = 1,
    BY_ATTRIBUTE = 2
};

static jinja_value sift(struct jinja_run *run, const struct jinja_call *call)
{
    if (!jinja_is_true(call->self))
        return jinja_iterator(run, (jinja_list){0});
    size_t n_paths = call->variant & BY_ATTRIBUTE ? 1 : 0;
    if (call->arguments.length < n_paths)
        jinja_fail(run, "the filter needs the name of an attribute");
    jinja_list items = jinja_iterate(run, call->self);
    jinja_list tested =
        pluck(run, items, n_paths ? call->arguments.items[0] : jinja_none(), jinja_none());
    struct jinja_collector kept = {0};
    for (size_t i = 0; i < items.length; i++) {
        jinja_value verdict = tested.items[i];
        if (call->arguments.length > n_paths)
            verdict = apply_named(run, call, n_paths, true, verdict);
        if (jinja_is_true(verdict) == (call->variant & KEEPS))
            jinja_collect(run, &kept, items.items[i]);
    }
    return jinja_iterator(run, jinja_collected(&kept));
}

const struct jinja_builtin jinja_sequence_filters[] = {
    {"batch", divide, "linecount fill_with?", true},
    {"count", length, "", 0},
    {"dictsort", dictsort, "case_sensitive? by? reverse?", 0},
    {"first", end_item, "", JINJA_LEFT},
    {"groupby", groupby, "attribute default? case_sensitive?", 0},
    {"items", pairs, "", 0},
    {"join", join, "d? attribute?", 0},
    {"last", end_item, "", JINJA_RIGHT},
    {"length", length, "", 0},
    {"list", list, "", 0},
    {"map", map, "*", 0},
    {"max", extreme, "case_sensitive? attribute?", 1},
    {"min", extreme, "case_sensitive? attribute?", -1},
    {"reject", sift, "*", 0},
    {"rejectattr", sift, "*", BY_ATTRIBUTE},
    {"reverse", reverse, "", 0},
    {"select", sift, "*", KEEPS},
    {"selectattr", sift, "*", KEEPS | BY_ATTRIBUTE},
    {"slice", divide, "slices fill_with?", false},
    {"sort", sort, "reverse? case_sensitive? attribute?", 0},
    {"sum", sum, "attribute? start?", 0},
    {"unique", unique, "case_sensitive? attribute?", 0},
    {0},
};
