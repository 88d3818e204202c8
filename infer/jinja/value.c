/* What all values have in common: truth, equality, order, length and iteration. */
#include "infer/jinja/value.h"

const char *jinja_type_name(jinja_value value)
{
    static const char *const names[] = {
        [JINJA_ABSENT] = "nothing",
        [JINJA_UNDEFINED] = "an undefined value",
        [JINJA_NONE] = "none",
        [JINJA_BOOL] = "a boolean",
        [JINJA_INT] = "an integer",
        [JINJA_FLOAT] = "a float",
        [JINJA_STRING] = "a string",
        [JINJA_LIST] = "a list",
        [JINJA_TUPLE] = "a tuple",
        [JINJA_RANGE] = "a range",
        [JINJA_VIEW] = "a view of a dict",
        [JINJA_DICT] = "a dict",
        [JINJA_ITERATOR] = "a generator",
        [JINJA_CYCLER] = "a cycler",
        [JINJA_NAMESPACE] = "a namespace",
        [JINJA_LOOP] = "a loop",
        [JINJA_MACRO] = "a macro",
        [JINJA_FUNCTION] = "a function",
    };
    return names[value.kind];
}

void jinja_need_defined(struct jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_UNDEFINED && value.text.length)
        jinja_fail(run, "%s %s", jinja_quote(run, value.text), value.label);
    if (value.kind == JINJA_UNDEFINED)
        jinja_fail(run, "%s", value.label);
}

void jinja_fail_type(struct jinja_run *run, const char *action, jinja_value value)
{
    jinja_need_defined(run, value);
    jinja_fail(run, "cannot %s %s", action, jinja_type_name(value));
}

int64_t jinja_need_int(struct jinja_run *run, jinja_value value)
{
    if (!jinja_is_integer(value))
        jinja_fail_type(run, "replace an integer with", value);
    return value.integer;
}

int64_t jinja_int_or(struct jinja_run *run, jinja_value value, int64_t fallback)
{
    return jinja_is_given(value) ? jinja_need_int(run, value) : fallback;
}

double jinja_need_number(struct jinja_run *run, jinja_value value)
{
    if (!jinja_is_number(value))
        jinja_fail_type(run, "replace a number with", value);
    return value.kind == JINJA_FLOAT ? value.real : (double)value.integer;
}

jinja_text jinja_need_text(struct jinja_run *run, jinja_value value)
{
    if (value.kind != JINJA_STRING)
        jinja_fail_type(run, "replace a string with", value);
    return value.text;
}

jinja_value jinja_literal(struct jinja_run *run, const char *utf8)
{
    return jinja_string(jinja_decode(run, gguf_str_of(utf8), 0));
}

jinja_value jinja_pair(struct jinja_run *run, jinja_value first, jinja_value second)
{
    jinja_value *items = jinja_allocate(run, 2, sizeof *items);
    items[0] = first;
    items[1] = second;
    return jinja_sequence(run, JINJA_TUPLE, (jinja_list){items, 2});
}

jinja_value jinja_iterator(struct jinja_run *run, jinja_list list)
{
    struct jinja_cursor *cursor = JINJA_NEW(run, struct jinja_cursor);
    cursor->list = list;
    return (jinja_value){.kind = JINJA_ITERATOR, .cursor = cursor};
}

void jinja_collect(struct jinja_run *run, struct jinja_collector *collector, jinja_value value)
{
    collector->items = jinja_reserve(run, collector->items, collector->length, &collector->capacity,
                                     collector->length + 1, sizeof value);
    collector->items[collector->length++] = value;
}

static bool has_list(jinja_value value)
{
    return value.kind >= JINJA_LIST && value.kind <= JINJA_DICT;
}

bool jinja_is_true(jinja_value value)
{
    if (jinja_is_number(value))
        return value.kind == JINJA_FLOAT ? value.real != 0 : value.integer != 0;
    if (value.kind == JINJA_STRING)
        return value.text.length > 0;
    return has_list(value) ? value.list->length > 0 : value.kind > JINJA_NONE;
}

static bool is_iterable(jinja_value value)
{
    return value.kind == JINJA_UNDEFINED ||
           (value.kind >= JINJA_STRING && value.kind <= JINJA_ITERATOR);
}

static double order_numbers(struct jinja_run *run, jinja_value a, jinja_value b)
{
    if (jinja_is_integer(a) && jinja_is_integer(b))
        return (a.integer > b.integer) - (a.integer < b.integer);
    double x = jinja_need_number(run, a), y = jinja_need_number(run, b);
    return x == y ? 0 : x - y;
}

static size_t common_prefix(struct jinja_run *run, jinja_list a, jinja_list b)
{
    size_t at = 0;
    while (at < a.length && at < b.length && jinja_equal(run, a.items[at], b.items[at]))
        at++;
    return at;
}

static bool dicts_equal(struct jinja_run *run, jinja_list a, jinja_list b)
{
    for (size_t i = 0; i < a.length; i += 2) {
        const jinja_value *other = jinja_dict_find(run, b, a.items[i]);
        if (!other || !jinja_equal(run, a.items[i + 1], *other))
            return false;
    }
    return true;
}

bool jinja_equal(struct jinja_run *run, jinja_value a, jinja_value b)
{
    jinja_charge(run, 1);
    if (jinja_is_number(a) && jinja_is_number(b))
        return order_numbers(run, a, b) == 0;
    if (a.kind != b.kind)
        return false;
    if (a.kind == JINJA_STRING)
        return a.text.length == b.text.length && jinja_text_order(run, a.text, b.text) == 0;
    /* Objects are equal to themselves only, and each starts with the pointer that tells. */
    if (!has_list(a))
        return a.kind <= JINJA_NONE || a.cursor == b.cursor;
    if (a.list->length != b.list->length)
        return false;
    jinja_enter(run);
    bool is_equal = a.kind == JINJA_DICT
                        ? dicts_equal(run, jinja_items(a), jinja_items(b))
                        : common_prefix(run, jinja_items(a), jinja_items(b)) == a.list->length;
    jinja_leave(run);
    return is_equal;
}

double jinja_order(struct jinja_run *run, jinja_value a, jinja_value b)
{
    jinja_charge(run, 1);
    if (jinja_is_number(a) && jinja_is_number(b))
        return order_numbers(run, a, b);
    jinja_need_defined(run, a);
    jinja_need_defined(run, b);
    if (a.kind != b.kind || a.kind < JINJA_STRING || a.kind > JINJA_TUPLE)
        jinja_fail(run, "cannot compare %s with %s", jinja_type_name(a), jinja_type_name(b));
    if (a.kind == JINJA_STRING)
        return jinja_text_order(run, a.text, b.text);
    size_t at = common_prefix(run, jinja_items(a), jinja_items(b));
    if (at == a.list->length || at == b.list->length)
        return (double)a.list->length - (double)b.list->length;
    jinja_enter(run);
    double order = jinja_order(run, a.list->items[at], b.list->items[at]);
    jinja_leave(run);
    return order;
}

size_t jinja_length(struct jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_UNDEFINED)
        return 0;
    if (value.kind == JINJA_STRING)
        return value.text.length;
    if (!has_list(value))
        jinja_fail_type(run, "take the length of", value);
    return value.kind == JINJA_DICT ? value.list->length / 2 : value.list->length;
}

jinja_list jinja_iterate(struct jinja_run *run, jinja_value value)
{
    if (!is_iterable(value))
        jinja_fail_type(run, "iterate over", value);
    if (value.kind == JINJA_UNDEFINED)
        return (jinja_list){0};
    if (value.kind == JINJA_DICT)
        return jinja_dict_view(run, jinja_items(value), JINJA_KEYS);
    if (value.kind == JINJA_ITERATOR) {
        struct jinja_cursor *cursor = value.cursor;
        jinja_list rest = jinja_sublist(cursor->list, cursor->position, cursor->list.length);
        cursor->position = cursor->list.length;
        return rest;
    }
    if (value.kind != JINJA_STRING)
        return jinja_items(value);
    jinja_value *items = jinja_allocate(run, value.text.length, sizeof *items);
    for (size_t at = 0; at < value.text.length; at++)
        items[at] = jinja_string(jinja_part(value.text, at, at + 1));
    return (jinja_list){items, value.text.length};
}

/* A merge sort of positions. qsort would not do: a comparison may fail, and jump out of it. */
jinja_list jinja_sort(struct jinja_run *run, jinja_list items, jinja_list keys, bool reverse)
{
    size_t length = items.length;
    size_t *from = jinja_allocate(run, length, sizeof *from);
    size_t *to = jinja_allocate(run, length, sizeof *to);
    for (size_t i = 0; i < length; i++)
        from[i] = i;
    for (size_t width = 1; width < length; width *= 2) {
        for (size_t start = 0; start < length; start += 2 * width) {
            size_t middle = GGUF_MIN(start + width, length), end = GGUF_MIN(middle + width, length);
            for (size_t at = start, left = start, right = middle; at < end; at++) {
                bool takes_right = left == middle;
                if (left < middle && right < end) {
                    double order =
                        jinja_order(run, keys.items[from[right]], keys.items[from[left]]);
                    takes_right = reverse ? order > 0 : order < 0;
                }
                to[at] = takes_right ? from[right++] : from[left++];
            }
        }
        memcpy(from, to, length * sizeof *from);
    }
    jinja_value *sorted = jinja_allocate(run, length, sizeof *sorted);
    for (size_t i = 0; i < length; i++)
        sorted[i] = items.items[from[i]];
    return (jinja_list){sorted, length};
}

const jinja_value *jinja_dict_find(struct jinja_run *run, jinja_list dict, jinja_value key)
{
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT)
        jinja_fail_type(run, "make a key of", key);
    for (size_t i = 0; i < dict.length; i += 2)
        if (jinja_equal(run, dict.items[i], key))
            return &dict.items[i + 1];
    return NULL;
}

void jinja_dict_set(struct jinja_run *run, struct jinja_collector *dict, jinja_value key,
                    jinja_value value)
{
    const jinja_value *found = jinja_dict_find(run, jinja_collected(dict), key);
    if (found) {
        dict->items[found - dict->items] = value;
        return;
    }
    jinja_collect(run, dict, key);
    jinja_collect(run, dict, value);
}

jinja_list jinja_dict_view(struct jinja_run *run, jinja_list dict, enum jinja_view view)
{
    jinja_value *items = jinja_allocate(run, dict.length / 2, sizeof *items);
    for (size_t i = 0; i < dict.length; i += 2)
        items[i / 2] = view == JINJA_ITEMS
                           ? jinja_sequence(run, JINJA_TUPLE, jinja_sublist(dict, i, i + 2))
                           : dict.items[i + (view == JINJA_VALUES)];
    return (jinja_list){items, dict.length / 2};
}
