/* SentencePiece's precompiled_charsmap: the replacements that normalise a text, mostly to NFKC. */
#ifndef INFER_TOKEN_CHARSMAP_H
#define INFER_TOKEN_CHARSMAP_H

#include "gguf/snapshot.h"

/* NFKC's longest has 33. */
#define INFER_MAX_REPLACEMENT_BYTES 64

/* {0} replaces nothing. */
struct infer_charsmap {
    struct gguf_buf bytes;
    size_t n_units;
    struct gguf_str replacements;
};

/* The caller frees *map, also after a failure. A model may lack the key. */
int infer_charsmap_read(struct infer_charsmap *map, const struct gguf_snapshot *snapshot,
                        struct gguf_error *err);
void infer_charsmap_free(struct infer_charsmap *map);

/* Append the normal form of the text's first grapheme, and take that off the text. */
void infer_charsmap_take(const struct infer_charsmap *map, struct gguf_str *text,
                         struct gguf_buf *out);

#endif
