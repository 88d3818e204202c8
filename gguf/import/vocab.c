/* The tokens, from tokenizer.model or tokenizer.json and the files that add to them. There is one
 * for each row of the embedding. */
#include "gguf/import/vocab.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "gguf/base/half.h"
#include "gguf/base/index.h"

#define MAX_MERGES (1 << 23)
#define MAX_STEPS_BYTES (1 << 20) /* they are searched many times */
#define ADDED_SCORE (-1000)
#define PADDING_SCORE (-10000)
/* Below that of any merge, and exact as a float. */
#define UNMERGED_SCORE (-2.0F * MAX_MERGES)

/* Give the id what has been appended to the spellings since `start`. */
static void set_token(struct gguf_vocab *vocab, size_t id, size_t start, float score,
                      enum gguf_token_type type)
{
    vocab->tokens[id] = (struct gguf_token){start, vocab->spellings.n_bytes - start, score, type};
}

static void refuse_surplus(const struct gguf_vocab *vocab, const char *file)
{
    gguf_refuse(
        vocab->conversion, -EBADMSG,
        "%s has tokens beyond the %zu that config.json gives as vocab_size; " GGUF_GET_AGAIN, file,
        vocab->n_tokens);
}

static void read_pieces(struct gguf_vocab *vocab)
{
    struct gguf_error cause;
    struct gguf_sentencepiece model;
    int rc = gguf_sentencepiece_parse(vocab->conversion->files[GGUF_FILE_PIECES], &model, &cause);
    if (rc < 0) {
        gguf_refuse(vocab->conversion, rc, "tokenizer.model %s", cause.message);
        return;
    }
    if (model.n_pieces > vocab->n_tokens)
        refuse_surplus(vocab, "tokenizer.model");
    vocab->adds_space = model.adds_space;
    struct gguf_piece piece;
    for (size_t id = 0; id < vocab->n_tokens && gguf_sentencepiece_next(&model, &piece); id++) {
        size_t start = vocab->spellings.n_bytes;
        gguf_buf_put(&vocab->spellings, piece.text);
        /* transformers sets apart only those that it lists as added. */
        set_token(vocab, id, start, piece.score,
                  piece.type == GGUF_TOKEN_USER_DEFINED ? GGUF_TOKEN_NORMAL : piece.type);
    }
}

static bool is_byte_token(struct gguf_str text)
{
    return text.n_bytes == 6 && gguf_str_starts(text, "<0x") && text.bytes[5] == '>' &&
           isxdigit((unsigned char)text.bytes[3]) && isxdigit((unsigned char)text.bytes[4]);
}

static void read_ids(struct gguf_vocab *vocab)
{
    struct gguf_str rest = gguf_json_members(vocab->ids), text, number;
    while (vocab->conversion->rc == 0 && gguf_json_next_member(&rest, &text, &number)) {
        uint64_t id = 0;
        if (!gguf_json_count(number, UINT64_MAX, &id))
            gguf_refuse(vocab->conversion, -EBADMSG,
                        "tokenizer.json gives %s an id that is no whole number; download it again",
                        gguf_json_quote(text).text);
        if (id >= vocab->n_tokens) {
            refuse_surplus(vocab, "tokenizer.json");
            return;
        }
        if (vocab->tokens[id].type)
            gguf_refuse(vocab->conversion, -EBADMSG,
                        "tokenizer.json gives %s the id of another token; download it again",
                        gguf_json_quote(text).text);
        size_t start = vocab->spellings.n_bytes;
        gguf_json_unquote(text, &vocab->spellings);
        set_token(vocab, id, start, UNMERGED_SCORE, GGUF_TOKEN_NORMAL);
        if (vocab->algorithm == GGUF_BPE && !vocab->is_byte_level &&
            is_byte_token(gguf_token_text(vocab, id)))
            vocab->tokens[id].type = GGUF_TOKEN_BYTE;
    }
}

/* Unigram lists [text, score] by id. An added token, which is there already, keeps its type. */
static void read_scored(struct gguf_vocab *vocab)
{
    uint64_t unknown = UINT64_MAX;
    gguf_json_count(gguf_json_member(vocab->model, "unk_id"), UINT32_MAX, &unknown);
    struct gguf_str rest = gguf_json_elements(vocab->ids), entry, text, number;
    for (size_t id = 0; vocab->conversion->rc == 0 && gguf_json_next(&rest, &entry); id++) {
        struct gguf_str pair = gguf_json_elements(entry);
        double score;
        if (id >= vocab->n_tokens) {
            refuse_surplus(vocab, "tokenizer.json");
        } else if (!gguf_json_next(&pair, &text) || !gguf_json_is_string(text) ||
                   !gguf_json_next(&pair, &number) || !gguf_json_real(number, &score)) {
            gguf_refuse(vocab->conversion, -EBADMSG,
                        "tokenizer.json has the token %s, which is not a text and a score; "
                        "download it again",
                        gguf_json_quote(entry).text);
        } else {
            enum gguf_token_type type = id == unknown ? GGUF_TOKEN_UNKNOWN : vocab->tokens[id].type;
            size_t start = vocab->spellings.n_bytes;
            gguf_json_unquote(text, &vocab->spellings);
            set_token(vocab, id, start, (float)score, type ? type : GGUF_TOKEN_NORMAL);
        }
    }
}

/* ---- Merges ---- */

/* A merge is "a b" or ["a", "b"]. Append its parts, with or without the blank. */
static bool put_merge(struct gguf_str merge, bool has_blank, struct gguf_buf *out)
{
    size_t start = out->n_bytes;
    struct gguf_str rest = gguf_json_elements(merge), left, right, more;
    if (gguf_json_is_string(merge)) {
        gguf_json_unquote(merge, out);
    } else if (gguf_json_next(&rest, &left) && gguf_json_next(&rest, &right) &&
               gguf_json_is_string(left) && gguf_json_is_string(right) &&
               !gguf_json_next(&rest, &more)) {
        gguf_json_unquote(left, out);
        gguf_buf_append(out, " ", has_blank);
        gguf_json_unquote(right, out);
        return true;
    }
    char *blank =
        out->n_bytes > start ? memchr(out->bytes + start, ' ', out->n_bytes - start) : NULL;
    if (blank && !has_blank) {
        memmove(blank, blank + 1, out->bytes + out->n_bytes - blank);
        out->n_bytes--;
    }
    return blank || out->failed;
}

/* Take the next into `text`. *rank counts them. */
static bool next_merge(const struct gguf_vocab *vocab, struct gguf_str *rest, size_t *rank,
                       struct gguf_buf *text)
{
    struct gguf_str merge;
    gguf_buf_cut(text, 0);
    if (!gguf_json_next(rest, &merge))
        return false;
    if (++*rank > MAX_MERGES)
        gguf_refuse(vocab->conversion, -EFBIG,
                    "tokenizer.json passes the limit of %d merges; download it again", MAX_MERGES);
    if (!put_merge(merge, vocab->is_byte_level, text))
        gguf_refuse(vocab->conversion, -EBADMSG,
                    "tokenizer.json has the merge %s, which is not two tokens; download it again",
                    gguf_json_quote(merge).text);
    return gguf_need_memory(vocab->conversion, !text->failed) && vocab->conversion->rc == 0;
}

static void add_merges(const struct gguf_vocab *vocab)
{
    struct gguf_buf text = {0};
    struct gguf_buf *payload =
        gguf_add_key(vocab->conversion, "tokenizer.ggml.merges", GGUF_VALUE_ARRAY);
    gguf_put_array_start(payload, GGUF_VALUE_STRING, 0);
    size_t count_end = payload->n_bytes, n_merges = 0;
    for (struct gguf_str rest = vocab->merges; next_merge(vocab, &rest, &n_merges, &text);)
        gguf_put_string(payload, gguf_buf_str(&text));
    if (!payload->failed)
        gguf_store_uint(payload->bytes + count_end - 8, n_merges, 8, GGUF_LITTLE);
    gguf_buf_free(&text);
}

/* SentencePiece joins the pair that makes the token with the best score, so a token's score is the
 * rank of the first merge that makes it. */
static void score_by_merges(struct gguf_vocab *vocab)
{
    struct gguf_index ids = {0};
    struct gguf_buf text = {0};
    if (!gguf_need_memory(vocab->conversion, gguf_index_init(&ids, vocab->n_tokens, NULL) >= 0))
        return;
    for (size_t id = 0; id < vocab->n_tokens; id++)
        if (vocab->tokens[id].type)
            gguf_index_add(&ids, gguf_token_text(vocab, id), id);
    size_t rank = 0;
    for (struct gguf_str rest = vocab->merges; next_merge(vocab, &rest, &rank, &text);) {
        int64_t id = gguf_index_find(&ids, gguf_buf_str(&text));
        if (id >= 0 && vocab->tokens[id].score == UNMERGED_SCORE)
            vocab->tokens[id].score = -(float)rank;
    }
    gguf_index_free(&ids);
    gguf_buf_free(&text);
}

/* ---- Added tokens, which are found in a text before it is split ---- */

/* Many models fail to say so. */
static bool looks_special(struct gguf_str text)
{
    static const char *const ends[][2] = {{"<|", "|>"}, {"<｜", "｜>"}, {"<unused", ">"}};
    for (size_t i = 0; i < GGUF_COUNT(ends); i++)
        if (gguf_str_starts(text, ends[i][0]) && gguf_str_ends(text, ends[i][1]))
            return true;
    return gguf_str_is(text, "<pad>") || gguf_str_is(text, "<mask>") ||
           gguf_str_is(text, "<2mass>") || gguf_str_is(text, "[@BOS@]");
}

/* A user-defined token is matched against the text as it is, with real spaces. */
static void unmark_spaces(struct gguf_buf *spellings, size_t start)
{
    size_t end = start, n_mark_bytes = strlen(GGUF_SPACE_MARK);
    for (size_t at = start; at < spellings->n_bytes;) {
        bool is_mark = strncmp(spellings->bytes + at, GGUF_SPACE_MARK, n_mark_bytes) == 0;
        spellings->bytes[end++] = is_mark ? ' ' : spellings->bytes[at];
        at += is_mark ? n_mark_bytes : 1;
    }
    gguf_buf_cut(spellings, end);
}

/* One past the embedding is dropped: it is for images, or was never trained. If `defers`, so is one
 * that an earlier file has set apart already. */
static void add_token(struct gguf_vocab *vocab, struct gguf_str number, struct gguf_str content,
                      bool is_special, bool defers)
{
    uint64_t id;
    if (!gguf_json_count(number, UINT32_MAX, &id) || !gguf_json_is_string(content)) {
        gguf_refuse(vocab->conversion, -EBADMSG,
                    "the added token %s lacks its text or its id; " GGUF_GET_AGAIN,
                    gguf_json_quote(gguf_json_or(content, number)).text);
        return;
    }
    if (id >= vocab->n_tokens)
        return;
    size_t start = vocab->spellings.n_bytes;
    gguf_json_unquote(content, &vocab->spellings);
    struct gguf_str text = gguf_buf_str(&vocab->spellings);
    text = (struct gguf_str){text.bytes + start, text.n_bytes - start};
    enum gguf_token_type type = vocab->tokens[id].type;
    bool is_apart = type == GGUF_TOKEN_CONTROL || type == GGUF_TOKEN_UNKNOWN;
    if (defers && is_apart && gguf_str_equal(text, gguf_token_text(vocab, id)))
        return;
    is_special |= looks_special(text);
    if (!is_special)
        unmark_spaces(&vocab->spellings, start);
    set_token(vocab, id, start, ADDED_SCORE,
              is_special ? GGUF_TOKEN_CONTROL : GGUF_TOKEN_USER_DEFINED);
}

static void read_added_tokens(struct gguf_vocab *vocab)
{
    const struct gguf_str *files = vocab->conversion->files;
    struct gguf_str rest = files[GGUF_FILE_ADDED_TOKENS], name, entry, id, content, is_special;
    const struct gguf_json_pick picks[] = {
        {"id", &id}, {"content", &content}, {"special", &is_special}, {0}};
    while (gguf_json_next_member(&rest, &content, &id))
        add_token(vocab, id, content, false, false);
    rest = gguf_json_members(
        gguf_json_member(files[GGUF_FILE_TOKENIZER_CONFIG], "added_tokens_decoder"));
    while (gguf_json_next_member(&rest, &name, &entry)) {
        gguf_json_pick(entry, picks);
        id = (struct gguf_str){name.bytes + 1, name.n_bytes - 2};
        add_token(vocab, id, content, gguf_json_is_true(is_special), false);
    }
    for (rest = gguf_json_elements(vocab->added_tokens); gguf_json_next(&rest, &entry);) {
        gguf_json_pick(entry, picks);
        add_token(vocab, id, content, gguf_json_is_true(is_special), true);
    }
}

/* ---- Keys ---- */

static struct gguf_buf *start_column(const struct gguf_vocab *vocab, const char *name,
                                     enum gguf_value_type type)
{
    struct gguf_buf *payload = gguf_add_key(vocab->conversion, name, GGUF_VALUE_ARRAY);
    gguf_put_array_start(payload, type, vocab->n_tokens);
    return payload;
}

/* WordPiece marks the tokens that go on with a word, and GGUF those that start one. */
static void put_wordpiece(const struct gguf_vocab *vocab, size_t id, struct gguf_buf *payload)
{
    struct gguf_str text = gguf_token_text(vocab, id), mark = gguf_str_of("");
    if (vocab->tokens[id].type != GGUF_TOKEN_CONTROL && gguf_str_starts(text, "##"))
        text = (struct gguf_str){text.bytes + 2, text.n_bytes - 2};
    else if (vocab->tokens[id].type != GGUF_TOKEN_CONTROL)
        mark = gguf_str_of(GGUF_SPACE_MARK);
    gguf_put_bits(payload, GGUF_VALUE_U64, mark.n_bytes + text.n_bytes);
    gguf_buf_put(payload, mark);
    gguf_buf_put(payload, text);
}

static void add_columns(struct gguf_vocab *vocab)
{
    for (size_t id = 0; id < vocab->n_tokens; id++) {
        if (vocab->tokens[id].type)
            continue;
        size_t start = vocab->spellings.n_bytes;
        gguf_buf_printf(&vocab->spellings, "[PAD%zu]", id);
        set_token(vocab, id, start, PADDING_SCORE, GGUF_TOKEN_UNUSED);
    }
    struct gguf_buf *payload = start_column(vocab, "tokenizer.ggml.tokens", GGUF_VALUE_STRING);
    for (size_t id = 0; id < vocab->n_tokens; id++) {
        if (vocab->algorithm == GGUF_WORDPIECE)
            put_wordpiece(vocab, id, payload);
        else
            gguf_put_string(payload, gguf_token_text(vocab, id));
    }
    start_column(vocab, "tokenizer.ggml.token_type", GGUF_VALUE_I32);
    for (size_t id = 0; id < vocab->n_tokens; id++)
        gguf_put_bits(payload, GGUF_VALUE_I32, vocab->tokens[id].type);
    if (vocab->is_byte_level)
        add_merges(vocab);
    if (vocab->is_byte_level || vocab->algorithm == GGUF_WORDPIECE)
        return;
    start_column(vocab, "tokenizer.ggml.scores", GGUF_VALUE_F32);
    for (size_t id = 0; id < vocab->n_tokens; id++)
        gguf_put_bits(payload, GGUF_VALUE_F32, gguf_bits_of_float(vocab->tokens[id].score));
}

static void add_space_prefix(const struct gguf_vocab *vocab)
{
    struct gguf_conversion *conversion = vocab->conversion;
    const char *key = "tokenizer.ggml.add_space_prefix";
    struct gguf_str stated =
        gguf_json_member(conversion->files[GGUF_FILE_TOKENIZER_CONFIG], "add_prefix_space");
    if (vocab->algorithm == GGUF_WORDPIECE)
        return;
    if (vocab->algorithm == GGUF_UNIGRAM)
        gguf_add_flag(conversion, key, true);
    else if (!vocab->is_byte_level && !vocab->adds_space)
        gguf_add_flag(conversion, key, false);
    else if (gguf_json_is_boolean(stated) &&
             (!vocab->is_byte_level || conversion->class->traits & GGUF_LIKE_LLAMA))
        gguf_add_flag(conversion, key, gguf_json_is_true(stated));
}

static void read_encoders_ids(struct gguf_vocab *vocab)
{
    if (vocab->conversion->files[GGUF_FILE_TOKENIZER].n_bytes == 0)
        gguf_refuse(
            vocab->conversion, -ENOENT,
            "there is no tokenizer.json; copy it from the base model, or save the tokenizer "
            "here with transformers");
    gguf_pipeline_read_encoder(vocab);
    if (vocab->algorithm == GGUF_WORDPIECE)
        read_ids(vocab);
}

/* Returns the name of the pre-tokenizer. */
static const char *read_tokens(struct gguf_vocab *vocab)
{
    struct gguf_conversion *conversion = vocab->conversion;
    const char *pre = "default";
    if (vocab->normalizer.n_bytes + vocab->pre_tokenizer.n_bytes + vocab->post_processor.n_bytes >
        MAX_STEPS_BYTES) {
        gguf_refuse(conversion, -EFBIG,
                    "tokenizer.json passes the limit of 1 MiB for the steps around its "
                    "model; " GGUF_USE_CONVERTER);
        return pre;
    }
    vocab->is_byte_level = gguf_pipeline_is_byte_level(vocab);
    if (conversion->class->traits & GGUF_ENCODES) {
        read_encoders_ids(vocab);
    } else if (!vocab->is_byte_level && conversion->files[GGUF_FILE_PIECES].n_bytes > 0) {
        read_pieces(vocab);
    } else if (conversion->files[GGUF_FILE_TOKENIZER].n_bytes > 0) {
        pre = gguf_pipeline_read(vocab);
        read_ids(vocab);
        if (conversion->rc == 0 && !vocab->is_byte_level)
            score_by_merges(vocab);
    } else {
        gguf_refuse(conversion, -ENOENT,
                    "there is neither tokenizer.json nor tokenizer.model; copy them from the base "
                    "model, or save its tokenizer here with transformers");
    }
    read_added_tokens(vocab);
    if (vocab->algorithm == GGUF_UNIGRAM)
        read_scored(vocab);
    return pre;
}

void gguf_convert_vocab(struct gguf_conversion *conversion)
{
    static const char *const names[] = {
        [GGUF_BPE] = "llama", [GGUF_WORDPIECE] = "bert", [GGUF_UNIGRAM] = "t5"};
    struct gguf_vocab vocab = {conversion, .charsmap = GGUF_JSON_ABSENT,
                               .n_tokens = conversion->sizes[GGUF_SIZE_VOCAB]};
    vocab.tokens = calloc(vocab.n_tokens, sizeof *vocab.tokens);
    if (!vocab.tokens) {
        gguf_need_memory(conversion, false);
        return;
    }
    gguf_json_pick(conversion->files[GGUF_FILE_TOKENIZER],
                   (struct gguf_json_pick[]){{"added_tokens", &vocab.added_tokens},
                                             {"normalizer", &vocab.normalizer},
                                             {"pre_tokenizer", &vocab.pre_tokenizer},
                                             {"post_processor", &vocab.post_processor},
                                             {"model", &vocab.model},
                                             {0}});
    const char *pre = read_tokens(&vocab);
    if (conversion->rc == 0) {
        gguf_add_text(conversion, "tokenizer.ggml.model",
                      gguf_str_of(vocab.is_byte_level ? "gpt2" : names[vocab.algorithm]));
        gguf_add_text(conversion, "tokenizer.ggml.pre", gguf_str_of(pre));
        add_columns(&vocab);
        add_space_prefix(&vocab);
        gguf_pipeline_add_keys(&vocab);
        gguf_add_roles(&vocab);
    }
    gguf_need_memory(conversion, !vocab.spellings.failed);
    gguf_buf_free(&vocab.spellings);
    free(vocab.tokens);
}
