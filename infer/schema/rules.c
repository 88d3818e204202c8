/* From shapes to rules: read all that can be reached, find what can be completed, drop the rest. */
#include "infer/schema/shape.h"

/* Bounded, so that a model cannot write digits for ever, and no number overflows a double. */
#define WHOLE(n_more) "(0|[1-9]\\d{0," #n_more "})"
#define FRACTION "\\.\\d{1,40}"
#define NUMBER                                                                                     \
    "^(?!-0$)-?(" WHOLE(19) "|" WHOLE(14) FRACTION "|" WHOLE(8) "(" FRACTION                       \
                                                                ")?[eE][+-]?[0-2]?\\d?\\d)$"
/* One spelling for each value. */
#define SHORTEST_NUMBER "^-?\\d+(\\.\\d*[1-9])?$"
#define NOT_IN_GEMMA_KEY "{}\\[\\],:<\\x00-\\x1f"
#define GEMMA_KEY "^(?! )[^" NOT_IN_GEMMA_KEY "]*[^ " NOT_IN_GEMMA_KEY "]$"
#define MAX_NAME_SETS 64

struct compiler {
    struct schema_reader reader;
    struct schema_build *build;
    bool is_gemma;
    struct schema_demand **demands; /* all that were reached, in that order */
    struct schema_shape **shapes;
    size_t n_demands, n_shapes;
};

static struct schema_value *value_of(struct compiler *compiler, struct schema_demand *demand)
{
    struct schema_arena *kept = &compiler->build->kept;
    if (!demand->value) {
        demand->value = schema_allocate(kept, 1, sizeof *demand->value);
        SCHEMA_PUSH(kept, compiler->demands, compiler->n_demands, demand);
    }
    return demand->value;
}

/* Put a scalar's texts as they are written. */
static void spell(struct compiler *compiler, struct schema_rule *rule)
{
    struct schema_build *build = compiler->build;
    if (rule->kind == SCHEMA_NUMBER)
        rule->texts = schema_both(build, rule->texts, schema_matching(build, NUMBER));
    if (rule->kind == SCHEMA_STRING && compiler->is_gemma) {
        rule->texts = schema_gemma_quoted(build, rule->texts);
        rule->max += rule->max == SCHEMA_UNBOUNDED ? 0 : 2 * strlen(SCHEMA_GEMMA_QUOTE);
    }
}

static bool has_texts(const struct schema_rule *rule)
{
    return rule->texts->n_states > 0 && rule->texts->states[0].n_needed <= rule->max;
}

static uint32_t add_ways(uint32_t n_ways, const struct schema_rule *rule)
{
    return GGUF_MIN(n_ways + rule->texts->states[0].n_ways, SCHEMA_MANY);
}

static void add_scalar(struct compiler *compiler, struct schema_value *value,
                       struct schema_rule rule)
{
    struct schema_arena *kept = &compiler->build->kept;
    if (!has_texts(&rule))
        return;
    value->is_possible = rule.is_possible = true;
    SCHEMA_PUSH(kept, value->rules, value->n_rules, schema_copy(kept, &rule, sizeof rule));
}

/* One rule for each kind, so that the items can be counted, and compared by their texts. */
static void add_unique_items(struct compiler *compiler, const struct schema_shape *shape)
{
    struct schema_build *build = compiler->build;
    struct schema_set set = schema_read(&compiler->reader, shape->rest);
    build->place = shape->unique;
    bool is_flat = shape->n_prefix == 0;
    for (uint32_t i = 0; i < set.n; i++)
        is_flat = is_flat && set.shapes[i]->kind < SCHEMA_ARRAY;
    if (!is_flat)
        schema_fail(build, -ENOTSUP,
                    "can be enforced only if items allows nothing but strings, numbers, booleans "
                    "and null; give items such a type, or remove it");
    struct schema_value *items = schema_allocate(&build->kept, 1, sizeof *items);
    for (enum schema_kind kind = 0; kind < SCHEMA_ARRAY; kind++) {
        struct schema_rule rule = {kind, .is_distinct = true, .max = SCHEMA_UNBOUNDED,
                                   .texts = schema_texts_in(&compiler->reader, set, kind)};
        if (kind == SCHEMA_NUMBER) {
            rule.texts = schema_both(build, rule.texts, schema_matching(build, SHORTEST_NUMBER));
            rule.texts =
                schema_both(build, rule.texts, schema_matching(build, SCHEMA_EXACT_NUMBER));
        }
        spell(compiler, &rule);
        add_scalar(compiler, items, rule);
    }
    uint32_t n_ways = 0;
    for (uint32_t i = 0; i < items->n_rules; i++)
        n_ways = add_ways(n_ways, items->rules[i]);
    shape->rule->max = GGUF_MIN(shape->max, n_ways);
    SCHEMA_PUSH(&build->kept, shape->rule->items, shape->rule->n_items, items);
}

static void add_items(struct compiler *compiler, const struct schema_shape *shape)
{
    struct schema_rule *rule = shape->rule;
    if (shape->unique.schema && shape->max > 1) {
        add_unique_items(compiler, shape);
        return;
    }
    for (size_t i = 0; i <= shape->n_prefix; i++)
        SCHEMA_PUSH(&compiler->build->kept, rule->items, rule->n_items,
                    value_of(compiler, i < shape->n_prefix ? shape->prefix[i] : shape->rest));
}

static void add_member(struct compiler *compiler, struct schema_rule *rule,
                       struct schema_clause clause, const struct schema_property *property)
{
    struct schema_build *build = compiler->build;
    struct schema_member member = {schema_allocate(&build->kept, 1, sizeof *member.key),
                                   value_of(compiler, clause.demand),
                                   property && property->is_required, 0};
    if (compiler->is_gemma)
        clause.names = schema_both(build, clause.names, schema_matching(build, GEMMA_KEY));
    add_scalar(compiler, member.key,
               (struct schema_rule){SCHEMA_STRING, .is_distinct = !property, .texts = clause.names,
                                    .max = SCHEMA_UNBOUNDED});
    SCHEMA_PUSH(&build->kept, rule->members, rule->n_members, member);
}

/* Split the names that are not listed into sets to which the same clauses apply. */
static void add_other_members(struct compiler *compiler, const struct schema_shape *shape,
                              struct gguf_str *listed)
{
    struct schema_build *build = compiler->build;
    schema_texts taken = schema_words(build, listed, shape->n_properties);
    struct schema_clause sets[MAX_NAME_SETS] = {
        {schema_without(build, &schema_any_text, taken), compiler->reader.anything}};
    size_t n = 1;
    for (const struct schema_clause *clause = shape->clauses;
         clause != NULL && clause < shape->clauses + shape->n_clauses; clause++) {
        for (size_t i = 0, n_before = n; i < n_before; i++) {
            struct schema_clause within = {
                &schema_no_text, schema_join(&compiler->reader, sets[i].demand, clause->demand)};
            if (within.demand != compiler->reader.nothing)
                within.names = schema_both(build, sets[i].names, clause->names);
            sets[i].names = schema_without(build, sets[i].names, clause->names);
            if (within.names->n_states == 0)
                continue;
            if (n == MAX_NAME_SETS)
                schema_fail(build, -EFBIG,
                            "has patternProperties that split names into more than %d sets; anchor "
                            "them, so that they do not overlap",
                            MAX_NAME_SETS);
            sets[sets[i].names->n_states ? n++ : i] = within;
        }
    }
    for (size_t i = 0; i < n; i++)
        if (sets[i].names->n_states > 0)
            add_member(compiler, shape->rule, sets[i], NULL);
}

static void add_members(struct compiler *compiler, const struct schema_shape *shape)
{
    struct schema_build *build = compiler->build;
    struct gguf_str *names = schema_allocate(&build->kept, shape->n_properties, sizeof *names);
    for (size_t i = 0; i < shape->n_properties; i++) {
        names[i] = shape->properties[i].name;
        /* Alternatives often share their names. */
        struct schema_entry *known = schema_enter(&build->names, names[i].bytes, names[i].n_bytes);
        if (!known->value)
            known->value = (void *)schema_words(build, &names[i], 1);
        struct schema_clause clause = {known->value,
                                       schema_demand_of_property(&compiler->reader, shape, i)};
        add_member(compiler, shape->rule, clause, &shape->properties[i]);
    }
    shape->rule->n_named = shape->n_properties;
    add_other_members(compiler, shape, names);
}

static struct schema_rule *rule_of(struct compiler *compiler, struct schema_shape *shape)
{
    if (shape->rule)
        return shape->rule;
    struct schema_rule rule = {shape->kind, .texts = shape->texts, .min = shape->min,
                               .max = shape->max};
    spell(compiler, &rule);
    shape->rule = schema_copy(&compiler->build->kept, &rule, sizeof rule);
    SCHEMA_PUSH(&compiler->build->kept, compiler->shapes, compiler->n_shapes, shape);
    if (shape->kind == SCHEMA_ARRAY)
        add_items(compiler, shape);
    if (shape->kind == SCHEMA_OBJECT)
        add_members(compiler, shape);
    return shape->rule;
}

/* Returns whether the demand has a place of its own. */
static bool blame(struct schema_build *build, const struct schema_demand *demand)
{
    bool is_placed = demand->n_terms > 0 && json_is_object(demand->terms->json);
    if (is_placed)
        build->place = (struct schema_place){demand->terms->json, NULL};
    return is_placed;
}

static void add_rules(struct compiler *compiler, struct schema_demand *demand)
{
    struct schema_set set = schema_read(&compiler->reader, demand);
    for (uint32_t i = 0; i < set.n; i++) {
        blame(compiler->build, demand);
        SCHEMA_PUSH(&compiler->build->kept, demand->value->rules, demand->value->n_rules,
                    rule_of(compiler, set.shapes[i]));
    }
}

static bool can_stand(const struct schema_member *member)
{
    return member->key->is_possible && member->value->is_possible;
}

/* How many items or members the rule can have, as far as is known; -1 if it lacks a required one.
 */
static int64_t count_possible(const struct schema_rule *rule)
{
    for (uint32_t i = 0; i < rule->n_items; i++)
        if (!rule->items[i]->is_possible)
            return GGUF_MIN(i, rule->max);
    uint32_t n = rule->kind == SCHEMA_ARRAY ? SCHEMA_UNBOUNDED : 0;
    for (uint32_t i = 0; i < rule->n_members; i++) {
        if (can_stand(&rule->members[i]))
            n = add_ways(n, rule->members[i].key->rules[0]);
        else if (rule->members[i].is_required)
            return -1;
    }
    return GGUF_MIN(n, rule->max);
}

/* Returns whether it found anything new. Inner values come later, so it goes backwards. */
static bool find_possible(struct compiler *compiler)
{
    bool has_found = false;
    for (size_t i = compiler->n_demands; i-- > 0;) {
        struct schema_value *value = compiler->demands[i]->value;
        schema_charge(compiler->build, 1 + value->n_rules);
        for (uint32_t j = 0; j < value->n_rules; j++) {
            struct schema_rule *rule = value->rules[j];
            schema_charge(compiler->build, rule->is_possible ? 0 : rule->n_items + rule->n_members);
            if (!rule->is_possible &&
                (rule->kind < SCHEMA_ARRAY ? has_texts(rule) : count_possible(rule) >= rule->min))
                has_found = rule->is_possible = true;
            if (rule->is_possible && !value->is_possible)
                has_found = value->is_possible = true;
        }
    }
    return has_found;
}

static void prune_rule(struct schema_rule *rule)
{
    if (rule->kind == SCHEMA_ARRAY)
        rule->max = (uint32_t)count_possible(rule);
    uint32_t n_named = rule->n_named;
    uint32_t n_members = rule->n_members;
    rule->n_named = rule->n_members = 0;
    for (uint32_t i = 0; i < n_members; i++) {
        if (!can_stand(&rule->members[i]))
            continue;
        if (i < n_named)
            rule->n_named++;
        else
            rule->n_other_names = add_ways(rule->n_other_names, rule->members[i].key->rules[0]);
        rule->members[rule->n_members++] = rule->members[i];
    }
    for (uint32_t i = rule->n_named; i-- > 0;) {
        rule->members[i].n_required_after = rule->n_required;
        rule->n_required += rule->members[i].is_required;
    }
}

static void prune_value(struct schema_value *value)
{
    uint32_t n_rules = value->n_rules;
    value->n_rules = 0;
    for (uint32_t i = 0; i < n_rules; i++)
        if (value->rules[i]->is_possible)
            value->rules[value->n_rules++] = value->rules[i];
}

/* Follow required properties to the one that is at fault. */
static _Noreturn void fail_impossible(struct compiler *compiler, const struct schema_demand *demand)
{
    const struct schema_property *culprit = NULL;
    compiler->build->place = (struct schema_place){compiler->build->root, NULL};
    for (size_t depth = 0; depth < SCHEMA_MAX_DEPTH && blame(compiler->build, demand); depth++) {
        const struct schema_shape *shape = demand->set.n == 1 ? demand->set.shapes[0] : NULL;
        size_t i = 0;
        while (shape && i < shape->n_properties &&
               (!shape->properties[i].is_required || can_stand(&shape->rule->members[i])))
            i++;
        culprit = shape && i < shape->n_properties ? &shape->properties[i] : NULL;
        if (!culprit)
            break;
        demand = schema_demand_of_property(&compiler->reader, shape, i);
    }
    if (culprit)
        schema_fail(compiler->build, -EBADMSG,
                    "requires %s, for which it allows no value that ends; list it in properties, "
                    "or make it optional",
                    gguf_quote(culprit->name).text);
    schema_fail(
        compiler->build, -EBADMSG,
        "allows no value that can be written; look for keywords that contradict each other");
}

const struct schema_value *schema_compile(struct schema_build *build, const json_t *schema,
                                          bool is_gemma)
{
    struct compiler compiler = {.build = build, .is_gemma = is_gemma};
    build->root = schema;
    build->place = (struct schema_place){schema, NULL};
    schema_reader_start(&compiler.reader, build);
    struct schema_demand *root = schema_demand(&compiler.reader, schema, 0);
    struct schema_value *value = value_of(&compiler, root);
    for (size_t i = 0; i < compiler.n_demands; i++)
        add_rules(&compiler, compiler.demands[i]);
    while (find_possible(&compiler))
        continue;
    if (!value->is_possible)
        fail_impossible(&compiler, root);
    for (size_t i = 0; i < compiler.n_shapes; i++) {
        if (compiler.shapes[i]->rule->is_possible) {
            schema_refuse_omission(build, compiler.shapes[i]);
            prune_rule(compiler.shapes[i]->rule);
        }
    }
    for (size_t i = 0; i < compiler.n_demands; i++)
        prune_value(compiler.demands[i]->value);
    return value;
}
