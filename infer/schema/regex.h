/* The syntax tree of a pattern. */
#ifndef INFER_SCHEMA_REGEX_H
#define INFER_SCHEMA_REGEX_H

#include "infer/schema/texts.h"

/* Ranges of code points, in order and apart. The edges' targets are 0. */
struct schema_class {
    struct schema_edge *ranges;
    uint32_t n_ranges;
};

struct schema_regex {
    enum {
        REGEX_CLASS,
        REGEX_SEQUENCE, /* of the parts, the last first */
        REGEX_CHOICE,
        REGEX_REPEAT,
        REGEX_START,
        REGEX_AHEAD,
        REGEX_NOT_AHEAD,
    } type;
    struct schema_class class;
    uint32_t min, max;
    struct schema_regex *parts, *next;
};

/* In the scratch arena. */
const struct schema_regex *schema_parse_regex(struct schema_build *build, struct gguf_str pattern,
                                              enum schema_reading reading);

#endif
