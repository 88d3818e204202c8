/* The inside of a vocabulary, shared by the files of this folder. */
#ifndef INFER_TOKEN_TABLE_H
#define INFER_TOKEN_TABLE_H

#include "infer/token/pretokenize.h"
#include "infer/token/special.h"
#include "infer/token/vocab.h"

#define TOKENIZER_KEY(name) "tokenizer.ggml." name

enum infer_token_flag {
    TOKEN_SPECIAL = 1 << 0, /* cut out of the text before the rest is tokenized */
    TOKEN_CONTROL = 1 << 1, /* never made from quoted text, nor by merging */
    TOKEN_ENDS = 1 << 2,    /* ends generation */
    TOKEN_STRIPS = 1 << 3,  /* swallows the white space after it */
    /* How it prints; with none of these, as nothing. */
    TOKEN_VERBATIM = 1 << 4,
    TOKEN_ENCODED = 1 << 5,
    TOKEN_BYTE = 1 << 6,
};

struct infer_token {
    uint32_t offset, n_bytes; /* in `spellings` */
    uint32_t rank;            /* falls as the score rises */
    uint32_t flags;
};

struct infer_vocab {
    struct infer_vocab_info info;
    struct infer_token *tokens; /* [n_tokens] */
    struct gguf_buf spellings;
    struct gguf_index ids;
    struct infer_specials specials;
    bool add_space_prefix;
    /* Tokens are spelt in the alphabet of bytes, not in UTF-8 with U+2581 for a space. */
    bool byte_level;

    /* The rest is for BPE. SentencePiece has no pre-tokenizer, and merges by score. */
    const struct infer_pretokenizer *pre;
    struct infer_splitter splitter;
    struct gguf_buf merges;
    struct gguf_index merge_ranks; /* by "LEFT RIGHT" */
};

/* The token of that spelling, or INFER_NO_TOKEN. */
static inline int32_t infer_vocab_find(const struct infer_vocab *vocab, struct gguf_str spelling)
{
    return (int32_t)gguf_index_find(&vocab->ids, spelling);
}

/* The same, but never a control token. */
static inline int32_t infer_vocab_find_text(const struct infer_vocab *vocab,
                                            struct gguf_str spelling)
{
    int32_t id = infer_vocab_find(vocab, spelling);
    return id >= 0 && vocab->tokens[id].flags & TOKEN_CONTROL ? INFER_NO_TOKEN : id;
}

/* Set `info` and the flags that follow from keys and from well-known spellings. */
void infer_vocab_assign_roles(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot);

/* Append `text` as this vocabulary's tokens would spell it. */
void infer_vocab_spell(const struct infer_vocab *vocab, struct gguf_str text, struct gguf_buf *out);

/* The length that a character's first byte claims, cut to what is there. */
static inline size_t infer_character_bytes(struct gguf_str text, size_t at)
{
    unsigned char lead = (unsigned char)text.bytes[at];
    size_t n_bytes = 1 + (size_t)(lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
    return GGUF_MIN(n_bytes, text.n_bytes - at);
}

#endif
