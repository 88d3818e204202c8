/* The keywords for the items of arrays and the properties of objects. */
#include "infer/schema/shape.h"

static struct schema_set set_of(struct schema_reader *reader, struct schema_shape *shape)
{
    struct schema_set set = {0};
    schema_add(reader, &set, shape);
    return set;
}

/* Arrays with any n items first. */
static struct schema_shape *new_array(struct schema_reader *reader, size_t n)
{
    struct schema_shape *shape = schema_new_shape(reader, SCHEMA_ARRAY);
    while (shape->n_prefix < n)
        SCHEMA_PUSH(&reader->build->kept, shape->prefix, shape->n_prefix, reader->anything);
    return shape;
}

struct schema_set schema_read_tuple(struct schema_reader *reader, const json_t *list, size_t flags)
{
    struct schema_shape *passing = new_array(reader, json_array_size(list));
    struct schema_set failing = {0};
    for (uint32_t i = 0; i < passing->n_prefix; i++) {
        struct schema_shape *shape = flags & SCHEMA_NEGATED ? new_array(reader, i + 1) : passing;
        shape->prefix[i] = schema_demand(reader, json_array_get(list, i), flags);
        if (flags & SCHEMA_NEGATED) {
            shape->min = i + 1;
            schema_add(reader, &failing, shape);
        }
    }
    return flags & SCHEMA_NEGATED ? failing : set_of(reader, passing);
}

/* For the items after those of the partner's list. */
static struct schema_set read_rest(const struct schema_keyword *keyword)
{
    struct schema_reader *reader = keyword->reader;
    struct schema_shape *shape = new_array(reader, json_array_size(keyword->partner));
    struct schema_demand *demand = schema_inner(keyword, keyword->value, false);
    if (demand == reader->anything)
        return schema_pass(keyword);
    if (keyword->is_negated && demand != reader->nothing)
        return schema_omit(keyword);
    if (keyword->is_negated)
        shape->min = shape->n_prefix + 1;
    else
        shape->rest = demand;
    return set_of(reader, shape);
}

struct schema_set schema_read_items(const struct schema_keyword *keyword)
{
    if (!json_is_array(keyword->value))
        return read_rest(keyword);
    for (size_t i = 0; i < json_array_size(keyword->value); i++)
        schema_inner(keyword, json_array_get(keyword->value, i), false);
    return schema_read_tuple(keyword->reader, keyword->value, keyword->is_negated);
}

struct schema_set schema_read_prefix_items(const struct schema_keyword *keyword)
{
    schema_expect(keyword, json_is_array(keyword->value), "a list of schemas");
    return schema_read_items(keyword);
}

struct schema_set schema_read_additional_items(const struct schema_keyword *keyword)
{
    return json_is_array(keyword->partner) ? read_rest(keyword) : schema_pass(keyword);
}

struct schema_set schema_read_unique(const struct schema_keyword *keyword)
{
    schema_expect(keyword, json_is_boolean(keyword->value), "true or false");
    if (json_is_false(keyword->value))
        return schema_pass(keyword);
    if (keyword->is_negated)
        return schema_omit(keyword);
    struct schema_shape *shape = new_array(keyword->reader, 0);
    shape->unique = keyword->reader->build->place;
    return set_of(keyword->reader, shape);
}

struct schema_set schema_read_properties(const struct schema_keyword *keyword)
{
    struct schema_reader *reader = keyword->reader;
    schema_expect(keyword, json_is_object(keyword->value), "an object with a schema for each name");
    struct schema_shape *shape = schema_new_shape(reader, SCHEMA_OBJECT);
    struct schema_set failing = {0};
    SCHEMA_EACH_MEMBER (keyword->value, member) {
        const json_t *schema = json_object_iter_value(member);
        /* Draft 3 marks a required property in its own schema. */
        struct schema_property property = {schema_member_name(member),
                                           schema_inner(keyword, schema, keyword->is_negated),
                                           json_is_true(json_object_get(schema, "required")), true};
        if (!keyword->is_negated) {
            SCHEMA_PUSH(&reader->build->kept, shape->properties, shape->n_properties, property);
            continue;
        }
        schema_add_having(reader, &failing, property.name, property.demand);
        if (property.is_required)
            schema_add_having(reader, &failing, property.name, NULL);
    }
    return keyword->is_negated ? failing : set_of(reader, shape);
}

static struct schema_set read_names(const struct schema_keyword *keyword, const json_t *list)
{
    struct schema_reader *reader = keyword->reader;
    struct schema_shape *shape = schema_new_shape(reader, SCHEMA_OBJECT);
    struct schema_map seen = {.arena = &reader->build->kept};
    struct schema_set failing = {0};
    schema_expect(keyword, json_is_array(list), "a list of names");
    for (size_t i = 0; i < json_array_size(list); i++) {
        schema_expect(keyword, json_is_string(json_array_get(list, i)), "a list of names");
        struct gguf_str name = schema_string(json_array_get(list, i));
        if (keyword->is_negated)
            schema_add_having(reader, &failing, name, NULL);
        else if (schema_enter(&seen, name.bytes, name.n_bytes)->number == shape->n_properties)
            SCHEMA_PUSH(&reader->build->kept, shape->properties, shape->n_properties,
                        {name, reader->anything, true, false});
    }
    return keyword->is_negated ? failing : set_of(reader, shape);
}

struct schema_set schema_read_required(const struct schema_keyword *keyword)
{
    return json_is_boolean(keyword->value) ? schema_pass(keyword)
                                           : read_names(keyword, keyword->value);
}

/* To fail, some property with one of the names must fail. */
static void add_clause(const struct schema_keyword *keyword, struct schema_set *set,
                       schema_texts names, const json_t *schema)
{
    struct schema_reader *reader = keyword->reader;
    struct schema_clause clause = {names, schema_inner(keyword, schema, keyword->is_negated)};
    struct schema_shape *shape = schema_new_shape(reader, SCHEMA_OBJECT);
    if (names->n_states == 0 || schema_inner(keyword, schema, false) == reader->anything)
        return;
    if (keyword->is_negated) {
        schema_add_all(reader, set, schema_omit(keyword));
        return;
    }
    SCHEMA_PUSH(&reader->build->kept, shape->clauses, shape->n_clauses, clause);
    *set = schema_intersect(reader, *set, set_of(reader, shape));
}

struct schema_set schema_read_pattern_properties(const struct schema_keyword *keyword)
{
    schema_expect(keyword, json_is_object(keyword->value),
                  "an object with a schema for each pattern");
    struct schema_set set = schema_pass(keyword);
    SCHEMA_EACH_MEMBER (keyword->value, member)
        add_clause(keyword, &set,
                   schema_pattern(keyword->reader->build, schema_member_name(member),
                                  keyword->is_negated ? SCHEMA_SURELY : SCHEMA_POSSIBLY),
                   json_object_iter_value(member));
    return set;
}

struct schema_set schema_read_additional_properties(const struct schema_keyword *keyword)
{
    struct schema_build *build = keyword->reader->build;
    struct schema_set set = schema_pass(keyword);
    if (schema_inner(keyword, keyword->value, false) == keyword->reader->anything)
        return set;
    struct gguf_str *listed = NULL;
    size_t n_listed = 0;
    SCHEMA_EACH_MEMBER (json_object_get(keyword->schema, "properties"), member)
        SCHEMA_PUSH(&build->kept, listed, n_listed, schema_member_name(member));
    schema_texts names =
        schema_without(build, &schema_any_text, schema_words(build, listed, n_listed));
    const char *own_name = build->place.keyword;
    build->place.keyword = "patternProperties";
    SCHEMA_EACH_MEMBER (json_object_get(keyword->schema, "patternProperties"), member)
        names =
            schema_without(build, names,
                           schema_pattern(build, schema_member_name(member),
                                          keyword->is_negated ? SCHEMA_POSSIBLY : SCHEMA_SURELY));
    build->place.keyword = own_name;
    add_clause(keyword, &set, names, keyword->value);
    return set;
}

struct schema_set schema_read_property_names(const struct schema_keyword *keyword)
{
    struct schema_reader *reader = keyword->reader;
    struct schema_set fitting =
        schema_read(reader, schema_inner(keyword, keyword->value, keyword->is_negated));
    schema_texts names = schema_texts_in(reader, fitting, SCHEMA_STRING);
    struct schema_set set = schema_pass(keyword);
    add_clause(keyword, &set,
               keyword->is_negated ? names : schema_without(reader->build, &schema_any_text, names),
               json_false());
    return set;
}

struct schema_set schema_read_dependencies(const struct schema_keyword *keyword)
{
    struct schema_reader *reader = keyword->reader;
    schema_expect(keyword, json_is_object(keyword->value),
                  "an object with a list of names or a schema for each name");
    struct schema_set set = schema_pass(keyword);
    SCHEMA_EACH_MEMBER (keyword->value, member) {
        const json_t *needs = json_object_iter_value(member);
        struct schema_set having = {0};
        schema_add_having(reader, &having, schema_member_name(member), reader->anything);
        having = schema_intersect(
            reader, having,
            json_is_array(needs)
                ? read_names(keyword, needs)
                : schema_read(reader, schema_inner(keyword, needs, keyword->is_negated)));
        if (keyword->is_negated) {
            schema_add_all(reader, &set, having);
        } else {
            schema_add_having(reader, &having, schema_member_name(member), NULL);
            set = schema_intersect(reader, set, having);
        }
    }
    return set;
}
