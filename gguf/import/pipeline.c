/* tokenizer.json spells out how a text is normalised and split, and GGUF has only a name for that.
 * The converter finds the name from the ids of a test text, which fails for each new vocabulary. We
 * compare the steps themselves, and whole, since patterns differ in few characters. */
#include <nettle/base64.h>

#include "gguf/import/vocab.h"

#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define OTHERS " ?[^\\s\\p{L}\\p{N}]+"
#define BLANKS "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define GPT4(digits) CONTRACTION "|" LEAD "\\p{L}+|" digits "|" OTHERS "[\\r\\n]*|" BLANKS
#define CASED(suffix, digits)                                                                      \
    LEAD UPPER "*" LOWER "+" suffix "|" LEAD UPPER "+" LOWER "*" suffix "|" digits "|" OTHERS      \
               "[\\r\\n/]*|" BLANKS
#define QWEN35                                                                                     \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" BLANKS

/* Each has at most one step before ByteLevel: a pattern, or digits that are split off singly.
 * ByteLevel splits by its own pattern unless one came before. */
static const struct splitting {
    const char *pattern;
    bool splits_digits;
    const char *name, *name_if_words_stay_whole; /* NULL where there is none */
} splittings[] = {
    {NULL, false, "gpt-2", NULL},
    {NULL, true, "smollm", NULL},
    {GPT4("\\p{N}{1,3}"), false, "dbrx", "llama-bpe"},
    {GPT4("\\p{N}"), false, "qwen2", NULL},
    {QWEN35, false, "qwen35", NULL},
    {CASED(CONTRACTION "?", "\\p{N}{1,3}"), false, "gpt-4o", "gpt-4o"},
    {CASED("", "\\p{N}"), false, NULL, "tekken"},
};

#define MAX_STEPS 4

struct steps {
    size_t count; /* MAX_STEPS stands for any more */
    struct gguf_str items[MAX_STEPS];
};

static bool is_of_type(struct gguf_str step, const char *type)
{
    return gguf_json_says(gguf_json_member(step, "type"), type);
}

static bool has_flag(struct gguf_str step, const char *name)
{
    return gguf_json_is_true(gguf_json_member(step, name));
}

static struct steps steps_of(struct gguf_str stage, const char *list_name)
{
    struct steps steps = {
        .items = {GGUF_JSON_ABSENT, GGUF_JSON_ABSENT, GGUF_JSON_ABSENT, GGUF_JSON_ABSENT}};
    struct gguf_str rest = gguf_json_elements(gguf_json_member(stage, list_name)), step;
    if (!is_of_type(stage, "Sequence") && !gguf_json_is_none(stage))
        steps.items[steps.count++] = stage;
    else
        while (gguf_json_next(&rest, &step)) {
            steps.count += steps.count < MAX_STEPS;
            steps.items[steps.count - 1] = step;
        }
    return steps;
}

static struct gguf_str pattern_of(struct gguf_str step, const char *kind)
{
    return gguf_json_member(gguf_json_member(step, "pattern"), kind);
}

static void refuse_step(const struct gguf_vocab *vocab, const char *what, struct gguf_str step)
{
    struct gguf_str shown =
        gguf_json_or(pattern_of(step, "Regex"), gguf_json_or(gguf_json_member(step, "type"), step));
    gguf_refuse(vocab->conversion, -ENOTSUP,
                "tokenizer.json has the %s %s in a form that ggufs does not "
                "know; " GGUF_USE_CONVERTER,
                what, gguf_json_quote(shown).text);
}

bool gguf_pipeline_is_byte_level(const struct gguf_vocab *vocab)
{
    struct steps steps = steps_of(vocab->pre_tokenizer, "pretokenizers");
    for (size_t i = 0; i < steps.count; i++)
        if (is_of_type(steps.items[i], "ByteLevel"))
            return true;
    return false;
}

/* Our patterns match every character, so keeping the matches is the same as isolating them. */
static bool splits_by(struct gguf_str step, const char *pattern)
{
    return is_of_type(step, "Split") && gguf_json_says(pattern_of(step, "Regex"), pattern) &&
           gguf_json_says(gguf_json_member(step, "behavior"),
                          has_flag(step, "invert") ? "Removed" : "Isolated");
}

static bool matches(const struct splitting *row, const struct steps *steps)
{
    if (steps->count != 1 + (size_t)(row->pattern || row->splits_digits))
        return false;
    struct gguf_str first = steps->items[0], last = steps->items[steps->count - 1];
    bool has_own_pattern = !gguf_str_is(gguf_json_member(last, "use_regex"), "false");
    if (!is_of_type(last, "ByteLevel") || has_flag(last, "add_prefix_space") ||
        has_own_pattern != !row->pattern)
        return false;
    if (row->splits_digits)
        return is_of_type(first, "Digits") && has_flag(first, "individual_digits");
    return !row->pattern || splits_by(first, row->pattern);
}

static const char *name_splitting(const struct gguf_vocab *vocab, bool keeps_words)
{
    struct steps steps = steps_of(vocab->normalizer, "normalizers");
    for (size_t i = 0; i < steps.count; i++)
        if (i > 0 || !is_of_type(steps.items[i], "NFC"))
            refuse_step(vocab, "normalizer", steps.items[i]);
    steps = steps_of(vocab->pre_tokenizer, "pretokenizers");
    for (const struct splitting *row = splittings; row < splittings + GGUF_COUNT(splittings);
         row++) {
        const char *name = keeps_words ? row->name_if_words_stay_whole : row->name;
        if (name && matches(row, &steps))
            return name;
    }
    refuse_step(vocab, "pre-tokenizer", steps.items[0]);
    return "default";
}

/* SentencePiece's ways are written either as normalizers or as the pre-tokenizer Metaspace. */
static void read_space_marking(struct gguf_vocab *vocab)
{
    bool marks_spaces = false;
    struct steps steps = steps_of(vocab->normalizer, "normalizers");
    for (size_t i = 0; i < steps.count; i++) {
        struct gguf_str step = steps.items[i];
        if (i == 0 && is_of_type(step, "Prepend") &&
            gguf_json_says(gguf_json_member(step, "prepend"), GGUF_SPACE_MARK))
            vocab->adds_space = true;
        else if (!marks_spaces && is_of_type(step, "Replace") &&
                 gguf_json_says(pattern_of(step, "String"), " ") &&
                 gguf_json_says(gguf_json_member(step, "content"), GGUF_SPACE_MARK))
            marks_spaces = true;
        else
            refuse_step(vocab, "normalizer", step);
    }
    steps = steps_of(vocab->pre_tokenizer, "pretokenizers");
    struct gguf_str step = steps.items[0];
    if (steps.count == 1 && is_of_type(step, "Metaspace") &&
        gguf_json_says(gguf_json_member(step, "replacement"), GGUF_SPACE_MARK) &&
        gguf_str_is(gguf_json_member(step, "split"), "false")) {
        vocab->adds_space |= !gguf_json_says(gguf_json_member(step, "prepend_scheme"), "never");
        return;
    }
    /* Gemma splits at spaces when none is left. */
    bool is_idle = steps.count == 0 ||
                   (steps.count == 1 && is_of_type(step, "Split") &&
                    gguf_json_says(pattern_of(step, "String"), " ") && !has_flag(step, "invert"));
    if (!marks_spaces || !is_idle)
        refuse_step(vocab, "pre-tokenizer", step);
}

const char *gguf_pipeline_read(struct gguf_vocab *vocab)
{
    struct gguf_str type, keeps_words, has_bytes, prefix, suffix;
    gguf_json_pick(vocab->model, (struct gguf_json_pick[]){{"type", &type},
                                                           {"vocab", &vocab->ids},
                                                           {"merges", &vocab->merges},
                                                           {"ignore_merges", &keeps_words},
                                                           {"byte_fallback", &has_bytes},
                                                           {"continuing_subword_prefix", &prefix},
                                                           {"end_of_word_suffix", &suffix},
                                                           {0}});
    /* Old files do not say that they are BPE. */
    bool is_plain = (gguf_json_is_none(type) || gguf_json_says(type, "BPE")) &&
                    gguf_json_starts(vocab->ids, '{') && gguf_json_starts(vocab->merges, '[') &&
                    (gguf_json_is_none(prefix) || gguf_json_says(prefix, "")) &&
                    (gguf_json_is_none(suffix) || gguf_json_says(suffix, ""));
    if (!is_plain || (!vocab->is_byte_level &&
                      (!gguf_json_is_true(has_bytes) || gguf_json_is_true(keeps_words))))
        refuse_step(vocab, "model", type);
    if (vocab->is_byte_level)
        return name_splitting(vocab, gguf_json_is_true(keeps_words));
    read_space_marking(vocab);
    return "default";
}

static void read_wordpiece(struct gguf_vocab *vocab, struct gguf_str prefix)
{
    struct gguf_str normalizer = vocab->normalizer;
    vocab->algorithm = GGUF_WORDPIECE;
    if (!gguf_json_says(prefix, "##") ||
        !gguf_str_is(gguf_json_member(vocab->model, "max_input_chars_per_word"), "100"))
        refuse_step(vocab, "model", gguf_str_of("\"WordPiece\""));
    if (!is_of_type(normalizer, "BertNormalizer") || !has_flag(normalizer, "clean_text") ||
        !has_flag(normalizer, "handle_chinese_chars"))
        refuse_step(vocab, "normalizer", normalizer);
    if (!is_of_type(vocab->pre_tokenizer, "BertPreTokenizer"))
        refuse_step(vocab, "pre-tokenizer", vocab->pre_tokenizer);
}

static bool squeezes_spaces(struct gguf_str step)
{
    struct gguf_str content = gguf_json_member(step, "content");
    return is_of_type(step, "Replace") && gguf_json_says(pattern_of(step, "Regex"), " {2,}") &&
           (gguf_json_says(content, " ") || gguf_json_says(content, GGUF_SPACE_MARK));
}

/* Runs of spaces are squeezed either by a normalizer or by splitting at them. */
static void read_unigram(struct gguf_vocab *vocab)
{
    vocab->algorithm = GGUF_UNIGRAM;
    if (has_flag(vocab->model, "byte_fallback"))
        refuse_step(vocab, "model", gguf_str_of("\"Unigram\""));
    struct steps steps = steps_of(vocab->normalizer, "normalizers");
    size_t n_known = is_of_type(steps.items[0], "Precompiled");
    if (n_known > 0)
        vocab->charsmap = gguf_json_member(steps.items[0], "precompiled_charsmap");
    bool strips = is_of_type(steps.items[n_known], "Strip");
    vocab->squeezes_spaces = squeezes_spaces(steps.items[n_known + strips]);
    n_known += vocab->squeezes_spaces ? 1 + strips : 0;
    if (steps.count > n_known)
        refuse_step(vocab, "normalizer", steps.items[n_known]);
    steps = steps_of(vocab->pre_tokenizer, "pretokenizers");
    bool splits_first = is_of_type(steps.items[0], "WhitespaceSplit");
    struct gguf_str last = steps.items[splits_first];
    struct gguf_str scheme = gguf_json_member(last, "prepend_scheme");
    if (steps.count != 1 + (size_t)splits_first || !is_of_type(last, "Metaspace") ||
        !gguf_json_says(gguf_json_member(last, "replacement"), GGUF_SPACE_MARK) ||
        !(gguf_json_says(scheme, "always") ||
          (scheme.n_bytes == 0 && has_flag(last, "add_prefix_space"))))
        refuse_step(vocab, "pre-tokenizer", last);
    vocab->squeezes_spaces |= splits_first;
}

/* Old files do not say the model's type. */
void gguf_pipeline_read_encoder(struct gguf_vocab *vocab)
{
    struct gguf_str type, prefix, merges;
    gguf_json_pick(vocab->model, (struct gguf_json_pick[]){{"type", &type},
                                                           {"vocab", &vocab->ids},
                                                           {"merges", &merges},
                                                           {"continuing_subword_prefix", &prefix},
                                                           {0}});
    if (gguf_json_starts(vocab->ids, '['))
        read_unigram(vocab);
    else if (gguf_json_starts(vocab->ids, '{') && merges.n_bytes == 0)
        read_wordpiece(vocab, prefix);
    else
        refuse_step(vocab, "model", type);
    bool lowers_case =
        vocab->algorithm == GGUF_WORDPIECE && has_flag(vocab->normalizer, "lowercase");
    if (!lowers_case &&
        has_flag(vocab->conversion->files[GGUF_FILE_SENTENCE_CONFIG], "do_lower_case"))
        gguf_refuse(vocab->conversion, -ENOTSUP,
                    "sentence_bert_config.json has do_lower_case, which this tokenizer has no key "
                    "for; make it false, and send the text in lower case");
}

static void add_charsmap(const struct gguf_vocab *vocab)
{
    struct gguf_conversion *conversion = vocab->conversion;
    struct gguf_buf text = {0}, map = {0};
    struct base64_decode_ctx decoder;
    gguf_json_unquote(vocab->charsmap, &text);
    size_t n_bytes = BASE64_DECODE_LENGTH(text.n_bytes);
    uint8_t *bytes = gguf_buf_grow(&map, n_bytes);
    base64_decode_init(&decoder);
    if (gguf_need_memory(conversion, bytes && !text.failed) &&
        !(base64_decode_update(&decoder, &n_bytes, bytes, text.n_bytes, text.bytes) &&
          base64_decode_final(&decoder)))
        gguf_refuse(
            conversion, -EBADMSG,
            "tokenizer.json has a precompiled_charsmap that is not base64; download it again");
    if (conversion->rc == 0) {
        struct gguf_buf *payload =
            gguf_add_key(conversion, "tokenizer.ggml.precompiled_charsmap", GGUF_VALUE_ARRAY);
        gguf_put_array_start(payload, GGUF_VALUE_U8, n_bytes);
        gguf_buf_append(payload, bytes, n_bytes);
    }
    gguf_buf_free(&text);
    gguf_buf_free(&map);
}

static void add_normalizer_flag(const struct gguf_vocab *vocab, const char *name, const char *key)
{
    struct gguf_str flag = gguf_json_member(vocab->normalizer, name);
    if (gguf_json_is_boolean(flag))
        gguf_add_flag(vocab->conversion, key, gguf_json_is_true(flag));
}

void gguf_pipeline_add_keys(const struct gguf_vocab *vocab)
{
    if (vocab->algorithm == GGUF_WORDPIECE) {
        add_normalizer_flag(vocab, "lowercase", "tokenizer.ggml.normalizer.lowercase");
        add_normalizer_flag(vocab, "strip_accents", "tokenizer.ggml.normalizer.strip_accents");
    }
    if (vocab->algorithm == GGUF_UNIGRAM)
        gguf_add_flag(vocab->conversion, "tokenizer.ggml.remove_extra_whitespaces",
                      vocab->squeezes_spaces);
    if (gguf_json_is_string(vocab->charsmap))
        add_charsmap(vocab);
    if (is_of_type(steps_of(vocab->normalizer, "normalizers").items[0], "NFC"))
        gguf_add_flag(vocab->conversion, "tokenizer.ggml.normalizer.nfc", true);
    static const char *const schemes[] = {"always", "first", "never"};
    struct steps steps = steps_of(vocab->pre_tokenizer, "pretokenizers");
    struct gguf_str step = steps.items[is_of_type(steps.items[0], "WhitespaceSplit") &&
                                       vocab->algorithm == GGUF_UNIGRAM];
    for (size_t i = 0; i < GGUF_COUNT(schemes); i++)
        if (gguf_json_says(gguf_json_member(step, "prepend_scheme"), schemes[i]))
            gguf_add_text(vocab->conversion, "tokenizer.ggml.metaspace.prepend_scheme",
                          gguf_str_of(schemes[i]));
}
