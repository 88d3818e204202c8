/* Reading a vocabulary from a model's keys. */
#include <stdlib.h>

#include "infer/token/table.h"

#define USE_OTHER_TOOL "; the model can be read and edited, but needs another program to run"

/* By tokenizer.ggml.token_type. Other types are plain tokens that print nothing. */
static const uint32_t type_flags[] = {
    [1] = TOKEN_ENCODED,                  /* normal */
    [2] = TOKEN_SPECIAL | TOKEN_CONTROL,  /* unknown */
    [3] = TOKEN_SPECIAL | TOKEN_CONTROL,  /* control */
    [4] = TOKEN_SPECIAL | TOKEN_VERBATIM, /* user-defined */
    [6] = TOKEN_BYTE,
};

static const struct tokenizer {
    const char *name;
    bool has_merges;
    const char *pre; /* if the key is not consulted */
    int32_t bos, eos, unknown;
    infer_cut_fn *cut; /* these two are NULL for those that merge */
    int (*read)(struct infer_vocab *, const struct gguf_snapshot *, struct gguf_error *);
} tokenizers[] = {
    {"llama", false, NULL, 1, 2, 0, NULL, NULL},
    {"gpt2", true, NULL, 11, 11, INFER_NO_TOKEN, NULL, NULL},
    {"gemma4", true, "gemma4", INFER_NO_TOKEN, INFER_NO_TOKEN, INFER_NO_TOKEN, NULL, NULL},
    {"whitespace", true, "whitespace", 11, 11, INFER_NO_TOKEN, NULL, NULL},
    {"bert", false, NULL, 101, 102, 100, infer_wordpiece_cut, infer_wordpiece_read},
    {"t5", false, NULL, INFER_NO_TOKEN, 1, 2, infer_unigram_cut, infer_unigram_read},
};

static int read_name(const struct gguf_snapshot *snapshot, const char *key, struct gguf_str *name,
                     struct gguf_error *err)
{
    const struct gguf_value *value = gguf_snapshot_value(snapshot, key);
    if (value && !gguf_value_string(value, name))
        return gguf_fail(err, -EBADMSG, "%s is not a string; remove it and write it again", key);
    return 0;
}

static int choose(const struct gguf_snapshot *snapshot, bool merges,
                  const struct tokenizer **tokenizer, const struct infer_pretokenizer **pre,
                  struct gguf_error *err)
{
    struct gguf_str name = gguf_str_of("none");
    int rc = read_name(snapshot, TOKENIZER_KEY("model"), &name, err);
    if (rc < 0)
        return rc;
    if (gguf_str_is(name, "none") || gguf_str_is(name, "no_vocab"))
        return gguf_fail(err, -ENOKEY,
                         "the model has no tokenizer; copy the tokenizer.* keys from a model "
                         "of the same family");
    size_t row = 0;
    while (row < GGUF_COUNT(tokenizers) && !gguf_str_is(name, tokenizers[row].name))
        row++;
    if (row == GGUF_COUNT(tokenizers))
        return gguf_fail(err, -ENOTSUP, "the tokenizer %s is not supported" USE_OTHER_TOOL,
                         gguf_quote(name).text);
    *tokenizer = &tokenizers[row];
    *pre = NULL;
    if (!tokenizers[row].has_merges)
        return 0;

    name = gguf_str_of(tokenizers[row].pre ? tokenizers[row].pre : "");
    if (!tokenizers[row].pre && (rc = read_name(snapshot, TOKENIZER_KEY("pre"), &name, err)) < 0)
        return rc;
    *pre = infer_pretokenizer_find(name);
    if (!*pre && (name.n_bytes == 0 || !merges))
        *pre = infer_pretokenizer_find(gguf_str_of("default"));
    if (!*pre)
        return gguf_fail(err, -ENOTSUP, "the pre-tokenizer %s is not supported" USE_OTHER_TOOL,
                         gguf_quote(name).text);
    return 0;
}

/* Copy an array of strings into `copy`, and make an empty index with room for them. */
static int copy_strings(const struct gguf_snapshot *snapshot, const char *key, uint32_t limit,
                        struct gguf_buf *copy, struct gguf_array *array, struct gguf_index *index,
                        struct gguf_error *err)
{
    const struct gguf_value *value = gguf_snapshot_value(snapshot, key);
    if (!gguf_value_array(value, array) ||
        (array->n_elements && array->element_type != GGUF_VALUE_STRING))
        return gguf_fail(err, -EBADMSG, "%s is %s; copy it from a model of the same family", key,
                         value ? "not an array of strings" : "missing");
    if (array->n_elements > limit || array->rest.n_bytes > UINT32_MAX)
        return gguf_fail(err, -EFBIG, "%s has more than the limit of %u entries", key, limit);
    gguf_buf_put(copy, array->rest);
    array->rest = gguf_buf_str(copy);
    return copy->failed ? gguf_fail_memory(err) : gguf_index_init(index, array->n_elements, err);
}

static bool next_string(struct gguf_array *array, struct gguf_str *text)
{
    struct gguf_value element;
    return gguf_array_next(array, &element) && gguf_value_string(&element, text);
}

static int read_tokens(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                       struct gguf_error *err)
{
    struct gguf_array array;
    int rc = copy_strings(snapshot, TOKENIZER_KEY("tokens"), INFER_MAX_VOCAB_TOKENS,
                          &vocab->spellings, &array, &vocab->ids, err);
    if (rc < 0)
        return rc;
    if (array.n_elements == 0)
        return gguf_fail(err, -EBADMSG, "%s is empty; copy it from a model of the same family",
                         TOKENIZER_KEY("tokens"));
    vocab->info.n_tokens = (int32_t)array.n_elements;
    vocab->tokens = calloc(array.n_elements, sizeof *vocab->tokens);
    if (!vocab->tokens)
        return gguf_fail_memory(err);
    struct gguf_str text;
    for (uint32_t id = 0; next_string(&array, &text); id++) {
        vocab->tokens[id] = (struct infer_token){
            .offset = (uint32_t)(text.bytes - vocab->spellings.bytes),
            .n_bytes = (uint32_t)text.n_bytes,
            .flags = TOKEN_ENCODED,
        };
        if (text.n_bytes)
            gguf_index_add(&vocab->ids, text, id);
    }
    return 0;
}

static void set_type(struct infer_token *token, double type)
{
    size_t n_types = GGUF_COUNT(type_flags);
    token->flags = type >= 0 && type < (double)n_types ? type_flags[(size_t)type] : 0;
}

static void set_score(struct infer_token *token, double score)
{
    /* A float's bits order as integers do once the sign is dealt with. Adding 0 removes -0. */
    float narrow = (float)score + 0.0F;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    token->score = narrow;
    token->rank = bits >> 31 ? bits : ~bits & INT32_MAX;
}

/* Apply an optional array that has a number for each token. */
static int read_column(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                       const char *key, void (*set)(struct infer_token *, double),
                       struct gguf_error *err)
{
    const struct gguf_value *value = gguf_snapshot_value(snapshot, key);
    struct gguf_array array = {0};
    if (!value)
        return 0;
    gguf_value_array(value, &array);
    for (int32_t id = 0; id < vocab->info.n_tokens; id++) {
        struct gguf_value element;
        double number;
        if (!gguf_array_next(&array, &element) || !gguf_value_float(&element, &number))
            return gguf_fail(err, -EBADMSG,
                             "%s has %d numbers for %d tokens; give it one for each token", key, id,
                             vocab->info.n_tokens);
        set(&vocab->tokens[id], number);
    }
    return 0;
}

static int read_merges(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot,
                       struct gguf_error *err)
{
    struct gguf_array array;
    int rc = copy_strings(snapshot, TOKENIZER_KEY("merges"), INFER_MAX_VOCAB_MERGES, &vocab->merges,
                          &array, &vocab->merge_ranks, err);
    if (rc < 0)
        return rc;
    struct gguf_str text;
    for (uint32_t rank = 0; next_string(&array, &text); rank++)
        gguf_index_add(&vocab->merge_ranks, text, rank);
    return 0;
}

/* SentencePiece goes by add_space_prefix instead. */
static int check_no_prefix(const struct gguf_snapshot *snapshot, struct gguf_error *err)
{
    const char *key = TOKENIZER_KEY("metaspace.prepend_scheme");
    struct gguf_str scheme = gguf_str_of("never");
    int rc = read_name(snapshot, key, &scheme, err);
    if (rc < 0 || gguf_str_is(scheme, "never"))
        return rc;
    return gguf_fail(err, -ENOTSUP, "%s is %s, which is not supported with merges" USE_OTHER_TOOL,
                     key, gguf_quote(scheme).text);
}

/* These have no tokens for bytes to fall back on, and try each length of token at each place. */
static int prepare_cutting(struct infer_vocab *vocab, struct gguf_error *err)
{
    if (vocab->info.unknown < 0)
        return gguf_fail(err, -EBADMSG,
                         "%s names no token; find the unknown token in info/tokens.tsv and write "
                         "its id",
                         TOKENIZER_KEY("unknown_token_id"));
    for (int32_t id = 0; id < vocab->info.n_tokens; id++) {
        if (vocab->tokens[id].n_bytes > INFER_MAX_PIECE_BYTES)
            return gguf_fail(err, -EFBIG,
                             "token %d is longer than the limit of %d bytes; shorten it", id,
                             INFER_MAX_PIECE_BYTES);
        vocab->longest_bytes = GGUF_MAX(vocab->longest_bytes, vocab->tokens[id].n_bytes);
    }
    return 0;
}

static int load(struct infer_vocab *vocab, const struct gguf_snapshot *snapshot, bool merges,
                struct gguf_error *err)
{
    const struct tokenizer *tokenizer;
    int rc = choose(snapshot, merges, &tokenizer, &vocab->pre, err);
    if (rc < 0 || (rc = read_tokens(vocab, snapshot, err)) < 0 ||
        (rc = read_column(vocab, snapshot, TOKENIZER_KEY("token_type"), set_type, err)) < 0)
        return rc;
    if (vocab->pre) {
        bool lowers = false;
        /* llama.cpp reads this key for no other BPE. */
        if (vocab->pre->flags & PRE_DROPS_SPACES)
            gguf_value_bool(gguf_snapshot_value(snapshot, TOKENIZER_KEY("normalizer.lowercase")),
                            &lowers);
        vocab->pre_flags = vocab->pre->flags | (lowers ? PRE_LOWERS : 0);
        vocab->byte_level = !(vocab->pre_flags & PRE_UTF8);
        rc = infer_splitter_init(&vocab->splitter, vocab->pre, err);
        if (rc == 0 && merges && (rc = check_no_prefix(snapshot, err)) == 0)
            rc = read_merges(vocab, snapshot, err);
    } else {
        vocab->add_space_prefix = !tokenizer->cut;
        gguf_value_bool(gguf_snapshot_value(snapshot, TOKENIZER_KEY("add_space_prefix")),
                        &vocab->add_space_prefix);
        rc = read_column(vocab, snapshot, TOKENIZER_KEY("scores"), set_score, err);
    }
    if (rc < 0)
        return rc;
    vocab->info.bos = tokenizer->bos;
    vocab->info.eos = tokenizer->eos;
    vocab->info.unknown = tokenizer->unknown;
    vocab->cut = tokenizer->cut;
    infer_vocab_assign_roles(vocab, snapshot);
    if (vocab->cut && ((rc = prepare_cutting(vocab, err)) < 0 ||
                       (rc = tokenizer->read(vocab, snapshot, err)) < 0))
        return rc;
    return infer_specials_init(&vocab->specials, vocab, err);
}

static int new_vocab(const struct gguf_snapshot *snapshot, bool merges, struct infer_vocab **out,
                     struct gguf_error *err)
{
    struct infer_vocab *vocab = calloc(1, sizeof *vocab);
    int rc = vocab ? load(vocab, snapshot, merges, err) : gguf_fail_memory(err);
    if (rc < 0)
        infer_vocab_free(vocab);
    *out = rc < 0 ? NULL : vocab;
    return rc;
}

int infer_vocab_new(const struct gguf_snapshot *snapshot, struct infer_vocab **out,
                    struct gguf_error *err)
{
    return new_vocab(snapshot, true, out, err);
}

int infer_vocab_new_unmerged(const struct gguf_snapshot *snapshot, struct infer_vocab **out,
                             struct gguf_error *err)
{
    return new_vocab(snapshot, false, out, err);
}

void infer_vocab_free(struct infer_vocab *vocab)
{
    if (!vocab)
        return;
    infer_splitter_free(&vocab->splitter);
    infer_specials_free(&vocab->specials);
    gguf_index_free(&vocab->merge_ranks);
    gguf_index_free(&vocab->ids);
    gguf_buf_free(&vocab->merges);
    infer_charsmap_free(&vocab->charsmap);
    gguf_buf_free(&vocab->spellings);
    free(vocab->tokens);
    free(vocab);
}

const struct infer_vocab_info *infer_vocab_info(const struct infer_vocab *vocab)
{
    return &vocab->info;
}

static bool has_id(const struct infer_vocab *vocab, int32_t id)
{
    return id >= 0 && id < vocab->info.n_tokens;
}

bool infer_vocab_is_end(const struct infer_vocab *vocab, int32_t id)
{
    return has_id(vocab, id) && vocab->tokens[id].flags & TOKEN_ENDS;
}

bool infer_vocab_is_special(const struct infer_vocab *vocab, int32_t id)
{
    return has_id(vocab, id) && vocab->tokens[id].flags & TOKEN_SPECIAL;
}

int32_t infer_vocab_id_of(const struct infer_vocab *vocab, struct gguf_str spelling)
{
    return infer_vocab_find(vocab, spelling);
}

struct gguf_str infer_vocab_spelling(const struct infer_vocab *vocab, int32_t id)
{
    if (!has_id(vocab, id))
        return gguf_str_of("");
    const struct infer_token *token = &vocab->tokens[id];
    return (struct gguf_str){vocab->spellings.bytes + token->offset, token->n_bytes};
}
