/* Parsing expressions by recursive descent. Each level of precedence is a function that takes its
 * operands from the next tighter one, and the file goes from the tightest to the loosest. */
#include "infer/jinja/builtin.h"
#include "infer/jinja/parser.h"

bool jinja_token_is(const struct jinja_token *token, const char *word)
{
    return (token->kind == LEX_NAME || token->kind == LEX_SIGN) &&
           jinja_text_is(token->source, word);
}

bool jinja_accept(struct jinja_parser *parser, const char *word)
{
    parser->run->line = parser->token->line;
    bool is_next = jinja_token_is(parser->token, word);
    parser->token += is_next;
    return is_next;
}

void jinja_fail_expected(struct jinja_parser *parser, const char *wanted)
{
    const struct jinja_token *token = parser->token;
    parser->run->line = token->line;
    jinja_fail(parser->run, "expected %s but found %s", wanted,
               token->kind == LEX_END ? "the end of the template"
                                      : jinja_quote(parser->run, token->source));
}

void jinja_expect(struct jinja_parser *parser, const char *word)
{
    if (!jinja_accept(parser, word))
        jinja_fail_expected(parser, gguf_quote(gguf_str_of(word)).text);
}

jinja_text jinja_expect_name(struct jinja_parser *parser)
{
    if (parser->token->kind != LEX_NAME)
        jinja_fail_expected(parser, "a name");
    return parser->token++->source;
}

struct jinja_node *jinja_node_new(struct jinja_parser *parser, enum jinja_node_kind kind)
{
    struct jinja_node *node = JINJA_NEW(parser->run, struct jinja_node);
    node->kind = kind;
    node->line = parser->token->line;
    return node;
}

static struct jinja_node *new_constant(struct jinja_parser *parser, jinja_value value)
{
    struct jinja_node *node = jinja_node_new(parser, NODE_CONSTANT);
    node->value = value;
    return node;
}

static struct jinja_node *wrap(struct jinja_parser *parser, enum jinja_node_kind kind,
                               struct jinja_node *left)
{
    struct jinja_node *node = jinja_node_new(parser, kind);
    node->left = left;
    return node;
}

/* Whether another element comes before `closing`, taking the comma or the closing sign. */
static bool has_element(struct jinja_parser *parser, const char *closing, bool is_first)
{
    if (is_first || jinja_accept(parser, ","))
        return !jinja_accept(parser, closing);
    jinja_expect(parser, closing);
    return false;
}

static struct jinja_node *parse_name(struct jinja_parser *parser)
{
    if (jinja_accept(parser, "true") || jinja_accept(parser, "True"))
        return new_constant(parser, jinja_bool(true));
    if (jinja_accept(parser, "false") || jinja_accept(parser, "False"))
        return new_constant(parser, jinja_bool(false));
    if (jinja_accept(parser, "none") || jinja_accept(parser, "None"))
        return new_constant(parser, jinja_none());
    struct jinja_node *node = jinja_node_new(parser, NODE_NAME);
    node->name = jinja_expect_name(parser);
    parser->mentioned |= (jinja_text_is(node->name, "varargs") ? TAKES_VARARGS : 0) |
                         (jinja_text_is(node->name, "kwargs") ? TAKES_KWARGS : 0) |
                         (jinja_text_is(node->name, "caller") ? TAKES_CALLER : 0);
    return node;
}

static struct jinja_node *parse_constant(struct jinja_parser *parser)
{
    struct jinja_node *node = new_constant(parser, parser->token->value);
    if (parser->token++->value.kind != JINJA_STRING)
        return node;
    /* Adjacent strings are one. The builder is dropped, so that no rendering can add to it. */
    for (; parser->token->value.kind == JINJA_STRING; parser->token++)
        node->value = jinja_operate(parser->run, JINJA_ADD, node->value, parser->token->value);
    node->value = jinja_string(node->value.text);
    return node;
}

static struct jinja_node *parse_collection(struct jinja_parser *parser, enum jinja_node_kind kind,
                                           const char *closing)
{
    struct jinja_node *node = jinja_node_new(parser, kind), **end = &node->list;
    while (has_element(parser, closing, end == &node->list)) {
        end = jinja_link(end, jinja_parse_expression(parser));
        if (kind == NODE_DICT) {
            jinja_expect(parser, ":");
            end = jinja_link(end, jinja_parse_expression(parser));
        }
    }
    return node;
}

struct jinja_node *jinja_parse_primary(struct jinja_parser *parser)
{
    if (parser->token->kind == LEX_NAME)
        return parse_name(parser);
    if (parser->token->kind == LEX_CONSTANT)
        return parse_constant(parser);
    if (jinja_accept(parser, "["))
        return parse_collection(parser, NODE_LIST, "]");
    if (jinja_accept(parser, "{"))
        return parse_collection(parser, NODE_DICT, "}");
    if (!jinja_accept(parser, "("))
        jinja_fail_expected(parser, "an expression");
    if (jinja_accept(parser, ")"))
        return jinja_node_new(parser, NODE_TUPLE);
    struct jinja_node *node = jinja_parse_tuple(parser, jinja_parse_expression);
    jinja_expect(parser, ")");
    return node;
}

/* After the opening parenthesis. */
static struct jinja_node *parse_arguments(struct jinja_parser *parser, struct jinja_node *call)
{
    struct jinja_node **end = &call->list;
    for (bool is_past_positions = false; has_element(parser, ")", !call->list);) {
        struct jinja_node *node = NULL;
        if (jinja_accept(parser, "*")) {
            node = jinja_node_new(parser, NODE_SPREAD);
        } else if (jinja_accept(parser, "**")) {
            node = jinja_node_new(parser, NODE_SPREAD_KEYWORDS);
        } else if (parser->token->kind == LEX_NAME && jinja_token_is(parser->token + 1, "=")) {
            node = jinja_node_new(parser, NODE_KEYWORD);
            node->name = jinja_expect_name(parser);
            parser->token++;
        } else if (is_past_positions) {
            jinja_fail_expected(parser, "a keyword argument");
        }
        struct jinja_node *value = jinja_parse_expression(parser);
        if (node)
            node->right = value;
        is_past_positions = node != NULL;
        end = jinja_link(end, node ? node : value);
    }
    return call;
}

static struct jinja_node *parse_bound(struct jinja_parser *parser)
{
    if (jinja_token_is(parser->token, ":") || jinja_token_is(parser->token, "]"))
        return new_constant(parser, jinja_none());
    return jinja_parse_expression(parser);
}

/* After the opening bracket. */
static struct jinja_node *parse_subscript(struct jinja_parser *parser, struct jinja_node *subject)
{
    struct jinja_node *node = wrap(parser, NODE_ITEM, subject);
    struct jinja_node *first = jinja_parse_tuple(parser, parse_bound);
    if (jinja_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        struct jinja_node **end = jinja_link(jinja_link(&node->list, first), parse_bound(parser));
        *end = jinja_accept(parser, ":") ? parse_bound(parser) : new_constant(parser, jinja_none());
    } else {
        node->right = first;
    }
    jinja_expect(parser, "]");
    return node;
}

static struct jinja_node *parse_postfix(struct jinja_parser *parser, struct jinja_node *node)
{
    for (;;) {
        if (jinja_accept(parser, "[")) {
            node = parse_subscript(parser, node);
        } else if (jinja_accept(parser, "(")) {
            node = parse_arguments(parser, wrap(parser, NODE_CALL, node));
        } else if (!jinja_accept(parser, ".")) {
            return node;
        } else if (parser->token->value.kind == JINJA_INT) {
            node = wrap(parser, NODE_ITEM, node);
            node->right = parse_constant(parser);
        } else {
            node = wrap(parser, NODE_ATTRIBUTE, node);
            node->name = jinja_expect_name(parser);
        }
    }
}

struct jinja_node *jinja_parse_filter(struct jinja_parser *parser, struct jinja_node *subject)
{
    struct jinja_node *node = wrap(parser, NODE_FILTER, subject);
    node->name = jinja_expect_name(parser);
    node->builtin = jinja_find_filter(node->name);
    return jinja_accept(parser, "(") ? parse_arguments(parser, node) : node;
}

static struct jinja_node *negated(struct jinja_parser *parser, struct jinja_node *operand)
{
    struct jinja_node *node = jinja_node_new(parser, NODE_NOT);
    node->right = operand;
    return node;
}

static bool starts_bare_argument(const struct jinja_token *token)
{
    if (token->kind == LEX_NAME)
        return !jinja_token_is(token, "else") && !jinja_token_is(token, "or") &&
               !jinja_token_is(token, "and");
    return token->kind == LEX_CONSTANT || jinja_token_is(token, "[") || jinja_token_is(token, "{");
}

static struct jinja_node *parse_test(struct jinja_parser *parser, struct jinja_node *subject)
{
    bool is_negated = jinja_accept(parser, "not");
    struct jinja_node *node = wrap(parser, NODE_TEST, subject);
    node->name = jinja_expect_name(parser);
    node->builtin = jinja_find_test(node->name);
    if (jinja_token_is(parser->token, "is"))
        jinja_fail(parser->run, "tests cannot be chained with 'is'");
    if (jinja_accept(parser, "("))
        parse_arguments(parser, node);
    else if (starts_bare_argument(parser->token))
        node->list = parse_postfix(parser, jinja_parse_primary(parser));
    return is_negated ? negated(parser, node) : node;
}

static struct jinja_node *parse_signed(struct jinja_parser *parser)
{
    bool is_minus = jinja_accept(parser, "-");
    if (!is_minus && !jinja_accept(parser, "+"))
        return parse_postfix(parser, jinja_parse_primary(parser));
    struct jinja_node *node = jinja_node_new(parser, NODE_SIGN);
    node->op = is_minus ? JINJA_SUBTRACT : JINJA_ADD;
    jinja_enter(parser->run);
    node->right = parse_signed(parser);
    jinja_leave(parser->run);
    return node;
}

static struct jinja_node *parse_filtered(struct jinja_parser *parser)
{
    for (struct jinja_node *node = parse_signed(parser);;) {
        if (jinja_accept(parser, "|"))
            node = jinja_parse_filter(parser, node);
        else if (jinja_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (jinja_accept(parser, "("))
            node = parse_arguments(parser, wrap(parser, NODE_CALL, node));
        else
            return node;
    }
}

/* A node for the next token if it is one of these operators, or NULL. */
static struct jinja_node *accept_operator(struct jinja_parser *parser, enum jinja_operator first,
                                          enum jinja_operator last)
{
    for (enum jinja_operator op = first; op <= last; op++) {
        if (op == JINJA_NOT_IN && jinja_accept(parser, "not"))
            jinja_expect(parser, "in");
        else if (!jinja_accept(parser, jinja_operator_signs[op]))
            continue;
        struct jinja_node *node = jinja_node_new(parser, NODE_OPERATOR);
        node->op = op;
        return node;
    }
    return NULL;
}

/* In Jinja all of these group from the left, ** included. */
static struct jinja_node *parse_arithmetic(struct jinja_parser *parser, size_t level)
{
    static const enum jinja_operator levels[][2] = {{JINJA_ADD, JINJA_SUBTRACT},
                                                    {JINJA_CONCATENATE, JINJA_CONCATENATE},
                                                    {JINJA_MULTIPLY, JINJA_MODULO},
                                                    {JINJA_POWER, JINJA_POWER}};
    if (level == GGUF_COUNT(levels))
        return parse_filtered(parser);
    jinja_enter(parser->run);
    struct jinja_node *left = parse_arithmetic(parser, level + 1), *node;
    for (; (node = accept_operator(parser, levels[level][0], levels[level][1])); left = node) {
        node->left = left;
        node->right = parse_arithmetic(parser, level + 1);
    }
    jinja_leave(parser->run);
    return left;
}

static struct jinja_node *parse_comparison(struct jinja_parser *parser)
{
    struct jinja_node *left = parse_arithmetic(parser, 0), *list = NULL, **end = &list;
    for (struct jinja_node *link; (link = accept_operator(parser, JINJA_EQUAL, JINJA_NOT_IN));) {
        link->right = parse_arithmetic(parser, 0);
        end = jinja_link(end, link);
    }
    if (!list)
        return left;
    struct jinja_node *node = wrap(parser, NODE_COMPARE, left);
    node->list = list;
    return node;
}

static struct jinja_node *parse_not(struct jinja_parser *parser)
{
    jinja_enter(parser->run);
    struct jinja_node *node =
        jinja_accept(parser, "not") ? negated(parser, parse_not(parser)) : parse_comparison(parser);
    jinja_leave(parser->run);
    return node;
}

static struct jinja_node *parse_logic(struct jinja_parser *parser, const char *word,
                                      enum jinja_node_kind kind, jinja_rule *operand)
{
    struct jinja_node *node = operand(parser);
    while (jinja_accept(parser, word)) {
        node = wrap(parser, kind, node);
        node->right = operand(parser);
    }
    return node;
}

static struct jinja_node *parse_and(struct jinja_parser *parser)
{
    return parse_logic(parser, "and", NODE_AND, parse_not);
}

struct jinja_node *jinja_parse_or(struct jinja_parser *parser)
{
    return parse_logic(parser, "or", NODE_OR, parse_and);
}

struct jinja_node *jinja_parse_expression(struct jinja_parser *parser)
{
    jinja_enter(parser->run);
    struct jinja_node *node = jinja_parse_or(parser);
    while (jinja_accept(parser, "if")) {
        struct jinja_node *choice = jinja_node_new(parser, NODE_CHOICE);
        choice->body = node;
        choice->condition = jinja_parse_or(parser);
        if (jinja_accept(parser, "else"))
            choice->otherwise = jinja_parse_expression(parser);
        node = choice;
    }
    jinja_leave(parser->run);
    return node;
}

struct jinja_node *jinja_parse_tuple(struct jinja_parser *parser, jinja_rule *element)
{
    jinja_enter(parser->run);
    struct jinja_node *node = element(parser);
    if (jinja_token_is(parser->token, ",")) {
        struct jinja_node *tuple = jinja_node_new(parser, NODE_TUPLE);
        struct jinja_node **end = jinja_link(&tuple->list, node);
        while (jinja_accept(parser, ",") && parser->token->kind != LEX_CLOSE &&
               !jinja_token_is(parser->token, ")"))
            end = jinja_link(end, element(parser));
        node = tuple;
    }
    jinja_leave(parser->run);
    return node;
}
