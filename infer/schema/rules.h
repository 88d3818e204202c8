/* A compiled schema, as the matcher follows it. Whatever is in it can be completed. */
#ifndef INFER_SCHEMA_RULES_H
#define INFER_SCHEMA_RULES_H

#include "infer/schema/texts.h"

enum schema_kind {
    SCHEMA_WORD, /* null, true and false */
    SCHEMA_NUMBER,
    SCHEMA_STRING,
    SCHEMA_ARRAY,
    SCHEMA_OBJECT,
    SCHEMA_N_KINDS
};

/* What may stand in one place: whatever fits one of the rules. */
struct schema_value {
    struct schema_rule **rules;
    uint32_t n_rules;
    bool is_possible;
};

struct schema_member {
    struct schema_value *key, *value; /* the key has one rule */
    bool is_required;
    uint32_t n_required_after;
};

struct schema_rule {
    enum schema_kind kind;
    bool is_possible;
    bool is_distinct; /* a scalar that must differ from the earlier ones in its array or object */
    schema_texts texts;
    uint32_t min, max; /* items, members, or for a scalar at most so many characters */

    struct schema_value **items; /* the last stands for all that follow */
    uint32_t n_items;

    /* First those with one name each, in order. Then those for whole sets of other names. */
    struct schema_member *members;
    uint32_t n_named, n_members;
    uint32_t n_required, n_other_names;
};

const struct schema_value *schema_compile(struct schema_build *build, const json_t *schema,
                                          bool is_gemma);

#endif
