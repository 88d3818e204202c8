/* Finding a built-in function, and matching arguments to its parameters. */
#include "infer/jinja/builtin.h"

static const struct jinja_builtin *find(const struct jinja_builtin *row, jinja_text name)
{
    while (row && row->name && !jinja_text_is(name, row->name))
        row++;
    return row && row->name ? row : NULL;
}

const struct jinja_builtin *jinja_find_filter(jinja_text name)
{
    const struct jinja_builtin *row = find(jinja_filters, name);
    return row ? row : find(jinja_sequence_filters, name);
}

const struct jinja_builtin *jinja_find_test(jinja_text name)
{
    return find(jinja_tests, name);
}

const struct jinja_builtin *jinja_find_global(jinja_text name)
{
    return find(jinja_globals, name);
}

const struct jinja_builtin *jinja_find_method(enum jinja_kind kind, jinja_text name)
{
    static const struct jinja_builtin *const tables[JINJA_FUNCTION + 1] = {
        [JINJA_STRING] = jinja_string_methods, [JINJA_LIST] = jinja_array_methods,
        [JINJA_TUPLE] = jinja_array_methods,   [JINJA_RANGE] = jinja_array_methods,
        [JINJA_DICT] = jinja_dict_methods,     [JINJA_LOOP] = jinja_loop_methods,
        [JINJA_CYCLER] = jinja_cycler_methods,
    };
    const struct jinja_builtin *row = find(tables[kind], name);
    return row || kind != JINJA_LIST ? row : find(jinja_list_methods, name);
}

void jinja_fail_unknown(struct jinja_run *run, bool is_test, jinja_text name)
{
    jinja_fail(run, "the %s %s is unknown or not supported", is_test ? "test" : "filter",
               jinja_quote(run, name));
}

jinja_value jinja_bind(struct jinja_run *run, const struct jinja_builtin *builtin, jinja_value self)
{
    jinja_value *copy = JINJA_NEW(run, jinja_value);
    *copy = self;
    return (jinja_value){.kind = JINJA_FUNCTION, .function = {builtin, copy}};
}

static void match_params(struct jinja_run *run, const struct jinja_builtin *builtin,
                         struct jinja_call *call)
{
    size_t n_params = 0, n_named = 0;
    for (const char *rest = builtin->params; *rest; n_params++) {
        struct gguf_str name = {rest, strcspn(rest, "? ")};
        const jinja_value *value = NULL;
        if (n_params < call->arguments.length) {
            value = &call->arguments.items[n_params];
        } else if (call->keywords.length) {
            value = jinja_dict_find(run, call->keywords, jinja_string(jinja_decode(run, name, 0)));
            n_named += value != NULL;
        }
        rest += name.n_bytes;
        if (value)
            call->params[n_params] = *value;
        else if (*rest != '?')
            jinja_fail(run, "%s needs the argument %s", builtin->name, gguf_quote(name).text);
        rest += strspn(rest, "? ");
    }
    if (call->arguments.length > n_params || n_named < call->keywords.length / 2)
        jinja_fail(run, "wrong arguments for %s(%s)", builtin->name, builtin->params);
}

jinja_value jinja_invoke(struct jinja_run *run, const struct jinja_builtin *builtin,
                         jinja_value self, jinja_list arguments, jinja_list keywords)
{
    struct jinja_call call = {
        .self = self, .arguments = arguments, .keywords = keywords, .variant = builtin->variant};
    if (builtin->params[0] != '*')
        match_params(run, builtin, &call);
    jinja_enter(run);
    jinja_value result = builtin->function(run, &call);
    jinja_leave(run);
    return result;
}
