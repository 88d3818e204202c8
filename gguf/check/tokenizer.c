/* Diagnoses the vocabulary: its arrays, its special tokens and its merges. */
#include "gguf/check/exam.h"

#include <stdio.h>
#include <stdlib.h>

#include "gguf/keys.h"

#define COPY_OR_CONVERT "copy tokenizer.* from a sound file of this model, or convert it again"

enum {
    TOKEN_NORMAL = 1,
    TOKEN_BYTE = 6
};

struct vocabulary {
    const struct gguf_exam *exam;
    size_t n_tokens;
    struct gguf_str *tokens; /* [n_tokens] */
    struct gguf_index ids;
};

static const struct gguf_value *find(const struct gguf_exam *exam, const char *key)
{
    return gguf_snapshot_value(exam->snapshot, key);
}

static bool has_token(const struct vocabulary *vocabulary, struct gguf_str text)
{
    return gguf_index_find(&vocabulary->ids, text) >= 0;
}

static int index_tokens(struct vocabulary *vocabulary, struct gguf_array array,
                        struct gguf_error *err)
{
    vocabulary->n_tokens = array.n_elements;
    vocabulary->tokens = calloc(array.n_elements + 1, sizeof *vocabulary->tokens);
    if (!vocabulary->tokens)
        return gguf_fail_memory(err);
    int rc = gguf_index_init(&vocabulary->ids, array.n_elements, err);
    struct gguf_tally repeats = {0};
    struct gguf_value element;
    for (size_t id = 0; rc == 0 && gguf_array_next(&array, &element); id++) {
        struct gguf_str *text = &vocabulary->tokens[id];
        gguf_value_string(&element, text);
        /* llama.cpp gives empty tokens names of its own. */
        if (text->n_bytes > 0 && gguf_index_add(&vocabulary->ids, *text, id) != id)
            gguf_tally_add(&repeats, id);
    }
    if (repeats.n_found > 0) {
        struct gguf_str text = vocabulary->tokens[repeats.first];
        gguf_exam_error(vocabulary->exam,
                        "token %zu%s is a duplicate of token %" PRId64
                        ", %s, on which llama.cpp aborts; give line %zu of tokenizer.ggml.tokens a "
                        "text of its own",
                        repeats.first, gguf_tally_more(repeats).text,
                        gguf_index_find(&vocabulary->ids, text), gguf_quote(text).text,
                        repeats.first + 1);
    }
    return rc;
}

static void check_length(const struct vocabulary *vocabulary, const char *key)
{
    struct gguf_array array;
    if (!gguf_value_array(find(vocabulary->exam, key), &array) ||
        array.n_elements == vocabulary->n_tokens)
        return;
    bool is_short = array.n_elements < vocabulary->n_tokens;
    gguf_findings_add(vocabulary->exam->findings, is_short ? GGUF_ERROR : GGUF_WARNING,
                      "%s has %" PRIu64 " elements but tokenizer.ggml.tokens has %zu, %s; give "
                      "them the same length, a line for each token",
                      key, array.n_elements, vocabulary->n_tokens,
                      is_short ? "which llama.cpp refuses" : "so they may be out of step");
}

/* A few architectures have rows to spare, which they mask. */
static void check_embedding(const struct vocabulary *vocabulary)
{
    const struct gguf_exam *exam = vocabulary->exam;
    const struct gguf_tensor *tensor =
        gguf_snapshot_tensor(exam->snapshot, gguf_str_of(GGUF_TOKEN_EMBEDDING));
    uint64_t n_rows = tensor ? gguf_layout_dim(&tensor->info, 1) : vocabulary->n_tokens;
    bool may_be_padded = !exam->demands && n_rows > vocabulary->n_tokens;
    if (n_rows == vocabulary->n_tokens ||
        (may_be_padded && gguf_exam_field(exam, "vocab_size_unpadded")))
        return;
    gguf_findings_add(exam->findings, may_be_padded ? GGUF_WARNING : GGUF_ERROR,
                      "tokenizer.ggml.tokens has %zu tokens but token_embd.weight has rows for "
                      "%" PRIu64 ", which llama.cpp refuses%s; keep that number of tokens, and "
                      "rename an unused one where you would add one",
                      vocabulary->n_tokens, n_rows, may_be_padded ? " in most architectures" : "");
}

static void check_types(const struct vocabulary *vocabulary)
{
    struct gguf_array array;
    struct gguf_value element;
    struct gguf_tally unknown = {0};
    const struct gguf_value *types = find(vocabulary->exam, "tokenizer.ggml.token_type");
    if (!types)
        gguf_exam_warn(vocabulary->exam,
                       "tokenizer.ggml.token_type is missing, so llama.cpp takes control and byte "
                       "tokens for plain text; " COPY_OR_CONVERT);
    if (!gguf_value_array(types, &array))
        return;
    int64_t type;
    for (size_t id = 0; gguf_array_next(&array, &element); id++)
        if (gguf_value_int(&element, &type) && (type < 0 || type > TOKEN_BYTE))
            gguf_tally_add(&unknown, id);
    if (unknown.n_found > 0)
        gguf_exam_warn(vocabulary->exam,
                       "token %zu%s has a type that llama.cpp does not know, so it prints as "
                       "nothing; on line %zu of tokenizer.ggml.token_type write 1 (normal), 2 "
                       "(unknown), 3 (control), 4 (user-defined), 5 (unused) or 6 (byte)",
                       unknown.first, gguf_tally_more(unknown).text, unknown.first + 1);
}

static void check_ids(const struct vocabulary *vocabulary)
{
    const struct gguf_snapshot *snapshot = vocabulary->exam->snapshot;
    for (const struct gguf_key *key = snapshot->keys; key < snapshot->keys + snapshot->n_keys;
         key++) {
        uint64_t id;
        /* Converters write -1 for a token that the model lacks. */
        if (gguf_str_starts(key->name, "tokenizer.ggml.") &&
            gguf_str_ends(key->name, "_token_id") && gguf_value_uint(&key->value, &id) &&
            id >= vocabulary->n_tokens && id != UINT32_MAX)
            gguf_exam_warn(vocabulary->exam,
                           "key %s is %" PRIu64
                           ", outside the vocabulary of %zu tokens, so llama.cpp uses a default "
                           "instead; find the right id in info/tokens.tsv",
                           gguf_quote(key->name).text, id, vocabulary->n_tokens);
    }
}

/* Markers are spelled <like this> or [so], though old converters gave them the normal type. */
static void check_end_token(const struct vocabulary *vocabulary)
{
    uint64_t id, type = 0;
    struct gguf_array types;
    struct gguf_value element;
    if (!gguf_value_uint(find(vocabulary->exam, "tokenizer.ggml.eos_token_id"), &id) ||
        id >= vocabulary->n_tokens ||
        !gguf_value_array(find(vocabulary->exam, "tokenizer.ggml.token_type"), &types))
        return;
    for (uint64_t i = 0; i <= id && gguf_array_next(&types, &element); i++)
        gguf_value_uint(&element, &type);
    struct gguf_str text = vocabulary->tokens[id];
    bool is_marker = text.n_bytes > 2 && (text.bytes[0] == '<' || text.bytes[0] == '[');
    if (type == TOKEN_BYTE || (type == TOKEN_NORMAL && !is_marker))
        gguf_exam_warn(vocabulary->exam,
                       "tokenizer.ggml.eos_token_id is %" PRIu64
                       ", the ordinary text %s, so answers may stop too soon or never; find the "
                       "end token in info/tokens.tsv",
                       id, gguf_quote(text).text);
}

static void check_phi3_name(const struct vocabulary *vocabulary)
{
    static const char *const needed[] = {"</s>", "<unk>", "<s>", "<|endoftext|>"};
    struct gguf_str name;
    if (!gguf_value_string(find(vocabulary->exam, "general.name"), &name) ||
        !gguf_name_is_phi3(name))
        return;
    for (size_t i = 0; i < GGUF_COUNT(needed); i++) {
        if (!has_token(vocabulary, gguf_str_of(needed[i]))) {
            gguf_exam_error(vocabulary->exam,
                            "general.name is %s, so llama.cpp takes this for Phi-3 and refuses it "
                            "for lacking the token %s; write a name without 'phi3' or 'phi-3'",
                            gguf_quote(name).text, needed[i]);
            return;
        }
    }
}

static void check_sentencepiece(const struct vocabulary *vocabulary)
{
    struct gguf_tally lacking = {0};
    for (unsigned byte = 1; byte <= 0xf4; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        bool is_in_utf8 = byte != 0xc0 && byte != 0xc1;
        if (is_in_utf8 && !has_token(vocabulary, gguf_str_of(name)) &&
            !has_token(vocabulary, (struct gguf_str){&(char){(char)byte}, 1}))
            gguf_tally_add(&lacking, byte);
    }
    if (lacking.n_found > 0)
        gguf_exam_warn(vocabulary->exam,
                       "the byte token <0x%02zX>%s is missing, so llama.cpp fails on text that "
                       "needs it; " COPY_OR_CONVERT,
                       lacking.first, gguf_tally_more(lacking).text);
    if (!find(vocabulary->exam, "tokenizer.ggml.scores"))
        gguf_exam_warn(vocabulary->exam,
                       "tokenizer.ggml.scores is missing, so llama.cpp splits text into other "
                       "tokens than the model learnt; " COPY_OR_CONVERT);
}

/* Whether a merge is two parts that join into a token. */
static bool makes_token(const struct vocabulary *vocabulary, struct gguf_str merge,
                        struct gguf_buf *joined)
{
    const char *blank = merge.n_bytes > 1 ? memchr(merge.bytes + 1, ' ', merge.n_bytes - 1) : NULL;
    if (!blank)
        return false;
    gguf_buf_cut(joined, 0);
    gguf_buf_append(joined, merge.bytes, blank - merge.bytes);
    gguf_buf_append(joined, blank + 1, merge.bytes + merge.n_bytes - (blank + 1));
    return has_token(vocabulary, gguf_buf_str(joined));
}

static void check_merges(const struct vocabulary *vocabulary, struct gguf_array merges)
{
    struct gguf_tally broken = {0};
    struct gguf_str merge, first = {"", 0};
    struct gguf_buf joined = {0};
    struct gguf_value element;
    for (size_t i = 0; gguf_array_next(&merges, &element) && gguf_value_string(&element, &merge);
         i++) {
        if (makes_token(vocabulary, merge, &joined))
            continue;
        gguf_tally_add(&broken, i);
        if (broken.n_found == 1)
            first = merge;
    }
    vocabulary->exam->findings->failed |= joined.failed;
    gguf_buf_free(&joined);
    if (broken.n_found > 0)
        gguf_exam_warn(vocabulary->exam,
                       "line %zu%s of tokenizer.ggml.merges, %s, is not two parts that join into a "
                       "token, so llama.cpp splits such text wrongly; mend the line or the token",
                       broken.first + 1, gguf_tally_more(broken).text, gguf_quote(first).text);
}

static void check_byte_pairs(const struct vocabulary *vocabulary)
{
    const struct gguf_exam *exam = vocabulary->exam;
    const struct gguf_value *pre = find(exam, "tokenizer.ggml.pre"),
                            *value = find(exam, "tokenizer.ggml.merges");
    struct gguf_str pre_name = {"", 0};
    gguf_value_string(pre, &pre_name);
    struct gguf_array merges = {0};
    bool is_list = gguf_value_array(value, &merges) && merges.element_type == GGUF_VALUE_STRING;
    if (is_list && merges.n_elements > 0)
        check_merges(vocabulary, merges);
    else if (!gguf_str_is(pre_name, "kimi-k2")) /* which llama.cpp runs without merges */
        gguf_exam_error(exam, "tokenizer.ggml.merges is %s, so llama.cpp %s; " COPY_OR_CONVERT,
                        is_list ? "empty"
                        : value ? "not a list of strings"
                                : "missing",
                        is_list ? "splits all text into single bytes" : "refuses the model");
    if (pre_name.n_bytes > 0)
        gguf_check_pretokenizer_name(exam);
    else if (!pre || pre->type == GGUF_VALUE_STRING)
        gguf_exam_warn(exam, "tokenizer.ggml.pre is missing, so llama.cpp guesses how to split "
                             "words and answers get worse; write the pre-tokenizer's name to it "
                             "(llama-bpe for Llama 3, qwen2 for Qwen)");
    if (!find(exam, "tokenizer.ggml.eos_token_id"))
        gguf_exam_warn(exam, "tokenizer.ggml.eos_token_id is missing, so llama.cpp ends answers at "
                             "token 11; find the end token in info/tokens.tsv and write its id");
}

static const struct tokenizer {
    const char *name;
    bool has_tokens;
    void (*check)(const struct vocabulary *vocabulary); /* optional */
} tokenizers[] = {
    {"llama", true, check_sentencepiece},
    {"gpt2", true, check_byte_pairs},
    {"none", false, NULL},
    {"no_vocab", false, NULL},
};

static const struct tokenizer *find_tokenizer(const struct gguf_exam *exam)
{
    static const struct tokenizer other = {"", true, NULL};
    struct gguf_str name;
    if (!gguf_value_string(find(exam, "tokenizer.ggml.model"), &name))
        return &other;
    for (size_t i = 0; i < GGUF_COUNT(tokenizers); i++)
        if (gguf_str_is(name, tokenizers[i].name))
            return &tokenizers[i];
    return &other;
}

static void check_vocabulary(const struct vocabulary *vocabulary)
{
    check_length(vocabulary, "tokenizer.ggml.scores");
    check_length(vocabulary, "tokenizer.ggml.token_type");
    check_embedding(vocabulary);
    check_ids(vocabulary);
    check_phi3_name(vocabulary);
}

int gguf_check_tokenizer(const struct gguf_exam *exam, struct gguf_error *err)
{
    const struct gguf_value *model = find(exam, "tokenizer.ggml.model"),
                            *tokens = find(exam, "tokenizer.ggml.tokens");
    const struct tokenizer *tokenizer = find_tokenizer(exam);
    gguf_check_tokenizer_name(exam);
    if (!tokenizer->has_tokens)
        return 0;
    if (!model || !tokens)
        gguf_exam_error(exam, "%s is missing, so llama.cpp refuses the model; " COPY_OR_CONVERT,
                        model ? "tokenizer.ggml.tokens" : "tokenizer.ggml.model");
    struct gguf_array array;
    if (!gguf_value_array(tokens, &array) || array.element_type != GGUF_VALUE_STRING)
        return 0;
    if (array.n_elements == 0) {
        gguf_exam_error(exam, "tokenizer.ggml.tokens is empty, so llama.cpp cannot run the model; "
                              "undo the edit, " COPY_OR_CONVERT);
        return 0;
    }
    struct vocabulary vocabulary = {.exam = exam};
    int rc = index_tokens(&vocabulary, array, err);
    if (rc == 0)
        check_vocabulary(&vocabulary);
    if (rc == 0 && tokenizer->check) {
        check_types(&vocabulary);
        check_end_token(&vocabulary);
        tokenizer->check(&vocabulary);
    }
    gguf_index_free(&vocabulary.ids);
    free(vocabulary.tokens);
    return rc;
}
