/* The syntax tree. Beside each kind are the fields that it uses. */
#ifndef INFER_JINJA_NODE_H
#define INFER_JINJA_NODE_H

#include "infer/jinja/value.h"

enum jinja_node_kind {
    NODE_CONSTANT,        /* value */
    NODE_NAME,            /* name */
    NODE_LIST,            /* list */
    NODE_TUPLE,           /* list */
    NODE_DICT,            /* list, of keys and values in turn */
    NODE_ATTRIBUTE,       /* left.name */
    NODE_ITEM,            /* left[right] */
    NODE_SLICE,           /* left[list], of three */
    NODE_CALL,            /* left(list) */
    NODE_FILTER,          /* left | name(list); builtin, unless the name is unknown */
    NODE_TEST,            /* left is name(list); likewise */
    NODE_KEYWORD,         /* name=right, as an argument or a parameter, which may lack `right` */
    NODE_SPREAD,          /* *right */
    NODE_SPREAD_KEYWORDS, /* **right */
    NODE_NOT,             /* right */
    NODE_SIGN,            /* op right */
    NODE_AND,             /* left, right */
    NODE_OR,              /* left, right */
    NODE_OPERATOR,        /* left op right */
    NODE_COMPARE,         /* left, then a list of operators without `left` */
    NODE_CHOICE,          /* body if condition else otherwise */
    NODE_CAPTURE,         /* what the statements in `body` put out, as a string */
    NODE_MACRO,           /* name(list), body, flags */

    NODE_OUTPUT, /* right */
    NODE_SET,    /* left = right */
    NODE_IF,     /* condition, body, otherwise */
    NODE_FOR,    /* left in right if condition, body, otherwise, flags */
    NODE_WITH,   /* a list of NODE_SET, body */
    NODE_BREAK,
    NODE_CONTINUE,
};

enum jinja_node_flag {
    /* A macro accepts what its body mentions. */
    TAKES_VARARGS = 1 << 0,
    TAKES_KWARGS = 1 << 1,
    TAKES_CALLER = 1 << 2,
    IS_RECURSIVE = 1 << 3,
};

struct jinja_node {
    enum jinja_node_kind kind;
    enum jinja_operator op;
    int line;
    unsigned flags;
    jinja_text name;
    jinja_value value;
    const struct jinja_builtin *builtin;
    struct jinja_node *left, *right, *list, *condition, *body, *otherwise;
    struct jinja_node *next; /* in a list, or among statements */
};

/* The statements of a template, or NULL if it has none. */
const struct jinja_node *jinja_parse(struct jinja_run *run, struct gguf_str source);

#endif
