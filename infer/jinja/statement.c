/* Parsing tags, and the checks that Jinja makes before it renders anything. */
#include "infer/jinja/builtin.h"
#include "infer/jinja/parser.h"

static struct jinja_node *parse_statements(struct jinja_parser *parser);

static void expect_close(struct jinja_parser *parser)
{
    if (parser->token->kind != LEX_CLOSE)
        jinja_fail_expected(parser, "the end of the tag");
    parser->token++;
}

/* From the end of one tag to just within the first that ends or divides a block. */
static struct jinja_node *parse_body(struct jinja_parser *parser)
{
    jinja_accept(parser, ":");
    expect_close(parser);
    return parse_statements(parser);
}

static void expect_end(struct jinja_parser *parser, const struct jinja_node *block, const char *tag)
{
    if (jinja_accept(parser, tag))
        return;
    struct gguf_error wanted;
    gguf_error_set(&wanted, "'%s', for the block on line %d,", tag, block->line);
    jinja_fail_expected(parser, wanted.message);
}

static struct jinja_node *parse_block(struct jinja_parser *parser, struct jinja_node *block,
                                      const char *end_tag)
{
    block->body = parse_body(parser);
    expect_end(parser, block, end_tag);
    return block;
}

static void check_target(struct jinja_parser *parser, const struct jinja_node *target)
{
    if (target->kind != NODE_NAME && target->kind != NODE_TUPLE)
        jinja_fail(parser->run, "only names can be assigned to");
    for (const struct jinja_node *part = target->list; part; part = part->next)
        check_target(parser, part);
}

static struct jinja_node *parse_target(struct jinja_parser *parser)
{
    struct jinja_node *target = jinja_parse_primary(parser);
    check_target(parser, target);
    return target;
}

static struct jinja_node *parse_set_target(struct jinja_parser *parser)
{
    struct jinja_node *target = parse_target(parser);
    if (target->kind != NODE_NAME || !jinja_accept(parser, "."))
        return target;
    struct jinja_node *node = jinja_node_new(parser, NODE_ATTRIBUTE);
    node->left = target;
    node->name = jinja_expect_name(parser);
    return node;
}

static struct jinja_node *parse_if(struct jinja_parser *parser)
{
    struct jinja_node *first = NULL, **place = &first;
    do {
        struct jinja_node *node = *place = jinja_node_new(parser, NODE_IF);
        node->condition = jinja_parse_tuple(parser, jinja_parse_or);
        node->body = parse_body(parser);
        place = &node->otherwise;
    } while (jinja_accept(parser, "elif"));
    if (jinja_accept(parser, "else"))
        *place = parse_body(parser);
    expect_end(parser, first, "endif");
    return first;
}

static struct jinja_node *parse_for(struct jinja_parser *parser)
{
    struct jinja_node *node = jinja_node_new(parser, NODE_FOR);
    node->left = jinja_parse_tuple(parser, parse_target);
    jinja_expect(parser, "in");
    node->right = jinja_parse_tuple(parser, jinja_parse_or);
    if (jinja_accept(parser, "if"))
        node->condition = jinja_parse_expression(parser);
    if (jinja_accept(parser, "recursive"))
        node->flags = IS_RECURSIVE;
    node->body = parse_body(parser);
    if (jinja_accept(parser, "else"))
        node->otherwise = parse_body(parser);
    expect_end(parser, node, "endfor");
    return node;
}

/* A block's output, through the filters that its tag lists. */
static struct jinja_node *parse_capture(struct jinja_parser *parser, bool has_filter,
                                        const char *end_tag)
{
    struct jinja_node *capture = jinja_node_new(parser, NODE_CAPTURE), *node = capture;
    for (; has_filter; has_filter = jinja_accept(parser, "|"))
        node = jinja_parse_filter(parser, node);
    parse_block(parser, capture, end_tag);
    return node;
}

static struct jinja_node *parse_set(struct jinja_parser *parser)
{
    struct jinja_node *node = jinja_node_new(parser, NODE_SET);
    node->left = jinja_parse_tuple(parser, parse_set_target);
    node->right = jinja_accept(parser, "=")
                      ? jinja_parse_tuple(parser, jinja_parse_expression)
                      : parse_capture(parser, jinja_accept(parser, "|"), "endset");
    return node;
}

static struct jinja_node *output_of(struct jinja_parser *parser, struct jinja_node *expression)
{
    struct jinja_node *node = jinja_node_new(parser, NODE_OUTPUT);
    node->right = expression;
    return node;
}

static struct jinja_node *parse_output(struct jinja_parser *parser)
{
    return output_of(parser, jinja_parse_tuple(parser, jinja_parse_expression));
}

static struct jinja_node *parse_filter_block(struct jinja_parser *parser)
{
    return output_of(parser, parse_capture(parser, true, "endfilter"));
}

/* After the opening parenthesis. */
static void parse_parameters(struct jinja_parser *parser, struct jinja_node *macro)
{
    struct jinja_node **end = &macro->list;
    for (bool needs_default = false; !jinja_accept(parser, ")");) {
        if (macro->list)
            jinja_expect(parser, ",");
        struct jinja_node *node = jinja_node_new(parser, NODE_KEYWORD);
        node->name = jinja_expect_name(parser);
        if (jinja_accept(parser, "="))
            node->right = jinja_parse_expression(parser);
        else if (needs_default)
            jinja_fail(parser->run, "the parameter %s needs a default, as the one before has",
                       jinja_quote(parser->run, node->name));
        needs_default = node->right != NULL;
        end = jinja_link(end, node);
    }
}

static struct jinja_node *parse_macro_body(struct jinja_parser *parser, struct jinja_node *macro,
                                           const char *end_tag)
{
    unsigned outside = parser->mentioned;
    parser->mentioned = 0;
    parse_block(parser, macro, end_tag);
    macro->flags = parser->mentioned;
    parser->mentioned |= outside;
    return macro;
}

static struct jinja_node *parse_macro(struct jinja_parser *parser)
{
    struct jinja_node *node = jinja_node_new(parser, NODE_SET);
    node->left = jinja_node_new(parser, NODE_NAME);
    node->right = jinja_node_new(parser, NODE_MACRO);
    node->left->name = node->right->name = jinja_expect_name(parser);
    jinja_expect(parser, "(");
    parse_parameters(parser, node->right);
    parse_macro_body(parser, node->right, "endmacro");
    return node;
}

/* The block becomes a macro, which is passed as the keyword argument `caller`. */
static struct jinja_node *parse_call(struct jinja_parser *parser)
{
    struct jinja_node *caller = jinja_node_new(parser, NODE_KEYWORD);
    caller->right = jinja_node_new(parser, NODE_MACRO);
    caller->name = caller->right->name = jinja_literal(parser->run, "caller").text;
    if (jinja_accept(parser, "("))
        parse_parameters(parser, caller->right);
    struct jinja_node *call = jinja_parse_expression(parser);
    if (call->kind != NODE_CALL)
        jinja_fail(parser->run, "the tag 'call' needs a call");
    caller->next = call->list;
    call->list = caller;
    parse_macro_body(parser, caller->right, "endcall");
    return output_of(parser, call);
}

static struct jinja_node *parse_with(struct jinja_parser *parser)
{
    struct jinja_node *node = jinja_node_new(parser, NODE_WITH), **end = &node->list;
    while (parser->token->kind != LEX_CLOSE) {
        if (node->list)
            jinja_expect(parser, ",");
        struct jinja_node *set = jinja_node_new(parser, NODE_SET);
        set->left = jinja_parse_tuple(parser, parse_target);
        jinja_expect(parser, "=");
        set->right = jinja_parse_expression(parser);
        end = jinja_link(end, set);
    }
    return parse_block(parser, node, "endwith");
}

/* transformers marks the assistant's words with it for training, by calling it as a macro. */
static struct jinja_node *parse_generation(struct jinja_parser *parser)
{
    struct jinja_node *call = jinja_node_new(parser, NODE_CALL);
    call->left = parse_macro_body(parser, jinja_node_new(parser, NODE_MACRO), "endgeneration");
    return output_of(parser, call);
}

static struct jinja_node *parse_break(struct jinja_parser *parser)
{
    return jinja_node_new(parser, NODE_BREAK);
}

static struct jinja_node *parse_continue(struct jinja_parser *parser)
{
    return jinja_node_new(parser, NODE_CONTINUE);
}

static struct jinja_node *parse_tag(struct jinja_parser *parser)
{
    static const struct {
        const char *name;
        jinja_rule *parse;
    } tags[] = {
        {"if", parse_if},       {"for", parse_for},
        {"set", parse_set},     {"macro", parse_macro},
        {"call", parse_call},   {"filter", parse_filter_block},
        {"with", parse_with},   {"generation", parse_generation},
        {"break", parse_break}, {"continue", parse_continue},
    };
    for (size_t i = 0; i < GGUF_COUNT(tags); i++)
        if (jinja_accept(parser, tags[i].name))
            return tags[i].parse(parser);
    jinja_fail(parser->run, "the tag %s is unknown or not supported in chat templates",
               jinja_quote(parser->run, jinja_expect_name(parser)));
}

static bool ends_block(const struct jinja_token *token)
{
    return jinja_token_is(token, "else") || jinja_token_is(token, "elif") ||
           (token->kind == LEX_NAME && jinja_has_at(token->source, 0, "end"));
}

static struct jinja_node *parse_statements(struct jinja_parser *parser)
{
    struct jinja_node *first = NULL, **end = &first;
    jinja_enter(parser->run);
    while (parser->token->kind != LEX_END) {
        const struct jinja_token *token = parser->token++;
        if (token->kind == LEX_DATA) {
            struct jinja_node *data = jinja_node_new(parser, NODE_CONSTANT);
            data->value = jinja_string(token->source);
            end = jinja_link(end, output_of(parser, data));
            continue;
        }
        if (token->kind == LEX_OPEN_TAG && ends_block(parser->token))
            break;
        end =
            jinja_link(end, token->kind == LEX_OPEN_TAG ? parse_tag(parser) : parse_output(parser));
        expect_close(parser);
    }
    jinja_leave(parser->run);
    return first;
}

/* Jinja lets an unknown filter or test wait until it is reached only directly within an `if`. */
static void check(struct jinja_run *run, const struct jinja_node *node, bool is_in_if,
                  bool is_in_loop)
{
    jinja_enter(run);
    for (; node; node = node->next) {
        enum jinja_node_kind kind = node->kind;
        run->line = node->line;
        if ((kind == NODE_FILTER || kind == NODE_TEST) && !node->builtin && !is_in_if)
            jinja_fail_unknown(run, kind == NODE_TEST, node->name);
        if ((kind == NODE_BREAK || kind == NODE_CONTINUE) && !is_in_loop)
            jinja_fail(run, "'%s' is outside a loop", kind == NODE_BREAK ? "break" : "continue");
        bool is_if = kind == NODE_IF || kind == NODE_CHOICE;
        check(run, node->left, is_in_if, is_in_loop);
        check(run, node->right, is_in_if, is_in_loop);
        check(run, node->list, is_in_if, is_in_loop);
        check(run, node->condition, is_if, is_in_loop);
        check(run, node->body, is_if, kind == NODE_FOR || (is_in_loop && kind != NODE_MACRO));
        check(run, node->otherwise, is_if, is_in_loop && !(node->flags & IS_RECURSIVE));
    }
    jinja_leave(run);
}

const struct jinja_node *jinja_parse(struct jinja_run *run, struct gguf_str source)
{
    struct jinja_parser parser = {.run = run, .token = jinja_lex(run, source)};
    const struct jinja_node *statements = parse_statements(&parser);
    run->line = parser.token->line;
    if (parser.token->kind != LEX_END)
        jinja_fail(run, "%s has no block to belong to", jinja_quote(run, parser.token->source));
    check(run, statements, false, false);
    return statements;
}
