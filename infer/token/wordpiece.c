/* BERT's WordPiece, as Hugging Face's tokenizers does it. Words end at white space, and a mark of
 * punctuation or a Chinese character is a word by itself. From a word, the longest token is taken
 * again and again. GGUF spells a word's first token with U+2581 before it, and the others bare. */
#include "infer/token/table.h"

#include <ctype.h>

#define MAX_WORD_CHARACTERS 100 /* a longer word is unknown */
#define MARK_BYTES (sizeof SPACE_MARK - 1)
#define MAX_PARTS 4 /* that a character decomposes into */

/* The gap before U+2B920 is that of Hugging Face, and so of the models' training. */
static const struct {
    int32_t first, last;
} chinese[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
               {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};

struct word {
    const struct infer_vocab *vocab;
    struct infer_tokens *tokens;
    struct gguf_error *err;
    int rc;
    size_t n_characters;
    size_t n_bytes; /* with the mark */
    char bytes[MARK_BYTES + 4 * MAX_WORD_CHARACTERS];
};

int infer_wordpiece_read(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                         struct gguf_error *err)
{
    vocab->lowers_case = true;
    gguf_value_bool(gguf_snapshot_value(snapshot, TOKENIZER_KEY("normalizer.lowercase")),
                    &vocab->lowers_case);
    vocab->strips_accents = vocab->lowers_case;
    gguf_value_bool(gguf_snapshot_value(snapshot, TOKENIZER_KEY("normalizer.strip_accents")),
                    &vocab->strips_accents);
    /* [CLS] and [SEP] are added whatever the flags say. Old files have a key for the first. */
    struct infer_vocab_info *info = &vocab->info;
    info->bos = infer_vocab_read_id(vocab, snapshot, TOKENIZER_KEY("cls_token_id"), info->bos);
    info->eos =
        infer_vocab_read_id(vocab, snapshot, TOKENIZER_KEY("seperator_token_id"), info->eos);
    info->add_bos = info->add_eos = true;
    if (info->bos >= 0 && info->eos >= 0)
        return 0;
    return gguf_fail(
        err, -EBADMSG, "%s names no token; find %s in info/tokens.tsv and write its id",
        info->bos < 0 ? TOKENIZER_KEY("bos_token_id") : TOKENIZER_KEY("seperator_token_id"),
        info->bos < 0 ? "[CLS]" : "[SEP]");
}

/* The longest token that starts at *at, which it passes. */
static int32_t take_longest(const struct word *word, size_t *at)
{
    struct gguf_str piece = {word->bytes + *at, word->n_bytes - *at};
    /* A mark within the text must not pass for the start of a word. */
    size_t most =
        *at > 0 && gguf_str_starts(piece, SPACE_MARK) ? MARK_BYTES : word->vocab->longest_bytes;
    piece.n_bytes = GGUF_MIN(piece.n_bytes, most);
    for (; piece.n_bytes > (*at == 0 ? MARK_BYTES : 0); piece.n_bytes--) {
        int32_t id = infer_vocab_find_text(word->vocab, piece);
        if (id >= 0) {
            *at += piece.n_bytes;
            return id;
        }
    }
    return INFER_NO_TOKEN;
}

/* A word is unknown as a whole if any part of it is. */
static void end_word(struct word *word)
{
    size_t n_before = word->tokens->n_ids;
    bool is_known = word->n_characters <= MAX_WORD_CHARACTERS;
    for (size_t at = 0;
         word->n_characters > 0 && at < word->n_bytes && is_known && word->rc == 0;) {
        int32_t id = take_longest(word, &at);
        is_known = id >= 0;
        word->rc = infer_tokens_add(word->tokens, id, word->err);
    }
    if (!is_known && word->rc == 0) {
        word->tokens->n_ids = n_before;
        word->rc = infer_tokens_add(word->tokens, word->vocab->info.unknown, word->err);
    }
    word->n_characters = 0;
    word->n_bytes = MARK_BYTES;
}

static bool stands_alone(int32_t character)
{
    if (character < 0x80)
        return ispunct(character);
    for (size_t i = 0; i < GGUF_COUNT(chinese); i++)
        if (character >= chinese[i].first && character <= chinese[i].last)
            return true;
    utf8proc_category_t category = utf8proc_category(character);
    return category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
}

static void put_character(struct word *word, int32_t character)
{
    bool is_alone = stands_alone(character);
    if (is_alone)
        end_word(word);
    if (word->n_characters++ < MAX_WORD_CHARACTERS)
        word->n_bytes += utf8proc_encode_char(character, (uint8_t *)word->bytes + word->n_bytes);
    if (is_alone)
        end_word(word);
}

static void put_normalized(struct word *word, int32_t character)
{
    const struct infer_vocab *vocab = word->vocab;
    int32_t parts[MAX_PARTS] = {character};
    ssize_t n_parts = 1;
    /* U+0130 alone has a lower case of two characters, which are those of its decomposition. */
    if (vocab->strips_accents || (vocab->lowers_case && character == 0x130))
        n_parts = utf8proc_decompose_char(character, parts, MAX_PARTS, UTF8PROC_DECOMPOSE, NULL);
    for (ssize_t i = 0; i < GGUF_MIN(n_parts, MAX_PARTS); i++)
        if (!vocab->strips_accents || utf8proc_category(parts[i]) != UTF8PROC_CATEGORY_MN)
            put_character(word, vocab->lowers_case ? utf8proc_tolower(parts[i]) : parts[i]);
}

static bool is_dropped(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);
    if (category == UTF8PROC_CATEGORY_CC)
        return character != '\t' && character != '\n' && character != '\r';
    return category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO ||
           character == 0xfffd;
}

int infer_wordpiece_cut(const struct infer_vocab *vocab, struct gguf_str text,
                        struct infer_tokens *tokens, struct gguf_error *err)
{
    struct word word = {vocab, tokens, err, .n_bytes = MARK_BYTES, .bytes = SPACE_MARK};
    while (text.n_bytes > 0 && word.rc == 0) {
        int32_t character = infer_take_character(&text);
        if (is_dropped(character))
            continue;
        if (infer_is_space(character))
            end_word(&word);
        else
            put_normalized(&word, character);
    }
    end_word(&word);
    return word.rc;
}
