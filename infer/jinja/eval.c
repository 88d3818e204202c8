/* The interpreter, which walks the tree: an expression gives a value, and a statement appends to
 * run->out. Each node sets the line for messages after its operands have run, since they set it
 * too. */
#include "infer/jinja/eval.h"

#include "infer/jinja/builtin.h"
#include "infer/jinja/template.h"

static jinja_value evaluate_collection(struct jinja_run *run, struct jinja_scope *scope,
                                       const struct jinja_node *node)
{
    struct jinja_collector items = {0};
    for (const struct jinja_node *part = node->list; part; part = part->next) {
        jinja_value value = jinja_evaluate(run, scope, part);
        if (node->kind == NODE_DICT) {
            part = part->next;
            jinja_dict_set(run, &items, value, jinja_evaluate(run, scope, part));
        } else {
            jinja_collect(run, &items, value);
        }
    }
    return jinja_sequence(run,
                          node->kind == NODE_DICT    ? JINJA_DICT
                          : node->kind == NODE_TUPLE ? JINJA_TUPLE
                                                     : JINJA_LIST,
                          jinja_collected(&items));
}

static void add_keyword(struct jinja_run *run, struct jinja_collector *keywords, jinja_value name,
                        jinja_value value)
{
    jinja_text text = jinja_need_text(run, name);
    if (jinja_dict_find(run, jinja_collected(keywords), name))
        jinja_fail(run, "the argument %s is given twice", jinja_quote(run, text));
    jinja_dict_set(run, keywords, name, value);
}

static void add_argument(struct jinja_run *run, struct jinja_scope *scope,
                         const struct jinja_node *node, struct jinja_collector *arguments,
                         struct jinja_collector *keywords)
{
    if (node->kind < NODE_KEYWORD || node->kind > NODE_SPREAD_KEYWORDS) {
        jinja_collect(run, arguments, jinja_evaluate(run, scope, node));
        return;
    }
    jinja_value value = jinja_evaluate(run, scope, node->right);
    if (node->kind == NODE_KEYWORD) {
        add_keyword(run, keywords, jinja_string(node->name), value);
    } else if (node->kind == NODE_SPREAD) {
        jinja_list items = jinja_iterate(run, value);
        for (size_t i = 0; i < items.length; i++)
            jinja_collect(run, arguments, items.items[i]);
    } else if (value.kind == JINJA_DICT) {
        for (size_t i = 0; i < value.list->length; i += 2)
            add_keyword(run, keywords, value.list->items[i], value.list->items[i + 1]);
    } else {
        jinja_fail_type(run, "take keyword arguments from", value);
    }
}

/* A call of `subject`, or a filter or test on it. */
static jinja_value evaluate_call(struct jinja_run *run, struct jinja_scope *scope,
                                 const struct jinja_node *node, jinja_value subject)
{
    struct jinja_collector given = {0}, named = {0};
    for (const struct jinja_node *part = node->list; part; part = part->next)
        add_argument(run, scope, part, &given, &named);
    jinja_list arguments = jinja_collected(&given), keywords = jinja_collected(&named);
    run->line = node->line;
    if (node->kind != NODE_CALL && !node->builtin)
        jinja_fail_unknown(run, node->kind == NODE_TEST, node->name);
    if (node->kind != NODE_CALL)
        return jinja_invoke(run, node->builtin, subject, arguments, keywords);
    if (subject.kind == JINJA_MACRO)
        return jinja_call_macro(run, subject, arguments, keywords);
    if (subject.kind == JINJA_LOOP)
        return jinja_recurse(run, subject.loop, arguments);
    if (subject.kind != JINJA_FUNCTION)
        jinja_fail_type(run, "call", subject);
    return jinja_invoke(run, subject.function.builtin, *subject.function.self, arguments, keywords);
}

static jinja_value evaluate_comparison(struct jinja_run *run, struct jinja_scope *scope,
                                       const struct jinja_node *link, jinja_value left)
{
    for (; link; link = link->next) {
        jinja_value right = jinja_evaluate(run, scope, link->right);
        run->line = link->line;
        if (!jinja_operate(run, link->op, left, right).integer)
            return jinja_bool(false);
        left = right;
    }
    return jinja_bool(true);
}

/* The kinds that start by evaluating `left`. */
static jinja_value evaluate_on(struct jinja_run *run, struct jinja_scope *scope,
                               const struct jinja_node *node, jinja_value left)
{
    if (run->flow != JINJA_GO_ON)
        return left; /* a block that was left early is not filtered */
    if (node->kind == NODE_AND || node->kind == NODE_OR)
        return jinja_is_true(left) == (node->kind == NODE_OR)
                   ? left
                   : jinja_evaluate(run, scope, node->right);
    if (node->kind == NODE_COMPARE)
        return evaluate_comparison(run, scope, node->list, left);
    if (node->kind == NODE_CALL || node->kind == NODE_FILTER || node->kind == NODE_TEST)
        return evaluate_call(run, scope, node, left);
    jinja_value operands[3] = {0}, *operand = operands;
    for (const struct jinja_node *part = node->right ? node->right : node->list; part;
         part = part->next)
        *operand++ = jinja_evaluate(run, scope, part);
    run->line = node->line;
    if (node->kind == NODE_ATTRIBUTE)
        return jinja_attribute(run, left, node->name);
    if (node->kind == NODE_ITEM)
        return jinja_item(run, left, operands[0]);
    if (node->kind == NODE_SLICE)
        return jinja_slice(run, left, operands[0], operands[1], operands[2]);
    return jinja_operate(run, node->op, left, operands[0]);
}

static jinja_value evaluate_sign(struct jinja_run *run, enum jinja_operator op, jinja_value value)
{
    if (!jinja_is_number(value))
        jinja_fail_type(run, "put a sign before", value);
    return jinja_operate(run, JINJA_MULTIPLY, value, jinja_int(op == JINJA_SUBTRACT ? -1 : 1));
}

static jinja_value evaluate_node(struct jinja_run *run, struct jinja_scope *scope,
                                 const struct jinja_node *node)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        return node->value;
    case NODE_NAME:
        return jinja_look_up(run, scope, node->name);
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT:
        return evaluate_collection(run, scope, node);
    case NODE_NOT:
        return jinja_bool(!jinja_is_true(jinja_evaluate(run, scope, node->right)));
    case NODE_SIGN:
        return evaluate_sign(run, node->op, jinja_evaluate(run, scope, node->right));
    case NODE_CHOICE:
        if (jinja_is_true(jinja_evaluate(run, scope, node->condition)))
            return jinja_evaluate(run, scope, node->body);
        return node->otherwise ? jinja_evaluate(run, scope, node->otherwise)
                               : jinja_missing("the condition was false and has no 'else'");
    case NODE_CAPTURE:
        return jinja_capture(run, jinja_scope_new(run, scope), node->body);
    case NODE_MACRO:
        return (jinja_value){.kind = JINJA_MACRO, .macro = {node, scope}};
    default:
        return evaluate_on(run, scope, node, jinja_evaluate(run, scope, node->left));
    }
}

jinja_value jinja_evaluate(struct jinja_run *run, struct jinja_scope *scope,
                           const struct jinja_node *node)
{
    run->line = node->line;
    jinja_enter(run);
    jinja_value value = evaluate_node(run, scope, node);
    jinja_leave(run);
    return value;
}

static void execute_with(struct jinja_run *run, struct jinja_scope *scope,
                         const struct jinja_node *node)
{
    struct jinja_scope *inner = jinja_scope_new(run, scope);
    for (const struct jinja_node *set = node->list; set; set = set->next)
        jinja_assign(run, inner, set->left, jinja_evaluate(run, scope, set->right));
    jinja_execute(run, inner, node->body);
    jinja_scope_clear(run, inner);
}

/* The statements that start by evaluating `right`. */
static void execute_on(struct jinja_run *run, struct jinja_scope *scope,
                       const struct jinja_node *node, jinja_value value)
{
    if (run->flow != JINJA_GO_ON)
        return;
    run->line = node->line;
    if (node->kind == NODE_SET)
        jinja_assign(run, scope, node->left, value);
    else if (node->kind == NODE_FOR)
        jinja_run_loop(run, scope, node, value, 0);
    else
        jinja_put(run, run->out, jinja_str(run, value));
    if (run->out->length > INFER_MAX_RENDERED_BYTES)
        jinja_fail_limit(run, "gives more MiB of text", INFER_MAX_RENDERED_BYTES >> 20);
}

void jinja_execute(struct jinja_run *run, struct jinja_scope *scope,
                   const struct jinja_node *statements)
{
    jinja_enter(run);
    for (const struct jinja_node *node = statements; node && run->flow == JINJA_GO_ON;
         node = node->next) {
        if (node->kind == NODE_IF) {
            bool is_met = jinja_is_true(jinja_evaluate(run, scope, node->condition));
            jinja_execute(run, scope, is_met ? node->body : node->otherwise);
        } else if (node->kind == NODE_WITH) {
            execute_with(run, scope, node);
        } else if (node->kind == NODE_BREAK || node->kind == NODE_CONTINUE) {
            run->flow = node->kind == NODE_BREAK ? JINJA_BREAK : JINJA_CONTINUE;
        } else {
            execute_on(run, scope, node, jinja_evaluate(run, scope, node->right));
        }
    }
    jinja_leave(run);
}

jinja_value jinja_capture(struct jinja_run *run, struct jinja_scope *scope,
                          const struct jinja_node *statements)
{
    struct jinja_builder *outer = run->out;
    run->out = JINJA_NEW(run, struct jinja_builder);
    jinja_execute(run, scope, statements);
    jinja_scope_clear(run, scope);
    jinja_value captured = jinja_string(jinja_built(run->out));
    run->out = outer;
    return captured;
}
