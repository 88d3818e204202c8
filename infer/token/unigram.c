/* SentencePiece's Unigram, as in XLM-R. The text is normalised, and a word starts at each space,
 * which is spelt U+2581. Of all the ways to cut a word into tokens, the one whose scores have the
 * highest sum is taken. One pass finds it: the best way to each place is the best way to an earlier
 * one, and one more token. */
#include <math.h>

#include "infer/token/table.h"

#define MARK 0x2581
#define UNKNOWN_PENALTY 10 /* below the lowest score */

/* The last token on the best way to a place in the word. */
struct place {
    double score; /* of the whole way */
    int32_t id;
    uint32_t n_bytes; /* 0 until there is a way */
};

struct cutter {
    const struct infer_vocab *vocab;
    struct infer_tokens *tokens;
    struct gguf_buf word, places;
};

int infer_unigram_read(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                       struct gguf_error *err)
{
    if (!gguf_snapshot_value(snapshot, TOKENIZER_KEY("scores")))
        return gguf_fail(err, -EBADMSG, "%s is missing; copy it from a sound file of this model",
                         TOKENIZER_KEY("scores"));
    gguf_value_bool(gguf_snapshot_value(snapshot, TOKENIZER_KEY("remove_extra_whitespaces")),
                    &vocab->squeezes_spaces);
    float lowest = 0;
    for (int32_t id = 0; id < vocab->info.n_tokens; id++)
        if (vocab->tokens[id].flags & TOKEN_ENCODED)
            lowest = fminf(lowest, vocab->tokens[id].score);
    vocab->unknown_score = (double)lowest - UNKNOWN_PENALTY;
    return infer_charsmap_read(&vocab->charsmap, snapshot, err);
}

static void offer(struct place *from, size_t n_bytes, int32_t id, double score)
{
    score += from->score;
    if (from[n_bytes].n_bytes == 0 || score > from[n_bytes].score)
        from[n_bytes] = (struct place){score, id, n_bytes};
}

/* Each token that starts the text; and its first character as unknown, unless that is one. */
static void offer_tokens(const struct infer_vocab *vocab, struct gguf_str text, struct place *from)
{
    for (size_t n_bytes = 0; n_bytes < text.n_bytes;) {
        bool is_single = n_bytes == 0;
        n_bytes += infer_character_bytes(text, n_bytes);
        if (!is_single && n_bytes > vocab->longest_bytes)
            break;
        int32_t id = infer_vocab_find_text(vocab, (struct gguf_str){text.bytes, n_bytes});
        if (id >= 0)
            offer(from, n_bytes, id, vocab->tokens[id].score);
        else if (is_single)
            offer(from, n_bytes, vocab->info.unknown, vocab->unknown_score);
    }
}

/* The way is read from its end. Unknown characters in a row make one token. */
static int put_way(struct cutter *cutter, const struct place *place, struct gguf_error *err)
{
    struct infer_tokens *tokens = cutter->tokens;
    size_t first = tokens->n_ids;
    int rc = 0;
    for (int32_t later = INFER_NO_TOKEN; rc == 0 && place->n_bytes > 0; place -= place->n_bytes) {
        if (place->id != cutter->vocab->info.unknown || place->id != later)
            rc = infer_tokens_add(tokens, place->id, err);
        later = place->id;
    }
    for (size_t end = tokens->n_ids; first + 1 < end; first++, end--)
        GGUF_SWAP(tokens->ids[first], tokens->ids[end - 1]);
    return rc;
}

static int end_word(struct cutter *cutter, struct gguf_error *err)
{
    struct gguf_str word = gguf_buf_str(&cutter->word);
    gguf_buf_cut(&cutter->places, 0);
    struct place *places = gguf_buf_grow(&cutter->places, (word.n_bytes + 1) * sizeof *places);
    if (!places || cutter->word.failed)
        return gguf_fail_memory(err);
    for (size_t at = 0; at < word.n_bytes; at += infer_character_bytes(word, at))
        offer_tokens(cutter->vocab, (struct gguf_str){word.bytes + at, word.n_bytes - at},
                     places + at);
    gguf_buf_cut(&cutter->word, 0);
    return put_way(cutter, places + word.n_bytes, err);
}

int infer_unigram_cut(const struct infer_vocab *vocab, struct gguf_str text,
                      struct infer_tokens *tokens, struct gguf_error *err)
{
    struct cutter cutter = {.vocab = vocab, .tokens = tokens};
    struct gguf_buf normal = {0};
    bool owes_mark = vocab->add_space_prefix;
    int rc = 0;
    while (rc == 0 && text.n_bytes > 0 && !normal.failed) {
        gguf_buf_cut(&normal, 0);
        infer_charsmap_take(&vocab->charsmap, &text, &normal);
        for (struct gguf_str rest = gguf_buf_str(&normal); rc == 0 && rest.n_bytes > 0;) {
            const char *start = rest.bytes;
            int32_t character = infer_take_character(&rest);
            bool is_mark = character == MARK || character == ' ';
            if (vocab->squeezes_spaces && infer_is_space(character)) {
                owes_mark = true;
                continue;
            }
            if (is_mark || owes_mark) {
                rc = end_word(&cutter, err);
                gguf_buf_puts(&cutter.word, SPACE_MARK);
            }
            gguf_buf_append(&cutter.word, start, is_mark ? 0 : rest.bytes - start);
            owes_mark = false;
        }
    }
    if (rc == 0)
        rc = normal.failed ? gguf_fail_memory(err) : end_word(&cutter, err);
    gguf_buf_free(&normal);
    gguf_buf_free(&cutter.word);
    gguf_buf_free(&cutter.places);
    return rc;
}
