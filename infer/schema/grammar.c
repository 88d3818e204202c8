/* Until the compiler of schemas lands, every schema is refused. */
#include "infer/schema/grammar.h"

int infer_grammar_new(const struct infer_form *form, struct infer_grammar **out,
                      struct gguf_error *err)
{
    (void)form, (void)out;
    return gguf_fail(err, -ENOTSUP, "this build cannot enforce schemas");
}

void infer_grammar_free(struct infer_grammar *grammar)
{
    (void)grammar;
}

int infer_schema_parse(struct gguf_str text, json_t **out, struct gguf_error *err)
{
    (void)text, (void)out;
    return infer_grammar_new(NULL, NULL, err);
}

int infer_schema_check(struct gguf_str text, struct gguf_error *err)
{
    return infer_schema_parse(text, NULL, err);
}
