/* The control tokens and the grammar of the assistant's turn. */
#include "infer/chat/turn.h"

int infer_turn_markers(const struct infer_turn *turn, const struct infer_vocab *vocab,
                       struct infer_tokens *markers, struct gguf_error *err)
{
    static const char *const spellings[] = {"<think>", "</think>"};
    int rc = 0;
    for (size_t i = 0; turn->dialect && rc == 0 && i < GGUF_COUNT(spellings); i++) {
        int32_t id = infer_vocab_id_of(vocab, gguf_str_of(spellings[i]));
        if (infer_vocab_is_special(vocab, id))
            rc = infer_tokens_add(markers, id, err);
    }
    return rc;
}

int infer_turn_grammar(const struct infer_turn *turn, const struct infer_tool_use *use,
                       const json_t *schema, struct infer_grammar **out, struct gguf_error *err)
{
    *out = NULL;
    if (use->tools)
        return gguf_fail(err, -ENOTSUP, "ggufs does not know how this model calls tools");
    struct infer_form_branch branch = {.opening = "", .schema = schema, .closing = ""};
    struct infer_form form = {.given = turn->given, .branches = &branch, .n_branches = 1};
    return schema ? infer_grammar_new(&form, out, err) : 0;
}
