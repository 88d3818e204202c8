/* The vocabulary of one snapshot of a model that we can run, shared by the jobs that use it.
 * Counted, and immutable but for the index that the first constrained answer adds. */
#ifndef INFER_CHAT_LEXICON_H
#define INFER_CHAT_LEXICON_H

#include <stdatomic.h>

#include "infer/model/model.h"
#include "infer/token/vocab.h"

struct infer_lexicon {
    atomic_size_t n_refs;
    uint64_t generation; /* of the snapshot */
    struct infer_model_facts facts;
    struct infer_vocab *vocab;
    struct infer_tokens end_tokens; /* those that end an answer and that the model can choose */
    struct infer_tokens suppressed; /* those of the model that are never chosen */
    struct schema_tokens *index;    /* only infer_constraint_new touches it */
};

/* Reads no weights. Fails first for a model that we cannot run, then for its tokenizer. */
int infer_lexicon_new(const struct gguf_snapshot *snapshot, struct infer_lexicon **out,
                      struct gguf_error *err);
struct infer_lexicon *infer_lexicon_ref(struct infer_lexicon *lexicon);
void infer_lexicon_unref(struct infer_lexicon *lexicon);

/* Refuse tokens that were added to the vocabulary but not to the weights. */
int infer_lexicon_check(const struct infer_lexicon *lexicon, const struct infer_tokens *tokens,
                        struct gguf_error *err);

#endif
