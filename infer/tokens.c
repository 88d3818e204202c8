/* Text to token ids and back, for ggufs tokenize. */
#include <ctype.h>

#include "gguf/text/lines.h"
#include "infer/infer.h"
#include "infer/token/vocab.h"

/* Also what a list of JSON or Python has. */
static bool is_separator(char byte)
{
    return isspace((unsigned char)byte) || byte == ',' || byte == '[' || byte == ']';
}

static int add_id(const struct infer_vocab *vocab, struct gguf_str word,
                  struct infer_tokens *tokens, struct gguf_error *err)
{
    int64_t id = 0, n_tokens = infer_vocab_info(vocab)->n_tokens;
    for (size_t i = 0; i < word.n_bytes && id < n_tokens; i++)
        id = isdigit((unsigned char)word.bytes[i]) ? id * 10 + word.bytes[i] - '0' : n_tokens;
    if (id >= n_tokens)
        return gguf_fail(err, -EBADMSG,
                         "word %zu, %s, is no token id; give whole numbers from 0 to %zu",
                         tokens->n_ids + 1, gguf_quote(word).text, (size_t)n_tokens - 1);
    return infer_tokens_add(tokens, (int32_t)id, err);
}

static int parse_ids(const struct infer_vocab *vocab, struct gguf_str text,
                     struct infer_tokens *tokens, struct gguf_error *err)
{
    int rc = gguf_lines_start(&text, err);
    for (size_t at = 0, start = 0; rc == 0 && at <= text.n_bytes; at++) {
        if (at < text.n_bytes && !is_separator(text.bytes[at]))
            continue;
        if (at > start)
            rc = add_id(vocab, (struct gguf_str){text.bytes + start, at - start}, tokens, err);
        start = at + 1;
    }
    return rc;
}

/* A token that an answer would not show is spelt out. */
static void set_piece(const struct infer_vocab *vocab, int32_t id, struct gguf_buf *piece)
{
    gguf_buf_cut(piece, 0);
    infer_vocab_put_text(vocab, id, piece);
    if (piece->n_bytes == 0)
        gguf_buf_put(piece, infer_vocab_spelling(vocab, id));
}

/* Some tokenizers put a blank before the text, and again after each special token. */
static int find_added_blank(const struct infer_vocab *vocab, bool *adds_blank,
                            struct gguf_error *err)
{
    struct infer_tokens tokens = {0};
    struct gguf_buf piece = {0};
    int rc = infer_tokenize(vocab, gguf_str_of("a"), NULL, 0, &tokens, err);
    if (tokens.n_ids > 0)
        set_piece(vocab, tokens.ids[0], &piece);
    *adds_blank = gguf_str_starts(gguf_buf_str(&piece), " ");
    if (rc == 0)
        rc = gguf_buf_check(&piece, err);
    gguf_buf_free(&piece);
    infer_tokens_free(&tokens);
    return rc;
}

static int put_text(const struct infer_vocab *vocab, const struct infer_tokens *tokens,
                    struct gguf_buf *out, struct gguf_error *err)
{
    struct gguf_buf piece = {0};
    bool adds_blank;
    int rc = find_added_blank(vocab, &adds_blank, err);
    for (size_t i = 0; rc == 0 && i < tokens->n_ids; i++) {
        set_piece(vocab, tokens->ids[i], &piece);
        struct gguf_str text = gguf_buf_str(&piece);
        bool starts_text = i == 0 || infer_vocab_is_special(vocab, tokens->ids[i - 1]);
        size_t n_added = adds_blank && starts_text && gguf_str_starts(text, " ") &&
                         !infer_vocab_is_special(vocab, tokens->ids[i]);
        gguf_buf_append(out, text.bytes + n_added, text.n_bytes - n_added);
    }
    out->failed |= piece.failed;
    gguf_buf_free(&piece);
    return rc;
}

static void put_pieces(const struct infer_vocab *vocab, const struct infer_tokens *tokens,
                       struct gguf_buf *out)
{
    struct gguf_buf piece = {0};
    for (size_t i = 0; i < tokens->n_ids; i++) {
        set_piece(vocab, tokens->ids[i], &piece);
        gguf_buf_printf(out, "%d\t", tokens->ids[i]);
        gguf_line_escape(out, gguf_buf_str(&piece));
        gguf_buf_putc(out, '\n');
    }
    out->failed |= piece.failed;
    gguf_buf_free(&piece);
}

static void put_ids(const struct infer_tokens *tokens, struct gguf_buf *out)
{
    for (size_t i = 0; i < tokens->n_ids; i++)
        gguf_buf_printf(out, i > 0 ? " %d" : "%d", tokens->ids[i]);
    gguf_buf_putc(out, '\n');
}

int infer_put_tokens(const struct gguf_snapshot *snapshot, struct gguf_str input,
                     enum infer_token_form from, enum infer_token_form to, struct gguf_buf *out,
                     struct gguf_error *err)
{
    struct infer_vocab *vocab;
    int rc = infer_vocab_new(snapshot, &vocab, err);
    if (rc < 0)
        return rc;
    struct infer_tokens tokens = {0};
    rc = from == INFER_AS_TEXT ? infer_tokenize(vocab, input, NULL, 0, &tokens, err)
                               : parse_ids(vocab, input, &tokens, err);
    if (rc == 0 && to == INFER_AS_TEXT)
        rc = put_text(vocab, &tokens, out, err);
    else if (rc == 0 && to == INFER_AS_PIECES)
        put_pieces(vocab, &tokens, out);
    else if (rc == 0)
        put_ids(&tokens, out);
    infer_tokens_free(&tokens);
    infer_vocab_free(vocab);
    return rc < 0 ? rc : gguf_buf_check(out, err);
}
