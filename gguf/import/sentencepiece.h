/* SentencePiece's tokenizer.model, which is a message in the format of Protocol Buffers. */
#ifndef GGUF_IMPORT_SENTENCEPIECE_H
#define GGUF_IMPORT_SENTENCEPIECE_H

#include "gguf/base/error.h"

/* SentencePiece's numbers, which are also those of tokenizer.ggml.token_type. */
enum gguf_token_type {
    GGUF_TOKEN_NORMAL = 1,
    GGUF_TOKEN_UNKNOWN,
    GGUF_TOKEN_CONTROL,
    GGUF_TOKEN_USER_DEFINED,
    GGUF_TOKEN_UNUSED,
    GGUF_TOKEN_BYTE,
};

struct gguf_piece {
    struct gguf_str text;
    float score;
    enum gguf_token_type type;
};

struct gguf_sentencepiece {
    size_t n_pieces;
    bool adds_space;
    struct gguf_str rest;
};

/* Check the whole file, in one pass and with no memory. Fails with -EBADMSG if it is damaged, and
 * -ENOTSUP if it tokenizes in a way that GGUF cannot express. Messages go on from its name. */
int gguf_sentencepiece_parse(struct gguf_str bytes, struct gguf_sentencepiece *out,
                             struct gguf_error *err);
/* Take the pieces in the order of their ids. */
bool gguf_sentencepiece_next(struct gguf_sentencepiece *model, struct gguf_piece *piece);

#endif
