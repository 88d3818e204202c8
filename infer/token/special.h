/* Finding special tokens in a text. The longest are cut out first, wherever they stand. */
#ifndef INFER_TOKEN_SPECIAL_H
#define INFER_TOKEN_SPECIAL_H

#include "infer/token/vocab.h"

/* {0} has none and can be freed. */
struct infer_specials {
    struct infer_special_length *lengths; /* [INFER_MAX_SPECIAL_BYTES + 1] */
};

int infer_specials_init(struct infer_specials *specials, const struct infer_vocab *vocab,
                        struct gguf_error *err);
void infer_specials_free(struct infer_specials *specials);

struct infer_special_match {
    uint32_t start, end;
    int32_t id;
};

/* Fill the empty buffer `matches` with an array of infer_special_match, in the text's order. */
int infer_specials_find(const struct infer_vocab *vocab, struct gguf_str text,
                        const struct infer_text_range *quoted, size_t n_quoted,
                        struct gguf_buf *matches, struct gguf_error *err);

#endif
