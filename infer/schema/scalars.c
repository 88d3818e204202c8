/* The keywords for types, constants, numbers, strings and counts. */
#include <math.h>

#include "infer/schema/shape.h"

static struct schema_set set_of_texts(const struct schema_keyword *keyword, schema_texts texts)
{
    struct schema_set set = {0};
    schema_add_texts(keyword->reader, &set, keyword->kind, texts);
    return set;
}

/* The bits after those of the kinds. */
enum {
    NULL_TYPE = 1 << SCHEMA_N_KINDS,
    BOOLEAN_TYPE = NULL_TYPE << 1,
    INTEGER_TYPE = NULL_TYPE << 2
};

static unsigned type_named(const struct schema_keyword *keyword, const json_t *name)
{
    static const struct {
        const char *name;
        unsigned bits;
    } types[] = {
        {"null", NULL_TYPE},
        {"boolean", BOOLEAN_TYPE},
        {"integer", INTEGER_TYPE},
        {"number", INTEGER_TYPE | 1 << SCHEMA_NUMBER},
        {"string", 1 << SCHEMA_STRING},
        {"array", 1 << SCHEMA_ARRAY},
        {"object", 1 << SCHEMA_OBJECT},
        {"any", ~0u},
    };
    for (size_t i = 0; json_is_string(name) && i < GGUF_COUNT(types); i++)
        if (gguf_str_is_word(gguf_str_trim(schema_string(name)), types[i].name))
            return types[i].bits;
    schema_expect(keyword, false,
                  "null, boolean, integer, number, string, array or object, or a list of them");
    return 0;
}

struct schema_set schema_read_type(const struct schema_keyword *keyword)
{
    struct schema_reader *reader = keyword->reader;
    unsigned named = json_is_array(keyword->value) ? 0 : type_named(keyword, keyword->value);
    for (size_t i = 0; i < json_array_size(keyword->value); i++)
        named |= type_named(keyword, json_array_get(keyword->value, i));
    unsigned bits = keyword->is_negated ? ~named : named;
    struct schema_set set = {0};
    if (bits & NULL_TYPE)
        schema_add_texts(reader, &set, SCHEMA_WORD, schema_matching(reader->build, "^null$"));
    if (bits & BOOLEAN_TYPE)
        schema_add_texts(reader, &set, SCHEMA_WORD,
                         schema_matching(reader->build, "^(true|false)$"));
    /* The bit of numbers stands for those that are no integers. */
    bool has_fractions = bits & 1 << SCHEMA_NUMBER;
    if (has_fractions != !!(bits & INTEGER_TYPE)) {
        schema_add_texts(reader, &set, SCHEMA_NUMBER,
                         has_fractions ? schema_multiples(reader->build, 1, true)
                                       : schema_matching(reader->build, "^-?\\d+$"));
        bits &= ~(1u << SCHEMA_NUMBER);
    }
    schema_add_kinds(reader, &set, bits & ~(1u << SCHEMA_WORD));
    return set;
}

static struct schema_set read_constant_array(struct schema_reader *reader, const json_t *array,
                                             bool is_negated)
{
    uint32_t n = json_array_size(array);
    struct schema_set items = schema_read_tuple(reader, array, SCHEMA_CONSTANT | is_negated);
    struct schema_set set = {0};
    if (!is_negated) {
        schema_add_counted(reader, &set, SCHEMA_ARRAY, n, n);
        return schema_intersect(reader, set, items);
    }
    if (n > 0)
        schema_add_counted(reader, &items, SCHEMA_ARRAY, 0, n - 1);
    schema_add_counted(reader, &items, SCHEMA_ARRAY, n + 1, SCHEMA_UNBOUNDED);
    return items;
}

static struct schema_set read_constant_object(struct schema_reader *reader, const json_t *object,
                                              bool is_negated)
{
    struct schema_set set = {0};
    struct schema_shape *shape = schema_new_shape(reader, SCHEMA_OBJECT);
    SCHEMA_EACH_MEMBER (object, member) {
        struct gguf_str name = schema_member_name(member);
        struct schema_demand *demand =
            schema_demand(reader, json_object_iter_value(member), SCHEMA_CONSTANT | is_negated);
        if (is_negated) {
            schema_add_having(reader, &set, name, NULL);
            schema_add_having(reader, &set, name, demand);
        } else {
            SCHEMA_PUSH(&reader->build->kept, shape->properties, shape->n_properties,
                        {name, demand, true, true});
        }
    }
    if (is_negated)
        shape->min = json_object_size(object) + 1;
    else
        shape->max = json_object_size(object);
    schema_add(reader, &set, shape);
    return set;
}

/* Numbers have many spellings, so the others are not simply the other texts. */
static struct schema_set read_other_numbers(struct schema_reader *reader, const json_t *number)
{
    schema_texts below = schema_beyond(reader->build, number, false, true);
    schema_texts above = schema_beyond(reader->build, number, true, true);
    struct schema_set set = {0};
    schema_add_texts(reader, &set, SCHEMA_NUMBER, schema_either(reader->build, below, above));
    return set;
}

static enum schema_kind kind_of(const json_t *value)
{
    return json_is_object(value)   ? SCHEMA_OBJECT
           : json_is_array(value)  ? SCHEMA_ARRAY
           : json_is_string(value) ? SCHEMA_STRING
           : json_is_number(value) ? SCHEMA_NUMBER
                                   : SCHEMA_WORD;
}

static struct gguf_str spell(struct schema_build *build, const json_t *scalar)
{
    if (json_is_string(scalar))
        return schema_string(scalar);
    if (json_is_number(scalar))
        return schema_spell_number(build, scalar);
    return gguf_str_of(json_is_null(scalar) ? "null" : json_is_true(scalar) ? "true" : "false");
}

/* Those of one kind among the values; or the rest of that kind. */
static struct schema_set read_values_of(struct schema_reader *reader, enum schema_kind kind,
                                        const json_t *const *values, size_t n, bool is_negated)
{
    struct schema_build *build = reader->build;
    struct schema_set set = {0};
    struct gguf_str *words = NULL;
    size_t n_words = 0;
    schema_add_kinds(reader, &set, is_negated ? 1u << kind : 0);
    for (const json_t *const *value = values; value < values + n; value++) {
        if (kind_of(*value) != kind)
            continue;
        if (kind < SCHEMA_ARRAY && !(kind == SCHEMA_NUMBER && is_negated)) {
            SCHEMA_PUSH(&build->kept, words, n_words, spell(build, *value));
            continue;
        }
        struct schema_set one = kind == SCHEMA_NUMBER ? read_other_numbers(reader, *value)
                                : kind == SCHEMA_ARRAY
                                    ? read_constant_array(reader, *value, is_negated)
                                    : read_constant_object(reader, *value, is_negated);
        if (is_negated)
            set = schema_intersect(reader, set, one);
        else
            schema_add_all(reader, &set, one);
    }
    if (n_words == 0)
        return set;
    schema_texts texts = schema_words(build, words, n_words);
    set = (struct schema_set){0};
    schema_add_texts(reader, &set, kind,
                     is_negated ? schema_without(build, reader->whole[kind]->texts, texts) : texts);
    return set;
}

static struct schema_set read_values(struct schema_reader *reader, const json_t *const *values,
                                     size_t n, bool is_negated)
{
    struct schema_set set = {0};
    for (enum schema_kind kind = 0; kind < SCHEMA_N_KINDS; kind++)
        schema_add_all(reader, &set, read_values_of(reader, kind, values, n, is_negated));
    return set;
}

struct schema_set schema_read_constant(struct schema_reader *reader, const json_t *value,
                                       bool is_negated)
{
    return read_values(reader, &value, 1, is_negated);
}

struct schema_set schema_read_const(const struct schema_keyword *keyword)
{
    return schema_read_constant(keyword->reader, keyword->value, keyword->is_negated);
}

struct schema_set schema_read_enum(const struct schema_keyword *keyword)
{
    schema_expect(keyword, json_is_array(keyword->value), "a list");
    size_t n = json_array_size(keyword->value);
    const json_t **values = schema_allocate(&keyword->reader->build->kept, n, sizeof(json_t *));
    for (size_t i = 0; i < n; i++)
        values[i] = json_array_get(keyword->value, i);
    return read_values(keyword->reader, values, n, keyword->is_negated);
}

static struct schema_set read_bound(const struct schema_keyword *keyword, bool is_exclusive)
{
    schema_expect(keyword, json_is_number(keyword->value), "a number");
    return set_of_texts(keyword, schema_beyond(keyword->reader->build, keyword->value,
                                               keyword->is_upper == keyword->is_negated,
                                               is_exclusive != keyword->is_negated));
}

/* In draft 4, exclusiveMinimum is true or false, and is about minimum. */
struct schema_set schema_read_bound(const struct schema_keyword *keyword)
{
    return read_bound(keyword, json_is_true(keyword->partner));
}

struct schema_set schema_read_exclusive_bound(const struct schema_keyword *keyword)
{
    return json_is_boolean(keyword->value) ? schema_pass(keyword) : read_bound(keyword, true);
}

struct schema_set schema_read_multiple(const struct schema_keyword *keyword)
{
    double divisor = json_number_value(keyword->value);
    schema_expect(keyword, divisor > 0, "a number above 0");
    return set_of_texts(keyword,
                        schema_multiples(keyword->reader->build, divisor, keyword->is_negated));
}

struct schema_set schema_read_count(const struct schema_keyword *keyword)
{
    double given = json_number_value(keyword->value);
    schema_expect(keyword, json_is_number(keyword->value) && given >= 0 && given == floor(given),
                  "a whole number, 0 or more");
    /* No answer is so long that the difference could show. */
    uint32_t count = (uint32_t)fmin(given, SCHEMA_MANY);
    struct schema_set set = {0};
    if (keyword->is_upper == keyword->is_negated)
        schema_add_counted(keyword->reader, &set, keyword->kind, count + keyword->is_negated,
                           SCHEMA_UNBOUNDED);
    else if (count > 0 || !keyword->is_negated)
        schema_add_counted(keyword->reader, &set, keyword->kind, 0,
                           count == SCHEMA_MANY ? SCHEMA_UNBOUNDED : count - keyword->is_negated);
    return set;
}

struct schema_set schema_read_pattern(const struct schema_keyword *keyword)
{
    struct schema_build *build = keyword->reader->build;
    schema_expect(keyword, json_is_string(keyword->value), "a string");
    schema_texts texts = schema_pattern(build, schema_string(keyword->value),
                                        keyword->is_negated ? SCHEMA_POSSIBLY : SCHEMA_SURELY);
    return set_of_texts(
        keyword, keyword->is_negated ? schema_without(build, &schema_any_text, texts) : texts);
}

struct schema_set schema_read_format(const struct schema_keyword *keyword)
{
    schema_expect(keyword, json_is_string(keyword->value), "a string");
    struct schema_shape *shape = schema_new_shape(keyword->reader, SCHEMA_STRING);
    shape->texts =
        schema_format(keyword->reader->build, schema_string(keyword->value), &shape->max);
    if (!shape->texts)
        return schema_pass(keyword);
    /* Our patterns are a little too strict, so what fails them may yet have the format. */
    if (keyword->is_negated)
        return schema_omit(keyword);
    struct schema_set set = {0};
    schema_add(keyword->reader, &set, shape);
    return set;
}
