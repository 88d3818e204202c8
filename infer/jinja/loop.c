/* For loops and their `loop` variable. A loop's condition is tested only when the next item is
 * wanted, so it sees what the body has done to a namespace. */
#include "infer/jinja/builtin.h"
#include "infer/jinja/eval.h"

struct jinja_loop {
    const struct jinja_node *node;
    struct jinja_scope *outer;
    struct jinja_scope *test_scope; /* of the condition */
    struct jinja_cursor untested;
    struct jinja_collector kept;
    jinja_list items; /* all of them, or with a condition those kept so far */
    size_t index;
    int depth;
    jinja_value last_seen; /* by loop.changed */
};

static bool has_item(struct jinja_run *run, struct jinja_loop *loop, size_t index)
{
    while (index >= loop->items.length && loop->untested.position < loop->untested.list.length) {
        jinja_value item = loop->untested.list.items[loop->untested.position++];
        jinja_assign(run, loop->test_scope, loop->node->left, item);
        if (jinja_is_true(jinja_evaluate(run, loop->test_scope, loop->node->condition)))
            jinja_collect(run, &loop->kept, item);
        loop->items = jinja_collected(&loop->kept);
    }
    return index < loop->items.length;
}

void jinja_run_loop(struct jinja_run *run, struct jinja_scope *scope, const struct jinja_node *node,
                    jinja_value iterable, int depth)
{
    static const uint32_t name[] = {'l', 'o', 'o', 'p'};
    struct jinja_loop *loop = JINJA_NEW(run, struct jinja_loop);
    *loop = (struct jinja_loop){.node = node, .outer = scope, .depth = depth};
    *(node->condition ? &loop->untested.list : &loop->items) = jinja_iterate(run, iterable);
    loop->test_scope = node->condition ? jinja_scope_new(run, scope) : NULL;

    struct jinja_scope *inner = jinja_scope_new(run, scope);
    /* Jinja runs the `else` unless some turn reached the end of the body. */
    bool has_finished_turn = false, is_broken = false;
    for (size_t index = 0; !is_broken && has_item(run, loop, index); index++) {
        loop->index = index;
        run->line = node->line;
        jinja_define(run, inner, (jinja_text){name, GGUF_COUNT(name)},
                     (jinja_value){.kind = JINJA_LOOP, .loop = loop});
        jinja_assign(run, inner, node->left, loop->items.items[index]);
        jinja_execute(run, inner, node->body);
        jinja_scope_clear(run, inner);
        has_finished_turn |= run->flow == JINJA_GO_ON;
        is_broken = run->flow == JINJA_BREAK;
        run->flow = JINJA_GO_ON;
    }
    if (!has_finished_turn)
        jinja_execute(run, inner, node->otherwise);
    jinja_scope_clear(run, inner);
}

jinja_value jinja_recurse(struct jinja_run *run, const struct jinja_loop *loop,
                          jinja_list arguments)
{
    if (!(loop->node->flags & IS_RECURSIVE) || arguments.length != 1)
        jinja_fail(run, "only a loop marked 'recursive' can be called, and with one argument");
    struct jinja_builder *outer = run->out;
    run->out = JINJA_NEW(run, struct jinja_builder);
    jinja_run_loop(run, loop->outer, loop->node, arguments.items[0], loop->depth + 1);
    jinja_value captured = jinja_string(jinja_built(run->out));
    run->out = outer;
    return captured;
}

jinja_value jinja_loop_attribute(struct jinja_run *run, struct jinja_loop *loop, jinja_text name)
{
    size_t index = loop->index;
    bool is_from_zero = jinja_at(name, name.length - 1) == '0';
    jinja_text stem = jinja_part(name, 0, name.length - is_from_zero);
    if (jinja_text_is(stem, "index"))
        return jinja_int((int64_t)index + !is_from_zero);
    if (jinja_text_is(stem, "depth"))
        return jinja_int(loop->depth + !is_from_zero);
    if (jinja_text_is(name, "first"))
        return jinja_bool(index == 0);
    if (jinja_text_is(name, "last"))
        return jinja_bool(!has_item(run, loop, index + 1));
    if (jinja_text_is(name, "previtem"))
        return index ? loop->items.items[index - 1] : jinja_missing("there is no previous item");
    if (jinja_text_is(name, "nextitem"))
        return has_item(run, loop, index + 1) ? loop->items.items[index + 1]
                                              : jinja_missing("there is no next item");
    bool is_length = jinja_text_is(name, "length");
    if (!is_length && !jinja_text_is(stem, "revindex"))
        return (jinja_value){0};
    has_item(run, loop, SIZE_MAX);
    return jinja_int((int64_t)(loop->items.length - (is_length ? 0 : index + is_from_zero)));
}

static jinja_value cycle(struct jinja_run *run, const struct jinja_call *call)
{
    if (call->arguments.length == 0)
        jinja_fail(run, "loop.cycle needs something to cycle through");
    return call->arguments.items[call->self.loop->index % call->arguments.length];
}

static jinja_value changed(struct jinja_run *run, const struct jinja_call *call)
{
    jinja_value seen = jinja_sequence(run, JINJA_TUPLE, call->arguments);
    bool is_new = !jinja_equal(run, seen, call->self.loop->last_seen);
    call->self.loop->last_seen = seen;
    return jinja_bool(is_new);
}

const struct jinja_builtin jinja_loop_methods[] = {
    {"cycle", cycle, "*", 0},
    {"changed", changed, "*", 0},
    {0},
};
