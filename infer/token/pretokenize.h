/* Pre-tokenizers: the patterns that split a text into the words within which BPE merges. */
#ifndef INFER_TOKEN_PRETOKENIZE_H
#define INFER_TOKEN_PRETOKENIZE_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "gguf/base/error.h"

#define INFER_MAX_PATTERNS 6

enum infer_pretokenizer_flag {
    PRE_WHOLE_WORDS = 1 << 0,    /* a word that is a token is not merged from its parts */
    PRE_WHOLE_NEWLINES = 1 << 1, /* the same, for runs of newlines only */
    PRE_UTF8 = 1 << 2,           /* tokens are spelt as SentencePiece spells them */
    PRE_ADDS_BOS = 1 << 3,       /* unless add_bos_token says otherwise */
    PRE_NEEDS_BOS = 1 << 4,      /* whatever it says */
    PRE_NO_BOS_ID = 1 << 5,      /* there is none without the key */
    PRE_PLAIN = 1 << 6,          /* with PRE_UTF8, but a space is itself and bytes have no tokens */
    PRE_DROPS_SPACES = 1 << 7,   /* a word of white space gives no token */
    PRE_MASK_STRIPS = 1 << 8,    /* <mask> swallows the white space before it */
    PRE_ROLES_END = 1 << 9,      /* an answer ends where another role's turn starts */
    /* These change the text before it is split. */
    PRE_LOWERS = 1 << 10,
    PRE_SQUEEZES = 1 << 11,     /* a run of white space becomes one space */
    PRE_SPACES_LINES = 1 << 12, /* every line that is not empty starts with a space */
    PRE_UNESCAPES = 1 << 13,    /* U+200C after [ or < is only there to break a special token */
    PRE_REWRITES = PRE_LOWERS | PRE_SQUEEZES | PRE_SPACES_LINES | PRE_UNESCAPES,
};

struct infer_pretokenizer {
    const char *const *names; /* values of tokenizer.ggml.pre, up to a NULL */
    /* Each splits the parts that the one before left, into matches and the text between them. */
    const char *patterns[INFER_MAX_PATTERNS];
    unsigned flags;
};

/* Ends with a row that has no names. */
extern const struct infer_pretokenizer infer_pretokenizers[];

const struct infer_pretokenizer *infer_pretokenizer_find(struct gguf_str name);

/* Compiled patterns. {0} can be freed. */
struct infer_splitter {
    pcre2_code *codes[INFER_MAX_PATTERNS];
    size_t n_codes;
    pcre2_match_context *limits;
};

int infer_splitter_init(struct infer_splitter *splitter, const struct infer_pretokenizer *pre,
                        struct gguf_error *err);
void infer_splitter_free(struct infer_splitter *splitter);

typedef int infer_word_fn(void *context, struct gguf_str word, struct gguf_error *err);

/* Call `take` with each word in turn, until it fails. An invalid byte is read as U+FFFD. */
int infer_split(const struct infer_splitter *splitter, struct gguf_str text, infer_word_fn *take,
                void *context, struct gguf_error *err);

#endif
