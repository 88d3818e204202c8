/* Python's values, as far as a sandboxed template can reach them. They are passed by value, and
 * what they point at is immutable, except for lists, dicts, namespaces, iterators and loops. */
#ifndef INFER_JINJA_VALUE_H
#define INFER_JINJA_VALUE_H

#include <jansson.h>

#include "infer/jinja/text.h"

enum jinja_kind {
    JINJA_ABSENT, /* an argument that was not given; templates never see it */
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOL,
    JINJA_INT,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW, /* of a dict's keys, values or items */
    JINJA_DICT,
    JINJA_ITERATOR, /* what map and select give: always true, without a length, read once */
    JINJA_CYCLER,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
};

typedef struct jinja_value jinja_value;

/* Also a dict, whose keys and values alternate. */
typedef struct {
    const jinja_value *items;
    size_t length;
} jinja_list;

struct jinja_value {
    enum jinja_kind kind;
    bool is_markup; /* a string marked safe, which escapes whatever is added to it */
    union {
        int64_t integer; /* also a bool */
        double real;
        jinja_text text;              /* also the name of what is undefined */
        struct jinja_collector *list; /* list, tuple, range, view, dict */
        struct jinja_cursor *cursor;
        struct jinja_collector *attributes;
        struct jinja_loop *loop;
        struct {
            const struct jinja_node *node;
            struct jinja_scope *scope;
        } macro;
        struct {
            const struct jinja_builtin *builtin;
            jinja_value *self;
        } function;
    };
    union {
        /* A string that is all of this builder can be added to there, without a copy. */
        struct jinja_builder *builder;
        /* How a range prints, the type of a view, or why something is undefined. */
        const char *label;
    };
};

/* The state of an iterator or a cycler. */
struct jinja_cursor {
    jinja_list list;
    size_t position;
};

/* A list or dict that is being built, or that all copies of a value share. With no capacity, the
 * items are borrowed and never written to. */
struct jinja_collector {
    jinja_value *items;
    size_t length, capacity;
};

static inline jinja_value jinja_none(void)
{
    return (jinja_value){.kind = JINJA_NONE};
}

static inline jinja_value jinja_bool(bool truth)
{
    return (jinja_value){.kind = JINJA_BOOL, .integer = truth};
}

static inline jinja_value jinja_int(int64_t integer)
{
    return (jinja_value){.kind = JINJA_INT, .integer = integer};
}

static inline jinja_value jinja_float(double real)
{
    return (jinja_value){.kind = JINJA_FLOAT, .real = real};
}

static inline jinja_value jinja_string(jinja_text text)
{
    return (jinja_value){.kind = JINJA_STRING, .text = text};
}

/* A string that is markup if `model` is. */
static inline jinja_value jinja_string_like(jinja_value model, jinja_text text)
{
    return (jinja_value){.kind = JINJA_STRING, .is_markup = model.is_markup, .text = text};
}

/* Using it fails with the quoted name, if there is one, and `why`. */
static inline jinja_value jinja_undefined(jinja_text name, const char *why)
{
    return (jinja_value){.kind = JINJA_UNDEFINED, .text = name, .label = why};
}

static inline jinja_value jinja_missing(const char *why)
{
    return jinja_undefined((jinja_text){0}, why);
}

static inline jinja_value jinja_sequence(struct jinja_run *run, enum jinja_kind kind,
                                         jinja_list list)
{
    struct jinja_collector *shared = JINJA_NEW(run, struct jinja_collector);
    *shared = (struct jinja_collector){(jinja_value *)list.items, list.length, 0};
    return (jinja_value){.kind = kind, .list = shared};
}

static inline jinja_list jinja_collected(const struct jinja_collector *collector)
{
    return (jinja_list){collector->items, collector->length};
}

/* As they are now: later changes to the value leave the result alone. */
static inline jinja_list jinja_items(jinja_value value)
{
    return jinja_collected(value.list);
}

static inline jinja_list jinja_sublist(jinja_list list, size_t start, size_t end)
{
    return start < end ? (jinja_list){list.items + start, end - start} : (jinja_list){0};
}

static inline bool jinja_is_integer(jinja_value value)
{
    return value.kind == JINJA_BOOL || value.kind == JINJA_INT;
}

static inline bool jinja_is_number(jinja_value value)
{
    return jinja_is_integer(value) || value.kind == JINJA_FLOAT;
}

/* A list, tuple or range. */
static inline bool jinja_is_array(jinja_value value)
{
    return value.kind >= JINJA_LIST && value.kind <= JINJA_RANGE;
}

/* Of an optional argument, for which none means the default. */
static inline bool jinja_is_given(jinja_value value)
{
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}

/* value.c */
const char *jinja_type_name(jinja_value value);
/* Fails with "cannot ACTION TYPE", or with the reason if `value` is undefined. */
_Noreturn void jinja_fail_type(struct jinja_run *run, const char *action, jinja_value value);
void jinja_need_defined(struct jinja_run *run, jinja_value value);
int64_t jinja_need_int(struct jinja_run *run, jinja_value value);
int64_t jinja_int_or(struct jinja_run *run, jinja_value value, int64_t fallback);
double jinja_need_number(struct jinja_run *run, jinja_value value);
jinja_text jinja_need_text(struct jinja_run *run, jinja_value value);
jinja_value jinja_literal(struct jinja_run *run, const char *utf8);
jinja_value jinja_pair(struct jinja_run *run, jinja_value first, jinja_value second);
jinja_value jinja_iterator(struct jinja_run *run, jinja_list list);
void jinja_collect(struct jinja_run *run, struct jinja_collector *collector, jinja_value value);

bool jinja_is_true(jinja_value value);
bool jinja_equal(struct jinja_run *run, jinja_value a, jinja_value b);
/* Negative, zero or positive, and NaN if neither. Fails where Python has no order. */
double jinja_order(struct jinja_run *run, jinja_value a, jinja_value b);
size_t jinja_length(struct jinja_run *run, jinja_value value);
/* What a for loop would see. An iterator is used up. */
jinja_list jinja_iterate(struct jinja_run *run, jinja_value value);
/* `items` in the stable order of their `keys`. */
jinja_list jinja_sort(struct jinja_run *run, jinja_list items, jinja_list keys, bool reverse);

const jinja_value *jinja_dict_find(struct jinja_run *run, jinja_list dict, jinja_value key);
void jinja_dict_set(struct jinja_run *run, struct jinja_collector *dict, jinja_value key,
                    jinja_value value);
enum jinja_view {
    JINJA_KEYS,
    JINJA_VALUES,
    JINJA_ITEMS,
};
jinja_list jinja_dict_view(struct jinja_run *run, jinja_list dict, enum jinja_view view);

/* operators.c */
enum jinja_operator {
    JINJA_ADD,
    JINJA_SUBTRACT,
    JINJA_MULTIPLY,
    JINJA_DIVIDE,
    JINJA_FLOOR_DIVIDE,
    JINJA_MODULO,
    JINJA_POWER,
    JINJA_CONCATENATE,
    JINJA_EQUAL,
    JINJA_UNEQUAL,
    JINJA_LESS,
    JINJA_AT_MOST,
    JINJA_GREATER,
    JINJA_AT_LEAST,
    JINJA_IN,
    JINJA_NOT_IN,
};
/* As written, by operator. */
extern const char *const jinja_operator_signs[];
jinja_value jinja_operate(struct jinja_run *run, enum jinja_operator op, jinja_value a,
                          jinja_value b);
int64_t jinja_truncate(struct jinja_run *run, double real);

/* access.c: value.name, value[key] and value[start:stop:step]. */
jinja_value jinja_attribute(struct jinja_run *run, jinja_value value, jinja_text name);
/* The same without trying the item of that name. */
jinja_value jinja_own_attribute(struct jinja_run *run, jinja_value value, jinja_text name);
jinja_value jinja_item(struct jinja_run *run, jinja_value value, jinja_value key);
jinja_value jinja_slice(struct jinja_run *run, jinja_value value, jinja_value start,
                        jinja_value stop, jinja_value step);

/* print.c: Python's str and repr, and HTML escaping. */
jinja_text jinja_str(struct jinja_run *run, jinja_value value);
void jinja_put_repr(struct jinja_run *run, struct jinja_builder *out, jinja_value value);
jinja_value jinja_escape(struct jinja_run *run, jinja_value value);

/* format.c: `format % arguments`. */
jinja_value jinja_percent_format(struct jinja_run *run, jinja_value format, jinja_value arguments);

/* json.c */
jinja_value jinja_from_json(struct jinja_run *run, const json_t *json, uint32_t origin);

#endif
