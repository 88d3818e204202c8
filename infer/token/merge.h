/* Merging a word's characters into tokens, which SentencePiece and BPE do alike: always the best
 * adjacent pair, and the leftmost of equals. They differ only in how pairs are ranked. */
#ifndef INFER_TOKEN_MERGE_H
#define INFER_TOKEN_MERGE_H

#include "infer/token/vocab.h"

/* Working memory, reused from word to word. Set `vocab` and leave the rest zero. */
struct infer_merger {
    const struct infer_vocab *vocab;
    struct infer_symbol *symbols; /* [capacity], each at the offset where it starts */
    uint64_t *heap;               /* [3 * capacity], of rank << 32 | offset */
    size_t n_heap;
    char *pair; /* [capacity + 1] */
    size_t capacity;
};

/* Append the tokens of a word that is spelt as the vocabulary spells. */
int infer_merge(struct infer_merger *merger, struct gguf_str word, struct infer_tokens *tokens,
                struct gguf_error *err);
void infer_merger_free(struct infer_merger *merger);

#endif
