/* Matching a vocabulary to the model that it serves. */
#include "infer/chat/lexicon.h"

#include <stdlib.h>

#include "infer/schema/tokens.h"

#define SUPPRESSED_KEY "tokenizer.ggml.suppress_tokens"

/* As in llama.cpp, an id outside the vocabulary is passed over. */
static int read_suppressed(struct infer_lexicon *lexicon, const struct gguf_snapshot *snapshot,
                           struct gguf_error *err)
{
    const struct gguf_value *value = gguf_snapshot_value(snapshot, SUPPRESSED_KEY);
    struct gguf_array ids = {0};
    struct gguf_value element;
    bool is_sound = !value || gguf_value_array(value, &ids);
    int rc = 0;
    for (int64_t id; rc == 0 && is_sound && gguf_array_next(&ids, &element);) {
        is_sound = gguf_value_int(&element, &id);
        if (is_sound && (uint64_t)id < lexicon->facts.n_vocab)
            rc = infer_tokens_add(&lexicon->suppressed, (int32_t)id, err);
    }
    return is_sound ? rc
                    : gguf_fail(err, -EBADMSG,
                                SUPPRESSED_KEY " is not a list of token ids; remove it and write "
                                               "it again, an id to a line");
}

int infer_lexicon_new(const struct gguf_snapshot *snapshot, struct infer_lexicon **out,
                      struct gguf_error *err)
{
    struct infer_lexicon *lexicon = malloc(sizeof *lexicon);
    if (!lexicon)
        return gguf_fail_memory(err);
    *lexicon = (struct infer_lexicon){.n_refs = 1, .generation = snapshot->generation};
    int rc = infer_model_probe(snapshot, &lexicon->facts, err);
    if (rc == 0)
        rc = infer_vocab_new(snapshot, &lexicon->vocab, err);
    if (rc == 0)
        rc = read_suppressed(lexicon, snapshot, err);
    for (int32_t id = 0; rc == 0 && (size_t)id < lexicon->facts.n_vocab; id++)
        if (infer_vocab_is_end(lexicon->vocab, id))
            rc = infer_tokens_add(&lexicon->end_tokens, id, err);
    if (rc < 0)
        infer_lexicon_unref(lexicon);
    else
        *out = lexicon;
    return rc;
}

struct infer_lexicon *infer_lexicon_ref(struct infer_lexicon *lexicon)
{
    atomic_fetch_add(&lexicon->n_refs, 1);
    return lexicon;
}

void infer_lexicon_unref(struct infer_lexicon *lexicon)
{
    if (!lexicon || atomic_fetch_sub(&lexicon->n_refs, 1) > 1)
        return;
    infer_vocab_free(lexicon->vocab);
    infer_tokens_free(&lexicon->end_tokens);
    infer_tokens_free(&lexicon->suppressed);
    schema_tokens_free(lexicon->index);
    free(lexicon);
}

int infer_lexicon_check(const struct infer_lexicon *lexicon, const struct infer_tokens *tokens,
                        struct gguf_error *err)
{
    for (size_t i = 0; i < tokens->n_ids; i++)
        if ((size_t)tokens->ids[i] >= lexicon->facts.n_vocab)
            return gguf_fail(err, -EBADMSG,
                             "the text has token %d, %s, but the weights know only %zu tokens; "
                             "take it out of tokenizer.ggml.tokens",
                             tokens->ids[i],
                             gguf_quote(infer_vocab_spelling(lexicon->vocab, tokens->ids[i])).text,
                             lexicon->facts.n_vocab);
    return 0;
}
