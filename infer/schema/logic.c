/* The keywords that combine schemas for the same value. */
#include "infer/schema/shape.h"

static struct schema_set read_inner(const struct schema_keyword *keyword, const json_t *schema,
                                    bool is_negated)
{
    return schema_read(keyword->reader, schema_inner(keyword, schema, is_negated));
}

static struct schema_set read_branch(const struct schema_keyword *keyword, size_t index,
                                     bool is_negated)
{
    return read_inner(keyword, json_array_get(keyword->value, index), is_negated);
}

static size_t count_branches(const struct schema_keyword *keyword)
{
    schema_expect(keyword, json_array_size(keyword->value) > 0, "a list of one or more schemas");
    return json_array_size(keyword->value);
}

static struct schema_set read_branches(const struct schema_keyword *keyword, bool needs_all)
{
    struct schema_reader *reader = keyword->reader;
    struct schema_set set = needs_all ? reader->anything->set : (struct schema_set){0};
    for (size_t i = 0, n = count_branches(keyword); i < n; i++) {
        struct schema_set branch = read_branch(keyword, i, keyword->is_negated);
        if (needs_all)
            set = schema_intersect(reader, set, branch);
        else
            schema_add_all(reader, &set, branch);
    }
    return set;
}

struct schema_set schema_read_all_of(const struct schema_keyword *keyword)
{
    return read_branches(keyword, !keyword->is_negated);
}

struct schema_set schema_read_any_of(const struct schema_keyword *keyword)
{
    return read_branches(keyword, keyword->is_negated);
}

/* The intersection, less what proves to be void. */
static struct schema_set overlap(struct schema_reader *reader, struct schema_set a,
                                 struct schema_set b)
{
    struct schema_set both = schema_intersect(reader, a, b);
    struct schema_set set = {0};
    for (uint32_t i = 0; i < both.n; i++)
        if (!schema_is_void(reader, both.shapes[i]))
            schema_add(reader, &set, both.shapes[i]);
    return set;
}

/* Negation multiplies the shapes and is not always possible, so it is kept for real overlaps. */
static struct schema_set exclude(const struct schema_keyword *keyword, struct schema_set set,
                                 size_t index)
{
    struct schema_reader *reader = keyword->reader;
    struct schema_set rest = {0};
    for (uint32_t i = 0; i < set.n; i++) {
        struct schema_set one = {&set.shapes[i], 1};
        if (overlap(reader, one, read_branch(keyword, index, false)).n > 0)
            one = overlap(reader, one, read_branch(keyword, index, true));
        schema_add_all(reader, &rest, one);
    }
    return rest;
}

/* None holds, or two do. */
static struct schema_set read_not_one(const struct schema_keyword *keyword)
{
    struct schema_set set = {0};
    schema_add_all(keyword->reader, &set, read_branches(keyword, true));
    for (size_t i = 0; i < count_branches(keyword); i++)
        for (size_t j = 0; j < i; j++)
            schema_add_all(keyword->reader, &set,
                           overlap(keyword->reader, read_branch(keyword, j, false),
                                   read_branch(keyword, i, false)));
    return set;
}

struct schema_set schema_read_one_of(const struct schema_keyword *keyword)
{
    if (keyword->is_negated)
        return read_not_one(keyword);
    struct schema_set set = {0};
    for (size_t i = 0, n = count_branches(keyword); i < n; i++) {
        struct schema_set only =
            schema_intersect(keyword->reader, keyword->known, read_branch(keyword, i, false));
        for (size_t j = 0; j < n && only.n > 0; j++)
            if (j != i)
                only = exclude(keyword, only, j);
        schema_add_all(keyword->reader, &set, only);
    }
    return set;
}

struct schema_set schema_read_not(const struct schema_keyword *keyword)
{
    return read_inner(keyword, keyword->value, !keyword->is_negated);
}

struct schema_set schema_read_if(const struct schema_keyword *keyword)
{
    const json_t *outcomes[] = {json_object_get(keyword->schema, "then"),
                                json_object_get(keyword->schema, "else")};
    if (!outcomes[0] && !outcomes[1])
        return schema_pass(keyword);
    struct schema_set set = {0};
    for (size_t fails = 0; fails < GGUF_COUNT(outcomes); fails++) {
        struct schema_set outcome = read_inner(
            keyword, outcomes[fails] ? outcomes[fails] : json_true(), keyword->is_negated);
        schema_add_all(
            keyword->reader, &set,
            overlap(keyword->reader, read_inner(keyword, keyword->value, fails), outcome));
    }
    return set;
}
