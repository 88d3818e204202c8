/* Demands, and unions and intersections of shapes. */
#include "infer/schema/shape.h"

/* Deep enough for a tag within a wrapper. */
#define PROBE_DEPTH 3

static struct schema_demand *intern(struct schema_reader *reader, const struct schema_term *terms,
                                    size_t n_terms)
{
    struct schema_entry *entry = schema_enter(&reader->demands, terms, n_terms * sizeof *terms);
    struct schema_demand demand = {(const struct schema_term *)entry->key, .n_terms = n_terms};
    if (!entry->value)
        entry->value = schema_copy(&reader->build->kept, &demand, sizeof demand);
    return entry->value;
}

void schema_reader_start(struct schema_reader *reader, struct schema_build *build)
{
    *reader = (struct schema_reader){
        .build = build, .demands = {.arena = &build->kept}, .bases = {.arena = &build->kept}};
    reader->anything = intern(reader, NULL, 0);
    reader->nothing = intern(reader, &(struct schema_term){json_false(), 0}, 1);
    for (enum schema_kind kind = 0; kind < SCHEMA_N_KINDS; kind++)
        reader->whole[kind] = schema_new_shape(reader, kind);
    schema_add_kinds(reader, &reader->anything->set, SCHEMA_ALL_KINDS);
    reader->anything->is_read = reader->nothing->is_read = true;
    schema_survey(reader);
}

struct schema_demand *schema_demand(struct schema_reader *reader, const json_t *json, size_t flags)
{
    bool is_plain = json_is_boolean(json) || (json_is_object(json) && json_object_size(json) == 0);
    if (is_plain && !(flags & SCHEMA_CONSTANT))
        return json_is_false(json) == (flags == SCHEMA_NEGATED) ? reader->anything
                                                                : reader->nothing;
    return intern(reader, &(struct schema_term){json, flags}, 1);
}

struct schema_demand *schema_join(struct schema_reader *reader, struct schema_demand *a,
                                  struct schema_demand *b)
{
    if (a == reader->anything || b == reader->nothing)
        return b;
    if (b == reader->anything || a == reader->nothing)
        return a;
    struct schema_term terms[SCHEMA_MAX_DEPTH];
    size_t n = a->n_terms;
    memcpy(terms, a->terms, n * sizeof *terms);
    schema_charge(reader->build, a->n_terms * b->n_terms);
    for (const struct schema_term *term = b->terms; term < b->terms + b->n_terms; term++) {
        size_t at = 0;
        while (at < n &&
               (terms[at].json != term->json || (terms[at].flags ^ term->flags) & SCHEMA_CONSTANT))
            at++;
        if (at < n && terms[at].flags != term->flags)
            return reader->nothing;
        if (at == GGUF_COUNT(terms))
            schema_fail(reader->build, -EFBIG,
                        "applies more than %d schemas to one value; simplify the schema",
                        SCHEMA_MAX_DEPTH);
        terms[at] = *term;
        n += at == n;
    }
    return intern(reader, terms, n);
}

static struct schema_set read_terms(struct schema_reader *reader,
                                    const struct schema_demand *demand)
{
    const struct schema_term *term = demand->terms;
    if (demand->n_terms == 1 && term->flags & SCHEMA_CONSTANT)
        return schema_read_constant(reader, term->json, term->flags & SCHEMA_NEGATED);
    if (demand->n_terms == 1)
        return schema_read_keywords(reader, term->json, term->flags & SCHEMA_NEGATED);
    struct schema_set set = reader->anything->set;
    for (; term < demand->terms + demand->n_terms; term++)
        set = schema_intersect(reader, set, schema_read(reader, intern(reader, term, 1)));
    return set;
}

struct schema_set schema_read(struct schema_reader *reader, struct schema_demand *demand)
{
    if (demand->is_read)
        return demand->set;
    struct schema_build *build = reader->build;
    if (demand->level < reader->depth && reader->path[demand->level] == demand)
        schema_fail(
            build, -EBADMSG,
            "leads back to itself for the same value; refer to it from items or properties");
    if (reader->depth == SCHEMA_MAX_DEPTH)
        schema_fail(build, -EFBIG, "lies within more than %d schemas; flatten them",
                    SCHEMA_MAX_DEPTH);
    struct schema_place outer = build->place;
    if (!(demand->terms->flags & SCHEMA_CONSTANT))
        build->place = (struct schema_place){demand->terms->json, NULL};
    reader->path[demand->level = reader->depth++] = demand;
    demand->set = read_terms(reader, demand);
    demand->is_read = true;
    reader->depth--;
    build->place = outer;
    return demand->set;
}

struct schema_demand *schema_demand_of_property(struct schema_reader *reader,
                                                const struct schema_shape *shape, size_t index)
{
    const struct schema_property *property = &shape->properties[index];
    struct schema_demand *demand = property->demand;
    schema_charge(reader->build, 1 + shape->n_clauses * (1 + property->name.n_bytes));
    for (size_t i = 0; i < shape->n_clauses; i++)
        if (schema_has_text(shape->clauses[i].names, property->name))
            demand = schema_join(reader, demand, shape->clauses[i].demand);
    return demand;
}

struct schema_shape *schema_new_shape(struct schema_reader *reader, enum schema_kind kind)
{
    struct schema_shape shape = {kind, &schema_any_text, .max = SCHEMA_UNBOUNDED,
                                 .rest = reader->anything};
    if (kind == SCHEMA_WORD)
        shape.texts = schema_matching(reader->build, "^(null|true|false)$");
    return schema_copy(&reader->build->kept, &shape, sizeof shape);
}

static bool is_plainly_void(const struct schema_reader *reader, const struct schema_shape *shape)
{
    uint32_t n_required = 0;
    for (size_t i = 0; i < shape->n_properties; i++) {
        if (shape->properties[i].is_required && shape->properties[i].demand == reader->nothing)
            return true;
        n_required += shape->properties[i].is_required;
    }
    return shape->texts->n_states == 0 || shape->texts->states[0].n_needed > shape->max ||
           GGUF_MAX(shape->min, n_required) > shape->max;
}

void schema_add(struct schema_reader *reader, struct schema_set *set, struct schema_shape *shape)
{
    schema_charge(reader->build, 1 + set->n / 2 + shape->n_properties);
    if (is_plainly_void(reader, shape))
        return;
    struct schema_shape *whole = reader->whole[shape->kind];
    uint32_t n_kept = 0;
    for (uint32_t i = 0; i < set->n; i++) {
        if (set->shapes[i] == shape || set->shapes[i] == whole)
            return;
        if (shape != whole || set->shapes[i]->kind != shape->kind)
            set->shapes[n_kept++] = set->shapes[i];
    }
    set->n = n_kept;
    if (set->n == SCHEMA_MAX_CHOICES)
        schema_fail(reader->build, -EFBIG,
                    "gives one value more than %d alternatives; use enum, or anyOf for oneOf",
                    SCHEMA_MAX_CHOICES);
    SCHEMA_PUSH(&reader->build->kept, set->shapes, set->n, shape);
}

void schema_add_all(struct schema_reader *reader, struct schema_set *set, struct schema_set more)
{
    for (uint32_t i = 0; i < more.n; i++)
        schema_add(reader, set, more.shapes[i]);
}

void schema_add_texts(struct schema_reader *reader, struct schema_set *set, enum schema_kind kind,
                      schema_texts texts)
{
    struct schema_shape *shape = schema_new_shape(reader, kind);
    shape->texts = texts;
    schema_add(reader, set, texts == reader->whole[kind]->texts ? reader->whole[kind] : shape);
}

void schema_add_counted(struct schema_reader *reader, struct schema_set *set, enum schema_kind kind,
                        uint32_t min, uint32_t max)
{
    struct schema_shape *shape = schema_new_shape(reader, kind);
    shape->max = max;
    if (kind == SCHEMA_STRING)
        shape->texts = schema_lengths(reader->build, min, SCHEMA_UNBOUNDED);
    else
        shape->min = min;
    schema_add(reader, set, shape);
}

void schema_add_kinds(struct schema_reader *reader, struct schema_set *set, unsigned kinds)
{
    for (enum schema_kind kind = 0; kind < SCHEMA_N_KINDS; kind++)
        if (kinds >> kind & 1)
            schema_add(reader, set, reader->whole[kind]);
}

void schema_add_having(struct schema_reader *reader, struct schema_set *set, struct gguf_str name,
                       struct schema_demand *demand)
{
    struct schema_shape *shape = schema_new_shape(reader, SCHEMA_OBJECT);
    SCHEMA_PUSH(&reader->build->kept, shape->properties, shape->n_properties,
                {name, demand ? demand : reader->nothing, demand != NULL, false});
    schema_add(reader, set, shape);
}

static void merge_properties(struct schema_reader *reader, struct schema_shape *into,
                             const struct schema_shape *from, bool is_listed)
{
    for (size_t i = 0; i < from->n_properties; i++) {
        const struct schema_property *property = &from->properties[i];
        if (property->is_listed != is_listed)
            continue;
        struct schema_property *known = into->properties;
        struct schema_property *end = known + into->n_properties;
        while (known < end && !gguf_str_equal(known->name, property->name))
            known++;
        schema_charge(reader->build, 1 + (known - into->properties) / 2);
        if (known == end) {
            into->properties[into->n_properties++] = *property;
        } else {
            known->demand = schema_join(reader, known->demand, property->demand);
            known->is_required |= property->is_required;
        }
    }
}

static struct schema_demand *item_of(const struct schema_shape *shape, size_t index)
{
    return index < shape->n_prefix ? shape->prefix[index] : shape->rest;
}

static struct schema_shape *meet(struct schema_reader *reader, struct schema_shape *a,
                                 struct schema_shape *b)
{
    if (a == b || a == reader->whole[a->kind] || b == reader->whole[a->kind])
        return a == reader->whole[a->kind] ? b : a;
    struct schema_arena *kept = &reader->build->kept;
    const struct schema_shape *omitting = a->omitted.schema ? a : b;
    struct schema_shape shape = {
        .kind = a->kind,
        .texts = schema_both(reader->build, a->texts, b->texts),
        .min = GGUF_MAX(a->min, b->min),
        .max = GGUF_MIN(a->max, b->max),
        .rest = schema_join(reader, a->rest, b->rest),
        .unique = a->unique.schema ? a->unique : b->unique,
        .properties =
            schema_allocate(kept, a->n_properties + b->n_properties, sizeof *a->properties),
        .omitted = omitting->omitted,
        .is_omitted_negated = omitting->is_omitted_negated,
    };
    for (size_t i = 0; i < GGUF_MAX(a->n_prefix, b->n_prefix); i++)
        SCHEMA_PUSH(kept, shape.prefix, shape.n_prefix,
                    schema_join(reader, item_of(a, i), item_of(b, i)));
    for (int is_listed = 1; is_listed >= 0; is_listed--) {
        merge_properties(reader, &shape, a, is_listed);
        merge_properties(reader, &shape, b, is_listed);
    }
    for (size_t i = 0; i < a->n_clauses + b->n_clauses; i++)
        SCHEMA_PUSH(kept, shape.clauses, shape.n_clauses,
                    i < a->n_clauses ? a->clauses[i] : b->clauses[i - a->n_clauses]);
    return schema_copy(kept, &shape, sizeof shape);
}

struct schema_set schema_intersect(struct schema_reader *reader, struct schema_set a,
                                   struct schema_set b)
{
    struct schema_set set = {0};
    schema_charge(reader->build, (size_t)a.n * b.n);
    for (uint32_t i = 0; i < a.n; i++)
        for (uint32_t j = 0; j < b.n; j++)
            if (a.shapes[i]->kind == b.shapes[j]->kind)
                schema_add(reader, &set, meet(reader, a.shapes[i], b.shapes[j]));
    return set;
}

schema_texts schema_texts_in(struct schema_reader *reader, struct schema_set set,
                             enum schema_kind kind)
{
    struct schema_build *build = reader->build;
    schema_texts texts = &schema_no_text;
    for (uint32_t i = 0; i < set.n; i++) {
        const struct schema_shape *shape = set.shapes[i];
        if (shape->kind != kind)
            continue;
        schema_refuse_omission(build, shape);
        schema_texts fitting =
            schema_both(build, shape->texts, schema_lengths(build, 0, shape->max));
        texts = schema_either(build, texts, fitting);
    }
    return texts;
}

void schema_refuse_omission(struct schema_build *build, const struct schema_shape *shape)
{
    if (!shape->omitted.schema)
        return;
    build->place = shape->omitted;
    schema_fail(build, -ENOTSUP,
                shape->is_omitted_negated
                    ? "cannot be enforced where it has to fail: within not, if, or a oneOf whose "
                      "branches overlap; use anyOf, or give each branch a required const"
                    : "cannot be enforced; remove it, and check the answer yourself");
}

/* A schema that cannot be read now, perhaps since it is being read, proves nothing. */
static bool try_to_read(struct schema_reader *reader, struct schema_demand *demand)
{
    struct schema_build *build = reader->build;
    jmp_buf escape;
    jmp_buf *outer = build->escape;
    struct schema_place place = build->place;
    size_t depth = reader->depth;
    size_t n_probes = reader->n_probes;
    build->escape = &escape;
    if (setjmp(escape) == 0)
        schema_read(reader, demand);
    build->escape = outer;
    if (build->rc == -ENOMEM || build->rc == -EFBIG)
        longjmp(*outer, 1);
    build->rc = 0;
    build->place = place;
    reader->depth = depth;
    reader->n_probes = n_probes;
    return demand->is_read;
}

static bool is_hopeless(struct schema_reader *reader, struct schema_demand *demand)
{
    bool is_void = demand->is_read || try_to_read(reader, demand);
    for (uint32_t i = 0; is_void && i < demand->set.n; i++)
        is_void = schema_is_void(reader, demand->set.shapes[i]);
    return is_void;
}

bool schema_is_void(struct schema_reader *reader, const struct schema_shape *shape)
{
    if (reader->n_probes == PROBE_DEPTH)
        return false;
    reader->n_probes++;
    schema_charge(reader->build, 1 + shape->n_properties + shape->n_prefix);
    bool is_void = false;
    for (size_t i = 0; !is_void && i < shape->n_properties; i++)
        is_void = shape->properties[i].is_required &&
                  is_hopeless(reader, schema_demand_of_property(reader, shape, i));
    size_t n_items = shape->kind == SCHEMA_ARRAY ? GGUF_MIN(shape->min, shape->n_prefix + 1) : 0;
    for (size_t i = 0; !is_void && i < n_items; i++)
        is_void = is_hopeless(reader, item_of(shape, i));
    reader->n_probes--;
    return is_void;
}
