/* Until the compiler of schemas lands, there is no grammar to keep to. */
#include "infer/sample/sampler.h"

int infer_constraint_new(const struct infer_grammar *grammar, struct infer_lexicon *lexicon,
                         const struct infer_tokens *markers, struct infer_constraint **out,
                         struct gguf_error *err)
{
    (void)grammar, (void)lexicon, (void)markers, (void)out;
    return infer_grammar_new(NULL, NULL, err);
}

void infer_constraint_free(struct infer_constraint *constraint)
{
    (void)constraint;
}

int infer_constraint_accept(struct infer_constraint *constraint, int32_t id, struct gguf_error *err)
{
    (void)constraint, (void)id;
    return infer_grammar_new(NULL, NULL, err);
}

bool infer_constraint_is_finished(const struct infer_constraint *constraint)
{
    return !constraint;
}

void infer_sampler_constrain(struct infer_sampler *sampler, struct infer_constraint *constraint)
{
    (void)sampler, (void)constraint;
}
