/* From a pattern's syntax tree to an automaton, by way of a program of instructions and sets of
 * them. A look-ahead is one member of such a set that holds two sets: what it still looks for, and
 * the rest of the pattern, which run side by side until the first is decided. */
#include <stdlib.h>

#include "infer/schema/regex.h"

struct instruction {
    enum {
        MATCH, /* and whatever follows */
        TAKE,
        FORK,
        AT_START,
        LOOK,
        PENDING, /* a look-ahead under way; `next` and `other` are sets */
    } type;
    bool is_negated;
    uint32_t next, other;
    struct schema_class class;
    uint32_t visitor; /* the last gathering that came by */
};

enum {
    THE_MATCH,  /* instruction 0 */
    FAILED = 0, /* the first two sets */
    MATCHED = 1
};

struct stack {
    uint32_t *values;
    size_t n, n_made;
};

struct program {
    struct schema_arena *scratch;
    struct instruction *instructions;
    uint32_t n_instructions;
    struct schema_map set_numbers, pending;
    const struct schema_entry **sets;
    uint32_t n_sets, n_gatherings;
    struct stack members, visits; /* gatherings nest on both */
    size_t depth;
};

static uint32_t emit(struct program *program, struct instruction instruction)
{
    if (program->n_instructions > 2 * SCHEMA_MAX_STATES)
        schema_fail(program->scratch->build, -EFBIG,
                    "repeats too much; use smaller counts, or maxLength in their place");
    SCHEMA_PUSH(program->scratch, program->instructions, program->n_instructions, instruction);
    return program->n_instructions - 1;
}

static uint32_t emit_fork(struct program *program, uint32_t next, uint32_t other)
{
    return emit(program, (struct instruction){.type = FORK, .next = next, .other = other});
}

static uint32_t compile(struct program *program, const struct schema_regex *regex, uint32_t next);

static uint32_t compile_repeat(struct program *program, const struct schema_regex *regex,
                               uint32_t next)
{
    uint32_t start = next;
    if (regex->max == SCHEMA_UNBOUNDED) {
        start = emit_fork(program, next, next);
        uint32_t body = compile(program, regex->parts, start);
        program->instructions[start].other = body;
    }
    for (uint32_t i = regex->min; regex->max != SCHEMA_UNBOUNDED && i < regex->max; i++)
        start = emit_fork(program, next, compile(program, regex->parts, start));
    for (uint32_t i = 0; i < regex->min; i++)
        start = compile(program, regex->parts, start);
    return start;
}

/* The first instruction of a program that matches `regex` and goes on at `next`. */
static uint32_t compile(struct program *program, const struct schema_regex *regex, uint32_t next)
{
    schema_charge(program->scratch->build, 1);
    uint32_t start = next;
    switch (regex->type) {
    case REGEX_CLASS:
        return emit(program,
                    (struct instruction){.type = TAKE, .next = next, .class = regex->class});
    case REGEX_SEQUENCE:
        for (const struct schema_regex *part = regex->parts; part; part = part->next)
            start = compile(program, part, start);
        return start;
    case REGEX_CHOICE:
        start = compile(program, regex->parts, next);
        for (const struct schema_regex *part = regex->parts->next; part; part = part->next)
            start = emit_fork(program, start, compile(program, part, next));
        return start;
    case REGEX_REPEAT:
        return compile_repeat(program, regex, next);
    case REGEX_START:
        return emit(program, (struct instruction){.type = AT_START, .next = next});
    default:
        return emit(program,
                    (struct instruction){.type = LOOK,
                                         .is_negated = regex->type == REGEX_NOT_AHEAD,
                                         .next = next,
                                         .other = compile(program, regex->parts, THE_MATCH)});
    }
}

static void push(struct program *program, struct stack *stack, uint32_t value)
{
    if (stack->n == stack->n_made)
        SCHEMA_PUSH(program->scratch, stack->values, stack->n_made, value);
    stack->values[stack->n++] = value;
}

static int compare_members(const void *a, const void *b)
{
    return (int)(*(const uint32_t *)a - *(const uint32_t *)b);
}

/* Make a set of the members from `first` on, and take them off their stack. */
static uint32_t close_set(struct program *program, size_t first)
{
    size_t n = program->members.n - first;
    uint32_t *members = n ? program->members.values + first : NULL;
    program->members.n = first;
    schema_charge(program->scratch->build, 4 * n);
    if (n > 1)
        qsort(members, n, sizeof *members, compare_members);
    size_t n_kept = n > 0;
    for (size_t i = 1; i < n && members[0] != THE_MATCH; i++)
        if (members[i] != members[i - 1])
            members[n_kept++] = members[i];
    const struct schema_entry *set =
        schema_enter(&program->set_numbers, members, n_kept * sizeof *members);
    if (set->number == program->n_sets)
        SCHEMA_PUSH(program->scratch, program->sets, program->n_sets, set);
    return set->number;
}

static const uint32_t *members_of(const struct program *program, uint32_t set, size_t *n_members)
{
    *n_members = program->sets[set]->n_bytes / sizeof(uint32_t);
    schema_charge(program->scratch->build, *n_members);
    return (const uint32_t *)program->sets[set]->key;
}

static void add_look_ahead(struct program *program, bool is_negated, uint32_t rest, uint32_t sought)
{
    if (rest == FAILED || sought == (is_negated ? MATCHED : FAILED))
        return;
    if (sought == FAILED || sought == MATCHED) {
        size_t n;
        const uint32_t *members = members_of(program, rest, &n);
        for (size_t i = 0; i < n; i++)
            push(program, &program->members, members[i]);
        return;
    }
    uint32_t key[] = {is_negated, rest, sought};
    struct schema_entry *known = schema_enter(&program->pending, key, sizeof key);
    if (!known->value) {
        uint32_t made =
            emit(program, (struct instruction){PENDING, is_negated, rest, sought, {0}, 0});
        known->value = schema_copy(program->scratch, &made, sizeof made);
    }
    push(program, &program->members, *(uint32_t *)known->value);
}

static void descend(struct program *program)
{
    if (++program->depth > SCHEMA_MAX_DEPTH)
        schema_fail(program->scratch->build, -ENOTSUP,
                    "repeats a look-ahead in a way that cannot be enforced; write it without");
}

static uint32_t gather_from(struct program *program, uint32_t start, bool is_at_start);

/* Add the members that can be reached without a character from the visits after `first`. */
static void gather(struct program *program, size_t first, bool is_at_start)
{
    uint32_t visitor = ++program->n_gatherings;
    while (program->visits.n > first) {
        uint32_t at = program->visits.values[--program->visits.n];
        struct instruction instruction = program->instructions[at];
        schema_charge(program->scratch->build, 1);
        if (instruction.visitor == visitor)
            continue;
        program->instructions[at].visitor = visitor;
        if (instruction.type == FORK)
            push(program, &program->visits, instruction.other);
        if (instruction.type == FORK || (instruction.type == AT_START && is_at_start))
            push(program, &program->visits, instruction.next);
        if (instruction.type == TAKE || instruction.type == MATCH)
            push(program, &program->members, at);
        if (instruction.type == LOOK) {
            uint32_t rest = gather_from(program, instruction.next, is_at_start);
            add_look_ahead(program, instruction.is_negated, rest,
                           gather_from(program, instruction.other, is_at_start));
        }
    }
}

static uint32_t gather_from(struct program *program, uint32_t start, bool is_at_start)
{
    size_t first_member = program->members.n;
    descend(program);
    push(program, &program->visits, start);
    gather(program, program->visits.n - 1, is_at_start);
    program->depth--;
    return close_set(program, first_member);
}

static uint32_t advance(struct program *program, uint32_t set, int32_t code, int32_t *last)
{
    size_t first_member = program->members.n;
    size_t first_visit = program->visits.n;
    size_t n;
    const uint32_t *members = members_of(program, set, &n);
    descend(program);
    for (size_t i = 0; i < n; i++) {
        struct instruction at = program->instructions[members[i]];
        struct schema_state ranges = {.edges = at.class.ranges, .n_edges = at.class.n_ranges};
        if (at.type == PENDING) {
            uint32_t rest = advance(program, at.next, code, last);
            add_look_ahead(program, at.is_negated, rest, advance(program, at.other, code, last));
        } else if (at.type == MATCH ||
                   (ranges.n_edges > 0 &&
                    schema_follow_range(&(struct schema_automaton){&ranges, 1, 0, 0}, 0, code,
                                        last) == 0)) {
            push(program, &program->visits, at.next);
        }
    }
    gather(program, first_visit, false);
    program->depth--;
    return close_set(program, first_member);
}

static uint64_t step(void *program, uint64_t set, int32_t code, int32_t *last)
{
    uint32_t next = advance(program, (uint32_t)set, code, last);
    return next == FAILED ? SCHEMA_NOWHERE : next;
}

static bool accepts(void *context, uint64_t set)
{
    struct program *program = context;
    bool is_accepted = set == MATCHED;
    size_t n;
    const uint32_t *members = members_of(program, (uint32_t)set, &n);
    descend(program);
    for (size_t i = 0; i < n && !is_accepted; i++) {
        const struct instruction *at = &program->instructions[members[i]];
        is_accepted = at->type == PENDING && accepts(program, at->next) &&
                      accepts(program, at->other) != at->is_negated;
    }
    program->depth--;
    return is_accepted;
}

static schema_texts translate(struct schema_build *build, const struct schema_regex *regex)
{
    struct schema_arena *scratch = &build->scratch;
    struct program program = {scratch, .set_numbers = {.arena = scratch},
                              .pending = {.arena = scratch}};
    emit(&program, (struct instruction){.type = MATCH, .next = THE_MATCH});
    close_set(&program, 0);
    gather_from(&program, THE_MATCH, false);
    /* A match may start anywhere. */
    struct schema_regex any = {REGEX_CLASS,
                               .class = {&(struct schema_edge){0, SCHEMA_LAST_CODE, 0}, 1}};
    struct schema_regex lead = {REGEX_REPEAT, .max = SCHEMA_UNBOUNDED, .parts = &any};
    uint32_t start = compile(&program, &lead, compile(&program, regex, THE_MATCH));
    return schema_explore(build, &(struct schema_machine){
                                     &program, gather_from(&program, start, true), step, accepts});
}

schema_texts schema_pattern(struct schema_build *build, struct gguf_str pattern,
                            enum schema_reading reading)
{
    struct schema_entry *known =
        schema_enter(&build->patterns[reading], pattern.bytes, pattern.n_bytes);
    if (!known->value)
        known->value = (void *)translate(build, schema_parse_regex(build, pattern, reading));
    return known->value;
}

schema_texts schema_matching(struct schema_build *build, const char *pattern)
{
    return schema_pattern(build, gguf_str_of(pattern), SCHEMA_SURELY);
}
