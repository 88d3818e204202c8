/* Variables. A name is looked up through a chain of scopes, but always set in the innermost. So
 * what a loop's body sets is gone after that turn, and templates keep lasting values in a
 * namespace. */
#include "infer/jinja/builtin.h"
#include "infer/jinja/eval.h"

struct jinja_binding {
    jinja_text name;
    jinja_value value;
    struct jinja_binding *next;
};

struct jinja_scope {
    struct jinja_scope *parent;
    struct jinja_binding *bindings;
};

struct jinja_scope *jinja_scope_new(struct jinja_run *run, struct jinja_scope *parent)
{
    struct jinja_scope *scope = JINJA_NEW(run, struct jinja_scope);
    scope->parent = parent;
    return scope;
}

void jinja_scope_clear(struct jinja_run *run, struct jinja_scope *scope)
{
    while (scope->bindings) {
        struct jinja_binding *binding = scope->bindings;
        scope->bindings = binding->next;
        binding->next = run->spare_bindings;
        run->spare_bindings = binding;
    }
}

static struct jinja_binding *find(struct jinja_run *run, const struct jinja_scope *scope,
                                  jinja_text name)
{
    struct jinja_binding *binding = scope->bindings;
    size_t n_passed = 0;
    for (; binding; binding = binding->next, n_passed++)
        if (binding->name.length == name.length && jinja_text_order(run, binding->name, name) == 0)
            break;
    jinja_charge(run, 1 + n_passed / 4);
    return binding;
}

void jinja_define(struct jinja_run *run, struct jinja_scope *scope, jinja_text name,
                  jinja_value value)
{
    struct jinja_binding *binding = find(run, scope, name);
    if (!binding) {
        binding = run->spare_bindings ? run->spare_bindings : JINJA_NEW(run, struct jinja_binding);
        run->spare_bindings = binding->next;
        binding->name = name;
        binding->next = scope->bindings;
        scope->bindings = binding;
    }
    binding->value = value;
}

jinja_value jinja_look_up(struct jinja_run *run, const struct jinja_scope *scope, jinja_text name)
{
    for (; scope; scope = scope->parent) {
        const struct jinja_binding *binding = find(run, scope, name);
        if (binding)
            return binding->value;
    }
    const struct jinja_builtin *global = jinja_find_global(name);
    return global ? jinja_bind(run, global, jinja_none()) : jinja_undefined(name, "is undefined");
}

void jinja_set_attribute(struct jinja_run *run, jinja_value namespace, jinja_value name,
                         jinja_value value)
{
    if (namespace.kind == JINJA_DICT) {
        /* Jinja2 refuses this, but templates that were written for llama.cpp do it. Its items may
         * be borrowed or lent, so they are copied. */
        jinja_list old = jinja_items(namespace);
        *namespace.list = (struct jinja_collector){0};
        for (size_t i = 0; i < old.length; i++)
            jinja_collect(run, namespace.list, old.items[i]);
        jinja_dict_set(run, namespace.list, name, value);
        return;
    }
    if (namespace.kind != JINJA_NAMESPACE)
        jinja_fail_type(run, "set an attribute of", namespace);
    if (name.kind == JINJA_STRING && jinja_at(name.text, 0) == '_')
        jinja_fail(run, "the attribute %s may not start with an underscore; rename it",
                   jinja_quote(run, name.text));
    jinja_dict_set(run, namespace.attributes, name, value);
}

void jinja_assign(struct jinja_run *run, struct jinja_scope *scope, const struct jinja_node *target,
                  jinja_value value)
{
    if (target->kind == NODE_NAME) {
        jinja_define(run, scope, target->name, value);
        return;
    }
    if (target->kind == NODE_ATTRIBUTE) {
        jinja_set_attribute(run, jinja_look_up(run, scope, target->left->name),
                            jinja_string(target->name), value);
        return;
    }
    jinja_list items = jinja_iterate(run, value);
    size_t n_targets = 0;
    jinja_enter(run);
    for (const struct jinja_node *part = target->list; part; part = part->next, n_targets++)
        if (n_targets < items.length)
            jinja_assign(run, scope, part, items.items[n_targets]);
    jinja_leave(run);
    if (n_targets != items.length)
        jinja_fail(run, "cannot unpack %zu values into %zu names", items.length, n_targets);
}
