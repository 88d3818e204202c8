/* What the parsers of expressions and of statements share. */
#ifndef INFER_JINJA_PARSER_H
#define INFER_JINJA_PARSER_H

#include "infer/jinja/lex.h"
#include "infer/jinja/node.h"

struct jinja_parser {
    struct jinja_run *run;
    const struct jinja_token *token; /* the next one */
    unsigned mentioned;              /* TAKES_ flags, for the macro being parsed */
};

typedef struct jinja_node *jinja_rule(struct jinja_parser *parser);

/* `word` is a name or a sign. */
bool jinja_token_is(const struct jinja_token *token, const char *word);
bool jinja_accept(struct jinja_parser *parser, const char *word);
void jinja_expect(struct jinja_parser *parser, const char *word);
jinja_text jinja_expect_name(struct jinja_parser *parser);
_Noreturn void jinja_fail_expected(struct jinja_parser *parser, const char *wanted);
struct jinja_node *jinja_node_new(struct jinja_parser *parser, enum jinja_node_kind kind);

/* Put `node` at the end of a list, and return the new end. */
static inline struct jinja_node **jinja_link(struct jinja_node **end, struct jinja_node *node)
{
    *end = node;
    return &node->next;
}

jinja_rule jinja_parse_primary;
jinja_rule jinja_parse_or; /* an expression that is not a conditional */
jinja_rule jinja_parse_expression;
/* One element, or with commas a tuple of them. */
struct jinja_node *jinja_parse_tuple(struct jinja_parser *parser, jinja_rule *element);
/* After the bar. */
struct jinja_node *jinja_parse_filter(struct jinja_parser *parser, struct jinja_node *subject);

#endif
