/* The algebra of schemas. What a schema allows is a set of shapes, each of one kind and with no
 * choices left at its top. The items and properties of a shape are demands: lists of schemas that
 * must hold or fail, which are read only when needed, so that they may recur. */
#ifndef INFER_SCHEMA_SHAPE_H
#define INFER_SCHEMA_SHAPE_H

#include "infer/schema/rules.h"

struct schema_set {
    struct schema_shape **shapes;
    uint32_t n;
};

enum {
    SCHEMA_NEGATED = 1,
    SCHEMA_CONSTANT = 2 /* the JSON is the value itself, and no schema */
};

struct schema_term {
    const json_t *json;
    size_t flags;
};

/* There is one for each list of terms, so pointers can be compared. */
struct schema_demand {
    const struct schema_term *terms;
    size_t n_terms;
    bool is_read;
    struct schema_set set;
    size_t level;               /* in the reader's path, while it is read */
    struct schema_value *value; /* for rules.c */
};

struct schema_property {
    struct gguf_str name;
    struct schema_demand *demand;
    bool is_required;
    bool is_listed; /* in `properties`, which gives the order */
};

/* Holds for all the properties with these names, listed or not. */
struct schema_clause {
    schema_texts names;
    struct schema_demand *demand;
};

struct schema_shape {
    enum schema_kind kind;
    schema_texts texts; /* of a word, a number or a string */
    uint32_t min, max;  /* items or properties; for a string, only max: characters */

    struct schema_demand **prefix, *rest;
    uint32_t n_prefix;
    struct schema_place unique; /* of uniqueItems, if the items must differ */

    struct schema_property *properties;
    struct schema_clause *clauses;
    uint32_t n_properties, n_clauses;

    /* A keyword that the shape leaves out. It is refused if the shape turns out to matter. */
    struct schema_place omitted;
    bool is_omitted_negated;
    struct schema_rule *rule; /* for rules.c */
};

/* Reads one document. */
struct schema_reader {
    struct schema_build *build;
    struct schema_map demands;
    struct schema_demand *anything, *nothing;
    struct schema_shape *whole[SCHEMA_N_KINDS]; /* all values of each kind */
    struct schema_demand *path[SCHEMA_MAX_DEPTH];
    size_t depth, n_probes;
    int draft;                 /* 3 to 7, or more for the later ones */
    struct schema_map bases;   /* of each schema with a $ref */
    struct schema_name *names; /* that $id and $anchor give */
};

/* shape.c */
void schema_reader_start(struct schema_reader *reader, struct schema_build *build);
struct schema_demand *schema_demand(struct schema_reader *reader, const json_t *json, size_t flags);
struct schema_demand *schema_join(struct schema_reader *reader, struct schema_demand *a,
                                  struct schema_demand *b);
struct schema_set schema_read(struct schema_reader *reader, struct schema_demand *demand);
/* With the clauses that apply to it. */
struct schema_demand *schema_demand_of_property(struct schema_reader *reader,
                                                const struct schema_shape *shape, size_t index);

/* A shape that allows its whole kind, to be narrowed and then added. */
struct schema_shape *schema_new_shape(struct schema_reader *reader, enum schema_kind kind);
void schema_add(struct schema_reader *reader, struct schema_set *set, struct schema_shape *shape);
void schema_add_all(struct schema_reader *reader, struct schema_set *set, struct schema_set more);
void schema_add_texts(struct schema_reader *reader, struct schema_set *set, enum schema_kind kind,
                      schema_texts texts);
void schema_add_counted(struct schema_reader *reader, struct schema_set *set, enum schema_kind kind,
                        uint32_t min, uint32_t max);
/* Add the whole of each kind that has its bit in `kinds`. */
void schema_add_kinds(struct schema_reader *reader, struct schema_set *set, unsigned kinds);
#define SCHEMA_ALL_KINDS ((1u << SCHEMA_N_KINDS) - 1)
/* Objects that have this property, and its value fits; or that lack it, if `demand` is NULL. */
void schema_add_having(struct schema_reader *reader, struct schema_set *set, struct gguf_str name,
                       struct schema_demand *demand);
struct schema_set schema_intersect(struct schema_reader *reader, struct schema_set a,
                                   struct schema_set b);
/* The texts of one kind in the set, with any bound on their length built in. */
schema_texts schema_texts_in(struct schema_reader *reader, struct schema_set set,
                             enum schema_kind kind);
void schema_refuse_omission(struct schema_build *build, const struct schema_shape *shape);
/* Whether a short look proves that no value has this shape. */
bool schema_is_void(struct schema_reader *reader, const struct schema_shape *shape);

/* What the reader of one keyword is given. It returns the values that pass, or those that fail. */
struct schema_keyword {
    struct schema_reader *reader;
    const json_t *schema, *value;
    bool is_negated;
    enum schema_kind kind;   /* that it is about; the set has no others */
    struct schema_set known; /* what the other keywords allow, so far */
    bool is_upper;           /* of a bound */
    const json_t *partner;   /* the value of a keyword beside it that changes its meaning */
};
typedef struct schema_set schema_keyword_reader(const struct schema_keyword *keyword);

/* keywords.c */
struct schema_set schema_read_keywords(struct schema_reader *reader, const json_t *schema,
                                       bool is_negated);
/* Fails unless `is_right`. */
void schema_expect(const struct schema_keyword *keyword, bool is_right, const char *what);
/* For a schema within the keyword's value. */
struct schema_demand *schema_inner(const struct schema_keyword *keyword, const json_t *schema,
                                   bool is_negated);
/* The keyword's whole kind: as passing, and as not enforced. */
schema_keyword_reader schema_pass, schema_omit;

/* scalars.c */
schema_keyword_reader schema_read_type, schema_read_enum, schema_read_const, schema_read_bound,
    schema_read_exclusive_bound, schema_read_multiple, schema_read_count, schema_read_pattern,
    schema_read_format;
struct schema_set schema_read_constant(struct schema_reader *reader, const json_t *value,
                                       bool is_negated);

/* containers.c */
schema_keyword_reader schema_read_items, schema_read_prefix_items, schema_read_additional_items,
    schema_read_unique, schema_read_properties, schema_read_required,
    schema_read_pattern_properties, schema_read_additional_properties, schema_read_property_names,
    schema_read_dependencies;
/* Arrays whose first items fit the list's, which are schemas or constants; or where one fails. */
struct schema_set schema_read_tuple(struct schema_reader *reader, const json_t *list, size_t flags);

/* logic.c */
schema_keyword_reader schema_read_all_of, schema_read_any_of, schema_read_one_of, schema_read_not,
    schema_read_if;

/* references.c */
void schema_survey(struct schema_reader *reader);
schema_keyword_reader schema_read_reference;

#endif
