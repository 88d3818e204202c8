/* Calling a macro: giving its parameters their values. */
#include "infer/jinja/eval.h"

/* Remove an entry and return its value, which is absent if there is none. */
static jinja_value take(struct jinja_run *run, struct jinja_collector *dict, jinja_text name)
{
    const jinja_value *found = jinja_dict_find(run, jinja_collected(dict), jinja_string(name));
    if (!found)
        return (jinja_value){0};
    jinja_value value = *found;
    dict->length -= 2;
    for (size_t i = (size_t)(found - dict->items) - 1; i < dict->length; i++)
        dict->items[i] = dict->items[i + 2];
    jinja_charge(run, dict->length);
    return value;
}

jinja_value jinja_call_macro(struct jinja_run *run, jinja_value macro, jinja_list arguments,
                             jinja_list keywords)
{
    const struct jinja_node *node = macro.macro.node;
    struct jinja_scope *scope = jinja_scope_new(run, macro.macro.scope);
    struct jinja_collector rest = {.length = keywords.length, .capacity = keywords.length};
    rest.items = jinja_allocate(run, keywords.length, sizeof *rest.items);
    for (size_t i = 0; i < keywords.length; i++)
        rest.items[i] = keywords.items[i];
    if (node->flags & TAKES_CALLER) {
        jinja_text name = jinja_literal(run, "caller").text;
        jinja_value caller = take(run, &rest, name);
        jinja_define(run, scope, name,
                     caller.kind ? caller : jinja_missing("the macro was not used with 'call'"));
    }

    size_t n_parameters = 0;
    int line = run->line;
    for (const struct jinja_node *parameter = node->list; parameter; parameter = parameter->next) {
        jinja_value value = n_parameters < arguments.length ? arguments.items[n_parameters]
                                                            : take(run, &rest, parameter->name);
        if (value.kind == JINJA_ABSENT)
            value = parameter->right ? jinja_evaluate(run, scope, parameter->right)
                                     : jinja_undefined(parameter->name, "was not passed");
        jinja_define(run, scope, parameter->name, value);
        n_parameters++;
    }
    run->line = line;

    jinja_list extra = jinja_sublist(arguments, n_parameters, arguments.length);
    if (node->flags & TAKES_VARARGS)
        jinja_define(run, scope, jinja_literal(run, "varargs").text,
                     jinja_sequence(run, JINJA_TUPLE, extra));
    else if (extra.length)
        jinja_fail(run, "the macro %s takes at most %zu arguments", jinja_quote(run, node->name),
                   n_parameters);
    if (node->flags & TAKES_KWARGS)
        jinja_define(run, scope, jinja_literal(run, "kwargs").text,
                     jinja_sequence(run, JINJA_DICT, jinja_collected(&rest)));
    else if (rest.length)
        jinja_fail(run, "the macro %s has no use for the argument %s", jinja_quote(run, node->name),
                   jinja_quote(run, rest.items[0].text));
    return jinja_capture(run, scope, node->body);
}
