/* Text to ids, in three stages. Special tokens are cut out. The pre-tokenizer splits what lies
 * between them into words. Each word starts as single characters, and neighbours are merged until
 * the vocabulary has no merge left. No token crosses a boundary of an earlier stage. WordPiece and
 * Unigram have their own second and third stages. */
#include <stdlib.h>

#include "infer/token/merge.h"
#include "infer/token/table.h"

int infer_tokens_add(struct infer_tokens *tokens, int32_t id, struct gguf_error *err)
{
    if (tokens->n_ids == tokens->capacity) {
        size_t capacity = GGUF_MAX(2 * tokens->capacity, 64);
        int32_t *ids = reallocarray(tokens->ids, capacity, sizeof *ids);
        if (!ids)
            return gguf_fail_memory(err);
        tokens->ids = ids;
        tokens->capacity = capacity;
    }
    tokens->ids[tokens->n_ids++] = id;
    return 0;
}

void infer_tokens_free(struct infer_tokens *tokens)
{
    free(tokens->ids);
    *tokens = (struct infer_tokens){0};
}

struct job {
    const struct infer_vocab *vocab;
    struct infer_merger merger;
    struct gguf_buf rewritten, spelt;
    struct infer_tokens *tokens;
};

static int put_word(void *context, struct gguf_str word, struct gguf_error *err)
{
    struct job *job = context;
    const struct infer_vocab *vocab = job->vocab;
    unsigned flags = vocab->pre_flags;
    struct gguf_str rest = word;
    if (flags & PRE_DROPS_SPACES && infer_is_space(infer_take_character(&rest)))
        return 0;
    gguf_buf_cut(&job->spelt, 0);
    if (vocab->add_space_prefix)
        infer_vocab_spell(vocab, gguf_str_of(" "), &job->spelt);
    infer_vocab_spell(vocab, word, &job->spelt);
    if (job->spelt.failed)
        return gguf_fail_memory(err);

    struct gguf_str spelt = gguf_buf_str(&job->spelt);
    if (flags & PRE_WHOLE_WORDS || (flags & PRE_WHOLE_NEWLINES && word.bytes[0] == '\n')) {
        int32_t id = infer_vocab_find_text(vocab, spelt);
        if (id >= 0)
            return infer_tokens_add(job->tokens, id, err);
    }
    return infer_merge(&job->merger, spelt, job->tokens, err);
}

static void rewrite(struct gguf_str text, unsigned flags, struct gguf_buf *out)
{
    gguf_buf_cut(out, 0);
    for (int32_t previous = -1, character; text.n_bytes; previous = character) {
        character = infer_take_character(&text);
        if (flags & PRE_SQUEEZES && infer_is_space(character)) {
            character = ' ';
            if (previous == ' ')
                continue;
        }
        if (flags & PRE_UNESCAPES && character == 0x200c && (previous == '[' || previous == '<'))
            continue;
        if (flags & PRE_SPACES_LINES && (previous < 0 || previous == '\n') && character != '\n' &&
            character != ' ' && character != 0x2581)
            gguf_buf_putc(out, ' ');
        uint8_t bytes[4];
        int32_t written = flags & PRE_LOWERS ? utf8proc_tolower(character) : character;
        gguf_buf_append(out, bytes, (size_t)utf8proc_encode_char(written, bytes));
        /* The one letter whose lower case is two characters: İ keeps its dot. */
        if (flags & PRE_LOWERS && character == 0x130)
            gguf_buf_puts(out, "\xcc\x87");
    }
}

/* Text between special tokens. To SentencePiece, all of it is one word. */
static int put_fragment(struct job *job, struct gguf_str text, size_t start, size_t end,
                        struct gguf_error *err)
{
    if (start >= end)
        return 0;
    struct gguf_str fragment = {text.bytes + start, end - start};
    if (job->vocab->cut)
        return job->vocab->cut(job->vocab, fragment, job->tokens, err);
    if (!job->vocab->pre)
        return put_word(job, fragment, err);
    if (job->vocab->pre_flags & PRE_REWRITES) {
        rewrite(fragment, job->vocab->pre_flags, &job->rewritten);
        if (job->rewritten.failed)
            return gguf_fail_memory(err);
        fragment = gguf_buf_str(&job->rewritten);
    }
    return infer_split(&job->vocab->splitter, fragment, put_word, job, err);
}

static bool is_blank(char byte)
{
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

static size_t skip_blanks(struct gguf_str text, size_t at, size_t end)
{
    while (at < end && is_blank(text.bytes[at]))
        at++;
    return at;
}

int infer_tokenize(const struct infer_vocab *vocab, struct gguf_str text,
                   const struct infer_text_range *quoted, size_t n_quoted,
                   struct infer_tokens *tokens, struct gguf_error *err)
{
    if (text.n_bytes > INFER_MAX_TEXT_BYTES)
        return gguf_fail(err, -EFBIG, "the text is longer than the limit of %d MiB; send less",
                         INFER_MAX_TEXT_BYTES >> 20);
    struct job job = {.vocab = vocab, .merger = {.vocab = vocab}, .tokens = tokens};
    struct gguf_buf found = {0};
    int rc = infer_specials_find(vocab, text, quoted, n_quoted, &found, err);
    const struct infer_special_match *matches = (const void *)found.bytes;
    size_t n_matches = found.n_bytes / sizeof *matches, at = 0;
    for (size_t i = 0; rc == 0 && i < n_matches; i++) {
        uint32_t flags = vocab->tokens[matches[i].id].flags;
        size_t end = matches[i].start;
        while (flags & TOKEN_STRIPS_BEFORE && end > at && is_blank(text.bytes[end - 1]))
            end--;
        rc = put_fragment(&job, text, at, end, err);
        if (rc == 0)
            rc = infer_tokens_add(tokens, matches[i].id, err);
        at = matches[i].end;
        if (flags & TOKEN_STRIPS)
            at = skip_blanks(text, at, i + 1 < n_matches ? matches[i + 1].start : text.n_bytes);
    }
    if (rc == 0)
        rc = put_fragment(&job, text, at, text.n_bytes, err);
    gguf_buf_free(&found);
    gguf_buf_free(&job.rewritten);
    gguf_buf_free(&job.spelt);
    infer_merger_free(&job.merger);
    return rc;
}
