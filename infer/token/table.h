/* The inside of a vocabulary, shared by the files of this folder. */
#ifndef INFER_TOKEN_TABLE_H
#define INFER_TOKEN_TABLE_H

#include <utf8proc.h>

#include "infer/token/charsmap.h"
#include "infer/token/pretokenize.h"
#include "infer/token/special.h"
#include "infer/token/vocab.h"

#define TOKENIZER_KEY(name) "tokenizer.ggml." name
#define SPACE_MARK "\xe2\x96\x81"

enum infer_token_flag {
    TOKEN_SPECIAL = 1 << 0, /* cut out of the text before the rest is tokenized */
    TOKEN_CONTROL = 1 << 1, /* never made from quoted text, nor by merging */
    TOKEN_ENDS = 1 << 2,    /* ends generation */
    TOKEN_STRIPS = 1 << 3,  /* swallows the white space after it */
    TOKEN_STRIPS_BEFORE = 1 << 4,
    /* How it prints; with none of these, as nothing. */
    TOKEN_VERBATIM = 1 << 5,
    TOKEN_ENCODED = 1 << 6,
    TOKEN_BYTE = 1 << 7,
};

struct infer_token {
    uint32_t offset, n_bytes; /* in `spellings` */
    float score;
    uint32_t rank; /* falls as the score rises */
    uint32_t flags;
};

/* Append the tokens of a text that has no special token. */
typedef int infer_cut_fn(const struct infer_vocab *vocab, struct gguf_str text,
                         struct infer_tokens *tokens, struct gguf_error *err);

struct infer_vocab {
    struct infer_vocab_info info;
    struct infer_token *tokens; /* [n_tokens] */
    struct gguf_buf spellings;
    struct gguf_index ids;
    struct infer_specials specials;
    bool add_space_prefix;
    /* Tokens are spelt in the alphabet of bytes, not in UTF-8 with U+2581 for a space. */
    bool byte_level;

    /* For WordPiece and Unigram, which cut words into tokens rather than merge characters. */
    infer_cut_fn *cut;
    size_t longest_bytes; /* of any token */
    bool lowers_case, strips_accents;
    bool squeezes_spaces;
    double unknown_score;
    struct infer_charsmap charsmap;

    /* The rest is for BPE. SentencePiece has no pre-tokenizer, and merges by score. */
    const struct infer_pretokenizer *pre;
    unsigned pre_flags; /* its own, and those that keys ask for */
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

/* The two that cut. Their readers come after the tokens' roles are assigned. */
infer_cut_fn infer_wordpiece_cut, infer_unigram_cut;
int infer_wordpiece_read(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                         struct gguf_error *err);
int infer_unigram_read(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                       struct gguf_error *err);

/* The id that a key gives, if it is in the vocabulary; or else the fallback, if that is. */
int32_t infer_vocab_read_id(const struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                            const char *key, int32_t fallback);
/* Set `info` and the flags that follow from keys and from well-known spellings. */
void infer_vocab_assign_roles(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot);

/* Append `text` as this vocabulary's tokens would spell it. */
void infer_vocab_spell(const struct infer_vocab *vocab, struct gguf_str text, struct gguf_buf *out);

/* Take a character off a text that is not empty. An invalid byte is read as U+FFFD. */
static inline int32_t infer_take_character(struct gguf_str *text)
{
    int32_t character = (uint8_t)text->bytes[0];
    ssize_t n_bytes = character < 0x80 ? 1
                                       : utf8proc_iterate((const uint8_t *)text->bytes,
                                                          (ssize_t)text->n_bytes, &character);
    size_t n_taken = n_bytes < 0 ? 1 : (size_t)n_bytes;
    *text = (struct gguf_str){text->bytes + n_taken, text->n_bytes - n_taken};
    return n_bytes < 0 ? 0xfffd : character;
}

/* Unicode's White_Space. */
static inline bool infer_is_space(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* The length that a character's first byte claims, cut to what is there. */
static inline size_t infer_character_bytes(struct gguf_str text, size_t at)
{
    unsigned char lead = (unsigned char)text.bytes[at];
    size_t n_bytes = 1 + (size_t)(lead >= 0xc0) + (lead >= 0xe0) + (lead >= 0xf0);
    return GGUF_MIN(n_bytes, text.n_bytes - at);
}

#endif
