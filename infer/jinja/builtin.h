/* Filters, tests, methods and global functions. Each is a row in a table that ends with {0}. */
#ifndef INFER_JINJA_BUILTIN_H
#define INFER_JINJA_BUILTIN_H

#include "infer/jinja/value.h"

#define JINJA_MAX_PARAMS 4

struct jinja_call {
    jinja_value self;                     /* what is filtered or tested, or has the method */
    jinja_value params[JINJA_MAX_PARAMS]; /* in the row's order; absent where not given */
    jinja_list arguments, keywords;       /* as they were given */
    int variant;
};

typedef jinja_value jinja_function(struct jinja_run *run, const struct jinja_call *call);

struct jinja_builtin {
    const char *name;
    jinja_function *function;
    const char *params; /* such as "old new count?", where ? is optional; "*" takes anything */
    int variant;        /* for rows that share a function */
};

extern const struct jinja_builtin jinja_filters[], jinja_sequence_filters[], jinja_tests[],
    jinja_globals[], jinja_string_methods[], jinja_array_methods[], jinja_list_methods[],
    jinja_dict_methods[], jinja_loop_methods[], jinja_cycler_methods[];

/* NULL if there is none. */
const struct jinja_builtin *jinja_find_filter(jinja_text name);
const struct jinja_builtin *jinja_find_test(jinja_text name);
const struct jinja_builtin *jinja_find_global(jinja_text name);
const struct jinja_builtin *jinja_find_method(enum jinja_kind kind, jinja_text name);
_Noreturn void jinja_fail_unknown(struct jinja_run *run, bool is_test, jinja_text name);

jinja_value jinja_bind(struct jinja_run *run, const struct jinja_builtin *builtin,
                       jinja_value self);
jinja_value jinja_invoke(struct jinja_run *run, const struct jinja_builtin *builtin,
                         jinja_value self, jinja_list arguments, jinja_list keywords);

/* Those that a table in another file lists. The string methods take any `self` as its text. */
jinja_function jinja_tojson, jinja_parse_json, jinja_brace_format, jinja_method_recase,
    jinja_method_strip, jinja_method_replace, jinja_method_justify, jinja_method_has_case;

/* Python's splitlines. */
jinja_list jinja_lines(struct jinja_run *run, jinja_text text, bool keeps_ends);
/* A string as it is, or a number as so many spaces. */
jinja_text jinja_indentation(struct jinja_run *run, jinja_value width);
/* One step of a path such as a.0.b: an integer if it is all digits. */
jinja_value jinja_path_key(jinja_text name);

#endif
