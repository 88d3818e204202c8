/* The table of pre-tokenizers, and running its patterns.
 *
 * The patterns give the words that the publishers' do, also where llama.cpp approximates them.
 * They repeat single character classes, or groups possessively: PCRE2 keeps no stack for those, so
 * a word may be of any length. Each match ends further on than its search began. */
#include "infer/token/pretokenize.h"

#include <utf8proc.h>

/* PCRE2's own \s also takes U+180E. */
#define SPACE "\\p{White_Space}"
#define RUN_BEFORE_SPACE SPACE "+(?![^" SPACE "])"
#define BLANKS SPACE "*[\\r\\n]+|" RUN_BEFORE_SPACE "|" SPACE "+"
#define CONTRACTION "(?i:'(?:[stmd]|[rv]e|ll))"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define OTHERS " ?[^" SPACE "\\p{L}\\p{N}]+"
/* Marks, and letters without case, are both. */
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"

#define GPT2 "'(?:[stmd]|[rv]e|ll)| ?\\p{L}+| ?\\p{N}+|" OTHERS "|" RUN_BEFORE_SPACE
#define WORDS(letters, digits) LEAD letters "|" digits "|" OTHERS "[\\r\\n]*|"
#define GPT4(digits) CONTRACTION "|" WORDS("\\p{L}+", digits) BLANKS
#define CASED_WORDS(upper, lower, suffix)                                                          \
    LEAD upper "*" lower "+" suffix "|" LEAD upper "+" lower "*" suffix "|"
#define CASED(suffix, digits)                                                                      \
    CASED_WORDS(UPPER, LOWER, suffix) digits "|" OTHERS "[\\r\\n/]*|" BLANKS
#define GPT4O CASED(CONTRACTION "?", "\\p{N}{1,3}")
#define QWEN35                                                                                     \
    CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^" SPACE "\\p{L}\\p{M}\\p{N}]+[\\r\\n]*"       \
                "|" BLANKS
#define SEED CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" OTHERS "|" BLANKS
#define BLOOM " ?[^" SPACE "()|.,!?\\x{2026}\\x{3001}\\x{3002}\\x{ff0c}\\x{964}\\x{6d4}\\x{60c}]+"
#define K2_HORIZON CONTRACTION "|" WORDS("[\\p{L}\\p{M}\\x{200c}\\x{200d}]+", "\\p{N}{1,3}") BLANKS
#define PHRASE "\\p{L}(?:[\\p{L}\\p{M}]++| \\p{L})*+"
#define EXAONE_MOE CONTRACTION "|" LEAD PHRASE "|\\p{N}|" OTHERS "[\\r\\n/]?|" BLANKS

/* Only the first piece of a run looks for a newline in it, or the time would be quadratic. */
#define POWERS_OF_BLANKS                                                                           \
    "(?<![^\\P{White_Space}\\r\\n])" SPACE "*[\\r\\n]|(?:" SPACE "{512}|" SPACE "{256}|" SPACE     \
    "{128}|" SPACE "{64}|" SPACE "{32}|" SPACE "{16}|" SPACE "{8}|" SPACE "{4}|" SPACE             \
    "{2})(?![^" SPACE "])|" SPACE
#define JAIS2 CONTRACTION "|" WORDS("\\p{L}+", "\\p{N}{1,3}") POWERS_OF_BLANKS

/* Threes, counted from the right of a number that `not_after` does not follow. Only the first group
 * looks that far; the others go on from it. */
#define THOUSANDS(digit, not_after)                                                                \
    "(?<!" digit ")" digit "{1,3}(?=(?:" digit "{3})*+(?!" not_after "))"                          \
    "|\\G(?<=" digit ")" digit "{3}"
#define DIGIT "\\p{Nd}"
/* What \b takes for part of a word in the publishers' Oniguruma. */
#define WORD_CHARACTER "[\\p{Alphabetic}\\p{M}\\p{Nd}\\p{Pc}\\xb2\\xb3\\xb9\\xbc-\\xbe]"
/* Only cuts before each three, so that a sign such as a superscript stays with its neighbour. */
#define SUPERBPE                                                                                   \
    "(?:\\P{Nd}|(?<!" DIGIT ")" DIGIT "{1,3})(?=(?:" DIGIT "{3})++(?!" DIGIT "))\\K"               \
    "|\\G(?<=" DIGIT ")" DIGIT "{3}(?=" DIGIT ")\\K"

#define DEEPSEEK_CJK "[\\x{800}-\\x{9fa5}\\x{ac00}-\\x{d7ff}]+"
#define HAN_AND_KANA "[\\x{4e00}-\\x{9fa5}\\x{3040}-\\x{30ff}]+"
/* The publisher lists the letters that have case, and leaves these out. */
#define DEEPSEEK_LETTERS                                                                           \
    SPACE "?[^\\P{L&}\\x{560}-\\x{588}\\x{10c7}-\\x{10ff}\\x{1c80}-\\x{1c8f}\\x{2d00}-\\x{2d2f}"   \
          "\\x{a790}-\\x{ab6f}\\x{10500}-\\x{10c7f}\\x{10d00}-\\x{1189f}\\x{11900}-\\x{1e8ff}]+"
#define DEEPSEEK_SIGNS                                                                             \
    SPACE "?[!-/:-~\\x{ff01}-\\x{ff0f}\\x{ff1a}-\\x{ff5e}\\x{2018}-\\x{201f}\\x{3000}-\\x{3002}]+"
#define SIGNS " ?[\\p{P}\\p{S}]+"
#define DEEPSEEK_WORDS                                                                             \
    "[!-/:-@\\[-`{-~][A-Za-z]+|[^\\r\\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+|" SIGNS
#define DEEPSEEK_V3 DEEPSEEK_WORDS "[\\r\\n]*|" BLANKS

/* UPPER and LOWER without Han, by what they are not. */
#define KIMI_LETTER(other_case) "[^" other_case "\\p{sc:Han}\\p{N}\\p{P}\\p{S}\\p{Z}\\p{C}]"
#define KIMI_WORDS                                                                                 \
    CASED_WORDS(KIMI_LETTER("\\p{Ll}"), KIMI_LETTER("\\p{Lu}\\p{Lt}"), CONTRACTION "?")
#define KIMI "\\p{sc:Han}+|" KIMI_WORDS "\\p{N}{1,3}|" OTHERS "[\\r\\n]*|" BLANKS
#define YOUTU_SCRIPTS                                                                              \
    "\\p{sc:Hangul}+|[\\x{2014}\\x{2018}\\x{2019}\\x{201c}\\x{201d}\\x{2026}\\x{3001}-\\x{303f}"   \
    "\\x{fe30}-\\x{fe4f}\\x{ff01}\\x{ff0c}\\x{ff1a}\\x{ff1b}]+|[\\x{3105}-\\x{312f}]+"             \
    "|" HAN_AND_KANA
/* Chinese and Japanese, Thai, Lao, Khmer, Burmese, Korean. */
#define AFMOE_SCRIPTS                                                                              \
    "[\\x{2f00}-\\x{2fdf}\\x{3040}-\\x{30ff}\\x{3400}-\\x{4dbf}\\x{4e00}-\\x{9fff}"                \
    "\\x{f900}-\\x{faff}\\x{ff65}-\\x{ff9f}]+|[\\x{e00}-\\x{e7f}]+|[\\x{e80}-\\x{eff}]+"           \
    "|[\\x{1780}-\\x{17ff}]+|[\\x{1000}-\\x{109f}\\x{a9e0}-\\x{a9ff}\\x{aa60}-\\x{aa7f}]+"         \
    "|[\\x{1100}-\\x{11ff}\\x{ac00}-\\x{d7af}]+"

#define NAMES(...) ((const char *const[]){__VA_ARGS__, NULL})

const struct infer_pretokenizer infer_pretokenizers[] = {
    {NAMES("default"), {"[\\p{P}$+<=>^~|]+", GPT2, "\\p{N}+", "[0-9]{3}"}, 0},
    {NAMES("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "lfm2", "midm-2.0",
           "jina-v5-nano"),
     {GPT4("\\p{N}{1,3}")},
     PRE_WHOLE_WORDS | PRE_ADDS_BOS},
    {NAMES("dbrx", "smaug-bpe"), {GPT4("\\p{N}{1,3}")}, 0},
    {NAMES("chatglm-bpe"), {GPT4("\\p{N}{1,3}")}, PRE_NO_BOS_ID},
    {NAMES("glm4", "glm5"), {GPT4("\\p{N}{1,3}")}, PRE_NO_BOS_ID | PRE_WHOLE_WORDS},
    {NAMES("qwen2", "deepseek-r1-qwen", "stablelm2", "megrez", "hunyuan", "kormo", "solar-open",
           "grok-2", "f2llmv2", "domyn-edge", "bailingmoe", "bailingmoe2", "llada-moe"),
     {GPT4("\\p{N}")},
     0},
    {NAMES("laguna"), {"\\n+", GPT4("\\p{N}")}, 0},
    {NAMES("minicpm5"), {"\\p{N}{1,3}", GPT4("\\p{N}+")}, PRE_WHOLE_WORDS},
    {NAMES("ufakzeka"), {WORDS("\\p{L}+", "\\p{N}") BLANKS}, 0},
    {NAMES("k2-horizon"), {K2_HORIZON}, 0},
    {NAMES("jais-2"), {JAIS2}, 0},
    {NAMES("exaone-moe"), {EXAONE_MOE}, 0},
    {NAMES("qwen35"), {QWEN35}, 0},
    {NAMES("gpt-2", "phi-2", "mpt", "olmo", "jais", "granite-docling", "exaone4", "gigachat",
           "a.x-4.0", "mellum", "trillion", "roberta-bpe", "modern-bert", "jina-v1-en", "jina-de",
           "jina-es"),
     {GPT2},
     0},
    {NAMES("jina-v2-code", "jina-v2-de", "jina-v2-es"), {GPT2}, PRE_MASK_STRIPS},
    {NAMES("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b",
           "mellum2"),
     {"\\p{N}", GPT2},
     0},
    {NAMES("chameleon"),
     {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", "[\\t\\n]| {4}| {2}",
      "[\\p{N}\\p{P}!-/:-@\\[-`{-~]", GPT2},
     PRE_ADDS_BOS},
    {NAMES("tekken", "pixtral"), {CASED("", "\\p{N}")}, PRE_WHOLE_WORDS | PRE_ADDS_BOS},
    {NAMES("tekken-num3"),
     {CASED("", THOUSANDS("\\p{N}", "\\p{N}"))},
     PRE_WHOLE_WORDS | PRE_ADDS_BOS},
    {NAMES("nemotron-3.5-embed"),
     {CASED("", "\\p{N}")},
     PRE_WHOLE_WORDS | PRE_ADDS_BOS | PRE_UNESCAPES},
    {NAMES("gpt-4o", "llama4", "minimax-m2", "kanana2", "talkie"), {GPT4O}, 0},
    {NAMES("granite-embed-multi-97m"), {GPT4O}, PRE_WHOLE_WORDS},
    {NAMES("inkling2"), {GPT4O}, PRE_WHOLE_WORDS | PRE_NO_BOS_ID},
    {NAMES("tiny_aya", "cohere2moe"), {THOUSANDS(DIGIT, WORD_CHARACTER), GPT4O}, 0},
    {NAMES("youtu"), {YOUTU_SCRIPTS, CASED(CONTRACTION "?", "\\p{N}")}, PRE_WHOLE_WORDS},
    {NAMES("kimi-k2"), {KIMI}, 0},
    {NAMES("flint"),
     {"\\p{N}{1,3}", HAN_AND_KANA,
      CASED_WORDS(UPPER, LOWER, CONTRACTION "?") SIGNS "[\\r\\n]*|" BLANKS},
     PRE_ROLES_END},
    {NAMES("falcon"), {"[\\p{P}$+<=>^~|`]+", GPT2, "[0-9]{3}"}, 0},
    {NAMES("deepseek-coder"),
     {"[\\r\\n]", SPACE "?\\p{L}+", SPACE "?\\p{P}+", DEEPSEEK_CJK, "\\p{N}"},
     0},
    {NAMES("deepseek-llm"),
     {"[\\r\\n]", DEEPSEEK_LETTERS, DEEPSEEK_SIGNS, "(?<!" SPACE ")" SPACE "++\\z", DEEPSEEK_CJK,
      "\\p{N}+"},
     0},
    {NAMES("deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"),
     {"\\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_V3},
     0},
    {NAMES("spark2_5"),
     {"\\p{N}{1,3}", HAN_AND_KANA, DEEPSEEK_WORDS "|[\\r\\n]|" RUN_BEFORE_SPACE "|" SPACE "+",
      "\\p{N}"},
     0},
    {NAMES("afmoe"), {"\\p{N}+", THOUSANDS(DIGIT, DIGIT), AFMOE_SCRIPTS, DEEPSEEK_V3}, 0},
    {NAMES("seed-coder"), {SEED}, 0},
    {NAMES("bloom", "poro-chat", "gpt3-finnish"), {BLOOM}, 0},
    {NAMES("viking"), {BLOOM, "\\p{N}"}, 0},
    {NAMES("superbpe"), {"\\p{N}+", SUPERBPE}, 0},
    {NAMES("zonos3"),
     {"\\p{N}{1,3}| ?[^" SPACE "\\p{L}\\p{N}]{2,}[\\r\\n/]*| +(?![^" SPACE "])"},
     0},
    {NAMES("gemma4", "granite-embed-multi-311m"),
     {"\\n+"},
     PRE_UTF8 | PRE_WHOLE_NEWLINES | PRE_NEEDS_BOS},
    {NAMES("sarvam-moe", "domyn-small"), {"\\n+"}, PRE_UTF8},
    {NAMES("mmbert"),
     {"\\n+", "[ \\x{2581}][^ \\x{2581}]*"},
     PRE_UTF8 | PRE_WHOLE_NEWLINES | PRE_SPACES_LINES | PRE_MASK_STRIPS},
    {NAMES("whitespace"), {SPACE "+"}, PRE_UTF8 | PRE_DROPS_SPACES},
    {NAMES("soprano"), {"\\p{N}| |[\\p{L}_]+"}, PRE_UTF8 | PRE_PLAIN | PRE_LOWERS | PRE_SQUEEZES},
    {0},
};

const struct infer_pretokenizer *infer_pretokenizer_find(struct gguf_str name)
{
    for (const struct infer_pretokenizer *pre = infer_pretokenizers; pre->names; pre++)
        for (const char *const *known = pre->names; *known; known++)
            if (gguf_str_is(name, *known))
                return pre;
    return NULL;
}

static int fail_pattern(int code, struct gguf_error *err)
{
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(code, reason, sizeof reason);
    return gguf_fail(err, -EIO, "PCRE2 cannot run the pre-tokenizer: %s", (const char *)reason);
}

int infer_splitter_init(struct infer_splitter *splitter, const struct infer_pretokenizer *pre,
                        struct gguf_error *err)
{
    splitter->limits = pcre2_match_context_create(NULL);
    if (!splitter->limits)
        return gguf_fail_memory(err);
    /* The default would refuse a word of ten million characters. */
    pcre2_set_match_limit(splitter->limits, UINT32_MAX);
    for (size_t i = 0; i < INFER_MAX_PATTERNS && pre->patterns[i]; i++) {
        int error;
        PCRE2_SIZE offset;
        pcre2_code *code = pcre2_compile((PCRE2_SPTR)pre->patterns[i], PCRE2_ZERO_TERMINATED,
                                         PCRE2_UTF, &error, &offset, NULL);
        if (!code)
            return fail_pattern(error, err);
        /* Where this fails, pcre2_match interprets the pattern. */
        pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
        splitter->codes[splitter->n_codes++] = code;
    }
    return 0;
}

void infer_splitter_free(struct infer_splitter *splitter)
{
    for (size_t i = 0; i < splitter->n_codes; i++)
        pcre2_code_free(splitter->codes[i]);
    pcre2_match_context_free(splitter->limits);
}

struct split {
    const struct infer_splitter *splitter;
    pcre2_match_data *match;
    infer_word_fn *take;
    void *context;
};

static int split_part(const struct split *split, size_t level, struct gguf_str part,
                      struct gguf_error *err)
{
    if (part.n_bytes == 0)
        return 0;
    if (level == split->splitter->n_codes)
        return split->take(split->context, part, err);
    int rc = 0;
    for (size_t at = 0; rc == 0 && at < part.n_bytes;) {
        int found = pcre2_match(split->splitter->codes[level], (PCRE2_SPTR)part.bytes, part.n_bytes,
                                at, PCRE2_NO_UTF_CHECK, split->match, split->splitter->limits);
        if (found < 0 && found != PCRE2_ERROR_NOMATCH)
            return fail_pattern(found, err);
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(split->match);
        size_t start = found < 0 ? part.n_bytes : bounds[0];
        size_t end = found < 0 ? part.n_bytes : bounds[1];
        rc = split_part(split, level + 1, (struct gguf_str){part.bytes + at, start - at}, err);
        if (rc == 0)
            rc = split_part(split, level + 1, (struct gguf_str){part.bytes + start, end - start},
                            err);
        at = end;
    }
    return rc;
}

static void put_valid(struct gguf_buf *out, struct gguf_str text)
{
    size_t copied = 0;
    for (size_t at = 0; at < text.n_bytes;) {
        int32_t character;
        ssize_t n_bytes = utf8proc_iterate((const uint8_t *)text.bytes + at,
                                           (ssize_t)(text.n_bytes - at), &character);
        if (n_bytes < 0) {
            gguf_buf_append(out, text.bytes + copied, at - copied);
            gguf_buf_puts(out, "\xef\xbf\xbd");
            copied = at + 1;
        }
        at += n_bytes < 0 ? 1 : (size_t)n_bytes;
    }
    gguf_buf_append(out, text.bytes + copied, text.n_bytes - copied);
}

int infer_split(const struct infer_splitter *splitter, struct gguf_str text, infer_word_fn *take,
                void *context, struct gguf_error *err)
{
    struct split split = {splitter, pcre2_match_data_create(1, NULL), take, context};
    struct gguf_buf valid = {0};
    put_valid(&valid, text);
    int rc = valid.failed || !split.match ? gguf_fail_memory(err)
                                          : split_part(&split, 0, gguf_buf_str(&valid), err);
    gguf_buf_free(&valid);
    pcre2_match_data_free(split.match);
    return rc;
}
