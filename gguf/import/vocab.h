/* A vocabulary while it is converted. */
#ifndef GGUF_IMPORT_VOCAB_H
#define GGUF_IMPORT_VOCAB_H

#include "gguf/import/conversion.h"
#include "gguf/import/sentencepiece.h"

#define GGUF_SPACE_MARK "\xe2\x96\x81"

/* An id that no file names has the type 0. */
struct gguf_token {
    uint32_t offset, n_bytes; /* in the spellings */
    float score;
    enum gguf_token_type type;
};

enum gguf_algorithm {
    GGUF_BPE,
    GGUF_WORDPIECE,
    GGUF_UNIGRAM,
};

struct gguf_vocab {
    struct gguf_conversion *conversion;
    size_t n_tokens;
    struct gguf_token *tokens;
    struct gguf_buf spellings;
    /* Members of tokenizer.json, and of its model. */
    struct gguf_str added_tokens, normalizer, pre_tokenizer, post_processor, model;
    struct gguf_str ids, merges;
    enum gguf_algorithm algorithm;
    bool is_byte_level; /* or else BPE is of SentencePiece's kind */
    bool squeezes_spaces;
    struct gguf_str charsmap; /* a JSON string in base64, or absent */
    bool adds_space;
};

static inline struct gguf_str gguf_token_text(const struct gguf_vocab *vocab, size_t id)
{
    return (struct gguf_str){gguf_buf_str(&vocab->spellings).bytes + vocab->tokens[id].offset,
                             vocab->tokens[id].n_bytes};
}

/* ---- pipeline.c: what tokenizer.json does to a text before and while it merges ---- */

bool gguf_pipeline_is_byte_level(const struct gguf_vocab *vocab);
/* Refuse what GGUF cannot express, and fill in `ids`, `merges` and `adds_space`. Returns the name
 * for tokenizer.ggml.pre. */
const char *gguf_pipeline_read(struct gguf_vocab *vocab);
/* The same for an encoder, which also gets its `algorithm`. */
void gguf_pipeline_read_encoder(struct gguf_vocab *vocab);
/* The keys that describe it. */
void gguf_pipeline_add_keys(const struct gguf_vocab *vocab);

/* ---- roles.c ---- */

/* The special ids, whether they are added to a text, and the chat templates. */
void gguf_add_roles(const struct gguf_vocab *vocab);

#endif
