/* A model's vocabulary: text to token ids and back, as llama.cpp does it.
 * A vocabulary is immutable, so any number of threads may use it at once. */
#ifndef INFER_TOKEN_VOCAB_H
#define INFER_TOKEN_VOCAB_H

#include "gguf/snapshot.h"
#include "infer/token/range.h"

/* Limits, far above real use. Past one, the call fails with -EFBIG. */
#define INFER_MAX_VOCAB_TOKENS (1 << 22)
#define INFER_MAX_VOCAB_MERGES (1 << 23)
#define INFER_MAX_SPECIAL_BYTES 256
#define INFER_MAX_PIECE_BYTES 256 /* any token of WordPiece or Unigram */
#define INFER_MAX_TEXT_BYTES (1 << 28)

#define INFER_NO_TOKEN (-1)

struct infer_vocab;

struct infer_vocab_info {
    int32_t n_tokens;
    int32_t bos, eos, unknown; /* below n_tokens, or INFER_NO_TOKEN */
    bool add_bos, add_eos;     /* what the model asks for; never true without the id */
};

/* Fails with -ENOKEY if the model has no tokenizer, with -ENOTSUP, naming it, if it has one that we
 * lack, and with -EBADMSG if the keys are broken. The vocabulary copies what it needs, so it may
 * outlive the snapshot. It depends on the keys tokenizer.ggml.* and general.name alone. */
int infer_vocab_new(const struct gguf_snapshot *snapshot, struct infer_vocab **out,
                    struct gguf_error *err);
/* The same for any pre-tokenizer and without BPE's merges: only its special tokens are right. */
int infer_vocab_new_unmerged(const struct gguf_snapshot *snapshot, struct infer_vocab **out,
                             struct gguf_error *err);
void infer_vocab_free(struct infer_vocab *vocab);

const struct infer_vocab_info *infer_vocab_info(const struct infer_vocab *vocab);

/* The token of that spelling, or INFER_NO_TOKEN. */
int32_t infer_vocab_id_of(const struct infer_vocab *vocab, struct gguf_str spelling);

/* The functions that take an id accept any: one outside the vocabulary has no text. */

/* Whether generation ends at this token. */
bool infer_vocab_is_end(const struct infer_vocab *vocab, int32_t id);
/* Whether it is cut out of a text whole, before the rest is tokenized. */
bool infer_vocab_is_special(const struct infer_vocab *vocab, int32_t id);
/* The token as the file spells it, which is what a template's bos_token and eos_token hold. */
struct gguf_str infer_vocab_spelling(const struct infer_vocab *vocab, int32_t id);
/* Append the bytes that the token stands for, which may end within a character. Control, unknown
 * and unused tokens add nothing. */
void infer_vocab_put_text(const struct infer_vocab *vocab, int32_t id, struct gguf_buf *out);

/* Start from {0}. */
struct infer_tokens {
    int32_t *ids;
    size_t n_ids;
    size_t capacity;
};

/* Append the ids of `text`, with no BOS or EOS, in time linear in its length. Control tokens are
 * parsed, except where one would take in any byte of a `quoted` range. The ranges are in order and
 * do not overlap; they change nothing else about the result. */
int infer_tokenize(const struct infer_vocab *vocab, struct gguf_str text,
                   const struct infer_text_range *quoted, size_t n_quoted,
                   struct infer_tokens *tokens, struct gguf_error *err);

int infer_tokens_add(struct infer_tokens *tokens, int32_t id, struct gguf_error *err);
/* Leaves the list empty and usable. */
void infer_tokens_free(struct infer_tokens *tokens);

#endif
