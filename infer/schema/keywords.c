/* The table of keywords, and reading a schema as all of its keywords together. */
#include <ctype.h>

#include "gguf/text/likeness.h"
#include "infer/schema/shape.h"

#define ANY_KIND SCHEMA_N_KINDS

void schema_expect(const struct schema_keyword *keyword, bool is_right, const char *what)
{
    if (!is_right)
        schema_fail(keyword->reader->build, -EBADMSG, "must be %s; correct it", what);
}

struct schema_demand *schema_inner(const struct schema_keyword *keyword, const json_t *schema,
                                   bool is_negated)
{
    if (!json_is_object(schema) && !json_is_boolean(schema))
        schema_fail(keyword->reader->build, -EBADMSG,
                    "has something other than a schema; write one like {\"type\": \"string\"}");
    return schema_demand(keyword->reader, schema, is_negated ? SCHEMA_NEGATED : 0);
}

struct schema_set schema_pass(const struct schema_keyword *keyword)
{
    struct schema_set set = {0};
    if (!keyword->is_negated)
        schema_add_kinds(keyword->reader, &set,
                         keyword->kind == ANY_KIND ? SCHEMA_ALL_KINDS : 1u << keyword->kind);
    return set;
}

struct schema_set schema_omit(const struct schema_keyword *keyword)
{
    struct schema_set set = {0};
    for (enum schema_kind kind = 0; kind < SCHEMA_N_KINDS; kind++) {
        if (keyword->kind != kind && keyword->kind != ANY_KIND)
            continue;
        struct schema_shape *shape = schema_new_shape(keyword->reader, kind);
        shape->omitted = keyword->reader->build->place;
        shape->is_omitted_negated = keyword->is_negated;
        schema_add(keyword->reader, &set, shape);
    }
    return set;
}

static const struct row {
    const char *name;
    schema_keyword_reader *read;
    enum schema_kind kind;
    bool is_upper;
    const char *partner;
    bool is_last;    /* it gains from knowing what the others allow */
    int until_draft; /* or 0 */
} rows[] = {
    {"type", schema_read_type, .kind = ANY_KIND},
    {"enum", schema_read_enum, .kind = ANY_KIND},
    {"const", schema_read_const, .kind = ANY_KIND},
    {"$ref", schema_read_reference, .kind = ANY_KIND},
    {"allOf", schema_read_all_of, .kind = ANY_KIND},
    {"anyOf", schema_read_any_of, .kind = ANY_KIND},
    {"oneOf", schema_read_one_of, ANY_KIND, .is_last = true},
    {"not", schema_read_not, .kind = ANY_KIND},
    {"if", schema_read_if, ANY_KIND, .is_last = true},
    {"minimum", schema_read_bound, SCHEMA_NUMBER, .partner = "exclusiveMinimum"},
    {"maximum", schema_read_bound, SCHEMA_NUMBER, true, .partner = "exclusiveMaximum"},
    {"exclusiveMinimum", schema_read_exclusive_bound, .kind = SCHEMA_NUMBER},
    {"exclusiveMaximum", schema_read_exclusive_bound, SCHEMA_NUMBER, .is_upper = true},
    {"multipleOf", schema_read_multiple, .kind = SCHEMA_NUMBER},
    {"divisibleBy", schema_read_multiple, SCHEMA_NUMBER, .until_draft = 3},
    {"minLength", schema_read_count, .kind = SCHEMA_STRING},
    {"maxLength", schema_read_count, SCHEMA_STRING, .is_upper = true},
    {"pattern", schema_read_pattern, .kind = SCHEMA_STRING},
    {"format", schema_read_format, .kind = SCHEMA_STRING},
    {"items", schema_read_items, SCHEMA_ARRAY, .partner = "prefixItems"},
    {"prefixItems", schema_read_prefix_items, .kind = SCHEMA_ARRAY},
    {"additionalItems", schema_read_additional_items, SCHEMA_ARRAY, .partner = "items"},
    {"minItems", schema_read_count, .kind = SCHEMA_ARRAY},
    {"maxItems", schema_read_count, SCHEMA_ARRAY, .is_upper = true},
    {"uniqueItems", schema_read_unique, .kind = SCHEMA_ARRAY},
    {"properties", schema_read_properties, .kind = SCHEMA_OBJECT},
    {"required", schema_read_required, .kind = SCHEMA_OBJECT},
    {"patternProperties", schema_read_pattern_properties, .kind = SCHEMA_OBJECT},
    {"additionalProperties", schema_read_additional_properties, .kind = SCHEMA_OBJECT},
    {"propertyNames", schema_read_property_names, .kind = SCHEMA_OBJECT},
    {"minProperties", schema_read_count, .kind = SCHEMA_OBJECT},
    {"maxProperties", schema_read_count, SCHEMA_OBJECT, .is_upper = true},
    {"dependencies", schema_read_dependencies, SCHEMA_OBJECT, .is_last = true},
    {"dependentRequired", schema_read_dependencies, SCHEMA_OBJECT, .is_last = true},
    {"dependentSchemas", schema_read_dependencies, SCHEMA_OBJECT, .is_last = true},
    {"contains", schema_omit, .kind = SCHEMA_ARRAY},
    {"unevaluatedItems", schema_omit, .kind = SCHEMA_ARRAY},
    {"unevaluatedProperties", schema_omit, .kind = SCHEMA_OBJECT},
    {"$dynamicRef", schema_omit, .kind = ANY_KIND},
    {"$recursiveRef", schema_omit, .kind = ANY_KIND},
    {"extends", schema_omit, ANY_KIND, .until_draft = 3},
    {"disallow", schema_omit, ANY_KIND, .until_draft = 3},
};

/* One slip in a short word, or a mark before a word, makes another word. */
static bool is_slip(struct gguf_str word, const char *keyword)
{
    bool is_long =
        strlen(keyword) > strlen("format") && word.n_bytes && isalpha((uint8_t)*word.bytes);
    return gguf_is_near(word, gguf_str_of(keyword), is_long);
}

/* NULL for an annotation or a word of the author's own. */
static const struct row *find_row(struct schema_reader *reader, struct gguf_str word)
{
    schema_charge(reader->build, GGUF_COUNT(rows));
    for (const struct row *row = rows; row < rows + GGUF_COUNT(rows); row++)
        if (gguf_str_is(word, row->name))
            return row->until_draft && reader->draft > row->until_draft ? NULL : row;
    for (const struct row *row = rows; row < rows + GGUF_COUNT(rows); row++)
        if (!row->until_draft && is_slip(gguf_str_trim(word), row->name))
            schema_fail(reader->build, -EBADMSG,
                        "is no keyword; write '%s', or put x- before a word of your own",
                        row->name);
    return NULL;
}

/* Narrow the set to what passes the keyword, or widen it by what fails. */
static void apply(const struct row *row, struct schema_keyword *keyword, struct schema_set *set)
{
    struct schema_reader *reader = keyword->reader;
    keyword->kind = row->kind;
    keyword->is_upper = row->is_upper;
    keyword->partner = row->partner ? json_object_get(keyword->schema, row->partner) : NULL;
    keyword->known = keyword->is_negated ? reader->anything->set : *set;
    struct schema_set found = row->read(keyword);
    if (keyword->is_negated) {
        schema_add_all(reader, set, found);
        return;
    }
    struct schema_set passing = {0};
    schema_add_all(reader, &passing, found);
    if (row->kind != ANY_KIND)
        schema_add_kinds(reader, &passing, ~(1u << row->kind));
    /* oneOf has taken in what is known. */
    *set = row->read == schema_read_one_of ? passing : schema_intersect(reader, *set, passing);
}

struct schema_set schema_read_keywords(struct schema_reader *reader, const json_t *schema,
                                       bool is_negated)
{
    struct schema_keyword keyword = {reader, schema, .is_negated = is_negated};
    schema_expect(&keyword, json_is_object(schema), "an object, true or false");
    /* Up to draft 7, a reference stands for its whole schema. */
    bool is_replaced = reader->draft <= 7 && json_object_get(schema, "$ref");
    struct schema_set set = is_negated ? (struct schema_set){0} : reader->anything->set;
    for (int is_last = 0; is_last <= 1; is_last++) {
        SCHEMA_EACH_MEMBER (schema, member) {
            struct gguf_str word = schema_member_name(member);
            reader->build->place = (struct schema_place){schema, word.bytes};
            keyword.value = json_object_iter_value(member);
            const struct row *row =
                is_replaced && !gguf_str_is(word, "$ref") ? NULL : find_row(reader, word);
            if (row && row->is_last == is_last)
                apply(row, &keyword, &set);
        }
    }
    return set;
}
