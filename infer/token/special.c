/* Special tokens are cut out of a text before the rest is tokenized, the longest first.
 *
 * A vocabulary may have thousands, but they come in few lengths. So there is one pass over the text
 * for each length, which looks up the bytes at each position in the vocabulary's hash table, and
 * searches only the gaps that longer tokens have left. */
#include <stdlib.h>

#include "infer/token/table.h"

/* The bytes that special tokens of one length start and end with, which spares most lookups. */
struct infer_special_length {
    bool is_used;
    uint8_t first[32], last[32];
};

static void add_byte(uint8_t *set, char byte)
{
    set[(uint8_t)byte / 8] |= (uint8_t)(1 << (uint8_t)byte % 8);
}

static bool has_byte(const uint8_t *set, char byte)
{
    return set[(uint8_t)byte / 8] >> (uint8_t)byte % 8 & 1;
}

int infer_specials_init(struct infer_specials *specials, const struct infer_vocab *vocab,
                        struct gguf_error *err)
{
    specials->lengths = calloc(INFER_MAX_SPECIAL_BYTES + 1, sizeof *specials->lengths);
    if (!specials->lengths)
        return gguf_fail_memory(err);
    for (int32_t id = 0; id < vocab->info.n_tokens; id++) {
        if (!(vocab->tokens[id].flags & TOKEN_SPECIAL) || vocab->tokens[id].n_bytes == 0)
            continue;
        struct gguf_str spelling = infer_vocab_spelling(vocab, id);
        if (spelling.n_bytes > INFER_MAX_SPECIAL_BYTES)
            return gguf_fail(err, -EFBIG,
                             "special token %d is longer than the limit of %d bytes; shorten it or "
                             "make its type 1 (normal)",
                             id, INFER_MAX_SPECIAL_BYTES);
        struct infer_special_length *length = &specials->lengths[spelling.n_bytes];
        length->is_used = true;
        add_byte(length->first, spelling.bytes[0]);
        add_byte(length->last, spelling.bytes[spelling.n_bytes - 1]);
    }
    return 0;
}

void infer_specials_free(struct infer_specials *specials)
{
    free(specials->lengths);
}

struct pass {
    const struct infer_vocab *vocab;
    struct gguf_str text;
    size_t n_bytes;                        /* of the tokens sought */
    const struct infer_text_range *quoted; /* those not yet passed */
    size_t n_quoted;
    struct gguf_buf matches;
};

static bool touches_quoted(struct pass *pass, size_t at)
{
    while (pass->n_quoted &&
           (pass->quoted->end <= at || pass->quoted->end == pass->quoted->start)) {
        pass->quoted++;
        pass->n_quoted--;
    }
    return pass->n_quoted && pass->quoted->start < at + pass->n_bytes;
}

static void search_gap(struct pass *pass, size_t at, size_t end)
{
    const struct infer_vocab *vocab = pass->vocab;
    const size_t n_bytes = pass->n_bytes;
    const struct infer_special_length *length = &vocab->specials.lengths[n_bytes];
    for (; at + n_bytes <= end; at++) {
        const char *bytes = pass->text.bytes + at;
        if (!has_byte(length->first, bytes[0]) || !has_byte(length->last, bytes[n_bytes - 1]))
            continue;
        int32_t id = infer_vocab_find(vocab, (struct gguf_str){bytes, n_bytes});
        uint32_t flags = id < 0 ? 0 : vocab->tokens[id].flags;
        if (!(flags & TOKEN_SPECIAL) || (flags & TOKEN_CONTROL && touches_quoted(pass, at)))
            continue;
        struct infer_special_match match = {(uint32_t)at, (uint32_t)(at + n_bytes), id};
        gguf_buf_append(&pass->matches, &match, sizeof match);
        at += n_bytes - 1;
    }
}

int infer_specials_find(const struct infer_vocab *vocab, struct gguf_str text,
                        const struct infer_text_range *quoted, size_t n_quoted,
                        struct gguf_buf *matches, struct gguf_error *err)
{
    size_t n_bytes = GGUF_MIN(text.n_bytes, INFER_MAX_SPECIAL_BYTES);
    for (; n_bytes > 0 && !matches->failed; n_bytes--) {
        if (!vocab->specials.lengths[n_bytes].is_used)
            continue;
        struct pass pass = {vocab, text, n_bytes, quoted, n_quoted, {0}};
        const struct infer_special_match *longer = (const void *)matches->bytes;
        size_t at = 0;
        for (size_t i = 0; i < matches->n_bytes / sizeof *longer; i++) {
            search_gap(&pass, at, longer[i].start);
            gguf_buf_append(&pass.matches, &longer[i], sizeof *longer);
            at = longer[i].end;
        }
        search_gap(&pass, at, text.n_bytes);
        gguf_buf_free(matches);
        *matches = pass.matches;
    }
    return gguf_buf_check(matches, err);
}
